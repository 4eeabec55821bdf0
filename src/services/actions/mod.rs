//! Confirming, discarding, canceling and overriding.
//!
//! A request is stored, and then carried out by the run's job. So requests for one run take
//! turns, and neither a crash nor a caller that hangs up leaves one half done.

mod calls;
mod enforce;
mod job;

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::{
    access::Access, policies::Policies, reports::Reports, serving::TFE_TIMEOUT, tracking::Tracking,
};
use crate::{
    api,
    domain::{
        access::{Denied, Permit, Scope, Via, authorize, rights::Ask},
        action::{Action, Decision, Refusal, Request, RequestOutcome, RequestedAction},
        audit::{self, Entry},
        names::{RequestId, RunId, Workspace},
        status::Status,
    },
    runtime::{Error, IdempotencyKey, Result, Runtime, UnitOfWork, span},
    store::Job,
    tfe::Priority,
};

const MAX_OPEN_REQUESTS: usize = 50;

pub struct Actions {
    pub runtime: Arc<Runtime>,
    pub access: Arc<Access>,
    pub tracking: Arc<Tracking>,
    pub reports: Arc<Reports>,
    pub policies: Arc<Policies>,
}

/// Why the settings do not let runbell act on the workspace's runs, if they do not.
pub fn cannot_act_in(runtime: &Runtime, workspace: &Workspace) -> Option<&'static str> {
    let session = runtime.session(workspace.organization(), Priority::Person);
    match (runtime.require_writes(), session) {
        (Err(_), _) => Some("runbell is set to `read_only`"),
        (_, Err(_)) => Some("runbell has no TFE token for this organization"),
        _ => None,
    }
}

impl Actions {
    /// Returns once TFE has accepted the action, it is clear that it will not, or an approval has been
    /// recorded that is not the last. `seen` is the status that the caller was shown.
    pub async fn act(
        &self,
        principal: &Permit<Ask>,
        run: &RunId,
        remark: api::Remark,
        seen: Option<Status>,
        key: &IdempotencyKey,
    ) -> Result<Decision> {
        let id = self
            .request_action(principal, run, remark, seen, key)
            .await?;
        self.outcome_of(&id).await
    }

    async fn request_action(
        &self,
        principal: &Permit<Ask>,
        run: &RunId,
        mut remark: api::Remark,
        seen: Option<Status>,
        key: &IdempotencyKey,
    ) -> Result<RequestId> {
        let action = principal.right().action;
        let breaks_glass = action.is_approval() && std::mem::take(&mut remark.break_glass);
        let comment = remark.into_comment().map_err(Error::Invalid)?;
        if breaks_glass {
            authorize(principal, Scope::BreakGlass)?;
        }
        if breaks_glass && comment.is_none() {
            return Err(Error::Invalid(
                "comment: breaking glass needs a reason".to_owned(),
            ));
        }
        if action == Action::Override && comment.is_none() {
            return Err(Error::Invalid(
                "comment: an override needs a reason".to_owned(),
            ));
        }
        self.runtime.require_writes()?;
        // The job reads the run anyway, and so sees a rename out of the caller's workspaces.
        let place = match self.tracking.known_run(principal, run).await {
            Err(Error::NotFound(_)) if principal.is_limited() => {
                self.tracking.current_run(principal, run).await
            }
            found => found,
        }?
        .place();
        span::record(&place.workspace);
        self.runtime
            .session(place.workspace.organization(), Priority::Person)?;
        let place = match principal.goes_by_labels() {
            true => self.runtime.store.read().described(place).await?,
            false => place,
        };
        let limit = principal
            .selector_for(action.scope(), &place)
            .ok_or(Denied::MissingScope(action.scope()))?;

        let replay = match breaks_glass {
            true => key.of(principal, &(run, action, &comment, breaks_glass))?,
            false => key.of(principal, &(run, action, &comment))?,
        };
        let mut work = self.runtime.begin().await?;
        if let Some(id) = replay.first_answer(&mut work.tx, work.now).await? {
            return Ok(id);
        }
        if work.tx.open_requests(run).await?.len() >= MAX_OPEN_REQUESTS {
            return Err(Error::Conflict(format!(
                "many requests for {run} are already waiting for TFE"
            )));
        }
        let id: RequestId = format!("act-{}", self.runtime.random.word()).parse()?;
        let request = Request {
            comment,
            seen,
            login: principal.login(),
            person: principal
                .person
                .as_deref()
                .filter(|_| action.is_approval())
                .cloned(),
            glass_limit: principal
                .selector_for(Scope::BreakGlass, &place)
                .filter(|_| breaks_glass)
                .map(Into::into),
            may_destroy: principal.check_in(&place, Scope::Destroy).is_ok(),
            limit: limit.into(),
            destroy_limit: principal
                .selector_for(Scope::Destroy, &place)
                .filter(|it| *it != limit)
                .map(Into::into),
            ..Request::new(
                id.clone(),
                run.clone(),
                RequestedAction::Do(action),
                principal.name.clone(),
                principal.via,
                work.now,
            )
        };
        enqueue(&mut work, &request).await?;
        replay.save(&mut work, &id).await?;
        work.commit().await?;
        Ok(id)
    }

    async fn outcome_of(&self, id: &RequestId) -> Result<Decision> {
        let deadline = Instant::now() + TFE_TIMEOUT;
        let mut subscription = self.runtime.wakeups.subscribe(id);
        loop {
            let request = self.runtime.store.read().request(id).await?;
            if let Some(outcome) = request.and_then(|request| request.outcome) {
                return Ok(outcome.result?);
            }
            if timeout_at(deadline, subscription.woken()).await.is_err() {
                return self.withdraw(id).await;
            }
        }
    }

    /// A caller who is told of a failure must not find the action done later.
    async fn withdraw(&self, id: &RequestId) -> Result<Decision> {
        let mut work = self.runtime.begin().await?;
        let failed = |why: &str| Refusal::Failed(format!("TFE did not answer in time; {why}"));
        match work.tx.request(id).await? {
            Some(Request {
                outcome: Some(outcome),
                ..
            }) => Ok(outcome.result?),
            Some(request) if request.asks == 0 => {
                let refusal = failed("nothing was done");
                close(&mut work, request, Err(refusal.clone())).await?;
                work.commit().await?;
                Err(refusal.into())
            }
            Some(mut request) => {
                request.is_withdrawn = true;
                work.tx.save_request(&request).await?;
                work.commit().await?;
                Err(failed(
                    "it may have acted. runbell will find out, and the run's `decisions` will say",
                )
                .into())
            }
            None => Err(failed("nothing was done").into()),
        }
    }
}

pub(super) async fn enqueue(work: &mut UnitOfWork<'_>, request: &Request) -> Result<()> {
    work.tx.save_request(request).await?;
    work.schedule(Job::Actions(request.run.clone()));
    Ok(())
}

/// Stores and audits the request's outcome, and wakes whoever waits for it.
async fn close(
    work: &mut UnitOfWork<'_>,
    mut request: Request,
    result: std::result::Result<Decision, Refusal>,
) -> Result<()> {
    if let Some(run) = work.run(&request.run).await?.cloned() {
        audit_entries(&request, &result)
            .into_iter()
            .for_each(|it| work.audit(it.on_run(&run)));
    }
    request.in_doubt = None;
    request.outcome = Some(RequestOutcome {
        result,
        at: work.now,
    });
    work.tx.save_request(&request).await?;
    work.wake(&request.id);
    if let Some(operation) = request.operation {
        work.schedule(Job::Operation(operation));
    }
    Ok(())
}

/// The approval that meets the policies makes two: its own, and that of the confirmation.
fn audit_entries(request: &Request, result: &std::result::Result<Decision, Refusal>) -> Vec<Entry> {
    let action = match (result, request.requested) {
        _ if request.breaks_glass() => audit::Action::BreakGlass,
        (Ok(decision), _) => decision.action.into(),
        (Err(_), RequestedAction::Do(action)) => action.into(),
        (Err(_), RequestedAction::Stop | RequestedAction::StopUnlessApplying) => {
            audit::Action::Cancel
        }
    };
    let entry = |action| {
        Entry::new(action)
            .by(request.actor())
            .commented(request.comment.clone())
    };
    match result {
        Ok(decision) => {
            let tally = decision.approvals.filter(|_| !decision.break_glass);
            let approval = tally
                .map(|it| entry(audit::Action::Approve).saying(format_args!("{it} approvals")));
            let act = (!decision.is_only_an_approval()).then(|| entry(action).saying(decision));
            approval.into_iter().chain(act).collect()
        }
        // The operation only waits, and its start is on record.
        Err(Refusal::Policy(_) | Refusal::Frozen(_)) if request.via == Via::Operation => Vec::new(),
        Err(failure @ Refusal::Failed(_)) => vec![entry(action).failed(failure)],
        Err(refusal) => vec![entry(action).refused(refusal)],
    }
}

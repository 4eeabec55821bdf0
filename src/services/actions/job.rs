//! Carries out a run's open requests, in order: read, judge, store the intent, ask, store the answer.

use std::time::Duration;

use tracing::field::display;

use super::{
    Actions,
    calls::{Answer, Call, Inspection},
    close,
};
use crate::{
    domain::{
        action::{Action, Decision, Refusal, Request, Sight},
        names::{RequestId, RunId},
        policy::{Approval, ReviewChange},
        run::{Observation, Run},
        selector::Place,
        time::TimeExt,
    },
    runtime::{
        Error, Result, UnitOfWork,
        jobs::Done,
        workflow::{Step, Workflow, drive},
    },
    store::Lease,
    tfe::{self, NotActed, Priority},
};

/// Between an unclear answer and the check of what came of it.
const MIN_CHECK_DELAY: Duration = Duration::from_millis(500);
const MAX_CHECK_DELAY: Duration = Duration::from_mins(1);
/// For an action that TFE has accepted to show in the run's status.
const TIME_TO_SHOW: Duration = Duration::from_secs(1);
/// The run's other requests wait behind one that is in doubt.
const MAX_TIME_IN_DOUBT: Duration = Duration::from_mins(30);

impl Actions {
    pub async fn work(&self, run: &RunId, lease: &Lease) -> Done {
        drive(&self.runtime, lease, Requests { service: self, run }).await
    }
}

struct Requests<'a> {
    service: &'a Actions,
    run: &'a RunId,
}

/// What follows from an answer, for the request that it is about.
enum Verdict {
    Ask(Box<Call>),
    CheckAgainIn(Duration),
    Accepted(Decision),
    /// More approvals are needed, so TFE is not asked.
    Approved(Decision),
    Refused(Refusal),
    /// One check was overridden, and the text says why the run still waits.
    PartlyOverridden(Decision, String),
}

impl Workflow for Requests<'_> {
    type Call = Box<Call>;
    type Answer = (RequestId, Answer);

    async fn step(
        &mut self,
        work: &mut UnitOfWork<'_>,
        answer: Option<Self::Answer>,
    ) -> Result<Step<Self::Call>> {
        let runtime = &self.service.runtime;
        // Its maker may have withdrawn it during the call.
        if let Some((id, answer)) = answer
            && let Some(request) = work
                .tx
                .request(&id)
                .await?
                .filter(|it| it.outcome.is_none())
        {
            let verdict = self.judge_answer(work, &request, answer).await?;
            if let Some(step) = self.carry_out(work, request, verdict).await? {
                return Ok(step);
            }
        }
        let mut open = work.tx.open_requests(self.run).await?;
        open.sort_by_key(|request| request.in_doubt.is_none());
        let is_readable = |run: &Run| {
            runtime
                .session(run.workspace.organization(), Priority::Person)
                .is_ok()
        };
        for request in open {
            let Some(run) = work.run(self.run).await?.cloned().filter(is_readable) else {
                let refusal =
                    Refusal::Forbidden(format!("runbell can no longer read {}", self.run));
                self.carry_out(work, request, Verdict::Refused(refusal))
                    .await?;
                continue;
            };
            let owner = match &request.operation {
                Some(id) if runtime.interests().index => work.tx.operation(id).await?,
                _ => None,
            };
            let needs_labels = request.principal().goes_by_labels()
                || owner.is_some_and(|it| self.service.access.goes_by_labels(&it))
                || (request.is_approval()
                    && self
                        .service
                        .policies
                        .need_labels(&mut work.tx, &run.place(), work.now)
                        .await?);
            return Ok(match runtime.stopping.is_cancelled() {
                true => Step::Wait(Some(work.now)),
                false => Step::Call(Box::new(Call {
                    request,
                    run,
                    intent: None,
                    needs_labels,
                })),
            });
        }
        Ok(Step::Wait(None))
    }

    async fn call(&self, call: Self::Call) -> Self::Answer {
        (call.request.id.clone(), call.make(self.service).await)
    }
}

impl Requests<'_> {
    async fn judge_answer(
        &self,
        work: &mut UnitOfWork<'_>,
        request: &Request,
        answer: Answer,
    ) -> Result<Verdict> {
        let waited = work.now.elapsed_since(request.made_at);
        let (decision, NotActed { overridden, error }, fresh) = match answer {
            Answer::Inspected(Ok(inspection)) => {
                return self.judge_run(work, request, *inspection).await;
            }
            Answer::Inspected(Err(error)) => {
                // A failed check proves nothing about an action that is in doubt, whatever the error.
                return Ok(match request.in_doubt {
                    None => Verdict::Refused(refusal(&error)),
                    Some(_) if waited > MAX_TIME_IN_DOUBT => Verdict::Refused(Refusal::Failed(
                        format!("TFE may have acted, and it cannot be found out: {error}"),
                    )),
                    Some(_) => {
                        Verdict::CheckAgainIn((waited / 4).clamp(MIN_CHECK_DELAY, MAX_CHECK_DELAY))
                    }
                });
            }
            Answer::Accepted(decision) => return Ok(Verdict::Accepted(decision)),
            Answer::Failed(decision, failure, fresh) => (decision, failure, fresh),
        };
        Ok(match error {
            tfe::Error::Unclear(cause) => {
                tracing::warn!(%cause, "an action had no clear answer; finding out what came of it");
                Verdict::CheckAgainIn(MIN_CHECK_DELAY)
            }
            _ if overridden > 0 => Verdict::PartlyOverridden(
                decision,
                format!("the next was not: {}", refusal(&error)),
            ),
            // What stood in the way may be our own earlier request, arriving late.
            _ if request.asks > 1 => Verdict::CheckAgainIn(TIME_TO_SHOW * request.asks),
            _ if error.is_conflict() => {
                let (id, done) = (self.run, decision.action.done());
                let status = fresh
                    .as_ref()
                    .map_or(decision.status, |it| it.status.clone());
                if let Some(fresh) = fresh {
                    work.observe(id, Observation::read(*fresh, None)).await?;
                }
                Verdict::Refused(Refusal::NotAllowed(format!(
                    "{id} cannot be {done}: somebody in TFE was first, or the run has moved on; its status is `{status}`"
                )))
            }
            _ => Verdict::Refused(refusal(&error)),
        })
    }

    /// Records the read, and decides whether it allows the action.
    async fn judge_run(
        &self,
        work: &mut UnitOfWork<'_>,
        request: &Request,
        inspection: Inspection,
    ) -> Result<Verdict> {
        let Inspection {
            version_before,
            sight,
            description,
            took_effect,
            case,
        } = inspection;
        let Sight { fresh, checks, .. } = &sight;
        if let Some(earlier) = took_effect {
            return Ok(
                match fresh.status == earlier.status && checks.iter().any(|it| it.overridable) {
                    true => Verdict::PartlyOverridden(earlier, "another still waits".to_owned()),
                    false => Verdict::Accepted(earlier),
                },
            );
        }
        let read = Observation::read(fresh.clone(), Some(version_before));
        work.observe(self.run, read).await?;
        let run = work.run(self.run).await?.cloned();
        let run = run.ok_or_else(|| Error::NotHeardOf(self.run.clone()))?;
        let place = run
            .place()
            .described_as(description.clone().map(Into::into));
        work.describe(Vec::from_iter(description)).await?;
        let (permit, mut decision) = match request.judge(&run, place, &sight, work.now) {
            Ok(allowed) => allowed,
            Err(refusal) => return Ok(Verdict::Refused(refusal)),
        };
        if decision.action == Action::Confirm
            && let Some(refusal) = self
                .objection_to_confirming(work, request, &run, &permit.right().place)
                .await?
        {
            return Ok(Verdict::Refused(refusal));
        }
        if !request.may_ask(work.now) {
            let why = "TFE did not take the action in time; nothing was done";
            return Ok(Verdict::Refused(Refusal::Failed(why.to_owned())));
        }
        let mut last_approval = None;
        if decision.action.is_approval() {
            let Some(case) = case.filter(|it| it.assessment.is_current(work.runtime)) else {
                return Ok(Verdict::CheckAgainIn(MIN_CHECK_DELAY));
            };
            match case.rule(work, request, &mut decision).await? {
                Ok(ruling) if ruling.asks_tfe => last_approval = ruling.approval,
                Ok(ruling) => {
                    self.record(work, ruling.approval).await?;
                    return Ok(Verdict::Approved(decision));
                }
                Err(refusal) => return Ok(Verdict::Refused(refusal)),
            }
        }
        let request = Request {
            last_approval,
            asks: request.asks + 1,
            in_doubt: Some(decision.clone()),
            ..request.clone()
        };
        work.tx.save_request(&request).await?;
        work.observe(self.run, Observation::Asking(decision.clone()))
            .await?;
        let intent = Some((permit, decision, sight.checks));
        Ok(Verdict::Ask(Box::new(Call {
            request,
            run,
            intent,
            needs_labels: false,
        })))
    }

    /// Why the run's operation forbids confirming it, if it does. This runs in the transaction that stores the
    /// intent, so a cancellation that has been acknowledged is never followed by a confirmation.
    async fn objection_to_confirming(
        &self,
        work: &mut UnitOfWork<'_>,
        request: &Request,
        run: &Run,
        place: &Place,
    ) -> Result<Option<Refusal>> {
        let is_from_operation = request.operation.is_some();
        let Some(id) = (request.operation.clone()).or(run.marker().map(|it| it.operation)) else {
            return Ok(None);
        };
        let Some(owner) = work.tx.operation(&id).await? else {
            return Ok(is_from_operation.then(|| Refusal::Guard(format!("{id} is gone"))));
        };
        let is_duplicate = owner.is_duplicate(run, &work.tx.marked_runs(&id).await?);
        let not_allowed = |why| Some(Refusal::NotAllowed(format!("{} {why}", run.id)));
        Ok(if is_duplicate {
            not_allowed("is a duplicate that its operation is about to discard")
        } else if !is_from_operation {
            None
        } else if owner.state.is_final() || owner.stop(work.now).is_some() {
            not_allowed("belongs to an operation that is stopping")
        } else {
            let lost = self
                .service
                .access
                .lost_right_to_confirm(&mut work.tx, &owner, place);
            lost.await?.map(Refusal::Guard)
        })
    }

    async fn record(&self, work: &mut UnitOfWork<'_>, approval: Option<Approval>) -> Result<()> {
        if let Some(approval) = approval {
            work.observe(
                self.run,
                Observation::Reviewed(ReviewChange::Approved(approval)),
            )
            .await?;
        }
        Ok(())
    }

    /// `None` if the verdict closes the request.
    async fn carry_out(
        &self,
        work: &mut UnitOfWork<'_>,
        request: Request,
        verdict: Verdict,
    ) -> Result<Option<Step<Box<Call>>>> {
        let (observation, result) = match verdict {
            Verdict::Ask(call) => return Ok(Some(Step::Call(call))),
            Verdict::CheckAgainIn(pause) => {
                return Ok(Some(Step::Wait(Some(work.now.plus(pause)))));
            }
            Verdict::Approved(decision) => (Observation::Answered(None), Ok(decision)),
            Verdict::Accepted(decision) => {
                self.record(work, request.last_approval.clone()).await?;
                (Observation::Answered(Some(decision.clone())), Ok(decision))
            }
            Verdict::Refused(refusal) => (Observation::Answered(None), Err(refusal)),
            // The caller is told that the run still waits, and the override goes on record all the same.
            Verdict::PartlyOverridden(decision, rest) => {
                let why = format!("a check of {} was overridden, but {rest}", self.run);
                (
                    Observation::PartlyOverridden(decision),
                    Err(Refusal::NotAllowed(why)),
                )
            }
        };
        work.observe(self.run, observation).await?;
        let workspace = work
            .run(self.run)
            .await?
            .map(|run| display(run.workspace.clone()));
        let (principal, operation_id) = (&request.by, request.operation.as_ref().map(display));
        match &result {
            Ok(decision) if decision.is_only_an_approval() => {
                tracing::info!(%principal, workspace, "recorded an approval")
            }
            Ok(decision) if decision.break_glass => {
                tracing::warn!(%principal, workspace, "TFE accepted an action that breaks glass")
            }
            Ok(decision) => {
                let action = <&str>::from(decision.action);
                tracing::info!(%principal, workspace, operation_id, action, "TFE accepted an action")
            }
            Err(refusal) => {
                tracing::info!(%principal, workspace, operation_id, %refusal, "an action was not taken")
            }
        }
        close(work, request, result).await.map(|()| None)
    }
}

fn refusal(error: &tfe::Error) -> Refusal {
    match error {
        tfe::Error::NotFound => Refusal::Forbidden(
            "TFE has no such run, or runbell's TFE token may not do this to it (an organization token never may)".to_owned(),
        ),
        tfe::Error::Refused { .. } => Refusal::Forbidden(error.to_string()),
        _ => Refusal::Failed(error.to_string()),
    }
}

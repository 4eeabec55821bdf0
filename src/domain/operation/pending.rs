//! Getting a run confirmed or stopped: one request at a time, until one succeeds or none can.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::machine::Machine;
use crate::domain::{
    access::Via,
    action::{Action, Refusal, Request, RequestedAction},
    names::RequestId,
    run::Run,
    time::{TimeExt, doubled},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingAction {
    pub request: RequestId,
    tries: u32,
    /// A run that has moved since may allow what it did not.
    run_version: u32,
    /// Why the previous request failed, if it did.
    #[serde(rename = "setback")]
    last_failure: Option<String>,
}

impl Machine<'_> {
    /// Why the last request about the run did not get through, if it did not.
    pub(super) fn last_failure(&self, run: &Run) -> Option<String> {
        let pending = self.operation.pending_actions.get(&run.id)?;
        let request = self
            .situation
            .requests
            .iter()
            .find(|it| it.id == pending.request);
        match request
            .and_then(|it| it.outcome.as_ref())
            .map(|it| &it.result)
        {
            Some(Err(Refusal::Failed(why))) => Some(why.clone()),
            Some(_) => None,
            None => pending.last_failure.clone(),
        }
    }

    /// Returns the refusal if there is no use in asking again.
    pub(super) fn ensure_requested(
        &mut self,
        run: &Run,
        requested: RequestedAction,
        why: &str,
    ) -> Option<Refusal> {
        let pending = self.operation.pending_actions.get(&run.id).cloned();
        let last = pending.and_then(|pending| {
            let mut requests = self.situation.requests.iter();
            let request =
                requests.find(|it| it.id == pending.request && it.requested == requested)?;
            Some((pending, request))
        });
        let mut tries = 0;
        if let Some((pending, request)) = last {
            let outcome = request.outcome.as_ref()?;
            match &outcome.result {
                Err(refusal) if refusal.is_lasting() => return Some(refusal.clone()),
                Ok(_) if !run.needs_person() => return None,
                _ => {}
            }
            let retry_at = outcome
                .at
                .plus(doubled(FIRST_RETRY, pending.tries, MAX_RETRY_DELAY));
            if run.version == pending.run_version && !self.is_time(retry_at) {
                return None;
            }
            tries = pending.tries.saturating_add(1);
        }

        let id = format!("act-{}{}", self.situation.entropy, self.next.requests.len());
        let request = self.request(id.parse().ok()?, run, requested, why);
        let pending = PendingAction {
            request: request.id.clone(),
            tries,
            run_version: run.version,
            last_failure: self.last_failure(run),
        };
        self.operation
            .pending_actions
            .insert(run.id.clone(), pending);
        self.next.requests.push(request);
        None
    }

    fn request(&self, id: RequestId, run: &Run, requested: RequestedAction, why: &str) -> Request {
        let (spec, creator) = (&self.operation.spec, self.operation.creator());
        let (by, via, login, comment) = match &self.operation.cancellation {
            Some(it) if requested == RequestedAction::Stop => {
                (&it.by, it.via, &it.login, it.comment.as_ref())
            }
            _ => (&creator.name, Via::Operation, &creator.login, None),
        };
        let mut request = Request {
            comment: Some(
                comment.map_or_else(|| format!("{} {why}", self.operation.id), String::clone),
            ),
            login: login.clone(),
            operation: Some(self.operation.id.clone()),
            ..Request::new(
                id,
                run.id.clone(),
                requested,
                by.clone(),
                via,
                self.situation.now,
            )
        };
        if requested == RequestedAction::Do(Action::Confirm) {
            request.guards = spec.guards.clone();
            // Starting a destroy took that scope.
            request.may_destroy = spec.kind == super::Kind::Destroy;
        }
        request
    }
}

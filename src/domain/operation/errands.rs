//! Getting a run confirmed or stopped: one request at a time, until one succeeds or none can.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Operation, machine::Machine};
use crate::domain::{
    access::Via,
    action::{Action, Refusal, Request, Wish},
    names::RequestId,
    run::Run,
    time::{TimeExt, doubled},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub request: RequestId,
    tries: u32,
    /// A run that has moved since may allow what it did not.
    run_version: u32,
    /// That of the request before.
    setback: Option<String>,
}

impl Machine<'_> {
    /// Why the last request about the run did not get through, if it did not.
    pub(super) fn setback(&self, run: &Run) -> Option<String> {
        let errand = self.operation.errands.get(&run.id)?;
        let request = self
            .situation
            .requests
            .iter()
            .find(|it| it.id == errand.request);
        match request
            .and_then(|it| it.outcome.as_ref())
            .map(|it| &it.result)
        {
            Some(Err(Refusal::Failed(why))) => Some(why.clone()),
            Some(_) => None,
            None => errand.setback.clone(),
        }
    }

    /// Returns the refusal if there is no use in asking again.
    pub(super) fn pursue(&mut self, run: &Run, wish: Wish, why: &str) -> Option<Refusal> {
        let errand = self.operation.errands.get(&run.id).cloned();
        let last = errand.and_then(|errand| {
            let mut requests = self.situation.requests.iter();
            let request = requests.find(|it| it.id == errand.request && it.wish == wish)?;
            Some((errand, request))
        });
        let mut tries = 0;
        if let Some((errand, request)) = last {
            let outcome = request.outcome.as_ref()?;
            match &outcome.result {
                Err(refusal) if refusal.is_lasting() => return Some(refusal.clone()),
                Ok(_) if !run.needs_person() => return None,
                _ => {}
            }
            let retry_at = outcome
                .at
                .plus(doubled(FIRST_RETRY, errand.tries, LONGEST_RETRY));
            if run.version == errand.run_version && !self.is_time(retry_at) {
                return None;
            }
            tries = errand.tries.saturating_add(1);
        }

        let id = format!("act-{}{}", self.situation.entropy, self.next.requests.len());
        let request = self.request(id.parse().ok()?, run, wish, why);
        let errand = Errand {
            request: request.id.clone(),
            tries,
            run_version: run.version,
            setback: self.setback(run),
        };
        self.operation.errands.insert(run.id.clone(), errand);
        self.next.requests.push(request);
        None
    }

    fn request(&self, id: RequestId, run: &Run, wish: Wish, why: &str) -> Request {
        let Operation {
            spec,
            created_by,
            cancellation,
            ..
        } = &*self.operation;
        let (by, via, comment) = match cancellation {
            Some(it) if wish == Wish::Stop => (&it.by, it.via, it.comment.as_ref()),
            _ => (created_by, Via::Operation, None),
        };
        let mut request = Request {
            comment: Some(
                comment.map_or_else(|| format!("{} {why}", self.operation.id), String::clone),
            ),
            operation: Some(self.operation.id.clone()),
            ..Request::new(
                id,
                run.id.clone(),
                wish,
                by.clone(),
                via,
                self.situation.now,
            )
        };
        if wish == Wish::Do(Action::Confirm) {
            request.guards = spec.guards;
            // Starting a destroy took that scope.
            request.may_destroy = spec.kind == super::Kind::Destroy;
        }
        request
    }
}

//! Which steps of a rollout start next, and how the whole stands.

use jiff::Timestamp;

use super::{Before, Hold, Rollout, Step, StepState};
use crate::domain::{operation::State, text::some_of};

/// Of the failed steps that have stopped a rollout.
const MAX_NAMED: usize = 3;

impl Rollout {
    /// Skips the steps that can no longer run, and returns those to start now.
    pub fn next_steps(&mut self, now: Timestamp) -> Vec<usize> {
        self.skip_hopeless_steps();
        self.advance_waves(now);
        self.ready_steps().collect()
    }

    fn skip_hopeless_steps(&mut self) {
        let (cancellation, halt) = (self.head.cancellation.as_ref(), self.halt());
        let canceled = cancellation.map(|it| format!("{} canceled the rollout", it.by));
        for index in 0..self.steps.len() {
            let Some((earlier, [step, ..])) = self.steps.split_at_mut_checked(index) else {
                break;
            };
            if step.progress.state != StepState::Pending {
                continue;
            }
            let mut needed = step.waits_for.iter().filter_map(|it| earlier.get(*it));
            let blocker = needed.find(|it| it.progress.did_not_succeed());
            // A step that never ran passes on the cause, and takes no blame.
            let cause = blocker.and_then(|it| match it.progress.state {
                StepState::Skipped => it.progress.detail.clone(),
                _ => Some(format!("{} did not succeed", it.place.workspace)),
            });
            if let Some(why) = canceled.clone().or(cause).or_else(|| halt.clone()) {
                step.progress.end(StepState::Skipped, why);
            }
        }
    }

    /// Why failures forbid any further start.
    fn halt(&self) -> Option<String> {
        let failed =
            Vec::from_iter(self.steps.iter().filter(|step| {
                matches!(step.progress.state, StepState::Failed | StepState::Canceled)
            }));
        let names = || some_of(failed.iter().map(|it| &it.place.workspace), MAX_NAMED);
        if self.head.waves.is_some() && failed.iter().any(|it| it.wave == 1) {
            return Some(format!("the first wave has failed: {}", names()));
        }
        (failed.len() > self.head.max_failures? as usize).then(|| {
            format!(
                "more steps have failed than max_failures allows: {}",
                names()
            )
        })
    }

    /// As many as `max_parallel` has room for.
    pub fn ready_steps(&self) -> impl Iterator<Item = usize> {
        let in_flight = self.count(StepState::is_in_flight);
        let room = match self.head.pause {
            Some(_) => 0,
            None => (self.head.max_parallel as usize).saturating_sub(in_flight),
        };
        let is_done =
            |index: &usize| (self.steps.get(*index)).is_some_and(|it| it.progress.is_done());
        let is_ready = move |step: &Step| {
            step.progress.state == StepState::Pending
                && self.head.waves.iter().all(|waves| waves.admits(step))
                && step.waits_for.iter().all(is_done)
        };
        let steps = self.steps.iter().enumerate();
        let ready = steps.filter(move |(_, step)| is_ready(step));
        ready.map(|(number, _)| number).take(room)
    }

    /// Sets the state from the steps', and notes whether anything differs from `before`.
    pub fn sum_up(&mut self, before: &Before, now: Timestamp) {
        let any = |state| self.count(|it| it == state) > 0;
        let is_over = !any(StepState::Pending) && self.count(StepState::is_in_flight) == 0;
        let needs_person = any(StepState::Waiting)
            || matches!(
                self.head.hold(),
                Some(Hold::Paused(_) | Hold::Approval { .. })
            );
        let is_at_work = any(StepState::Running) || any(StepState::Queued);
        self.head.state = match is_over {
            true if !self.has_steps_to_repeat() => State::Succeeded,
            true if any(StepState::Failed) && self.head.cancellation.is_none() => State::Failed,
            true => State::Canceled,
            false if needs_person && !is_at_work && self.ready_steps().next().is_none() => {
                State::Waiting
            }
            false => State::Running,
        };
        self.head.finished_at = is_over.then(|| self.head.finished_at.unwrap_or(now));
        self.head.counts = self.counts();
        if self.head != before.head || self.steps_changed_since(before).next().is_some() {
            (self.head.version, self.head.updated_at) = (self.head.version.saturating_add(1), now);
        }
    }
}

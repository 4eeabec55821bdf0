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
        // For each step so far: why its dependents cannot run.
        let mut causes = Vec::<Option<String>>::with_capacity(self.steps.len());
        for Step {
            place,
            waits_for,
            progress,
            ..
        } in &mut self.steps
        {
            let inherited = || waits_for.iter().find_map(|it| causes.get(*it)?.clone());
            if progress.state == StepState::Pending
                && let Some(why) = canceled.clone().or_else(inherited).or_else(|| halt.clone())
            {
                progress.end(StepState::Skipped, why);
            }
            // A step that never ran passes on the cause, and takes no blame.
            let cause = match progress.state {
                _ if progress.is_left_out => inherited(),
                StepState::Skipped => progress.detail.clone(),
                StepState::Failed | StepState::Canceled => {
                    Some(format!("{} did not succeed", place.workspace))
                }
                _ => None,
            };
            causes.push(cause);
        }
    }

    /// For each step, whether its dependents may start. The order holds through one that is left out.
    pub fn cleared_steps(&self) -> Vec<bool> {
        self.steps.iter().fold(Vec::new(), |mut cleared, step| {
            let follows = || {
                step.waits_for
                    .iter()
                    .all(|it| cleared.get(*it) == Some(&true))
            };
            let is_cleared = step.progress.state == StepState::Succeeded
                || (step.progress.is_left_out && follows());
            cleared.push(is_cleared);
            cleared
        })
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
        let cleared = self.cleared_steps();
        let is_ready = move |step: &Step| {
            step.progress.state == StepState::Pending
                && self.head.waves.iter().all(|waves| waves.admits(step))
                && step
                    .waits_for
                    .iter()
                    .all(|it| cleared.get(*it) == Some(&true))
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

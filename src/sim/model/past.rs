//! Runs that ended before the simulator was started.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Action, Error, RunEvent, RunId, Status, World, script::Gate};
use crate::sim::{Person, RunSpec};

/// For a run that waits and has no person.
const THINKING: Duration = Duration::from_mins(1);

impl World {
    /// Plays a whole run at once, with the times that it would have had at the speed of life.
    pub(in crate::sim) fn add_past_run(
        &mut self,
        path: &str,
        spec: RunSpec,
        began: Timestamp,
    ) -> RunId {
        let present = self.epoch.replace((began, Instant::now()));
        // No run task had been installed then.
        let organization = self.workspace_entry(path).organization.clone();
        let tasks = std::mem::take(&mut self.organization_entry(&organization).tasks);
        let id = self.start_run(path, spec.lose_all());
        self.organization_entry(&organization).tasks = tasks;
        let mut time = began;
        // It ends with the error for a run that cannot go on.
        while self.take_past_step(id, &mut time).is_ok() {}
        self.epoch = present;
        id
    }

    fn take_past_step(&mut self, id: RunId, time: &mut Timestamp) -> Result<(), Error> {
        let run = self.run_mut(id)?;
        let (action, pause) = match (
            run.step.gate,
            run.spec.person.unwrap_or(Person::Confirms(THINKING)),
        ) {
            (Gate::End, _) => return Err(Error::TransitionNotAllowed),
            (Gate::Confirmation | Gate::Override, Person::Discards(pause)) => {
                (Some(Action::Discard), pause)
            }
            (Gate::Confirmation, Person::Confirms(pause)) => (Some(Action::Confirm), pause),
            (Gate::Override, Person::Confirms(pause)) => (Some(Action::Override), pause),
            _ => (None, run.step.dwell),
        };
        *time = time.checked_add(pause).unwrap_or(*time);
        let (actor, comment, at) = (super::action::REVIEWER.into(), None, *time);
        run.events.extend(action.is_some().then_some(RunEvent {
            action,
            actor,
            comment,
            at,
        }));
        self.epoch = Some((at, Instant::now()));
        match action {
            Some(Action::Discard) => self.end(id, Status::Discarded),
            _ => self.advance(id),
        }
    }
}

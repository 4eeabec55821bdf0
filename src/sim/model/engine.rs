//! Creates runs and moves them along their scripts.
//!
//! A wake-up is only a hint: [`World::wake`] works out from the state whether the run may move,
//! so waking a run too often is harmless and no timer is ever canceled.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::script::{self, Gate, Step};
use super::{Action, Error, Lock, Origin, Rng, Run, RunId, Status, Transition, VersionId, World};
use crate::sim::{InventedKind, Person, RunSpec};

/// What is due when. The number keeps timers for one instant in the order they were set.
#[derive(Default)]
pub struct Timers {
    due: BTreeMap<(Instant, u64), Timer>,
    set: u64,
}

pub enum Timer {
    Wake(RunId),
    /// The run's person decides, if its history still has this length.
    Decide(RunId, usize),
    /// A delayed webhook, by its place in the log, sets off.
    Send(usize),
    Process(VersionId),
    /// A run task's request, by its result's place in the run, is repeated.
    RequestTask(RunId, usize),
}

impl Timers {
    pub fn set(&mut self, at: Instant, timer: Timer) {
        self.set += 1;
        self.due.insert((at, self.set), timer);
    }
}

impl World {
    pub(in crate::sim) fn next_timer(&self) -> Option<Instant> {
        self.timers.due.keys().next().map(|&(at, _)| at)
    }

    pub(in crate::sim) fn fire_timers(&mut self, now: Instant) {
        while let Some(due) = self.timers.due.first_entry().filter(|e| e.key().0 <= now) {
            // The only refusal possible is of a person who comes too late, and that is no error.
            let _ = match due.remove() {
                Timer::Wake(run) => self.wake(run),
                Timer::Decide(run, steps) => self.person_decides(run, steps),
                Timer::Process(version) => self.process(version),
                Timer::RequestTask(run, index) => {
                    self.task_requests.push((run, index));
                    Ok(())
                }
                Timer::Send(delivery) => {
                    self.outbox.enqueue(delivery);
                    Ok(())
                }
            };
        }
    }

    /// Starts a run as a person or a commit would, making a configuration version if need be.
    pub(in crate::sim) fn start_run(&mut self, path: &str, spec: RunSpec) -> RunId {
        self.workspace_entry(path);
        let version = match (self.latest_version(path), &spec.commit) {
            (Ok(version), None) => version.id,
            _ => self.add_version(path, |version| {
                version.commit.clone_from(&spec.commit);
                version.speculative = spec.plan_only;
            }),
        };
        let origin = if spec.commit.is_some() {
            Origin::Configuration
        } else {
            Origin::Ui
        };
        self.create_run(path, version, spec, origin)
    }

    pub(in crate::sim) fn create_run(
        &mut self,
        path: &str,
        version: VersionId,
        mut spec: RunSpec,
        origin: Origin,
    ) -> RunId {
        let (source, attributes) = match origin {
            Origin::Ui => ("tfe-ui", None),
            Origin::Configuration => ("tfe-configuration-version", None),
            Origin::Api(attributes) => ("tfe-api", Some(*attributes)),
        };
        let id = (self.next_run_id.take()).unwrap_or_else(|| RunId(self.ids.random()));
        let mut rng = Rng::seed_from_u64(id.0);
        if rng.random::<f64>() < self.options.faults.invent_status && spec.invented.is_none() {
            spec = spec.invent("plan_attesting", Status::Planning, InventedKind::Passing);
        }
        let created_at = self.now();
        let task_results = self.new_task_results(path, spec.plan_only);
        let workspace = self.workspace_entry(path);
        workspace.runs.push(id);
        spec.auto_apply.get_or_insert(workspace.auto_apply);
        let run = Run {
            id,
            workspace_id: workspace.id,
            organization: workspace.organization.clone(),
            workspace_name: workspace.name.clone(),
            version,
            attributes,
            source,
            created_at,
            history: Vec::new(),
            events: Vec::new(),
            force_cancel_available_at: None,
            step: Step::new(Status::Pending, Gate::Open),
            ahead: script::compile(&spec, &task_results),
            task_results,
            not_before: Instant::now(),
            accepted: None,
            spec,
            rng,
        };
        self.organization_entry(&run.organization).runs.push(id);
        self.runs.insert(id, run);
        self.run_order.push(id);
        self.unfinished += 1;
        // This fails only for a run or a workspace that does not exist.
        let _ = self.advance(id);
        id
    }

    /// Lifts the run's current hold, or else its next one.
    pub(in crate::sim) fn release(&mut self, id: RunId) -> Result<(), Error> {
        let run = self.run_mut(id)?;
        let mut steps = std::iter::once(&mut run.step).chain(&mut run.ahead);
        steps
            .find(|step| step.held)
            .ok_or(Error::TransitionNotAllowed)?
            .held = false;
        self.wake(id)
    }

    pub(super) fn wake_soon(&mut self, id: RunId) {
        self.timers.set(Instant::now(), Timer::Wake(id));
    }

    /// Wakes every run that waits for a slot, after the number of slots has changed.
    pub(in crate::sim) fn wake_queued(&mut self) {
        for &id in self.organizations.values().flat_map(|o| &o.queue) {
            self.timers.set(Instant::now(), Timer::Wake(id));
        }
    }

    /// Keeps the run where it is for a simulated time.
    pub(super) fn pause(&mut self, id: RunId, simulated: Duration) -> Result<(), Error> {
        let at = Instant::now() + self.options.real(simulated);
        self.run_mut(id)?.not_before = at;
        self.timers.set(at, Timer::Wake(id));
        Ok(())
    }

    pub(super) fn wake(&mut self, id: RunId) -> Result<(), Error> {
        self.time_tasks_out(id)?;
        let run = self.run(id)?;
        if Instant::now() < run.not_before {
            return Ok(());
        }
        match run.accepted {
            Some(Action::Discard) => self.end(id, Status::Discarded),
            Some(Action::ForceCancel) if self.options.dialect.force_canceled_status => {
                self.end(id, Status::ForceCanceled)
            }
            Some(Action::Cancel | Action::ForceCancel) => self.end(id, Status::Canceled),
            _ if run.is_stopped_by_tasks() => self.end(id, Status::Errored),
            _ if !run.step.held && self.gate_is_open(run)? => self.advance(id),
            _ => Ok(()),
        }
    }

    fn gate_is_open(&self, run: &Run) -> Result<bool, Error> {
        Ok(match run.step.gate {
            Gate::Open => true,
            Gate::Workspace => {
                let workspace = self.workspace(run.workspace_id)?;
                workspace.lock.is_none() && workspace.queue.front() == Some(&run.id)
            }
            Gate::Slot => {
                self.options.run_slots.is_none()
                    || self.next_for_slots(&run.organization)?.contains(&run.id)
            }
            Gate::Confirmation | Gate::Override => run.accepted.is_some(),
            Gate::Tasks => !run.waits_for_tasks(),
            Gate::End => false,
        })
    }

    /// The runs that the free slots are kept for. A run that a test holds lets others pass.
    fn next_for_slots(&self, organization: &str) -> Result<Vec<RunId>, Error> {
        let organization = self.organization(organization)?;
        let slots = self.options.run_slots.unwrap_or(0);
        let free = slots.saturating_sub(organization.running.len());
        let ready = |id: &RunId| self.run(*id).is_ok_and(|run| !run.step.held);
        let queue = organization.queue.iter().copied();
        Ok(queue.filter(ready).take(free).collect())
    }

    /// Cuts the script short.
    pub(super) fn end(&mut self, id: RunId, status: Status) -> Result<(), Error> {
        self.run_mut(id)?.ahead = [Step::new(status, Gate::End)].into();
        self.advance(id)
    }

    pub(super) fn advance(&mut self, id: RunId) -> Result<(), Error> {
        let at = self.now();
        let run = self.run_mut(id)?;
        let next = run.ahead.pop_front().ok_or(Error::TransitionNotAllowed)?;
        let left = std::mem::replace(&mut run.step, next);
        let cause = run.accepted.take();
        run.history.push(Transition {
            status: next.status,
            at,
        });
        if let (Gate::Confirmation | Gate::Override, Some(person)) = (next.gate, run.spec.person) {
            let (Person::Confirms(delay) | Person::Discards(delay)) = person;
            let timer = Timer::Decide(id, run.history.len());
            self.timers
                .set(Instant::now() + self.options.real(delay), timer);
        }
        self.notify(id, cause)?;
        if next.gate == Gate::Tasks {
            self.begin_tasks(id)?;
        }
        self.update_slots(id, left, next)?;
        self.update_workspace(id, left, next)?;
        if next.gate != Gate::End {
            return self.pause(id, next.dwell);
        }
        self.unfinished -= 1;
        if self.run(id)?.reached(Status::Applying) {
            self.write_state(id)?;
        }
        Ok(())
    }

    fn update_slots(&mut self, id: RunId, left: Step, next: Step) -> Result<(), Error> {
        let name = self.run(id)?.organization.clone();
        let organization = self.organization_entry(&name);
        if left.gate == Gate::Slot {
            organization.queue.retain(|&queued| queued != id);
            organization.running.insert(id);
        }
        if next.gate == Gate::Slot {
            organization.queue.push_back(id);
        }
        let done = matches!(left.status, Status::Planning | Status::Applying);
        if (done || next.gate == Gate::End) && organization.running.remove(&id) {
            for waiting in self.next_for_slots(&name)? {
                self.wake_soon(waiting);
            }
        }
        Ok(())
    }

    fn update_workspace(&mut self, id: RunId, left: Step, next: Step) -> Result<(), Error> {
        let workspace = self.workspace_mut(self.run(id)?.workspace_id)?;
        let ended = next.gate == Gate::End;
        if left.gate == Gate::Workspace {
            workspace.queue.retain(|&queued| queued != id);
            if !ended {
                workspace.lock = Some(Lock::Run(id));
                workspace.current_run = Some(id);
            }
        }
        if next.gate == Gate::Workspace {
            workspace.queue.push_back(id);
        }
        if next.status == Status::PlannedAndSaved {
            workspace.saved_plans.push(id);
        }
        if ended {
            workspace.lock.take_if(|lock| *lock == Lock::Run(id));
        }
        let head = workspace.queue.front().copied();
        if !matches!(workspace.lock, Some(Lock::Run(_))) && head.is_some() {
            // Behind a manual lock, TFE's current run is the pending one at the head.
            workspace.current_run = head;
        }
        if let Some(head) = head.filter(|_| ended) {
            self.wake_soon(head);
        }
        Ok(())
    }
}

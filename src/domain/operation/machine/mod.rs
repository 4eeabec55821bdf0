//! The transition function: intent before effect, success after proof.

mod creating;
mod following;
mod reports;

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;

use super::{Attempt, Backoff, Next, Operation, Reason, Report, Situation, Stage, State, Task};
use crate::domain::{
    action::RequestedAction,
    run::Run,
    status::Phase,
    time::{TimeExt, doubled},
};

const FIRST_CHECK: Duration = Duration::from_secs(1);
const MAX_CHECK_DELAY: Duration = Duration::from_secs(15);

/// Takes in how the last task went, if there was one, and moves the operation as far as it can.
pub fn advance(operation: &mut Operation, report: Option<Report>, situation: Situation) -> Next {
    let shown = |it: &Operation| (it.state, it.detail.clone(), it.runs().count(), it.seen);
    let (before, now) = (shown(operation), situation.now);
    let mut machine = Machine {
        operation,
        situation,
        next: Next::default(),
    };
    match report {
        Some(report) => machine.take(report),
        None if machine.operation.stage == Stage::Asking => {
            machine.start_searching("runbell stopped while it was creating the run");
        }
        None => {}
    }
    while machine.step().is_continue() {}
    machine.stop_duplicates();
    machine.show();

    let next = machine.next;
    if shown(operation) != before {
        operation.version = operation.version.saturating_add(1);
        operation.updated_at = now;
    }
    next
}

pub(super) struct Machine<'a> {
    pub operation: &'a mut Operation,
    pub situation: Situation<'a>,
    pub next: Next,
}

type Flow = ControlFlow<()>;
const REST: Flow = ControlFlow::Break(());
const GO_ON: Flow = ControlFlow::Continue(());

impl<'a> Machine<'a> {
    fn step(&mut self) -> Flow {
        let stage = self.operation.stage;
        match stage {
            Stage::Ended | Stage::Asking => REST,
            Stage::Following => self.follow(),
            Stage::Collecting(_) => self.collect(),
            _ if self.adopt() || self.give_up() => GO_ON,
            Stage::InLine => self.wait_in_line(),
            _ if !self.is_time(self.operation.backoff.not_before) => REST,
            Stage::Inspecting => match self.run() {
                Some(run) => self.ask(Task::Inspect(run.id.clone())),
                None => self.track_again(),
            },
            Stage::Preparing if self.operation.spec.require.is_empty() => {
                self.operation.stage = Stage::Ready;
                GO_ON
            }
            Stage::Preparing => self.ask(Task::CheckRequirements),
            Stage::Ready => self.create(),
            Stage::Settling => match self.operation.attempts.last() {
                Some(attempt) => self.ask(Task::SearchForRuns(self.operation.marker(attempt))),
                None => REST,
            },
        }
    }

    /// Stops the runs that should not exist, even after the operation has ended.
    fn stop_duplicates(&mut self) {
        for run in self.situation.runs {
            if !run.is_final() && self.operation.is_duplicate(run, self.situation.runs) {
                self.ensure_requested(
                    run,
                    RequestedAction::Stop,
                    "does not want this duplicate of its run",
                );
            }
        }
        let is_abandoned = self.operation.stage == Stage::Ended;
        for attempt in self.operation.attempts.clone() {
            let sweep_at = attempt
                .sweep_at
                .filter(|_| attempt.run.is_some() || is_abandoned);
            if sweep_at.is_some_and(|time| self.is_time(time)) && self.next.task.is_none() {
                self.next.task = Some(Task::SearchForRuns(self.operation.marker(&attempt)));
            }
        }
    }

    fn show(&mut self) {
        let run = self.run();
        self.operation.seen = run.map_or(self.operation.seen, |run| run.version);
        self.operation.state = match (self.operation.reason, self.operation.stage, run) {
            (Some(reason), ..) => reason.state(),
            (_, Stage::Following, Some(run)) if self.waits_for_a_person(run) => State::Waiting,
            _ if self.operation.runs().next().is_none() => State::Pending,
            _ => State::Running,
        };
    }

    fn waits_for_a_person(&self, run: &Run) -> bool {
        run.needs_person()
            && self.peek_stop().is_none()
            && (run.phase == Phase::NeedsOverride || !self.may_confirm(run))
    }

    fn may_confirm(&self, run: &Run) -> bool {
        self.operation.spec.confirms_itself()
            && self.operation.held.is_none()
            && run.review().is_none_or(|it| it.terms.are_empty())
    }

    fn run(&self) -> Option<&'a Run> {
        let id = self.operation.attempts.last()?.run.as_ref()?;
        self.situation.runs.iter().find(|run| run.id == *id)
    }
}

/// Time, and small moves.
impl Machine<'_> {
    /// If it is not, asks to be woken when it is.
    pub(super) fn is_time(&mut self, time: Timestamp) -> bool {
        // Wake-ups are stored to the millisecond.
        let is_time = time.as_millisecond() <= self.situation.now.as_millisecond();
        if !is_time {
            self.next.wake_at = Some(self.next.wake_at.map_or(time, |set| set.min(time)));
        }
        is_time
    }

    fn peek_stop(&self) -> Option<(Reason, String)> {
        self.operation.stop(self.situation.now)
    }

    /// Also asks to be woken at the deadline.
    fn must_stop(&mut self) -> Option<(Reason, String)> {
        if let Some(deadline) = self.operation.deadline() {
            self.is_time(deadline);
        }
        self.peek_stop()
    }

    fn waited(&self) -> Duration {
        // The extra millisecond is what storing a wake-up can take off it.
        self.situation
            .now
            .elapsed_since(self.operation.backoff.since)
            + Duration::from_millis(1)
    }

    fn back_off(&mut self, at_latest: Option<Timestamp>) {
        let backoff = &mut self.operation.backoff;
        let time = self
            .situation
            .now
            .plus(doubled(FIRST_CHECK, backoff.tries, MAX_CHECK_DELAY));
        backoff.not_before = at_latest.map_or(time, |latest| time.min(latest));
        backoff.tries = backoff.tries.saturating_add(1);
    }

    fn ask(&mut self, task: Task) -> Flow {
        self.next.task = Some(task);
        REST
    }

    fn edit_attempt(&mut self, edit: impl FnOnce(&mut Attempt)) {
        self.operation.attempts.last_mut().map(edit);
    }

    fn enter(&mut self, stage: Stage) {
        self.operation.stage = stage;
        self.operation.backoff = Backoff::from(self.situation.now);
        self.operation.detail = None;
    }

    fn end(&mut self, reason: Reason, detail: impl Into<String>) {
        self.enter(Stage::Ended);
        self.operation.reason = Some(reason);
        self.operation.detail = Some(detail.into());
        self.operation.spec.variables.clear();
        self.operation.finished_at = Some(self.situation.now);
    }
}

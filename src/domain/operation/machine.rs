//! The transition function: intent before effect, success after proof.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;

use super::{
    Attempt, Backoff, Kind, Next, Operation, Proof, Reason, Report, Situation, Stage, State, Task,
};
use crate::domain::{
    action::{Action, Wish},
    run::Run,
    status::Phase,
    time::{TimeExt, doubled},
};

const FIRST_CHECK: Duration = Duration::from_secs(1);
const LONGEST_CHECK: Duration = Duration::from_secs(15);
/// The apply has happened, so the operation succeeds in the end even without its outputs.
const OUTPUTS_PATIENCE: Duration = Duration::from_mins(30);

/// A workspace that has been deleted can never be searched for twins.
const SWEEP_PATIENCE: Duration = Duration::from_hours(24);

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
            machine.settle("runbell stopped while it was creating the run");
        }
        None => {}
    }
    while machine.step().is_continue() {}
    machine.tend_twins();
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

/// Reports.
impl Machine<'_> {
    fn take(&mut self, report: Report) {
        let spec = &self.operation.spec;
        let is_overdue = self.waited() >= spec.require.patience();
        if self.operation.stage == Stage::Asking
            && !matches!(report, Report::Created(_) | Report::Unclear(_))
        {
            // TFE's answer was clear, and made no run.
            self.operation.stage = Stage::Ready;
            self.edit_attempt(|attempt| attempt.asks = attempt.asks.saturating_sub(1));
        }
        let spec = &self.operation.spec;
        match report {
            Report::Missing(missing) if missing.is_empty() => self.operation.stage = Stage::Ready,
            Report::Missing(missing) => self.hold_for(&missing.join(", "), is_overdue),
            Report::NoConfiguration if spec.require.needs_configuration() => {
                self.operation.stage = Stage::Preparing;
                self.hold_for("a configuration", is_overdue);
            }
            Report::NoConfiguration if spec.allow_missing_configuration => {
                self.end(
                    Reason::NothingToDestroy,
                    "the workspace has no configuration, so there is nothing to destroy",
                );
            }
            Report::NoConfiguration => self.end(
                Reason::MissingConfiguration,
                "the workspace has no configuration: upload one, or connect it to a repository",
            ),
            Report::ConfigurationProcessing => {
                self.hold_for("a processed configuration", is_overdue)
            }
            Report::Refused(cause) => self.end(Reason::Refused, cause),
            Report::Created(run) => {
                self.edit_attempt(|attempt| attempt.run = Some(run));
                self.enter(Stage::Following);
            }
            Report::Unclear(cause) => self.settle(&cause),
            Report::Looked { marker, began_at } => self.looked(&marker.nonce, began_at),
            Report::Collected { outputs, state_by } => {
                if let Some(proof) = &mut self.operation.proof {
                    proof.state_by = state_by;
                }
                match outputs.transpose() {
                    Ok(outputs) => self.operation.outputs = outputs,
                    Err(cause) => self.operation.warnings.push(format!("no outputs: {cause}")),
                }
                self.succeed();
            }
            Report::NotYet(cause) => self.not_yet(cause),
        }
    }

    fn hold_for(&mut self, missing: &str, is_overdue: bool) {
        if is_overdue {
            return self.end(
                Reason::RequirementsMissing,
                format!("gave up waiting for {missing}"),
            );
        }
        let give_up_at = self
            .operation
            .pace
            .since
            .plus(self.operation.spec.require.patience());
        self.operation.detail = Some(format!("waiting for {missing}"));
        self.back_off(Some(give_up_at));
    }

    fn not_yet(&mut self, cause: String) {
        let later = self.situation.now.plus(LONGEST_CHECK);
        match self.operation.stage {
            Stage::Preparing => {
                let is_overdue = self.waited() >= self.operation.spec.require.patience();
                self.hold_for(
                    &format!("a look at what the workspace has ({cause})"),
                    is_overdue,
                );
            }
            Stage::Ready | Stage::Settling | Stage::Collecting(_) => {
                self.operation.detail = Some(cause);
                self.back_off(None);
            }
            _ => {}
        }
        // It may have been the look for twins that failed.
        for attempt in &mut self.operation.attempts {
            let is_worth_it = later.elapsed_since(attempt.began_at) < SWEEP_PATIENCE;
            attempt.sweep_at = attempt
                .sweep_at
                .filter(|_| is_worth_it)
                .map(|time| time.max(later));
        }
    }

    fn settle(&mut self, cause: &str) {
        self.enter(Stage::Settling);
        self.operation.detail = Some(format!("looking for the run, since {cause}"));
        let sweep_at = self.situation.now.plus(self.situation.settle_time);
        self.edit_attempt(|attempt| attempt.sweep_at = Some(sweep_at));
    }

    fn looked(&mut self, nonce: &str, began_at: Timestamp) {
        let mut attempts = self.operation.attempts.iter_mut();
        let Some(attempt) = attempts.find(|attempt| attempt.nonce == nonce) else {
            return;
        };
        let is_settling = self.operation.stage == Stage::Settling && attempt.run.is_none();
        if !is_settling {
            attempt.sweep_at = None;
            return;
        }
        // Only a look that began after the whole time has passed shows that there is no run.
        let settled_at = self.operation.pace.since.plus(self.situation.settle_time);
        if began_at < settled_at {
            return self.back_off(Some(settled_at));
        }
        attempt.sweep_at = Some(self.situation.now.plus(self.situation.settle_time));
        self.enter(Stage::Ready);
    }
}

/// Stages.
impl<'a> Machine<'a> {
    fn step(&mut self) -> Flow {
        let stage = self.operation.stage;
        match stage {
            Stage::Ended | Stage::Asking => REST,
            Stage::Following => self.follow(),
            Stage::Collecting(_) => self.collect(),
            _ if self.adopt() || self.give_up() => GO_ON,
            Stage::InLine => self.wait_in_line(),
            _ if !self.is_time(self.operation.pace.not_before) => REST,
            Stage::Preparing if self.operation.spec.require.is_empty() => {
                self.operation.stage = Stage::Ready;
                GO_ON
            }
            Stage::Preparing => self.ask(Task::CheckRequirements),
            Stage::Ready => self.create(),
            Stage::Settling => match self.operation.attempts.last() {
                Some(attempt) => self.ask(Task::LookForRuns(self.operation.marker(attempt))),
                None => REST,
            },
        }
    }

    /// With no run to stop, a cancellation or the deadline ends the operation at once.
    fn give_up(&mut self) -> bool {
        let stop = self.must_stop();
        stop.map(|(reason, why)| self.end(reason, why)).is_some()
    }

    fn wait_in_line(&mut self) -> Flow {
        match self.situation.first_in_line {
            Some(first) if self.operation.spec.kind.is_ordered() && *first != self.operation.id => {
                self.operation.detail =
                    Some("waiting for the workspace's earlier operations".to_owned());
                REST
            }
            _ => self.prepare(Duration::ZERO),
        }
    }

    fn prepare(&mut self, delay: Duration) -> Flow {
        self.enter(Stage::Preparing);
        self.operation.pace = Backoff::from(self.situation.now.plus(delay));
        self.operation.held = None;
        self.operation.attempts.push(Attempt {
            nonce: self.situation.entropy.to_owned(),
            began_at: self.situation.now,
            asks: 0,
            run: None,
            sweep_at: None,
        });
        GO_ON
    }

    fn create(&mut self) -> Flow {
        self.operation.stage = Stage::Asking;
        self.edit_attempt(|attempt| attempt.asks = attempt.asks.saturating_add(1));
        match self.operation.attempts.last() {
            Some(attempt) => self.ask(Task::CreateRun(self.operation.marker(attempt))),
            None => REST,
        }
    }

    /// Takes the oldest run that an unclear request turns out to have made.
    fn adopt(&mut self) -> bool {
        let attempt = self
            .operation
            .attempts
            .last()
            .filter(|it| it.asks > 0 && it.run.is_none());
        let is_ours =
            |run: &&Run| attempt.is_some_and(|attempt| self.operation.is_marked(run, attempt));
        let found = self.situation.runs.iter().filter(is_ours);
        let Some(run) = found.min_by_key(|run| run.facts.created_at) else {
            return false;
        };
        self.edit_attempt(|attempt| {
            attempt.run = Some(run.id.clone());
            // One request makes at most one run.
            attempt.sweep_at = attempt.sweep_at.filter(|_| attempt.asks > 1);
        });
        self.enter(Stage::Following);
        true
    }

    fn follow(&mut self) -> Flow {
        let Some(run) = self.run() else { return REST };
        let is_saved =
            self.operation.spec.kind == Kind::Plan && run.phase == Phase::NeedsConfirmation;
        if run.is_final() {
            // Who stopped or confirmed it decides about a retry, and belongs in the result.
            return if run.has_action_in_doubt() {
                REST
            } else {
                self.conclude(run)
            };
        }
        if let Some((reason, why)) = self.must_stop() {
            return self.stop(run, reason, why);
        }
        if is_saved || (self.operation.spec.kind == Kind::Plan && run.may_have_applied()) {
            self.enter(Stage::Collecting(Reason::PlanFinished));
            return GO_ON;
        }
        let is_due = run.needs_person() && run.phase == Phase::NeedsConfirmation;
        if is_due && self.operation.spec.confirms_itself() && self.operation.held.is_none() {
            let refusal = self.pursue(run, Wish::Do(Action::Confirm), "confirms its run");
            self.operation.held = refusal.map(|refusal| refusal.to_string());
        }
        self.operation.detail = match (run.phase, &self.operation.held) {
            _ if !self.waits_for_a_person(run) => None,
            (Phase::NeedsOverride, _) => Some("a failed check needs an override".to_owned()),
            (_, Some(why)) => Some(format!("the plan needs a confirmation, because {why}")),
            (_, None) => Some("the plan needs a confirmation".to_owned()),
        };
        REST
    }

    fn stop(&mut self, run: &Run, reason: Reason, why: String) -> Flow {
        let refusal = match reason {
            Reason::Canceled => self.pursue(run, Wish::Stop, "was canceled"),
            _ if run.phase == Phase::Applying => None,
            _ => self.pursue(run, Wish::StopUnlessApplying, "passed its deadline"),
        };
        let Some(refusal) = refusal else {
            self.operation.detail = Some(format!("{why}; waiting for the run to end"));
            return REST;
        };
        self.operation
            .warnings
            .push(format!("{} could not be stopped: {refusal}", run.id));
        self.end(reason, why);
        GO_ON
    }

    fn conclude(&mut self, run: &Run) -> Flow {
        let decisions = run.decisions();
        let is_stop = |action| {
            matches!(
                action,
                Action::Discard | Action::Cancel | Action::ForceCancel
            )
        };
        // An interrupted apply can end as `errored`.
        let stopped = decisions.iter().rfind(|decision| is_stop(decision.action));
        let (id, spec) = (&run.id, &self.operation.spec);
        let retried = self.operation.attempts.len().saturating_sub(1) as u32;

        match (run.phase, self.peek_stop(), stopped) {
            (Phase::Applied, ..) => self.begin_collecting(run, Reason::Applied),
            (Phase::PlanFinished, ..) => self.begin_collecting(run, Reason::PlanFinished),
            (_, Some((reason, why)), Some(_)) => self.end(reason, why),
            (_, _, Some(decision)) => self.end(Reason::RunStopped, format!("{id} was {decision}")),
            (Phase::Discarded | Phase::Canceled, ..) => {
                self.end(Reason::RunStopped, format!("{id} was {}", run.phase))
            }
            (Phase::Errored, None, _) if retried < spec.retries => {
                let delay = doubled(spec.retry_delay, retried, spec.retry_max_delay);
                let detail = format!(
                    "{id} errored; retry {} of {} follows",
                    retried + 1,
                    spec.retries
                );
                let _ = self.prepare(delay);
                self.operation.detail = Some(detail);
            }
            (Phase::Errored, ..) => self.end(Reason::RunErrored, format!("{id} errored")),
            _ => self.end(
                Reason::UnknownStatus,
                format!(
                    "{id} ended as `{}`, which runbell does not know",
                    run.status
                ),
            ),
        }
        GO_ON
    }

    fn begin_collecting(&mut self, run: &Run, reason: Reason) {
        self.operation.proof = self.operation.attempts.last().map(|attempt| Proof {
            run: run.id.clone(),
            asked_at: attempt.began_at,
            ended_at: run.updated_at,
            state_by: None,
        });
        self.enter(Stage::Collecting(reason));
    }

    fn collect(&mut self) -> Flow {
        let Some(run) = self.run() else { return REST };
        let has_tried = self.operation.pace.tries > 0;
        if has_tried && (self.must_stop().is_some() || self.waited() >= OUTPUTS_PATIENCE) {
            let cause = self.operation.detail.clone().unwrap_or_default();
            self.operation.warnings.push(format!("no outputs: {cause}"));
            self.succeed();
            return GO_ON;
        }
        if !self.is_time(self.operation.pace.not_before) {
            return REST;
        }
        self.ask(Task::Collect(run.id.clone()))
    }

    fn succeed(&mut self) {
        let Stage::Collecting(reason) = self.operation.stage else {
            return;
        };
        let cost = self
            .run()
            .and_then(|run| run.figures.as_ref()?.cost.as_ref());
        self.operation
            .warnings
            .extend(cost.and_then(|cost| cost.warning()));
        let detail = match (reason, self.operation.spec.kind) {
            (Reason::Applied, Kind::Destroy) => "destroyed",
            (Reason::Applied, _) => "applied",
            (_, Kind::Plan) if self.operation.spec.save_plan => "the plan is saved",
            (_, Kind::Plan) => "the plan has finished",
            _ => "no changes",
        };
        self.end(reason, detail);
    }

    /// Stops the runs that should not exist, even after the operation has ended.
    fn tend_twins(&mut self) {
        for run in self.situation.runs {
            if !run.is_final() && self.operation.has_twin(run) {
                self.pursue(run, Wish::Stop, "does not want this duplicate of its run");
            }
        }
        let is_abandoned = self.operation.stage == Stage::Ended;
        for attempt in self.operation.attempts.clone() {
            let sweep_at = attempt
                .sweep_at
                .filter(|_| attempt.run.is_some() || is_abandoned);
            if sweep_at.is_some_and(|time| self.is_time(time)) && self.next.task.is_none() {
                self.next.task = Some(Task::LookForRuns(self.operation.marker(&attempt)));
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
        let confirms = self.operation.spec.confirms_itself() && self.operation.held.is_none();
        run.needs_person()
            && self.peek_stop().is_none()
            && (run.phase == Phase::NeedsOverride || !confirms)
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

    fn deadline(&self) -> Option<Timestamp> {
        Some(
            self.operation
                .created_at
                .plus(self.operation.spec.deadline?),
        )
    }

    fn peek_stop(&self) -> Option<(Reason, String)> {
        let now = self.situation.now.as_millisecond();
        let is_late = self
            .deadline()
            .is_some_and(|time| time.as_millisecond() <= now);
        match &self.operation.cancellation {
            Some(it) => Some((Reason::Canceled, format!("canceled by {}", it.by))),
            None => is_late.then(|| (Reason::DeadlinePassed, "the deadline has passed".to_owned())),
        }
    }

    fn must_stop(&mut self) -> Option<(Reason, String)> {
        if let Some(deadline) = self.deadline() {
            self.is_time(deadline);
        }
        self.peek_stop()
    }

    fn waited(&self) -> Duration {
        // The extra millisecond is what storing a wake-up can take off it.
        self.situation.now.elapsed_since(self.operation.pace.since) + Duration::from_millis(1)
    }

    fn back_off(&mut self, at_latest: Option<Timestamp>) {
        let pace = &mut self.operation.pace;
        let time = self
            .situation
            .now
            .plus(doubled(FIRST_CHECK, pace.tries, LONGEST_CHECK));
        pace.not_before = at_latest.map_or(time, |latest| time.min(latest));
        pace.tries = pace.tries.saturating_add(1);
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
        self.operation.pace = Backoff::from(self.situation.now);
        self.operation.detail = None;
    }

    fn end(&mut self, reason: Reason, detail: impl Into<String>) {
        self.enter(Stage::Ended);
        self.operation.reason = Some(reason);
        self.operation.detail = Some(detail.into());
        self.operation.finished_at = Some(self.situation.now);
    }
}

//! The stages from the run's creation to the result.

use std::time::Duration;

use super::{Flow, GO_ON, Machine, REST};
use crate::domain::{
    action::{Action, RequestedAction},
    names::RunId,
    operation::{Kind, Proof, Reason, Stage, Task},
    policy::Review,
    run::Run,
    status::Phase,
    time::doubled,
};

/// The apply has happened, so the operation succeeds in the end even without its outputs.
const OUTPUTS_TIMEOUT: Duration = Duration::from_mins(30);

impl Machine<'_> {
    pub(super) fn follow(&mut self) -> Flow {
        let Some(run) = self.run() else {
            return self.track_again();
        };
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
        if run.is_lost() {
            self.lose_run(&run.id);
            return GO_ON;
        }
        if let Some((reason, why)) = self.must_stop() {
            return self.stop(run, reason, why);
        }
        if is_saved || (self.operation.spec.kind == Kind::Plan && run.may_have_applied()) {
            self.enter(Stage::Collecting(Reason::PlanFinished));
            return GO_ON;
        }
        let is_due = run.needs_confirmation();
        if is_due && self.may_confirm(run) {
            let refusal = self.ensure_requested(
                run,
                RequestedAction::Do(Action::Confirm),
                "confirms its run",
            );
            self.operation.held = refusal.map(|refusal| refusal.to_string());
        }
        self.operation.detail = match (
            run.phase,
            &self.operation.held,
            run.review().and_then(Review::hold),
        ) {
            _ if !self.waits_for_a_person(run) => self
                .last_failure(run)
                .filter(|_| is_due)
                .map(|why| format!("cannot confirm the run yet: {why}")),
            (Phase::NeedsOverride, ..) => Some("a failed check needs an override".to_owned()),
            (_, None, Some(hold))
                if self.operation.spec.confirms_itself()
                    && run.review().is_some_and(|it| it.tally().is_none()) =>
            {
                Some(format!("{hold}; it is then confirmed by itself"))
            }
            (.., Some(hold)) => Some(hold),
            (_, Some(why), _) => Some(format!("the plan needs a confirmation, because {why}")),
            (_, None, _) => Some("the plan needs a confirmation".to_owned()),
        };
        REST
    }

    pub(super) fn lose_run(&mut self, run: &RunId) {
        let cause = format!("TFE no longer knows {run}, or runbell's TFE token may not see it");
        self.end(Reason::RunLost, cause);
    }

    /// For a run whose record could not be read, and has been set aside.
    pub(super) fn track_again(&mut self) -> Flow {
        let run = self.operation.runs().next_back().cloned();
        match run.filter(|_| self.is_time(self.operation.backoff.not_before)) {
            Some(run) => {
                self.back_off(None);
                self.ask(Task::Track(run))
            }
            None => REST,
        }
    }

    fn stop(&mut self, run: &Run, reason: Reason, why: String) -> Flow {
        let refusal = match reason {
            Reason::Canceled => self.ensure_requested(run, RequestedAction::Stop, "was canceled"),
            _ if run.phase == Phase::Applying => None,
            _ => self.ensure_requested(
                run,
                RequestedAction::StopUnlessApplying,
                "passed its deadline",
            ),
        };
        let Some(refusal) = refusal else {
            self.operation.detail = Some(match self.last_failure(run) {
                Some(last_failure) => format!("{why}; cannot stop the run yet: {last_failure}"),
                None => format!("{why}; waiting for the run to end"),
            });
            return REST;
        };
        self.operation
            .warnings
            .push(format!("{} could not be stopped: {refusal}", run.id));
        self.end(reason, why);
        GO_ON
    }

    fn conclude(&mut self, run: &Run) -> Flow {
        let (id, spec) = (&run.id, &self.operation.spec);
        let retried = self.operation.attempts.len().saturating_sub(1) as u32;
        let was_inspected = self
            .operation
            .attempts
            .last()
            .is_some_and(|it| it.was_inspected);
        let is_speculative = run.facts.kind.is_some_and(|kind| kind.plan_only);

        match (run.phase, self.peek_stop(), run.how_stopped()) {
            (Phase::Applied, ..) => self.begin_collecting(run, Reason::Applied),
            (Phase::PlanFinished, ..) if is_speculative && !spec.is_plan_only() => {
                self.end(
                    Reason::Refused,
                    format!("TFE made {id} plan-only; is the configuration version speculative?"),
                );
            }
            (Phase::PlanFinished, ..) => self.begin_collecting(run, Reason::PlanFinished),
            (_, Some((reason, why)), Some(_)) => self.end(reason, why),
            (_, None, Some(how)) => self.end(Reason::RunStopped, how),
            (Phase::Errored, None, _) if retried < spec.retries && !was_inspected => {
                self.enter(Stage::Inspecting)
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

    pub(super) fn collect(&mut self) -> Flow {
        let Some(run) = self.run() else {
            return self.track_again();
        };
        let has_tried = self.operation.backoff.tries > 0;
        if has_tried && (self.must_stop().is_some() || self.waited() >= OUTPUTS_TIMEOUT) {
            let cause = self.operation.detail.clone().unwrap_or_default();
            self.operation.warnings.push(format!("no outputs: {cause}"));
            self.succeed();
            return GO_ON;
        }
        if !self.is_time(self.operation.backoff.not_before) {
            return REST;
        }
        self.ask(Task::Collect(run.id.clone()))
    }

    pub(super) fn succeed(&mut self) {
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
}

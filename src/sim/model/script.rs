//! Compiles a [`RunSpec`] into the statuses that its run will go through if nobody stops it.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::Status::{self, *};
use super::TaskResult;
use crate::sim::{Check, Failure, Invented, InventedKind, RunSpec};

/// A run leaves a step once `dwell` has passed, the gate is open and no test holds it.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub status: Status,
    pub dwell: Duration,
    pub gate: Gate,
    pub held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// The workspace's lock.
    Workspace,
    /// One of the organization's run slots.
    Slot,
    Confirmation,
    Override,
    /// The results of the installed run tasks.
    Tasks,
    /// Never opens: the status is final.
    End,
}

impl Step {
    pub fn new(status: Status, gate: Gate) -> Self {
        Self {
            status,
            dwell: Duration::ZERO,
            gate,
            held: false,
        }
    }
}

pub fn compile(spec: &RunSpec, installed: &[TaskResult]) -> VecDeque<Step> {
    let mut script = Script {
        spec,
        installed,
        steps: Vec::new(),
    };
    let end = script.stages().break_value().unwrap_or(Applied);
    script.steps.push(Step::new(end, Gate::End));
    if let Some(invented) = spec.invented {
        script.invent(invented);
    }
    for &status in &spec.holds {
        let mut steps = script.steps.iter_mut();
        if let Some(step) = steps.find(|step| step.status == status && !step.held) {
            step.held = true;
        }
    }
    script.steps.into()
}

struct Script<'a> {
    spec: &'a RunSpec,
    installed: &'a [TaskResult],
    steps: Vec<Step>,
}

/// Breaks with the final status when a stage ends the run.
type Flow = ControlFlow<Status>;

impl Script<'_> {
    fn stages(&mut self) -> Flow {
        self.plan()?;
        self.checks()?;
        self.confirmation()?;
        self.apply()
    }

    fn plan(&mut self) -> Flow {
        let spec = self.spec;
        self.pass(Pending);
        if !spec.plan_only && !spec.save_plan {
            self.until(Gate::Workspace);
        }
        if spec.fetch {
            self.work(Fetching, spec.durations.check);
            self.pass(FetchingCompleted);
        }
        let stage = [PrePlanRunning, PrePlanAwaitingDecision, PrePlanCompleted];
        self.tasks(spec.pre_plan, stage)?;
        self.pass(Queuing);
        self.pass(PlanQueued).until(Gate::Slot);
        self.work(Planning, spec.durations.plan);
        if spec.failure == Some(Failure::Plan) {
            return Break(Errored);
        }
        self.pass(Planned);
        Continue(())
    }

    fn checks(&mut self) -> Flow {
        let spec = self.spec;
        if let Some(check) = spec.tf_policy {
            self.verdict(check, TfPolicyOverride)?;
            self.pass(TfPolicyChecked);
        }
        let stage = [PostPlanRunning, PostPlanAwaitingDecision, PostPlanCompleted];
        self.tasks(spec.post_plan_stage(), stage)?;
        if spec.cost.is_some() {
            self.work(CostEstimating, spec.durations.check);
            self.pass(CostEstimated);
        }
        if let Some(check) = spec.policy_check {
            self.work(PolicyChecking, spec.durations.check);
            self.verdict(check, PolicyOverride)?;
            self.pass(PolicyChecked);
        }
        Continue(())
    }

    fn confirmation(&mut self) -> Flow {
        let spec = self.spec;
        if spec.plan_only || !spec.has_changes() {
            return Break(PlannedAndFinished);
        }
        if spec.save_plan {
            self.pass(PlannedAndSaved).until(Gate::Confirmation);
            self.pass(Confirmed).until(Gate::Workspace);
        } else {
            if spec.auto_apply != Some(true) {
                // The run rests in whichever check came last.
                self.until(Gate::Confirmation);
            }
            self.pass(Confirmed);
        }
        Continue(())
    }

    fn apply(&mut self) -> Flow {
        let spec = self.spec;
        let stage = [PreApplyRunning, PreApplyAwaitingDecision, PreApplyCompleted];
        self.tasks(spec.pre_apply, stage)?;
        self.pass(QueuingApply);
        self.pass(ApplyQueued).until(Gate::Slot);
        self.work(Applying, spec.durations.apply);
        if spec.failure == Some(Failure::Apply) {
            return Break(Errored);
        }
        if self
            .begin_stage(spec.post_apply, PostApplyRunning)
            .is_some()
        {
            self.pass(PostApplyCompleted);
        }
        Continue(())
    }

    fn tasks(&mut self, check: Option<Check>, [running, awaiting, completed]: [Status; 3]) -> Flow {
        if let Some(check) = self.begin_stage(check, running) {
            self.verdict(check, awaiting)?;
            if check == Check::SoftFail {
                // An overridden stage goes back to running before it completes.
                self.pass(running);
            }
            self.pass(completed);
        }
        Continue(())
    }

    /// Returns how the stage's scripted part ends; `None` if the run has no such stage.
    fn begin_stage(&mut self, scripted: Option<Check>, running: Status) -> Option<Check> {
        let is_installed = self
            .installed
            .iter()
            .any(|it| it.stage.statuses().0 == running);
        match scripted {
            Some(_) => self.work(running, self.spec.durations.check),
            None if is_installed => self.work(running, Duration::ZERO),
            None => return None,
        }
        if is_installed {
            self.until(Gate::Tasks);
        }
        scripted.or(Some(Check::Pass))
    }

    fn verdict(&mut self, check: Check, awaiting: Status) -> Flow {
        match check {
            Check::Pass | Check::Advisory => {}
            Check::SoftFail if self.spec.plan_only => return Break(PolicySoftFailed),
            Check::SoftFail => self.pass(awaiting).until(Gate::Override),
            Check::HardFail => return Break(Errored),
        }
        Continue(())
    }

    fn invent(&mut self, Invented { name, after, kind }: Invented) {
        let precedes = |step: &Step| step.status == after && step.gate != Gate::End;
        let Some(index) = self.steps.iter().position(precedes) else {
            return;
        };
        let mut step = Step::new(Status::Invented(name), Gate::Open);
        match kind {
            InventedKind::Passing => step.dwell = self.spec.durations.check,
            InventedKind::Confirmable => {
                for other in &mut self.steps {
                    if other.gate == Gate::Confirmation {
                        other.gate = Gate::Open;
                    }
                }
                step.gate = Gate::Confirmation;
            }
            InventedKind::Final => {
                self.steps.truncate(index + 1);
                step.gate = Gate::End;
            }
        }
        self.steps.insert(index + 1, step);
    }

    fn work(&mut self, status: Status, dwell: Duration) {
        let step = Step::new(status, Gate::Open);
        self.steps.push(Step { dwell, ..step });
    }

    fn pass(&mut self, status: Status) -> &mut Self {
        self.work(status, self.spec.durations.step);
        self
    }

    /// Puts a gate on the latest step.
    fn until(&mut self, gate: Gate) {
        if let Some(step) = self.steps.last_mut() {
            step.gate = gate;
        }
    }
}

//! How far a run's plan, apply and checks have got. None of them has state of its own: each is
//! read off the run's history, so it cannot disagree with the run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Run, Status, Transition};
use crate::sim::Check;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Pending,
    Running,
    Canceled,
    /// The run ended before it.
    Unreachable,
    /// For better or worse.
    Done,
}

/// Where a task stage or a policy stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pending,
    Running,
    Canceled,
    Unreachable,
    Passed,
    AwaitingOverride,
    Overridden,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    PrePlan,
    PostPlan,
    PreApply,
    PostApply,
}

impl Stage {
    pub const ALL: [Self; 4] = [
        Self::PrePlan,
        Self::PostPlan,
        Self::PreApply,
        Self::PostApply,
    ];

    /// The run's status while the stage works, and while it awaits an override.
    pub fn statuses(self) -> (Status, Option<Status>) {
        use Status::*;
        match self {
            Self::PrePlan => (PrePlanRunning, Some(PrePlanAwaitingDecision)),
            Self::PostPlan => (PostPlanRunning, Some(PostPlanAwaitingDecision)),
            Self::PreApply => (PreApplyRunning, Some(PreApplyAwaitingDecision)),
            Self::PostApply => (PostApplyRunning, None),
        }
    }

    /// How the stage's run task ends, if it has one.
    pub fn task(self, run: &Run) -> Option<Check> {
        match self {
            Self::PrePlan => run.spec.pre_plan,
            Self::PostPlan => run.spec.post_plan,
            Self::PreApply => run.spec.pre_apply,
            Self::PostApply => run.spec.post_apply.map(|check| check.min(Check::Advisory)),
        }
    }
}

impl Run {
    /// Its task stages, and how each will end.
    pub(in crate::sim) fn stages(&self) -> impl Iterator<Item = (Stage, Check)> {
        Stage::ALL.into_iter().filter_map(|stage| {
            let scripted = match stage {
                Stage::PostPlan => self.spec.post_plan_stage(),
                _ => stage.task(self),
            };
            let installed = self.task_results.iter().filter(|it| it.stage == stage);
            Some((stage, installed.map(|it| it.check()).chain(scripted).max()?))
        })
    }

    /// When it first left `status`.
    pub(in crate::sim) fn left(&self, status: Status) -> Option<Timestamp> {
        self.after(status).map(|next| next.at)
    }

    /// Of the work that is done while the run has the status `working`.
    pub(in crate::sim) fn progress(&self, working: Status) -> Progress {
        match self.after(working) {
            Some(next) if was_stopped(next) => Progress::Canceled,
            Some(_) => Progress::Done,
            None if self.status() == working => Progress::Running,
            None if self.is_final() => Progress::Unreachable,
            None => Progress::Pending,
        }
    }

    pub(in crate::sim) fn verdict(
        &self,
        check: Check,
        working: Status,
        awaiting: Option<Status>,
    ) -> Verdict {
        let decision = awaiting.and_then(|awaiting| self.after(awaiting));
        match (self.progress(working), check) {
            (Progress::Pending, _) => Verdict::Pending,
            (Progress::Running, _) => Verdict::Running,
            (Progress::Canceled, _) => Verdict::Canceled,
            (Progress::Unreachable, _) => Verdict::Unreachable,
            (Progress::Done, Check::Pass | Check::Advisory) => Verdict::Passed,
            (Progress::Done, _) if awaiting == Some(self.status()) => Verdict::AwaitingOverride,
            (Progress::Done, _) if decision.is_some_and(|d| !was_stopped(d)) => Verdict::Overridden,
            (Progress::Done, _) => Verdict::Failed,
        }
    }

    fn after(&self, status: Status) -> Option<&Transition> {
        self.history
            .iter()
            .skip_while(|step| step.status != status)
            .nth(1)
    }
}

fn was_stopped(step: &Transition) -> bool {
    matches!(
        step.status,
        Status::Discarded | Status::Canceled | Status::ForceCanceled
    )
}

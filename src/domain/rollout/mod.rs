//! Rollouts: a stored graph of operations.

pub mod graph;
mod schedule;
mod waves;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::waves::{Between, Hold, Pause, Waves};
use super::{
    access::Actor,
    glob::WorkspacePattern,
    names::{OperationId, RolloutId, RunId, WorkspaceIdentity},
    operation::{Cancellation, Kind, Operation, Reason, Spec, State},
    run::Run,
    status::Phase,
    trace::TraceParent,
};

pub const MAX_STEPS: usize = 2000;
/// How long a rollout that has stopped short keeps its variables, so that it can be resumed.
pub const VARIABLES_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepState {
    /// Its turn has not come.
    #[default]
    Pending,
    /// Started, and waiting for its workspace, its requirements or a run slot.
    Queued,
    Running,
    /// For a person.
    Waiting,
    Succeeded,
    Failed,
    Canceled,
    Skipped,
}

impl StepState {
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rollout {
    pub head: Head,
    /// Each comes after all that it waits for.
    pub steps: Vec<Step>,
}

/// Stored as JSON, as each step and each set of options is: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub id: RolloutId,
    pub kind: Kind,
    pub max_parallel: u32,
    pub max_failures: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// How many steps are in each state that any is in.
    #[serde(default)]
    pub counts: BTreeMap<StepState, usize>,
    pub created_by: String,
    /// Whoever started it, or last resumed it.
    pub driver: Actor,
    /// Whoever started it, once somebody has resumed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starter: Option<Actor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_parent: Option<TraceParent>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub version: u32,
    pub state: State,
    pub cancellation: Option<Cancellation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waves: Option<Waves>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// What can change in a rollout, as it was before a transaction.
pub struct Before {
    pub head: Head,
    progress: Vec<Progress>,
}

/// Shared by the steps that ask for the same. They can be large, and are read only to start a step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub spec: Spec,
    pub force: bool,
    /// The rollout stood still for so long that their variables were erased.
    #[serde(default)]
    pub has_lost_variables: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub place: WorkspaceIdentity,
    /// The number of its [`Options`].
    pub options: usize,
    /// Indexes of steps. For a destroy, these are the ones that depend on it.
    pub waits_for: Vec<usize>,
    pub wave: u32,
    pub progress: Progress,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub state: StepState,
    pub operation: Option<OperationId>,
    /// The rollout joined the operation, and did not create it.
    pub is_shared: bool,
    pub run: Option<RunId>,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// Somebody has skipped it on purpose.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_left_out: bool,
}

impl Progress {
    pub fn left_out_by(name: &str) -> Self {
        Self {
            state: StepState::Skipped,
            detail: Some(format!("{name} left it out")),
            is_left_out: true,
            ..Self::default()
        }
    }

    /// Whether it will never run again.
    fn is_done(&self) -> bool {
        self.state == StepState::Succeeded || self.is_left_out
    }

    /// Whether resuming would repeat it.
    pub fn did_not_succeed(&self) -> bool {
        use StepState::{Canceled, Failed, Skipped};
        matches!(self.state, Failed | Canceled | Skipped) && !self.is_left_out
    }

    pub fn follow(&mut self, operation: &Operation, last_run: Option<&Run>) {
        let id = operation.runs().next_back();
        let is_queued = last_run.is_some_and(|run| run.phase == Phase::Queued);
        self.state = match operation.state {
            State::Pending => StepState::Queued,
            State::Running if is_queued => StepState::Queued,
            State::Running => StepState::Running,
            State::Waiting => StepState::Waiting,
            State::Succeeded => StepState::Succeeded,
            State::Failed => StepState::Failed,
            State::Canceled => StepState::Canceled,
        };
        (self.operation, self.run) = (Some(operation.id.clone()), id.cloned());
        (self.reason, self.detail) = (operation.reason, operation.detail.clone());
    }

    pub fn end(&mut self, state: StepState, detail: impl ToString) {
        (self.state, self.detail) = (state, Some(detail.to_string()));
    }
}

impl Options {
    /// Whether repeating a step of `rollout` with these would undo `last`, its workspace's newest apply or destroy.
    pub fn would_undo(&self, rollout: &Head, last: &Operation) -> bool {
        let is_the_same = self.spec.revision.is_some() && self.spec.revision == last.spec.revision;
        rollout.kind.is_ordered()
            && last.created_at > rollout.created_at
            && !last.rollouts.contains(&rollout.id)
            && !is_the_same
    }
}

impl Rollout {
    /// Counts the steps.
    pub fn new(head: Head, steps: Vec<Step>) -> Self {
        let mut rollout = Self { head, steps };
        rollout.head.counts = rollout.counts();
        rollout
    }

    pub fn before(&self) -> Before {
        Before {
            head: self.head.clone(),
            progress: Vec::from_iter(self.steps.iter().map(|it| it.progress.clone())),
        }
    }

    /// With their numbers.
    pub fn steps_changed_since<'a>(
        &'a self,
        before: &'a Before,
    ) -> impl Iterator<Item = (usize, &'a Step)> {
        let steps = self.steps.iter().enumerate();
        steps.filter(|(number, step)| before.progress.get(*number) != Some(&step.progress))
    }

    /// Of these options, those that no step can need again. Their variables may be secret, and are erased.
    pub fn used_up(&self, options: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut used_up = BTreeSet::from_iter(options);
        for step in self.steps.iter().filter(|it| !it.progress.is_done()) {
            used_up.remove(&step.options);
        }
        used_up
    }

    fn counts(&self) -> BTreeMap<StepState, usize> {
        let mut counts = BTreeMap::new();
        for step in &self.steps {
            *counts.entry(step.progress.state).or_default() += 1;
        }
        counts
    }

    pub fn count(&self, holds: impl Fn(StepState) -> bool) -> usize {
        self.steps
            .iter()
            .filter(|step| holds(step.progress.state))
            .count()
    }

    pub fn has_steps_to_repeat(&self) -> bool {
        self.steps.iter().any(|it| it.progress.did_not_succeed())
    }

    /// Leaves out the steps that match and have not started. The error names a pattern that has none.
    pub fn leave_out(&mut self, patterns: &[WorkspacePattern], by: &str) -> Result<(), String> {
        for pattern in patterns {
            let matches = pattern.key_matcher();
            let steps = self.steps.iter_mut();
            let steps = steps.filter(|it| matches(&it.place.workspace.key()));
            let (mut has_any, mut fault) = (false, "is not in the rollout");
            for Step { progress, .. } in steps {
                if progress.state.is_in_flight() {
                    return Err(format!(
                        "skip: a step of {pattern} is under way; discard or cancel its run first"
                    ));
                } else if progress.state == StepState::Succeeded {
                    fault = "has already succeeded";
                } else {
                    (*progress, has_any) = (Progress::left_out_by(by), true);
                }
            }
            if !has_any {
                return Err(format!("skip: {pattern} {fault}"));
            }
        }
        self.head.counts = self.counts();
        Ok(())
    }

    /// Gives another turn to each step that has come to nothing.
    pub fn resume(&mut self, driver: Actor) {
        let former = std::mem::replace(&mut self.head.driver, driver);
        self.head.starter.get_or_insert(former);
        (self.head.cancellation, self.head.pause) = (None, None);
        for step in self
            .steps
            .iter_mut()
            .filter(|step| step.progress.did_not_succeed())
        {
            step.progress = Progress::default();
        }
        self.rewind_waves();
    }

    /// The step whose result `run` can be, or why it can be none's.
    /// `began_at` is the rollout's start by TFE's clock.
    pub fn step_for(&self, run: &Run, began_at: Timestamp) -> Result<usize, &'static str> {
        let index = self
            .steps
            .iter()
            .position(|step| step.place.id == run.facts.workspace_id);
        let (index, step) = index
            .and_then(|index| Some((index, self.steps.get(index)?)))
            .ok_or("is in none of the rollout's workspaces")?;
        let kind = run
            .facts
            .kind
            .filter(|it| !it.is_destroy_unknown)
            .map(|it| match (it.plan_only, it.destroy, it.refresh_only) {
                (true, ..) => Kind::Plan,
                (_, true, _) => Kind::Destroy,
                (.., true) => Kind::Refresh,
                _ => Kind::Apply,
            });
        let faults = [
            (
                step.progress.state != StepState::Pending,
                "belongs to a step that has succeeded or is under way",
            ),
            (
                kind != Some(self.head.kind),
                "is not the kind of run that the rollout makes",
            ),
            (
                run.facts.created_at.as_second() < began_at.as_second(),
                "is older than the rollout",
            ),
            (
                run.is_final() && !matches!(run.phase, Phase::Applied | Phase::PlanFinished),
                "has not succeeded",
            ),
        ];
        faults
            .into_iter()
            .find(|(holds, _)| *holds)
            .map_or(Ok(index), |(_, fault)| Err(fault))
    }
}

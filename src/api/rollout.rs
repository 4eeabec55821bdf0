//! Rollouts, and the requests about them.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Kind, OperationId, PageStart, Reason, RolloutId, RunId, Several, State, Until, Workspace,
    WorkspacePattern, mirror::mirror, text::some_of,
};
use crate::domain::rollout;

/// Of the workspaces that a sentence or a list names.
pub const MAX_NAMED_WORKSPACES: usize = 3;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    pub id: RolloutId,
    pub kind: Kind,
    /// `waiting` when nothing can move without a person.
    pub state: State,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub max_parallel: u32,
    pub max_failures: Option<u32>,
    /// The start of the message that the request gave for all steps, if it gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The same for its `reference`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Only if the request had `waves`: how many there are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waves: Option<u32>,
    /// Only while no further step may start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// Only while nothing can move until a person has decided on this run, which is no step's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<RunId>,
    /// Only if somebody has canceled it. Until it is `final`, its runs are being stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canceled_by: Option<String>,
    /// Only in a list: its first three.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workspaces: Vec<Workspace>,
    /// How many steps are in each state that any is in.
    pub counts: BTreeMap<StepState, usize>,
    /// By wave. Empty in a list, and in the events of a rollout of more than 50 while it runs.
    pub steps: Vec<RolloutStep>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Rises whenever a step moves.
    pub version: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RolloutStep {
    pub workspace: Workspace,
    /// The steps that it waits for. In a destroy, those are the ones that depend on it.
    pub after: Vec<Workspace>,
    /// From 1. Unless the rollout has `waves`, this is only its depth in the graph, and holds nothing back.
    pub wave: u32,
    pub state: StepState,
    pub operation: Option<OperationId>,
    pub run: Option<RunId>,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// Only if somebody has skipped it on purpose. It then counts as done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// Only while it is queued behind another run, which waits for a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<RunId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    pub reason: HoldReason,
    /// The one that is next. Null if somebody has paused the rollout.
    pub wave: Option<u32>,
    /// The end of an `interval`.
    pub until: Option<Timestamp>,
    /// In words.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldReason {
    Paused,
    /// Of the next wave.
    Approval,
    /// The pause between two waves.
    Interval,
}

impl Hold {
    pub fn needs_person(&self) -> bool {
        self.reason != HoldReason::Interval
    }
}

impl From<rollout::Hold> for Hold {
    fn from(hold: rollout::Hold) -> Self {
        let (reason, wave, until) = match hold {
            rollout::Hold::Paused(_) => (HoldReason::Paused, None, None),
            rollout::Hold::Approval { wave } => (HoldReason::Approval, Some(wave), None),
            rollout::Hold::Interval { wave, until } => {
                (HoldReason::Interval, Some(wave), Some(until))
            }
        };
        Self {
            reason,
            wave,
            until,
            detail: hold.to_string(),
        }
    }
}

impl RolloutStep {
    /// Whether resuming would repeat it.
    pub fn did_not_succeed(&self) -> bool {
        use StepState::{Canceled, Failed, Skipped};
        matches!(self.state, Failed | Canceled | Skipped) && !self.left_out
    }
}

impl Rollout {
    pub fn has_reached(&self, until: Until) -> bool {
        until.is_reached_in(self.state) || (until == Until::Decision && self.blocked_by.is_some())
    }

    /// Its state, but `canceling` or `paused` where that says more.
    pub fn standing(&self) -> String {
        match self.hold.as_ref().map(|it| it.reason) {
            _ if self.canceled_by.is_some() && !self.is_final => "canceling".to_owned(),
            Some(HoldReason::Paused) => "paused".to_owned(),
            _ => self.state.to_string(),
        }
    }

    pub fn size(&self) -> usize {
        self.counts.values().sum()
    }

    /// For an entry of a list, as in "acme/a, acme/b, acme/c and 40 more".
    pub fn named_workspaces(&self) -> String {
        let names = self.workspaces.iter().map(ToString::to_string);
        let rest = std::iter::repeat(String::new());
        some_of(names.chain(rest).take(self.size()), self.workspaces.len())
    }

    /// Gives each step whose turn has not come a `detail` that says what it waits for.
    pub fn explain_pending_steps(&mut self) {
        let is_open = |it: &&RolloutStep| it.state == StepState::Pending || it.state.is_in_flight();
        let waves = self.steps.iter().filter(is_open).map(|it| it.wave);
        let current_wave = waves.min().filter(|_| self.waves.is_some());
        // What a dependent of each step waits for: the step, or if that is left out, one before it.
        let mut open = HashMap::<Workspace, Workspace>::new();
        for step in &self.steps {
            let earlier = || {
                step.after
                    .iter()
                    .find_map(|it| open.get(it))
                    .filter(|_| step.left_out)
            };
            let awaited = Some(step)
                .filter(is_open)
                .map(|it| &it.workspace)
                .or_else(earlier)
                .cloned();
            open.extend(awaited.map(|it| (step.workspace.clone(), it)));
        }
        for step in self
            .steps
            .iter_mut()
            .filter(|it| it.state == StepState::Pending)
        {
            let needed = step.after.iter().filter_map(|it| open.get(it));
            let why = match (some_of(needed, MAX_NAMED_WORKSPACES), &self.hold) {
                _ if current_wave.is_some_and(|wave| wave < step.wave) => {
                    format!("waits for wave {} to end", step.wave - 1)
                }
                (needed, _) if !needed.is_empty() => format!("waits for {needed}"),
                (_, Some(hold)) => hold.detail.clone(),
                _ => format!("waits for its turn (max_parallel is {})", self.max_parallel),
            };
            step.detail.get_or_insert(why);
        }
    }

    /// As in "2 running, 5 succeeded".
    pub fn tally(&self) -> String {
        let counts = self.counts.iter();
        Vec::from_iter(counts.map(|(state, count)| format!("{count} {state}"))).join(", ")
    }

    pub fn summary(it: &rollout::Head) -> Self {
        let counts = it
            .counts
            .iter()
            .map(|(state, count)| ((*state).into(), *count));
        Self {
            id: it.id.clone(),
            kind: it.kind.into(),
            state: it.state.into(),
            is_final: it.state.is_final(),
            max_parallel: it.max_parallel,
            max_failures: it.max_failures,
            message: it.message.clone(),
            reference: it.reference.clone(),
            waves: it.waves.as_ref().map(|waves| waves.count),
            hold: it.hold().map(Into::into),
            blocked_by: None,
            canceled_by: it.cancellation.as_ref().map(|it| it.by.clone()),
            workspaces: Vec::new(),
            counts: counts.collect(),
            steps: Vec::new(),
            created_by: it.created_by.clone(),
            created_at: it.created_at,
            updated_at: it.updated_at,
            finished_at: it.finished_at,
            version: it.version,
        }
    }

    pub fn with_steps(it: &rollout::Rollout) -> Self {
        let workspace = |index: &usize| Some(it.steps.get(*index)?.place.workspace.clone());
        let step = |step: &rollout::Step| RolloutStep {
            workspace: step.place.workspace.clone(),
            after: step.waits_for.iter().filter_map(workspace).collect(),
            wave: step.wave,
            state: step.progress.state.into(),
            operation: step.progress.operation.clone(),
            run: step.progress.run.clone(),
            reason: step.progress.reason.map(Into::into),
            detail: step.progress.detail.clone(),
            left_out: step.progress.is_left_out,
            blocked_by: None,
        };
        Self {
            steps: it.steps.iter().map(step).collect(),
            ..Self::summary(&it.head)
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RolloutsQuery {
    /// Only those with a step in one of these: `org/name` or patterns with `*`, separated by commas.
    #[param(value_type = Option<String>)]
    pub workspace: Several<WorkspacePattern>,
    /// Several are separated by commas. A page can then be short, or empty, and not be the last.
    #[param(value_type = Option<String>)]
    pub state: Several<State>,
    /// 100 by default and at most.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<PageStart>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutPage {
    /// Newest first.
    pub rollouts: Vec<Rollout>,
    /// Null on the last page.
    pub next: Option<PageStart>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WaitedRollout {
    pub reached: bool,
    pub rollout: Rollout,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resume {
    /// Runs that people started in TFE, each to be taken as its workspace's step.
    pub adopt: Vec<RunId>,
    /// Workspaces to leave out. The steps that depend on them go ahead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 2000)]
    pub skip: Vec<WorkspacePattern>,
    /// The wave to start, which an `approval` needs. If another is next, the request is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 4294967295_u32)]
    pub wave: Option<u32>,
}

mirror! {
    #[derive(Default)]
    enum StepState = rollout::StepState {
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
}

impl StepState {
    pub fn is_in_flight(self) -> bool {
        rollout::StepState::from(self).is_in_flight()
    }
}

//! What a pull request is told of one run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{
    details::{Check, CheckKind},
    names::{RunId, Workspace, WorkspaceId},
    plan::{Cost, Plan},
    policy::Tally,
    report::{Findings, Part, Stage},
    resources::Resource,
    run::Run,
    run_task::TASK_NAME,
    status::Phase,
    text::cut,
};

/// More than a comment has room for.
const MAX_DESTROYED: usize = 2000;
const MAX_OTHERS: usize = 100;
const MAX_ERROR_LENGTH: usize = 2000;

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunOutcome {
    pub run: RunId,
    pub workspace: Workspace,
    pub workspace_id: WorkspaceId,
    pub url: Option<String>,
    pub created_at: Timestamp,
    /// When we first heard of it.
    pub learnt_at: Timestamp,
    pub is_speculative: bool,
    /// It was limited to some addresses.
    pub is_targeted: bool,
    pub pull_request: Option<u64>,
    pub state: State,
    /// Only once it has finished.
    pub plan: Option<Plan>,
    pub cost: Option<Cost>,
    pub checks: Option<Checks>,
    /// The start of the plan's deletions and replacements.
    pub destroyed: Vec<Resource>,
    /// How many there are in all.
    pub destructions: usize,
    /// The start of its other changes.
    pub others: Vec<Resource>,
    pub other_changes: usize,
    /// There is a plan, and it may destroy more than is known.
    pub is_in_doubt: bool,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Planning,
    Planned,
    NoChanges,
    NeedsOverride,
    NeedsConfirmation(Option<Tally>),
    Frozen,
    Applying,
    Applied,
    Failed(Option<Stage>),
    Discarded,
    Canceled,
    /// TFE has deleted the run, or ended it in a way that we do not know.
    Unknown,
    /// The pull request has been merged, and nothing more than its speculative plan is known.
    NoRunYet,
}

/// What started a run of a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A push, or a CI job.
    Commit,
    /// Something else, while the commit happened to be the workspace's latest.
    Other,
}

/// The worst of a run's checks.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Checks {
    Passed,
    Warnings,
    Overridden,
    Unreadable,
    Failed,
}

impl State {
    pub fn has_succeeded(self) -> bool {
        matches!(self, Self::Planned | Self::NoChanges | Self::Applied)
    }

    pub fn has_failed(self) -> bool {
        matches!(
            self,
            Self::Failed(_) | Self::Discarded | Self::Canceled | Self::Unknown
        )
    }

    pub fn is_at_work(self) -> bool {
        matches!(self, Self::Planning | Self::Applying)
    }

    fn of(run: &Run, findings: &Findings) -> Self {
        let changes = findings.changes.as_ref();
        let has_no_changes = changes
            .is_some_and(|it| it.is_complete && it.resources.is_empty() && it.outputs.is_empty());
        match (run.phase, run.review()) {
            _ if run.is_lost() => Self::Unknown,
            (Phase::Unknown, _) if run.is_final() => Self::Unknown,
            (Phase::Queued | Phase::Planning | Phase::Checking | Phase::Unknown, _) => {
                Self::Planning
            }
            (Phase::NeedsOverride, _) => Self::NeedsOverride,
            (Phase::NeedsConfirmation, Some(it)) if it.terms.frozen.is_some() => Self::Frozen,
            (Phase::NeedsConfirmation, review) => {
                Self::NeedsConfirmation(review.and_then(|it| it.tally()))
            }
            (Phase::Applying, _) => Self::Applying,
            (Phase::Applied, _) => Self::Applied,
            (Phase::PlanFinished, _) if run.is_speculative() && !has_no_changes => Self::Planned,
            (Phase::PlanFinished, _) => Self::NoChanges,
            (Phase::Errored, _) => Self::Failed(findings.failed_in(run)),
            (Phase::Discarded, _) => Self::Discarded,
            (Phase::Canceled, _) => Self::Canceled,
        }
    }
}

impl Checks {
    fn of(check: &Check) -> Option<Self> {
        // Our own task passing says nothing of the plan.
        let is_ours = check.kind == CheckKind::TaskStage
            && check.evaluations.is_empty()
            && check
                .tasks
                .iter()
                .all(|it| it.name.starts_with(TASK_NAME) && it.status == "passed");
        let mut counts = check
            .policies
            .into_iter()
            .chain(check.evaluations.iter().flat_map(|it| it.policies));
        let has_warnings = counts.any(|it| it.has_failures())
            || check.tasks.iter().any(|it| it.status != "passed");
        match check.status.as_str() {
            "soft_failed" | "awaiting_override" => Some(Self::Failed),
            _ if check.has_failed() => Some(Self::Failed),
            "overridden" => Some(Self::Overridden),
            "passed" if has_warnings => Some(Self::Warnings),
            "passed" if !is_ours => Some(Self::Passed),
            _ => None,
        }
    }
}

/// By name. Another task's message could quote a value, so only our own is passed on.
fn failed_checks(checks: &[Check]) -> Option<String> {
    let failed = checks
        .iter()
        .filter(|it| Checks::of(it) == Some(Checks::Failed));
    let lines = Vec::from_iter(failed.flat_map(|check| {
        let tasks = check
            .tasks
            .iter()
            .filter(|it| it.status != "passed")
            .map(|it| match &it.message {
                Some(message) if it.name.starts_with(TASK_NAME) => message.clone(),
                _ => format!("task {} {}", it.name, it.status),
            });
        tasks.chain(
            check
                .failed_policies
                .iter()
                .map(|it| format!("policy {} {}", it.name, it.status)),
        )
    }));
    (!lines.is_empty()).then(|| cut(&lines.join("\n"), MAX_ERROR_LENGTH))
}

impl RunOutcome {
    pub fn new(run: &Run, findings: &Findings, pull_request: Option<u64>) -> Self {
        let plan = findings.plan.clone().filter(Plan::is_finished);
        let resources = findings.changes.iter().flat_map(|it| &it.resources);
        let (destroyed, others): (Vec<_>, Vec<_>) = resources.partition(|it| it.action.destroys());
        let start = |all: &[&Resource], most| all.iter().copied().take(most).cloned().collect();
        let counted = plan
            .as_ref()
            .and_then(|it| it.destructions)
            .map(|it| it as usize);
        let is_complete = findings.changes.as_ref().is_some_and(|it| it.is_complete);
        let lacks_checks = CheckKind::ALL
            .into_iter()
            .any(|it| findings.lack(Part::from(it)));
        Self {
            run: run.id.clone(),
            workspace: run.workspace.clone(),
            workspace_id: run.facts.workspace_id.clone(),
            url: run.facts.url.clone(),
            created_at: run.facts.created_at,
            learnt_at: run
                .timeline
                .steps()
                .iter()
                .map(|it| it.learnt_at)
                .min()
                .unwrap_or_default(),
            is_speculative: run.is_speculative(),
            is_targeted: false,
            pull_request,
            state: State::of(run, findings),
            cost: findings.cost.clone(),
            checks: findings
                .checks
                .iter()
                .filter_map(Checks::of)
                .chain(lacks_checks.then_some(Checks::Unreadable))
                .max(),
            destroyed: start(&destroyed, MAX_DESTROYED),
            destructions: destroyed.len().max(counted.unwrap_or(0)),
            others: start(&others, MAX_OTHERS),
            other_changes: others.len(),
            is_in_doubt: run.milestone().is_some()
                && findings.has_finished_plan(run)
                && !is_complete
                && counted != Some(destroyed.len()),
            error: findings
                .error
                .clone()
                .or_else(|| failed_checks(&findings.checks)),
            plan,
        }
    }

    /// Whether it takes the place of what the commit has for the workspace.
    pub fn replaces(&self, old: Option<&Self>, cause: Cause) -> bool {
        match old {
            Some(old) if old.run == self.run => old != self,
            // A part of a plan must not hide the whole.
            Some(old) if old.order() > self.order() || (self.is_targeted && !old.is_targeted) => {
                false
            }
            Some(old) => cause == Cause::Commit || old.state.has_failed(),
            None => cause == Cause::Commit,
        }
    }

    /// Notifications have whole seconds, so finer times cannot order two runs.
    pub fn order(&self) -> (i64, Timestamp) {
        (self.created_at.as_second(), self.learnt_at)
    }
}

/// Keeps for each workspace the run that `rank` puts highest.
pub fn best_by_workspace<R: Ord>(
    mut runs: Vec<RunOutcome>,
    rank: impl Fn(&RunOutcome) -> R,
) -> Vec<RunOutcome> {
    runs.sort_by_key(rank);
    let best = BTreeMap::from_iter(runs.into_iter().map(|it| (it.workspace_id.clone(), it)));
    best.into_values().collect()
}

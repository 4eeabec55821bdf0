//! Rules, what they have done, and what one would have done.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    OperationId, Phase, RolloutId, RuleName, RunId, Span, Workspace, WorkspaceId, mirror::mirror,
};
use crate::domain::rule;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rules {
    pub rules: Vec<Rule>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rule {
    pub name: RuleName,
    #[serde(rename = "do")]
    pub action: RuleAction,
    /// Its settings, in words.
    pub summary: String,
    pub dry_run: bool,
    /// Its next scheduled time, or that of the first of `pending`.
    pub next_at: Option<Timestamp>,
    /// Firings that wait for their time, as with `after`.
    pub pending: u64,
    /// How often it has acted, or tried to, in the last hour.
    pub last_hour: u64,
    pub max_per_hour: u32,
    /// The last 20, newest first.
    pub recent: Vec<Firing>,
}

/// Also the data of `runbell.rule.fired` and `runbell.rule.refused`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Firing {
    pub rule: RuleName,
    #[serde(rename = "do")]
    pub action: RuleAction,
    pub refused: bool,
    /// The rule only records what it would do.
    pub dry_run: bool,
    /// What it did, or why it did not.
    pub detail: String,
    /// The event or the scheduled time, in words.
    pub cause: String,
    /// Where it acts.
    pub workspace: Option<Workspace>,
    pub workspace_id: Option<WorkspaceId>,
    /// The run that it acts on, or that set it off.
    pub run: Option<RunId>,
    /// What it started.
    pub operation: Option<OperationId>,
    pub rollout: Option<RolloutId>,
    pub at: Timestamp,
}

impl Firing {
    /// `None` until it has been decided.
    pub fn of(firing: &rule::Firing) -> Option<Self> {
        let it = firing.clone();
        let outcome = it.outcome?;
        Some(Self {
            rule: it.rule,
            action: it.action.into(),
            refused: outcome.is_refusal,
            dry_run: outcome.dry_run,
            detail: outcome.detail,
            cause: it.cause.text,
            workspace_id: it.place.as_ref().and_then(|it| it.workspace_id.clone()),
            workspace: it.place.map(|it| it.workspace),
            run: it.run.map(|it| it.id),
            operation: outcome.operation,
            rollout: outcome.rollout,
            at: outcome.at,
        })
    }

    pub fn result(&self) -> &'static str {
        match (self.refused, self.dry_run) {
            (true, _) => "refused",
            (false, true) => "dry run",
            (false, false) => "fired",
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleTestRequest {
    /// One entry of `[[rules]]`, with the same keys. It need not be in the settings.
    #[schema(value_type = Object)]
    pub rule: serde_json::Map<String, serde_json::Value>,
    /// How far back to look; 30d by default.
    pub since: Option<Span>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleTest {
    pub rule: RuleName,
    /// Such as "would have confirmed 41 runs, and 2 of them failed".
    pub summary: String,
    pub fired: u32,
    /// Of `fired`, those whose run went on to fail.
    pub failed: u32,
    pub refused: u32,
    /// The newest 1,000, newest first.
    pub firings: Vec<TestedFiring>,
    /// For a schedule: its next five times.
    pub next: Vec<Timestamp>,
    /// What the test could not take into account.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TestedFiring {
    #[serde(flatten)]
    pub firing: Firing,
    /// Where its run stands now.
    pub phase: Option<Phase>,
}

mirror! {
    enum RuleAction = rule::Action {
        Confirm,
        Discard,
        DiscardSuperseded,
        Remind,
        Apply,
        Plan,
        Refresh,
        Rollout,
    }
}

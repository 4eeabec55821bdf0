//! A rollout's plans, with those that make the same changes grouped.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Plan, Resource, RunId, Workspace, text::counted};

/// Of a `plan` rollout, every finished plan. Of any other, those that wait for a confirmation.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct PlanGroups {
    /// Up to 100: first those that are not known, then those that destroy, then the largest.
    pub groups: Vec<PlanGroup>,
    /// Plans that are in no group because there are too many groups.
    pub omitted: usize,
    /// Plans that have not been read yet. Ask again for them.
    pub unread: usize,
}

/// Plans with the same actions on the same addresses and outputs. Their values may differ.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct PlanGroup {
    /// Stands for exactly these runs.
    pub id: String,
    pub runs: Vec<PlannedRun>,
    /// False for the one group of plans whose lists could not be read whole. They may change anything.
    pub known: bool,
    /// The counts of each plan.
    pub plan: Option<Plan>,
    /// Up to 100 that are destroyed or replaced, and then others up to 40 in all.
    pub resources: Vec<Resource>,
    /// What that list leaves out, in words.
    pub rest: Option<String>,
    pub changed_outputs: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PlannedRun {
    pub run: RunId,
    pub workspace: Workspace,
}

impl PlanGroup {
    pub fn destroys(&self) -> bool {
        self.resources.iter().any(|it| it.action.destroys())
    }

    /// Such as "388 workspaces: 0 to add, 1 to change, 0 to destroy".
    pub fn headline(&self) -> String {
        let what = match &self.plan {
            _ if !self.known => "runbell could not find out what changes".to_owned(),
            Some(plan) if !self.resources.is_empty() => plan.to_string(),
            _ if self.changed_outputs.is_empty() => "no changes".to_owned(),
            _ => "only outputs change".to_owned(),
        };
        format!("{}: {what}", counted(self.runs.len(), "workspace"))
    }
}

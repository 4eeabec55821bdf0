//! What the runs of a commit add up to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{RunOutcome, best_by_workspace};
use crate::domain::text::counted;

#[derive(Debug, Default)]
pub struct Totals {
    pub workspaces: usize,
    pub failed: usize,
    pub at_work: usize,
    pub waiting: usize,
    pub in_doubt: usize,
    pub additions: usize,
    pub changes: usize,
    pub destructions: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pending,
    Success,
    Failure,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommitStatus {
    pub verdict: Verdict,
    /// Well within GitHub's 140 characters.
    pub description: String,
}

/// The run that decides a commit's status in each workspace. A commit can be planned for several pull requests,
/// and the worst of those plans counts until a later apply settles the matter.
pub fn deciding_runs(mut runs: Vec<RunOutcome>) -> Vec<RunOutcome> {
    let latest = best_by_workspace(runs.clone(), RunOutcome::order);
    let latest = BTreeMap::from_iter(
        latest
            .iter()
            .map(|it| (&it.workspace_id, it.is_speculative)),
    );
    runs.retain(|it| latest.get(&it.workspace_id) == Some(&it.is_speculative));
    best_by_workspace(runs, |it| {
        (it.state.has_failed(), !it.state.has_succeeded(), it.order())
    })
}

impl Totals {
    pub fn of<'a>(outcomes: impl IntoIterator<Item = &'a RunOutcome>) -> Self {
        let mut sum = Self::default();
        for it in outcomes {
            let plan = it.plan.clone().unwrap_or_default();
            sum.workspaces += 1;
            match it.state {
                state if state.has_succeeded() => {}
                state if state.has_failed() => sum.failed += 1,
                state if state.is_at_work() => sum.at_work += 1,
                _ => sum.waiting += 1,
            }
            sum.in_doubt += usize::from(it.is_in_doubt);
            sum.additions += plan.additions.unwrap_or(0) as usize;
            sum.changes += plan.changes.unwrap_or(0) as usize;
            sum.destructions += it.destructions;
        }
        sum
    }

    /// It has no counts until every run has ended, so that few updates have to send one.
    pub fn status(&self) -> CommitStatus {
        let Self {
            failed,
            additions,
            changes,
            destructions,
            ..
        } = self;
        let workspaces = counted(self.workspaces, "workspace");
        let (verdict, description) = match (failed, self.at_work, self.waiting) {
            (0, 0, 0) if self.in_doubt > 0 => (
                Verdict::Success,
                format!("{workspaces}; not every change could be read"),
            ),
            (0, 0, 0) => (
                Verdict::Success,
                format!(
                    "{workspaces}: {additions} to add, {changes} to change, {destructions} to destroy"
                ),
            ),
            (0, 0, _) => (Verdict::Pending, "Waiting for a person".to_owned()),
            (0, ..) => (Verdict::Pending, "Terraform is running".to_owned()),
            (_, 0, 0) => (
                Verdict::Failure,
                format!("Failed in {failed} of {workspaces}"),
            ),
            _ => (
                Verdict::Failure,
                "A run has failed, and others have not ended".to_owned(),
            ),
        };
        CommitStatus {
            verdict,
            description,
        }
    }
}

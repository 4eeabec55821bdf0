//! Who is asking, and what they may do where.

use serde::Deserialize;

use super::{glob::WorkspacePattern, names::Workspace};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Read,
    Operate,
    Approve,
    Override,
    Destroy,
    Configure,
    /// Includes every other scope.
    Admin,
}

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    pub scopes: Vec<Scope>,
    /// `None` means every workspace.
    pub workspaces: Option<Vec<WorkspacePattern>>,
}

impl Caller {
    pub fn has(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }

    pub fn sees(&self, workspace: &Workspace) -> bool {
        let matches = |patterns: &Vec<WorkspacePattern>| {
            patterns.iter().any(|pattern| pattern.matches(workspace))
        };
        self.workspaces.as_ref().is_none_or(matches)
    }
}

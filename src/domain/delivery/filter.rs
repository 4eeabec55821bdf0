//! Which events a sink wants.

use serde::Deserialize;

use crate::domain::{
    glob::{NamePattern, TypePattern, WorkspacePattern},
    names::Workspace,
};

/// Every list that is not empty must have a match.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub types: Vec<TypePattern>,
    pub organizations: Vec<NamePattern>,
    pub workspaces: Vec<WorkspacePattern>,
    /// By name or by id.
    pub projects: Vec<NamePattern>,
}

/// Where an event happened, as its data says.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Origin {
    pub workspace: Option<Workspace>,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
}

/// Ordered, so that the best verdict of several filters is their maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// It depends on the workspace's project, which the event does not name.
    Depends,
    Yes,
}

impl Filter {
    pub fn judge(&self, kind: &str, origin: &Origin) -> Verdict {
        match allows(&self.types, |it| it.matches(kind)) {
            true => self.covers(origin),
            false => Verdict::No,
        }
    }

    pub fn covers(&self, origin: &Origin) -> Verdict {
        let workspace = origin.workspace.as_ref();
        let is_in_place = allows(&self.workspaces, |it| {
            workspace.is_some_and(|ours| it.matches(ours))
        }) && allows(&self.organizations, |it| {
            workspace.is_some_and(|ours| it.matches(ours.organization().as_str()))
        });
        let project = [&origin.project_id, &origin.project_name];
        match allows(&self.projects, |it| {
            project.into_iter().flatten().any(|ours| it.matches(ours))
        }) {
            _ if !is_in_place => Verdict::No,
            true => Verdict::Yes,
            false if project.contains(&&None) => Verdict::Depends,
            false => Verdict::No,
        }
    }
}

fn allows<P>(patterns: &[P], matches: impl Fn(&P) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(matches)
}

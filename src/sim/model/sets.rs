//! Variables, variable sets and policy sets. They can be listed, and have no effect on runs.

use std::collections::BTreeSet;

use super::{WorkspaceId, World};

/// A Terraform variable of a workspace or a variable set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub key: String,
    pub value: String,
    /// Its value reads as null.
    pub sensitive: bool,
}

impl Variable {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            sensitive: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SetKind {
    Variables,
    Policies,
}

/// Which workspaces a set covers besides those it is attached to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Attached,
    /// Those of the organization's one project, and so all of them.
    Project,
    Global,
}

#[derive(Debug, Default)]
pub struct Set {
    pub scope: Scope,
    pub workspaces: BTreeSet<WorkspaceId>,
    pub variables: Vec<Variable>,
}

impl Set {
    pub fn covers(&self, workspace: WorkspaceId) -> bool {
        self.scope != Scope::Attached || self.workspaces.contains(&workspace)
    }
}

impl World {
    pub(in crate::sim) fn set_entry(
        &mut self,
        organization: &str,
        kind: SetKind,
        name: &str,
    ) -> &mut Set {
        let sets = &mut self.organization_entry(organization).sets;
        sets.entry((kind, name.into())).or_default()
    }

    pub(in crate::sim) fn attach(&mut self, path: &str, kind: SetKind, name: &str) {
        let workspace = self.workspace_entry(path);
        let (id, organization) = (workspace.id, workspace.organization.clone());
        self.set_entry(&organization, kind, name)
            .workspaces
            .insert(id);
    }
}

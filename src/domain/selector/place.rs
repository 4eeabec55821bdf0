//! A workspace, as far as selectors look at it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::domain::names::{Workspace, WorkspaceId, WorkspaceIdentity, checked_string, is_word};

checked_string!(
    /// `env` chooses that key with any value or none, `env:prod` one value, and `env:` none.
    Tag, "a tag such as edge or env:prod",
    |text: &str| is_word(text) && !text.starts_with([':', '=', ' ']) && !text.ends_with(' ')
);

impl Tag {
    /// For where a bare key must not choose every environment.
    pub fn exactly(self) -> Self {
        match self.0.contains([':', '=']) {
            true => self,
            false => Self(self.0 + ":"),
        }
    }
}

/// A workspace's own tags and its project's. A plain tag is a key with an empty value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tags(pub BTreeSet<(String, String)>);

impl Tags {
    /// Every way in which a [`Tag`] can name one of them, in lower case.
    pub fn spellings(&self) -> BTreeSet<String> {
        let spellings = self.0.iter().flat_map(|(key, value)| {
            // Before tags had values, people wrote `env:prod` as a plain one.
            let stem = key.split(':').next().unwrap_or_default();
            let pairs = [':', '='].map(|sign| format!("{key}{sign}{value}"));
            [stem.to_owned(), key.clone()].into_iter().chain(pairs)
        });
        spellings.map(|it| it.to_lowercase()).collect()
    }

    /// Each as people write it.
    pub fn written(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, value)| match value.is_empty() {
            true => key.clone(),
            false => format!("{key}:{value}"),
        })
    }

    pub fn by_key(&self) -> BTreeMap<String, String> {
        self.0.iter().cloned().collect()
    }
}

/// It can be read from the data of any event that is about a workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub workspace: Workspace,
    pub workspace_id: Option<WorkspaceId>,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    /// `None` until TFE has described the workspace. Until then its project may be missing too.
    #[serde(default)]
    pub tags: Option<Tags>,
}

impl Place {
    /// Its id, which outlasts a rename, or else its name.
    pub fn key(&self) -> String {
        self.workspace_id
            .as_ref()
            .map_or_else(|| self.workspace.key(), ToString::to_string)
    }

    pub fn is_described(&self) -> bool {
        self.tags.is_some()
    }

    /// The project's id, and `org/name` as statistics write it. No `*` reaches into these.
    pub fn whole_project_names(&self) -> impl Iterator<Item = String> {
        let qualified = self
            .project_name
            .iter()
            .map(|it| format!("{}/{it}", self.workspace.organization()));
        self.project_id
            .iter()
            .cloned()
            .chain(qualified)
            .map(|it| it.to_lowercase())
    }

    /// Takes the project and the tags of `described`, and keeps its own name.
    pub fn described_as(self, described: Option<Self>) -> Self {
        match described {
            Some(described) => Self {
                workspace: self.workspace,
                ..described
            },
            None => self,
        }
    }

    pub fn named(workspace: &Workspace, id: &WorkspaceId) -> Self {
        Self {
            workspace_id: Some(id.clone()),
            ..workspace.clone().into()
        }
    }
}

impl From<Workspace> for Place {
    fn from(workspace: Workspace) -> Self {
        Self {
            workspace,
            workspace_id: None,
            project_id: None,
            project_name: None,
            tags: None,
        }
    }
}

impl From<WorkspaceIdentity> for Place {
    fn from(it: WorkspaceIdentity) -> Self {
        Self {
            workspace: it.workspace,
            workspace_id: Some(it.id),
            project_id: it.project_id,
            project_name: it.project_name,
            tags: None,
        }
    }
}

/// What TFE says of a workspace. Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub identity: WorkspaceIdentity,
    pub tags: Tags,
    pub is_locked: bool,
    /// Terraform runs on people's machines, so TFE has no runs to tell of.
    pub is_local: bool,
}

impl From<Description> for Place {
    fn from(it: Description) -> Self {
        Self {
            tags: Some(it.tags),
            ..it.identity.into()
        }
    }
}

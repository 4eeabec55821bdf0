//! A configured forge, and which of its repositories hear from us.

use serde::Deserialize;
use url::Url;

use super::RepositoryUrl;
use crate::domain::{
    glob::{self, NamePattern},
    names::SinkName,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ForgeKind {
    GitHub,
    GitLab,
    Gitea,
}

#[derive(Debug, Clone)]
pub struct Site {
    /// That of its sink.
    pub name: SinkName,
    pub kind: ForgeKind,
    /// Where its pages start.
    pub root: Url,
    pub repositories: Vec<NamePattern>,
}

impl Site {
    /// Such as `acme/infra`, if the repository is on this forge and is listed.
    pub fn name_of<'a>(&self, repository: &'a RepositoryUrl) -> Option<&'a str> {
        let name = repository.name_below(&self.root)?;
        // Only GitLab has groups within groups. Elsewhere, a longer name would be another route of the API.
        let has_shape = match name.matches('/').count() {
            0 => false,
            slashes => slashes == 1 || self.kind == ForgeKind::GitLab,
        };
        let is_listed = self
            .repositories
            .iter()
            .any(|it| glob::matches(&it.as_str().to_lowercase(), name));
        (has_shape && is_listed).then_some(name)
    }
}

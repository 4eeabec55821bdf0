//! Which workspaces and runs a setting, a right or a query is about.
//!
//! `store/selection.rs` says the same in SQL, and a test holds the two together.

mod condition;
mod place;
mod reach;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::{
    condition::{Condition, Failure, Subject, Variable},
    place::{Description, Place, Tag, Tags},
    reach::{Reach, WorkspaceFilter},
};
use super::{
    glob::{self, NamePattern, WorkspacePattern},
    names::Organization,
    text::listed,
};

/// Each list that is not empty must have a match.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selector {
    pub organizations: Vec<NamePattern>,
    pub workspaces: Vec<WorkspacePattern>,
    /// By name, or by a whole id: `pr*` must not match every `prj-`.
    pub projects: Vec<NamePattern>,
    pub tags: Vec<Tag>,
    /// The `if`. It needs more than a place, so [`Self::covers`] leaves it to the caller.
    pub condition: Option<Condition>,
}

/// The verdict of several demands is their minimum, and that of alternatives their maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// It depends on the workspace's project or tags, which are not known.
    Depends,
    Yes,
}

impl Selector {
    pub fn of_workspaces(workspaces: Vec<WorkspacePattern>) -> Self {
        Self {
            workspaces,
            ..Self::default()
        }
    }

    pub fn covers(&self, place: &Place) -> Verdict {
        let is_named = fits(&self.workspaces, || [place.workspace.key()])
            && fits(&self.organizations, || {
                [place.workspace.organization().key()]
            });
        let is_given = |name: String| {
            self.projects
                .iter()
                .any(|it| it.as_ref().to_lowercase() == name)
        };
        let is_in_project = fits(&self.projects, || {
            place.project_name.iter().map(|it| it.to_lowercase())
        }) || place.whole_project_names().any(is_given);
        let is_tagged = fits(&self.tags, || place.tags.iter().flat_map(Tags::spellings));
        let verdict = |holds, is_known| match (holds, is_known) {
            (true, _) => Verdict::Yes,
            (false, true) => Verdict::No,
            (false, false) => Verdict::Depends,
        };
        let knows_project =
            place.is_described() || (place.project_id.is_some() && place.project_name.is_some());
        verdict(is_named, true)
            .min(verdict(is_in_project, knows_project))
            .min(verdict(is_tagged, place.is_described()))
    }

    /// Whether every place passes, and also what is in none.
    pub fn covers_all(&self) -> bool {
        self.organizations.is_empty() && self.workspaces.is_empty() && !self.goes_by_labels()
    }

    /// By project or by tag.
    pub fn goes_by_labels(&self) -> bool {
        !self.projects.is_empty() || !self.tags.is_empty()
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.condition.as_ref().is_some_and(|it| it.uses(variable))
    }

    /// The `if`, unless it looks at an event or a report.
    pub fn condition_on_workspace(&self) -> Option<&Condition> {
        self.condition
            .as_ref()
            .filter(|it| it.only_over(&[Variable::Workspace]).is_ok())
    }

    /// False only if none of its workspaces can be in the organization.
    pub fn may_cover_in(&self, organization: &Organization) -> bool {
        let mut patterns = self.workspaces.iter();
        fits(&self.organizations, || [organization.key()])
            && (self.workspaces.is_empty() || patterns.any(|it| it.may_match_in(organization)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn any_of(label: &str, items: &[impl AsRef<str>]) -> Option<String> {
            (!items.is_empty()).then(|| format!("{label}{}", listed(items, "or")))
        }
        let parts = [
            any_of("", &self.workspaces).or(Some("every workspace".to_owned())),
            any_of("of ", &self.organizations),
            any_of("in the project ", &self.projects),
            any_of("with the tag ", &self.tags),
            self.condition.as_ref().map(|it| format!("if {it}")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" "))
    }
}

/// `keys` are in lower case.
fn fits<K: IntoIterator<Item = String>>(
    patterns: &[impl AsRef<str>],
    keys: impl Fn() -> K,
) -> bool {
    let is_matched = |key: String| {
        let mut patterns = patterns.iter();
        patterns.any(|it| glob::matches(&it.as_ref().to_lowercase(), &key))
    };
    patterns.is_empty() || keys().into_iter().any(is_matched)
}

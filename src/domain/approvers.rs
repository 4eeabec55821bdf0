//! Who may do what from Slack. With no rule, nobody may do anything.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    access::{Directory, Method, Principal, Scope, Via},
    glob::WorkspacePattern,
    names::{SlackId, Workspace},
    selector::Selector,
};

#[derive(Debug, Clone, Default)]
pub struct Rule {
    pub is_for_everybody: bool,
    pub users: Vec<SlackId>,
    pub groups: Vec<SlackId>,
    /// Empty means all.
    pub workspaces: Vec<WorkspacePattern>,
    pub scopes: Vec<Scope>,
    pub forbids_own_runs: bool,
}

impl Rule {
    pub fn covers(&self, workspace: &Workspace) -> bool {
        self.workspaces.is_empty() || self.workspaces.iter().any(|it| it.matches(workspace))
    }
}

/// The rules that name one person.
#[derive(Default)]
pub struct Grants<'a> {
    pub rules: Vec<&'a Rule>,
    /// Rules that may name the person: Slack refuses to tell, or they are for everybody and this is
    /// a guest. They grant nothing, and still forbid.
    pub doubtful: Vec<&'a Rule>,
}

impl Grants<'_> {
    /// Whether the person's rights differ from one workspace to another.
    pub fn depend_on_names(&self) -> bool {
        self.all().any(|rule| !rule.workspaces.is_empty())
    }

    /// The person in this workspace alone, by this name. Any rule that covers it lets them read there.
    pub fn principal_in(
        &self,
        workspace: &Workspace,
        user: &SlackId,
        name: String,
        directory: &Directory,
    ) -> Option<Principal> {
        let covering = self.rules.iter().filter(|rule| rule.covers(workspace));
        covering.clone().next()?;
        let granted = covering.flat_map(|rule| rule.scopes.iter().copied());
        let scopes = Vec::from_iter(granted.chain([Scope::Read]));
        let only_here = match self.depend_on_names() {
            true => vec![workspace.to_string().parse().ok()?],
            false => Vec::new(),
        };
        let person = Arc::new(directory.in_slack(user, &name));
        let mut principal =
            Principal::limited(name, Via::Slack, scopes, Selector::of_workspaces(only_here));
        (principal.method, principal.person) = (Method::Slack, Some(person));
        // One rule that forbids is enough, whatever the others allow.
        principal.forbids_own_runs = self
            .all()
            .any(|it| it.forbids_own_runs && it.covers(workspace));
        Some(principal)
    }

    fn all(&self) -> impl Iterator<Item = &&Rule> {
        self.rules.iter().chain(&self.doubtful)
    }
}

/// For each person, the names that they go by in TFE, in version control and as a token.
#[derive(Debug, Clone, Default)]
pub struct People(pub BTreeMap<String, Vec<String>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Authorship {
    Own,
    Others,
    Unknown,
}

/// The name under which a Slack user acts. The id in it cannot be changed, as a name can.
pub fn actor_name(name: Option<&str>, user: &SlackId) -> String {
    let name = name.map(|name| name.replace(char::is_control, " "));
    format!(
        "{} ({user})",
        super::text::cut(name.as_deref().unwrap_or("a Slack user"), 80)
    )
}

/// The id in an [`actor_name`].
pub fn user_in(name: &str) -> Option<&str> {
    name.rsplit_once('(')?.1.strip_suffix(')')
}

impl People {
    /// `authors` are whoever started the run and whoever wrote its commit. Each has to be known as
    /// somebody else: a name that merely differs may be the same person's.
    pub fn authorship(&self, user: &SlackId, authors: &[Author]) -> Authorship {
        let is_user = |author: &Author| {
            self.owners(author)
                .iter()
                .any(|it| it.eq_ignore_ascii_case(user.as_str()))
        };
        let is_known = |author| !self.owners(author).is_empty();
        match authors {
            _ if authors.iter().any(is_user) => Authorship::Own,
            [_, ..] if authors.iter().all(is_known) => Authorship::Others,
            _ => Authorship::Unknown,
        }
    }

    fn owners<'a>(&'a self, author: &'a Author) -> Vec<&'a str> {
        match author {
            Author::InSlack(name) => Vec::from_iter(user_in(name)),
            Author::Named(name) => {
                let goes_by = |names: &[String]| {
                    names
                        .iter()
                        .any(|it| it.to_lowercase() == name.to_lowercase())
                };
                self.0
                    .iter()
                    .filter(|(_, names)| goes_by(names))
                    .map(|(owner, _)| owner.as_str())
                    .collect()
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Author {
    /// An [`actor_name`].
    InSlack(String),
    Named(String),
}

#[cfg(test)]
mod tests {
    use super::{Author::*, Authorship::*, *};

    #[test]
    fn a_run_is_somebody_elses_only_if_its_author_is_known_to_be() {
        let people = [
            ("U1", &["dev-1", "Dev One"][..]),
            ("U2", &["dev-2"]),
            ("automation", &["ci"]),
        ];
        let people = People(
            people
                .map(|(id, names)| (id.into(), names.iter().map(|it| it.to_string()).collect()))
                .into(),
        );
        let (user, other) = ("U1".parse().unwrap(), "U9".parse().unwrap());
        let named = |name: &str| Named(name.into());
        for (authors, expected) in [
            (vec![named("dev one")], Own),
            (vec![named("ci"), named("DEV-1")], Own),
            (vec![InSlack(actor_name(Some("x (U9)"), &user))], Own),
            (vec![named("ci"), named("dev-2")], Others),
            (vec![named("ci"), named("stranger")], Unknown),
            (vec![InSlack(actor_name(None, &other))], Others),
            (vec![named("stranger"), named("dev-2")], Unknown),
            (vec![named("x (U9)")], Unknown),
            (vec![], Unknown),
        ] {
            assert_eq!(people.authorship(&user, &authors), expected, "{authors:?}");
        }
    }
}

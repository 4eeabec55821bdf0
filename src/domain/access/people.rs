//! People, and the names that each goes by.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Grant, Method, Principal, Via};
use crate::domain::names::SlackId;

/// Stored as JSON with a request: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Person {
    pub name: String,
    /// Their names at the OpenID provider, where those differ.
    pub sso: Vec<String>,
    /// `None` if these are not known, and empty for somebody who has no account.
    pub tfe: Option<Vec<String>>,
    pub vcs: Option<Vec<String>>,
    pub slack: Option<SlackId>,
    pub groups: Vec<String>,
    /// The provider's or Slack's id of the account, which outlasts a change of name.
    pub account: Option<String>,
    /// Somebody in Slack whom `[[people]]` does not list, and who may so have another name too.
    pub is_unlinked: bool,
}

pub fn is_among<'a>(name: &str, names: impl IntoIterator<Item = &'a String>) -> bool {
    let name = name.to_lowercase();
    names.into_iter().any(|it| it.to_lowercase() == name)
}

fn slack_account(id: &SlackId) -> String {
    format!("slack:{id}")
}

impl Person {
    /// Those under which they can act in runbell.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.sso)
    }

    pub fn is_called(&self, name: &str) -> bool {
        is_among(name, self.names())
    }

    /// Whether it is whoever acted earlier under that name, or with that account.
    pub fn is(&self, name: &str, account: Option<&str>) -> bool {
        let mut own = self
            .account
            .clone()
            .into_iter()
            .chain(self.slack.iter().map(slack_account));
        self.is_called(name) || own.any(|it| Some(it.as_str()) == account)
    }
}

/// What the OpenID provider said of somebody at their latest sign-in. Stored as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub issuer: String,
    pub subject: String,
    pub name: String,
    pub groups: Vec<String>,
    pub tfe: Option<String>,
    pub vcs: Option<String>,
}

/// For whoever is in any of the provider's groups.
#[derive(Debug, Clone, PartialEq)]
pub struct GroupGrant {
    pub groups: Vec<String>,
    pub grant: Grant,
}

/// `[[people]]`.
#[derive(Debug, Clone, Default)]
pub struct Directory(pub Vec<Person>);

impl Directory {
    pub fn find(&self, name: &str) -> Option<&Person> {
        self.0.iter().find(|it| it.is_called(name))
    }

    /// Somebody who is not listed has only this name.
    pub fn named(&self, name: &str) -> Person {
        self.find(name).cloned().unwrap_or_else(|| Person {
            name: name.to_owned(),
            ..Person::default()
        })
    }

    pub fn in_tfe(&self, name: &str) -> Option<&Person> {
        self.0
            .iter()
            .find(|it| is_among(name, it.tfe.iter().flatten()))
    }

    pub fn in_slack(&self, id: &SlackId, shown_name: &str) -> Person {
        let listed = self.0.iter().find(|it| it.slack.as_ref() == Some(id));
        let unlinked = || Person {
            name: shown_name.to_owned(),
            slack: Some(id.clone()),
            is_unlinked: true,
            ..Person::default()
        };
        Person {
            account: Some(slack_account(id)),
            ..listed.cloned().unwrap_or_else(unlinked)
        }
    }

    /// `None` if no grant is for any of their groups. Only the provider's groups count, so that losing one does.
    pub fn principal_of(&self, profile: Profile, grants: &[GroupGrant]) -> Option<Principal> {
        let is_theirs = |it: &&GroupGrant| it.groups.iter().any(|it| profile.groups.contains(it));
        let own = Vec::from_iter(grants.iter().filter(is_theirs).map(|it| it.grant.clone()));
        let mut person = self.named(&profile.name);
        for (names, claimed) in [
            (&mut person.tfe, profile.tfe),
            (&mut person.vcs, profile.vcs),
        ] {
            if let Some(name) = claimed {
                names.get_or_insert_default().push(name);
            }
        }
        person.groups = profile.groups;
        person.account = Some(format!("sso:{}", profile.subject));
        let name = person.name.clone();
        (!own.is_empty()).then(|| Principal {
            method: Method::Sso,
            person: Some(Arc::new(person)),
            ..Principal::granted(name, Via::Api, own)
        })
    }
}

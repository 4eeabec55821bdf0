//! Telling an approver from the people behind a run.

use crate::domain::{
    access::{Person, is_among},
    names::SlackId,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Author {
    /// By their name in runbell, and the account with which they acted.
    Person(String, Option<String>),
    /// Somebody whom `[[people]]` does not list.
    InSlack(SlackId),
    InTfe(String),
    InVcs(String),
}

/// Whoever started the run or asked for its operation, and whoever wrote its commit.
#[derive(Debug, Clone, Default)]
pub struct Authors {
    pub known: Vec<Author>,
    pub has_commit: bool,
    /// What could not be learnt, such as "who wrote its commit".
    pub unknown: Option<&'static str>,
}

impl Authors {
    /// Why this may be the person's own run, unless it is certain that it is not.
    pub fn objection_to(&self, person: &Person) -> Option<String> {
        let name = &person.name;
        let (in_tfe, in_vcs) = (person.tfe.iter().flatten(), person.vcs.iter().flatten());
        let is_theirs = |author: &Author| match author {
            Author::Person(name, account) => person.is(name, account.as_deref()),
            Author::InSlack(id) => person.slack.as_ref() == Some(id),
            // TFE can credit a run that a push started to the name on the forge.
            Author::InTfe(name) => {
                is_among(name, in_tfe.clone())
                    || (self.has_commit && is_among(name, in_vcs.clone()))
            }
            Author::InVcs(name) => is_among(name, in_vcs.clone()),
        };
        if self.known.iter().any(is_theirs) {
            return Some(format!(
                "{name} started this run or wrote its code, so somebody else has to decide"
            ));
        }
        let has = |is_kind: fn(&Author) -> bool| self.known.iter().any(is_kind);
        let needs_vcs = self.has_commit || has(|it| matches!(it, Author::InVcs(_)));
        let needs_slack = has(|it| matches!(it, Author::InSlack(_)));
        let (key, what) = match self.unknown {
            _ if person.is_unlinked => ("slack", "other names"),
            _ if person.tfe.is_none() => ("tfe", "name in TFE"),
            _ if person.vcs.is_none() && needs_vcs => ("vcs", "name on the forge"),
            _ if person.slack.is_none() && needs_slack => ("slack", "id in Slack"),
            Some(unknown) => {
                return Some(format!(
                    "runbell cannot tell {name} from this run's author, since TFE does not say {unknown}"
                ));
            }
            None => return None,
        };
        Some(format!(
            "runbell cannot tell {name} from this run's author, since it does not know their {what}; \
             an operator can link the names with `{key}` in [[people]]"
        ))
    }
}

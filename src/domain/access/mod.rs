//! Who is asking (`Principal`), what for (`rights`), and the one place that decides (`gate`).

mod gate;
mod machines;
mod people;
pub mod rights;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    gate::{Denied, Permit, Right, authorize},
    machines::{Claims, Identity, MachineGrant, missing_owner},
    people::{Directory, GroupGrant, Person, Profile, is_among},
};
use super::{
    names::{Organization, RuleName},
    selector::{Place, Reach, Selector, WorkspaceFilter},
};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Read,
    /// Speculative plans alone.
    Plan,
    Operate,
    Approve,
    Override,
    Destroy,
    Configure,
    Audit,
    /// Reading the values of sensitive outputs.
    Secrets,
    /// Confirming in spite of the policies and freezes.
    BreakGlass,
    /// Includes every other scope but `break_glass`.
    Admin,
}

impl Scope {
    pub fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Admin, _) => other != Self::BreakGlass,
            (Self::Operate, Self::Plan) => true,
            _ => self == other,
        }
    }
}

/// Some scopes in some workspaces.
#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    pub scopes: Vec<Scope>,
    /// It has no `if`.
    pub selector: Selector,
}

/// The way by which a person reached a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Api,
    Slack,
    Dashboard,
    /// An operation, acting for whoever started it.
    Operation,
    Rule,
    /// TFE's own UI or API.
    Tfe,
}

/// How a principal proved who it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    #[default]
    Token,
    Sso,
    Jwt,
    Slack,
    /// It is in the settings.
    Rule,
}

/// What the audit log and the policies need to know of an actor, besides its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    pub method: Method,
    /// `None` for a machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// See [`Person::account`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// For a rule: the rules whose runs led to this, and then itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<RuleName>,
}

/// Who asked for work that goes on without them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    pub via: Via,
    /// A machine's. Its rights are looked up by this, and those of an API token by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    #[serde(default)]
    pub login: Login,
}

/// Whoever acts: a person, a machine, or stored work on behalf of one of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Principal {
    pub name: String,
    pub via: Via,
    pub identity: Option<Identity>,
    pub method: Method,
    /// `None` for a machine.
    pub person: Option<Arc<Person>>,
    pub expires_at: Option<Timestamp>,
    pub forbids_own_runs: bool,
    /// See [`Login::chain`].
    pub chain: Vec<RuleName>,
    /// Shared, since every waiting client holds copies of its principal.
    grants: Arc<[Grant]>,
    /// Its workspaces. In a [`Permit`], those in which it has that right.
    limit: Reach,
}

impl Principal {
    /// With these scopes in every workspace.
    pub fn new(name: impl Into<String>, via: Via, scopes: impl Into<Vec<Scope>>) -> Self {
        Self::limited(name, via, scopes, Selector::default())
    }

    pub fn limited(
        name: impl Into<String>,
        via: Via,
        scopes: impl Into<Vec<Scope>>,
        selector: Selector,
    ) -> Self {
        let scopes = scopes.into();
        Self::granted(name.into(), via, vec![Grant { scopes, selector }])
    }

    pub fn granted(name: String, via: Via, grants: Vec<Grant>) -> Self {
        Self {
            name,
            via,
            identity: None,
            method: Method::Token,
            person: None,
            expires_at: None,
            forbids_own_runs: false,
            chain: Vec::new(),
            limit: Reach::default().and(grants.iter().map(|it| it.selector.clone()).collect()),
            grants: grants.into(),
        }
    }

    pub fn through(self, via: Via) -> Self {
        Self { via, ..self }
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    pub fn limit(&self) -> &Reach {
        &self.limit
    }

    /// Where the grants give the scope.
    fn selectors_of(&self, scope: Scope) -> impl Iterator<Item = &Selector> {
        let gives = move |it: &&Grant| it.scopes.iter().any(|held| held.includes(scope));
        self.grants.iter().filter(gives).map(|it| &it.selector)
    }

    /// The one that gives the scope there, for stored work to check again.
    pub fn selector_for(&self, scope: Scope, place: &Place) -> Option<&Selector> {
        self.selectors_of(scope).max_by_key(|it| it.covers(place))
    }

    /// To the workspaces in which it has the scope, unless it has that nowhere.
    pub fn narrowed_to(mut self, scope: Scope) -> Self {
        let selectors = Vec::from_iter(self.selectors_of(scope).cloned());
        if !selectors.is_empty() {
            self.limit = self.limit.and(selectors);
        }
        self
    }

    /// Whether any of its rights goes by project or tag.
    pub fn goes_by_labels(&self) -> bool {
        self.grants.iter().any(|it| it.selector.goes_by_labels())
    }

    /// What it asks for, within what it may see.
    pub fn asking(&self, asked: Selector) -> WorkspaceFilter {
        let allowed = self.limit.clone();
        WorkspaceFilter { asked, allowed }
    }

    pub fn actor(&self) -> Actor {
        Actor {
            name: self.name.clone(),
            via: self.via,
            identity: self.identity.clone(),
            login: self.login(),
        }
    }

    pub fn login(&self) -> Login {
        Login {
            method: self.method,
            person: self.person.as_ref().map(|it| it.name.clone()),
            account: self.person.as_ref().and_then(|it| it.account.clone()),
            chain: self.chain.clone(),
        }
    }

    /// Whether any of its rights depends on the workspace.
    pub fn is_limited(&self) -> bool {
        self.grants.iter().any(|it| !it.selector.covers_all())
    }

    /// False only if none of its workspaces can be in the organization. It saves calls to TFE, and grants nothing.
    pub fn may_see_in(&self, organization: &Organization) -> bool {
        self.limit.may_cover_in(organization)
    }
}

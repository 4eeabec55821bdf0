//! The caller's own token.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{
    NamePattern, SignInMethod, Tag, WorkspacePattern,
    mirror::{Convert, mirror},
};
use crate::domain::access;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub scopes: Vec<Scope>,
    /// A workspace must match each of these three that is not null. With several grants it is empty.
    pub workspaces: Option<Vec<WorkspacePattern>>,
    pub projects: Option<Vec<NamePattern>>,
    pub tags: Option<Vec<Tag>>,
    /// Each scope holds in the workspaces of the grants that give it.
    #[serde(default)]
    pub grants: Vec<Grant>,
    /// Only for a JWT and for a sign-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_in_with: Option<SignInMethod>,
    /// Absent for a machine, which gives no approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Person {
    pub name: String,
    pub groups: Vec<String>,
    /// Their names in TFE. Null if runbell does not know them.
    pub tfe: Option<Vec<String>>,
    /// The same on the forge.
    pub vcs: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Logout {
    /// End every sign-in of this person, which takes the `admin` scope. By default, only the caller's own ends.
    #[schema(max_length = 255)]
    pub person: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LoggedOut {
    /// How many sign-ins have ended.
    pub ended: u32,
}

/// The credential of `runbell login`. The terminal makes up `secret`, and the browser shows `code`.
pub struct LoginCredential<'a> {
    pub secret: &'a str,
    pub code: &'a str,
}

impl<'a> LoginCredential<'a> {
    const PREFIX: &'static str = "rbl_";

    pub fn parse(token: &'a str) -> Option<Self> {
        let (secret, code) = token.strip_prefix(Self::PREFIX)?.split_once('_')?;
        Some(Self { secret, code })
    }

    pub fn token(&self) -> String {
        format!("{}{}_{}", Self::PREFIX, self.secret, self.code)
    }

    /// What the browser is told of a secret.
    pub fn challenge(secret: &str) -> String {
        hex::encode(Sha256::digest(secret))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub scopes: Vec<Scope>,
    /// A workspace must match each of these three that is not null.
    pub workspaces: Option<Vec<WorkspacePattern>>,
    pub projects: Option<Vec<NamePattern>>,
    pub tags: Option<Vec<Tag>>,
}

impl From<&access::Principal> for Token {
    fn from(principal: &access::Principal) -> Self {
        let grants = Vec::from_iter(principal.grants().iter().map(Grant::from));
        let Grant {
            scopes,
            workspaces,
            projects,
            tags,
        } = match grants.as_slice() {
            [only] => only.clone(),
            several => Grant {
                scopes: Vec::from_iter(BTreeSet::from_iter(
                    several.iter().flat_map(|it| it.scopes.clone()),
                )),
                workspaces: Some(Vec::new()),
                projects: None,
                tags: None,
            },
        };
        Self {
            name: principal.name.clone(),
            scopes,
            workspaces,
            projects,
            tags,
            grants,
            expires_at: principal.expires_at,
            signed_in_with: Some(principal.method.into()),
            person: principal.person.as_deref().map(|it| Person {
                name: it.name.clone(),
                groups: it.groups.clone(),
                tfe: it.tfe.clone(),
                vcs: it.vcs.clone(),
            }),
        }
    }
}

impl From<&access::Grant> for Grant {
    fn from(access::Grant { scopes, selector }: &access::Grant) -> Self {
        Self {
            scopes: scopes.clone().convert(),
            workspaces: given(&selector.workspaces),
            projects: given(&selector.projects),
            tags: given(&selector.tags),
        }
    }
}

fn given<T: Clone>(patterns: &[T]) -> Option<Vec<T>> {
    (!patterns.is_empty()).then(|| patterns.to_vec())
}

impl Scope {
    pub fn includes(self, other: Self) -> bool {
        access::Scope::from(self).includes(other.into())
    }
}

mirror! {
    enum Scope = access::Scope {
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
}

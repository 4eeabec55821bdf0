//! Who is asking: tokens, machines, people, sessions, and the workspaces' names, projects and tags that rights go by.
//!
//! It finds the [`Principal`]. What that may do is decided by `domain::access::authorize`.

mod index;
mod issuers;
mod names;
mod sessions;

use std::{sync::Arc, time::Duration};

use secrecy::ExposeSecret;
use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use url::Url;

pub(super) use self::issuers::read as read_from_issuer;
pub use self::{
    index::MAX_AGE as MAX_INDEX_AGE,
    issuers::{Issuer, Rejection, named_in},
    names::LIST_THRESHOLD,
    sessions::{SessionId, sign_ins_of, terminal_id},
};
use crate::{
    api::LoginCredential,
    config::{GrantFor, Token},
    domain::{
        access::{
            Actor, Directory, GroupGrant, Identity, MachineGrant, Method, Principal, rights::Act,
        },
        action::Action,
        names::Organization,
        operation::{Kind, Operation},
        selector::Place,
        text::cut,
        time::TimeExt,
    },
    runtime::{self, Runtime},
    store::Reader,
};

/// Of a machine's `sub`, which is the most of its name.
const MAX_SUBJECT_LENGTH: usize = 200;

pub struct Access {
    runtime: Arc<Runtime>,
    tokens: watch::Sender<Tokens>,
    /// To index. Empty means all that TFE shows.
    organizations: Vec<Organization>,
    /// When TFE last failed to describe a workspace, by its id or name.
    misses: quick_cache::sync::Cache<String, tokio::time::Instant>,
}

/// Everybody who can act, as the settings have them.
pub struct Accounts {
    pub tokens: Vec<Token>,
    pub issuers: Vec<Issuer>,
    pub grants: Vec<GrantFor>,
    pub rules: Vec<Principal>,
    pub people: Arc<Directory>,
    /// The OpenID provider, and how long a sign-in through it lasts.
    pub sso: Option<(Url, Duration)>,
}

#[derive(Default)]
struct Tokens {
    /// By digest, so that a comparison takes the same time whatever a token's length.
    principals: Vec<([u8; 32], Principal)>,
    issuers: Vec<Arc<Issuer>>,
    grants: Vec<MachineGrant>,
    group_grants: Vec<GroupGrant>,
    rules: Vec<Principal>,
    people: Arc<Directory>,
    sso: Option<(Url, Duration)>,
}

impl Tokens {
    fn principal(&self, token: &str) -> Option<&Principal> {
        let (offered, mut known) = (Sha256::digest(token), self.principals.iter());
        Some(&known.find(|(digest, _)| digest.ct_eq(&offered).into())?.1)
    }

    /// With the rights that it has now. An API token goes by its name, so a new secret changes nothing.
    fn principal_of(&self, actor: &Actor) -> Option<Principal> {
        let mut principals = self.principals.iter().map(|(_, it)| it);
        match actor.identity.clone() {
            Some(identity) => identity.principal(actor.name.clone(), &self.grants),
            None if actor.login.method == Method::Rule => {
                self.rules.iter().find(|it| it.name == actor.name).cloned()
            }
            None if actor.login.method == Method::Token => {
                principals.find(|it| it.name == actor.name).cloned()
            }
            None => None,
        }
    }

    /// Whether `token` still gives the rights that it gave `principal`.
    fn upholds(&self, token: &str, principal: &Principal) -> bool {
        let current = match principal.identity {
            Some(_) => self.principal_of(&principal.actor()),
            None => self.principal(token).cloned(),
        };
        current.is_some_and(|it| it.name == principal.name && it.grants() == principal.grants())
    }
}

impl Access {
    /// It knows no token until [`Self::load`].
    pub fn new(runtime: Arc<Runtime>, organizations: Vec<Organization>) -> Self {
        let tokens = watch::Sender::default();
        Self {
            runtime,
            tokens,
            organizations,
            misses: quick_cache::sync::Cache::new(2000),
        }
    }

    pub fn load(&self, accounts: Accounts) {
        let entry = |it: Token| {
            (
                Sha256::digest(it.secret.expose_secret()).into(),
                it.principal,
            )
        };
        // One that has not changed keeps its keys.
        let known = self.tokens.borrow().issuers.clone();
        let kept = |new: Issuer| {
            known
                .iter()
                .find(|it| it.settings == new.settings)
                .cloned()
                .unwrap_or_else(|| Arc::new(new))
        };
        let mut tokens = Tokens {
            principals: accounts.tokens.into_iter().map(entry).collect(),
            issuers: accounts.issuers.into_iter().map(kept).collect(),
            people: accounts.people,
            rules: accounts.rules,
            sso: accounts.sso,
            ..Tokens::default()
        };
        for grant in accounts.grants {
            match grant {
                GrantFor::People(it) => tokens.group_grants.push(it),
                GrantFor::Machines(it) => tokens.grants.push(it),
            }
        }
        self.tokens.send_replace(tokens);
    }

    pub fn people(&self) -> Arc<Directory> {
        self.tokens.borrow().people.clone()
    }

    /// Takes an API token, the credential of `runbell login` or a machine's JWT.
    pub async fn authenticate(&self, token: &str) -> Result<Principal, Rejection> {
        // Boxed, since thousands of waits hold this future.
        match (self.api_token(token), LoginCredential::parse(token)) {
            (Some(principal), _) => Ok(principal),
            (_, Some(credential)) => Box::pin(self.at_terminal(credential)).await,
            _ => Box::pin(self.machine(token)).await,
        }
    }

    pub fn api_token(&self, token: &str) -> Option<Principal> {
        self.tokens.borrow().principal(token).cloned()
    }

    async fn machine(&self, token: &str) -> Result<Principal, Rejection> {
        let url = issuers::named_in(token).ok_or(Rejection::Unknown)?;
        let issuer = self
            .tokens
            .borrow()
            .issuers
            .iter()
            .find(|it| it.settings.url == url)
            .cloned();
        let issuer = issuer.ok_or_else(|| {
            Rejection::Invalid("its issuer is not in [[auth.issuers]]".to_owned())
        })?;
        let verified = issuer.verify(token).await?;

        let subject = cut(&verified.subject, MAX_SUBJECT_LENGTH).replace(char::is_control, " ");
        let (name, tokens) = (
            format!("{}:{subject}", issuer.settings.name),
            self.tokens.borrow(),
        );
        let is_needed = |claim: &String| {
            Identity::keeps(claim) || tokens.grants.iter().any(|it| it.claims.contains_key(claim))
        };
        // Lists and objects are left out.
        let claims = verified
            .claims
            .into_iter()
            .filter(|it| is_needed(&it.0))
            .filter_map(|(name, value)| match value {
                Value::String(text) => Some((name, text)),
                Value::Bool(_) | Value::Number(_) => Some((name, value.to_string())),
                _ => None,
            });
        let identity = Identity {
            issuer: url.into(),
            claims: claims.collect(),
        };
        let mut principal = identity
            .principal(name.clone(), &tokens.grants)
            .ok_or(Rejection::NoGrant(name))?;
        principal.expires_at = Some(verified.expires_at);
        Ok(principal)
    }

    /// Returns once the principal's rights may have changed: at a reload, or when a sign-in of its person begins or ends.
    pub fn may_have_changed(&self, principal: &Principal) -> impl Future<Output = ()> + use<> {
        let (mut tokens, runtime) = (self.tokens.subscribe(), self.runtime.clone());
        let (subject, time_left) = (sign_ins_of(&principal.name), self.time_left(principal));
        async move {
            let mut sign_ins = runtime.wakeups.subscribe(subject);
            tokio::select! {
                _ = tokens.changed() => {}
                () = sign_ins.woken() => {}
                () = tokio::time::sleep(time_left.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    fn time_left(&self, principal: &Principal) -> Option<Duration> {
        principal
            .expires_at
            .map(|it| it.elapsed_since(self.runtime.now()))
    }

    /// Returns once the token has expired or been ended, or its rights have changed.
    pub fn revoked(
        self: &Arc<Self>,
        token: &str,
        principal: &Principal,
    ) -> impl Future<Output = ()> + use<> {
        let (access, token, time_left) =
            (self.clone(), token.to_owned(), self.time_left(principal));
        let (before, mut tokens) = (Box::new(principal.clone()), self.tokens.subscribe());
        async move {
            // Boxed, so that a wait with a plain token keeps no room for these.
            match (before.method, time_left) {
                (Method::Sso, _) => Box::pin(access.until_signed_out(&token, &before)).await,
                (_, Some(time)) => drop(
                    Box::pin(tokio::time::timeout(
                        time,
                        tokens.wait_for(|it| !it.upholds(&token, &before)),
                    ))
                    .await,
                ),
                (_, None) => drop(tokens.wait_for(|it| !it.upholds(&token, &before)).await),
            }
        }
    }

    /// Whoever asked for stored work, with the rights that they have now. A person has those of their latest sign-in.
    pub(super) async fn principal_of(
        &self,
        reader: &mut Reader,
        requester: &Actor,
    ) -> runtime::Result<Option<Principal>> {
        if requester.login.method != Method::Sso {
            return Ok(self.tokens.borrow().principal_of(requester));
        }
        let latest = reader
            .latest_sign_in(&self.people().named(&requester.name))
            .await?;
        Ok(latest.and_then(|it| self.signed_in_as(it)))
    }

    pub(super) fn person_of_token(&self, actor: &Actor) -> Option<String> {
        self.tokens.borrow().principal_of(actor)?.login().person
    }

    /// Whether the rights of any of those who asked for the operation may go by project or tag.
    pub(super) fn goes_by_labels(&self, operation: &Operation) -> bool {
        let tokens = self.tokens.borrow();
        operation.requesters().any(|it| match it.login.method {
            Method::Sso => tokens
                .group_grants
                .iter()
                .any(|it| it.grant.selector.goes_by_labels()),
            _ => tokens
                .principal_of(&it)
                .is_some_and(|it| it.goes_by_labels()),
        })
    }

    /// Why the operation may no longer confirm its run, if none of those who asked for it may.
    pub(super) async fn lost_right_to_confirm(
        &self,
        reader: &mut Reader,
        operation: &Operation,
        place: &Place,
    ) -> runtime::Result<Option<String>> {
        let confirm = Act {
            action: Action::Confirm,
            place: place.clone(),
            is_destroy: operation.spec.kind == Kind::Destroy,
        };
        let mut first = None;
        for requester in operation.requesters() {
            let (name, is_person) = (&requester.name, requester.login.method == Method::Sso);
            let why = match self.principal_of(reader, &requester).await? {
                Some(principal) if principal.may(confirm.clone()) => return Ok(None),
                Some(_) => format!("may no longer confirm it in {}", place.workspace),
                None if is_person => "is no longer signed in".to_owned(),
                None if requester.identity.is_some() => "has no grant any more".to_owned(),
                None => "has been removed".to_owned(),
            };
            first.get_or_insert(match is_person {
                true => format!("{name}, who asked for it, {why}"),
                false if requester.login.method == Method::Rule => {
                    format!("`{name}`, which asked for it, {why}")
                }
                false => format!("the token `{name}` that asked for it {why}"),
            });
        }
        Ok(first)
    }
}

//! Finding who is behind a browser's cookie, or behind the credential of `runbell login`.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Access, Rejection};
use crate::{
    api::LoginCredential,
    domain::{
        access::{Principal, Profile, Via},
        time::TimeExt,
    },
    runtime::Result,
    store::SignIn,
};

/// The cookie's value. The database holds only digests of it.
#[derive(Clone)]
pub struct SessionId(pub String);

impl SessionId {
    fn derive(&self, purpose: &[u8]) -> String {
        hex::encode(
            Sha256::new()
                .chain_update(purpose)
                .chain_update(&self.0)
                .finalize(),
        )
    }

    pub(in crate::services) fn stored(&self) -> String {
        self.derive(b"name")
    }

    /// Ties a session to its token, so that a copy of the database gives nothing to guess tokens against.
    pub(in crate::services) fn seal(&self, token: &str) -> String {
        self.derive(&Sha256::digest(token))
    }

    /// What this session's forms carry, and another site cannot know.
    pub fn form_key(&self) -> String {
        self.derive(b"form")
    }

    pub fn notice_key(&self) -> String {
        self.derive(b"notice")
    }

    pub fn owns_form(&self, key: &str) -> bool {
        self.form_key().as_bytes().ct_eq(key.as_bytes()).into()
    }
}

/// What a terminal's sign-in is stored under. Case and dashes in the code do not count.
pub fn terminal_id(challenge: &str, code: &str) -> String {
    let code = code.replace('-', "").to_uppercase();
    hex::encode(Sha256::digest(format!("terminal {challenge} {code}")))
}

/// The subject that is woken when one of the person's sign-ins begins or ends.
pub fn sign_ins_of(person: &str) -> String {
    format!("sign-ins of {}", person.to_lowercase())
}

impl Access {
    /// The session's principal, with the rights that its token or its groups have now.
    pub async fn signed_in(&self, id: &SessionId) -> Result<Option<Principal>> {
        let (mut reader, stored) = (self.runtime.store.read(), id.stored());
        let principal = match reader.session_seal(&stored, self.runtime.now()).await? {
            Some(seal) => {
                let tokens = self.tokens.borrow();
                let found = tokens
                    .principals
                    .iter()
                    .find(|(digest, _)| id.derive(digest) == seal);
                found.map(|(_, it)| it.clone())
            }
            None => reader
                .sign_in(&stored)
                .await?
                .and_then(|it| self.signed_in_as(it)),
        };
        Ok(principal.map(|it| it.through(Via::Dashboard)))
    }

    pub(super) async fn at_terminal(
        &self,
        credential: LoginCredential<'_>,
    ) -> std::result::Result<Principal, Rejection> {
        let id = terminal_id(
            &LoginCredential::challenge(credential.secret),
            credential.code,
        );
        let found = self.runtime.store.read().sign_in(&id).await;
        let found = found.map_err(|error| Rejection::Unchecked(error.into()))?;
        found
            .and_then(|it| self.signed_in_as(it))
            .ok_or(Rejection::SignedOut)
    }

    pub(super) async fn until_signed_out(&self, token: &str, before: &Principal) {
        // Before the check, so that an end that comes in between is not missed.
        let mut sign_ins = self.runtime.wakeups.subscribe(sign_ins_of(&before.name));
        loop {
            let changed = self.may_have_changed(before);
            if !self
                .authenticate(token)
                .await
                .is_ok_and(|it| it.grants() == before.grants())
            {
                return;
            }
            tokio::select! {
                () = changed => {}
                () = sign_ins.woken() => {}
            }
        }
    }

    /// `None` if no grant is for the person.
    pub(in crate::services) fn principal_for(&self, profile: Profile) -> Option<Principal> {
        let tokens = self.tokens.borrow();
        tokens.people.principal_of(profile, &tokens.group_grants)
    }

    /// `None` also if the sign-in has expired, by today's `session_lifetime`, or is from another provider.
    pub(super) fn signed_in_as(&self, sign_in: SignIn) -> Option<Principal> {
        let (issuer, lifetime) = self.tokens.borrow().sso.clone()?;
        let expires_at = sign_in.expires_at.min(sign_in.signed_in_at.plus(lifetime));
        let is_valid = issuer.as_str() == sign_in.profile.issuer && self.runtime.now() < expires_at;
        let mut principal = self.principal_for(sign_in.profile).filter(|_| is_valid)?;
        principal.expires_at = Some(expires_at);
        Some(principal)
    }
}

//! The secrets by which webhooks and callers prove who they are.

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Engine, Error, Result};
use crate::{
    config::Token,
    domain::access::{Caller, Scope},
    tfe::signature::Verifier,
};

pub struct Keys {
    pub(super) webhooks: Verifier,
    /// Digests, so that a comparison takes the same time whatever a token's length.
    tokens: Vec<([u8; 32], Caller)>,
}

impl Keys {
    pub fn new(
        webhook_secrets: &[SecretString],
        tokens: Vec<Token>,
    ) -> std::result::Result<Self, hmac::digest::InvalidLength> {
        let entry = |token: Token| (digest(token.secret.expose_secret()), token.caller);
        Ok(Self {
            webhooks: Verifier::new(webhook_secrets)?,
            tokens: tokens.into_iter().map(entry).collect(),
        })
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Engine {
    pub fn authenticate(&self, token: &str) -> Option<Caller> {
        let offered = digest(token);
        let mut tokens = self.keys.tokens.iter();
        let (_, caller) = tokens.find(|(known, _)| known.ct_eq(&offered).into())?;
        Some(caller.clone())
    }
}

pub(super) fn require(caller: &Caller, scope: Scope) -> Result<()> {
    if caller.has(scope) {
        Ok(())
    } else {
        Err(Error::MissingScope(scope))
    }
}

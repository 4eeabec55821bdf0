//! The signature of a notification or of a run task's request: the hex HMAC-SHA512 of the raw body.

use hmac::{Hmac, KeyInit, Mac, digest::InvalidLength};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha512;

pub const HEADER: &str = "x-tfe-notification-signature";
pub const TASK_HEADER: &str = "x-tfc-task-signature";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", suffix = "_signature")]
pub enum BadSignature {
    #[error(
        "the X-TFE-Notification-Signature header is missing, or for a run task X-TFC-Task-Signature"
    )]
    Missing,
    #[error(
        "the signature is empty: the notification configuration has no token, or the run task no HMAC key; \
         set its token or key to the webhook secret"
    )]
    Empty,
    #[error("the signature matches none of the webhook secrets")]
    Wrong,
}

#[derive(Default)]
pub struct Verifier {
    keys: Vec<Hmac<Sha512>>,
}

impl Verifier {
    pub fn new(secrets: &[SecretString]) -> Result<Self, InvalidLength> {
        let key = |secret: &SecretString| Hmac::new_from_slice(secret.expose_secret().as_bytes());
        let keys = secrets.iter().map(key).collect::<Result<_, _>>()?;
        Ok(Self { keys })
    }

    pub fn secret_count(&self) -> usize {
        self.keys.len()
    }

    /// Returns the index of the secret that signed `body`.
    pub fn verify(&self, header: Option<&[u8]>, body: &[u8]) -> Result<usize, BadSignature> {
        let header = header.ok_or(BadSignature::Missing)?;
        if header.is_empty() {
            return Err(BadSignature::Empty);
        }
        let tag = hex::decode(header).map_err(|_| BadSignature::Wrong)?;
        // `verify_slice` compares in constant time, and refuses a shortened tag.
        let signed = |key: &Hmac<Sha512>| key.clone().chain_update(body).verify_slice(&tag).is_ok();
        self.keys.iter().position(signed).ok_or(BadSignature::Wrong)
    }
}

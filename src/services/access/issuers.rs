//! Checks JWTs, with the keys that their issuers publish.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{anyhow, bail, ensure};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use reqwest::{Certificate, RequestBuilder, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    time::Instant,
};
use url::Url;

use crate::{
    config,
    domain::{
        names::{is_loopback, keeps_secrets},
        text::cut,
    },
};

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_DOCUMENT_BYTES: usize = 256 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
/// For clocks that differ, in seconds.
const LEEWAY: u16 = 10;
/// Then the keys are fetched again, so that one that has been withdrawn stops working.
const FRESH_FOR: Duration = Duration::from_mins(10);
/// While the issuer cannot be reached.
const USABLE_FOR: Duration = Duration::from_hours(24);
/// After a fetch that failed, or that an unknown key id caused. Anybody can send one.
const REST: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("this service does not know that token")]
    Unknown,
    #[error("this service does not accept that JWT: {0}")]
    Invalid(String),
    #[error("the JWT of `{0}` is valid, but no grant matches its claims")]
    NoGrant(String),
    #[error("runbell cannot get the keys of the issuer `{0}`; its log says why")]
    IssuerDown(String),
    #[error(
        "this sign-in has ended, or its groups have no grant any more; run `runbell login`, or `runbell logout` to drop it"
    )]
    SignedOut,
    #[error(transparent)]
    Unchecked(crate::runtime::Error),
}

fn invalid(why: impl ToString) -> Rejection {
    Rejection::Invalid(why.to_string())
}

pub struct Issuer {
    pub settings: config::Issuer,
    pub(in crate::services) http: reqwest::Client,
    keys: watch::Sender<Keys>,
    /// The turn to fetch, and when the next fetch may be.
    turn: Arc<Mutex<Instant>>,
}

#[derive(Default)]
struct Keys {
    all: Vec<Jwk>,
    fetched_at: Option<Instant>,
    is_failing: bool,
}

impl Keys {
    fn are_within(&self, age: Duration) -> bool {
        self.fetched_at.is_some_and(|it| it.elapsed() < age)
    }

    /// A token may leave the id out if there is only one key.
    fn find(&self, id: Option<&String>, age: Duration) -> Option<Jwk> {
        let is_it =
            |key: &&Jwk| id.map_or(self.all.len() == 1, |_| key.common.key_id.as_ref() == id);
        self.all
            .iter()
            .find(is_it)
            .filter(|_| self.are_within(age))
            .cloned()
    }
}

pub struct Verified {
    pub subject: String,
    pub claims: BTreeMap<String, Value>,
    /// The first moment at which it is refused.
    pub expires_at: Timestamp,
}

/// The issuer that a JWT names. Nothing has been checked.
pub fn named_in(token: &str) -> Option<Url> {
    #[derive(Deserialize)]
    struct Unchecked {
        iss: String,
    }
    let token = Some(token).filter(|it| it.len() <= MAX_TOKEN_BYTES)?;
    let claims: Unchecked = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    claims.iss.trim_end_matches('/').parse().ok()
}

impl Issuer {
    pub fn new(settings: config::Issuer) -> reqwest::Result<Self> {
        let own =
            Certificate::from_pem_bundle(settings.ca_certificates.as_deref().unwrap_or_default())?;
        let mut http = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none());
        if is_loopback(&settings.url) {
            http = http.no_proxy();
        }
        http = match settings.url.scheme() {
            "https" => http.https_only(true).tls_certs_merge(own),
            _ => http.tls_certs_only(own),
        };
        Ok(Self {
            settings,
            http: http.build()?,
            keys: watch::Sender::default(),
            turn: Arc::new(Mutex::new(Instant::now())),
        })
    }

    /// `token` must name this issuer.
    pub async fn verify(self: &Arc<Self>, token: &str) -> Result<Verified, Rejection> {
        let header = jsonwebtoken::decode_header(token).ok();
        // With a shared secret, whoever knows the public key could sign.
        let header =
            header.filter(|it| it.alg.family() != AlgorithmFamily::Hmac && it.crit.is_none());
        let header = header.ok_or_else(|| {
            invalid("it must be signed with RSA, ECDSA or EdDSA, and need no extension")
        })?;
        let key = self.key(header.kid.as_ref()).await?;
        if (key.common.key_algorithm)
            .is_some_and(|it| Algorithm::try_from(it).ok() != Some(header.alg))
        {
            return Err(invalid("its algorithm is not that of its key"));
        }

        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["exp", "aud", "sub"]);
        (validation.leeway, validation.validate_nbf) = (LEEWAY.into(), true);
        let decoded = DecodingKey::from_jwk(&key).and_then(|key| {
            jsonwebtoken::decode::<BTreeMap<String, Value>>(token, &key, &validation)
        });
        let claims = decoded.map_err(|error| self.explain(error.kind()))?.claims;

        let expiry = claims
            .get("exp")
            .and_then(Value::as_f64)
            .unwrap_or_default()
            .round();
        let subject = claims.get("sub").and_then(Value::as_str);
        Ok(Verified {
            subject: subject.unwrap_or_default().to_owned(),
            expires_at: Timestamp::from_second((expiry + f64::from(LEEWAY + 1)) as i64)
                .map_err(|_| invalid("its `exp` is no time"))?,
            claims,
        })
    }

    fn explain(&self, kind: &ErrorKind) -> Rejection {
        match kind {
            ErrorKind::ExpiredSignature => invalid("it has expired"),
            ErrorKind::ImmatureSignature => invalid("it is not valid yet"),
            ErrorKind::InvalidAudience => {
                invalid(format!("its audience is not `{}`", self.settings.audience))
            }
            ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                invalid(format!("it has no proper `{name}`"))
            }
            _ => invalid("its signature is not the issuer's"),
        }
    }

    async fn key(self: &Arc<Self>, id: Option<&String>) -> Result<Jwk, Rejection> {
        let find = |age| self.keys.borrow().find(id, age);
        let is_failing = || self.keys.borrow().is_failing;
        if let Some(key) = find(FRESH_FOR) {
            return Ok(key);
        }
        // Nobody who can do without waits for an issuer that is down.
        if let Some(key) = find(USABLE_FOR).filter(|_| is_failing()) {
            if let Ok(turn) = self.turn.clone().try_lock_owned() {
                tokio::spawn(self.clone().refresh(turn));
            }
            return Ok(key);
        }
        let turn = self.turn.clone().lock_owned().await;
        if find(FRESH_FOR).is_none() {
            // In a task, so that a caller who leaves does not end the fetch, or get around the rest.
            let _ = tokio::spawn(self.clone().refresh(turn)).await;
        }
        find(USABLE_FOR).ok_or_else(|| match is_failing() {
            true => Rejection::IssuerDown(self.settings.name.clone()),
            false => invalid("the issuer publishes no key with its key id"),
        })
    }

    async fn refresh(self: Arc<Self>, mut next_at: OwnedMutexGuard<Instant>) {
        if Instant::now() < *next_at {
            return;
        }
        let was_due = !self.keys.borrow().are_within(FRESH_FOR);
        let fetched = self.fetch().await;
        if fetched.is_err() || !was_due {
            *next_at = Instant::now() + REST;
        }
        self.keys.send_modify(|keys| match fetched {
            Ok(all) => {
                *keys = Keys {
                    all,
                    fetched_at: Some(Instant::now()),
                    is_failing: false,
                }
            }
            Err(error) => {
                tracing::warn!(
                    issuer = self.settings.name,
                    error = format!("{error:#}"),
                    "cannot get an issuer's keys"
                );
                keys.is_failing = true;
            }
        });
    }

    /// The keys that can check a signature. There is at least one.
    pub async fn fetch(&self) -> anyhow::Result<Vec<Jwk>> {
        #[derive(Deserialize)]
        struct Endpoints {
            jwks_uri: Url,
        }
        /// One key of an unknown kind must not cost the others.
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }

        let found: Endpoints = self.discover().await?;
        ensure!(
            keeps_secrets(&found.jwks_uri),
            "its `jwks_uri` is not https"
        );
        let set: KeySet = read(self.http.get(found.jwks_uri)).await?;
        let keys = set
            .keys
            .into_iter()
            .filter_map(|it| Jwk::deserialize(it).ok());
        let signs = |key: &Jwk| {
            matches!(
                key.common.public_key_use,
                None | Some(PublicKeyUse::Signature)
            )
        };
        let keys = Vec::from_iter(keys.filter(signs));
        ensure!(!keys.is_empty(), "it publishes no key for signatures");
        Ok(keys)
    }

    /// What the issuer publishes about itself.
    pub(in crate::services) async fn discover<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        #[derive(Deserialize)]
        struct Discovery<T> {
            issuer: String,
            #[serde(flatten)]
            rest: T,
        }
        let own = self.settings.url.as_str().trim_end_matches('/');
        let found: Discovery<T> = read(
            self.http
                .get(format!("{own}/.well-known/openid-configuration")),
        )
        .await?;
        ensure!(
            found.issuer.trim_end_matches('/') == own,
            "it calls itself `{}`",
            cut(&found.issuer, 200)
        );
        Ok(found.rest)
    }
}

/// Sends a request to an issuer, and reads its JSON.
pub(in crate::services) async fn read<T: DeserializeOwned>(
    request: RequestBuilder,
) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct OAuthError {
        error: String,
    }
    let answer = request.send().await?;
    let (url, status) = (answer.url().clone(), answer.status());
    let body = Limited::new(reqwest::Body::from(answer), MAX_DOCUMENT_BYTES)
        .collect()
        .await;
    let body = body.map_err(|error| anyhow!("{url}: {error}"))?.to_bytes();
    if !status.is_success() {
        let code = serde_json::from_slice(&body)
            .map(|it: OAuthError| format!(" ({})", cut(&it.error, 80)));
        bail!("{url} answers {status}{}", code.unwrap_or_default());
    }
    // The parser's message can quote a token.
    serde_json::from_slice(&body).map_err(|_| anyhow!("{url} is not what an issuer publishes"))
}

//! OpenID Connect's authorization code flow, with PKCE.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::ensure;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::Instant};
use url::{Url, form_urlencoded::byte_serialize};

use crate::{
    config::Oidc,
    domain::{
        access::Profile,
        names::{is_word, keeps_secrets},
    },
    runtime::{Error, Result},
    services::access::{Issuer, Rejection, named_in, read_from_issuer},
};

/// Anybody can begin a sign-in, so the provider's description is kept, and so is a failure to get it.
const FRESH_FOR: Duration = Duration::from_mins(10);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const MAX_GROUPS: usize = 1000;

type Claims = BTreeMap<String, Value>;

pub struct Provider {
    pub settings: Oidc,
    issuer: Arc<Issuer>,
    /// With when to ask again.
    endpoints: Mutex<Option<(Instant, std::result::Result<Endpoints, String>)>>,
}

#[derive(Clone, Deserialize)]
struct Endpoints {
    authorization_endpoint: Url,
    token_endpoint: Url,
    userinfo_endpoint: Option<Url>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: Option<String>,
}

/// One sign-in that is under way. Its secret is in a cookie and all else follows from that, so nothing is stored.
pub struct Attempt(pub String);

impl Attempt {
    fn derive(&self, purpose: &str) -> String {
        BASE64.encode(Sha256::digest(format!("{purpose} {}", self.0)))
    }

    pub fn state(&self) -> String {
        self.derive("state")
    }
}

fn failed(error: anyhow::Error) -> Error {
    Error::ProviderFailed(format!("{error:#}"))
}

fn refused(why: impl std::fmt::Display) -> Error {
    Error::Forbidden(format!(
        "runbell does not accept the provider's answer: {why}"
    ))
}

impl Provider {
    pub fn new(settings: Oidc) -> reqwest::Result<Self> {
        Ok(Self {
            issuer: Arc::new(Issuer::new(settings.issuer.clone())?),
            settings,
            endpoints: Mutex::default(),
        })
    }

    pub fn redirect_url(&self) -> String {
        format!("{}/login/callback", self.settings.dashboard_url)
    }

    /// Whether its description and its keys can be read.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.discover().await?;
        self.issuer.fetch().await.map(drop)
    }

    async fn discover(&self) -> anyhow::Result<Endpoints> {
        let found: Endpoints = self.issuer.discover().await?;
        let urls = [&found.authorization_endpoint, &found.token_endpoint];
        let are_safe = urls
            .into_iter()
            .chain(&found.userinfo_endpoint)
            .all(keeps_secrets);
        ensure!(are_safe, "one of its endpoints is not https");
        Ok(found)
    }

    async fn endpoints(&self) -> Result<Endpoints> {
        let mut known = self.endpoints.lock().await;
        let found = match known.clone().filter(|it| Instant::now() < it.0) {
            Some((_, found)) => found,
            None => {
                let found = self.discover().await.map_err(|error| format!("{error:#}"));
                let lifetime = if found.is_ok() {
                    FRESH_FOR
                } else {
                    RETRY_AFTER
                };
                known.insert((Instant::now() + lifetime, found)).1.clone()
            }
        };
        found.map_err(Error::ProviderFailed)
    }

    pub(super) async fn authorization_url(&self, attempt: &Attempt) -> Result<Url> {
        let Endpoints {
            authorization_endpoint: mut url,
            scopes_supported,
            ..
        } = self.endpoints().await?;
        // Some providers refuse a scope that they do not know.
        let has_groups = scopes_supported.iter().flatten().any(|it| it == "groups");
        let usual = ["profile", "email"]
            .into_iter()
            .chain(has_groups.then_some("groups"))
            .map(str::to_owned);
        let mut scopes = self
            .settings
            .scopes
            .clone()
            .unwrap_or_else(|| usual.collect());
        scopes.retain(|it| it != "openid");
        scopes.insert(0, "openid".to_owned());
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.issuer.audience),
            ("redirect_uri", &self.redirect_url()),
            ("scope", &scopes.join(" ")),
            ("state", &attempt.state()),
            ("nonce", &attempt.derive("nonce")),
            (
                "code_challenge",
                &BASE64.encode(Sha256::digest(attempt.derive("verifier"))),
            ),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Who has signed in, for the code that the browser came back with.
    pub(super) async fn profile(&self, attempt: &Attempt, code: &str) -> Result<Profile> {
        let endpoints = self.endpoints().await?;
        let tokens = self
            .redeem(&endpoints, attempt, code)
            .await
            .map_err(failed)?;
        let (subject, mut claims) = self.verify(&tokens.id_token, attempt).await?;
        let Oidc {
            name_claim,
            groups_claim,
            tfe_claim,
            vcs_claim,
            ..
        } = &self.settings;
        let name_claim = name_claim.as_deref();
        let wanted = [
            name_claim.or(Some("preferred_username")),
            Some(groups_claim),
            tfe_claim.as_deref(),
            vcs_claim.as_deref(),
        ];
        // The standard lets a provider keep all but the subject out of the ID token.
        if let Some((url, token)) = endpoints.userinfo_endpoint.zip(tokens.access_token)
            && wanted
                .into_iter()
                .flatten()
                .any(|it| !claims.contains_key(it))
        {
            let more: Claims = read_from_issuer(self.issuer.http.get(url).bearer_auth(token))
                .await
                .map_err(failed)?;
            if text(&more, "sub").as_ref() != Some(&subject) {
                return Err(refused("its user info is about somebody else"));
            }
            claims = more.into_iter().chain(claims).collect();
        }

        let is_unverified = claims
            .get("email_verified")
            .is_some_and(|it| *it == false || it == "false");
        if is_unverified {
            claims.remove("email");
        }
        let name = match name_claim {
            Some(claim) => text(&claims, claim).ok_or_else(|| {
                refused(format_args!(
                    "it has no proper `{claim}`, which is auth.oidc.name_claim"
                ))
            })?,
            None => text(&claims, "preferred_username")
                .or(text(&claims, "email"))
                .unwrap_or_else(|| subject.clone()),
        };
        let groups = claims.get(groups_claim).map(|it| {
            it.as_array()
                .map_or(std::slice::from_ref(it), Vec::as_slice)
        });
        let groups = groups.into_iter().flatten().filter_map(word);
        Ok(Profile {
            issuer: self.settings.issuer.url.to_string(),
            subject,
            name,
            groups: groups.take(MAX_GROUPS).collect(),
            tfe: tfe_claim.as_ref().and_then(|it| text(&claims, it)),
            vcs: vcs_claim.as_ref().and_then(|it| text(&claims, it)),
        })
    }

    async fn redeem(
        &self,
        endpoints: &Endpoints,
        attempt: &Attempt,
        code: &str,
    ) -> anyhow::Result<Tokens> {
        let (id, redirect_url, verifier) = (
            self.settings.issuer.audience.as_str(),
            self.redirect_url(),
            attempt.derive("verifier"),
        );
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &redirect_url),
            ("code_verifier", &verifier),
        ];
        let mut request = self.issuer.http.post(endpoints.token_endpoint.clone());
        let methods = endpoints.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic =
            methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"));
        let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
        match self
            .settings
            .client_secret
            .as_ref()
            .map(ExposeSecret::expose_secret)
        {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encoded(id), Some(encoded(secret)))
            }
            Some(secret) => form.extend([("client_id", id), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        read_from_issuer(request.form(&form)).await
    }

    /// Returns the subject, and all the claims.
    async fn verify(&self, token: &str, attempt: &Attempt) -> Result<(String, Claims)> {
        if named_in(token).as_ref() != Some(&self.settings.issuer.url) {
            return Err(refused(
                "its ID token is from another issuer, or is over 16 KiB",
            ));
        }
        let claims = match self.issuer.verify(token).await {
            Ok(verified) => verified.claims,
            Err(Rejection::Invalid(why)) => {
                return Err(refused(format_args!(
                    "its ID token is refused, since {why}"
                )));
            }
            Err(other) => return Err(failed(other.into())),
        };
        if text(&claims, "nonce") != Some(attempt.derive("nonce")) {
            return Err(refused("its ID token belongs to another sign-in"));
        }
        if claims
            .get("azp")
            .is_some_and(|it| *it != self.settings.issuer.audience)
        {
            return Err(refused("its ID token was given to another client"));
        }
        let subject =
            text(&claims, "sub").ok_or_else(|| refused("its ID token has no proper `sub`"))?;
        Ok((subject, claims))
    }
}

fn text(claims: &Claims, name: &str) -> Option<String> {
    word(claims.get(name)?)
}

fn word(value: &Value) -> Option<String> {
    value.as_str().filter(|it| is_word(it)).map(str::to_owned)
}

//! The token that the commands send: one that they are given, that of `runbell login`, or the identity of the job that they run in.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};
use url::Url;

use super::{Error, Result, http_for};
use crate::{
    api::{is_loopback, keeps_secrets},
    app::{self, SavedLogin},
};

const DEFAULT_AUDIENCE: &str = "runbell";
/// GitHub's tokens last about five minutes.
const RENEW_AFTER: Duration = Duration::from_mins(1);
const TIMEOUT: Duration = Duration::from_secs(20);

pub enum Credential {
    Given(SecretString),
    Admin(SecretString),
    GitHub(Box<GitHubActions>),
}

pub struct GitHubActions {
    http: reqwest::Client,
    url: Url,
    secret: SecretString,
    last: Mutex<Option<(SecretString, Instant)>>,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

impl Credential {
    pub fn find(service: &Url) -> anyhow::Result<Self> {
        if let Some(token) = variable("RUNBELL_TOKEN") {
            return Ok(Self::Given(token.into()));
        }
        if let Some(token) = SavedLogin::of(service)
            .map(|it| it.read())
            .transpose()?
            .flatten()
        {
            return Ok(Self::Given(token));
        }
        // This machine's admin token is never sent to another.
        if let Some(token) = is_loopback(service).then(app::find_admin_token).flatten() {
            return Ok(Self::Admin(token));
        }
        let audience = variable("RUNBELL_AUDIENCE").unwrap_or_else(|| DEFAULT_AUDIENCE.to_owned());
        let identity = match workload_identity(&audience) {
            Some(token) => Some(Self::Given(token.into())),
            None => GitHubActions::find(&audience)?.map(|it| Self::GitHub(Box::new(it))),
        };
        match identity {
            None => Err(Error::NoToken.into()),
            Some(_) if !keeps_secrets(service) => Err(Error::PlainUrl.into()),
            Some(identity) => Ok(identity),
        }
    }

    pub async fn token(&self) -> Result<SecretString> {
        match self {
            Self::Given(token) | Self::Admin(token) => Ok(token.clone()),
            Self::GitHub(job) => job.token(RENEW_AFTER).await,
        }
    }
}

fn may_pass(error: &reqwest::Error) -> bool {
    !error
        .status()
        .is_some_and(|it| it.is_client_error() && it != 429)
}

/// HCP Terraform's, under any tag. A token for another audience is not ours to send.
fn workload_identity(audience: &str) -> Option<String> {
    std::env::vars_os().find_map(|(name, value)| {
        let tag = name
            .to_str()?
            .strip_prefix("TFC_WORKLOAD_IDENTITY_AUDIENCE")?;
        variable(&format!("TFC_WORKLOAD_IDENTITY_TOKEN{tag}")).filter(|_| value == audience)
    })
}

impl GitHubActions {
    fn find(audience: &str) -> anyhow::Result<Option<Self>> {
        let url = variable("ACTIONS_ID_TOKEN_REQUEST_URL").and_then(|it| it.parse().ok());
        let Some((mut url, secret)) = url
            .filter(keeps_secrets)
            .zip(variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))
        else {
            return Ok(None);
        };
        url.query_pairs_mut().append_pair("audience", audience);
        Ok(Some(Self {
            http: http_for(&url)?,
            url,
            secret: secret.into(),
            last: Mutex::default(),
        }))
    }

    /// If GitHub fails to give a new one, the old one may still do.
    pub async fn token(&self, max_age: Duration) -> Result<SecretString> {
        let mut last = self.last.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|it| it.1.elapsed() < max_age) {
            return Ok(token.clone());
        }
        let pauses = ExponentialBuilder::new().with_max_times(if last.is_some() { 0 } else { 3 });
        match ((|| self.ask()).retry(pauses).when(may_pass).await, &*last) {
            (Ok(token), _) => Ok(last.insert((token, Instant::now())).0.clone()),
            (Err(_), Some((old, _))) if !max_age.is_zero() => Ok(old.clone()),
            (Err(error), _) => Err(Error::NoIdentity {
                may_pass: may_pass(&error),
                cause: format!("{:#}", anyhow::Error::new(error.without_url())),
            }),
        }
    }

    async fn ask(&self) -> reqwest::Result<SecretString> {
        #[derive(Deserialize)]
        struct Answer {
            value: String,
        }
        let request = self
            .http
            .get(self.url.clone())
            .bearer_auth(self.secret.expose_secret());
        let answer: Answer = request
            .timeout(TIMEOUT)
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?;
        Ok(answer.value.into())
    }
}

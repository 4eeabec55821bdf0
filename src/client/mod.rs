//! The typed client for the service's HTTP API, which the commands and the provider share.

mod credential;
mod routes;
mod stream;

use std::{
    io::{self, Write},
    time::Duration,
};

use reqwest::{RequestBuilder, Response, StatusCode, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use self::credential::Credential;
use crate::{
    api::{self, is_loopback, text::inert},
    app,
};

/// The service answers a wait, or sends a keep-alive, well within this.
const SILENCE: Duration = Duration::from_secs(75);
const BEFORE_RECONNECTING: Duration = Duration::from_millis(500);

/// What every client command takes. The token is not a flag, since `ps` shows flags to everybody.
#[derive(clap::Args)]
pub struct Options {
    /// The service's address. Its token comes from RUNBELL_TOKEN, or from `runbell login`
    #[arg(long, global = true, env = "RUNBELL_URL", hide_env_values = true)]
    #[arg(default_value_t = default_url())]
    url: String,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub fn url(&self) -> Result<Url> {
        service_url(&self.url)
    }
}

pub fn default_url() -> String {
    format!("http://127.0.0.1:{}", app::DEFAULT_PORT)
}

pub fn service_url(text: &str) -> Result<Url> {
    let url = text.parse::<Url>().ok();
    url.filter(|url| matches!(url.scheme(), "https" | "http"))
        .ok_or(Error::BadUrl)
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("RUNBELL_URL: write the service's address, such as https://runbell.example.com")]
    BadUrl,
    #[error(
        "set RUNBELL_TOKEN to one of the service's tokens, run `runbell login`, or give a GitHub Actions job `id-token: write`; if the service is to run on this machine, start `runbell serve` first"
    )]
    NoToken,
    #[error("RUNBELL_URL: use https, since a job's identity or a sign-in is not sent in the clear")]
    PlainUrl,
    #[error(
        "this service has no single sign-on; set RUNBELL_TOKEN, or have an operator set up [auth.oidc]"
    )]
    NoSingleSignOn,
    #[error("GitHub Actions gave this job no token: {cause}")]
    NoIdentity { cause: String, may_pass: bool },
    #[error("cannot reach runbell at {url} ({cause}); start `runbell serve`, or set RUNBELL_URL")]
    Unreachable {
        url: String,
        cause: String,
        never_left: bool,
    },
    #[error("the service does not know the admin token saved on this machine; set RUNBELL_TOKEN")]
    StaleAdminToken,
    #[error("{}", .0.detail)]
    Problem(api::Problem),
    #[error("{url} gave an answer ({status}) that is not runbell's; check RUNBELL_URL")]
    Foreign { url: String, status: u16 },
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

impl Error {
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::BadUrl | Self::PlainUrl | Self::NoToken | Self::NoSingleSignOn
        ) || self.status() == Some(400)
    }

    /// Whether there is no service to ask.
    pub fn is_unconnected(&self) -> bool {
        matches!(self, Self::NoToken | Self::Unreachable { .. })
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Problem(api::Problem { status, .. }) | Self::Foreign { status, .. } => {
                Some(*status)
            }
            _ => None,
        }
    }

    /// By the service's own word on the thing, and not a proxy's or an older service's on the route.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Problem(it) if it.kind.ends_with(":not-found") && it.detail != api::NO_SUCH_ROUTE)
    }

    /// Whether the service is there and cannot say anything about the run yet.
    pub fn is_early(&self) -> bool {
        let is_one = |kind: &str| kind.ends_with(":not-heard-of") || kind.ends_with(":tfe-failed");
        matches!(self, Self::Problem(problem) if is_one(&problem.kind))
    }

    /// Whether the same request may work in a moment, as across a restart of the service.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::NoIdentity { may_pass: true, .. }
        ) || matches!(self.status(), Some(502..=504))
    }
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    credential: Credential,
}

impl Client {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        Self::at(options.url()?)
    }

    pub fn at(url: Url) -> anyhow::Result<Self> {
        Self::with(Credential::find(&url)?, url)
    }

    pub fn with_token(url: Url, token: SecretString) -> anyhow::Result<Self> {
        Self::with(Credential::Given(token), url)
    }

    fn with(credential: Credential, url: Url) -> anyhow::Result<Self> {
        let http = http_for(&url)?;
        Ok(Self {
            http,
            url,
            credential,
        })
    }

    /// The page at which a person signs in for a terminal. It is tried without a token, so that nobody is sent to one that is not there.
    pub async fn login_page(&self, challenge: &str) -> Result<Url> {
        let mut page = self.url.clone();
        page.set_path(&format!(
            "{}/login/sso",
            self.url.path().trim_end_matches('/')
        ));
        page.query_pairs_mut()
            .clear()
            .append_pair("next", &format!("/login/terminal?challenge={challenge}"));
        let answer = self.http.get(page.clone()).timeout(SILENCE).send().await;
        match answer.map_err(|error| self.unreachable(error))?.status() {
            StatusCode::NOT_FOUND => Err(Error::NoSingleSignOn),
            _ => Ok(page),
        }
    }

    fn get(&self, path: &[&str], query: &impl Serialize) -> RequestBuilder {
        self.http.get(self.route(path)).query(query)
    }

    /// If the connection is lost, the key makes it safe to ask again until the service is back.
    async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T> {
        let key = uuid::Uuid::new_v4().to_string();
        // CI systems that trace their pipelines set this.
        let trace_parent = std::env::var("TRACEPARENT")
            .ok()
            .and_then(|it| it.trim().parse::<api::TraceParent>().ok());
        let request = || {
            let request = self
                .http
                .post(self.route(path))
                .header("idempotency-key", &key)
                .json(body);
            match &trace_parent {
                Some(it) => request.header("traceparent", it.as_str()),
                None => request,
            }
        };
        let is_lost = |error: &Error| {
            matches!(error, Error::Unreachable { .. }) || error.status() == Some(503)
        };
        match self.json(request()).await {
            // Nobody is there, so the address may be wrong.
            Err(
                error @ Error::Unreachable {
                    never_left: true, ..
                },
            ) => Err(error),
            Err(error) if is_lost(&error) => {
                let goes_on = |error: &Error| {
                    is_lost(error) || matches!(error, Error::NoIdentity { may_pass: true, .. })
                };
                repeat(goes_on, || self.json(request())).await
            }
            answer => answer,
        }
    }

    fn route(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let again = request.try_clone();
        let mut response = self
            .send_with(request, self.credential.token().await?)
            .await?;
        // A wait ends when its token expires.
        if let (StatusCode::UNAUTHORIZED, Credential::GitHub(job), Some(again)) =
            (response.status(), &self.credential, again)
        {
            response = self
                .send_with(again, job.token(Duration::ZERO).await?)
                .await?;
        }
        if response.status().is_success() {
            return Ok(response);
        }
        match self.parse(response).await? {
            api::Problem { status: 401, .. } if matches!(self.credential, Credential::Admin(_)) => {
                Err(Error::StaleAdminToken)
            }
            problem => Err(Error::Problem(problem)),
        }
    }

    async fn send_with(&self, request: RequestBuilder, token: SecretString) -> Result<Response> {
        let response = request.bearer_auth(token.expose_secret()).send().await;
        response.map_err(|error| self.unreachable(error))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.parse(self.send(request.timeout(SILENCE)).await?).await
    }

    async fn parse<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let status = response.status().as_u16();
        let body = response
            .bytes()
            .await
            .map_err(|error| self.unreachable(error))?;
        serde_json::from_slice(&body).map_err(|_| Error::Foreign {
            url: self.origin(),
            status,
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        if error.is_builder() {
            // The token is the only part of a request that we have not checked.
            return Error::NoToken;
        }
        let never_left = error.is_connect();
        let cause = anyhow::Error::new(error.without_url())
            .root_cause()
            .to_string();
        Error::Unreachable {
            url: self.origin(),
            cause,
            never_left,
        }
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

fn http_for(url: &Url) -> reqwest::Result<reqwest::Client> {
    let mut http = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .redirect(redirect::Policy::none());
    if is_loopback(url) {
        http = http.no_proxy();
    }
    if url.scheme() == "http" {
        // Loading the system's certificates is slow, and fails where there are none.
        http = http.tls_certs_only([]);
    }
    http.build()
}

/// Repeats a request for as long as the service is away.
pub async fn patiently<T, F: Future<Output = Result<T>>>(request: impl FnMut() -> F) -> Result<T> {
    repeat(Error::is_transient, request).await
}

/// The same, but it gives up with the first failure after `retry_time`.
pub async fn retry_for<T, F: Future<Output = Result<T>>>(
    retry_time: Duration,
    request: impl FnMut() -> F,
) -> Result<T> {
    let began = tokio::time::Instant::now();
    let goes_on = |error: &Error| error.is_transient() && began.elapsed() < retry_time;
    repeat(goes_on, request).await
}

async fn repeat<T, F: Future<Output = Result<T>>>(
    is_transient: impl Fn(&Error) -> bool,
    mut request: impl FnMut() -> F,
) -> Result<T> {
    let mut has_told = false;
    loop {
        match request().await {
            Err(error) if is_transient(&error) => {
                if !std::mem::replace(&mut has_told, true) {
                    let _ = writeln!(io::stderr(), "{}; trying again", inert(&error.to_string()));
                }
                // Asking again for what TFE failed to give costs calls to it.
                let pause = if error.is_early() {
                    BEFORE_RECONNECTING * 6
                } else {
                    BEFORE_RECONNECTING
                };
                tokio::time::sleep(pause).await;
            }
            outcome => return outcome,
        }
    }
}

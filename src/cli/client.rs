//! The commands' typed client for the service's HTTP API.

use std::{net::IpAddr, time::Duration};

use reqwest::{RequestBuilder, Response, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use super::output::progress;
use crate::{api, app};

/// The service answers a wait, or sends a keep-alive, well within this.
const SILENCE: Duration = Duration::from_secs(75);
const BEFORE_RECONNECTING: Duration = Duration::from_millis(500);

/// What every client command takes. The token is not a flag, since `ps` shows flags to everybody.
#[derive(clap::Args)]
pub struct Options {
    /// The service's address. Its token comes from RUNBELL_TOKEN
    #[arg(long, env = "RUNBELL_URL", hide_env_values = true)]
    #[arg(default_value_t = format!("http://127.0.0.1:{}", app::DEFAULT_PORT))]
    url: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("RUNBELL_URL: write the service's address, such as https://runbell.example.com")]
    BadUrl,
    #[error("set RUNBELL_TOKEN to one of the service's tokens")]
    NoToken,
    #[error("cannot reach runbell at {url} ({cause}); start `runbell serve`, or set RUNBELL_URL")]
    Unreachable { url: String, cause: String },
    #[error("{}", .0.detail)]
    Problem(api::Problem),
    #[error("{url} gave an answer ({status}) that is not runbell's; check RUNBELL_URL")]
    Foreign { url: String, status: u16 },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::BadUrl | Self::NoToken) || self.status() == Some(400)
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Problem(api::Problem { status, .. }) | Self::Foreign { status, .. } => {
                Some(*status)
            }
            _ => None,
        }
    }

    /// Whether the service is there and cannot say anything about the run yet.
    pub fn is_early(&self) -> bool {
        let is_one = |kind: &str| kind.ends_with(":not-heard-of") || kind.ends_with(":tfe-failed");
        matches!(self, Self::Problem(problem) if is_one(&problem.kind))
    }

    /// Whether the same request may work in a moment, as across a restart of the service.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || matches!(self.status(), Some(502..=504))
    }
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: SecretString,
}

impl Client {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let url = options.url.parse::<Url>().ok();
        let url = url
            .filter(|url| matches!(url.scheme(), "https" | "http"))
            .ok_or(Error::BadUrl)?;
        let is_local = is_loopback(&url);
        let token = match std::env::var("RUNBELL_TOKEN") {
            Ok(token) if !token.trim().is_empty() => Some(token.trim().into()),
            // This machine's admin token is never sent to another.
            _ => is_local.then(app::find_admin_token).flatten(),
        };
        let mut http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(SILENCE)
            .redirect(redirect::Policy::none());
        if is_local {
            http = http.no_proxy();
        }
        if url.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.build()?,
            url,
            token: token.ok_or(Error::NoToken)?,
        })
    }

    pub async fn runs(&self, query: &api::RunsQuery) -> Result<api::RunPage> {
        self.json(self.get(&["runs"], query)).await
    }

    pub async fn run(&self, id: &api::RunId) -> Result<api::Run> {
        self.json(self.get(&["runs", id.as_str()], &())).await
    }

    pub async fn wait(&self, id: &api::RunId, query: &api::WaitQuery) -> Result<api::Waited> {
        self.json(self.get(&["runs", id.as_str(), "wait"], query))
            .await
    }

    pub async fn events(&self, query: &api::EventsQuery) -> Result<api::EventPage> {
        self.json(self.get(&["events"], query)).await
    }

    pub async fn stream_events(&self, query: &api::EventsQuery) -> Result<EventStream<'_>> {
        let response = self.send(self.get(&["events", "stream"], query)).await?;
        Ok(EventStream {
            client: self,
            response,
            buffer: Vec::new(),
        })
    }

    pub async fn unreadable(&self, query: &api::UnreadableQuery) -> Result<api::UnreadablePage> {
        self.json(self.get(&["webhooks", "unreadable"], query))
            .await
    }

    fn get(&self, path: &[&str], query: &impl Serialize) -> RequestBuilder {
        self.http.get(self.route(path)).query(query)
    }

    fn route(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.bearer_auth(self.token.expose_secret()).send().await;
        let response = response.map_err(|error| self.unreachable(error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Error::Problem(self.parse(response).await?))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.parse(self.send(request).await?).await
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
        let cause = anyhow::Error::new(error.without_url())
            .root_cause()
            .to_string();
        Error::Unreachable {
            url: self.origin(),
            cause,
        }
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub struct EventStream<'a> {
    client: &'a Client,
    response: Response,
    buffer: Vec<u8>,
}

impl EventStream<'_> {
    /// `None` when the service ends the stream.
    pub async fn next(&mut self) -> Result<Option<api::Event>> {
        loop {
            while let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    let foreign = |_| Error::Foreign {
                        url: self.client.origin(),
                        status: 200,
                    };
                    return serde_json::from_slice(data).map(Some).map_err(foreign);
                }
            }
            match self
                .response
                .chunk()
                .await
                .map_err(|error| self.client.unreachable(error))?
            {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

/// Repeats a request for as long as the service is away.
pub async fn patiently<T>(mut request: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut has_told = false;
    loop {
        match request().await {
            Err(error) if error.is_passing() => {
                if !std::mem::replace(&mut has_told, true) {
                    progress(format_args!("{error}; trying again"));
                }
                tokio::time::sleep(BEFORE_RECONNECTING).await;
            }
            outcome => return outcome,
        }
    }
}

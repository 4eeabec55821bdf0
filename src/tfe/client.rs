//! The API client: tokens, budgets and retries. The endpoints are in the sibling modules.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use backon::Retryable;
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{counter::Counter, family::Family},
};
use reqwest::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use super::{
    archive::redirect_of,
    budget::{Budget, Ledger, Priority},
    clock::Clock,
    discovery::Discovered,
    error::{Error, Result, is_error_document},
    tokens::{Slot, Tokens},
    transport::Transport,
};
use crate::domain::{names::Organization, time};

const JSON_API: HeaderValue = HeaderValue::from_static("application/vnd.api+json");
const MAX_ANSWER_BYTES: usize = 32 << 20;
const STREAM_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_RATE_LIMITED_TRIES: usize = 6;
const MAX_PAUSE: Duration = Duration::from_mins(1);
/// Enough to ride out a blip. Longer outages are left to the stored deadlines.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];

pub struct Options {
    pub transport: Box<dyn Transport>,
    pub clock: Arc<dyn time::Clock>,
    pub address: Url,
    pub calls_per_second: usize,
    pub run_lists_per_minute: usize,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct CallLabels {
    call: &'static str,
    /// The HTTP status, or 0 if there was no answer.
    code: u16,
}

pub struct Client {
    pub(super) transport: Box<dyn Transport>,
    address: Url,
    pub(super) discovered: Discovered,
    pub clock: Clock,
    pub tokens: Tokens,
    /// Shared by all tokens: TFE limits a user, and we cannot tell whose each token is.
    calls: Budget,
    run_lists: Budget,
    /// Every write is refused here, before it leaves.
    read_only: AtomicBool,
    pub made: Family<CallLabels, Counter>,
    /// Calls that are not in the stored counts yet.
    pub untallied: AtomicUsize,
}

impl Client {
    pub fn new(options: Options) -> Self {
        Self {
            transport: options.transport,
            address: options.address,
            discovered: Discovered::default(),
            clock: Clock::new(options.clock),
            tokens: Tokens::default(),
            calls: Budget::new(options.calls_per_second, Duration::from_secs(1)),
            run_lists: Budget::new(options.run_lists_per_minute, Duration::from_mins(1)),
            read_only: options.read_only.into(),
            made: Family::default(),
            untallied: AtomicUsize::new(0),
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only.load(Ordering::Relaxed)
    }

    pub fn set_read_only(&self, read_only: bool) {
        self.read_only.store(read_only, Ordering::Relaxed);
    }

    pub fn share_budgets(&mut self, ledger: Arc<dyn Ledger>) {
        self.calls.shared = Some((ledger.clone(), "calls"));
        self.run_lists.shared = Some((ledger, "run-lists"));
    }

    /// `None` if there is no token for the organization.
    pub fn session(&self, organization: &Organization, priority: Priority) -> Option<Session<'_>> {
        Some(Session::new(
            self,
            self.tokens.slot_for(organization)?,
            priority,
        ))
    }

    /// One for each token, for when the organization is not known.
    pub fn sessions(&self, priority: Priority) -> Vec<Session<'_>> {
        let slots = self.tokens.filled().into_iter();
        slots
            .map(|(slot, _)| Session::new(self, slot, priority))
            .collect()
    }

    /// `name` is the call's in the metrics and the log.
    pub(super) async fn send_counted(
        &self,
        name: &'static str,
        request: Request,
    ) -> Result<Response> {
        let answer = self.transport.send(request).await;
        let code = answer.as_ref().map_or(0, |answer| answer.status().as_u16());
        self.made
            .get_or_create(&CallLabels { call: name, code })
            .inc();
        tracing::debug!(call = name, code, "called TFE");
        answer
    }

    pub(super) fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        below(self.address.clone(), segments)
    }
}

/// Each segment is percent-encoded, so a name cannot change the route.
fn below(mut url: Url, segments: impl IntoIterator<Item: AsRef<str>>) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// Calls made with one token at one priority.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub(super) client: &'a Client,
    token: Slot,
    priority: Priority,
    /// How long to wait for the run lists' budget.
    list_timeout: Duration,
}

#[derive(Clone)]
pub(super) struct Call {
    /// Names the call in metrics and logs.
    name: &'static str,
    method: Method,
    /// Below the API's address.
    path: Vec<String>,
    query: Vec<(String, String)>,
    body: Option<Vec<u8>>,
    is_run_list: bool,
    is_download: bool,
    is_decisive: bool,
    /// In place of `tfe.timeout`.
    timeout: Option<Duration>,
}

impl Call {
    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.query.push((key.to_owned(), value.to_owned()));
        self
    }

    pub fn page(self, number: u32) -> Self {
        self.query("page[size]", "100")
            .query("page[number]", &number.to_string())
    }

    /// The answer is a redirect to the content.
    pub fn download(self) -> Self {
        Self {
            is_download: true,
            ..self
        }
    }

    pub fn patch(self) -> Self {
        Self {
            method: Method::PATCH,
            ..self
        }
    }

    pub fn delete(self) -> Self {
        Self {
            method: Method::DELETE,
            ..self.bodiless()
        }
    }

    pub fn bodiless(self) -> Self {
        Self { body: None, ..self }
    }

    /// For a read whose refusal we act on: it counts only if it is TFE's own.
    pub fn decisive(self) -> Self {
        Self {
            is_decisive: true,
            ..self
        }
    }

    /// Whether to believe this status only if the body shows that it came from TFE, not from a proxy.
    fn needs_proof(&self, status: StatusCode) -> bool {
        match self.method {
            // Both of these are waited out, whoever gave them.
            Method::GET if matches!(status.as_u16(), 401 | 429) => false,
            Method::GET => self.is_decisive && status.is_client_error(),
            _ => status.is_client_error(),
        }
    }

    pub fn run_list(self) -> Self {
        Self {
            is_run_list: true,
            ..self
        }
    }
}

impl<'a> Session<'a> {
    fn new(client: &'a Client, token: Slot, priority: Priority) -> Self {
        Self {
            client,
            token,
            priority,
            list_timeout: Duration::MAX,
        }
    }

    /// For a caller that can do without a run list: it gets [`Error::RateLimited`], not a wait.
    pub fn without_waiting(self) -> Self {
        Self {
            list_timeout: Duration::from_secs(1),
            ..self
        }
    }

    pub(super) fn get(&self, name: &'static str, path: &[&str]) -> Call {
        Call {
            name,
            method: Method::GET,
            path: path.iter().map(ToString::to_string).collect(),
            query: Vec::new(),
            body: None,
            is_run_list: false,
            is_download: false,
            is_decisive: false,
            timeout: None,
        }
    }

    pub(super) fn post(
        &self,
        name: &'static str,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<Call> {
        let body =
            serde_json::to_vec(body).map_err(|error| Error::Unavailable(error.to_string()))?;
        Ok(Call {
            method: Method::POST,
            body: Some(body),
            ..self.get(name, path)
        })
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.send(&call, parse).await
    }

    /// For an answer that is all in its headers.
    pub(super) async fn headers(&self, call: Call) -> Result<HeaderMap> {
        Ok(self.exchange(&call, |_| Ok(())).await?.0)
    }

    pub(super) async fn send<T>(
        &self,
        call: &Call,
        read: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<T> {
        Ok(self.exchange(call, read).await?.1)
    }

    /// Repeats a call only while that cannot repeat its effect.
    async fn exchange<T>(
        &self,
        call: &Call,
        read: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<(HeaderMap, T)> {
        let once = || async {
            let answer = self.send_within_budget(call).await;
            match answer.and_then(|(headers, body)| Ok((headers, read(&body)?))) {
                Err(Error::Unclear(cause)) if call.method == Method::GET => {
                    Err(Error::Unavailable(cause))
                }
                answer => answer,
            }
        };
        let retry = once.retry(RETRY_DELAYS.into_iter());
        retry
            .when(|error| matches!(error, Error::Unavailable(_)))
            .await
    }

    /// For an answer of any size, which the caller reads as it comes.
    pub(super) async fn stream(&self, call: Call) -> Result<Response> {
        self.answer(&Call {
            timeout: Some(STREAM_TIMEOUT),
            ..call.download()
        })
        .await
    }

    async fn send_within_budget(&self, call: &Call) -> Result<(HeaderMap, Vec<u8>)> {
        let answer = self.answer(call).await?;
        Ok((answer.headers().clone(), read_body(answer).await?))
    }

    /// One that is a success.
    async fn answer(&self, call: &Call) -> Result<Response> {
        let Client {
            calls, run_lists, ..
        } = self.client;
        for _ in 0..MAX_RATE_LIMITED_TRIES {
            let api = self.client.api().await;
            if call.is_run_list {
                let spend = tokio::time::timeout(self.list_timeout, run_lists.spend(self.priority));
                spend.await.map_err(|_| Error::RateLimited)?;
            }
            calls.spend(self.priority).await;

            let answer = self
                .client
                .send_counted(call.name, self.request(api, call)?)
                .await;
            self.client.untallied.fetch_add(1, Ordering::Relaxed);
            let answer = answer?;
            if let Some(url) = redirect_of(&answer).filter(|_| call.is_download) {
                return self.client.open(url, call.timeout).await;
            }
            let (status, headers) = (answer.status(), answer.headers().clone());
            if status.is_success() {
                self.client.clock.note(&headers);
                return Ok(answer);
            }
            let body = read_body(answer).await?;
            let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS;
            if is_rate_limited {
                let budget = if call.is_run_list { run_lists } else { calls };
                budget.pause(pause_asked_by(&headers)).await;
            }
            if call.needs_proof(status) && !is_error_document(&body) {
                let cause = format!("a proxy or load balancer answered {status}");
                return Err(Error::Unclear(cause));
            }
            if !is_rate_limited {
                return Err(Error::from_answer(status, &body));
            }
        }
        Err(Error::RateLimited)
    }

    fn request(&self, api: Url, call: &Call) -> Result<Request> {
        // Here and not sooner: a reload may have come while the call waited for its budget.
        if call.method != Method::GET && self.client.is_read_only() {
            return Err(Error::ReadOnly);
        }
        let token = self
            .client
            .tokens
            .get(self.token)
            .ok_or(Error::Unauthorized)?;
        let mut url = below(api, &call.path);
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&call.query);
        }
        let mut request = json_api_request(
            call.method.clone(),
            url,
            token.expose_secret(),
            call.body.clone(),
        )?;
        *request.timeout_mut() = call.timeout;
        Ok(request)
    }
}

pub(super) fn json_api_request(
    method: Method,
    url: Url,
    token: &str,
    body: Option<Vec<u8>>,
) -> Result<Request> {
    let mut bearer =
        HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| Error::Unauthorized)?;
    bearer.set_sensitive(true);
    let mut request = Request::new(method, url);
    let headers = [
        (AUTHORIZATION, bearer),
        (ACCEPT, JSON_API),
        (CONTENT_TYPE, JSON_API),
    ];
    request.headers_mut().extend(headers);
    *request.body_mut() = body.map(Into::into);
    Ok(request)
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // Without the parser's message, which could quote a signed URL.
    serde_json::from_slice(body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        Error::Unclear(format!(
            "the answer is not the expected JSON, at {line}:{column}"
        ))
    })
}

pub(super) async fn read_body(mut answer: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(Error::from_transport)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(Error::Unclear("the answer is too large".to_owned()));
        }
    }
    Ok(body)
}

/// `X-RateLimit-Reset` is a number of seconds to wait, often a fraction. A proxy in between
/// would send `Retry-After` instead.
pub(super) fn pause_asked_by(headers: &HeaderMap) -> Duration {
    let seconds = |name| {
        let seconds = headers.get(name)?.to_str().ok()?.parse().ok()?;
        Duration::try_from_secs_f64(seconds).ok()
    };
    let asked = seconds("x-ratelimit-reset").or_else(|| seconds("retry-after"));
    asked.unwrap_or(Duration::from_secs(1)).min(MAX_PAUSE)
}

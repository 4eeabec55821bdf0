//! Calling a forge, and what its answers mean for a delivery.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use reqwest::{
    Body, Method, RequestBuilder, StatusCode,
    header::{HeaderMap, LINK},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};
use url::Url;

use crate::{
    config,
    domain::{
        delivery::{Answer, AttemptResult},
        time::TimeExt,
        vcs::ForgeKind,
    },
    runtime, sinks, store,
};

/// A page of 100 comments can be several megabytes.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// What GitHub asks for between writes, and after a limit that names no time.
const GITHUB_WRITE_PAUSE: Duration = Duration::from_secs(1);
const THROTTLED_PAUSE: Duration = Duration::from_mins(1);

pub struct Failure {
    pub answer: Answer,
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    /// The forge may have done what it was asked.
    pub is_unclear: bool,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    /// Whether the forge refused with one of these, and not over its rate limit.
    pub fn is_refusal(&self, codes: &[u16]) -> bool {
        !self.is_throttled() && self.status.is_some_and(|it| codes.contains(&it.as_u16()))
    }

    pub fn is_throttled(&self) -> bool {
        self.answer.result == AttemptResult::Throttled
    }

    fn unclear(answer: Answer) -> Self {
        Self {
            is_unclear: true,
            ..answer.into()
        }
    }
}

impl From<Answer> for Failure {
    fn from(answer: Answer) -> Self {
        Self {
            answer,
            status: None,
            is_unclear: false,
        }
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        AttemptResult::Deferred
            .saying(runtime::Error::from(error))
            .into()
    }
}

pub struct Client {
    http: reqwest::Client,
    api_url: Url,
    write_pause: Duration,
    next_write: Mutex<Instant>,
}

pub struct Reply {
    what: String,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Client {
    pub fn new(settings: &config::Forge) -> reqwest::Result<Self> {
        Ok(Self {
            http: sinks::http_client(
                &settings.api_url,
                &settings.ca_certificates,
                settings.timeout,
            )?,
            api_url: settings.api_url.clone(),
            write_pause: if settings.site.kind == ForgeKind::GitHub {
                GITHUB_WRITE_PAUSE
            } else {
                Duration::ZERO
            },
            next_write: Mutex::new(Instant::now()),
        })
    }

    /// Each segment is percent-encoded, so a name cannot change the route.
    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.api_url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        self.http.request(method, url)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let request = request.build().map_err(sinks::unanswered)?;
        let what = format!("{} {}", request.method(), request.url().path());
        let response = if request.method() == Method::GET {
            self.http.execute(request).await
        } else {
            let mut next_write = self.next_write.lock().await;
            sleep_until(*next_write).await;
            let response = self.http.execute(request).await;
            *next_write = Instant::now() + self.write_pause;
            response
        };
        let response = response.map_err(|error| Failure {
            is_unclear: !error.is_connect(),
            ..sinks::unanswered(error).into()
        })?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = Limited::new(Body::from(response), MAX_ANSWER_BYTES)
            .collect()
            .await;
        let cut_short = |_| {
            Failure::unclear(AttemptResult::Unavailable.saying(format_args!(
                "{what}: the answer is cut short, or too large"
            )))
        };
        let body = body.map_err(cut_short)?.to_bytes().into();
        let reply = Reply {
            what,
            headers,
            body,
        };
        match status.is_success() {
            true => Ok(reply),
            false => Err(reply.failure(status)),
        }
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        // Without the parser's message, which could quote a token.
        serde_json::from_slice(&self.body).map_err(|_| {
            let why = format!(
                "{}: the answer is not what this kind of forge sends; check `api_url`",
                self.what
            );
            Failure::unclear(AttemptResult::Unavailable.saying(why))
        })
    }

    /// The link itself is never followed, so that a token goes to no other address.
    pub fn has_next_page(&self) -> bool {
        self.header(LINK.as_str())
            .is_some_and(|it| it.contains(r#"rel="next""#))
            || self.header("x-next-page").is_some_and(|it| !it.is_empty())
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn failure(&self, status: StatusCode) -> Failure {
        #[derive(Deserialize)]
        struct Problem {
            #[serde(alias = "error")]
            message: String,
        }
        // A page from a proxy is left out, since it can repeat the request's headers.
        let message = serde_json::from_slice(&self.body)
            .map(|it: Problem| it.message)
            .unwrap_or_default();
        let asked = sinks::retry_after(&self.headers).or_else(|| self.time_until_reset());
        let (result, hint) = match status.as_u16() {
            429 => (AttemptResult::Throttled, ""),
            403 if asked.is_some() || message.contains("rate limit") => {
                (AttemptResult::Throttled, "")
            }
            401 => (AttemptResult::Unavailable, "; check its credentials"),
            403 | 404 => (
                AttemptResult::Rejected,
                "; check that this exists, and the rights in that repository",
            ),
            301 | 307 => (
                AttemptResult::Rejected,
                "; the repository may have been renamed",
            ),
            408 | 500.. => (AttemptResult::Unavailable, ""),
            _ => (AttemptResult::Rejected, ""),
        };
        let message = Some(message)
            .filter(|it| !it.is_empty())
            .map(|it| format!(" ({it})"));
        Failure {
            answer: Answer {
                retry_after: asked
                    .or((result == AttemptResult::Throttled).then_some(THROTTLED_PAUSE)),
                ..result.saying(format_args!(
                    "{status} to {}{}{hint}",
                    self.what,
                    message.unwrap_or_default()
                ))
            },
            status: Some(status),
            is_unclear: status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT,
        }
    }

    /// If GitHub's hourly budget is spent.
    fn time_until_reset(&self) -> Option<Duration> {
        self.header("x-ratelimit-remaining")
            .filter(|it| *it == "0")?;
        let reset = Timestamp::from_second(self.header("x-ratelimit-reset")?.parse().ok()?).ok()?;
        Some(
            reset
                .elapsed_since(Timestamp::now())
                .max(GITHUB_WRITE_PAUSE),
        )
    }
}

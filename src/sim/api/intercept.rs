//! Faults that a test scripts for particular requests.

use std::time::Duration;

use axum::http::Method;
use axum::response::{Html, IntoResponse, Response};

use super::limits::Quota;
use super::{Request, document};

/// Selects requests by method and by text in their path and decoded query.
///
/// A pattern that ends in `$` must end the path instead: `post("/runs$")` matches creating a run
/// and not acting on one. An intercept takes only the next match, unless told otherwise.
#[derive(Clone, Debug)]
pub struct Requests {
    method: Option<Method>,
    pattern: String,
    skip: usize,
    times: usize,
}

impl Requests {
    pub fn any(pattern: impl Into<String>) -> Self {
        Self {
            method: None,
            pattern: pattern.into(),
            skip: 0,
            times: 1,
        }
    }

    pub fn get(pattern: impl Into<String>) -> Self {
        Self::any(pattern).method(Method::GET)
    }

    pub fn post(pattern: impl Into<String>) -> Self {
        Self::any(pattern).method(Method::POST)
    }

    pub fn method(mut self, method: Method) -> Self {
        self.method = Some(method);
        self
    }

    /// Lets this many matches through first.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Every match, until the intercept is cleared.
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    pub fn matches(&self, request: &Request) -> bool {
        self.method.as_ref().is_none_or(|m| *m == request.method)
            && match self.pattern.strip_suffix('$') {
                Some(end) => request.path.ends_with(end),
                None => format!("{}?{}", request.path, request.query).contains(&self.pattern),
            }
    }
}

/// What an intercepted request gets. It has no effect on TFE unless the variant says so.
#[derive(Clone, Debug)]
pub enum Fault {
    /// This status, with a proxy's HTML page.
    StatusBefore(u16),
    /// The same, after the request has had its effect.
    StatusAfter(u16),
    /// 429, with this `X-RateLimit-Reset`.
    RateLimited(Duration),
    /// 200, with an HTML page.
    NotJson,
    /// A JSON:API error.
    Error {
        status: u16,
        title: String,
        detail: String,
    },
    /// Parks the request before its effect, until the intercept ends.
    HoldBefore,
    /// Parks the request between its effect and its answer.
    HoldAfter,
}

impl Fault {
    /// The passing 422 for a run whose configuration version is not ready.
    pub fn still_processing() -> Self {
        Self::Error {
            status: 422,
            title: "invalid attribute".into(),
            detail: "Configuration version is still being processed".into(),
        }
    }

    pub(super) fn follows_effect(&self) -> bool {
        matches!(self, Self::StatusAfter(_) | Self::HoldAfter)
    }

    /// `None` for a hold, which gets the real answer.
    pub(super) fn response(&self) -> Option<Response> {
        Some(match self {
            Self::StatusBefore(status) | Self::StatusAfter(status) => {
                document::proxy_error(*status)
            }
            Self::RateLimited(reset) => {
                let quota = Quota {
                    exceeded: true,
                    limit: 30,
                    remaining: 0,
                    reset: *reset,
                };
                (quota.headers(), document::too_many_requests()).into_response()
            }
            Self::NotJson => Html("<html><body>Please sign in</body></html>").into_response(),
            Self::Error {
                status,
                title,
                detail,
            } => document::error(*status, title, Some(detail)),
            Self::HoldBefore | Self::HoldAfter => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterceptId(usize);

#[derive(Default)]
pub struct Intercepts(Vec<Intercept>);

struct Intercept {
    requests: Requests,
    fault: Fault,
    caught: usize,
    /// Once it has ended, whether its parked requests go on.
    go_on: Option<bool>,
}

impl Intercepts {
    pub fn add(&mut self, requests: Requests, fault: Fault) -> InterceptId {
        self.0.push(Intercept {
            requests,
            fault,
            caught: 0,
            go_on: None,
        });
        InterceptId(self.0.len() - 1)
    }

    pub fn clear(&mut self, id: InterceptId) {
        self.edit(id, |intercept| intercept.go_on = Some(true));
    }

    pub fn abort(&mut self, id: InterceptId) {
        self.edit(id, |intercept| intercept.go_on = Some(false));
    }

    pub fn caught(&self, id: InterceptId) -> usize {
        self.0.get(id.0).map_or(0, |intercept| intercept.caught)
    }

    /// Uses up one turn of the oldest intercept that wants the request.
    pub(super) fn claim(&mut self, request: &Request) -> Option<(Fault, InterceptId)> {
        for (index, intercept) in self.0.iter_mut().enumerate() {
            let requests = &mut intercept.requests;
            if intercept.go_on.is_some() || requests.times == 0 || !requests.matches(request) {
                continue;
            }
            if requests.skip == 0 {
                requests.times -= 1;
                return Some((intercept.fault.clone(), InterceptId(index)));
            }
            requests.skip -= 1;
        }
        None
    }

    /// Apart from `claim`, so that whoever waits for the catch finds the effect already there.
    pub(super) fn catch(&mut self, id: InterceptId) {
        self.edit(id, |intercept| intercept.caught += 1);
    }

    pub(super) fn may_go_on(&self, id: InterceptId) -> Option<bool> {
        self.0.get(id.0)?.go_on
    }

    fn edit(&mut self, id: InterceptId, change: impl FnOnce(&mut Intercept)) {
        self.0.get_mut(id.0).map(change);
    }
}

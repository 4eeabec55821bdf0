//! What stands before the routes: the request log, faults, tokens and rate limits.

use std::collections::HashMap;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use rand::RngExt;
use tokio::time::Instant;

use super::call::Call;
use super::intercept::{Fault, InterceptId, Intercepts};
use super::limits::Limiter;
use super::{account, document, routes, task_results};
use crate::sim::model::Rng;
use crate::sim::{Error, Token, World};

/// One entry of the request log.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// With its `/api/v2`.
    pub path: String,
    /// Decoded, as in `page[size]=100&include=plan`.
    pub query: String,
    pub token: Option<String>,
    pub body: Bytes,
    pub at: Instant,
    /// `None` until it is answered.
    pub status: Option<u16>,
    pub(super) parameters: Vec<(String, String)>,
    pub(super) content_type: Option<String>,
}

impl Request {
    pub(super) fn new(parts: &Parts, body: Bytes) -> Self {
        let header = |name| parts.headers.get(name)?.to_str().ok();
        let query = parts.uri.query().unwrap_or_default().as_bytes();
        let parameters: Vec<_> = url::form_urlencoded::parse(query).into_owned().collect();
        let pairs: Vec<_> = parameters.iter().map(|(k, v)| format!("{k}={v}")).collect();
        let bearer = header(header::AUTHORIZATION).and_then(|h| h.strip_prefix("Bearer "));
        Self {
            method: parts.method.clone(),
            path: parts.uri.path().into(),
            query: pairs.join("&"),
            token: bearer.map(Into::into),
            body,
            at: Instant::now(),
            status: None,
            parameters,
            content_type: header(header::CONTENT_TYPE).map(Into::into),
        }
    }

    /// The decoded value of a query parameter.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.parameters.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }
}

pub struct Gateway {
    pub log: Vec<Request>,
    pub intercepts: Intercepts,
    tokens: HashMap<String, Token>,
    limiter: Limiter,
    rng: Rng,
}

impl Gateway {
    pub fn new(token: &str, rng: Rng) -> Self {
        Self {
            log: Vec::new(),
            intercepts: Intercepts::default(),
            tokens: [(token.into(), Token::new(token))].into(),
            limiter: Limiter::default(),
            rng,
        }
    }

    pub fn add_token(&mut self, token: Token) {
        self.tokens.insert(token.secret.clone(), token);
    }

    pub fn remove_token(&mut self, secret: &str) {
        self.tokens.remove(secret);
    }

    pub(super) fn answered(&mut self, entry: usize, status: StatusCode) {
        if let Some(request) = self.log.get_mut(entry) {
            request.status = Some(status.as_u16());
        }
    }
}

impl World {
    /// Logs the request. Returns its place in the log, and its fault with the intercept behind it.
    pub(super) fn admit(
        &mut self,
        request: &Request,
    ) -> (usize, Option<(Fault, Option<InterceptId>)>) {
        let (gateway, faults) = (&mut self.gateway, self.options.faults);
        let entry = gateway.log.len();
        gateway.log.push(request.clone());
        let [before, after]: [f64; 2] = gateway.rng.random();
        let fault = if faults.outage {
            Some((Fault::StatusBefore(503), None))
        } else if let Some((fault, id)) = gateway.intercepts.claim(request) {
            Some((fault, Some(id)))
        } else if before < faults.error_before {
            Some((Fault::StatusBefore(503), None))
        } else {
            (after < faults.error_after).then_some((Fault::StatusAfter(502), None))
        };
        (entry, fault)
    }

    pub(super) fn carry_out(&mut self, request: &Request) -> Response {
        let dialect = self.options.dialect;
        let in_api = request.path.strip_prefix(dialect.api_path());
        let segments = Vec::from_iter(in_api.unwrap_or(&request.path).trim_matches('/').split('/'));
        let route = segments.as_slice();
        if in_api.is_none() {
            return routes::public(self, request, route).into_response();
        }
        if let ("PATCH", ["task-results", id, "callback"]) = (request.method.as_str(), route) {
            return task_results::callback(self, request, id).into_response();
        }
        let token = request
            .token
            .as_ref()
            .and_then(|t| self.gateway.tokens.get(t))
            .cloned();
        let user = token.as_ref().map_or("", |token| &token.user);
        let is_run_list = matches!(route, ["workspaces" | "organizations", _, "runs"]);
        let quota = self
            .gateway
            .limiter
            .charge(user, is_run_list, self.options.rate_limits);
        let response = match &token {
            _ if quota.is_some_and(|quota| quota.exceeded) => document::too_many_requests(),
            _ if route == ["ping"] => account::ping(),
            None => document::error(401, "unauthorized", None),
            Some(token) if token.hidden_paths.iter().any(|p| request.path.contains(p)) => {
                Error::NotFound.into_response()
            }
            Some(token) => routes::api(self, Call { request, token }, route).into_response(),
        };
        let quota = quota.filter(|_| !dialect.no_rate_limit_headers);
        (quota.map(|quota| quota.headers()), response).into_response()
    }
}

//! JSON:API documents and TFE's ways of writing errors and times.

use std::collections::BTreeMap;

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::sim::Error;

pub const MEDIA_TYPE: &str = "application/vnd.api+json";

pub type Answer = Result<Response, Error>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identifier {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Serialize, Deserialize)]
pub struct Data<T> {
    pub data: T,
}

/// A resource to be created.
#[derive(Deserialize)]
pub struct New<T> {
    pub attributes: T,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Linkage {
    One(Option<Identifier>),
    Many(Vec<Identifier>),
}

#[derive(Serialize)]
pub struct Resource {
    #[serde(flatten)]
    identifier: Identifier,
    attributes: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    relationships: BTreeMap<&'static str, Data<Linkage>>,
}

fn identifier(kind: &str, id: impl ToString) -> Identifier {
    Identifier {
        id: id.to_string(),
        kind: kind.into(),
    }
}

impl Resource {
    pub fn new(kind: &str, id: impl ToString, attributes: impl Serialize) -> Self {
        Self {
            identifier: identifier(kind, id),
            attributes: to_raw_value(&attributes).ok(),
            relationships: BTreeMap::new(),
        }
    }

    pub fn id(&self) -> &str {
        &self.identifier.id
    }

    pub fn one(self, name: &'static str, kind: &str, id: impl ToString) -> Self {
        self.maybe(name, kind, Some(id))
    }

    pub fn many(
        mut self,
        name: &'static str,
        kind: &str,
        ids: impl IntoIterator<Item: ToString>,
    ) -> Self {
        let data = Linkage::Many(ids.into_iter().map(|id| identifier(kind, id)).collect());
        self.relationships.insert(name, Data { data });
        self
    }

    pub fn maybe(mut self, name: &'static str, kind: &str, id: Option<impl ToString>) -> Self {
        let data = Linkage::One(id.map(|id| identifier(kind, id)));
        self.relationships.insert(name, Data { data });
        self
    }
}

#[derive(Serialize)]
pub struct Document<T> {
    data: T,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    included: Vec<Resource>,
    #[serde(flatten)]
    paging: Option<Paging>,
}

#[derive(Serialize)]
pub struct Paging {
    pub links: BTreeMap<&'static str, Option<String>>,
    pub meta: Meta,
}

#[derive(Serialize)]
pub struct Meta {
    pub pagination: Pagination,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Pagination {
    pub current_page: usize,
    pub page_size: usize,
    pub prev_page: Option<usize>,
    pub next_page: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_pages: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_count: Option<usize>,
}

impl<T: Serialize> Document<T> {
    pub fn new(data: T) -> Self {
        Self {
            data,
            included: Vec::new(),
            paging: None,
        }
    }

    pub fn paged(self, paging: Paging) -> Self {
        let paging = Some(paging);
        Self { paging, ..self }
    }

    /// Includes each resource once.
    pub fn include(mut self, resources: Vec<Resource>) -> Self {
        for resource in resources {
            if self
                .included
                .iter()
                .all(|r| r.identifier != resource.identifier)
            {
                self.included.push(resource);
            }
        }
        self
    }

    pub fn ok(self) -> Answer {
        Ok(json(200, &self))
    }

    pub fn created(self) -> Answer {
        Ok(json(201, &self))
    }
}

fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn json(status: u16, body: &impl Serialize) -> Response {
    let content_type = [(header::CONTENT_TYPE, MEDIA_TYPE)];
    (status_code(status), content_type, axum::Json(body)).into_response()
}

#[derive(Serialize)]
struct Errors<'a, S> {
    errors: [Problem<'a, S>; 1],
}

#[derive(Serialize)]
struct Problem<'a, S> {
    status: S,
    title: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
}

pub fn error(code: u16, title: &str, detail: Option<&str>) -> Response {
    let status = code.to_string();
    json(
        code,
        &Errors {
            errors: [Problem {
                status,
                title,
                detail,
            }],
        },
    )
}

/// The one error whose `status` is a number.
pub fn too_many_requests() -> Response {
    let problem = Problem {
        status: 429,
        title: "Too many requests",
        detail: Some("You have exceeded the API's rate limit."),
    };
    json(429, &Errors { errors: [problem] })
}

/// What a load balancer in front of TFE would say.
pub fn proxy_error(status: u16) -> Response {
    let status = status_code(status);
    (
        status,
        Html(format!("<html><body><h1>{status}</h1></body></html>")),
    )
        .into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match &self {
            Self::NotFound => error(404, "not found", None),
            Self::TransitionNotAllowed => error(409, "transition not allowed", None),
            Self::BadRequest(title) => error(400, title, None),
            Self::Invalid(detail) => error(422, "invalid attribute", Some(detail)),
            Self::Conflict(detail) => error(409, "conflict", Some(detail)),
        }
    }
}

/// As in `created-at`.
pub fn millis(at: Timestamp) -> String {
    format!("{at:.3}")
}

pub type Timestamps = BTreeMap<&'static str, String>;

/// A `status-timestamps` object, without the keys that have no time yet.
pub fn timestamps(
    times: impl IntoIterator<Item = (&'static str, Option<Timestamp>)>,
) -> Timestamps {
    times
        .into_iter()
        .filter_map(|(key, at)| Some((key, seconds(at?))))
        .collect()
}

/// As in `status-timestamps`.
pub fn seconds(at: Timestamp) -> String {
    at.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}

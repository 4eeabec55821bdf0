//! The parts of a request, each refused with a problem when it is wrong.

use std::collections::BTreeMap;

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{HeaderMap, header, request::Parts},
};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::{
    App,
    admission::Admission,
    problem::{Failure, Kind, Result},
};
use crate::{
    domain::{
        access::{Permit, Principal, Right, authorize},
        json,
        names::is_word,
        trace::TraceParent,
    },
    runtime::IdempotencyKey,
};

pub const MAX_BODY_BYTES: usize = 1 << 20;
/// Hanging up on a client that is still sending would cost it our answer, so this much of a body
/// that is refused is read and thrown away.
pub const MAX_DISCARDED_BYTES: usize = 15 << 20;
/// What one JSON value can take in memory, once it is parsed.
const BYTES_PER_VALUE: usize = 512;

impl FromRequestParts<App> for Principal {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let principal = app
            .services
            .access
            .authenticate(bearer(&parts.headers)?)
            .await?;
        Admission::note_caller(parts, &principal);
        Ok(principal)
    }
}

/// A route names the right that it needs by taking the permit for it.
impl<R: Right + Default> FromRequestParts<App> for Permit<R> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let principal = Principal::from_request_parts(parts, app).await?;
        Ok(authorize(&principal, R::default())?)
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    let header = headers
        .get(header::AUTHORIZATION)
        .and_then(|it| it.to_str().ok());
    let (_, token) = (header.and_then(|header| header.split_once(' ')))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| Kind::BadToken.because("send a token as `Authorization: Bearer TOKEN`"))?;
    Ok(token.trim())
}

/// The `{id}` of a route, or a tuple of its parameters.
pub struct Id<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Id<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let path = Path::from_request_parts(parts, app).await;
        let Path(id) = path.map_err(|rejection| Kind::NotFound.because(rejection))?;
        Ok(Self(id))
    }
}

impl FromRequestParts<App> for IdempotencyKey {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let Some(header) = parts.headers.get("idempotency-key") else {
            return Ok(Self(None));
        };
        // The standard has it in quotes, and most clients leave them off.
        let key = header
            .to_str()
            .ok()
            .map(|key| key.trim_matches('"'))
            .filter(|key| is_word(key));
        let invalid = || {
            Kind::InvalidRequest
                .because("Idempotency-Key: give 1 to 255 printable ASCII characters")
        };
        Ok(Self(Some(key.ok_or_else(invalid)?.to_owned())))
    }
}

/// The caller's `traceparent`. As the standard asks, one that cannot be read counts as none.
pub fn trace_parent(headers: &HeaderMap) -> Option<TraceParent> {
    headers.get("traceparent")?.to_str().ok()?.parse().ok()
}

/// A JSON body, whatever its content type. An empty one stands for `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let bytes = read_body(&mut parts, body, app).await?;
        let json = match bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&bytes)
            .trim_ascii()
        {
            [] | b"null" => b"{}",
            json @ [b'{', ..] => json,
            _ => return Err(Kind::InvalidRequest.because("send a JSON object")),
        };
        let values = json::count_values(json)
            .map_err(|error| Kind::InvalidRequest.because(format!("the body: {error}")))?;
        if values > json::MAX_VALUES {
            return Err(Kind::InvalidRequest.because(format!(
                "the body may hold at most {} JSON values",
                json::MAX_VALUES
            )));
        }
        Admission::from_request_parts(&mut parts, app)
            .await?
            .hold_bytes(values * BYTES_PER_VALUE)?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
            .map(Self)
            .map_err(|error| Kind::InvalidRequest.because(error))
    }
}

/// A query string in which an empty value means none, and a repeated key means a list.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        for (key, value) in pairs.filter(|(_, value)| !value.is_empty()) {
            by_key.entry(key).or_default().push(value);
        }
        let merged = by_key
            .into_iter()
            .map(|(key, values)| (key, values.join(",")));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(merged)
            .finish();

        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        let query = serde_path_to_error::deserialize(pairs);
        query
            .map(Self)
            .map_err(|error| Kind::InvalidRequest.because(error))
    }
}

pub async fn read_body(parts: &mut Parts, mut body: Body, app: &App) -> Result<Vec<u8>> {
    let admission = Admission::from_request_parts(parts, app).await?;
    let (mut bytes, mut size) = (Vec::new(), 0);
    let read = async {
        while size <= MAX_BODY_BYTES + MAX_DISCARDED_BYTES
            && let Some(frame) = body.frame().await
        {
            let data = frame?.into_data().unwrap_or_default();
            size += data.len();
            if size <= MAX_BODY_BYTES {
                bytes.extend_from_slice(&data);
            }
        }
        Ok::<_, axum::Error>(())
    };
    let outcome = tokio::select! {
        failure = admission.until_evicted() => return Err(failure),
        outcome = tokio::time::timeout(app.read_timeout, read) => outcome,
    };
    match outcome {
        _ if size > MAX_BODY_BYTES => Err(too_large(MAX_BODY_BYTES)),
        Err(_) => {
            Err(Kind::RequestTimeout.because("the body did not arrive within http.read_timeout"))
        }
        Ok(Err(_)) => Err(cut_short()),
        Ok(Ok(())) => admission.begin().map(|()| bytes),
    }
}

pub fn too_large(max_bytes: usize) -> Failure {
    Kind::TooLarge.because(format!("this body may be at most {} MiB", max_bytes >> 20))
}

pub fn cut_short() -> Failure {
    Kind::InvalidRequest.because("the body was cut short")
}

//! The parts of a request, each refused with a problem when it is wrong.

use std::{collections::BTreeMap, time::Duration};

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
    problem::{Failure, Kind, Result},
};
use crate::{
    domain::{access::Caller, names::is_word},
    engine::IdempotencyKey,
};

pub const LARGEST_BODY: usize = 1 << 20;

impl FromRequestParts<App> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        (app.engine.authenticate(bearer(&parts.headers)?))
            .ok_or_else(|| Kind::BadToken.because("this service does not know that token"))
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

/// A JSON body, whatever its content type. An empty one stands for `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let bytes = read_body(request.into_body(), LARGEST_BODY, app.read_timeout).await?;
        let json = match bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&bytes)
            .trim_ascii()
        {
            [] | b"null" => b"{}",
            json @ [b'{', ..] => json,
            _ => return Err(Kind::InvalidRequest.because("send a JSON object")),
        };
        let mut reader = serde_json::Deserializer::from_slice(json);
        let value = serde_path_to_error::deserialize(&mut reader)
            .map_err(|error| Kind::InvalidRequest.because(error))?;
        reader
            .end()
            .map_err(|error| Kind::InvalidRequest.because(error))?;
        Ok(Self(value))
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

pub async fn read_body(mut body: Body, largest: usize, timeout: Duration) -> Result<Vec<u8>> {
    // Hanging up on a client that is still sending would cost it our answer, so within reason
    // an oversized body is read to its end and thrown away.
    let longest_drain = largest + 15 * LARGEST_BODY;
    let (mut bytes, mut size) = (Vec::new(), 0);
    let read = async {
        while size <= longest_drain
            && let Some(frame) = body.frame().await
        {
            let data = frame?.into_data().unwrap_or_default();
            size += data.len();
            if size <= largest {
                bytes.extend_from_slice(&data);
            }
        }
        Ok::<_, axum::Error>(())
    };
    match tokio::time::timeout(timeout, read).await {
        _ if size > largest => {
            Err(Kind::TooLarge.because(format!("this body may be at most {} MiB", largest >> 20)))
        }
        Err(_) => {
            Err(Kind::RequestTimeout.because("the body did not arrive within http.read_timeout"))
        }
        Ok(Err(_)) => Err(Kind::InvalidRequest.because("the body was cut short")),
        Ok(Ok(())) => Ok(bytes),
    }
}

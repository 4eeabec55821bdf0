//! Turns errors into RFC 9457 problems.

use axum::{
    Json,
    http::{HeaderValue, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};

use crate::{
    api::Problem,
    domain::{access::Denied, action::Refusal},
    runtime::Error,
    services::access::Rejection,
    tfe,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    InvalidRequest,
    BadToken,
    BadSignature,
    Forbidden,
    PolicyRefused,
    Frozen,
    ReadOnly,
    NotFound,
    NotHeardOf,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    NoTfeToken,
    KeyReused,
    CursorTooOld,
    TooLarge,
    TfeFailed,
    Unavailable,
    /// To a client it is the same as `Unavailable`, but its connection is closed.
    #[strum(to_string = "unavailable")]
    Overloaded,
}

impl Kind {
    pub fn status_and_title(self) -> (StatusCode, &'static str) {
        match self {
            Self::InvalidRequest => (StatusCode::BAD_REQUEST, "Invalid request"),
            Self::BadToken => (StatusCode::UNAUTHORIZED, "Bad token"),
            Self::BadSignature => (StatusCode::UNAUTHORIZED, "Bad signature"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "Forbidden"),
            Self::PolicyRefused => (StatusCode::FORBIDDEN, "Refused by a policy"),
            Self::Frozen => (StatusCode::CONFLICT, "Frozen"),
            Self::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            Self::NotHeardOf => (StatusCode::NOT_FOUND, "Not heard of yet"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "Method not allowed"),
            Self::RequestTimeout => (StatusCode::REQUEST_TIMEOUT, "Request timed out"),
            Self::ReadOnly => (StatusCode::FORBIDDEN, "Read-only"),
            Self::Conflict => (StatusCode::CONFLICT, "Not allowed now"),
            Self::NoTfeToken => (StatusCode::CONFLICT, "No TFE token"),
            Self::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "Idempotency key reused"),
            Self::CursorTooOld => (StatusCode::GONE, "Cursor too old"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "Body too large"),
            Self::TfeFailed => (StatusCode::BAD_GATEWAY, "TFE failed"),
            Self::Unavailable | Self::Overloaded => {
                (StatusCode::SERVICE_UNAVAILABLE, "Unavailable")
            }
        }
    }

    pub fn because(self, detail: impl ToString) -> Failure {
        Failure {
            kind: self,
            detail: detail.to_string(),
            is_audited: false,
        }
    }
}

/// It also travels with its response, for the audit log.
#[derive(Debug, Clone)]
pub struct Failure {
    pub kind: Kind,
    pub detail: String,
    pub is_audited: bool,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        let kind = match rejection {
            Rejection::Unknown | Rejection::Invalid(_) | Rejection::SignedOut => Kind::BadToken,
            Rejection::Unchecked(error) => return error.into(),
            Rejection::NoGrant(_) => Kind::Forbidden,
            Rejection::IssuerDown(_) => Kind::Unavailable,
        };
        kind.because(rejection)
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Error::from(denied).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Invalid(_) | Error::CursorAhead { .. } => Kind::InvalidRequest,
            Error::Signature(_) => Kind::BadSignature,
            Error::Denied(_) | Error::Forbidden(_) => Kind::Forbidden,
            Error::NotFound(_) | Error::Refused(Refusal::NotFound(_)) => Kind::NotFound,
            Error::NotHeardOf(_) => Kind::NotHeardOf,
            Error::CursorTooOld { .. } => Kind::CursorTooOld,
            Error::Refused(Refusal::NeedsDestroyScope | Refusal::Forbidden(_)) => Kind::Forbidden,
            Error::Conflict(_) | Error::Refused(Refusal::NotAllowed(_) | Refusal::Guard(_)) => {
                Kind::Conflict
            }
            Error::Refused(Refusal::Policy(_)) => Kind::PolicyRefused,
            Error::Refused(Refusal::Frozen(_)) => Kind::Frozen,
            Error::NoTfeToken(_) => Kind::NoTfeToken,
            Error::KeyReused => Kind::KeyReused,
            Error::Tfe(tfe::Error::ReadOnly) => Kind::ReadOnly,
            Error::Tfe(_) | Error::NoIndex(_) | Error::Refused(Refusal::Failed(_)) => {
                Kind::TfeFailed
            }
            Error::Overloaded
            | Error::Unstorable(_)
            | Error::NotCommitted
            | Error::Stopping
            | Error::ProviderFailed(_)
            | Error::LeaseLost => Kind::Unavailable,
            Error::Store(_) => {
                tracing::error!(error = %error.chain(), "cannot answer a request");
                Kind::Unavailable
            }
        };
        Self {
            is_audited: matches!(error, Error::Refused(_)),
            ..kind.because(error)
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, title) = self.kind.status_and_title();
        // The detail of a client's mistake can quote what it sent, which may be a variable.
        let detail = status.is_server_error().then_some(&self.detail);
        tracing::debug!(problem = %self.kind, detail, "refused");
        let problem = Problem {
            kind: format!("urn:runbell:problem:{}", self.kind),
            title: title.to_owned(),
            status: status.as_u16(),
            detail: self.detail.clone(),
        };
        let mut response = (status, Json(problem)).into_response();
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        set(header::CONTENT_TYPE, "application/problem+json");
        match self.kind {
            Kind::BadToken => set(header::WWW_AUTHENTICATE, "Bearer"),
            Kind::Unavailable => set(header::RETRY_AFTER, "1"),
            Kind::Overloaded => {
                set(header::CONNECTION, "close");
                set(header::RETRY_AFTER, "1")
            }
            _ => None,
        };
        response.extensions_mut().insert(self);
        response
    }
}

pub async fn no_such_route() -> Failure {
    Kind::NotFound.because(crate::api::NO_SUCH_ROUTE)
}

pub async fn no_such_method(method: Method, uri: Uri) -> Failure {
    Kind::MethodNotAllowed.because(format!("{} does not take {method}", uri.path()))
}

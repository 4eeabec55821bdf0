//! Knowing that a request comes from a signed-in page of ours.

use std::time::Duration;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, HeaderName, header, request::Parts},
};
use maud::{Markup, html};
use serde::{Deserialize, de::DeserializeOwned};

use super::{frame::PageError, notice::Notice};
use crate::{
    domain::access::{Permit, Principal, Right, authorize},
    http::{App, admission::Admission, extract::read_body, problem::Kind},
    runtime,
    services::access::SessionId,
};

pub const COOKIE: &str = "runbell_session";

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|it| it.to_str().ok());
    let mut cookies = lines
        .flat_map(|it| it.split(';'))
        .filter_map(|it| it.trim().split_once('='));
    cookies.find(|it| it.0 == name).map(|it| it.1)
}

pub fn set_cookie(
    name: &str,
    value: &str,
    path: &str,
    lifetime: Duration,
    is_secure: bool,
) -> (HeaderName, String) {
    let (seconds, secure) = (lifetime.as_secs(), if is_secure { "; Secure" } else { "" });
    (
        header::SET_COOKIE,
        format!("{name}={value}; Max-Age={seconds}; Path={path}; HttpOnly; SameSite=Lax{secure}"),
    )
}

/// Whether the browser uses TLS, which ends at a proxy.
pub fn is_secure(headers: &HeaderMap) -> bool {
    let says_so = |name| {
        headers
            .get(name)
            .is_some_and(|it| it.as_bytes().starts_with(b"https"))
    };
    says_so("origin") || says_so("x-forwarded-proto")
}

/// Somebody who is signed in.
pub struct Visitor {
    pub principal: Principal,
    pub session: SessionId,
    /// About the last form that they sent from this page.
    pub notice: Option<Notice>,
    pub is_secure: bool,
}

impl Visitor {
    pub fn permit<R: Right>(&self, right: R) -> runtime::Result<Permit<R>> {
        Ok(authorize(&self.principal, right)?)
    }

    /// In the form that was just refused.
    pub fn typed_into(&self, field: &str) -> Option<&str> {
        self.notice.as_ref()?.typed_into(field)
    }

    /// Every form that changes something needs it.
    pub fn form_key(&self) -> Markup {
        html! { input type="hidden" name="key" value=(self.session.form_key()); }
    }
}

impl FromRequestParts<App> for Visitor {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, PageError> {
        if let Some(value) = cookie(&parts.headers, COOKIE) {
            let session = SessionId(value.to_owned());
            if let Some(principal) = app.services.access.signed_in(&session).await? {
                Admission::note_caller(parts, &principal);
                return Ok(Self {
                    notice: Notice::find(&parts.headers, &session),
                    is_secure: is_secure(&parts.headers),
                    principal,
                    session,
                });
            }
        }
        Err(PageError::SignIn(parts.uri.to_string()))
    }
}

/// A form that a visitor sent from one of our pages.
pub struct Posted<T>(pub Visitor, pub T);

impl<T: DeserializeOwned> FromRequest<App> for Posted<T> {
    type Rejection = PageError;

    async fn from_request(request: Request, app: &App) -> Result<Self, PageError> {
        #[derive(Deserialize, Default)]
        struct Keyed {
            key: String,
        }
        let (mut parts, body) = request.into_parts();
        require_same_origin(&parts.headers)?;
        let visitor = Visitor::from_request_parts(&mut parts, app).await?;
        let body = read_body(&mut parts, body, app).await?;
        if !visitor
            .session
            .owns_form(&parse::<Keyed>(&body).unwrap_or_default().key)
        {
            return Err(Kind::Forbidden
                .because("that form is not from this session; reload the page")
                .into());
        }
        Ok(Self(visitor, parse(&body)?))
    }
}

pub fn parse<T: DeserializeOwned>(form: &[u8]) -> Result<T, PageError> {
    serde_urlencoded::from_bytes(form).map_err(|error| Kind::InvalidRequest.because(error).into())
}

/// Browsers send `Sec-Fetch-Site` only over TLS and to loopback, and `Origin` always.
pub fn require_same_origin(headers: &HeaderMap) -> Result<(), PageError> {
    let text = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    let is_ours = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| {
            [text("host"), text("x-forwarded-host")].contains(&Some(host))
        }),
        (None, None) => true,
    };
    is_ours.then_some(()).ok_or_else(|| {
        Kind::Forbidden
            .because("that form was sent from another site")
            .into()
    })
}

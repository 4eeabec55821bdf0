//! Signing in and out: with a token, through the OpenID provider, and for `runbell login`.

use std::time::Duration;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use super::{
    frame::{self, Answer, Shown},
    parts::url,
    session::{COOKIE, Posted, Visitor, cookie, is_secure, parse, require_same_origin, set_cookie},
};
use crate::{
    domain::{names::is_id, text::cut},
    http::{
        App,
        extract::{Query, read_body},
        problem::Kind,
    },
    runtime::Error,
    services::sign_ins::{Attempt, Session},
};

/// For a person to get through the provider's pages.
const ATTEMPT_LIFETIME: Duration = Duration::from_mins(15);
/// It has to fit into a cookie.
const MAX_NEXT_LENGTH: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Login {
    token: String,
    next: String,
    /// The browser has been sent to the dashboard's own address already.
    moved: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: String,
    error: Option<String>,
}

#[derive(Deserialize)]
pub struct Terminal {
    challenge: String,
}

pub async fn page(
    State(app): State<App>,
    headers: HeaderMap,
    Query(login): Query<Login>,
) -> Answer {
    if app.takes_token_in_link && !login.token.is_empty() {
        return admit(&app, &headers, login).await;
    }
    Ok(form(&app, &login.next, None))
}

pub async fn with_token(State(app): State<App>, request: Request) -> Answer {
    let (mut parts, body) = request.into_parts();
    require_same_origin(&parts.headers)?;
    let login = parse(&read_body(&mut parts, body, &app).await?)?;
    admit(&app, &parts.headers, login).await
}

pub async fn sign_out(State(app): State<App>, Posted(visitor, _): Posted<Login>) -> Answer {
    app.services
        .sign_ins
        .end_session(&visitor.principal, &visitor.session)
        .await?;
    Ok((
        [set_cookie(COOKIE, "", "/", Duration::ZERO, false)],
        Redirect::to("/login"),
    )
        .into_response())
}

async fn admit(app: &App, headers: &HeaderMap, Login { token, next, .. }: Login) -> Answer {
    let refuse = |status, why| Ok((status, form(app, &next, Some(why))).into_response());
    let session = match app.services.sign_ins.with_token(token.trim()).await {
        Ok(Some(session)) => session,
        Ok(None) => {
            return refuse(
                StatusCode::UNAUTHORIZED,
                "This service does not know that token.",
            );
        }
        Err(Error::Denied(_)) => {
            return refuse(StatusCode::FORBIDDEN, "That token lacks the read scope.");
        }
        Err(error) => return Err(error.into()),
    };
    Ok(enter(session, &next, is_secure(headers)))
}

fn enter(session: Session, next: &str, is_secure: bool) -> Response {
    // Browsers take `//host` and `/\host` for another site.
    let is_local = next.starts_with('/')
        && !next.starts_with("//")
        && next.bytes().all(|it| it.is_ascii_graphic() && it != b'\\');
    let cookie = set_cookie(COOKIE, &session.id.0, "/", session.lifetime, is_secure);
    ([cookie], Redirect::to(if is_local { next } else { "/" })).into_response()
}

/// One for each attempt, so that two tabs can sign in at once.
fn attempt_cookie(state: &str) -> String {
    let start = state.chars().filter(char::is_ascii_alphanumeric).take(8);
    format!("runbell_login_{}", String::from_iter(start))
}

pub async fn to_provider(
    State(app): State<App>,
    headers: HeaderMap,
    Shown(Query(login)): Shown<Query<Login>>,
) -> Answer {
    let (sign_ins, next) = (
        &app.services.sign_ins,
        Some(login.next)
            .filter(|it| it.len() <= MAX_NEXT_LENGTH)
            .unwrap_or_default(),
    );
    let dashboard = sign_ins.provider()?.settings.dashboard_url.clone();
    // The cookie has to be set for the host that the provider sends the browser back to.
    let host = headers.get(header::HOST).and_then(|it| it.to_str().ok());
    if !login.moved && dashboard.split('/').nth(2) != host {
        let there = url(
            &format!("{dashboard}/login/sso"),
            &[("next", &next), ("moved", "true")],
        );
        return Ok(Redirect::to(&there).into_response());
    }
    let (attempt, provider) = sign_ins.begin().await?;
    let value = format!(
        "{}.{}",
        attempt.0,
        utf8_percent_encode(&next, NON_ALPHANUMERIC)
    );
    let cookie = set_cookie(
        &attempt_cookie(&attempt.state()),
        &value,
        "/",
        ATTEMPT_LIFETIME,
        dashboard.starts_with("https:"),
    );
    Ok(([cookie], Redirect::to(provider.as_str())).into_response())
}

pub async fn from_provider(
    State(app): State<App>,
    headers: HeaderMap,
    Shown(Query(callback)): Shown<Query<Callback>>,
) -> Answer {
    let (sign_ins, name) = (&app.services.sign_ins, attempt_cookie(&callback.state));
    let (secret, next) = cookie(&headers, &name)
        .and_then(|it| it.split_once('.'))
        .unwrap_or_default();
    let (attempt, next) = (
        Attempt(secret.to_owned()),
        percent_decode_str(next).decode_utf8_lossy(),
    );
    let answer = match &callback.error {
        _ if secret.is_empty() || attempt.state() != callback.state => Err(
            "this sign-in did not begin in this browser, or took too long; try again".to_owned(),
        ),
        Some(error) => Err(format!(
            "the provider refused the sign-in: {}",
            cut(error, 80)
        )),
        None => Ok((attempt, callback.code.as_str())),
    };
    let is_secure = sign_ins
        .provider()?
        .settings
        .dashboard_url
        .starts_with("https:");
    let response = match sign_ins.finish(answer.map_err(Error::Forbidden)).await {
        Ok(session) => enter(session, &next, is_secure),
        Err(Error::Forbidden(why)) => (
            StatusCode::FORBIDDEN,
            form(&app, &next, Some(&frame::sentence(&why))),
        )
            .into_response(),
        Err(error) => return Err(error.into()),
    };
    Ok((
        AppendHeaders([set_cookie(&name, "", "/", Duration::ZERO, is_secure)]),
        response,
    )
        .into_response())
}

fn form(app: &App, next: &str, error: Option<&str>) -> Response {
    let has_sso = app.services.sign_ins.provider().is_ok();
    frame::bare(
        "Sign in",
        html! {
            @if let Some(error) = error { p.notice.bad role="alert" { (error) } }
            // A link, since a form may not lead to another site.
            @if has_sso { a.button.primary href=(url("/login/sso", &[("next", next)])) autofocus { "Continue with single sign-on" } }
            form method="post" action="/login" {
                input type="hidden" name="next" value=(next);
                input autocomplete="username" value="runbell" hidden;
                label for="token" { "API token" }
                input #token type="password" name="token" autocomplete="current-password" required autofocus[!has_sso];
                button.primary[!has_sso] { "Sign in" }
            }
            p.quiet {
                "Use one of the service's " code { "[[tokens]]" } ". If it has none, its admin token is in "
                code { "~/.local/state/runbell/admin-token" } "."
            }
        },
    )
}

impl Terminal {
    fn checked(&self) -> Result<&str, frame::PageError> {
        let is_whole = self.challenge.len() == 64 && is_id(&self.challenge);
        let cut_short = || {
            Kind::InvalidRequest
                .because("this link is not whole; copy all of it from the terminal")
                .into()
        };
        Some(self.challenge.as_str())
            .filter(|_| is_whole)
            .ok_or_else(cut_short)
    }
}

pub async fn ask_about_terminal(
    visitor: Visitor,
    Shown(Query(terminal)): Shown<Query<Terminal>>,
) -> Answer {
    let content = html! {
        p { "A terminal asks to act as " strong { bdi { (visitor.principal.name) } } ". Go on only if you have just run " code { "runbell login" } " yourself." }
        form method="post" action="/login/terminal" {
            (visitor.form_key())
            input type="hidden" name="challenge" value=(terminal.checked()?);
            button.primary { "Show the code" }
        }
    };
    Ok(frame::bare("Sign a terminal in", content))
}

pub async fn admit_terminal(
    State(app): State<App>,
    Posted(visitor, terminal): Posted<Terminal>,
) -> Answer {
    let sign_ins = &app.services.sign_ins;
    let code = sign_ins
        .admit_terminal(&visitor.principal, &visitor.session, terminal.checked()?)
        .await?;
    let content = html! {
        p #code.code { (code) }
        p { "Type this at the prompt of " code { "runbell login" } ". Give it to nobody else: it lets them act as you." }
    };
    Ok(frame::bare("Your code", content))
}

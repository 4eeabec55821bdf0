//! What is around every page, and the page for a request that failed.

use axum::{
    Extension,
    extract::FromRequestParts,
    http::{HeaderMap, Uri, header, request::Parts},
    response::{Html, IntoResponse, Redirect, Response},
};
use maud::{DOCTYPE, Markup, html};

use super::{
    parts::{prose, url},
    session::Visitor,
};
use crate::{
    domain::access::rights::{ReadAll, ReadAudit},
    http::{
        App,
        problem::{Failure, Kind, no_such_route},
    },
    runtime,
};

pub type Answer = Result<Response, PageError>;

pub enum PageError {
    /// With the address to come back to.
    SignIn(String),
    Failed(Failure),
}

impl From<Failure> for PageError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<runtime::Error> for PageError {
    fn from(error: runtime::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        match self {
            Self::SignIn(next) if next == "/" || next == "/logout" => {
                Redirect::to("/login").into_response()
            }
            Self::SignIn(next) => Redirect::to(&url("/login", &[("next", &next)])).into_response(),
            Self::Failed(failure) => {
                let (status, title) = failure.kind.status_and_title();
                let body = html! { p { (prose(&failure.detail)) } p { a href="/" { "Back to the overview" } } };
                (status, Extension(failure), bare(title, body)).into_response()
            }
        }
    }
}

/// One of the API's extractors, which refuses with a page in place of JSON.
pub struct Shown<T>(pub T);

impl<T: FromRequestParts<App, Rejection = Failure>> FromRequestParts<App> for Shown<T> {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, PageError> {
        let value = T::from_request_parts(parts, app).await;
        Ok(Self(value.map_err(in_plain_words)?))
    }
}

/// A parser's words are for programmers, and whoever reads this has mistyped an address.
fn in_plain_words(mut failure: Failure) -> Failure {
    if let Some((key, cause)) = failure.detail.split_once(": ")
        && !key.contains(' ')
    {
        let choices = cause
            .split_once(", expected ")
            .map(|it| format!("; use {}", it.1));
        let example = cause.contains("such as").then(|| format!(": {cause}"));
        let fix = choices.or(example).unwrap_or_default();
        failure.detail = format!("this page cannot use the `{key}` in its address{fix}");
    }
    failure
}

/// For an address that has no route. A program gets JSON.
pub async fn no_such_page(uri: Uri, headers: HeaderMap) -> Response {
    let accept = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
    let path = uri.path();
    if !accept.is_some_and(|it| it.contains("text/html")) || path.starts_with("/v1/") {
        return no_such_route().await.into_response();
    }
    // With two slashes or a backslash, a browser could take it for another host.
    super::harden(match path.strip_suffix('/') {
        Some(path) if !path.contains("//") && !path.contains('\\') && path.len() > 1 => {
            let query = uri.query().map(|it| format!("?{it}")).unwrap_or_default();
            Redirect::to(&format!("{path}{query}")).into_response()
        }
        _ => PageError::from(Kind::NotFound.because("there is no such page")).into_response(),
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Workspaces,
    Runs,
    Stats,
    Rollouts,
    Rules,
    Sinks,
    Audit,
}

/// The script fetches `source` again, and swaps each `data-live` element that has changed.
pub struct Page {
    pub title: String,
    pub tab: Tab,
    pub source: String,
    /// Only this subject's events are a reason to fetch.
    pub subject: Option<String>,
    /// Between fetches while there is no event; 0 for one fetch at once.
    pub rest_seconds: u32,
    /// How the subject stands, for telling whether a notice about it is still true.
    pub stamp: String,
}

impl Page {
    pub fn new(title: impl ToString, tab: Tab, source: impl ToString) -> Self {
        Self {
            title: title.to_string(),
            tab,
            source: source.to_string(),
            subject: None,
            rest_seconds: 15,
            stamp: String::new(),
        }
    }

    pub fn show(self, visitor: &Visitor, content: Markup) -> Answer {
        let tabs = [
            (Tab::Overview, "Overview", "/"),
            (Tab::Workspaces, "Workspaces", "/workspaces"),
            (Tab::Runs, "Runs", "/runs"),
            (Tab::Stats, "Statistics", "/stats"),
            (Tab::Rollouts, "Rollouts", "/rollouts"),
            (Tab::Rules, "Rules", "/rules"),
            (Tab::Sinks, "Sinks", "/sinks"),
            (Tab::Audit, "Audit", "/audit"),
        ];
        let tabs = tabs.into_iter().filter(|(tab, ..)| match tab {
            // These span workspaces.
            Tab::Rules | Tab::Sinks => visitor.principal.may(ReadAll),
            Tab::Audit => visitor.principal.may(ReadAudit),
            _ => true,
        });
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href="/" { img src="/assets/icon.svg" alt=""; "runbell" }
                nav aria-label="Pages" {
                    @for (tab, name, path) in tabs {
                        a href=(path) aria-current=[(tab == self.tab).then_some("page")] { (name) }
                    }
                }
                span #link role="status" {}
                form.who method="post" action="/logout" {
                    (visitor.form_key()) span { (visitor.principal.name) } button.plain { "Sign out" }
                }
            }
            main #main data-source=(self.source) data-subject=[&self.subject] data-rest=(self.rest_seconds) {
                div #notice data-live { @if let Some(notice) = &visitor.notice { (notice.unless_outdated(&self.stamp)) } }
                (content)
                div #held aria-live="polite" {}
            }
            script type="module" src="/assets/app.js" {}
        };
        Ok(document(&self.title, body).into_response())
    }
}

/// For somebody who may not be signed in.
pub fn bare(title: &str, content: Markup) -> Response {
    let body = html! {
        main.alone.card {
            p.brand { img src="/assets/icon.svg" alt=""; "runbell" }
            h1 { (title) }
            (content)
        }
    };
    document(title, body).into_response()
}

fn document(title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · runbell" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/app.css";
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

/// Leaves an id at its start as it is.
pub fn sentence(text: &str) -> String {
    let starts_with_id = text
        .split(' ')
        .next()
        .is_some_and(|word| word.contains(['-', '/', ':', '`']) || word.starts_with("runbell"));
    let mut letters = text.chars();
    let first = letters.next().map(|it| {
        if starts_with_id {
            it
        } else {
            it.to_ascii_uppercase()
        }
    });
    first
        .into_iter()
        .chain(letters)
        .chain((!text.ends_with('.')).then_some('.'))
        .collect()
}

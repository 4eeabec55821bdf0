//! What became of a form. It is kept in cookies across the redirect, so that a reload sends nothing again.

use std::time::Duration;

use axum::{
    Extension,
    http::HeaderMap,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{
    parts::{Tone, prose},
    session::{Visitor, cookie, set_cookie},
};
use crate::{api::text::cut, http::problem::Failure, services::access::SessionId};

const NOTICE: &str = "runbell_notice";
/// Apart, since a comment alone can fill a cookie.
const COMMENT: &str = "runbell_comment";
const LIFETIME: Duration = Duration::from_mins(5);
const MAX_TEXT_LENGTH: usize = 600;
pub const MAX_COMMENT_LENGTH: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Notice {
    is_refusal: bool,
    text: String,
    /// How the page's subject stood. The notice is dropped once that has changed.
    stamp: String,
    /// Another site of the same domain can set cookies, but cannot know this.
    key: String,
    /// The name of the form's field whose text is kept.
    field: String,
    #[serde(skip)]
    typed: String,
}

pub enum Outcome {
    Done,
    Told(String),
    /// With a field's name, and what was typed into it.
    Refused(Failure, &'static str, Option<String>),
}

impl Notice {
    pub fn find(headers: &HeaderMap, session: &SessionId) -> Option<Self> {
        let read = |name| BASE64.decode(cookie(headers, name)?).ok();
        let notice: Self = serde_json::from_slice(&read(NOTICE)?).ok()?;
        let comment = read(COMMENT).and_then(|it| String::from_utf8(it).ok());
        (notice.key == session.notice_key()).then(|| Self {
            typed: comment.unwrap_or_default(),
            ..notice
        })
    }

    pub fn typed_into(&self, field: &str) -> Option<&str> {
        (self.field == field).then_some(&self.typed)
    }

    pub fn unless_outdated(&self, stamp: &str) -> Markup {
        html! {
            @if self.stamp == stamp {
                div.notice.(if self.is_refusal { Tone::Bad } else { Tone::Good }) role="alert" {
                    p { (prose(&self.text)) }
                    @if !self.typed.is_empty() { blockquote.text { "You wrote: " (self.typed) } }
                }
            }
        }
    }
}

impl Outcome {
    pub fn of<T>(result: crate::runtime::Result<T>, comment: Option<String>) -> Self {
        result.map_or_else(
            |error| Self::Refused(error.into(), "comment", comment),
            |_| Self::Done,
        )
    }

    /// Sends the visitor back to the page. Success removes any earlier notice there.
    pub fn redirect(self, visitor: &Visitor, path: &str, stamp: String) -> Response {
        let (text, failure, field, comment) = match self {
            Self::Done => (None, None, "", None),
            Self::Told(text) => (Some(text), None, "", None),
            Self::Refused(failure, field, typed) => {
                (Some(failure.detail.clone()), Some(failure), field, typed)
            }
        };
        let notice = text.and_then(|text| {
            let notice = Notice {
                is_refusal: failure.is_some(),
                text: cut(&text, MAX_TEXT_LENGTH),
                stamp,
                key: visitor.session.notice_key(),
                field: field.to_owned(),
                typed: String::new(),
            };
            serde_json::to_string(&notice).ok()
        });
        let comment = comment.map(|it| cut(&it, MAX_COMMENT_LENGTH));
        let cookies = [(NOTICE, notice), (COMMENT, comment)].map(|(name, value)| {
            let lifetime = value.as_ref().map_or(Duration::ZERO, |_| LIFETIME);
            let value = BASE64.encode(value.unwrap_or_default());
            set_cookie(name, &value, path, lifetime, visitor.is_secure)
        });
        // The failure goes on to the audit log.
        (
            AppendHeaders(cookies),
            failure.map(Extension),
            Redirect::to(path),
        )
            .into_response()
    }
}

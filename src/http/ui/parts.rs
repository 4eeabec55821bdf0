//! The pieces that several pages share.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::{frame::sentence, notice::MAX_COMMENT_LENGTH, session::Visitor};
pub use crate::api::text::length;
use crate::{
    api::{Phase, RolloutId, Run, RunId, Workspace, text::headline},
    domain::time::TimeExt,
    services::overview::words_of,
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A class of the style sheet.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Idle,
    Busy,
    Ask,
    Good,
    Bad,
}

pub fn tone_of(phase: Phase) -> Tone {
    match phase {
        Phase::Planning | Phase::Checking | Phase::Applying => Tone::Busy,
        Phase::NeedsConfirmation | Phase::NeedsOverride => Tone::Ask,
        Phase::Applied | Phase::PlanFinished => Tone::Good,
        Phase::Errored => Tone::Bad,
        Phase::Queued | Phase::Discarded | Phase::Canceled | Phase::Unknown => Tone::Idle,
    }
}

pub fn words(name: impl Display) -> String {
    name.to_string().replace('_', " ")
}

pub fn badge(tone: Tone, text: impl Display) -> Markup {
    html! { span.badge.(tone) { (words(text)) } }
}

/// Where the run stands, and whatever else is loud about it.
pub fn badges(run: &Run) -> Markup {
    let decided = run
        .decisions
        .last()
        .filter(|_| run.phase.waits_for_a_person() && !run.needs_person);
    html! {
        @if run.destroy == Some(true) { span.badge.loud { "destroy" } }
        @if run.destroy.is_none() && run.needs_person && !run.lost {
            span.badge.idle title="Webhooks do not say whether it is a destroy run. Open it to find out." { "plan unread" }
        }
        (super::approvals::badges(run))
        @if run.lost { (badge(Tone::Idle, "deleted in TFE")) } @else if run.stuck { (badge(Tone::Bad, "stuck")) } @else if run.stale { (badge(Tone::Idle, "stale")) }
        @match decided {
            Some(decision) => (badge(Tone::Busy, decision.action.done())),
            None if run.phase == Phase::Unknown => (badge(Tone::Idle, &run.status)),
            None => (badge(tone_of(run.phase), run.phase)),
        }
    }
}

pub fn ago(time: Timestamp) -> Markup {
    let text = match Timestamp::now().elapsed_since(time).as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    };
    html! { time datetime=(format!("{time:.0}")) title=(time.strftime("%Y-%m-%d %H:%M:%S UTC")) { (text) } }
}

/// With commas between the thousands.
pub fn number(count: impl Display) -> String {
    let digits = count.to_string();
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// Leaves out the parameters that are empty.
pub fn url(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish()
    {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn runs_of(workspace: &Workspace) -> String {
    url("/runs", &[("workspace", &workspace.to_string())])
}

pub fn page_of(workspace: &Workspace) -> String {
    let [organization, name] = [workspace.organization().as_str(), workspace.name()]
        .map(|it| utf8_percent_encode(it, RESERVED));
    format!("/workspaces/{organization}/{name}")
}

/// Plain text unless the URL is a web address.
pub fn outside_link(url: Option<&str>, text: impl Display) -> Markup {
    let url = url
        .and_then(|it| it.parse::<Url>().ok())
        .filter(|it| matches!(it.scheme(), "https" | "http"));
    html! {
        @match url {
            Some(url) => a.outside href=(url) title=[url.host_str()] target="_blank" rel="noopener noreferrer" { (text) },
            None => (text),
        }
    }
}

/// A sentence, with what is between backticks as code.
pub fn prose(text: &str) -> Markup {
    with_code(&sentence(text))
}

pub fn with_code(text: &str) -> Markup {
    html! { @for (index, piece) in text.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

/// The page of a run or a rollout.
pub fn page_of_id(id: &str) -> Option<String> {
    let run = id.parse::<RunId>().ok().filter(|_| id.starts_with("run-"));
    let rollout = id.parse::<RolloutId>().ok();
    (run.map(|id| format!("/runs/{id}"))).or(rollout.map(|id| format!("/rollouts/{id}")))
}

/// For a list that is searched in memory.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    pub q: String,
}

impl Search {
    pub fn finds(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        words_of(&self.q.to_lowercase())
            .iter()
            .all(|word| text.contains(word))
    }

    pub fn form(&self, path: &str, more: Markup) -> Markup {
        html! {
            form.filter action=(path) role="search" {
                input #search type="search" name="q" value=(self.q) aria-label="Search" placeholder="Search  ( / )";
                (more)
                button { "Filter" }
            }
        }
    }
}

pub fn choice<T: Display + PartialEq>(
    name: &str,
    label: &str,
    options: &[T],
    chosen: Option<T>,
) -> Markup {
    html! {
        select name=(name) aria-label=(label) {
            option value="" { "Any " (label.to_lowercase()) }
            @for option in options { option value=(option) selected[chosen.as_ref() == Some(option)] { (words(option)) } }
        }
    }
}

/// For a parameter of a link; empty for none.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

/// Unless the message names them already, as in "apply by ci".
fn author(run: &Run) -> Option<&String> {
    let message = run.written_message().unwrap_or_default();
    (run.created_by.as_ref()).filter(|name| !message.ends_with(&format!(" by {name}")))
}

pub fn run_rows(runs: &[Run]) -> Markup {
    html! {
        ul.rows {
            @for run in runs {
                li { a.row href={ "/runs/" (run.id) } {
                    strong { (run.workspace) }
                    span.what { bdi { (headline(run.written_message().unwrap_or_default(), 120)) } @if let Some(name) = author(run) { " · " bdi { (name) } } (super::approvals::approvers(run)) }
                    span.badges { (badges(run)) }
                    (ago(run.updated_at))
                } }
            }
        }
    }
}

/// A card that the script keeps current.
pub fn panel(id: &str, heading: Markup, content: Markup) -> Markup {
    html! { section.card id=(id) data-live { h2 { (heading) } (content) } }
}

pub fn nothing(text: &str) -> Markup {
    html! { p.nothing { (with_code(text)) } }
}

/// A form with one button, which posts `action` to the page's own path.
pub fn button(visitor: &Visitor, path: &str, action: &str, label: &str, more: Markup) -> Markup {
    html! { form method="post" action=(path) { (visitor.form_key()) (more) button name="action" value=(action) { (label) } } }
}

/// A button that opens a form, so that nothing weighty takes just one click.
pub struct Question<'a> {
    pub action: &'a str,
    pub label: &'a str,
    pub tone: Tone,
    pub warning: String,
    pub fields: Markup,
}

impl Question<'_> {
    pub fn ask(self, visitor: &Visitor, path: &str) -> Markup {
        html! {
            details.ask-first name="question" {
                summary.button.(self.tone) { (self.label) }
                form.card method="post" action=(path) {
                    (visitor.form_key())
                    p { (self.warning) }
                    (self.fields)
                    button.(self.tone) name="action" value=(self.action) { "Yes, " (self.label.to_lowercase()) }
                }
            }
        }
    }
}

/// It has the text of a form that was just refused.
pub fn comment_field(visitor: &Visitor, is_required: bool) -> Markup {
    html! {
        label {
            @if is_required { "Reason" } @else { "Comment (optional)" }
            input name="comment" value=[visitor.typed_into("comment")] maxlength=(MAX_COMMENT_LENGTH) required[is_required];
        }
    }
}

/// In the place of buttons that the visitor cannot have.
pub fn reason(what: &str, why: impl Display) -> Markup {
    html! { p.quiet.reason { (prose(&format!("you cannot {what}: {why}"))) } }
}

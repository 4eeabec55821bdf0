//! The audit log.

use axum::extract::State;
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    frame::{Answer, Page, Shown, Tab},
    parts::{Tone, badge, choice, nothing, page_of_id, prose, text, url},
    runs::patterns_in,
    session::Visitor,
};
use crate::{
    api::{AuditAction, AuditEntry, AuditQuery, AuditResult, Cursor, Several, WorkspacePattern},
    domain::access::rights::ReadAudit,
    http::{App, extract::Query},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    person: String,
    workspace: String,
    subject: String,
    action: Option<AuditAction>,
    /// Both days count, in UTC.
    since: Option<Date>,
    until: Option<Date>,
    cursor: Option<Cursor>,
}

impl View {
    fn query(&self, workspaces: Vec<WorkspacePattern>) -> AuditQuery {
        let start = |day: Date| {
            day.to_zoned_datetime(TimeZone::UTC)
                .ok()
                .map(|it| it.timestamp())
        };
        AuditQuery {
            person: self.person.trim().parse().ok(),
            subject: self.subject.trim().parse().ok(),
            workspace: Several(workspaces),
            action: Several(Vec::from_iter(self.action)),
            since: self.since.and_then(start),
            until: self.until.and_then(|it| start(it.saturating_add(1.day()))),
            cursor: self.cursor,
            ..AuditQuery::default()
        }
    }

    fn link(&self, cursor: Option<Cursor>) -> String {
        let [action, since, until, cursor] = [
            text(self.action),
            text(self.since),
            text(self.until),
            text(cursor),
        ];
        let parameters = [
            ("person", &self.person),
            ("workspace", &self.workspace),
            ("subject", &self.subject),
            ("action", &action),
            ("since", &since),
            ("until", &until),
            ("cursor", &cursor),
        ];
        url(
            "/audit",
            &parameters.map(|(name, value)| (name, value.as_str())),
        )
    }

    fn form(&self) -> Markup {
        html! {
            form.filter.narrow action="/audit" role="search" {
                input #search type="search" name="person" value=(self.person) aria-label="Person or token" placeholder="Person or token";
                input name="workspace" value=(self.workspace) aria-label="Workspaces" placeholder="Workspaces";
                @if !self.subject.is_empty() { input name="subject" value=(self.subject) aria-label="Subject"; }
                (choice("action", "Action", AuditAction::VARIANTS, self.action))
                label { "From " input type="date" name="since" value=[self.since]; }
                label { "To " input type="date" name="until" value=[self.until]; }
                button { "Filter" }
            }
        }
    }
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    let found = app
        .services
        .audit
        .list(
            &visitor.permit(ReadAudit)?,
            view.query(patterns_in(&app, &visitor, &view.workspace).await?),
        )
        .await?;
    let content = html! {
        div.title { h1 { "Audit log" } (view.form()) }
        section.card #entries data-live aria-label="Entries" {
            @if found.entries.is_empty() { (nothing("No entry matches.")) }
            @else { ul.rows.audit { @for it in &found.entries { (row(it)) } } }
            @if found.next.is_some() { a.more href=(view.link(found.next)) { "Older entries" } }
        }
    };
    Page::new("Audit log", Tab::Audit, view.link(view.cursor)).show(&visitor, content)
}

fn row(it: &AuditEntry) -> Markup {
    let tone = match (it.result, it.action) {
        (AuditResult::Failed, _) | (_, AuditAction::BreakGlass | AuditAction::Bypass) => Tone::Bad,
        (AuditResult::Refused, _) => Tone::Ask,
        (AuditResult::Ok, _) => Tone::Idle,
    };
    html! {
        li.row {
            strong {
                bdi { (it.who()) }
                @if let Some(workspace) = &it.workspace { " · " (workspace) }
                @if let Some(subject) = &it.subject {
                    " · " @match page_of_id(subject).filter(|_| it.result == AuditResult::Ok || it.workspace.is_some()) {
                        Some(page) => a href=(page) { (subject) },
                        None => bdi { (subject) },
                    }
                }
            }
            div.what {
                @if let Some(how) = it.how() { (prose(&how)) " " }
                @if let Some(detail) = &it.detail { bdi { (prose(detail)) } }
                @if let Some(comment) = &it.comment { blockquote.text { (comment) } }
            }
            span.badges { (badge(tone, it.action)) @if it.result != AuditResult::Ok { (badge(tone, it.result)) } }
            time datetime=(format!("{:.0}", it.at)) { (it.at.strftime("%Y-%m-%d %H:%M:%S UTC")) }
        }
    }
}

//! Rules, and what each has done.

use axum::extract::State;
use maud::{Markup, html};

use super::{
    frame::{Answer, Page, Tab, sentence},
    parts::{Tone, ago, badge, nothing, number, page_of, panel},
    session::Visitor,
};
use crate::{
    api::{Firing, Rule},
    domain::access::rights::ReadAll,
    http::App,
};

pub async fn page(State(app): State<App>, visitor: Visitor) -> Answer {
    let rules = app
        .services
        .rules
        .list(&visitor.permit(ReadAll)?)
        .await?
        .rules;
    let content = html! {
        div.title { h1 { "Rules" } }
        @if rules.is_empty() {
            section.card aria-label="Rules" {
                p.nothing { "A rule confirms, discards or starts runs, on an event or on a schedule. Add one under " code { "[[rules]]" } " in the settings, and reload." }
            }
        }
        @for rule in &rules { (card(rule)) }
    };
    Page::new("Rules", Tab::Rules, "/rules").show(&visitor, content)
}

fn card(rule: &Rule) -> Markup {
    let heading = html! { (rule.name) @if rule.dry_run { " " (badge(Tone::Idle, "dry run")) } };
    let content = html! {
        p { (sentence(&rule.summary)) }
        p {
            @match rule.next_at {
                Some(next) => { "It fires next at " time datetime=(format!("{next:.0}")) { (next.strftime("%Y-%m-%d %H:%M UTC")) } ". " }
                None => "It waits for an event. ",
            }
            @if rule.pending > 0 { (number(rule.pending)) " waiting for their time. " }
            (number(rule.last_hour)) " in the last hour, of at most " (number(rule.max_per_hour)) "."
        }
        @if rule.recent.is_empty() { (nothing("It has done nothing yet.")) }
        ul.rows { @for firing in &rule.recent { li { (row(firing)) } } }
    };
    panel(&format!("rule-{}", rule.name), heading, content)
}

fn row(it: &Firing) -> Markup {
    let tone = match (it.refused, it.dry_run) {
        (true, _) => Tone::Bad,
        (false, true) => Tone::Idle,
        (false, false) => Tone::Good,
    };
    let link = match (&it.rollout, &it.run) {
        (Some(rollout), _) => Some(format!("/rollouts/{rollout}")),
        (None, Some(run)) if it.operation.is_none() => Some(format!("/runs/{run}")),
        _ => it.workspace.as_ref().map(page_of),
    };
    html! {
        a.row href=[link] {
            strong { @match &it.workspace { Some(workspace) => (workspace), None => (it.action) } }
            span.what.whole { bdi { (it.detail) } " · " (it.cause) }
            span.badges { (badge(tone, it.result())) }
            (ago(it.at))
        }
    }
}

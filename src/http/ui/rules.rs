//! Rules, and what each has done.

use axum::extract::State;
use maud::{Markup, html};

use super::{
    frame::{Answer, Page, Shown, Tab},
    parts::{Search, Tone, ago, badge, nothing, number, page_of, panel, url, with_code, words},
    session::Visitor,
};
use crate::{
    api::{Firing, Rule, RuleName},
    domain::access::rights::ReadAll,
    http::{
        App,
        extract::{Id, Query},
    },
};

pub async fn list(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(search)): Shown<Query<Search>>,
) -> Answer {
    let rules = app
        .services
        .rules
        .list(&visitor.permit(ReadAll)?)
        .await?
        .rules;
    let found = Vec::from_iter(
        rules
            .iter()
            .filter(|it| search.finds(&format!("{} {}", it.name, it.summary))),
    );
    let content = html! {
        div.title { h1 { "Rules" } @if !rules.is_empty() { (search.form("/rules", html! {})) } }
        section.card #rules data-live aria-label="Rules" {
            @if rules.is_empty() {
                p.nothing { "A rule confirms, discards or starts runs, on an event or on a schedule. Add one under " code { "[[rules]]" } " in the settings, and reload." }
            } @else if found.is_empty() { (nothing("No rule matches.")) }
            ul.rows {
                @for rule in found {
                    li { a.row href={ "/rules/" (rule.name) } {
                        strong { (rule.name) }
                        span.what.whole { (words(rule.action)) ", next " (next(rule)) }
                        span.badges {
                            @match rule.recent.first() {
                                Some(last) => (result(last)),
                                None if rule.dry_run => (badge(Tone::Idle, "dry run")),
                                None => {}
                            }
                        }
                        @match rule.recent.first() { Some(last) => (ago(last.at)), None => span.aside { "not yet" } }
                    } }
                }
            }
        }
    };
    Page::new("Rules", Tab::Rules, url("/rules", &[("q", &search.q)])).show(&visitor, content)
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(name)): Shown<Id<RuleName>>,
) -> Answer {
    let permit = visitor.permit(ReadAll)?;
    let rule = app.services.rules.get(&permit, &name).await?;
    let settings = html! {
        dl {
            dt { "Does" } dd { code { (rule.summary) } }
            dt { "Fires next" } dd { (next(&rule)) }
            dt { "Pending" } dd { (number(rule.pending)) }
            dt { "Last hour" } dd { (number(rule.last_hour)) " of at most " (number(rule.max_per_hour)) " firings" }
        }
    };
    let firings = html! {
        @if rule.recent.is_empty() { (nothing("It has done nothing yet.")) }
        ul.rows { @for firing in &rule.recent { li { (row(firing)) } } }
    };
    let content = html! {
        div.title { h1 { (name) } @if rule.dry_run { (badge(Tone::Idle, "dry run")) } }
        div.stack {
            (panel("rule", html! { "Rule" }, settings))
            (panel("firings", html! { "Recent firings" }, firings))
        }
    };
    Page::new(&name, Tab::Rules, format!("/rules/{name}")).show(&visitor, content)
}

fn next(rule: &Rule) -> Markup {
    html! {
        @match rule.next_at {
            Some(time) => time datetime=(format!("{time:.0}")) { (time.strftime("%Y-%m-%d %H:%M UTC")) },
            None => "on an event",
        }
    }
}

fn result(it: &Firing) -> Markup {
    let tone = match (it.refused, it.dry_run) {
        (true, _) => Tone::Bad,
        (false, true) => Tone::Idle,
        (false, false) => Tone::Good,
    };
    badge(tone, it.result())
}

fn row(it: &Firing) -> Markup {
    let link = match (&it.rollout, &it.run) {
        (Some(rollout), _) => Some(format!("/rollouts/{rollout}")),
        (None, Some(run)) if it.operation.is_none() => Some(format!("/runs/{run}")),
        _ => it.workspace.as_ref().map(page_of),
    };
    html! {
        a.row href=[link] {
            strong { @match &it.workspace { Some(workspace) => (workspace), None => (it.action) } }
            span.what.whole { bdi { (with_code(&it.detail)) } " · " (it.cause) }
            span.badges { (result(it)) }
            (ago(it.at))
        }
    }
}

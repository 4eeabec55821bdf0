//! Sinks, their attempts and their dead letters.

use std::time::Duration;

use axum::extract::State;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    frame::{Answer, Page, Shown, Tab},
    notice::Outcome,
    parts::{
        Question, Search, Tone, ago, badge, button, length, nothing, number, page_of_id, panel,
        prose, reason, text, url,
    },
    session::{Posted, Visitor},
};
use crate::{
    api::{AttemptResult, Cursor, DeadLettersQuery, Letters, Sink, SinkName, SinkState},
    domain::{
        access::{
            authorize,
            rights::{Administer, ReadAll},
        },
        time::TimeExt,
    },
    http::{
        App,
        extract::{Id, Query},
    },
};

/// An attempt is no event, so only asking again shows it.
const REST_SECONDS: u32 = 3;
const MAX_DEAD_LETTERS: u32 = 50;

#[derive(Deserialize)]
pub struct Click {
    action: Verb,
    sequence: Option<Cursor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Pause,
    Resume,
    Test,
    Redrive,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    cursor: Option<Cursor>,
}

pub async fn list(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(search)): Shown<Query<Search>>,
) -> Answer {
    let sinks = app
        .services
        .delivery
        .list(&visitor.permit(ReadAll)?)
        .await?
        .sinks;
    let found = Vec::from_iter(sinks.iter().filter(|it| {
        search.finds(&format!(
            "{} {} {} {}",
            it.name, it.kind, it.target, it.state
        ))
    }));
    let content = html! {
        div.title { h1 { "Sinks" } @if !sinks.is_empty() { (search.form("/sinks", html! {})) } }
        section.card #sinks data-live aria-label="Sinks" {
            @if sinks.is_empty() {
                p.nothing { "A sink sends events to a webhook, NATS, Teams, Slack, PagerDuty or OpenTelemetry. Add one under " code { "[[sinks]]" } " in the settings, and reload." }
            } @else if found.is_empty() { (nothing("No sink matches.")) }
            ul.rows {
                @for it in found {
                    li { a.row href={ "/sinks/" (it.name) } {
                        strong { (it.name) }
                        span.what { (it.kind) " · " (it.target) }
                        span.badges { (standing(it)) }
                        span.aside { @if it.lag > 0 { (number(it.lag)) " to deliver" } @else { "up to date" } }
                    } }
                }
            }
        }
    };
    Page {
        rest_seconds: REST_SECONDS,
        ..Page::new("Sinks", Tab::Sinks, url("/sinks", &[("q", &search.q)]))
    }
    .show(&visitor, content)
}

pub async fn act(
    State(app): State<App>,
    Shown(Id(name)): Shown<Id<SinkName>>,
    Posted(visitor, click): Posted<Click>,
) -> Answer {
    let (delivery, letters) = (
        &app.services.delivery,
        Letters {
            sequences: click.sequence.map(|it| vec![it]),
        },
    );
    let done = match (visitor.permit(Administer), click.action) {
        (Err(denied), _) => Err(denied),
        (Ok(permit), Verb::Pause) => delivery.pause(&permit, &name).await.map(drop),
        (Ok(permit), Verb::Resume) => delivery.resume(&permit, &name).await.map(drop),
        (Ok(permit), Verb::Test) => delivery.test(&permit, &name).await.map(drop),
        (Ok(permit), Verb::Redrive) => delivery.redrive(&permit, &name, letters).await.map(drop),
    };
    let sink = delivery.sink(&visitor.permit(ReadAll)?, &name).await?;
    Ok(Outcome::of(done, None).redirect(
        &visitor,
        &format!("/sinks/{name}"),
        sink.state.to_string(),
    ))
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(name)): Shown<Id<SinkName>>,
    Shown(Query(View { cursor })): Shown<Query<View>>,
) -> Answer {
    let (name, visitor) = (&name, &visitor);
    let (it, path) = (
        app.services
            .delivery
            .sink(&visitor.permit(ReadAll)?, name)
            .await?,
        format!("/sinks/{name}"),
    );
    let query = DeadLettersQuery {
        limit: Some(MAX_DEAD_LETTERS),
        cursor,
    };
    let dead = app
        .services
        .delivery
        .dead_letters(&visitor.permit(ReadAll)?, name, query)
        .await?;
    let steer = |action, label, more| html! { @if visitor.principal.may(Administer) { (button(visitor, &path, action, label, more)) } };
    let ask = |action, label, warning: &str| {
        let question = Question {
            action,
            label,
            tone: Tone::Idle,
            warning: warning.to_owned(),
            fields: html! {},
        };
        html! { @if visitor.principal.may(Administer) { (question.ask(visitor, &path)) } }
    };
    let link = |cursor: Option<Cursor>| url(&path, &[("cursor", &text(cursor))]);
    let letters = html! {
        @if dead.dead_letters.is_empty() { (nothing("No event has run out of retries.")) }
        ul.rows {
            @for letter in &dead.dead_letters {
                li.row {
                    strong { (letter.event.kind) }
                    span.what.whole { (subject(&letter.event.subject)) " · " (letter.answer.as_deref().unwrap_or_default()) }
                    span.badges { (steer("redrive", "Redrive", html! { input type="hidden" name="sequence" value=(letter.event.sequence); })) }
                    (ago(letter.event.time))
                }
            }
        }
        @if dead.next.is_some() { a.more href={ (link(dead.next)) "#dead" } { "Later dead letters" } }
        @if cursor.is_some() { a.more href={ (path) "#dead" } { "Back to the oldest" } }
    };
    let content = html! {
        div.title #title data-live {
            div { p.quiet { (it.kind) " · " (it.target) } h1 { (it.name) } }
            span.badges { (standing(&it)) }
        }
        div #why data-live {
            @if let Some(why) = &it.paused_because { p.notice.ask { (prose(&format!("paused, because {why}"))) } }
            @else if it.state == SinkState::Down { p.notice.bad { "It gets one event at a time until it takes one. Nothing is lost meanwhile." } }
            @if let Some(failure) = it.failure() {
                div.notice.bad {
                    p { "The last try failed: " bdi { (failure.answer) } }
                    @if let Some(time) = it.next_try_at { p { "The next is at " (time.strftime("%H:%M:%S UTC")) ", in " (length(time.elapsed_since(Timestamp::now()))) "." } }
                }
            }
        }
        div.actions #actions data-live {
            (steer("test", "Send a test", html! {}))
            @if it.state == SinkState::Paused { (steer("resume", "Resume now", html! {})) }
            @else if it.state == SinkState::Down || it.next_try_at.is_some() { (steer("resume", "Retry now", html! {})) }
            @if it.state != SinkState::Paused { (ask("pause", "Pause", "It gets nothing until it is resumed. Nothing is lost.")) }
            @if it.dead_letters > 0 { (ask("redrive", "Redrive all", "Every dead letter is sent again.")) }
            @if let Err(denied) = authorize(&visitor.principal, Administer) { (reason("test, pause or retry it", denied)) }
        }
        (tiles(&it))
        div.columns.even {
            (panel("attempts", html! { "Recent attempts" }, attempts(&it)))
            (panel("dead", html! { "Dead letters" }, letters))
        }
    };
    Page {
        rest_seconds: REST_SECONDS,
        stamp: it.state.to_string(),
        ..Page::new(name, Tab::Sinks, link(cursor))
    }
    .show(visitor, content)
}

fn subject(id: &str) -> Markup {
    html! { @match page_of_id(id) { Some(page) => a href=(page) { (id) }, None => bdi { (id) } } }
}

fn standing(it: &Sink) -> Markup {
    let is_failing = it.failure().is_some();
    let tone = match it.state {
        SinkState::Active => Tone::Good,
        SinkState::Down => Tone::Bad,
        SinkState::Paused => Tone::Ask,
    };
    html! { @if it.dead_letters > 0 { (badge(Tone::Bad, format!("{} dead", number(it.dead_letters)))) } @if is_failing && it.state == SinkState::Active { (badge(Tone::Ask, "failing")) } @else { (badge(tone, it.state)) } }
}

fn tiles(it: &Sink) -> Markup {
    let behind = length(Duration::from_secs(it.lag_seconds as u64));
    html! {
        div.tiles #tiles data-live {
            div.card.(if it.lag > 0 { Tone::Busy } else { Tone::Idle }) { strong { (number(it.lag)) } "to deliver" }
            div.card.(if it.lag > 0 { Tone::Busy } else { Tone::Idle }) { strong { (behind) } "behind" }
            div.card.good { strong { (number(it.delivered)) } "delivered" }
            div.card.(if it.dead_letters > 0 { Tone::Bad } else { Tone::Idle }) { strong { (number(it.dead_letters)) } "dead" }
        }
    }
}

fn attempts(it: &Sink) -> Markup {
    html! {
        @if it.attempts.is_empty() { (nothing("Nothing has been sent yet.")) }
        ul.rows {
            @for attempt in &it.attempts {
                li.row {
                    strong { (attempt.kind) }
                    span.what.whole { (subject(&attempt.subject)) " · try " (attempt.number) " · " (attempt.milliseconds) " ms · " (attempt.answer) }
                    span.badges { (badge(if attempt.result == AttemptResult::Delivered { Tone::Good } else { Tone::Bad }, attempt.result)) }
                    (ago(attempt.at))
                }
            }
        }
    }
}

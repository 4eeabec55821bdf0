//! Sinks, their attempts and their dead letters.

use std::time::Duration;

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    frame::{Answer, Page, Shown, Tab, sentence},
    parts::{Question, Tone, ago, badge, button, length, nothing, number, panel},
    session::{Posted, Visitor},
};
use crate::{
    api::{AttemptResult, Cursor, DeadLettersQuery, Letters, Sink, SinkName, SinkState},
    domain::access::rights::{Administer, ReadAll},
    http::{App, extract::Id, problem::Failure},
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

pub async fn list(State(app): State<App>, visitor: Visitor) -> Answer {
    let sinks = app
        .services
        .delivery
        .list(&visitor.permit(ReadAll)?)
        .await?
        .sinks;
    let content = html! {
        div.title { h1 { "Sinks" } }
        section.card #sinks data-live aria-label="Sinks" {
            @if sinks.is_empty() {
                p.nothing { "A sink sends events to a webhook, NATS, Teams, Slack, PagerDuty or OpenTelemetry. Add one under " code { "[[sinks]]" } " in the settings, and reload." }
            }
            ul.rows {
                @for it in &sinks {
                    li { a.row href={ "/sinks/" (it.name) } {
                        strong { (it.name) }
                        span.what { (it.kind) " · " (it.target) }
                        span.badges { (standing(it)) }
                        span.aside { @if it.lag > 0 { (number(it.lag)) " owed" } @else { "up to date" } }
                    } }
                }
            }
        }
    };
    Page {
        rest_seconds: REST_SECONDS,
        ..Page::new("Sinks", Tab::Sinks, "/sinks")
    }
    .show(&visitor, content)
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(name)): Shown<Id<SinkName>>,
) -> Answer {
    show(&app, &visitor, &name, None).await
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
    match done {
        Ok(()) => Ok(Redirect::to(&format!("/sinks/{name}")).into_response()),
        Err(error) => show(&app, &visitor, &name, Some(error.into())).await,
    }
}

async fn show(app: &App, visitor: &Visitor, name: &SinkName, failure: Option<Failure>) -> Answer {
    let (it, path) = (
        app.services
            .delivery
            .sink(&visitor.permit(ReadAll)?, name)
            .await?,
        format!("/sinks/{name}"),
    );
    let query = DeadLettersQuery {
        limit: Some(MAX_DEAD_LETTERS),
        cursor: None,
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
    let letters = html! {
        @if dead.dead_letters.is_empty() { (nothing("No event has run out of retries.")) }
        ul.rows {
            @for letter in &dead.dead_letters {
                li.row {
                    strong { (letter.event.kind) }
                    span.what { (letter.event.subject) " · " (letter.answer.as_deref().unwrap_or_default()) }
                    span.badges { (steer("redrive", "Redrive", html! { input type="hidden" name="sequence" value=(letter.event.sequence); })) }
                    (ago(letter.event.time))
                }
            }
        }
        @if dead.next.is_some() { p.more { "These are the oldest " (MAX_DEAD_LETTERS) "." } }
    };
    let content = html! {
        div.title #title data-live {
            div { p.quiet { (it.kind) " · " (it.target) } h1 { (it.name) } }
            span.badges { (standing(&it)) }
        }
        div #why data-live {
            @if let Some(why) = &it.paused_because { p.notice.ask { (sentence(&format!("paused, because {why}"))) } }
            @else if it.state == SinkState::Down { p.notice.bad { "It gets one event at a time until it takes one. Nothing is lost meanwhile." } }
        }
        div.actions #actions data-live {
            (steer("test", "Send a test", html! {}))
            @if it.state != SinkState::Active { (steer("resume", "Resume now", html! {})) }
            @if it.state != SinkState::Paused { (ask("pause", "Pause", "It gets nothing until it is resumed. Nothing is lost.")) }
            @if it.dead_letters > 0 { (ask("redrive", "Redrive all", "Every dead letter is sent again.")) }
        }
        (tiles(&it))
        div.columns.even {
            (panel("attempts", html! { "Recent attempts" }, attempts(&it)))
            (panel("dead", html! { "Dead letters" }, letters))
        }
    };
    Page {
        rest_seconds: REST_SECONDS,
        failure,
        ..Page::new(name, Tab::Sinks, &path)
    }
    .show(visitor, content)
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
            div.card.(if it.lag > 0 { Tone::Busy } else { Tone::Idle }) { strong { (number(it.lag)) } "owed" }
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
                    span.what title=(attempt.answer) { "Try " (attempt.number) " · " (attempt.milliseconds) " ms · " (attempt.answer) }
                    span.badges { (badge(if attempt.result == AttemptResult::Delivered { Tone::Good } else { Tone::Bad }, attempt.result)) }
                    (ago(attempt.at))
                }
            }
        }
    }
}

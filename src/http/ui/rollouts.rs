//! Rollouts.

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    charts::percent,
    frame::{Answer, Page, Shown, Tab},
    graph::{graph, tone_of},
    parts::{Question, Tone, ago, badge, comment_field, panel, runs_of, url},
    session::{Posted, Visitor},
};
use crate::{
    api::{self, Kind, PageStart, Resume, Rollout, RolloutId, RolloutsQuery, StepState},
    domain::access::rights::{Operate, Read},
    http::{
        App,
        extract::{Id, Query},
        problem::Failure,
    },
    runtime::IdempotencyKey,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    cursor: Option<PageStart>,
}

#[derive(Deserialize)]
pub struct Click {
    action: Verb,
    comment: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Cancel,
    Resume,
}

pub async fn list(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(View { cursor })): Shown<Query<View>>,
) -> Answer {
    let link = |cursor: Option<&PageStart>| {
        url(
            "/rollouts",
            &[(
                "cursor",
                &cursor.map(ToString::to_string).unwrap_or_default(),
            )],
        )
    };
    let source = link(cursor.as_ref());
    let page = app
        .services
        .rollouts
        .list(
            &visitor.permit(Read)?,
            RolloutsQuery {
                limit: Some(20),
                cursor,
            },
        )
        .await?;
    let content = html! {
        div.title { h1 { "Rollouts" } }
        section.card #rollouts data-live aria-label="Rollouts" {
            @if page.rollouts.is_empty() {
                p.nothing { "A rollout applies many workspaces in dependency order. Start one with " code { "runbell rollout apply FILE" } "." }
            }
            ul.rows {
                @for it in &page.rollouts {
                    li { a.row href={ "/rollouts/" (it.id) } {
                        strong { (name(it)) }
                        span.what { (counts(it)) " · " (it.created_by) }
                        span.badges { (standing(it)) }
                        (ago(it.created_at))
                    } }
                }
            }
            @if page.next.is_some() { a.more href=(link(page.next.as_ref())) { "Older rollouts" } }
        }
    };
    Page::new("Rollouts", Tab::Rollouts, source).show(&visitor, content)
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(id)): Shown<Id<RolloutId>>,
) -> Answer {
    show(&app, &visitor, &id, None).await
}

pub async fn act(
    State(app): State<App>,
    Shown(Id(id)): Shown<Id<RolloutId>>,
    Posted(visitor, click): Posted<Click>,
) -> Answer {
    let (rollouts, comment) = (&app.services.rollouts, click.comment);
    let done = match (visitor.permit(Operate), click.action) {
        (Err(denied), _) => Err(denied),
        (Ok(permit), Verb::Cancel) => rollouts.cancel(&permit, &id, comment.into()).await,
        (Ok(permit), Verb::Resume) => {
            rollouts
                .resume(&permit, &id, Resume::default(), &IdempotencyKey(None))
                .await
        }
    };
    match done {
        Ok(_) => Ok(Redirect::to(&format!("/rollouts/{id}")).into_response()),
        Err(error) => show(&app, &visitor, &id, Some(error.into())).await,
    }
}

async fn show(app: &App, visitor: &Visitor, id: &RolloutId, failure: Option<Failure>) -> Answer {
    let (it, path) = (
        app.services
            .rollouts
            .get(&visitor.permit(Read)?, id)
            .await?,
        format!("/rollouts/{id}"),
    );
    let cancel = Question {
        action: "cancel",
        label: "Cancel the rollout",
        tone: Tone::Idle,
        warning:
            "No more steps start, and those in flight are canceled. An apply may stop half done."
                .to_owned(),
        fields: comment_field(false),
    };
    let resume = Question {
        action: "resume",
        label: "Resume",
        tone: if it.kind == Kind::Destroy {
            Tone::Bad
        } else {
            Tone::Good
        },
        warning: format!(
            "This will {} the workspaces whose steps failed, were canceled or were skipped.",
            it.kind
        ),
        fields: html! {},
    };
    let notable = Vec::from_iter(it.steps.iter().filter(|step| match step.state {
        StepState::Pending => step.detail.is_some(),
        state => !matches!(state, StepState::Succeeded | StepState::Skipped),
    }));
    let content = html! {
        div.title #title data-live {
            div { p.quiet { (it.id) " · started " (ago(it.created_at)) " by " (it.created_by) } h1 { (name(&it)) } }
            span.badges { (standing(&it)) }
        }
        div.actions #actions data-live {
            @if visitor.principal.may(Operate) {
                @if it.counts.keys().any(|state| state.did_not_succeed()) { (resume.ask(visitor, &path)) }
                @if !it.is_final { (cancel.ask(visitor, &path)) }
            }
        }
        div.stack {
            (panel("graph", html! { "Steps" span.count { (counts(&it)) } }, html! { (progress(&it)) (graph(&it)) }))
            div #notable data-live {
                @if !notable.is_empty() {
                    section.card { h2 { "In flight or stopped" } ul.rows {
                        @for step in notable {
                            li { a.row href=(step.run.as_ref().map_or_else(|| runs_of(&step.workspace), |run| format!("/runs/{run}"))) {
                                strong { (step.workspace) }
                                span.what { (step.detail.as_deref().unwrap_or_default()) }
                                span.badges { (badge(tone_of(step.state), step.state)) }
                            } }
                        }
                    } }
                }
            }
        }
    };
    // A step moves a moment after its operation's event.
    let rest_seconds = if it.is_final { 60 } else { 3 };
    Page {
        rest_seconds,
        failure,
        ..Page::new(name(&it), Tab::Rollouts, path)
    }
    .show(visitor, content)
}

fn name(it: &Rollout) -> String {
    let verb = match it.kind {
        Kind::Apply => "Apply",
        Kind::Destroy => "Destroy",
        Kind::Plan => "Plan",
        Kind::Refresh => "Refresh",
    };
    match it.counts.values().sum() {
        1_usize => format!("{verb} 1 workspace"),
        many => format!("{verb} {many} workspaces"),
    }
}

fn counts(it: &Rollout) -> String {
    Vec::from_iter(
        it.counts
            .iter()
            .rev()
            .map(|(state, count)| format!("{count} {state}")),
    )
    .join(", ")
}

fn standing(it: &Rollout) -> Markup {
    let tone = match it.state {
        api::State::Pending | api::State::Running => Tone::Busy,
        api::State::Waiting => Tone::Ask,
        api::State::Succeeded => Tone::Good,
        api::State::Failed => Tone::Bad,
        api::State::Canceled => Tone::Idle,
    };
    badge(tone, it.state)
}

fn progress(it: &Rollout) -> Markup {
    let started = it
        .counts
        .iter()
        .rev()
        .filter(|(state, _)| **state != StepState::Pending);
    let shares = started.scan(0.0, |left, (state, count)| {
        let width = *count as f64 * 100.0 / it.steps.len() as f64;
        Some((
            tone_of(*state),
            std::mem::replace(left, *left + width),
            width,
        ))
    });
    html! { svg.progress aria-hidden="true" { @for (tone, x, width) in shares { rect.(tone) x=(percent(x)) width=(percent(width)) height="100%" {} } } }
}

//! The first page: what waits for the visitor, and then what waits for others, is stuck or has failed.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    approvals::freeze_notices,
    charts::{Bars, chart},
    frame::{Answer, Page, Shown, Tab},
    parts::{Tone, ago, nothing, number, page_of, panel, run_rows},
    rollouts,
    run_actions::{Standing, awaited_action},
    runs::Filter,
    session::Visitor,
};
use crate::{
    api::{self, HoldReason, Listed, Overview, Rollout, RolloutsQuery, Run, Several},
    domain::access::{
        Scope,
        rights::{Operate, Read},
    },
    domain::overview::Window,
    http::{App, extract::Query},
    runtime,
    services::overview::Activity,
};

const FEW: usize = 10;
const MANY: usize = 200;
/// Of the runs that have waited longest, so many are checked for whether the visitor can decide.
const MAX_SORTED: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    window: Window,
    all: bool,
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(filter)): Shown<Query<Filter>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    if let Some(redirect) = filter.pasted(&app, &visitor).await {
        return Ok(redirect);
    }
    let limit = if view.all { MANY } else { FEW };
    let (overview, permit, question) = (
        &app.services.overview,
        visitor.permit(Read)?,
        filter.question(&app, &visitor).await?,
    );
    let it = overview
        .attention(&permit, &question, limit, MAX_SORTED)
        .await?;
    let activity = overview.activity(&permit, &question, view.window).await?;
    let link = |window: Window, all: bool| {
        let window = if window == Window::default() {
            String::new()
        } else {
            window.to_string()
        };
        filter.url(
            "/",
            &[("window", &window), ("all", if all { "true" } else { "" })],
        )
    };
    let (yours, others) = sort_out(&app, &visitor, &it.waiting, limit).await?;
    let held = held_rollouts(&app, &visitor).await?;
    let for_you = yours.total + held.len();
    let more = match view.all {
        false => More::Here(link(view.window, true)),
        true => More::Elsewhere(filter.url("/runs", &[])),
    };
    let runs = |id, title, runs: &Listed<Run>, empty| {
        list(id, title, runs, run_rows(&runs.items), empty, &more)
    };
    let content = html! {
        div.title {
            h1 { "Overview" }
            (filter.form("/", html! { input type="hidden" name="window" value=(view.window); }))
        }
        div #welcome data-live { @if activity.is_new { (welcome()) } }
        div #freezes data-live { (freeze_notices(&app, &visitor).await?) }
        div.lead {
            (panel("yours", html! { "Waiting for you" @if for_you > 0 { span.count { (number(for_you)) } } }, html! {
                @if for_you == 0 { (nothing("Nothing waits for your decision.")) }
                @if !held.is_empty() { (rollouts::rows(&held)) }
                @if yours.total > 0 { (run_rows(&yours.items)) }
                (more.link("yours", &yours))
            }))
        }
        (tiles(&it))
        div.columns {
            div.stack {
                (runs("waiting", "Waiting for others", &others, "Nothing waits for anybody else."))
                (runs("stuck", "Stuck", &it.stuck, "Every run is making progress."))
                (runs("failed", "Failed", &it.failed, "No workspace's latest run has failed."))
                (runs("at-work", "At work", &it.at_work, "No run is under way."))
            }
            div.stack {
                nav.switch aria-label="Period of the charts" {
                    @for window in Window::ALL {
                        a href=(link(window, view.all)) aria-current=[(window == view.window).then_some("true")] { (window) }
                    }
                }
                (charts(&activity, view.window))
                (list("drifted", "Drifted", &it.drifted, drift_rows(&it), "No drift has been reported.", &more))
            }
        }
    };
    let title = match for_you {
        0 => "Overview".to_owned(),
        waiting => format!("({waiting}) Overview"),
    };
    Page::new(title, Tab::Overview, link(view.window, view.all)).show(&visitor, content)
}

fn tiles(it: &Overview) -> Markup {
    let tiles = [
        ("yours", "waiting", it.waiting.total, Tone::Ask),
        ("stuck", "stuck", it.stuck.total, Tone::Bad),
        ("failed", "failed", it.failed.total, Tone::Bad),
        ("at-work", "at work", it.at_work.total, Tone::Busy),
        ("drifted", "drifted", it.drifted.total, Tone::Ask),
    ];
    html! {
        div.tiles #tiles data-live {
            @for (id, name, count, tone) in tiles {
                a.card.(if count > 0 { tone } else { Tone::Idle }) href={ "#" (id) } { strong { (number(count)) } (name) }
            }
        }
    }
}

/// Splits the waiting runs into those that the visitor can decide on, and the others.
async fn sort_out(
    app: &App,
    visitor: &Visitor,
    waiting: &Listed<Run>,
    limit: usize,
) -> runtime::Result<(Listed<Run>, Listed<Run>)> {
    let (mut yours, mut others) = (Vec::new(), Vec::new());
    for run in &waiting.items {
        let standing = Standing::of(app, visitor, run).await?;
        match standing.obstacle(awaited_action(run)) {
            None => yours.push(run),
            Some(_) => others.push(run),
        }
    }
    let listed = |total, runs: Vec<&Run>| Listed {
        items: runs.into_iter().take(limit).cloned().collect(),
        total,
    };
    let count = yours.len();
    Ok((
        listed(count, yours),
        listed(waiting.total.saturating_sub(count), others),
    ))
}

async fn held_rollouts(app: &App, visitor: &Visitor) -> runtime::Result<Vec<Rollout>> {
    if !visitor.principal.may(Operate) {
        return Ok(Vec::new());
    }
    let query = RolloutsQuery {
        state: Several(vec![api::State::Waiting]),
        ..RolloutsQuery::default()
    };
    let mut held = app
        .services
        .rollouts
        .list(&visitor.permit(Read)?, query)
        .await?
        .rollouts;
    held.retain(|it| match it.hold.as_ref().map(|hold| hold.reason) {
        Some(HoldReason::Approval) => visitor.principal.may(Scope::Approve),
        reason => reason == Some(HoldReason::Paused),
    });
    Ok(held)
}

/// Where the rest of a list is.
enum More {
    Here(String),
    Elsewhere(String),
}

impl More {
    fn link<T>(&self, id: &str, listed: &Listed<T>) -> Markup {
        let hidden = listed.total.saturating_sub(listed.items.len());
        html! {
            @if hidden > 0 {
                @match self {
                    Self::Here(url) => a.more href={ (url) "#" (id) } { (number(hidden)) " more" },
                    Self::Elsewhere(url) => a.more href=(url) { (number(hidden)) " more; page through them under Runs, or search" },
                }
            }
        }
    }
}

fn list<T>(
    id: &str,
    title: &str,
    listed: &Listed<T>,
    rows: Markup,
    empty: &str,
    more: &More,
) -> Markup {
    let content = html! {
        @if listed.total == 0 { (nothing(empty)) } @else { (rows) }
        (more.link(id, listed))
    };
    panel(
        id,
        html! { (title) @if listed.total > 0 { span.count { (number(listed.total)) } } },
        content,
    )
}

fn drift_rows(it: &Overview) -> Markup {
    html! {
        ul.rows {
            @for drift in &it.drifted.items {
                li { a.row href=(page_of(&drift.workspace)) {
                    strong { (drift.workspace) }
                    span.what { @match drift.resources { 0 => "Has drifted", 1 => "1 resource", many => { (number(many)) " resources" } } }
                    (ago(drift.found_at))
                } }
            }
        }
    }
}

fn charts(it: &Activity, window: Window) -> Markup {
    let outcomes = [
        ("applied", Tone::Good),
        ("plan finished", Tone::Busy),
        ("errored", Tone::Bad),
        ("stopped", Tone::Idle),
    ];
    let traffic = [("webhooks received", Tone::Busy), ("API calls", Tone::Ask)];
    html! {
        (panel("outcomes", html! { "Outcomes" }, chart(&it.outcomes, outcomes, Bars::Stacked, window)))
        (panel("traffic", html! { "Traffic with Terraform" }, chart(&it.traffic, traffic, Bars::SideBySide, window)))
    }
}

fn welcome() -> Markup {
    html! {
        section.card.welcome {
            h2 { "Connect your first workspace" }
            ol {
                li { "Set " code { "public_url" } " to an address at which Terraform can reach this service's " code { "/hooks" } "." }
                li { "With the service's settings, run " code { "runbell connect ORGANIZATION" } ", then " code { "runbell doctor" } "." }
                li { "Start a run. It appears here by itself." }
                li { "For the history, run " code { "runbell backfill ORGANIZATION" } "." }
            }
            p.quiet {
                "Or by hand: in a workspace's Settings → Notifications, add a webhook to " code { "/hooks/tfe" }
                " with the webhook secret as its token."
            }
        }
    }
}

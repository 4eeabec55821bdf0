//! The first page: what waits, what is stuck, what failed.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    approvals::freeze_notices,
    charts::{Bars, chart},
    frame::{Answer, Page, Shown, Tab},
    parts::{Tone, ago, nothing, number, page_of, panel, run_rows, url},
    runs::Filter,
    session::Visitor,
};
use crate::{
    api::{Listed, Overview, Run},
    domain::access::rights::Read,
    domain::overview::Window,
    http::{App, extract::Query},
    services::overview::Activity,
};

const FEW: usize = 10;
const MANY: usize = 200;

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
    if let Some(redirect) = filter.pasted_run(&app, &visitor).await {
        return Ok(redirect);
    }
    let limit = if view.all { MANY } else { FEW };
    let (overview, permit, question) = (
        &app.services.overview,
        visitor.permit(Read)?,
        filter.question(),
    );
    let it = overview.attention(&permit, &question, limit).await?;
    let activity = overview.activity(&permit, &question, view.window).await?;
    let link = |window: Window, all: bool| {
        let window = if window == Window::default() {
            String::new()
        } else {
            window.to_string()
        };
        url(
            "/",
            &[
                ("q", &filter.q),
                ("workspace", &filter.workspace),
                ("window", &window),
                ("all", if all { "true" } else { "" }),
            ],
        )
    };
    let more = (!view.all).then(|| link(view.window, true));
    let runs = |id, title, runs: &Listed<Run>, empty| {
        list(
            id,
            title,
            runs,
            run_rows(&runs.items),
            empty,
            more.as_deref(),
        )
    };
    let content = html! {
        div.title {
            h1 { "Overview" }
            (filter.form("/", html! { input type="hidden" name="window" value=(view.window); }))
        }
        div #welcome data-live { @if activity.is_new { (welcome()) } }
        div #freezes data-live { (freeze_notices(&app, &visitor).await?) }
        (tiles(&it))
        div.columns {
            div.stack {
                (runs("waiting", "Waiting for a person", &it.waiting, "Nothing waits for a decision."))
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
                (list("drifted", "Drifted", &it.drifted, drift_rows(&it), "No drift has been reported.", more.as_deref()))
            }
        }
    };
    let title = match it.waiting.total {
        0 => "Overview".to_owned(),
        waiting => format!("({waiting}) Overview"),
    };
    Page::new(title, Tab::Overview, link(view.window, view.all)).show(&visitor, content)
}

fn tiles(it: &Overview) -> Markup {
    let tiles = [
        ("waiting", "waiting", it.waiting.total, Tone::Ask),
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

fn list<T>(
    id: &str,
    title: &str,
    listed: &Listed<T>,
    rows: Markup,
    empty: &str,
    more: Option<&str>,
) -> Markup {
    let hidden = listed.total.saturating_sub(listed.items.len());
    let content = html! {
        @if listed.items.is_empty() { (nothing(empty)) } @else { (rows) }
        @if hidden > 0 {
            @match more {
                Some(more) => a.more href={ (more) "#" (id) } { (number(hidden)) " more" },
                None => p.more { (number(hidden)) " more; search to narrow them down" },
            }
        }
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

//! Statistics, and the choice of workspaces that they share with the list of those.

use std::time::Duration;

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    charts::{Bars, chart, percent},
    frame::{Answer, Page, Shown, Tab},
    parts::{Tone, nothing, number, page_of, panel, url},
    runs::patterns_in,
    session::Visitor,
};
use crate::{
    api::{
        Figures, Group, Grouping, NamePattern, Several, Span, Stats, StatsQuery, Tag,
        WorkspacePattern,
        text::{percentage, seconds},
    },
    domain::{access::rights::Read, overview::Window},
    http::{App, extract::Query},
    runtime,
};

/// The busiest. The API and the command give all.
const MAX_GROUPS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    workspace: String,
    pub project: Several<NamePattern>,
    pub tag: Several<Tag>,
}

impl Choice {
    pub async fn workspaces(
        &self,
        app: &App,
        visitor: &Visitor,
    ) -> runtime::Result<Several<WorkspacePattern>> {
        Ok(Several(patterns_in(app, visitor, &self.workspace).await?))
    }

    pub fn url(&self, path: &str, more: &[(&str, &str)]) -> String {
        let (project, tag) = (self.project.to_string(), self.tag.to_string());
        url(
            path,
            &[
                &[
                    ("workspace", self.workspace.as_str()),
                    ("project", &project),
                    ("tag", &tag),
                ],
                more,
            ]
            .concat(),
        )
    }

    pub fn form(&self, path: &str, more: Markup) -> Markup {
        html! {
            form.filter.narrow action=(path) role="search" {
                input #search type="search" name="workspace" value=(self.workspace) aria-label="Workspaces" placeholder="Workspaces: prod-*";
                input name="project" value=(self.project) aria-label="Projects" placeholder="Projects";
                input name="tag" value=(self.tag) aria-label="Tags" placeholder="Tags: env:prod";
                (more)
                button { "Filter" }
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    days: Option<u16>,
    by: Option<Grouping>,
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(choice)): Shown<Query<Choice>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    let (days, by) = (
        view.days.unwrap_or(30),
        view.by.unwrap_or(Grouping::Workspace),
    );
    let query = StatsQuery {
        workspace: choice.workspaces(&app, &visitor).await?,
        project: choice.project.clone(),
        tag: choice.tag.clone(),
        since: Some(Span(Duration::from_hours(24 * u64::from(days)))),
        by: Some(by),
        ..StatsQuery::default()
    };
    let mut stats = app
        .services
        .overview
        .stats(&visitor.permit(Read)?, query)
        .await?;
    stats
        .groups
        .sort_by_key(|it| std::cmp::Reverse(it.figures.outcomes.runs));
    let selects = html! {
        select name="days" aria-label="Period" { @for option in [7, 30, 90] { option value=(option) selected[option == days] { (option) " days" } } }
        select name="by" aria-label="Groups" { @for option in Grouping::VARIANTS { option value=(option) selected[*option == by] { "By " (option) } } }
    };
    let content = html! {
        div.title { h1 { "Statistics" } (choice.form("/stats", selects)) }
        (tiles(&stats.total))
        div.stack {
            div.columns { (outcomes(&stats)) (times(&stats.total)) }
            (panel("groups", html! { "By " (by) span.aside { "times are median / p95" } }, groups(&stats.groups, by)))
        }
    };
    let source = choice.url("/stats", &[("days", &days.to_string()), ("by", by.into())]);
    // No event is a reason to count everything again.
    let page = Page {
        subject: Some("statistics".to_owned()),
        rest_seconds: 60,
        ..Page::new("Statistics", Tab::Stats, source)
    };
    page.show(&visitor, content)
}

pub fn tiles(it: &Figures) -> Markup {
    let failures = if it.outcomes.errored > 0 {
        Tone::Bad
    } else {
        Tone::Idle
    };
    let tiles = [
        (number(it.outcomes.runs), "runs", Tone::Idle),
        (
            format!("{:.1}", it.applies_per_day),
            "applies a day",
            Tone::Good,
        ),
        (percentage(it.failure_rate), "failure rate", failures),
        (
            seconds(it.time_to_recover.median),
            "median to recover",
            Tone::Busy,
        ),
    ];
    html! { div.tiles #tiles data-live { @for (figure, name, tone) in tiles { div.card.(tone) { strong { (figure) } (name) } } } }
}

pub fn outcomes(stats: &Stats) -> Markup {
    let kinds = [
        ("applied", Tone::Good),
        ("unchanged", Tone::Busy),
        ("errored", Tone::Bad),
        ("stopped", Tone::Idle),
    ];
    let days = stats.days.iter().map(|day| (day.begins_at, day.outcomes));
    let series = days.map(|(time, it)| (time, [it.applied, it.unchanged, it.errored, it.stopped]));
    panel(
        "outcomes",
        html! { "Runs per day" },
        chart(&series.collect(), kinds, Bars::Stacked, Window::Month),
    )
}

/// Waiting can take a thousand times as long as planning, so the scale is logarithmic.
pub fn times(it: &Figures) -> Markup {
    let scaled = |seconds: Option<u32>| f64::from(seconds.unwrap_or(0)).ln_1p();
    let longest = it
        .times()
        .iter()
        .map(|it| scaled(it.1.p95))
        .fold(1.0, f64::max);
    let bars = html! {
        ul.timeline.spreads {
            @for (name, spread) in it.times() {
                li {
                    (name)
                    svg.busy aria-hidden="true" {
                        rect.read width=(percent(scaled(spread.p95) * 100.0 / longest)) height="100%" {}
                        rect width=(percent(scaled(spread.median) * 100.0 / longest)) height="100%" {}
                    }
                    span { (seconds(spread.median)) " / " (seconds(spread.p95)) }
                }
            }
        }
    };
    panel(
        "times",
        html! { "Time spent" span.aside { "median / p95, on a log scale" } },
        bars,
    )
}

fn groups(groups: &[Group], by: Grouping) -> Markup {
    let Some(first) = groups.first() else {
        return nothing("No run has ended in this period.");
    };
    let name = |group: &Group| match (&group.name, by) {
        (Some(name), Grouping::Workspace) => {
            html! { a href=[name.parse().ok().as_ref().map(page_of)] { (name) } }
        }
        (Some(name), _) => html! { bdi { (name) } },
        (None, _) => html! { span.quiet { "none" } },
    };
    html! {
        div.table tabindex="0" { table {
            thead { tr { th { (by) } th { "runs" } th { "applies a day" } th { "failure rate" } @for (name, _) in first.figures.times() { th { (name) } } } }
            tbody { @for group @ Group { figures, .. } in groups.iter().take(MAX_GROUPS) {
                tr {
                    th scope="row" { (name(group)) }
                    td { (number(figures.outcomes.runs)) }
                    td { (format!("{:.1}", figures.applies_per_day)) }
                    td { (percentage(figures.failure_rate)) }
                    @for (_, spread) in figures.times() { td { @if spread.count > 0 { (seconds(spread.median)) span.quiet { " / " (seconds(spread.p95)) } } @else { "-" } } }
                }
            } }
        } }
        @if groups.len() > MAX_GROUPS { p.more { (number(groups.len() - MAX_GROUPS)) " more with fewer runs; filter to see them" } }
    }
}

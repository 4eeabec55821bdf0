//! The list of workspaces, and one workspace with its history.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    frame::{Answer, Page, Shown, Tab},
    parts::{self, Tone, ago, badge, nothing, number, page_of, panel, run_rows, runs_of, url},
    session::Visitor,
    stats::{Choice, outcomes, tiles, times},
};
use crate::{
    api::{
        RunsQuery, Several, StatsQuery, Workspace, WorkspacePattern, WorkspaceState,
        WorkspaceSummary, WorkspacesQuery,
    },
    domain::access::rights::Read,
    http::{
        App,
        extract::{Id, Query},
    },
    runtime::Error,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    state: Option<WorkspaceState>,
    cursor: Option<Workspace>,
}

pub async fn list(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(choice)): Shown<Query<Choice>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    let query = WorkspacesQuery {
        workspace: choice.workspaces(&app, &visitor).await?,
        project: choice.project.clone(),
        tag: choice.tag.clone(),
        state: Several(Vec::from_iter(view.state)),
        limit: Some(if view.state.is_some() { 1000 } else { 200 }),
        cursor: view.cursor.clone(),
        ..WorkspacesQuery::default()
    };
    let page = app
        .services
        .overview
        .workspaces(&visitor.permit(Read)?, query)
        .await?;
    let link = |cursor: Option<&Workspace>| {
        let (state, cursor) = (
            view.state.map(<&str>::from),
            cursor.map(ToString::to_string),
        );
        choice.url(
            "/workspaces",
            &[
                ("state", state.unwrap_or_default()),
                ("cursor", &cursor.unwrap_or_default()),
            ],
        )
    };
    let states = parts::choice("state", "State", WorkspaceState::VARIANTS, view.state);
    let content = html! {
        div.title { h1 { "Workspaces" } (choice.form("/workspaces", states)) }
        @if let Some(warning) = &page.warning { p.notice.ask role="alert" { (parts::prose(warning)) } }
        section.card #workspaces data-live aria-label="Workspaces" {
            @if page.workspaces.is_empty() { (nothing("No workspace matches.")) }
            ul.rows { @for workspace in &page.workspaces { li { (row(workspace)) } } }
            @if page.next.is_some() { a.more href=(link(page.next.as_ref())) { "More workspaces" } }
        }
    };
    Page::new("Workspaces", Tab::Workspaces, link(view.cursor.as_ref())).show(&visitor, content)
}

fn row(it: &WorkspaceSummary) -> Markup {
    let labels = Vec::from_iter(it.project_name.iter().cloned().chain(it.written_tags()));
    html! {
        a.row href=(page_of(&it.workspace)) {
            strong { (it.workspace) }
            span.what { bdi { (labels.join(" · ")) } }
            span.badges { (badges(it)) }
            span.aside.wide { @match &it.last_apply { Some(run) => { "applied " (ago(run.updated_at)) }, None => "no apply" } }
        }
    }
}

fn badges(it: &WorkspaceSummary) -> Markup {
    let tone = match it.state {
        WorkspaceState::Waiting => Tone::Ask,
        WorkspaceState::Stuck | WorkspaceState::Failed => Tone::Bad,
        WorkspaceState::Running => Tone::Busy,
        WorkspaceState::Idle => Tone::Idle,
    };
    html! {
        @if it.connected == Some(false) { (badge(Tone::Bad, "not connected")) }
        @if it.drift.is_some() { (badge(Tone::Ask, "drifted")) }
        @if it.locked == Some(true) { (badge(Tone::Idle, "locked")) }
        (badge(tone, it.state))
    }
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id((organization, name))): Shown<Id<(String, String)>>,
) -> Answer {
    let (overview, permit) = (&app.services.overview, &visitor.permit(Read)?);
    let missing =
        || Error::NotFound("no such workspace is known among those that you may see".to_owned());
    let workspace = Workspace::new(&organization, &name).map_err(|_| missing())?;
    let only = Several(vec![
        workspace
            .to_string()
            .parse::<WorkspacePattern>()
            .map_err(|_| missing())?,
    ]);
    let query = WorkspacesQuery {
        workspace: only.clone(),
        ..WorkspacesQuery::default()
    };
    let mut listed = overview
        .workspaces(permit, query)
        .await?
        .workspaces
        .into_iter();
    let summary = listed.find(|it| it.workspace.key() == workspace.key());
    let query = RunsQuery {
        workspace: only.clone(),
        limit: Some(25),
        ..RunsQuery::default()
    };
    let history = overview.runs(permit, query).await?;
    if summary.is_none() && history.runs.is_empty() {
        return Err(missing().into());
    }
    let stats = overview
        .stats(
            permit,
            StatsQuery {
                workspace: only,
                ..StatsQuery::default()
            },
        )
        .await?;
    let content = html! {
        div.title #title data-live {
            h1 { (workspace) }
            span.badges { @match &summary { Some(it) => (badges(it)), None => (badge(Tone::Idle, "deleted in TFE")) } }
        }
        (tiles(&stats.total))
        div.columns {
            (panel("history", html! { "History" }, html! {
                @if history.runs.is_empty() { (nothing("No run is known.")) } @else { (run_rows(&history.runs)) }
                @if history.next.is_some() { a.more href=(runs_of(&workspace)) { "Every run" } }
            }))
            div.stack {
                @if let Some(it) = &summary { (panel("about", html! { "About" }, about(it))) }
                (outcomes(&stats))
                (times(&stats.total))
            }
        }
    };
    Page::new(&workspace, Tab::Workspaces, page_of(&workspace)).show(&visitor, content)
}

fn about(it: &WorkspaceSummary) -> Markup {
    let answer =
        |known: Option<bool>| known.map_or("not known", |it| if it { "yes" } else { "no" });
    html! {
        dl {
            @if let Some(project) = &it.project_name { dt { "Project" } dd { a href=(url("/workspaces", &[("project", project)])) { bdi { (project) } } } }
            @if !it.tags.is_empty() {
                dt { "Tags" }
                dd { @for tag in it.written_tags() { a href=(url("/workspaces", &[("tag", &tag)])) { code { bdi { (tag) } } } " " } }
            }
            dt { "Last apply" }
            dd { @match &it.last_apply { Some(run) => a href={ "/runs/" (run.id) } { (ago(run.updated_at)) }, None => "none is known" } }
            dt { "Drift" }
            dd { @match &it.drift {
                Some(drift) => { "found " (ago(drift.found_at)) @if drift.resources > 0 { "; resources: " (number(drift.resources)) } },
                None => "none reported",
            } }
            dt { "Locked" } dd { (answer(it.locked)) }
            dt { "Connected" } dd { (answer(it.connected)) }
        }
    }
}

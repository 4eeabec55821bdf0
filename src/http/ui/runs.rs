//! The history of runs, and the search that it shares with the overview.

use axum::{
    extract::State,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::{Deserialize, Deserializer, de::IntoDeserializer};
use strum::VariantArray;

use super::{
    frame::{Answer, Page, Shown, Tab},
    parts::{ago, choice, nothing, page_of_id, run_rows, runs_of, text, url},
    session::Visitor,
};
use crate::{
    api::{OperationId, PageStart, Phase, RolloutId, RunId, WorkspacePattern},
    domain::{access::rights::Read, selector::Selector},
    http::{App, extract::Query},
    runtime,
    services::overview::Question,
};

const WHOLE_ID_LENGTH: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    workspace: String,
    author: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    #[serde(deserialize_with = "phase_as_typed")]
    phase: Option<Phase>,
    cursor: Option<PageStart>,
}

/// Takes the overview's words for a phase too.
fn phase_as_typed<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Phase>, D::Error> {
    let text = String::deserialize(from)?
        .trim()
        .to_lowercase()
        .replace([' ', '-'], "_");
    Ok(Some(match text.as_str() {
        "failed" => Phase::Errored,
        "waiting" => Phase::NeedsConfirmation,
        "succeeded" => Phase::Applied,
        "cancelled" => Phase::Canceled,
        other => Phase::deserialize(other.into_deserializer())?,
    }))
}

/// People leave out the organization, or type only a part of the name.
pub async fn patterns_in(
    app: &App,
    visitor: &Visitor,
    typed: &str,
) -> runtime::Result<Vec<WorkspacePattern>> {
    let pattern = |text: &str| match text.contains('/') || !text.contains('*') {
        true => text.parse().or_else(|_| format!("*{text}*").parse()),
        false => format!("*/{text}").parse(),
    };
    let words = typed.split([',', ' ']).filter(|it| !it.is_empty());
    let patterns = words.take(20).flat_map(pattern).collect();
    app.services
        .overview
        .widened(&visitor.permit(Read)?, patterns)
        .await
}

impl Filter {
    pub async fn question(&self, app: &App, visitor: &Visitor) -> runtime::Result<Question> {
        let pasted = RunId::from_pasted(&self.q).filter(|_| self.q.contains("/runs/"));
        Ok(Question {
            text: pasted.map_or_else(|| self.q.clone(), |id| id.to_string()),
            author: self.author.trim().parse().ok(),
            selector: Selector::of_workspaces(patterns_in(app, visitor, &self.workspace).await?),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.q.is_empty() && self.workspace.is_empty() && self.author.is_empty()
    }

    pub fn url(&self, path: &str, more: &[(&str, &str)]) -> String {
        let own = [
            ("q", self.q.as_str()),
            ("workspace", &self.workspace),
            ("author", &self.author),
        ];
        url(path, &[&own, more].concat())
    }

    /// To the page of whatever has had its id or URL pasted.
    pub async fn pasted(&self, app: &App, visitor: &Visitor) -> Option<Response> {
        let (services, permit, text) = (&app.services, &visitor.permit(Read).ok()?, self.q.trim());
        let id = if let Ok(id) = text.parse::<RolloutId>() {
            services
                .rollouts
                .get(permit, &id)
                .await
                .ok()?
                .id
                .to_string()
        } else if let Ok(id) = text.parse::<OperationId>() {
            services
                .operations
                .summary(permit, &id)
                .await
                .ok()?
                .run?
                .id
                .to_string()
        } else {
            let id = RunId::from_pasted(text)?;
            // The start of an id is not worth a call to TFE at each refresh.
            match text.len() >= WHOLE_ID_LENGTH {
                true => services.tracking.find(permit, &id).await.ok()?,
                false => services.tracking.run(permit, &id).await.ok()?,
            };
            id.to_string()
        };
        Some(Redirect::to(&page_of_id(&id)?).into_response())
    }

    pub fn form(&self, path: &str, more: Markup) -> Markup {
        html! {
            form.filter action=(path) role="search" {
                input #search type="search" name="q" value=(self.q) aria-label="Search" placeholder="Search, or paste a run  ( / )";
                input name="workspace" value=(self.workspace) aria-label="Workspaces" placeholder="Workspaces: acme/prod-*";
                input.short name="author" value=(self.author) aria-label="Author" placeholder="Author";
                (more)
                button { "Filter" }
            }
        }
    }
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
    let found = app
        .services
        .overview
        .search_runs(
            &visitor.permit(Read)?,
            &filter.question(&app, &visitor).await?,
            view.phase,
            view.cursor.as_ref(),
        )
        .await?;
    let link = |cursor: Option<&PageStart>| {
        filter.url(
            "/runs",
            &[("phase", &text(view.phase)), ("cursor", &text(cursor))],
        )
    };
    let phases = choice("phase", "Phase", Phase::VARIANTS, view.phase);
    let is_unfiltered = filter.is_empty() && view.phase.is_none();
    let content = html! {
        div.title { h1 { "Runs" } (filter.form("/runs", phases)) }
        p.chips { "Also search by" @for example in ["\"a phrase\"", "resource:aws_iam_role.deploy", "commit:1a2b3c4", "tag:env:prod", "project:payments"] { code { (example) } } }
        @if !found.workspaces.is_empty() {
            p.chips { "Every run of" @for workspace in &found.workspaces { a href=(runs_of(workspace)) { (workspace) } } }
        }
        section.card #runs data-live aria-label="Runs" {
            @match (found.runs.is_empty(), &found.next) {
                (false, _) => (run_rows(&found.runs)),
                (true, Some(next)) => p.nothing { "None matches among the runs since " (ago(next.time)) "." },
                (true, None) if is_unfiltered => (nothing("No run is known yet. `runbell backfill ORGANIZATION` imports the last month.")),
                (true, None) => (nothing("No run matches.")),
            }
            @if found.next.is_some() { a.more href=(link(found.next.as_ref())) { "Older runs" } }
        }
    };
    Page::new("Runs", Tab::Runs, link(view.cursor.as_ref())).show(&visitor, content)
}

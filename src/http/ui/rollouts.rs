//! The list of rollouts.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    frame::{Answer, Page, Shown, Tab},
    parts::{Search, Tone, ago, badge, choice, nothing, text, url},
    runs::patterns_in,
    session::Visitor,
};
use crate::{
    api::{
        self, Kind, PageStart, Rollout, RolloutsQuery, Several,
        text::{counted, headline},
    },
    domain::access::rights::Read,
    http::{App, extract::Query},
};

const PAGE: u32 = 20;
/// One page of a search looks through so many.
const SEARCHED: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    workspace: String,
    state: Option<api::State>,
    cursor: Option<PageStart>,
}

pub async fn list(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Query(search)): Shown<Query<Search>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    let is_search = !search.q.is_empty() || !view.workspace.is_empty() || view.state.is_some();
    let query = RolloutsQuery {
        workspace: Several(patterns_in(&app, &visitor, &view.workspace).await?),
        state: Several(Vec::from_iter(view.state)),
        limit: Some(if is_search { SEARCHED } else { PAGE }),
        cursor: view.cursor.clone(),
    };
    let mut page = app
        .services
        .rollouts
        .list(&visitor.permit(Read)?, query)
        .await?;
    page.rollouts.retain(|it| {
        search.finds(&format!(
            "{} {} {} {}",
            it.id,
            title(it),
            it.created_by,
            it.named_workspaces()
        ))
    });
    let link = |cursor: Option<&PageStart>| {
        let (state, cursor) = (text(view.state), text(cursor));
        url(
            "/rollouts",
            &[
                ("q", &search.q),
                ("workspace", &view.workspace),
                ("state", &state),
                ("cursor", &cursor),
            ],
        )
    };
    let fields = html! {
        input name="workspace" value=(view.workspace) aria-label="Workspaces" placeholder="Workspaces: acme/prod-*";
        (choice("state", "State", api::State::VARIANTS, view.state))
    };
    let content = html! {
        div.title { h1 { "Rollouts" } (search.form("/rollouts", fields)) }
        section.card #rollouts data-live aria-label="Rollouts" {
            @match (page.rollouts.is_empty(), is_search) {
                (false, _) => (rows(&page.rollouts)),
                (true, true) => (nothing(if page.next.is_some() { "None of these matches." } else { "No rollout matches." })),
                (true, false) => (nothing("A rollout applies many workspaces in dependency order. Start one with `runbell rollout apply FILE`.")),
            }
            @if page.next.is_some() { a.more href=(link(page.next.as_ref())) { "Older rollouts" } }
        }
    };
    Page::new("Rollouts", Tab::Rollouts, link(view.cursor.as_ref())).show(&visitor, content)
}

pub fn rows(rollouts: &[Rollout]) -> Markup {
    html! {
        ul.rows {
            @for it in rollouts {
                li { a.row href={ "/rollouts/" (it.id) } {
                    strong { bdi { (title(it)) } }
                    span.what.whole {
                        (it.named_workspaces()) " · " (it.tally()) " · " bdi { (it.created_by) }
                        @if let Some(hold) = &it.hold { " · " bdi { (hold.detail) } }
                    }
                    span.badges { (standing(it)) }
                    (ago(it.created_at))
                } }
            }
        }
    }
}

pub fn title(it: &Rollout) -> String {
    let verb = match it.kind {
        Kind::Apply => "Apply",
        Kind::Destroy => "Destroy",
        Kind::Plan => "Plan",
        Kind::Refresh => "Refresh",
    };
    let message = it
        .message
        .as_ref()
        .map(|it| format!(": {}", headline(it, 120)));
    format!(
        "{verb} {}{}",
        counted(it.size(), "workspace"),
        message.unwrap_or_default()
    )
}

pub fn standing(it: &Rollout) -> Markup {
    let tone = match it.state {
        _ if it.canceled_by.is_some() && !it.is_final => Tone::Idle,
        api::State::Pending | api::State::Running => Tone::Busy,
        api::State::Waiting => Tone::Ask,
        api::State::Succeeded => Tone::Good,
        api::State::Failed => Tone::Bad,
        api::State::Canceled => Tone::Idle,
    };
    html! { @if it.kind == Kind::Destroy { span.badge.loud { "destroy" } } (badge(tone, it.standing())) }
}

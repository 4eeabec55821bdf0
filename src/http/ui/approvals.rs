//! What the pages show of approvals and freezes.

use maud::{Markup, html};

use super::{
    frame::sentence,
    parts::{Tone, ago, badge, nothing},
    session::Visitor,
};
use crate::{
    api::{Approvals, Run, text::listed},
    domain::access::rights::ReadAll,
    http::App,
    runtime,
};

pub fn badges(run: &Run) -> Markup {
    html! {
        @if run.bypassed.is_some() { span.badge.loud { "bypass" } }
        @if run.decisions.iter().any(|it| it.break_glass) { span.badge.loud { "broke glass" } }
        @if run.freeze.is_some() { (badge(Tone::Busy, "frozen")) }
        @if let Some(it) = run.approvals.as_ref().filter(|_| run.needs_person) { (badge(Tone::Ask, format!("{} approvals", it.tally()))) }
    }
}

pub fn approvers(run: &Run) -> Markup {
    let names = Vec::from_iter(
        run.approvals
            .iter()
            .flat_map(|it| &it.given)
            .map(|it| &it.person),
    );
    html! { @if !names.is_empty() { " · approved by " bdi { (listed(&names, "and")) } } }
}

pub fn panel(approvals: &Approvals) -> Markup {
    html! {
        h2 { "Approvals" span.count { (approvals.tally()) } }
        @if approvals.given.is_empty() { (nothing("Nobody has approved it.")) }
        ul.notes {
            @for it in &approvals.given {
                li {
                    p { bdi { (it.person) } " " (ago(it.at)) }
                    @if let Some(comment) = &it.comment { blockquote.text { (comment) } }
                }
            }
        }
        dl {
            @for it in &approvals.policies {
                dt { "Policy" }
                dd {
                    code { (it.name) } " has " (it.have) " of " (it.need)
                    @if !it.groups.is_empty() { ", from " (listed(&it.groups, "or")) }
                    @if it.forbid_own_runs { ", not by the run's author" }
                }
            }
        }
    }
}

/// Of those that are under way. Somebody who sees only some workspaces finds them on the runs.
pub async fn freeze_notices(app: &App, visitor: &Visitor) -> runtime::Result<Markup> {
    let freezes = match visitor.permit(ReadAll) {
        Ok(permit) => app.services.policies.freezes(&permit).await?.freezes,
        Err(_) => Vec::new(),
    };
    Ok(html! {
        @for it in freezes.iter().filter(|it| it.active) {
            @let until = it.ends_at.map_or("further notice".to_owned(), |it| it.strftime("%Y-%m-%d %H:%M UTC").to_string());
            p.notice.busy { "Frozen until " (until) ": " (it.scope()) ". " @if let Some(reason) = &it.reason { bdi { (sentence(reason)) } } }
        }
    })
}

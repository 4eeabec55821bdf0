//! What the pages show of approvals and freezes.

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use maud::{Markup, html};

use super::{
    frame::{Answer, Shown, sentence},
    parts::{Tone, ago, badge, nothing},
    session::{Posted, Visitor},
};
use crate::{
    api::{Approvals, Run, RunId, Withdrawal, text::listed},
    domain::access::rights::{ReadAll, Withdraw},
    http::{App, extract::Id},
    runtime::{self, IdempotencyKey},
};

#[derive(serde::Deserialize)]
pub struct Nothing {}

pub async fn withdraw(
    State(app): State<App>,
    Shown(Id(id)): Shown<Id<RunId>>,
    Posted(visitor, _): Posted<Nothing>,
) -> Answer {
    let (permit, key) = (visitor.permit(Withdraw)?, IdempotencyKey(None));
    app.services
        .policies
        .withdraw(&permit, &id, Withdrawal::default(), &key)
        .await?;
    Ok(Redirect::to(&format!("/runs/{id}")).into_response())
}

pub fn has_approved(visitor: &Visitor, run: &Run) -> bool {
    let mut given = run.approvals.iter().flat_map(|it| &it.given);
    given.any(|it| {
        visitor
            .principal
            .person
            .as_ref()
            .is_some_and(|person| person.is_called(&it.person))
    })
}

/// Why the visitor is shown no button to approve, though they have the right.
pub fn cannot_approve(visitor: &Visitor, run: &Run) -> Option<&'static str> {
    match &run.approvals {
        _ if run.freeze.is_some() => Some("Nothing can be approved in a freeze."),
        Some(_) if visitor.principal.person.is_none() => {
            Some("This token stands for no person, so it cannot approve.")
        }
        Some(it) if it.have < it.need && has_approved(visitor, run) => {
            Some("You have approved this plan.")
        }
        _ => None,
    }
}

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

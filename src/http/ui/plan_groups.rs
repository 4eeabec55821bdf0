//! A rollout's plans in groups, and approving one group.

use futures_util::{StreamExt, stream};
use maud::{Markup, html};

use super::{
    notice::Outcome,
    parts::{Question, Tone, comment_field, nothing, number, reason},
    run::resources,
    session::Visitor,
};
use crate::{
    api::{
        Kind, PlanGroup, PlanGroups, PlannedRun, Rollout, RunId,
        text::{counted, some_of},
    },
    domain::{
        access::{Scope, authorize, rights::Ask},
        action::Action,
        rollout::MAX_STEPS,
    },
    http::{App, problem::Failure},
    runtime::{self, Error, IdempotencyKey},
    services::actions::cannot_act_in,
};

const AT_ONCE: usize = 8;
/// The others are one click away.
const MAX_NAMED: usize = 12;

pub fn cards(
    app: &App,
    visitor: &Visitor,
    rollout: &Rollout,
    plans: &PlanGroups,
    path: &str,
) -> Markup {
    let needed = [Scope::Approve]
        .into_iter()
        .chain((rollout.kind == Kind::Destroy).then_some(Scope::Destroy));
    let denied = needed
        .filter_map(|it| authorize(&visitor.principal, it).err())
        .next();
    let obstacle = |group: &PlanGroup| {
        let in_settings = group
            .runs
            .iter()
            .find_map(|it| cannot_act_in(&app.services.runtime, &it.workspace));
        let unknown = (!group.known).then_some("nobody has seen what they change; open each run");
        (unknown.or(in_settings).map(str::to_owned)).or(denied.as_ref().map(ToString::to_string))
    };
    html! {
        @for group in &plans.groups {
            section.card.group {
                h2 { (group.headline()) @if group.destroys() { span.badge.loud { "destroys" } } }
                (resources(&group.resources, group.rest.as_deref()))
                @if !group.changed_outputs.is_empty() { p.quiet { "Outputs: " bdi { (some_of(&group.changed_outputs, MAX_NAMED)) } } }
                (workspaces(group))
                @if rollout.kind != Kind::Plan {
                    div.actions { @match obstacle(group) {
                        Some(why) => (reason("approve these at once", why)),
                        None => (question(visitor, group, path)),
                    } }
                }
            }
        }
        @if plans.unread > 0 { div.card { (nothing(&format!("Reading {} from Terraform…", counted(plans.unread, "plan")))) } }
        @if plans.omitted > 0 { div.card { (nothing(&format!("Not shown: {}, in smaller groups.", counted(plans.omitted, "more plan")))) } }
    }
}

fn workspaces(group: &PlanGroup) -> Markup {
    let links = |runs: &[PlannedRun]| html! { p.chips { @for it in runs { a href={ "/runs/" (it.run) } { (it.workspace) } } } };
    let (first, rest) = group.runs.split_at(group.runs.len().min(MAX_NAMED));
    html! {
        (links(first))
        @if !rest.is_empty() { details.rest { summary { (number(rest.len())) " more" } (links(rest)) } }
    }
}

/// The form names each run, so one that has come to wait since the page was drawn is left alone.
fn question(visitor: &Visitor, group: &PlanGroup, path: &str) -> Markup {
    let runs = Vec::from_iter(group.runs.iter().map(|it| it.run.as_str())).join(" ");
    let caution = if group.destroys() {
        " Each DESTROYS or replaces resources."
    } else {
        ""
    };
    Question {
        action: "approve",
        label: &format!("Approve {}", counted(group.runs.len(), "run")),
        tone: if group.destroys() { Tone::Bad } else { Tone::Good },
        warning: format!("This approves {}.{caution}", group.headline()),
        fields: html! { input type="hidden" name="runs" value=(runs); (comment_field(visitor, false)) },
    }
    .ask(visitor, path)
}

/// Each run is a request of its own, through the gate and its policies. A refusal stops none of the others.
pub async fn approve(
    app: &App,
    visitor: &Visitor,
    runs: &str,
    comment: Option<String>,
) -> runtime::Result<Outcome> {
    let (permit, key) = (
        visitor.permit(Ask::from(Action::Confirm))?,
        IdempotencyKey(None),
    );
    let runs: Vec<RunId> = runs
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    if runs.len() > MAX_STEPS {
        return Err(Error::Invalid(format!("runs: give at most {MAX_STEPS}")));
    }
    let ask = |run| {
        app.services
            .actions
            .act(&permit, run, comment.clone().into(), None, &key)
    };
    let answers = stream::iter(Vec::from_iter(runs.iter().map(ask))).buffered(AT_ONCE);
    let (mut confirmed, mut approved, mut refusals) = (0, 0, Vec::new());
    for (run, answer) in runs.iter().zip(answers.collect::<Vec<_>>().await) {
        match answer {
            Ok(decision) if decision.is_only_an_approval() => approved += 1,
            Ok(_) => confirmed += 1,
            Err(error) => refusals.push((run, error)),
        }
    }
    let mut text = format!("{} confirmed", counted(confirmed, "run"));
    text.extend(
        (approved > 0).then(|| format!(", and {approved} approved that need further approvals")),
    );
    let refused = refusals.len();
    Ok(match refusals.into_iter().next() {
        None => Outcome::Told(text),
        Some((run, error)) => {
            let mut failure = Failure::from(error);
            failure.detail = format!(
                "{text}; {refused} refused, such as {run}: {}",
                failure.detail
            );
            Outcome::Refused(failure, "comment", comment)
        }
    })
}

//! One run. It answers from the database, and the script then asks for what only TFE knows.

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    approvals::{self, cannot_approve, has_approved},
    frame::{Answer, Page, Shown, Tab, sentence},
    parts::{
        Question, Tone, ago, badge, badges, button, comment_field, message_of, nothing,
        outside_link, page_of, panel,
    },
    session::{Posted, Visitor},
    timeline::timeline,
};
use crate::{
    api::{
        Action, Change, Details, Excerpt, Findings, Operation, Phase, Plan, Remark, Run, RunId,
        Status, text::headline,
    },
    domain::{
        access::{
            Scope,
            rights::{Act, Ask, Read},
        },
        action,
        selector::Place,
    },
    http::{
        App,
        extract::{Id, Query},
        problem::Failure,
    },
    runtime::IdempotencyKey,
    services::actions::can_act_in,
};

const MAX_DESTROYED: usize = 2000;
/// Others are listed while there are fewer than this.
const MAX_RESOURCES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    details: bool,
}

#[derive(Deserialize)]
pub struct Click {
    action: Action,
    seen: Status,
    comment: Option<String>,
    #[serde(default)]
    break_glass: bool,
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(id)): Shown<Id<RunId>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    show(&app, &visitor, &id, view.details, None).await
}

pub async fn act(
    State(app): State<App>,
    Shown(Id(id)): Shown<Id<RunId>>,
    Posted(visitor, click): Posted<Click>,
) -> Answer {
    let acted = async {
        let permit = visitor.permit(Ask::from(action::Action::from(click.action)))?;
        let (remark, key) = (
            Remark {
                comment: click.comment,
                break_glass: click.break_glass,
            },
            IdempotencyKey(None),
        );
        app.services
            .actions
            .act(&permit, &id, remark, Some(click.seen), &key)
            .await
    };
    match acted.await {
        Ok(_) => Ok(Redirect::to(&format!("/runs/{id}")).into_response()),
        Err(error) => show(&app, &visitor, &id, false, Some(error.into())).await,
    }
}

async fn show(
    app: &App,
    visitor: &Visitor,
    id: &RunId,
    wants_details: bool,
    failure: Option<Failure>,
) -> Answer {
    let (services, permit) = (&app.services, &visitor.permit(Read)?);
    let details = match wants_details {
        true => Some(services.reports.details(permit, id).await),
        false => None,
    };
    // After the details, since reading them can move the run.
    let run = services
        .reports
        .with_starter(services.tracking.run(permit, id).await?)
        .await?;
    let operation = match &run.operation {
        Some(id) => services.operations.summary(permit, id).await.ok(),
        None => None,
    };
    let place = services
        .access
        .place_of(permit, Place::named(&run.workspace, &run.workspace_id))
        .await?;
    let known = details.as_ref().and_then(|it| it.as_ref().ok());
    let source = format!("/runs/{id}?details=true");
    let content = html! {
        div.title #title data-live {
            div {
                p.quiet { a href=(page_of(&run.workspace)) { (run.workspace) } " · " (run.id) }
                h1 { bdi { @match headline(message_of(&run), 160) { text if text.is_empty() => "Run", text => (text) } } }
            }
            span.badges { (badges(&run)) }
        }
        div #why data-live { @if let Some(why) = why(&run, known, operation.as_ref()) { p.notice.(if run.stuck || run.bypassed.is_some() { Tone::Bad } else { Tone::Ask }) { (why) } } }
        div.actions #actions data-live {
            @if let Some(details) = known.filter(|it| it.run.version == run.version && can_act_in(&services.runtime,&run.workspace)) { (buttons(visitor, details, &place)) }
        }
        div.columns {
            div.stack {
                (panel("findings", html! { "Plan and checks" }, match &details {
                    Some(Ok(details)) => findings(&details.run, &details.findings),
                    Some(Err(error)) => nothing(&sentence(&error.to_string())),
                    None => html! { p.nothing { a href=(source) { "Asking Terraform…" } } },
                }))
                (panel("timeline", html! { "Timeline" }, timeline(&run)))
            }
            div.stack {
                div #approvals data-live hidden[run.approvals.is_none()] { @if let Some(it) = &run.approvals { section.card { (approvals::panel(it)) } } }
                (panel("about", html! { "About" }, about(&run, known, operation.as_ref())))
                (panel("decisions", html! { "Decisions" }, decisions(&run)))
            }
        }
    };
    let is_whole = known.is_some_and(|it| {
        it.run.version == run.version && it.findings.unreadable.iter().all(|part| !part.may_pass)
    });
    // Each fetch of a run at work can cost calls to TFE.
    let rest_seconds = if is_whole {
        60
    } else if wants_details {
        10
    } else {
        0
    };
    let page = Page::new(
        format!("{} {}", run.workspace, run.phase),
        Tab::Runs,
        source,
    );
    Page {
        subject: Some(id.to_string()),
        rest_seconds,
        failure,
        ..page
    }
    .show(visitor, content)
}

fn why(run: &Run, details: Option<&Details>, operation: Option<&Operation>) -> Option<String> {
    let held = operation.and_then(|it| it.held_because.as_ref());
    let awaited = run
        .approvals
        .as_ref()
        .and_then(|it| it.waiting_for.as_ref());
    let by_policy = (run
        .bypassed
        .as_ref()
        .map(|it| format!("it was applied in Terraform, around {it}")))
    .or(run
        .freeze
        .as_ref()
        .map(|it| format!("the workspace is {it}")))
    .or(awaited.map(|it| format!("the plan waits for {it}")));
    if let Some(text) = by_policy {
        return Some(sentence(&text));
    }
    let text = match (details.and_then(|it| it.waiting.as_ref()), run.phase) {
        _ if run.lost => "TFE no longer knows this run, or runbell's TFE token may not see it, so its outcome is unknown".to_owned(),
        (Some(waiting), _) => format!("Waiting: {waiting}"),
        (_, Phase::NeedsOverride) if run.needs_person => {
            "a check has failed, and somebody has to override it or discard the run".to_owned()
        }
        _ if run.needs_person => held.map_or(
            "the plan waits for somebody to approve it".to_owned(),
            |why| format!("a person has to approve it, because {why}"),
        ),
        _ if run.stuck => format!("no progress in {} for too long", run.status),
        _ if run.stale => {
            "it has gone quiet and cannot be read, so this may be out of date".to_owned()
        }
        _ => return None,
    };
    Some(sentence(&text))
}

fn buttons(
    visitor: &Visitor,
    Details {
        run,
        findings,
        allows,
        ..
    }: &Details,
    place: &Place,
) -> Markup {
    let (workspace, destroys) = (&run.workspace, run.destroy == Some(true));
    let caution = findings.caution(run).unwrap_or_default();
    let plan = findings.plan.as_ref().map_or(
        "runbell could not read the plan".to_owned(),
        Plan::to_string,
    );
    let effect = format!(
        "{} {workspace}: {plan}. {caution}",
        if destroys { "DESTROYS" } else { "applies" }
    );
    let approval = match run.approvals.as_ref().filter(|it| it.are_far_from_met()) {
        Some(it) => format!(
            "This is approval {} of {}. The last one {effect}",
            it.have + 1,
            it.need
        ),
        None => format!("This {effect}"),
    };
    let questions = [
        (
            Action::Confirm,
            "Approve",
            if destroys { Tone::Bad } else { Tone::Good },
            approval,
        ),
        (
            Action::Override,
            "Override",
            Tone::Bad,
            format!("Your name and your reason go on record. {caution}"),
        ),
        (
            Action::Discard,
            "Discard",
            Tone::Idle,
            format!("Nothing will be applied to {workspace}."),
        ),
        (
            Action::Cancel,
            "Cancel the run",
            Tone::Idle,
            "An apply may stop half done.".to_owned(),
        ),
        (
            Action::ForceCancel,
            "Force-cancel",
            Tone::Bad,
            "Terraform is killed at once, and its state may be lost.".to_owned(),
        ),
    ];
    let may = |action: Action| {
        visitor.principal.may(Act {
            action: action.into(),
            place: place.clone(),
            is_destroy: destroys,
        })
    };
    let path = format!("/runs/{}", run.id);
    let ask = |action: Action, label, tone, warning, breaks_glass: bool| {
        let fields = html! {
            input type="hidden" name="seen" value=(run.status);
            @if breaks_glass { input type="hidden" name="break_glass" value="true"; }
            (comment_field(action == Action::Override || breaks_glass))
        };
        Question {
            action: action.into(),
            label,
            tone,
            warning,
            fields,
        }
        .ask(visitor, &path)
    };
    let can = |action| allows.contains(&action) && may(action);
    let obstacle = cannot_approve(visitor, run).filter(|_| can(Action::Confirm));
    let is_held = run.freeze.is_some() || run.approvals.is_some();
    html! {
        @for (action, label, tone, warning) in questions {
            @if can(action) && (action != Action::Confirm || obstacle.is_none()) { (ask(action, label, tone, warning, false)) }
        }
        @if can(Action::Confirm) && has_approved(visitor, run) {
            (button(visitor, &format!("{path}/withdraw"), "withdraw", "Withdraw my approval", html! {}))
        }
        @if can(Action::Confirm) && is_held && visitor.principal.check_in(place, Scope::BreakGlass).is_ok() {
            (ask(Action::Confirm, "Break glass", Tone::Bad, format!("This goes around the policies, and everybody is told. It {effect}"), true))
        }
        @if let Some(obstacle) = obstacle { p.quiet { (obstacle) } }
    }
}

fn findings(run: &Run, it: &Findings) -> Markup {
    let plan = it.plan.as_ref();
    let Excerpt {
        shown,
        rest,
        warning,
    } = it.excerpt(run, MAX_DESTROYED, MAX_RESOURCES);
    let tone_of = |change| match change {
        Change::Delete | Change::Replace => Tone::Bad,
        Change::Forget => Tone::Ask,
        Change::Create => Tone::Good,
        Change::Update | Change::Import | Change::Move => Tone::Busy,
    };
    html! {
        @match plan.filter(|plan| plan.status == "finished") {
            Some(plan) => ul.figures {
                @for (count, name, tone) in [(plan.additions, "to add", Tone::Good), (plan.changes, "to change", Tone::Busy), (plan.destructions, "to destroy", Tone::Bad), (plan.imports.filter(|it| *it > 0), "to import", Tone::Busy)] {
                    @if let Some(count) = count { li.(if count > 0 { tone } else { Tone::Idle }) { strong { (count) } (name) } }
                }
            },
            None => @if let Some(plan) = plan { dl { dt { "Plan" } dd { (plan.status) } } },
        }
        @if let Some(warning) = warning { p.notice.ask role="alert" { (sentence(&warning)) } }
        @if !shown.is_empty() {
            ul.resources tabindex="0" aria-label="Resources" {
                @for resource in shown { li { (badge(tone_of(resource.action), resource.action)) bdi { (resource.name()) } } }
                @if let Some(rest) = rest { li.quiet { (rest) } }
            }
        }
        dl {
            @if let Some(stage) = it.failed_in { dt { "Failed in" } dd { "the " (stage) } }
            @if let Some(cost) = &it.cost { dt { "Cost" } dd { (cost) } }
            @for check in &it.checks {
                dt { "Check" }
                dd { @for (index, line) in check.lines().iter().enumerate() { p.quiet[index > 0] { (line) } } }
            }
            @for part in &it.unreadable { dt { "Not shown" } dd { (part.part) ": " (part.reason) } }
        }
        @if let Some(error) = &it.error { pre.error tabindex="0" { (error) } }
    }
}

fn about(run: &Run, details: Option<&Details>, operation: Option<&Operation>) -> Markup {
    let message = message_of(run).trim();
    html! {
        dl {
            dt { "Started" } dd { (ago(run.created_at)) @if let Some(name) = &run.created_by { " by " bdi { (name) } } }
            dt { "Status" } dd { code { (run.status) } " " (ago(run.updated_at)) }
            @if let Some(project) = &run.project_name { dt { "Project" } dd { (project) } }
            @if let Some(commit) = details.and_then(|it| it.findings.commit.as_ref()) {
                dt { "Commit" }
                dd {
                    (outside_link(commit.url.as_deref(), String::from_iter(commit.sha.chars().take(7))))
                    @if let Some(author) = &commit.author { " by " bdi { (author) } }
                    @if let Some(branch) = &commit.branch { " on " (branch) }
                    @if let Some(it) = &commit.pull_request { ", " (outside_link(it.url.as_deref(), format!("pull request {}", it.number))) }
                }
            }
            @if let Some(it) = operation { dt { "Operation" } dd { code { (it.id) } " " (it.kind) ", " (it.state) } }
            @if message != headline(message, 160) { dt { "Message" } dd.text { (message) } }
            @if run.url.is_some() { dt { "Logs" } dd { (outside_link(run.url.as_deref(), "Open in Terraform")) } }
        }
    }
}

fn decisions(run: &Run) -> Markup {
    html! {
        @if run.decisions.is_empty() { (nothing("No decision has gone to Terraform.")) }
        ul.notes {
            @for decision in &run.decisions {
                li {
                    p { (sentence(&decision.to_string())) " " (ago(decision.at)) }
                    @if let Some(comment) = &decision.comment { blockquote.text { (comment) } }
                }
            }
        }
    }
}

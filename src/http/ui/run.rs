//! One run. It answers from the database, and the script then asks for what only TFE knows.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    approvals,
    frame::{Answer, Page, Shown, Tab, sentence},
    parts::{Tone, ago, badge, badges, nothing, outside_link, page_of, panel, prose},
    run_actions::{Standing, stamp},
    session::Visitor,
    timeline::timeline,
};
use crate::{
    api::{
        Change, Details, Excerpt, Findings, Operation, Part, Phase, Resource, Run, RunId,
        text::headline,
    },
    domain::access::rights::Read,
    http::{
        App,
        extract::{Id, Query},
    },
};

const MAX_DESTROYED: usize = 2000;
/// Others are listed while there are fewer than this.
const MAX_RESOURCES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    details: bool,
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(id)): Shown<Id<RunId>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    let (id, wants_details) = (&id, view.details);
    let (services, permit) = (&app.services, &visitor.permit(Read)?);
    let details = match wants_details {
        true => Some(services.reports.details(permit, id).await),
        false => None,
    };
    // After the details, since reading them can move the run.
    let run = services.tracking.run(permit, id).await?;
    let operation = match &run.operation {
        Some(id) => services.operations.summary(permit, id).await.ok(),
        None => None,
    };
    let standing = Standing::of(&app, &visitor, &run).await?;
    let known = details.as_ref().and_then(|it| it.as_ref().ok());
    let source = format!("/runs/{id}?details=true");
    let content = html! {
        div.title #title data-live {
            div {
                p.quiet { a href=(page_of(&run.workspace)) { (run.workspace) } " · " (run.id)
                    @for rollout in operation.iter().flat_map(|it| &it.rollouts) { " · " a href={ "/rollouts/" (rollout) } { "Back to the rollout " (rollout) } }
                }
                h1 { bdi { @match headline(run.written_message().unwrap_or_default(), 160) { text if text.is_empty() => "Run", text => (text) } } }
            }
            span.badges { (badges(&run)) }
        }
        div #why data-live { @if let Some(why) = why(&run, known, operation.as_ref()) { p.notice.(if run.stuck || run.bypassed.is_some() { Tone::Bad } else { Tone::Ask }) { (prose(&why)) } } }
        div.actions #actions data-live {
            (standing.buttons(known.filter(|it| it.run.version == run.version)))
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
        stamp: stamp(&run),
        ..page
    }
    .show(&visitor, content)
}

fn why(run: &Run, details: Option<&Details>, operation: Option<&Operation>) -> Option<String> {
    let unreadable = details.and_then(|it| {
        it.findings
            .unreadable
            .iter()
            .find(|it| it.part == Part::Run)
    });
    if run.lost {
        return Some("TFE no longer knows this run, or runbell's TFE token may not see it, so its outcome is unknown".to_owned());
    }
    if let Some(it) = unreadable.filter(|_| !run.is_final) {
        return Some(format!(
            "runbell cannot read this run in TFE ({}), so this is only how it last stood",
            it.reason
        ));
    }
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
    if by_policy.is_some() {
        return by_policy;
    }
    let text = match (details.and_then(|it| it.waiting.as_ref()), run.phase) {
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
    Some(text)
}

fn findings(run: &Run, it: &Findings) -> Markup {
    let plan = it.plan.as_ref();
    let Excerpt {
        shown,
        rest,
        warning,
    } = it.excerpt(run, MAX_DESTROYED, MAX_RESOURCES);
    html! {
        @match plan.filter(|plan| plan.status == "finished") {
            Some(plan) => ul.figures {
                @for (count, name, tone) in [(plan.additions, "to add", Tone::Good), (plan.changes, "to change", Tone::Busy), (plan.destructions, "to destroy", Tone::Bad), (plan.imports.filter(|it| *it > 0), "to import", Tone::Busy)] {
                    @if let Some(count) = count { li.(if count > 0 { tone } else { Tone::Idle }) { strong { (count) } (name) } }
                }
            },
            None => @if let Some(plan) = plan { dl { dt { "Plan" } dd { (plan.status) } } },
        }
        @if let Some(warning) = warning { p.notice.ask role="alert" { (prose(&warning)) } }
        (resources(shown, rest.as_deref()))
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

pub fn resources(shown: &[Resource], rest: Option<&str>) -> Markup {
    let tone_of = |change| match change {
        Change::Delete | Change::Replace => Tone::Bad,
        Change::Forget => Tone::Ask,
        Change::Create => Tone::Good,
        Change::Update | Change::Import | Change::Move => Tone::Busy,
    };
    html! {
        @if !shown.is_empty() {
            ul.resources tabindex="0" aria-label="Resources" {
                @for resource in shown { li { (badge(tone_of(resource.action), resource.action)) bdi { (resource.name()) } } }
                @if let Some(rest) = rest { li.quiet { (rest) } }
            }
        }
    }
}

fn about(run: &Run, details: Option<&Details>, operation: Option<&Operation>) -> Markup {
    let message = run.written_message().unwrap_or_default().trim();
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

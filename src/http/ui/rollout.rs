//! One rollout: first what needs a person, then its graph, then every step.

use std::{collections::HashSet, time::Duration};

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    charts::percent,
    frame::{Answer, Page, Shown, Tab},
    graph::{self, graph, tone_of},
    notice::Outcome,
    parts::{
        Question, Search, Tone, ago, badge, choice, comment_field, nothing, number, page_of, panel,
        prose, reason, text, url, with_code,
    },
    plan_groups,
    rollouts::{standing, title},
    session::{Posted, Visitor},
};
use crate::{
    api::{
        Hold, Kind, PlanGroups, Resume, Rollout, RolloutId, RolloutStep, StepState, text::counted,
    },
    domain::access::{
        Scope, authorize,
        rights::{Operate, Read},
    },
    http::{
        App,
        extract::{Id, Query},
    },
    runtime::{self, Error, IdempotencyKey},
};

const PAGE: usize = 50;
const MAX_NOTABLE: usize = 10;
const READING_TIME: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    state: Option<StepState>,
    /// The number of a box in the graph.
    group: Option<usize>,
    /// How many steps come before this page.
    from: usize,
    /// Read plans from TFE. The script asks for that, so that the page itself comes at once.
    read: bool,
}

#[derive(Deserialize)]
pub struct Click {
    action: Verb,
    comment: Option<String>,
    wave: Option<u32>,
    /// The stamp of the page that had the form.
    seen: Option<String>,
    /// Separated by spaces or commas.
    #[serde(default)]
    skip: String,
    #[serde(default)]
    runs: String,
}

#[derive(Clone, Copy, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Verb {
    Approve,
    Cancel,
    Pause,
    Resume,
}

pub async fn act(
    State(app): State<App>,
    Shown(Id(id)): Shown<Id<RolloutId>>,
    Posted(visitor, click): Posted<Click>,
) -> Answer {
    let outcome = carry_out(&app, &visitor, &id, &click).await;
    let outcome = outcome.unwrap_or_else(|error| match click.action {
        Verb::Resume => Outcome::Refused(error.into(), "skip", Some(click.skip)),
        _ => Outcome::Refused(error.into(), "comment", click.comment),
    });
    let rollout = app
        .services
        .rollouts
        .get(&visitor.permit(Read)?, &id)
        .await?;
    Ok(outcome.redirect(&visitor, &format!("/rollouts/{id}"), stamp(&rollout)))
}

async fn carry_out(
    app: &App,
    visitor: &Visitor,
    id: &RolloutId,
    click: &Click,
) -> runtime::Result<Outcome> {
    let (rollouts, comment) = (&app.services.rollouts, click.comment.clone());
    match click.action {
        Verb::Approve => return plan_groups::approve(app, visitor, &click.runs, comment).await,
        Verb::Cancel => {
            rollouts
                .cancel(&visitor.permit(Operate)?, id, comment.into())
                .await
        }
        Verb::Pause => {
            rollouts
                .pause(&visitor.permit(Operate)?, id, comment.into())
                .await
        }
        Verb::Resume => {
            // Ending a pause and repeating failed steps are the same request.
            let now = stamp(&rollouts.get(&visitor.permit(Read)?, id).await?);
            if click.seen.as_ref().is_some_and(|seen| *seen != now) {
                return Err(Error::Conflict(
                    "the rollout has moved on since you opened that form, so nothing was done"
                        .to_owned(),
                ));
            }
            let skip = click.skip.split([' ', ',']).filter(|it| !it.is_empty());
            let skip = skip.map(str::parse).collect::<Result<_, _>>();
            let resume = Resume {
                skip: skip.map_err(|fault| Error::Invalid(format!("skip: {fault}")))?,
                wave: click.wave,
                adopt: Vec::new(),
            };
            rollouts
                .resume(&visitor.permit(Operate)?, id, resume, &IdempotencyKey(None))
                .await
        }
    }?;
    Ok(Outcome::Done)
}

/// Not its version or its state: a notice has to outlast the moves of the steps.
fn stamp(it: &Rollout) -> String {
    let hold = it.hold.as_ref().map(|it| (it.reason, it.wave));
    format!("{} {} {hold:?}", it.is_final, it.canceled_by.is_some())
}

pub async fn page(
    State(app): State<App>,
    visitor: Visitor,
    Shown(Id(id)): Shown<Id<RolloutId>>,
    Shown(Query(search)): Shown<Query<Search>>,
    Shown(Query(view)): Shown<Query<View>>,
) -> Answer {
    let (rollouts, permit) = (&app.services.rollouts, &visitor.permit(Read)?);
    let (mut it, path) = (rollouts.get(permit, &id).await?, format!("/rollouts/{id}"));
    it.explain_pending_steps();
    let time_limit = if view.read {
        READING_TIME
    } else {
        Duration::ZERO
    };
    let plans = match it.kind == Kind::Plan || it.counts.contains_key(&StepState::Waiting) {
        true => rollouts.plans(permit, &id, time_limit).await?,
        false => Default::default(),
    };
    let link = |from: usize, read: &str| {
        let (state, group, from) = (
            text(view.state),
            text(view.group),
            text(Some(from).filter(|it| *it > 0)),
        );
        url(
            &path,
            &[
                ("q", &search.q),
                ("state", &state),
                ("group", &group),
                ("from", &from),
                ("read", read),
            ],
        )
    };
    let groups = graph::groups(&it);
    let steps = chosen_steps(&it, &search, &view, &groups);
    let (shown, end) = (
        steps.iter().skip(view.from).take(PAGE),
        view.from.saturating_add(PAGE),
    );
    let states = choice("state", "State", StepState::VARIANTS, view.state);
    let content = html! {
        div.title #title data-live {
            div {
                p.quiet { (it.id) " · started " (ago(it.created_at)) " by " bdi { (it.created_by) } }
                h1 { bdi { (title(&it)) } }
            }
            span.badges { (standing(&it)) }
        }
        div #why data-live { @if let Some(why) = why(&it) { p.notice.ask { (prose(&why)) } } }
        div.actions #actions data-live { (buttons(&visitor, &it, &path)) }
        div.stack {
            div #notable data-live { (notable(&it, &plans, &path)) }
            div.stack #plans data-live { (plan_groups::cards(&app, &visitor, &it, &plans, &path)) }
            (panel("graph", html! { "Progress" span.count { (it.tally()) } }, html! { (progress(&it)) (graph(&it, &groups)) }))
            div.title.within #all { h2 { "Steps" } (search.form(&format!("{path}#all"), states)) }
            section.card #steps data-live aria-label="Steps" {
                @if steps.len() <= view.from { (nothing("No step matches.")) } @else { (rows(&it, shown.copied())) }
                @if steps.len() > end { a.more href={ (link(end, "")) "#all" } { (number(steps.len() - end)) " more" } }
            }
        }
    };
    let rest_seconds = match (plans.unread, it.is_final) {
        (1.., _) => 0,
        (0, true) => 60,
        // A step moves a moment after its operation's event.
        (0, false) => 3,
    };
    Page {
        rest_seconds,
        stamp: stamp(&it),
        ..Page::new(title(&it), Tab::Rollouts, link(view.from, "true"))
    }
    .show(&visitor, content)
}

fn chosen_steps<'a>(
    it: &'a Rollout,
    search: &Search,
    view: &View,
    groups: &[Vec<usize>],
) -> Vec<&'a RolloutStep> {
    let mut steps = match view.group.and_then(|number| groups.get(number)) {
        Some(group) => Vec::from_iter(group.iter().filter_map(|step| it.steps.get(*step))),
        None => Vec::from_iter(&it.steps),
    };
    steps.retain(|step| {
        let detail = step.detail.as_deref().unwrap_or_default();
        view.state.is_none_or(|state| state == step.state)
            && search.finds(&format!("{} {detail}", step.workspace))
    });
    steps
}

fn why(it: &Rollout) -> Option<String> {
    match (&it.canceled_by, &it.hold, &it.blocked_by) {
        (Some(name), ..) if it.is_final => Some(format!("the rollout was canceled by {name}")),
        (Some(name), ..) => Some(format!(
            "the rollout was canceled by {name}, and its runs are being stopped"
        )),
        (_, Some(hold), _) => Some(hold.detail.clone()),
        (.., Some(run)) => Some(format!(
            "nothing moves until somebody decides on {run}, which is ahead in its workspace"
        )),
        _ => None,
    }
}

fn buttons(visitor: &Visitor, it: &Rollout, path: &str) -> Markup {
    let ask = |verb: Verb, label: &str, tone, warning: &str, fields| {
        Question {
            action: verb.into(),
            label,
            tone,
            warning: warning.to_owned(),
            fields,
        }
        .ask(visitor, path)
    };
    let resume = |label: &str, warning: &str, wave: Option<u32>| {
        let fields = html! {
            @if let Some(wave) = wave { input type="hidden" name="wave" value=(wave); }
            input type="hidden" name="seen" value=(stamp(it));
            label { "Workspaces to leave out (optional)" input name="skip" value=[visitor.typed_into("skip")] placeholder="acme/db, acme/legacy-*"; }
        };
        let tone = if it.kind == Kind::Destroy {
            Tone::Bad
        } else {
            Tone::Good
        };
        ask(Verb::Resume, label, tone, warning, fields)
    };
    let (is_live, is_canceled) = (!it.is_final, it.canceled_by.is_some());
    let repeated = it
        .steps
        .iter()
        .filter(|step| step.did_not_succeed())
        .count();
    if let Err(denied) = authorize(&visitor.principal, Operate) {
        return html! { @if is_live || repeated > 0 { (reason("pause, resume or cancel", denied)) } };
    }
    let pending = |wave| {
        it.steps
            .iter()
            .filter(move |it| it.wave == wave && it.state == StepState::Pending)
    };
    html! {
        @match &it.hold {
            Some(hold @ Hold { wave: Some(wave), .. }) => @match authorize(&visitor.principal, Scope::Approve) {
                Err(denied) if hold.needs_person() => (reason("start the next wave", denied)),
                _ => (resume(&format!("Start wave {wave}"), &format!("This will {} {}.", it.kind, counted(pending(*wave).count(), "workspace")), Some(*wave))),
            },
            Some(_) => (resume("Resume", "Further steps start again.", None)),
            None => @if repeated > 0 && !(is_live && is_canceled) {
                (resume(if is_live { "Retry the failed steps" } else { "Resume" }, &format!("This will {} the {} whose steps failed, were canceled or were skipped.", it.kind, counted(repeated, "workspace")), None))
            },
        }
        @if is_live && !is_canceled {
            @if it.hold.as_ref().is_none_or(|hold| !hold.needs_person()) && it.counts.contains_key(&StepState::Pending) {
                (ask(Verb::Pause, "Pause", Tone::Idle, "No more steps start until it is resumed. Those in flight go on.", comment_field(visitor, false)))
            }
            (ask(Verb::Cancel, "Cancel the rollout", Tone::Idle, "No more steps start, and those in flight are canceled. An apply may stop half done.", comment_field(visitor, false)))
        }
    }
}

/// Without the steps that are in a group of plans.
fn notable(it: &Rollout, plans: &PlanGroups, path: &str) -> Markup {
    let with = |state| it.steps.iter().filter(move |step| step.state == state);
    let blocked = it.steps.iter().filter(|step| step.blocked_by.is_some());
    let steps = with(StepState::Failed)
        .chain(with(StepState::Canceled))
        .chain(blocked);
    let grouped = HashSet::<_>::from_iter(
        plans
            .groups
            .iter()
            .flat_map(|it| &it.runs)
            .map(|it| &it.workspace),
    );
    let waiting = with(StepState::Waiting).filter(|step| !grouped.contains(&step.workspace));
    let steps = Vec::from_iter(steps.chain(waiting));
    html! {
        @if !steps.is_empty() {
            section.card {
                h2 { "Needs attention" span.count { (number(steps.len())) } }
                (rows(it, steps.iter().take(MAX_NOTABLE).copied()))
                @if let Some(next) = steps.get(MAX_NOTABLE) {
                    a.more href={ (url(path, &[("state", &next.state.to_string())])) "#all" } { (number(steps.len() - MAX_NOTABLE)) " more" }
                }
            }
        }
    }
}

fn rows<'a>(it: &Rollout, steps: impl Iterator<Item = &'a RolloutStep>) -> Markup {
    html! {
        ul.rows {
            @for step in steps {
                @let run = step.blocked_by.as_ref().or(step.run.as_ref());
                li { a.row href=(run.map_or_else(|| page_of(&step.workspace), |run| format!("/runs/{run}"))) {
                    strong { (step.workspace) }
                    span.what.whole { bdi { (with_code(step.detail.as_deref().unwrap_or_default())) } }
                    span.badges { (badge(tone_of(step.state), step.state)) }
                    @if it.waves.is_some() { span.aside { "wave " (step.wave) } }
                } }
            }
        }
    }
}

fn progress(it: &Rollout) -> Markup {
    let started = it
        .counts
        .iter()
        .rev()
        .filter(|(state, _)| **state != StepState::Pending);
    let shares = started.scan(0.0, |left, (state, count)| {
        let width = *count as f64 * 100.0 / it.steps.len() as f64;
        Some((
            tone_of(*state),
            std::mem::replace(left, *left + width),
            width,
        ))
    });
    html! { svg.progress aria-hidden="true" { @for (tone, x, width) in shares { rect.(tone) x=(percent(x)) width=(percent(width)) height="100%" {} } } }
}

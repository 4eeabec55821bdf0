//! `runbell_rollout`: a graph of workspaces, applied by one rollout.

use std::{
    collections::{BTreeMap, HashSet},
    num::NonZeroU32,
    time::Duration,
};

use serde::Deserialize;

use super::{
    arguments::{self, Arguments},
    diagnostic::{Diagnostic, Result},
    lifecycle::{Recorded, State},
    log,
    object::Object,
    run,
    schema::{
        Role::{Computed, Optional, Required},
        Schema,
    },
    session::{APPLY_RETRY_TIME, PLAN_RETRY_TIME, Session},
    value::Value,
};
use crate::{
    api::{
        self, Kind, Organization, Rollout, RolloutId, RolloutRequest, RolloutsQuery, RunId,
        StepRequest, StepState, Type, Until, WavesRequest, Workspace,
        text::{counted, some_of},
    },
    client::{self, patiently, retry_for},
};

/// Failed steps whose errors are shown, and workspaces that a message names.
const MAX_SHOWN: usize = 10;

#[rustfmt::skip]
pub fn schema() -> Schema {
    let mut attributes = arguments::attributes();
    attributes.extend([
        Required.of("steps", Type::DYNAMIC, "A list of objects, each with the keys of a step in a rollout's file. When it changes, a new rollout starts."),
        Optional.of("organization", Type::STRING, "Where to look for the steps' tags and projects."),
        Optional.of("max_parallel", Type::NUMBER, "The most steps in flight; 10 by default."),
        Optional.of("max_failures", Type::NUMBER, "When more steps than this have failed, no more start."),
        Optional.of("waves", Type::DYNAMIC, "A canary first, then growing groups: sizes, and pause or approval."),
        Computed.of("runs", Type::map(Type::STRING), "Each workspace's run, by organization/name."),
    ]);
    Schema { description: "Applies workspaces in dependency order.", attributes }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Graph {
    steps: Option<Vec<StepRequest>>,
    organization: Option<Organization>,
    max_parallel: Option<NonZeroU32>,
    max_failures: Option<u32>,
    waves: Option<WavesRequest>,
    /// Its values may be null, which reading would drop.
    #[serde(skip)]
    workspaces: Vec<String>,
}

impl Graph {
    fn of(block: &Object) -> Result<Self> {
        let mut graph = block.read::<Self>()?;
        if let Value::Entries(runs) = block.get("runs") {
            graph.workspaces.extend(runs.keys().cloned());
        }
        Ok(graph)
    }
}

pub fn check(block: &Object) -> Result<()> {
    let graph = block.read::<Graph>()?;
    if let Some(Err(fault)) = graph.waves.as_ref().map(WavesRequest::check) {
        return Err(Diagnostic::invalid("waves", fault));
    }
    let Some(steps) = graph.steps else {
        return Ok(());
    };
    let invalid = |fault: String| Diagnostic::invalid("steps", fault);
    if steps.is_empty() || block.get("steps").has_huge_integer() {
        let fault = "Give at least one step, and no whole number of more than 64 bits.";
        return Err(invalid(fault.to_owned()));
    }
    for (index, step) in steps.iter().enumerate() {
        // With one of these, an apply that was cut short could not join its runs.
        let own = ["revision", "reference", "force", "reapply"];
        let checked = match own.iter().find(|it| step.options.contains_key(**it)) {
            Some(option) => Err(format!("`{option}` is set by the provider; use `triggers`")),
            None => (RolloutRequest::default().operation_for(step)).and_then(|it| it.spec()),
        };
        checked.map_err(|fault| invalid(format!("steps[{index}]: {fault}")))?;
    }
    Ok(())
}

pub fn import(state: &mut Object, id: &str) -> Result<()> {
    let id: RolloutId = id.parse().map_err(|_| {
        let detail =
            "Give the id of a rollout that has succeeded; `runbell rollout list` has them.";
        Diagnostic::error(format_args!("Cannot import {id}"), detail)
    })?;
    state.set("id", Some(id));
    Ok(())
}

pub fn destroy_warning(state: &Object) -> Result<Diagnostic> {
    let workspaces = Graph::of(state)?.workspaces;
    let count = counted(workspaces.len(), "workspace");
    Ok(Diagnostic::warning(
        format_args!("This destroys the resources of {count}"),
        format_args!(
            "They are {}. The resource has `destroy = true`. To keep them, first apply with `destroy = false`.",
            some_of(workspaces, MAX_SHOWN)
        ),
    ))
}

pub async fn refresh(session: &mut Session<'_>, state: &mut Object) -> Result<()> {
    let recorded = state.read::<Recorded>()?;
    let is_imported = recorded.state == State::Imported;
    if let Some(id) = (recorded.id.parse().ok()).filter(|_| is_imported || recorded.is_under_way())
    {
        let own = retry_for(PLAN_RETRY_TIME, || session.client.rollout(&id)).await;
        match client::optional(own)? {
            Some(it)
                if is_imported && (it.kind, it.state) == (Kind::Apply, api::State::Succeeded) =>
            {
                state.set("runs", runs(&it));
            }
            _ if is_imported => {
                let detail = "runbell knows no rollout of this id that has applied its workspaces.";
                return Err(Diagnostic::error(
                    format_args!("Cannot import {id}"),
                    detail,
                ));
            }
            own => own.iter().for_each(|it| record(state, it)),
        }
    }
    let recent = recent(session, PLAN_RETRY_TIME).await?;
    if !is_imported && (recent.iter()).any(|it| recorded.is_followed_by(it.reference.as_deref())) {
        state.set("state", State::Incomplete);
    }
    Ok(())
}

async fn recent(session: &Session<'_>, retry_time: Duration) -> client::Result<Vec<Rollout>> {
    let query = RolloutsQuery::default();
    Ok(retry_for(retry_time, || session.client.rollouts(&query))
        .await?
        .rollouts)
}

/// The newest that was started for this purpose.
async fn earlier(session: &Session<'_>, reference: &str) -> client::Result<Option<Rollout>> {
    let mut recent = recent(session, APPLY_RETRY_TIME).await?.into_iter();
    Ok(recent.find(|it| it.reference.as_deref() == Some(reference)))
}

/// After a failure, a new rollout runs only the workspaces that lack the revision.
pub async fn apply(
    session: &mut Session<'_>,
    planned: &mut Object,
    recorded: &Recorded,
    reference: &str,
) -> Result<()> {
    let recent = recent(session, APPLY_RETRY_TIME).await?;
    let newest = (recent.iter()).find(|it| recorded.is_followed_by(it.reference.as_deref()));
    // An earlier creation with the same inputs may have been destroyed since.
    let still_stands = |it: &Rollout| {
        it.state == api::State::Succeeded
            && !recorded.id.is_empty()
            && newest.is_some_and(|newest| newest.id == it.id)
    };
    let earlier = (recent.iter()).find(|it| it.reference.as_deref() == Some(reference));
    let mut rollout = match earlier {
        Some(it) if !it.is_final || still_stands(it) => with_steps(session, &it.id).await?,
        _ => start(session, &request(planned, Kind::Apply, reference)?).await?,
    };
    if planned.read::<Arguments>()?.waits() {
        rollout = finish(session, rollout).await?;
    }
    record(planned, &rollout);
    Ok(())
}

pub async fn destroy(session: &mut Session<'_>, state: &Object, reference: &str) -> Result<()> {
    let rollout = match earlier(session, reference).await? {
        Some(earlier) if !matches!(earlier.state, api::State::Failed | api::State::Canceled) => {
            with_steps(session, &earlier.id).await?
        }
        _ => {
            let mut request = request(state, Kind::Destroy, reference)?;
            request.dry_run = true;
            refuse_strangers(&start(session, &request).await?, state)?;
            request.dry_run = false;
            start(session, &request).await?
        }
    };
    finish(session, rollout).await.map(drop)
}

/// A pattern or a tag may fit more workspaces today than when it was applied.
fn refuse_strangers(destroy: &Rollout, state: &Object) -> Result<()> {
    let applied = Graph::of(state)?.workspaces;
    let applied = HashSet::<_>::from_iter(applied.iter().flat_map(|it| it.parse::<Workspace>()));
    let strangers = (destroy.steps.iter()).filter(|it| !applied.contains(&it.workspace));
    match Vec::from_iter(strangers.map(|it| it.workspace.to_string())) {
        none if none.is_empty() => Ok(()),
        strangers => Err(Diagnostic::error(
            "The steps now cover workspaces that this resource has not applied",
            format_args!(
                "Nothing has been destroyed. They are {}. Narrow `steps` or change `triggers`, and apply first.",
                some_of(strangers, MAX_SHOWN)
            ),
        )),
    }
}

pub async fn release(session: &Session<'_>, id: &str) -> Result<()> {
    let Ok(id) = id.parse() else {
        return Ok(());
    };
    let rollout = client::optional(with_steps(session, &id).await)?;
    for step in rollout.into_iter().flat_map(|it| it.steps) {
        run::release(session, step.operation).await?;
    }
    Ok(())
}

fn request(block: &Object, kind: Kind, reference: &str) -> Result<RolloutRequest> {
    let (arguments, graph) = (block.read::<Arguments>()?, block.read::<Graph>()?);
    let options = serde_json::to_value(arguments.request(kind, reference));
    let mut options: BTreeMap<String, _> = (options.and_then(serde_json::from_value))
        .map_err(|error| Diagnostic::error("Invalid argument", error))?;
    options.retain(|name, _| !["kind", "workspace"].contains(&name.as_str()));
    let mut request = RolloutRequest {
        kind,
        max_parallel: graph.max_parallel.map(Into::into),
        max_failures: graph.max_failures,
        waves: graph.waves,
        organization: graph.organization,
        steps: graph.steps.unwrap_or_default(),
        options,
        ..RolloutRequest::default()
    };
    if kind == Kind::Destroy && !arguments.auto_approve {
        // A step's `auto` was written with applies in mind.
        request.confirm_by_hand();
    }
    Ok(request)
}

async fn start(session: &Session<'_>, request: &RolloutRequest) -> Result<Rollout> {
    let started = retry_for(APPLY_RETRY_TIME, || session.client.start_rollout(request)).await;
    started.map_err(|error| match error.status() {
        Some(400) => Diagnostic::invalid("steps", error),
        _ => error.into(),
    })
}

async fn with_steps(session: &Session<'_>, id: &RolloutId) -> client::Result<Rollout> {
    retry_for(APPLY_RETRY_TIME, || session.client.rollout(id)).await
}

fn record(state: &mut Object, rollout: &Rollout) {
    state.set("id", Some(&rollout.id));
    state.set("state", State::Service(rollout.state));
    state.set("runs", runs(rollout));
}

fn runs(rollout: &Rollout) -> Value {
    // One that was left out has not been applied, and so must never be destroyed.
    let steps = rollout.steps.iter().filter(|it| !it.left_out);
    let runs = steps.map(|it| (it.workspace.to_string(), it.run.as_ref().into()));
    Value::Entries(runs.collect())
}

async fn finish(session: &mut Session<'_>, mut rollout: Rollout) -> Result<Rollout> {
    let mut told = BTreeMap::<(RunId, Option<String>), String>::new();
    loop {
        let id = &rollout.id;
        let mut lines = vec![format!("{id} is {}: {}", rollout.state, rollout.tally())];
        let waiting = (rollout.steps.iter()).filter(|it| it.state == StepState::Waiting);
        for (step, run) in waiting.filter_map(|it| Some((it, it.run.clone()?))) {
            let key = (run, step.detail.clone());
            if !told.contains_key(&key) {
                let run = patiently(|| session.client.run(&key.0)).await?;
                let standing = run::standing(step.detail.as_deref(), Some(&run));
                let line = format!("{} is waiting{standing}", step.workspace);
                log::needs_somebody(&line);
                told.insert(key.clone(), line);
            }
            lines.extend(told.get(&key).cloned());
        }
        lines.truncate(MAX_SHOWN + 1);
        lines.extend(rollout.hold.as_ref().map(|it| it.detail.clone()));
        let is_held = (rollout.hold.as_ref()).is_some_and(|it| it.needs_person());
        session.tell(lines.join("\n"), is_held);
        if rollout.is_final {
            break;
        }
        rollout = session.client.next_move(&rollout, Until::Final).await?;
    }
    if rollout.state == api::State::Succeeded {
        return Ok(rollout);
    }
    let mut parts = vec![format!("{}: {}", rollout.id, rollout.tally())];
    let steps = rollout.steps.iter();
    let ended = steps.filter(|it| matches!(it.state, StepState::Failed | StepState::Canceled));
    for step in ended.take(MAX_SHOWN) {
        let why = run::explain(session, step.detail.as_deref(), step.run.as_ref()).await;
        parts.push(format!("{}: {why}", step.workspace));
    }
    Err(Diagnostic::error(
        format_args!("The rollout's {} did not succeed", rollout.kind),
        parts.join("\n\n"),
    ))
}

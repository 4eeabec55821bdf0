//! `runbell_run`: one workspace, applied by an operation.

use std::time::Duration;

use serde::Deserialize;

use super::{
    arguments::{self, Arguments},
    diagnostic::{Diagnostic, Diagnostics, Result},
    lifecycle::{Recorded, State},
    object::Object,
    schema::{
        Role::{Computed, Optional},
        Schema,
    },
    session::{APPLY_RETRY_TIME, PLAN_RETRY_TIME, Session},
    value::Value,
    workspace::{self, Choice},
};
use crate::{
    api::{
        self, Kind, Operation, OperationId, OperationRequest, OperationWaitQuery, OperationsQuery,
        Run, RunId, Several, Type, Workspace, WorkspaceId, WorkspaceRef,
    },
    client::{self, patiently, retry_for},
};

/// Of a workspace's operations, so many of the newest are searched for the resource's own.
const RECENT: u32 = 20;

#[rustfmt::skip]
pub fn schema() -> Schema {
    let mut attributes = arguments::attributes();
    attributes.extend(workspace::attributes());
    attributes.extend([
        Optional.of("runbell", Type::STRING, "The module's path of the command. It has no effect."),
        Computed.of("run_id", Type::STRING, "The run's id in TFE."),
        Computed.of("run_url", Type::STRING, "The run's page in TFE."),
    ]);
    Schema { description: "Applies a workspace, and gives its outputs.", attributes }
}

/// The workspace that has been applied, whatever it is called now.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Applied {
    workspace_id: Option<WorkspaceId>,
    workspace_name: Option<Workspace>,
}

impl Applied {
    /// By id where it is known, so that a destroy never reaches a namesake.
    fn workspace(state: &Object) -> Result<WorkspaceRef> {
        match state.read::<Self>()?.workspace_id {
            Some(id) => Ok(WorkspaceRef::Id(id)),
            None => state.read::<Choice>()?.workspace(),
        }
    }
}

pub fn check(block: &Object, notes: &mut Diagnostics) -> Result<()> {
    if *block.get("runbell") != Value::Null {
        let detail = "The provider runs no command. Remove the argument.";
        notes.push(Diagnostic::warning("`runbell` has no effect", detail).on("runbell"));
    }
    block.read::<Choice>().map(drop)
}

pub fn import(state: &mut Object, id: &str) -> Result<()> {
    let workspace: WorkspaceRef = id.parse().map_err(|error| {
        let detail = format!("{error}. Give the workspace, as organization/name or by its id.");
        Diagnostic::error(format_args!("Cannot import {id}"), detail)
    })?;
    state.set("workspace", Some(workspace));
    // New each time, so that an earlier import's requests are not taken for this one's.
    let id = format!("imported-{}", uuid::Uuid::new_v4().simple());
    state.set("id", Some(id));
    Ok(())
}

pub fn has_same_workspace(prior: &Object, proposed: &Object) -> Result<bool> {
    let applied = prior.read::<Applied>()?;
    let names = [
        prior.read::<Choice>()?.workspace,
        applied.workspace_id.map(WorkspaceRef::Id),
        applied.workspace_name.map(WorkspaceRef::Name),
    ];
    let wanted = proposed.read::<Choice>()?.workspace;
    Ok(wanted.is_some() && names.contains(&wanted))
}

/// Asking for the sensitive outputs, or no longer, takes no run.
pub fn plan_secrets(prior: &Object, planned: &mut Object) {
    match [prior, planned].map(|it| it.get("read_sensitive_outputs")) {
        [Value::Bool(true), Value::Bool(true)] => {}
        [_, Value::Bool(true) | Value::Unknown] => planned.set("sensitive_outputs", Value::Unknown),
        _ => planned.set("sensitive_outputs", Value::Null),
    }
}

pub async fn read_secrets(session: &mut Session<'_>, planned: &mut Object) -> Result<()> {
    // The other attributes must stay as they were planned.
    let (workspace, mut read) = (Applied::workspace(planned)?, planned.clone());
    workspace::read_processed(session, &mut read, workspace, APPLY_RETRY_TIME).await?;
    planned.set("sensitive_outputs", read.get("sensitive_outputs").clone());
    Ok(())
}

pub fn destroy_warning(state: &Object) -> Result<Diagnostic> {
    let name = match state.read::<Applied>()?.workspace_name {
        Some(name) => WorkspaceRef::Name(name),
        None => Applied::workspace(state)?,
    };
    Ok(Diagnostic::warning(
        format_args!("This destroys the resources of the workspace {name}"),
        "The resource has `destroy = true`. To keep them, first apply with `destroy = false`.",
    ))
}

pub async fn refresh(session: &mut Session<'_>, state: &mut Object) -> Result<()> {
    let (recorded, workspace) = (state.read::<Recorded>()?, Applied::workspace(state)?);
    let choice = state.read::<Choice>()?;
    let answer = match workspace::ask(session, workspace.clone(), &choice, PLAN_RETRY_TIME).await {
        Err(error) if error.is_not_found() && recorded.state != State::Imported => {
            let summary = format_args!("{workspace} is left as it was recorded");
            session.notes.push(Diagnostic::warning(summary, error));
            return Ok(());
        }
        answer => answer?,
    };
    workspace::record(session, state, &answer)?;
    if recorded.state == State::Imported {
        let last = answer.workspace.last_apply.as_ref();
        state.set(
            "run_id",
            last.map(|it| &it.id).or(answer.written_by.as_ref()),
        );
        state.set("run_url", last.and_then(|it| it.url.as_ref()));
        return Ok(());
    }
    if let Some(id) = recorded.id.parse().ok().filter(|_| recorded.is_under_way()) {
        let own = retry_for(PLAN_RETRY_TIME, || session.client.operation(&id)).await;
        client::optional(own)?.inspect(|it| record(state, it));
    }
    let recent = recent(session, &answer.workspace.workspace, PLAN_RETRY_TIME).await?;
    if (recent.iter()).any(|it| recorded.is_followed_by(it.reference.as_deref())) {
        state.set("state", State::Incomplete);
    }
    Ok(())
}

async fn recent(
    session: &Session<'_>,
    workspace: &Workspace,
    retry_time: Duration,
) -> client::Result<Vec<Operation>> {
    let query = OperationsQuery {
        workspace: Several(Vec::from_iter(workspace.to_string().parse())),
        limit: Some(RECENT),
        ..OperationsQuery::default()
    };
    let page = retry_for(retry_time, || session.client.operations(&query)).await?;
    Ok(page.operations)
}

pub async fn apply(session: &mut Session<'_>, planned: &mut Object, reference: &str) -> Result<()> {
    let (arguments, choice) = (planned.read::<Arguments>()?, planned.read::<Choice>()?);
    let request = OperationRequest {
        workspace: Some(choice.workspace()?),
        ..arguments.request(Kind::Apply, reference)
    };
    let mut operation = start(session, &request).await?;
    if arguments.waits() {
        operation = finish(session, operation).await?;
    }
    record(planned, &operation);
    planned.set("workspace_id", Some(&operation.workspace_id));
    planned.set("workspace_name", Some(&operation.workspace));
    planned.set("outputs", Value::Null);
    planned.set("sensitive_outputs", Value::Null);
    if operation.is_final {
        let workspace = WorkspaceRef::Id(operation.workspace_id);
        workspace::read_processed(session, planned, workspace, APPLY_RETRY_TIME).await?;
    }
    Ok(())
}

fn record(state: &mut Object, operation: &Operation) {
    state.set("id", Some(&operation.id));
    state.set("state", State::Service(operation.state));
    state.set("run_id", operation.runs.last());
    state.set(
        "run_url",
        operation.run.as_ref().and_then(|it| it.url.as_ref()),
    );
}

pub async fn destroy(session: &mut Session<'_>, state: &Object, reference: &str) -> Result<()> {
    // The service joins a destroy that is under way, but not one that ended while Terraform was away.
    if let Some(name) = state.read::<Applied>()?.workspace_name {
        let recent = recent(session, &name, APPLY_RETRY_TIME).await?;
        let newest = (recent.iter()).find(|it| matches!(it.kind, Kind::Apply | Kind::Destroy));
        if newest.is_some_and(|it| {
            it.reference.as_deref() == Some(reference) && it.state == api::State::Succeeded
        }) {
            return Ok(());
        }
    }
    let request = OperationRequest {
        workspace: Some(Applied::workspace(state)?),
        ..state.read::<Arguments>()?.request(Kind::Destroy, reference)
    };
    let operation = start(session, &request).await?;
    finish(session, operation).await.map(drop)
}

/// An import has no operation, and an old one may be gone.
pub async fn release(session: &Session<'_>, id: Option<OperationId>) -> Result<()> {
    if let Some(id) = id {
        let released = retry_for(APPLY_RETRY_TIME, || session.client.release_revision(&id));
        client::optional(released.await)?;
    }
    Ok(())
}

async fn start(session: &mut Session<'_>, request: &OperationRequest) -> Result<Operation> {
    let started = retry_for(APPLY_RETRY_TIME, || session.client.start_operation(request)).await;
    started.map_err(|error| match error.is_not_found() {
        true => Diagnostic::from(error).on("workspace"),
        false => error.into(),
    })
}

async fn finish(session: &mut Session<'_>, mut operation: Operation) -> Result<Operation> {
    loop {
        let (id, needs_somebody) = (&operation.id, operation.state == api::State::Waiting);
        let standing = standing(operation.detail.as_deref(), operation.run.as_ref());
        let line = format!(
            "{}: {id} is {}{standing}",
            operation.workspace, operation.state
        );
        session.tell(line, needs_somebody);
        if operation.is_final {
            break;
        }
        let query = OperationWaitQuery::after(operation.version);
        let waited = patiently(|| session.client.wait_for_operation(id, &query)).await?;
        operation = waited.operation;
    }
    let Operation {
        kind, workspace, ..
    } = &operation;
    for warning in &operation.warnings {
        session.notes.push(Diagnostic::warning(workspace, warning));
    }
    match operation.state {
        api::State::Succeeded => Ok(operation),
        _ => Err(Diagnostic::error(
            format!("The {kind} of {workspace} did not succeed"),
            explain(session, operation.detail.as_deref(), operation.runs.last()).await,
        )),
    }
}

/// What it waits for and for whom, with the link, to follow a state's name.
pub fn standing(detail: Option<&str>, run: Option<&Run>) -> String {
    let facts = run.into_iter().flat_map(Run::policy_facts);
    let facts = facts.map(|(label, text)| format!("{label}: {text}"));
    let notes = detail.map(str::to_owned).into_iter().chain(facts);
    let link = run.map(|it| it.url.clone().unwrap_or_else(|| it.id.to_string()));
    let mut text = String::from_iter(notes.map(|it| format!("; {it}")));
    text.extend(link.map(|it| format!(": {it}")));
    text
}

/// Why it did not succeed, with the run's own error and its link.
pub async fn explain(session: &Session<'_>, detail: Option<&str>, run: Option<&RunId>) -> String {
    let mut parts = Vec::from_iter(detail.map(str::to_owned));
    if let Some(id) = run {
        let (error, run) = match session.client.details(id).await {
            Ok(details) => (details.findings.error, Some(details.run)),
            Err(_) => (None, session.client.run(id).await.ok()),
        };
        parts.extend(error);
        parts.push(run.and_then(|it| it.url).unwrap_or_else(|| id.to_string()));
    }
    parts.join("\n\n")
}

//! What an operation is queued behind. That changes while it sleeps, so it is looked up and not stored.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{
    domain::{
        names::{OperationId, RunId, WorkspaceId},
        operation::State,
    },
    runtime::Result,
    store::Reader,
};

/// Nothing wakes a waiter when a run ahead of its own comes to need a person.
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

pub async fn who_is_ahead(
    reader: &mut Reader,
    workspace: &WorkspaceId,
    own: Option<&OperationId>,
) -> Result<Option<String>> {
    let first = reader.first_in_line(workspace).await?;
    Ok(first
        .filter(|first| Some(first) != own)
        .map(|first| format!("waiting for {first}, which is ahead of it in the workspace")))
}

/// For each of these workspaces whose queue cannot move without a person: the run that waits.
pub async fn blockers(
    reader: &mut Reader,
    workspaces: &[&WorkspaceId],
) -> Result<HashMap<WorkspaceId, RunId>> {
    let mut blockers = HashMap::new();
    for run in reader.undecided_runs(workspaces).await? {
        let operation = match run.operation() {
            Some(id) => reader.operation(&id).await?,
            None => None,
        };
        let blocks = match operation.filter(|it| !it.state.is_final()) {
            // In any other state, it is about to confirm the run itself.
            Some(it) => {
                it.state == State::Waiting && (it.spec.kind.is_ordered() || run.is_in_queue())
            }
            None => run.is_in_queue(),
        };
        blockers.extend(blocks.then_some((run.facts.workspace_id, run.id)));
    }
    Ok(blockers)
}

pub fn behind(run: &RunId) -> String {
    format!("queued behind {run}, which waits for a person")
}

pub fn next_look(due: Instant, may_be_blocked: bool) -> Instant {
    match may_be_blocked {
        true => due.min(Instant::now() + BETWEEN_LOOKS),
        false => due,
    }
}

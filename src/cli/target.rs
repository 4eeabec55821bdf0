//! What a command's argument names.

use anyhow::Context;

use super::{client::Client, output::progress};
use crate::api::{OperationId, RolloutId, RunId, Several, Workspace, WorkspacesQuery};

#[derive(Clone)]
pub enum Target {
    Run(RunRef),
    Operation(OperationId),
    Rollout(RolloutId),
}

#[derive(Clone)]
pub enum RunRef {
    Id(RunId),
    /// Stands for its current run.
    Workspace(Workspace),
}

impl RunRef {
    pub async fn id(self, client: &Client) -> anyhow::Result<RunId> {
        let workspace = match self {
            Self::Id(id) => return Ok(id),
            Self::Workspace(workspace) => workspace,
        };
        let query = WorkspacesQuery {
            workspace: Several(vec![workspace.to_string().parse()?]),
            ..WorkspacesQuery::default()
        };
        let mut found = client.workspaces(&query).await?.workspaces.into_iter();
        let found = found.find(|it| it.workspace.key() == workspace.key());
        let found = found.with_context(|| {
            format!("no workspace {workspace} is known; `runbell workspaces` lists those that you may see")
        })?;
        let run = found.current_run.with_context(|| {
            let organization = workspace.organization();
            format!("no run of {workspace} is known; `runbell backfill {organization}` imports earlier ones")
        })?;
        progress(format_args!(
            "The current run of {workspace} is {}.",
            run.id
        ));
        Ok(run.id)
    }
}

pub fn target(text: &str) -> Result<Target, String> {
    let id = text.trim();
    let ours = id
        .parse()
        .map(Target::Operation)
        .or_else(|_| id.parse().map(Target::Rollout));
    let ids = ", an operation's id (op-…) or a rollout's (ro-…)";
    let ours = ours.ok().filter(|_| !id.contains('/'));
    ours.map_or_else(
        || run_ref(text).map(Target::Run).map_err(|fix| fix + ids),
        Ok,
    )
}

pub fn run_ref(text: &str) -> Result<RunRef, String> {
    match text.trim().parse() {
        Ok(workspace) if text.matches('/').count() == 1 => Ok(RunRef::Workspace(workspace)),
        _ => run_id(text)
            .map(RunRef::Id)
            .map_err(|fix| fix + ", or a workspace (ORG/NAME)"),
    }
}

pub fn run_id(text: &str) -> Result<RunId, String> {
    let fix = "give a run's id (run-…) or its URL in TFE (https://…/runs/run-…)";
    RunId::from_pasted(text).ok_or_else(|| fix.to_owned())
}

/// An empty one is most likely a variable that is not set, and would apply anew every time.
pub fn revision(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty; name what is being applied, or leave the flag out"),
        _ => Ok(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_run_is_found_in_whatever_is_pasted() {
        for text in [
            "run-1",
            " run-1\n",
            "https://tfe.example.com/app/acme/web/runs/run-1",
            "https://tfe.example.com/app/acme/workspaces/runs/runs/run-1/?tab=plan#top",
            "tfe.example.com/app/acme/web/runs/run-1/policies",
        ] {
            assert_eq!(super::run_id(text).unwrap().as_str(), "run-1", "{text}");
        }
        assert!(super::run_id("https://tfe.example.com/app/acme/web").is_err());
    }
}

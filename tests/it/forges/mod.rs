//! Comments and statuses on pull requests.

mod ci;
mod comments;
mod delivery;
mod gitea;
mod outside;
mod server;

use runbell::sim::{Commit, Effect, Failure, Level, RunId, RunSpec, Stage, Status, Webhook};
use serde_json::{Value, json};

use self::server::{Forge, Kind, Trouble};
use crate::support::*;

const DB: &str = "acme/db";
const HEAD: &str = "1111111111111111111111111111111111111111";
const NEW_HEAD: &str = "2222222222222222222222222222222222222222";
const MERGE: &str = "3333333333333333333333333333333333333333";

/// A run that a push started: with a pull request, a speculative one.
fn of_commit(sha: &str, pull_request: Option<u32>) -> RunSpec {
    let commit = Commit {
        sha: sha.into(),
        branch: "main".into(),
        message: "Ask @everybody".into(),
        pull_request,
    };
    RunSpec {
        commit: Some(commit),
        plan_only: pull_request.is_some(),
        ..RunSpec::default()
    }
}

fn plan() -> RunSpec {
    of_commit(HEAD, Some(1))
}

impl Rig {
    /// With the run task, and one entry in `vcs`.
    async fn with_vcs(entry: &str, settings: &[(&str, &str)]) -> Self {
        let own = [
            ("VCS", &*format!("[{{ {entry} }}]")),
            ("RECONCILE__WATCH_INTERVAL", "100ms"),
        ];
        let rig = Self::start(&[QUICK, &own, settings].concat()).await;
        let target = Webhook {
            url: format!("{}/hooks/tfe-task", rig.url),
            secret: Some(SECRET.into()),
        };
        rig.sim.add_run_task(
            "acme",
            "runbell",
            target,
            Level::Advisory,
            &[Stage::PrePlan, Stage::PostPlan],
        );
        rig
    }

    async fn with_forge(kind: Kind, more: &str) -> (Self, Forge) {
        let forge = Forge::start(kind).await;
        (
            Self::with_vcs(&forge.entry(&format!("token = 'forge-token', {more}")), &[]).await,
            forge,
        )
    }

    /// In a workspace that follows `repository`, which is a URL.
    fn push(&self, repository: &str, workspace: &str, spec: RunSpec) -> RunId {
        self.sim.set_repository_url(workspace, repository);
        self.sim.start_run(workspace, spec)
    }
}

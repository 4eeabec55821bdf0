//! Rights go by what a workspace is called now, and by what a token may do now.

mod machines;
mod policies;
mod reloads;
mod renames;
mod signing_in;
mod walk;

use std::collections::BTreeSet;

use runbell::sim::{Commit, Failure, Fault, Output, Requests, RunId, RunSpec, Status};
use serde_json::{Value, json};

use crate::{
    released::released,
    support::{postgres::Postgres, *},
};

const DEV: &str = "dev-token";

/// Settings with the admin's token, and this one besides.
fn tokens(other: &str) -> String {
    format!("tokens = [{{ name = 'root', token = '{ADMIN}', scopes = 'admin' }}, {other}]")
}

fn dev_token(secret: &str, workspaces: &str) -> String {
    tokens(&format!(
        "{{ name = 'dev', token = '{secret}', scopes = 'admin', workspaces = '{workspaces}' }}"
    ))
}

async fn start(settings: &[(&str, &str)]) -> Rig {
    let mut rig =
        Rig::prepare(&[settings, &[("CONFIG", "runbell.toml"), ("TOKENS", "")]].concat()).await;
    rig.write_settings(&dev_token(DEV, "acme/dev-*"));
    rig.serve().await;
    rig
}

fn with_outputs() -> RunSpec {
    RunSpec {
        outputs: vec![Output::new("endpoint", "hidden-output")],
        ..RunSpec::default()
    }
}

async fn waiting_run(rig: &Rig, workspace: &str) -> RunId {
    rig.run_in(workspace, RunSpec::default(), "needs_confirmation")
        .await
}

//! What an installed run task is sent, and its callback.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::Request;
use super::document::{self, Answer, Data, millis};
use super::parts::Part;
use crate::sim::model::{Level, Stage};
use crate::sim::{Error, RunId, TaskStatus, Webhook, World};

/// A run's task results are numbered from here. Those of its scripted tasks come before, one for each stage.
pub const FIRST_INSTALLED: usize = Stage::ALL.len();

#[derive(Serialize)]
struct Payload<'a> {
    payload_version: u8,
    stage: Stage,
    access_token: &'a str,
    capabilities: Capabilities,
    configuration_version_id: String,
    configuration_version_download_url: (),
    is_speculative: bool,
    organization_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_json_api_url: Option<String>,
    run_app_url: String,
    run_created_at: String,
    run_created_by: &'a str,
    run_id: String,
    run_message: &'a str,
    task_result_callback_url: String,
    task_result_enforcement_level: Level,
    task_result_id: String,
    vcs_branch: Option<&'a str>,
    vcs_commit_url: Option<String>,
    vcs_pull_request_url: Option<String>,
    vcs_repo_url: Option<&'a str>,
    workspace_app_url: String,
    workspace_id: String,
    workspace_name: &'a str,
    workspace_working_directory: &'a str,
}

#[derive(Serialize)]
struct Capabilities {
    outcomes: bool,
}

/// Where to send what, for the run's task result at `index`.
pub fn request(world: &World, run: RunId, index: usize) -> Option<(Webhook, String)> {
    let run = world.run(run).ok()?;
    let (result, workspace) = (
        run.task_results.get(index)?,
        world.workspace(run.workspace_id).ok()?,
    );
    let (commit, repository) = (
        world.version(run.version).ok()?.commit.as_ref(),
        &workspace.repository_url,
    );
    let api = format!(
        "{}{}",
        world.url,
        world.options.dialect.api_path().trim_end_matches('/')
    );
    let (id, page) = (
        Part::TaskResults.id(run, FIRST_INSTALLED + index),
        format!("{}/app/{}", world.url, run.workspace()),
    );
    let payload = Payload {
        payload_version: 1,
        stage: result.stage,
        access_token: &result.access_token,
        capabilities: Capabilities { outcomes: true },
        configuration_version_id: run.version.to_string(),
        configuration_version_download_url: (),
        is_speculative: run.spec.plan_only,
        organization_name: &run.organization,
        plan_json_api_url: (result.stage != Stage::PrePlan)
            .then(|| format!("{api}/plans/{}/json-output", Part::Plans.id(run, 0))),
        run_app_url: format!("{page}/runs/{}", run.id),
        run_created_at: millis(run.created_at),
        run_created_by: &run.spec.author,
        run_id: run.id.to_string(),
        run_message: run.message(),
        task_result_callback_url: format!("{api}/task-results/{id}/callback"),
        task_result_enforcement_level: result.level,
        task_result_id: id,
        vcs_branch: commit.map(|it| it.branch.as_str()),
        vcs_commit_url: commit.map(|it| format!("{repository}/commit/{}", it.sha)),
        vcs_pull_request_url: commit
            .and_then(|it| Some(format!("{repository}/pull/{}", it.pull_request?))),
        vcs_repo_url: commit.map(|_| repository.as_str()),
        workspace_app_url: page,
        workspace_id: run.workspace_id.to_string(),
        workspace_name: &run.workspace_name,
        workspace_working_directory: &workspace.working_directory,
    };
    Some((result.target.clone(), serde_json::to_string(&payload).ok()?))
}

/// Sent before a task is saved. Only its token is known to tell it from a real one.
pub fn test_request() -> String {
    serde_json::json!({"payload_version": 1, "access_token": "test-token"}).to_string()
}

/// It takes the task result's own token, and no other.
pub fn callback(world: &mut World, request: &Request, id: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(tag = "type", content = "attributes", rename_all = "kebab-case")]
    enum Body {
        TaskResults {
            status: TaskStatus,
            message: Option<String>,
            url: Option<String>,
        },
    }
    let (run, number) = Part::TaskResults.find(world, id)?;
    let index = number.checked_sub(FIRST_INSTALLED).ok_or(Error::NotFound)?;
    if run.task_results.get(index).map(|it| &it.access_token) != request.token.as_ref() {
        return Ok(document::error(401, "unauthorized", None));
    }
    let Body::TaskResults {
        status,
        message,
        url,
    } = request.json::<Data<_>>()?.data;
    world.take_callback((run.id, index), status, message, url)?;
    Ok(StatusCode::OK.into_response())
}

//! Runs.

use axum::{Json, extract::State};

use super::{
    App,
    extract::{Id, Query},
    problem::Result,
};
use crate::{
    api::{self, RunId},
    domain::access::Caller,
};

/// List runs
#[utoipa::path(
    get, path = "/v1/runs", tag = "runs",
    params(api::RunsQuery),
    responses((status = 200, description = "A page of runs", body = api::RunPage)),
)]
pub async fn list_runs(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<api::RunsQuery>,
) -> Result<Json<api::RunPage>> {
    Ok(Json(app.engine.list_runs(&caller, query).await?))
}

/// Read a run, with its timeline
///
/// It comes from runbell's own database, and costs no call to TFE.
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs",
    params(("id" = RunId, Path)),
    responses((status = 200, description = "The run", body = api::Run)),
)]
pub async fn read_run(
    State(app): State<App>,
    caller: Caller,
    Id(id): Id<RunId>,
) -> Result<Json<api::Run>> {
    Ok(Json(app.engine.run(&caller, &id).await?))
}

/// Wait for a run
///
/// Answers when the goal is reached, the run ends or the time runs out. An untracked run is
/// looked up in TFE and tracked from then on.
#[utoipa::path(
    get, path = "/v1/runs/{id}/wait", tag = "runs",
    params(("id" = RunId, Path), api::WaitQuery),
    responses(
        (status = 200, description = "The run as it stands", body = api::Waited),
        (status = 502, description = "The run is untracked, and TFE could not be asked"),
    ),
)]
pub async fn wait_for_run(
    State(app): State<App>,
    caller: Caller,
    Id(id): Id<RunId>,
    Query(query): Query<api::WaitQuery>,
) -> Result<Json<api::Waited>> {
    Ok(Json(app.engine.wait(&caller, &id, query).await?))
}

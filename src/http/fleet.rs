//! The fleet: its workspaces, what needs attention, its statistics, and the import of its history.

use axum::{Json, extract::State, http::StatusCode};

use super::{
    App,
    extract::{Id, JsonBody, Query},
    problem::Result,
};
use crate::{
    api::{self, Organization},
    domain::access::{
        Permit,
        rights::{Administer, Read},
    },
};

/// List workspaces
///
/// TFE is asked to list them, at most once a minute. If it is slow or down, the answer has what is known.
#[utoipa::path(
    get, path = "/v1/workspaces", tag = "fleet",
    params(api::WorkspacesQuery),
    responses((status = 200, description = "A page of workspaces", body = api::WorkspacePage)),
)]
pub async fn list_workspaces(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::WorkspacesQuery>,
) -> Result<Json<api::WorkspacePage>> {
    Ok(Json(
        app.services.overview.workspaces(&permit, query).await?,
    ))
}

/// Read a workspace's outputs
///
/// With their types, as TFE has them now. It costs three calls to TFE, and one for each sensitive value.
#[utoipa::path(
    get, path = "/v1/workspaces/outputs", tag = "fleet",
    params(api::OutputsQuery),
    responses(
        (status = 200, description = "The workspace and its outputs", body = api::WorkspaceOutputs),
        (status = 404, description = "There is no such workspace"),
        (status = 409, description = "runbell has no TFE token"),
        (status = 502, description = "TFE could not be asked"),
    ),
)]
pub async fn read_outputs(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::OutputsQuery>,
) -> Result<Json<api::WorkspaceOutputs>> {
    Ok(Json(app.services.outputs.get(&permit, query).await?))
}

/// See what needs attention
#[utoipa::path(
    get, path = "/v1/overview", tag = "fleet",
    params(api::OverviewQuery),
    responses((status = 200, description = "The overview", body = api::Overview)),
)]
pub async fn read_overview(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::OverviewQuery>,
) -> Result<Json<api::Overview>> {
    Ok(Json(app.services.overview.get(&permit, query).await?))
}

/// Read statistics
///
/// They cover the runs that ended in the period, but for speculative plans.
#[utoipa::path(
    get, path = "/v1/stats", tag = "fleet",
    params(api::StatsQuery),
    responses((status = 200, description = "The statistics", body = api::Stats)),
)]
pub async fn read_stats(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::StatsQuery>,
) -> Result<Json<api::Stats>> {
    Ok(Json(app.services.overview.stats(&permit, query).await?))
}

/// Import an organization's history
///
/// Needs the `admin` scope. One that has not finished goes on from where it is.
#[utoipa::path(
    post, path = "/v1/backfills", tag = "fleet",
    request_body = api::BackfillRequest,
    responses(
        (status = 202, description = "It has begun", body = api::Backfill),
        (status = 404, description = "TFE has no such organization"),
        (status = 409, description = "runbell has no TFE token"),
        (status = 502, description = "TFE could not be asked"),
    ),
)]
pub async fn start_backfill(
    State(app): State<App>,
    permit: Permit<Administer>,
    JsonBody(request): JsonBody<api::BackfillRequest>,
) -> Result<(StatusCode, Json<api::Backfill>)> {
    Ok((
        StatusCode::ACCEPTED,
        Json(app.services.backfills.start(&permit, request).await?),
    ))
}

/// See how far an import has come
#[utoipa::path(
    get, path = "/v1/backfills/{organization}", tag = "fleet",
    params(("organization" = Organization, Path)),
    responses((status = 200, description = "The organization's last import", body = api::Backfill)),
)]
pub async fn read_backfill(
    State(app): State<App>,
    permit: Permit<Administer>,
    Id(organization): Id<Organization>,
) -> Result<Json<api::Backfill>> {
    Ok(Json(
        app.services.backfills.get(&permit, &organization).await?,
    ))
}

//! Freezes. Reading needs the `read` scope and changing `admin`, with no workspace limit.

use axum::{Json, extract::State, http::StatusCode};

use super::{
    App,
    extract::{Id, JsonBody},
    openapi::IdempotencyHeader,
    problem::Result,
};
use crate::{
    api::{self, FreezeId},
    domain::access::{
        Permit,
        rights::{Administer, ReadAll},
    },
    runtime::IdempotencyKey,
};

/// List the freezes
#[utoipa::path(
    get, path = "/v1/freezes", tag = "policies",
    responses((status = 200, description = "Those of the settings, and those that were set here", body = api::Freezes)),
)]
pub async fn list_freezes(
    State(app): State<App>,
    permit: Permit<ReadAll>,
) -> Result<Json<api::Freezes>> {
    Ok(Json(app.services.policies.freezes(&permit).await?))
}

/// Set a freeze
#[utoipa::path(
    post, path = "/v1/freezes", tag = "policies",
    params(IdempotencyHeader),
    request_body = api::FreezeRequest,
    responses(
        (status = 201, description = "The freeze", body = api::Freeze),
        (status = 409, description = "There are too many freezes"),
        (status = 422, description = "The idempotency key belongs to another request"),
    ),
)]
pub async fn set_freeze(
    State(app): State<App>,
    permit: Permit<Administer>,
    key: IdempotencyKey,
    JsonBody(request): JsonBody<api::FreezeRequest>,
) -> Result<(StatusCode, Json<api::Freeze>)> {
    let freeze = app.services.policies.freeze(&permit, request, &key).await?;
    Ok((StatusCode::CREATED, Json(freeze)))
}

/// Lift a freeze that was set here
#[utoipa::path(
    post, path = "/v1/freezes/{id}/lift", tag = "policies",
    params(("id" = FreezeId, Path)),
    responses((status = 200, description = "The freeze", body = api::Freeze)),
)]
pub async fn lift_freeze(
    State(app): State<App>,
    permit: Permit<Administer>,
    Id(id): Id<FreezeId>,
) -> Result<Json<api::Freeze>> {
    Ok(Json(app.services.policies.lift(&permit, &id).await?))
}

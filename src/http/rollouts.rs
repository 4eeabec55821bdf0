//! Rollouts.

use std::time::Duration;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};

use super::{
    App,
    extract::{Id, JsonBody, Query, trace_parent},
    openapi::IdempotencyHeader,
    problem::Result,
    waiting::{LongPoll, Waiter},
};
use crate::{
    api::{self, RolloutId},
    domain::access::{
        Permit,
        rights::{Operate, Read, Start},
    },
    runtime::IdempotencyKey,
};

/// Start a rollout
///
/// Cycles, unknown workspaces and missing rights are all reported before any run starts.
#[utoipa::path(
    post, path = "/v1/rollouts", tag = "rollouts",
    params(IdempotencyHeader),
    request_body = api::RolloutRequest,
    responses(
        (status = 201, description = "The new rollout", body = api::Rollout),
        (status = 200, description = "What a dry run would start", body = api::Rollout),
        (status = 409, description = "runbell has no TFE token"),
        (status = 422, description = "The idempotency key belongs to another request"),
        (status = 502, description = "TFE could not be asked about the workspaces"),
    ),
)]
pub async fn start_rollout(
    State(app): State<App>,
    permit: Permit<Start>,
    key: IdempotencyKey,
    headers: HeaderMap,
    JsonBody(mut request): JsonBody<api::RolloutRequest>,
) -> Result<(StatusCode, Json<api::Rollout>)> {
    request.trace_parent = trace_parent(&headers);
    let status = if request.dry_run {
        StatusCode::OK
    } else {
        StatusCode::CREATED
    };
    Ok((
        status,
        Json(app.services.rollouts.start(&permit, request, &key).await?),
    ))
}

/// List rollouts
#[utoipa::path(
    get, path = "/v1/rollouts", tag = "rollouts",
    params(api::RolloutsQuery),
    responses((status = 200, description = "A page of rollouts, without their steps", body = api::RolloutPage)),
)]
pub async fn list_rollouts(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::RolloutsQuery>,
) -> Result<Json<api::RolloutPage>> {
    Ok(Json(app.services.rollouts.list(&permit, query).await?))
}

/// Read a rollout
#[utoipa::path(
    get, path = "/v1/rollouts/{id}", tag = "rollouts",
    params(("id" = RolloutId, Path)),
    responses((status = 200, description = "The rollout", body = api::Rollout)),
)]
pub async fn read_rollout(
    State(app): State<App>,
    permit: Permit<Read>,
    Id(id): Id<RolloutId>,
) -> Result<Json<api::Rollout>> {
    Ok(Json(app.services.rollouts.get(&permit, &id).await?))
}

/// Wait for a rollout
#[utoipa::path(
    get, path = "/v1/rollouts/{id}/wait", tag = "rollouts",
    params(("id" = RolloutId, Path), api::OperationWaitQuery),
    responses((status = 200, description = "The rollout as it stands", body = api::WaitedRollout)),
)]
pub async fn wait_for_rollout(
    waiter: Waiter,
    Id(id): Id<RolloutId>,
    Query(query): Query<api::OperationWaitQuery>,
) -> LongPoll {
    waiter.wait(query.timeout, move |services, permit, deadline| {
        let (id, query) = (id.clone(), query.clone());
        async move { services.rollouts.wait(&permit, &id, &query, deadline).await }
    })
}

/// Cancel a rollout
///
/// No more steps start, and those in flight are canceled.
#[utoipa::path(
    post, path = "/v1/rollouts/{id}/cancel", tag = "rollouts",
    params(("id" = RolloutId, Path)),
    request_body = Option<api::Remark>,
    responses(
        (status = 202, description = "The cancellation is stored", body = api::Rollout),
        (status = 409, description = "It has already ended"),
    ),
)]
pub async fn cancel_rollout(
    State(app): State<App>,
    permit: Permit<Operate>,
    Id(id): Id<RolloutId>,
    JsonBody(remark): JsonBody<api::Remark>,
) -> Result<(StatusCode, Json<api::Rollout>)> {
    Ok((
        StatusCode::ACCEPTED,
        Json(app.services.rollouts.cancel(&permit, &id, remark).await?),
    ))
}

/// Group a rollout's plans
///
/// One request reads plans from TFE for about ten seconds. Ask again while `unread` is above 0.
#[utoipa::path(
    get, path = "/v1/rollouts/{id}/plans", tag = "rollouts",
    params(("id" = RolloutId, Path)),
    responses((status = 200, description = "The plans that make the same changes", body = api::PlanGroups)),
)]
pub async fn group_plans(
    State(app): State<App>,
    permit: Permit<Read>,
    Id(id): Id<RolloutId>,
) -> Result<Json<api::PlanGroups>> {
    let time_limit = Duration::from_secs(10);
    Ok(Json(
        app.services
            .rollouts
            .plans(&permit, &id, time_limit)
            .await?,
    ))
}

/// Pause a rollout
///
/// No more steps start until it is resumed. Those in flight go on.
#[utoipa::path(
    post, path = "/v1/rollouts/{id}/pause", tag = "rollouts",
    params(("id" = RolloutId, Path)),
    request_body = Option<api::Remark>,
    responses(
        (status = 200, description = "It is paused", body = api::Rollout),
        (status = 409, description = "It has ended, or is being canceled"),
    ),
)]
pub async fn pause_rollout(
    State(app): State<App>,
    permit: Permit<Operate>,
    Id(id): Id<RolloutId>,
    JsonBody(remark): JsonBody<api::Remark>,
) -> Result<Json<api::Rollout>> {
    Ok(Json(
        app.services.rollouts.pause(&permit, &id, remark).await?,
    ))
}

/// Resume a rollout
///
/// One that has a `hold` goes on, and a wave's approval needs the `approve` scope. Any other repeats the steps that failed, were canceled or were skipped.
#[utoipa::path(
    post, path = "/v1/rollouts/{id}/resume", tag = "rollouts",
    params(
        ("id" = RolloutId, Path),
        IdempotencyHeader,
    ),
    request_body = Option<api::Resume>,
    responses(
        (status = 202, description = "It is under way again", body = api::Rollout),
        (status = 409, description = "There is nothing to repeat, or a run cannot be adopted or a step skipped"),
        (status = 422, description = "The idempotency key belongs to another request"),
        (status = 502, description = "TFE could not be asked about a run"),
    ),
)]
pub async fn resume_rollout(
    State(app): State<App>,
    permit: Permit<Operate>,
    Id(id): Id<RolloutId>,
    key: IdempotencyKey,
    JsonBody(resume): JsonBody<api::Resume>,
) -> Result<(StatusCode, Json<api::Rollout>)> {
    Ok((
        StatusCode::ACCEPTED,
        Json(
            app.services
                .rollouts
                .resume(&permit, &id, resume, &key)
                .await?,
        ),
    ))
}

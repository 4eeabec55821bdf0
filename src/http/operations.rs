//! Operations.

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
    api::{self, Admission, OperationId},
    domain::access::{
        Permit,
        rights::{Operate, Read, Start},
    },
    runtime::IdempotencyKey,
};

/// Start an operation
///
/// The service carries it on whether or not the caller stays.
#[utoipa::path(
    post, path = "/v1/operations", tag = "operations",
    params(IdempotencyHeader),
    request_body = api::OperationRequest,
    responses(
        (status = 201, description = "A new operation", body = api::Operation),
        (status = 200, description = "The operation that is applying, or has applied, this revision", body = api::Operation),
        (status = 404, description = "There is no such workspace"),
        (status = 409, description = "The revision is under way with other options"),
        (status = 422, description = "The idempotency key belongs to another request"),
        (status = 502, description = "TFE could not be asked about the workspace"),
    ),
)]
pub async fn start_operation(
    State(app): State<App>,
    permit: Permit<Start>,
    key: IdempotencyKey,
    headers: HeaderMap,
    JsonBody(mut request): JsonBody<api::OperationRequest>,
) -> Result<(StatusCode, Json<api::Operation>)> {
    request.trace_parent = trace_parent(&headers);
    let operation = app
        .services
        .operations
        .start(&permit, request, &key)
        .await?;
    let is_new = operation.admission == Some(Admission::Created);
    Ok((
        if is_new {
            StatusCode::CREATED
        } else {
            StatusCode::OK
        },
        Json(operation),
    ))
}

/// List operations
#[utoipa::path(
    get, path = "/v1/operations", tag = "operations",
    params(api::OperationsQuery),
    responses((status = 200, description = "A page of operations", body = api::OperationPage)),
)]
pub async fn list_operations(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::OperationsQuery>,
) -> Result<Json<api::OperationPage>> {
    Ok(Json(app.services.operations.list(&permit, query).await?))
}

/// Read an operation
#[utoipa::path(
    get, path = "/v1/operations/{id}", tag = "operations",
    params(("id" = OperationId, Path)),
    responses((status = 200, description = "The operation", body = api::Operation)),
)]
pub async fn read_operation(
    State(app): State<App>,
    permit: Permit<Read>,
    Id(id): Id<OperationId>,
) -> Result<Json<api::Operation>> {
    Ok(Json(app.services.operations.get(&permit, &id).await?))
}

/// Wait for an operation
#[utoipa::path(
    get, path = "/v1/operations/{id}/wait", tag = "operations",
    params(("id" = OperationId, Path), api::OperationWaitQuery),
    responses((status = 200, description = "The operation as it stands", body = api::WaitedOperation)),
)]
pub async fn wait_for_operation(
    waiter: Waiter,
    Id(id): Id<OperationId>,
    Query(query): Query<api::OperationWaitQuery>,
) -> LongPoll {
    waiter.wait(query.timeout, move |services, permit, deadline| {
        let (id, query) = (id.clone(), query.clone());
        async move {
            services
                .operations
                .wait(&permit, &id, &query, deadline)
                .await
        }
    })
}

/// Cancel an operation
///
/// Its run is discarded or canceled, and it ends when that has.
#[utoipa::path(
    post, path = "/v1/operations/{id}/cancel", tag = "operations",
    params(("id" = OperationId, Path)),
    request_body = Option<api::Remark>,
    responses(
        (status = 202, description = "The cancellation is stored", body = api::Operation),
        (status = 409, description = "It has already ended"),
    ),
)]
pub async fn cancel_operation(
    State(app): State<App>,
    permit: Permit<Operate>,
    Id(id): Id<OperationId>,
    JsonBody(remark): JsonBody<api::Remark>,
) -> Result<(StatusCode, Json<api::Operation>)> {
    let operation = app.services.operations.cancel(&permit, &id, remark).await?;
    Ok((StatusCode::ACCEPTED, Json(operation)))
}

/// Release an operation's revision
///
/// The revision no longer counts as applied, so asking for it again starts a run.
#[utoipa::path(
    post, path = "/v1/operations/{id}/release", tag = "operations",
    params(("id" = OperationId, Path)),
    responses((status = 200, description = "The operation", body = api::Operation)),
)]
pub async fn release_revision(
    State(app): State<App>,
    permit: Permit<Operate>,
    Id(id): Id<OperationId>,
) -> Result<Json<api::Operation>> {
    Ok(Json(app.services.operations.release(&permit, &id).await?))
}

//! Operations, and uploading a configuration for one.

use std::time::Duration;

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};

use super::{
    App,
    extract::{Id, JsonBody, Query, read_body},
    problem::Result,
};
use crate::{
    api::{self, Admission, OperationId},
    domain::access::Caller,
    engine::IdempotencyKey,
};

const LARGEST_ARCHIVE: usize = 100 << 20;
const ARCHIVE_TIMEOUT: Duration = Duration::from_mins(10);

/// Start an operation
///
/// The service carries it on whether or not the caller stays.
#[utoipa::path(
    post, path = "/v1/operations", tag = "operations",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, pattern = "^[!#-~]([ -~]{0,253}[!#-~])?$", description = "A repeat within 24 hours gets the first answer")),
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
    caller: Caller,
    key: IdempotencyKey,
    JsonBody(request): JsonBody<api::OperationRequest>,
) -> Result<(StatusCode, Json<api::Operation>)> {
    let operation = app.engine.start_operation(&caller, request, &key).await?;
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
    caller: Caller,
    Query(query): Query<api::OperationsQuery>,
) -> Result<Json<api::OperationPage>> {
    Ok(Json(app.engine.list_operations(&caller, query).await?))
}

/// Read an operation
#[utoipa::path(
    get, path = "/v1/operations/{id}", tag = "operations",
    params(("id" = OperationId, Path)),
    responses((status = 200, description = "The operation", body = api::Operation)),
)]
pub async fn read_operation(
    State(app): State<App>,
    caller: Caller,
    Id(id): Id<OperationId>,
) -> Result<Json<api::Operation>> {
    Ok(Json(app.engine.operation(&caller, &id).await?))
}

/// Wait for an operation
#[utoipa::path(
    get, path = "/v1/operations/{id}/wait", tag = "operations",
    params(("id" = OperationId, Path), api::OperationWaitQuery),
    responses((status = 200, description = "The operation as it stands", body = api::WaitedOperation)),
)]
pub async fn wait_for_operation(
    State(app): State<App>,
    caller: Caller,
    Id(id): Id<OperationId>,
    Query(query): Query<api::OperationWaitQuery>,
) -> Result<Json<api::WaitedOperation>> {
    Ok(Json(
        app.engine.wait_for_operation(&caller, &id, query).await?,
    ))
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
    caller: Caller,
    Id(id): Id<OperationId>,
    JsonBody(remark): JsonBody<api::Remark>,
) -> Result<(StatusCode, Json<api::Operation>)> {
    let operation = app.engine.cancel_operation(&caller, &id, remark).await?;
    Ok((StatusCode::ACCEPTED, Json(operation)))
}

/// Upload a configuration
///
/// It starts no run. Needs the `operate` and `configure` scopes.
#[utoipa::path(
    post, path = "/v1/configurations", tag = "operations",
    params(api::UploadQuery),
    request_body(content = Vec<u8>, content_type = "application/gzip", description = "A tar.gz of at most 100 MiB"),
    responses(
        (status = 201, description = "TFE has it", body = api::Uploaded),
        (status = 404, description = "There is no such workspace"),
        (status = 409, description = "runbell has no TFE token"),
        (status = 413, description = "The archive is too large"),
        (status = 502, description = "TFE did not take it"),
    ),
)]
pub async fn upload_configuration(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<api::UploadQuery>,
    request: Request,
) -> Result<(StatusCode, Json<api::Uploaded>)> {
    app.engine.may_upload(&caller)?;
    let archive = read_body(request.into_body(), LARGEST_ARCHIVE, ARCHIVE_TIMEOUT).await?;
    let uploaded = app.engine.upload(&caller, query, archive).await?;
    Ok((StatusCode::CREATED, Json(uploaded)))
}

//! TFE's webhooks.

use axum::{
    Json,
    extract::{Request, State},
};

use super::{
    App,
    extract::{Query, read_body},
    problem::{Kind, Result},
};
use crate::{
    api,
    domain::access::{Permit, rights::ReadAll},
    services::tracking::Hook,
    tfe::signature,
};

/// Take a notification from TFE
///
/// 200 means that it is committed to disk.
#[utoipa::path(
    post, path = "/hooks/tfe", tag = "webhooks",
    params(("X-TFE-Notification-Signature" = String, Header, description = "Hex HMAC-SHA512 of the body")),
    request_body(content = Object, description = "A notification, at most 1 MiB"),
    responses(
        (status = 200, description = "Committed", body = api::Receipt),
        (status = 400, description = "It is a run task's request"),
        (status = 401, description = "The signature is wrong, empty or missing"),
        (status = 408, description = "The body came too slowly"),
        (status = 413, description = "The body is too large"),
        (status = 503, description = "It cannot be committed now"),
    ),
)]
pub async fn receive(State(app): State<App>, request: Request) -> Result<Json<api::Receipt>> {
    take(app, Hook::Notification, signature::HEADER, request).await
}

/// Take a run task's request from TFE
///
/// 200 means that it is committed to disk. The result follows by callback.
#[utoipa::path(
    post, path = "/hooks/tfe-task", tag = "webhooks",
    params(("X-TFC-Task-Signature" = String, Header, description = "Hex HMAC-SHA512 of the body")),
    request_body(content = Object, description = "A run task's request, at most 1 MiB"),
    responses(
        (status = 200, description = "Committed", body = api::Receipt),
        (status = 400, description = "It does not say where to call back"),
        (status = 401, description = "The signature is wrong, empty or missing"),
        (status = 408, description = "The body came too slowly"),
        (status = 413, description = "The body is too large"),
        (status = 503, description = "It cannot be committed now"),
    ),
)]
pub async fn receive_task(State(app): State<App>, request: Request) -> Result<Json<api::Receipt>> {
    take(app, Hook::RunTask, signature::TASK_HEADER, request).await
}

async fn take(app: App, hook: Hook, header: &str, request: Request) -> Result<Json<api::Receipt>> {
    let (mut parts, body) = request.into_parts();
    let body = read_body(&mut parts, body, &app)
        .await
        .inspect_err(|failure| {
            let outcome = if failure.kind == Kind::TooLarge {
                "too_large"
            } else {
                "incomplete"
            };
            app.services.runtime.metrics.webhooks.count(outcome);
        })?;
    let signature = parts.headers.get(header).map(|value| value.as_bytes());
    let outcome = app.services.tracking.receive(hook, signature, body).await?;
    Ok(Json(api::Receipt { outcome }))
}

/// List the signed webhooks that could not be read
///
/// Needs the `read` scope and no workspace limit, since nobody can tell what they are about.
#[utoipa::path(
    get, path = "/v1/webhooks/unreadable", tag = "webhooks",
    params(api::UnreadableQuery),
    responses((status = 200, description = "A page of them", body = api::UnreadablePage)),
)]
pub async fn list_unreadable(
    State(app): State<App>,
    permit: Permit<ReadAll>,
    Query(query): Query<api::UnreadableQuery>,
) -> Result<Json<api::UnreadablePage>> {
    Ok(Json(
        app.services
            .tracking
            .unreadable_webhooks(&permit, query)
            .await?,
    ))
}

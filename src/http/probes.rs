//! For orchestrators and Prometheus. They need no token and name no workspace.

use axum::{extract::State, http::header, response::IntoResponse};

use super::{App, problem::Result};

/// Whether the process is alive
#[utoipa::path(
    get, path = "/healthz", tag = "probes",
    responses((status = 200, description = "It is", body = String)),
)]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether webhooks can be committed
///
/// TFE's health plays no part.
#[utoipa::path(
    get, path = "/readyz", tag = "probes",
    responses(
        (status = 200, description = "They can", body = String),
        (status = 503, description = "The database is failing, or the service is stopping"),
    ),
)]
pub async fn readyz(State(app): State<App>) -> Result<&'static str> {
    app.engine.check_ready().await?;
    Ok("ok\n")
}

/// Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", tag = "probes",
    responses((status = 200, description = "The text exposition format", body = String)),
)]
pub async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let format = (
        header::CONTENT_TYPE,
        "text/plain; version=0.0.4; charset=utf-8",
    );
    app.engine
        .metrics
        .waiting_clients
        .set(app.capacity.waiting_clients() as i64);
    ([format], app.engine.render_metrics().await)
}

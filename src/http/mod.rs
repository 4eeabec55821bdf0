//! The HTTP routes. They translate; every rule is in `services` or `domain`.

mod actions;
mod admission;
mod audit;
mod connections;
mod events;
mod extract;
mod fleet;
mod freezes;
mod hooks;
mod openapi;
mod operations;
mod parking;
mod probes;
mod problem;
mod respond;
mod rollouts;
mod rules;
mod runs;
mod server;
mod sinks;
mod slack;
mod socket;
mod token;
mod ui;
mod uploads;
mod waiting;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    http::header,
    routing::{get, post},
};
use utoipa_axum::{router::OpenApiRouter, routes};

#[cfg(test)]
pub use self::respond::call;
pub use self::{admission::Capacity, server::serve};
use crate::services::Services;

#[derive(Clone)]
pub struct App {
    pub services: Arc<Services>,
    pub slack: crate::slack::Current,
    pub capacity: Arc<Capacity>,
    pub read_timeout: Duration,
    pub idle_timeout: Duration,
    pub write_timeout: Duration,
    /// For the demo alone: a token in a URL ends up in logs and histories.
    pub takes_token_in_link: bool,
}

/// Each route is declared once, for both the router and the API description.
fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(openapi::preamble())
        .routes(routes!(hooks::receive))
        .routes(routes!(hooks::receive_task))
        .routes(routes!(slack::receive_from_slack))
        .routes(routes!(hooks::list_unreadable))
        .routes(routes!(runs::list_runs))
        .routes(routes!(runs::read_run))
        .routes(routes!(runs::wait_for_run))
        .routes(routes!(runs::explain_run))
        .routes(routes!(runs::read_report))
        .routes(routes!(runs::read_log))
        .routes(routes!(runs::runs_of_commit))
        .routes(routes!(fleet::list_workspaces))
        .routes(routes!(fleet::read_outputs))
        .routes(routes!(fleet::read_overview))
        .routes(routes!(fleet::read_stats))
        .routes(routes!(fleet::start_backfill))
        .routes(routes!(fleet::read_backfill))
        .routes(routes!(actions::confirm_run))
        .routes(routes!(actions::discard_run))
        .routes(routes!(actions::cancel_run))
        .routes(routes!(actions::force_cancel_run))
        .routes(routes!(actions::override_run))
        .routes(routes!(actions::withdraw_approval))
        .routes(routes!(freezes::list_freezes, freezes::set_freeze))
        .routes(routes!(freezes::lift_freeze))
        .routes(routes!(audit::list_audit))
        .routes(routes!(
            operations::start_operation,
            operations::list_operations
        ))
        .routes(routes!(operations::read_operation))
        .routes(routes!(operations::wait_for_operation))
        .routes(routes!(operations::cancel_operation))
        .routes(routes!(operations::release_revision))
        .routes(routes!(uploads::upload_configuration))
        .routes(routes!(uploads::check_upload))
        .routes(routes!(rollouts::start_rollout, rollouts::list_rollouts))
        .routes(routes!(rollouts::read_rollout))
        .routes(routes!(rollouts::wait_for_rollout))
        .routes(routes!(rollouts::cancel_rollout))
        .routes(routes!(rollouts::group_plans))
        .routes(routes!(rollouts::pause_rollout))
        .routes(routes!(rollouts::resume_rollout))
        .routes(routes!(rules::list_rules))
        .routes(routes!(rules::test_rule))
        .routes(routes!(events::list_events))
        .routes(routes!(events::stream_events))
        .routes(routes!(sinks::list_sinks))
        .routes(routes!(sinks::read_sink))
        .routes(routes!(sinks::list_dead_letters))
        .routes(routes!(sinks::test_sink))
        .routes(routes!(sinks::pause_sink))
        .routes(routes!(sinks::resume_sink))
        .routes(routes!(sinks::redrive_sink))
        .routes(routes!(sinks::dismiss_dead_letters))
        .routes(routes!(sinks::replay_sink))
        .routes(routes!(token::read_token))
        .routes(routes!(token::log_out))
        .routes(routes!(probes::healthz))
        .routes(routes!(probes::readyz))
        .routes(routes!(probes::metrics))
}

/// Every route.
pub fn whole() -> Router<App> {
    let (router, description) = routes().split_for_parts();
    // Written once: anybody may ask for it, and writing it would hold up the commits.
    let description = Bytes::from(openapi::finish(description).to_json().unwrap_or_default());
    let description = ([(header::CONTENT_TYPE, "application/json")], description);
    router
        .merge(ui::routes())
        .route("/openapi.json", get(description))
        .fallback(ui::no_such_page)
}

/// For an address that is open to the world.
pub fn hooks_alone() -> Router<App> {
    Router::new()
        .route("/hooks/tfe", post(hooks::receive))
        .route("/hooks/tfe-task", post(hooks::receive_task))
        .route("/hooks/slack", post(slack::receive_from_slack))
        .route("/healthz", get(probes::healthz))
        .route("/readyz", get(probes::readyz))
        .fallback(problem::no_such_route)
}

pub fn finish(routes: Router<App>, app: App) -> Router {
    routes
        .method_not_allowed_fallback(problem::no_such_method)
        .with_state(app)
}

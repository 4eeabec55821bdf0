//! The dashboard: pages rendered on the server, which a small script keeps current.
//!
//! `maud` escapes every value, and `parts::outside_link` is the only way out to a foreign URL.

mod approvals;
mod audit;
mod charts;
mod frame;
mod graph;
mod live;
mod notice;
mod overview;
mod parts;
mod plan_groups;
mod rollout;
mod rollouts;
mod rules;
mod run;
mod run_actions;
mod runs;
mod session;
mod sign_in;
mod sinks;
mod stats;
mod timeline;
mod workspaces;

use axum::{
    Router,
    http::{HeaderValue, header},
    response::Response,
    routing::{get, post},
};
use tower::util::MapResponseLayer;

pub use self::frame::no_such_page;
use super::App;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<App> {
    let asset =
        |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/login", get(sign_in::page).post(sign_in::with_token))
        .route("/login/sso", get(sign_in::to_provider))
        .route("/login/callback", get(sign_in::from_provider))
        .route(
            "/login/terminal",
            get(sign_in::ask_about_terminal).post(sign_in::admit_terminal),
        )
        .route("/logout", post(sign_in::sign_out))
        .route("/audit", get(audit::page))
        .route("/runs/{id}/withdraw", post(run_actions::withdraw))
        .route("/live", get(live::stream))
        .route("/runs", get(runs::page))
        .route("/runs/{id}", get(run::page).post(run_actions::act))
        .route("/workspaces", get(workspaces::list))
        .route("/workspaces/{organization}/{name}", get(workspaces::page))
        .route("/stats", get(stats::page))
        .route("/rollouts", get(rollouts::list))
        .route("/rollouts/{id}", get(rollout::page).post(rollout::act))
        .route("/rules", get(rules::list))
        .route("/rules/{name}", get(rules::page))
        .route("/sinks", get(sinks::list))
        .route("/sinks/{name}", get(sinks::page).post(sinks::act))
        .route(
            "/assets/app.css",
            asset("text/css", include_str!("assets/app.css")),
        )
        .route(
            "/assets/app.js",
            asset("text/javascript", include_str!("assets/app.js")),
        )
        .route(
            "/assets/icon.svg",
            asset("image/svg+xml", include_str!("assets/icon.svg")),
        )
        .route_layer(MapResponseLayer::new(harden))
}

fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

//! The HTTP API. A request is logged, meets any fault, is authenticated and rate-limited, and is
//! then answered in one step under the world's lock.

mod account;
mod call;
mod checks;
mod comments;
mod document;
mod gateway;
mod intercept;
mod limits;
mod logs;
mod operations;
mod parts;
mod plan_json;
mod queue;
mod routes;
mod run_lists;
mod runs;
mod sets;
mod state;
mod subscriptions;
mod tags;
mod task_results;
mod tasks;
mod terraform;
mod versions;
mod workspaces;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{header, request::Parts};
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;

pub(super) use gateway::Gateway;
pub use gateway::Request;
pub use intercept::{Fault, InterceptId, Requests};
pub(super) use task_results::request as task_request;

use super::shared::Shared;

/// Room for a configuration archive.
const BODY_LIMIT: usize = 128 << 20;

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) -> std::io::Result<()> {
    let stopped = shared.stopped.clone().cancelled_owned();
    axum::serve(listener, router(shared))
        .with_graceful_shutdown(stopped)
        .await
}

pub(super) fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .fallback(receive)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(shared)
}

async fn receive(State(shared): State<Arc<Shared>>, parts: Parts, body: Bytes) -> Response {
    let request = Request::new(&parts, body);
    let stopped = shared.stopped.clone();
    // In a task of its own, a parked request outlives its client, as it would in a real server.
    let answer = tokio::spawn(stopped.run_until_cancelled_owned(answer(shared, request)));
    answer
        .await
        .ok()
        .flatten()
        .unwrap_or_else(|| document::proxy_error(503))
}

async fn answer(shared: Arc<Shared>, request: Request) -> Response {
    let (entry, fault) = shared.update(|world| world.admit(&request));

    let response = match fault {
        None => carry_out(&shared, &request).await,
        Some((fault, intercept)) => {
            let early = match fault.follows_effect() {
                true => Some(carry_out(&shared, &request).await),
                false => None,
            };
            if let Some(id) = intercept {
                shared.update(|world| world.gateway.intercepts.catch(id));
            }
            match (fault.response(), intercept) {
                (Some(response), _) => response,
                (None, Some(id)) if !park(&shared, id).await => document::proxy_error(502),
                (None, _) => match early {
                    Some(response) => response,
                    None => carry_out(&shared, &request).await,
                },
            }
        }
    };
    let now = shared.update(|world| {
        world.gateway.answered(entry, response.status());
        world.now()
    });
    (
        [(
            header::DATE,
            now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
        )],
        response,
    )
        .into_response()
}

async fn carry_out(shared: &Shared, request: &Request) -> Response {
    let mut response = shared.update(|world| world.carry_out(request));
    let pending = response.extensions_mut();
    let answer = if let Some(verification) = pending.remove::<subscriptions::Verification>() {
        let (target, body) = verification.webhook();
        let outcome = shared.courier.post(&target, body).await;
        shared.update(|world| verification.finish(world, outcome))
    } else if let Some(draft) = pending.remove::<tasks::Draft>() {
        let outcome = shared
            .courier
            .post_to_task(&draft.task.target, task_results::test_request())
            .await;
        shared.update(|world| draft.finish(world, &outcome))
    } else {
        return response;
    };
    (response.headers().clone(), answer).into_response()
}

/// Waits for the hold to end, and tells whether the request may go on.
async fn park(shared: &Shared, id: InterceptId) -> bool {
    shared
        .find(|world| world.gateway.intercepts.may_go_on(id))
        .await
}

//! What is done for every request: an id, a span, a line in the log and a count.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use tower::Service;
use tracing::Instrument;

use super::{
    App, admission::Admission, audit, connections::Connection, problem::Failure, waiting::LongPoll,
};
use crate::{
    domain::names::{OperationId, RolloutId, RunId},
    runtime::span,
};

const REQUEST_ID: &str = "x-request-id";
const MAX_REQUEST_ID: usize = 128;

/// Not an `async fn`, which would keep room for the request for as long as a long poll lasts.
pub fn respond<'a>(
    app: &'a App,
    connection: &Arc<Connection>,
    router: &Router,
    mut request: Request,
) -> BoxFuture<'a, Response> {
    let runtime = &app.services.runtime;
    let id = given_id(&request).map_or_else(|| runtime.random.word(), str::to_owned);
    let span = span::of_request(&id);
    // Without the query, which can hold the demo's token.
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let admitted = Admission::of(&mut request, app, connection)
        .map(|admission| (admission, Box::pin(router.clone().call(request))));
    let answer = async move {
        record_subject(&path);
        let mut response = match admitted {
            Ok((admission, routed)) => {
                let Ok(mut response) = routed.await;
                if let Some(recorded) =
                    record_refusal(app, &method, &path, &admission, &mut response)
                {
                    recorded.await;
                }
                if let Some(answer) = LongPoll::take_from(&mut response) {
                    response = answer.await;
                }
                Box::pin(admission.hold_answer(response))
                    .await
                    .into_response()
            }
            Err(refusal) => refusal.into_response(),
        };
        let code = response.status().as_u16();
        runtime.metrics.responses.count(code);
        tracing::debug!(%method, path, code, "answered");
        if let Ok(id) = HeaderValue::try_from(id) {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        response
    };
    Box::pin(answer.instrument(span))
}

/// Boxed, so that a long poll keeps no room for it.
fn record_refusal<'a>(
    app: &'a App,
    method: &Method,
    path: &str,
    admission: &Admission,
    response: &mut Response,
) -> Option<BoxFuture<'a, ()>> {
    let (caller, failure) = (
        admission.take_caller(),
        response.extensions_mut().remove::<Failure>(),
    );
    let entry = audit::refusal(method, path, caller, &failure?)?;
    Some(Box::pin(app.services.audit.record_refusal(entry)))
}

/// A proxy's id is kept, so that its log and ours can be joined.
fn given_id(request: &Request) -> Option<&str> {
    let id = request.headers().get(REQUEST_ID)?.to_str().ok()?;
    is_plain(id).then_some(id)
}

/// Whether it can stand in a line of the log without seeming to be more of that line.
fn is_plain(id: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    (1..=MAX_REQUEST_ID).contains(&id.len()) && id.chars().all(is_allowed)
}

fn record_subject(path: &str) -> Option<()> {
    let mut segments = path.trim_start_matches("/v1").split('/').skip(1);
    match (segments.next()?, segments.next()?) {
        ("runs", id) => span::record(&id.parse::<RunId>().ok()?),
        ("operations", id) => span::record(&id.parse::<OperationId>().ok()?),
        ("rollouts", id) => span::record(&id.parse::<RolloutId>().ok()?),
        _ => {}
    }
    Some(())
}

/// One request on a connection of its own, with no socket.
#[cfg(test)]
pub async fn call(app: &App, router: &Router, request: Request) -> Response {
    let connection = app.capacity.connections.admit().await;
    connection.record_head();
    respond(app, &connection, router, request).await
}

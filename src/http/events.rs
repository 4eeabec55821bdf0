//! The event log, by cursor and as Server-Sent Events.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};

use super::{
    App,
    admission::Admission,
    extract::{Query, bearer},
    problem::{Kind, Result},
};
use crate::{
    api::{self, After},
    domain::access::{Permit, rights::Read},
    runtime,
    services::feed::Message,
};

/// Read the event log
#[utoipa::path(
    get, path = "/v1/events", tag = "events",
    params(api::EventsQuery),
    responses(
        (status = 200, description = "A page of events", body = api::EventPage),
        (status = 410, description = "Retention has removed events after the cursor"),
    ),
)]
pub async fn list_events(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(query): Query<api::EventsQuery>,
) -> Result<Json<api::EventPage>> {
    Ok(Json(app.services.feed.events(&permit, &query).await?))
}

/// Follow the event log
///
/// Each message's `id` is its cursor, and its `data` one event.
#[utoipa::path(
    get, path = "/v1/events/stream", tag = "events",
    params(
        api::EventsQuery,
        ("Last-Event-ID" = Option<String>, Header, description = "Takes the place of `after`"),
    ),
    responses(
        (status = 200, description = "Server-Sent Events", content_type = "text/event-stream", body = String),
        (status = 410, description = "Retention has removed events after the cursor"),
    ),
)]
pub async fn stream_events(
    State(app): State<App>,
    permit: Permit<Read>,
    Query(mut query): Query<api::EventsQuery>,
    headers: HeaderMap,
    admission: Admission,
) -> Result<impl IntoResponse> {
    admission.begin_stream()?;
    if let Some(last) = headers
        .get("last-event-id")
        .filter(|value| !value.is_empty())
    {
        let cursor = String::from_utf8_lossy(last.as_bytes()).parse();
        let invalid = |error| Kind::InvalidRequest.because(format!("Last-Event-ID: {error}"));
        query.after = Some(After::Cursor(cursor.map_err(invalid)?));
    }
    // Read before answering, so that a bad cursor gets an error and not an empty stream.
    let one = api::EventsQuery {
        limit: Some(query.limit.map_or(1, |limit| limit.min(1))),
        ..query.clone()
    };
    let first = app.services.feed.events(&permit, &one).await?;

    let revoked = app.services.access.revoked(bearer(&headers)?, &permit);

    let mut hello = Event::default().comment("connected");
    if query.after == Some(After::Now) {
        // Pins "now", so that a client that reconnects before the first event misses nothing.
        hello = hello.id(first.next.to_string());
    }
    let events = first.events.into_iter().map(Message::of);
    let pages = stream::iter([events.collect::<runtime::Result<_>>()?])
        .chain(app.services.feed.clone().follow(permit, query, first.next));
    let message = |it: Arc<Message>| Event::default().id(it.cursor.to_string()).data(&it.json);
    let messages = stream::iter([hello])
        .chain(pages.flat_map(stream::iter).map(message))
        .map(Ok::<_, Infallible>);
    Ok((
        [("x-accel-buffering", "no")],
        Sse::new(messages.take_until(admission.kept_during(revoked)))
            .keep_alive(KeepAlive::default()),
    ))
}

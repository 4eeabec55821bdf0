//! The event stream for a page: only the subjects, since the page fetches itself anew.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    extract::State,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};

use super::{
    frame::{Answer, Shown},
    session::Visitor,
};
use crate::{
    api::{After, EventsQuery},
    domain::access::rights::Read,
    http::{App, admission::Admission},
    services::feed::Message,
};

/// The script reconnects, and so has its session checked again.
const LIFETIME: Duration = Duration::from_mins(5);
/// A service that hangs keeps its connections open, so the script listens for these.
const BETWEEN_PINGS: Duration = Duration::from_secs(4);

pub async fn stream(
    State(app): State<App>,
    visitor: Visitor,
    Shown(admission): Shown<Admission>,
) -> Answer {
    admission.begin_stream()?;
    let changed = app.services.access.may_have_changed(&visitor.principal);
    let query = EventsQuery {
        after: Some(After::Now),
        ..EventsQuery::default()
    };
    let now = app
        .services
        .feed
        .events(&visitor.permit(Read)?, &query)
        .await?
        .next;
    let subjects = |page: Vec<Arc<Message>>| {
        Event::default().data(Vec::from_iter(page.iter().map(|it| it.subject.as_str())).join(" "))
    };
    let messages = app
        .services
        .feed
        .clone()
        .follow(visitor.permit(Read)?, query, now)
        .map(subjects);
    let messages = stream::iter([Event::default().comment("connected")])
        .chain(messages)
        .take_until(admission.kept_during(tokio::time::timeout(LIFETIME, changed)));
    let ping = Event::default().event("ping").data("ping");
    let keep_alive = KeepAlive::new().interval(BETWEEN_PINGS).event(ping);
    let sse = Sse::new(messages.map(Ok::<_, Infallible>)).keep_alive(keep_alive);
    Ok(([("x-accel-buffering", "no")], sse).into_response())
}

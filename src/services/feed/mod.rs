//! Reading the event log, by the page or as it grows.

mod audit;
mod follow;

use std::sync::Arc;

use tokio::sync::broadcast;

pub use self::follow::Message;
use self::follow::{MAX_LAG, News};
use super::{access::Access, serving::page_size};
use crate::{
    api::{self, After},
    domain::{
        access::{Permit, rights::Read},
        event::Cursor,
    },
    runtime::{Error, Result, Runtime},
    store::{EventFilter, MAX_PAGE_BYTES, PageSize, Reader, StoredEvent},
};

/// A reader this close to the end of the log costs too little to wait for a turn to scan.
const NEARLY_CAUGHT_UP: i64 = 1000;

pub struct Feed {
    runtime: Arc<Runtime>,
    access: Arc<Access>,
    news: broadcast::Sender<News>,
}

impl Feed {
    /// Streams get nothing new unless [`Self::keep_reading`] runs.
    pub fn new(runtime: Arc<Runtime>, access: Arc<Access>) -> Self {
        let news = broadcast::Sender::new(MAX_LAG);
        Self {
            runtime,
            access,
            news,
        }
    }

    pub async fn events(
        &self,
        principal: &Permit<Read>,
        query: &api::EventsQuery,
    ) -> Result<api::EventPage> {
        self.access.prepare_for(&query.selector()).await?;
        self.read_events(principal, query, MAX_PAGE_BYTES).await
    }

    async fn read_events(
        &self,
        principal: &Permit<Read>,
        query: &api::EventsQuery,
        bytes: usize,
    ) -> Result<api::EventPage> {
        let rows = page_size(query.limit, 1000)?;
        let (filter, of_audit) = (filter(principal, query), audit::filter(principal, query)?);
        let bounds_now = async |reader: &mut Reader| match of_audit {
            Some(_) => reader.audit_bounds().await,
            None => reader.log_bounds().await,
        };
        let mut reader = self.runtime.store.read();
        let bounds = bounds_now(&mut reader).await?;
        let after = match query.after {
            None => bounds.pruned,
            Some(After::Now) => bounds.last,
            Some(After::Cursor(cursor)) => cursor,
        };
        if after > bounds.last {
            return Err(Error::CursorAhead {
                asked: after,
                last: bounds.last,
            });
        }
        if after == bounds.last {
            return Ok(api::EventPage {
                events: Vec::new(),
                next: after,
                more: false,
            });
        }

        if bounds.last.0 - after.0 > NEARLY_CAUGHT_UP {
            reader = self.runtime.store.scan().await?;
        }
        let size = PageSize { rows, bytes };
        let (events, next) = match &of_audit {
            Some(filter) => audit::events(&mut reader, filter, after, bounds.last, size).await?,
            None => reader.events(&filter, after, bounds.last, size).await?,
        };
        // The log has no gaps, so only a page that starts later can have lost events to
        // retention. That may have run since the bounds were read.
        let follows_on = events
            .first()
            .is_some_and(|first| first.cursor == Cursor(after.0 + 1));
        if query.after.is_some() && !follows_on {
            let pruned = bounds_now(&mut reader).await?.pruned;
            if after < pruned {
                return Err(Error::CursorTooOld {
                    asked: after,
                    pruned,
                });
            }
        }
        Ok(api::EventPage {
            next,
            more: next < bounds.last,
            events: events
                .into_iter()
                .map(|event| self.publish(event))
                .collect(),
        })
    }

    pub(super) fn publish(&self, event: StoredEvent) -> api::Event {
        api::Event {
            specversion: "1.0".to_owned(),
            id: event.id,
            source: self.runtime.store.source().to_owned(),
            kind: event.kind,
            subject: event.subject,
            time: event.time,
            sequence: event.cursor,
            datacontenttype: "application/json".to_owned(),
            data: event.data,
        }
    }
}

fn filter(principal: &Permit<Read>, query: &api::EventsQuery) -> EventFilter {
    EventFilter {
        workspaces: principal.asking(query.selector()),
        types: query.types.0.clone(),
        with_audit: false,
    }
}

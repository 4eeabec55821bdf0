//! Following the log as it grows. One read serves every stream that has caught up, and one that
//! has not reads for itself.

use std::sync::Arc;

use futures_util::{Stream, stream};
use tokio::sync::broadcast;

use super::{Feed, audit, filter};
use crate::{
    api::{self, After},
    domain::{
        access::{Permit, rights::Read},
        event::Cursor,
        names::Workspace,
        selector::{Place, Verdict},
    },
    runtime::{AUDIT_LOG, Error, Result},
    store::{EventFilter, PageSize},
};

/// A stream keeps its page until the client has taken it.
const PAGE: PageSize = PageSize {
    rows: 100,
    bytes: 32 << 10,
};
/// Pages that are kept for the slowest stream.
pub const MAX_LAG: usize = 64;

/// An event, written out once for all who get it.
pub struct Message {
    pub cursor: Cursor,
    pub subject: String,
    pub json: String,
}

impl Message {
    pub fn of(event: api::Event) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            json: serde_json::to_string(&event)?,
            cursor: event.sequence,
            subject: event.subject,
        }))
    }
}

/// `None` tells the streams that the log has grown, and that they have to read it themselves.
pub type News = Option<Arc<Page>>;

/// Every event after one cursor and up to another.
pub struct Page {
    after: Cursor,
    through: Cursor,
    entries: Vec<Entry>,
}

struct Entry {
    kind: String,
    /// By the name that its workspace has now.
    place: Option<Place>,
    message: Arc<Message>,
}

impl Feed {
    /// Reads what is added to the log, for as long as any stream is open. Never returns.
    pub async fn keep_reading(self: Arc<Self>) {
        let (mut grew, mut read_to) = (self.runtime.wakeups.subscribe_to_log(), None);
        loop {
            let start = read_to.take();
            if self.news.receiver_count() > 0 {
                read_to = self.share_from(start).await.ok();
                // After a failure each stream tries for itself, and ends if it fails too.
                if start.is_none() || read_to.is_none() || read_to < start {
                    let _ = self.news.send(None);
                }
            }
            grew.woken().await;
        }
    }

    /// Sends the pages after `start`, if there is one, and returns the end of the log.
    async fn share_from(&self, start: Option<Cursor>) -> Result<Cursor> {
        let mut reader = self.runtime.store.read();
        let last = reader.log_bounds().await?.last;
        let mut after = start.unwrap_or(last);
        while after < last {
            let (events, through) = reader.named_events(after, last, PAGE).await?;
            // A gap is the work of retention, and each stream has to find out what it has lost.
            let is_whole = events.len() as i64 == through.0 - after.0;
            let mut entries = Vec::new();
            for (event, workspace_key) in events {
                let (kind, message) = (event.kind.clone(), Message::of(self.publish(event))?);
                entries.push(Entry {
                    kind,
                    place: workspace_key.parse::<Workspace>().ok().map(Place::from),
                    message,
                });
            }
            let _ = self.news.send(is_whole.then(|| {
                Arc::new(Page {
                    after,
                    through,
                    entries,
                })
            }));
            after = through;
        }
        Ok(last)
    }

    /// The pages that follow `first`, each as soon as it is committed. It ends at shutdown or
    /// when the log cannot be read; the reader then resumes from its last cursor.
    pub fn follow(
        self: Arc<Self>,
        principal: Permit<Read>,
        query: api::EventsQuery,
        first: Cursor,
    ) -> impl Stream<Item = Vec<Arc<Message>>> {
        let follower = Follower {
            news: self.news.subscribe(),
            filter: filter(&principal, &query),
            feed: self,
            principal,
            query,
            read_to: first,
            is_behind: true,
        };
        stream::unfold(follower, async |mut follower| {
            let stopping = follower.feed.runtime.stopping.clone();
            let messages = stopping.run_until_cancelled(follower.next()).await?;
            let log =
                |error: &Error| tracing::warn!(error = %error.chain(), "ended an event stream");
            Some((messages.inspect_err(log).ok()?, follower))
        })
    }
}

struct Follower {
    feed: Arc<Feed>,
    news: broadcast::Receiver<News>,
    principal: Permit<Read>,
    query: api::EventsQuery,
    filter: EventFilter,
    read_to: Cursor,
    is_behind: bool,
}

impl Follower {
    async fn next(&mut self) -> Result<Vec<Arc<Message>>> {
        loop {
            // Boxed, so that an idle stream keeps no room for a query.
            let messages = match self.is_behind {
                _ if audit::is_asked_for(&self.query) => Box::pin(self.read_audit()).await?,
                true => Box::pin(self.read_alone()).await?,
                false => self.take_shared().await,
            };
            if !messages.is_empty() {
                return Ok(messages);
            }
        }
    }

    async fn read_alone(&mut self) -> Result<Vec<Arc<Message>>> {
        // What has been sent so far is in the log, which is read next.
        self.news = self.news.resubscribe();
        self.query.after = Some(After::Cursor(self.read_to));
        let page = self
            .feed
            .read_events(&self.principal, &self.query, PAGE.bytes)
            .await?;
        (self.read_to, self.is_behind) = (page.next, page.more);
        page.events.into_iter().map(Message::of).collect()
    }

    /// Waits for the next entry if there is nothing new.
    async fn read_audit(&mut self) -> Result<Vec<Arc<Message>>> {
        let runtime = self.feed.runtime.clone();
        let mut grew = runtime.wakeups.subscribe(AUDIT_LOG);
        let messages = self.read_alone().await?;
        if messages.is_empty() && !self.is_behind {
            grew.woken().await;
        }
        Ok(messages)
    }

    async fn take_shared(&mut self) -> Vec<Arc<Message>> {
        let page = self.news.recv().await.ok().flatten();
        let verdict = |it: &Entry| self.filter.judge(&it.kind, it.place.as_ref());
        // Only the database knows projects and tags.
        let will_do = |page: &Arc<Page>| {
            page.after <= self.read_to
                && page
                    .entries
                    .iter()
                    .all(|it| verdict(it) != Verdict::Depends)
        };
        let Some(page) = page.filter(will_do) else {
            self.is_behind = true;
            return Vec::new();
        };
        let is_wanted =
            |it: &&Entry| it.message.cursor > self.read_to && verdict(it) == Verdict::Yes;
        let wanted = Vec::from_iter(
            page.entries
                .iter()
                .filter(is_wanted)
                .map(|it| it.message.clone()),
        );
        self.read_to = self.read_to.max(page.through);
        wanted
    }
}

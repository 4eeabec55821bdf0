//! Delivers the event log to sinks. A kind of sink only renders and sends.
//!
//! `pump` delivers, and `control` is what an operator can see and do.

mod control;
mod pump;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{sync::watch, time::Instant};

pub use self::control::report as report_on_sink;
use super::{access::MAX_INDEX_AGE, feed::Feed, reports::Reports, tracking::Tracking};
use crate::{
    api,
    config::Start,
    domain::{
        access::Permit,
        delivery::{Answer, Attempt, AttemptResult, Filter, Policy, place_of},
        names::SinkName,
        selector::{Place, Selector, Verdict},
        text::cut,
    },
    runtime::{Result, Runtime, UnitOfWork},
    store::{Job, StoredEvent},
    tfe::Priority,
};

const MAX_ANSWER_LENGTH: usize = 300;

pub struct Delivery {
    runtime: Arc<Runtime>,
    feed: Arc<Feed>,
    context: Context,
    sinks: watch::Sender<Vec<Arc<Sink>>>,
}

/// What a sink may use to say more than its event does.
pub struct Context {
    pub runtime: Arc<Runtime>,
    pub tracking: Arc<Tracking>,
    pub reports: Arc<Reports>,
}

impl Context {
    pub async fn try_details(&self, run: &api::RunId) -> Option<api::Details> {
        self.reports.try_details(&Permit::for_messages(), run).await
    }
}

pub trait Transport: Send + Sync {
    /// It has to keep to a time-out of its own.
    fn send<'a>(&'a self, context: &'a Context, event: &'a api::Event) -> BoxFuture<'a, Answer>;

    /// Whether the other side is there, found out without sending an event.
    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>>;

    /// Otherwise order holds for each subject.
    fn is_ordered_by_workspace(&self) -> bool {
        false
    }
}

pub struct Sink {
    pub name: SinkName,
    pub kind: &'static str,
    /// Fit to show: no secret is in it.
    pub target: String,
    /// An event has to pass one of them.
    pub filters: Vec<Filter>,
    pub start: Start,
    pub policy: Policy,
    pub transport: Box<dyn Transport>,
}

impl Sink {
    /// Those that the event may pass, as far as its own data tells.
    fn filters_for<'a>(
        &'a self,
        kind: &'a str,
        place: Option<&'a Place>,
    ) -> impl Iterator<Item = &'a Filter> {
        self.filters
            .iter()
            .filter(move |it| it.judge(kind, place) != Verdict::No)
    }

    /// An event waits for the earlier ones of its line.
    fn line_of(&self, event: &StoredEvent) -> String {
        let place = self
            .transport
            .is_ordered_by_workspace()
            .then(|| place_of(&event.data))
            .flatten();
        place.map_or_else(|| event.subject.clone(), |it| it.key())
    }

    /// What wakes its pump, and names it where its `if` has failed.
    fn subject(&self) -> String {
        format!("sink {}", self.name)
    }
}

impl Delivery {
    pub fn new(feed: Arc<Feed>, context: Context) -> Self {
        Self {
            runtime: context.runtime.clone(),
            feed,
            context,
            sinks: watch::Sender::default(),
        }
    }

    /// Commits `work` and replaces the sinks, or fails and does neither.
    pub async fn load(&self, sinks: Vec<Sink>, mut work: UnitOfWork<'_>) -> Result<()> {
        let sinks = Vec::from_iter(sinks.into_iter().map(Arc::new));
        keep_sinks(&mut work, &sinks).await?;
        for sink in &sinks {
            work.schedule(Job::Sink(sink.name.clone()));
        }
        work.commit().await?;
        self.sinks.send_replace(sinks);
        Ok(())
    }

    /// Marks the sinks as still in use, so that retention spares their cursors.
    pub(super) async fn keep_sinks(&self, work: &mut UnitOfWork<'_>) -> Result<()> {
        let sinks = self.sinks.borrow().clone();
        keep_sinks(work, &sinks).await
    }

    fn sink_named(&self, name: &SinkName) -> Option<Arc<Sink>> {
        self.sinks
            .borrow()
            .iter()
            .find(|it| it.name == *name)
            .cloned()
    }

    /// Times and counts one send. Returns its record, and the sink's `Retry-After`.
    async fn attempt(
        &self,
        sink: &Sink,
        event: &api::Event,
        number: u32,
        send: impl Future<Output = Answer>,
    ) -> (Attempt, Option<Duration>) {
        let began = Instant::now();
        let Answer {
            result,
            text,
            retry_after,
        } = send.await;
        self.runtime.metrics.count_attempt(&sink.name, result);
        let attempt = Attempt {
            at: self.runtime.now(),
            sequence: event.sequence,
            kind: event.kind.clone(),
            subject: event.subject.clone(),
            number,
            result,
            // PostgreSQL stores no NUL.
            answer: cut(
                text.replace(char::is_control, " ").trim(),
                MAX_ANSWER_LENGTH,
            ),
            milliseconds: began.elapsed().as_millis() as u64,
        };
        (attempt, retry_after)
    }

    /// Sends the event, unless its workspace or an `if` turns out to rule it out.
    async fn deliver(&self, sink: &Sink, event: &api::Event) -> Answer {
        match self.is_wanted(sink, event).await {
            Ok(true) => sink.transport.send(&self.context, event).await,
            Ok(false) => AttemptResult::Skipped.saying(""),
            Err(error) => AttemptResult::Deferred.saying(format_args!(
                "cannot learn the workspace's project and tags: {error}"
            )),
        }
    }

    /// It is if the tags cannot be known, as when TFE no longer shows the workspace.
    async fn is_wanted(&self, sink: &Sink, event: &api::Event) -> Result<bool> {
        let (reports, mut place) = (&self.context.reports, place_of(&event.data));
        if let Some(known) = place.take() {
            let selectors = Vec::from_iter(
                sink.filters_for(&event.kind, Some(&known))
                    .map(|it| &it.selector),
            );
            place = Some(
                reports
                    .place_for(selectors, known.clone(), MAX_INDEX_AGE, Priority::Active)
                    .await?,
            );
        }
        for filter in sink.filters_for(&event.kind, place.as_ref()) {
            // A workspace that TFE does not show is in no project.
            let by_project = Selector {
                tags: Vec::new(),
                ..filter.selector.clone()
            };
            if place
                .as_ref()
                .is_none_or(|it| by_project.covers(it) == Verdict::Yes)
                && reports
                    .passes(&filter.selector, event, place.as_ref(), sink.subject())
                    .await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

async fn keep_sinks(work: &mut UnitOfWork<'_>, sinks: &[Arc<Sink>]) -> Result<()> {
    let log = work.tx.log_bounds().await?;
    for sink in sinks {
        let start = if sink.start == Start::Now {
            log.last
        } else {
            log.pruned
        };
        work.tx.keep_sink(&sink.name, start, work.now).await?;
    }
    Ok(())
}

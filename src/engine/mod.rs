//! The work: load, call `domain`, save. Rights are checked here, once, for every way in.
//!
//! The database is the truth. Each background task finds its work there, and a wake-up is only
//! a hint, so start-up and recovery are the same code.

mod change;
mod error;
mod events;
mod intake;
mod keys;
mod metrics;
mod reconciler;
mod retention;
mod runs;
mod signals;
mod tracker;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::signals::Signals;
pub use self::{
    error::{Error, Result},
    keys::Keys,
    metrics::Metrics,
};
use crate::{config::Sweep, domain::run::Rules, store::Store, tfe};

/// How long a dead process's claims keep others from taking up its work.
const LEASE: Duration = Duration::from_secs(10);

pub struct Parts {
    pub store: Store,
    pub tfe: tfe::Client,
    pub keys: Keys,
    pub rules: Rules,
    pub sweep: Sweep,
    pub queue_size: usize,
}

pub struct Engine {
    store: Store,
    tfe: tfe::Client,
    keys: Keys,
    rules: Rules,
    sweep: Sweep,
    queue: mpsc::Sender<tracker::Job>,
    signals: Signals,
    /// The last attempt to commit failed.
    cannot_commit: AtomicBool,
    /// A signed webhook was turned away since the last heartbeat.
    dropped_webhook: AtomicBool,
    pub metrics: Metrics,
    /// Cancelled at shutdown, to end waits and streams.
    pub stopping: CancellationToken,
}

impl Engine {
    /// Also returns the background tasks. None of them ends by itself, and any may be aborted.
    pub fn start(parts: Parts) -> (Arc<Self>, JoinSet<()>) {
        let (queue, jobs) = mpsc::channel(parts.queue_size);
        let engine = Arc::new(Self {
            metrics: Metrics::new(&parts.tfe, parts.keys.webhooks.secret_count()),
            store: parts.store,
            tfe: parts.tfe,
            keys: parts.keys,
            rules: parts.rules,
            sweep: parts.sweep,
            queue,
            signals: Signals::default(),
            cannot_commit: AtomicBool::new(false),
            dropped_webhook: AtomicBool::new(false),
            stopping: CancellationToken::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(tracker::run(engine.clone(), jobs));
        tasks.spawn(retention::run(engine.clone()));
        reconciler::spawn(&engine, &mut tasks);
        (engine, tasks)
    }

    /// Whether a webhook that arrived now could be committed. TFE's health plays no part.
    pub async fn check_ready(&self) -> Result<()> {
        if self.stopping.is_cancelled() {
            return Err(Error::Stopping);
        }
        if self.cannot_commit.load(Ordering::Relaxed) {
            return Err(Error::NotCommitted);
        }
        self.store.read().log_bounds().await?;
        Ok(())
    }

    pub async fn render_metrics(&self) -> String {
        // Without the database the counters matter all the more, so the gauges just go stale.
        let mut reader = self.store.read();
        let counts = tokio::time::timeout(Duration::from_secs(2), reader.count_unfinished_runs());
        if let Ok(Ok(counts)) = counts.await {
            self.metrics.set_unfinished_runs(&counts);
        }
        self.metrics.render()
    }
}

/// The size of a page, from what the caller asked for.
fn page_size(asked: Option<u32>, largest: usize) -> Result<usize> {
    match asked {
        Some(0) => Err(Error::Invalid("limit: make it at least 1".to_owned())),
        Some(size) => Ok((size as usize).min(largest)),
        None => Ok(100),
    }
}

//! What every service stands on: time, randomness, the database, TFE, jobs, wake-ups and metrics.
//!
//! Services take all of these from here, so a test can run them on a virtual clock, from a seed.

mod audit;
mod budgets;
mod error;
mod health;
mod idempotency;
mod interests;
pub mod jobs;
mod metrics;
mod names;
mod random;
pub mod replicas;
pub mod span;
mod unit_of_work;
mod wakeups;
pub mod workflow;

use std::{sync::Arc, thread, time::Duration};

use jiff::Timestamp;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::watch,
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;

pub use self::{
    audit::AUDIT_LOG,
    error::{Error, Result},
    health::PROBE_TIMEOUT,
    idempotency::{IdempotencyKey, REPLAY_TIME},
    interests::Interests,
    random::Random,
    unit_of_work::UnitOfWork,
    wakeups::MAX_SLEEP,
};
use self::{
    budgets::SharedBudgets, health::Health, metrics::Metrics, unit_of_work::JobTurns,
    wakeups::Wakeups,
};
use crate::{
    domain::{
        names::Organization,
        run::Rules,
        time::{Clock, TimeExt},
    },
    store::Store,
    tfe::{self, Priority, Session},
};

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

pub struct Runtime {
    clock: Arc<dyn Clock>,
    pub random: Random,
    pub store: Store,
    pub tfe: tfe::Client,
    pub rules: Rules,
    interests: watch::Sender<Arc<Interests>>,
    pub wakeups: Wakeups,
    job_turns: JobTurns,
    pub metrics: Metrics,
    pub health: Health,
    /// Cancelled at shutdown, to end waits and streams.
    pub stopping: CancellationToken,
}

impl Runtime {
    pub fn new(
        clock: Arc<dyn Clock>,
        random: Random,
        store: Store,
        mut tfe: tfe::Client,
        rules: Rules,
    ) -> Self {
        if store.is_shared() {
            let (store, clock) = (store.clone(), clock.clone());
            tfe.share_budgets(Arc::new(SharedBudgets { store, clock }));
        }
        Self {
            clock,
            random,
            store,
            metrics: Metrics::new(&tfe),
            tfe,
            rules,
            interests: watch::Sender::default(),
            wakeups: Wakeups::default(),
            job_turns: JobTurns::default(),
            health: Health::default(),
            stopping: CancellationToken::new(),
        }
    }

    pub fn interests(&self) -> Arc<Interests> {
        self.interests.borrow().clone()
    }

    pub fn set_interests(&self, interests: Interests) {
        self.interests.send_replace(Arc::new(interests));
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn after(&self, delay: Duration) -> Timestamp {
        self.now().plus(delay)
    }

    /// Zero for a time that has passed.
    pub fn until(&self, time: Timestamp) -> Duration {
        time.elapsed_since(self.now())
    }

    /// Runs `work` off the async threads. A simulation has one thread, and another would spoil its determinism.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::CurrentThread => Ok(work()),
            _ => spawn_blocking(work).await.map_err(|_| Error::Stopping),
        }
    }

    /// For work that writes all the time. On SQLite it gets a thread of its own, on which statements cost least.
    pub async fn write_apart(self: Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let handle = Handle::current();
        if self.store.is_shared() || handle.runtime_flavor() == RuntimeFlavor::CurrentThread {
            return work.await;
        }
        // Whichever side ends first ends the other.
        let ended = CancellationToken::new();
        let (_ours, theirs) = (ended.clone().drop_guard(), ended.clone().drop_guard());
        let run = move || {
            crate::store::write_on_this_thread();
            handle.block_on(theirs.token().run_until_cancelled(work))
        };
        match thread::Builder::new().name("writer".to_owned()).spawn(run) {
            Ok(_) => ended.cancelled().await,
            Err(error) => tracing::error!(%error, "cannot start a thread"),
        }
    }

    pub fn session(&self, organization: &Organization, priority: Priority) -> Result<Session<'_>> {
        let session = self.tfe.session(organization, priority);
        session.ok_or_else(|| Error::NoTfeToken(organization.to_string()))
    }

    pub fn require_writes(&self) -> Result<()> {
        match self.tfe.is_read_only() {
            true => Err(tfe::Error::ReadOnly.into()),
            false => Ok(()),
        }
    }
}

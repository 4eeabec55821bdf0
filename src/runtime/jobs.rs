//! The dispatcher. It claims the jobs that are due, renews their leases, and backs off from failures.
//!
//! The database is the truth. A worker finds its work there and a wake-up is only a hint, so
//! start-up and recovery are the same code.

use std::{collections::HashMap, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::{
    task::{Id, JoinError, JoinSet},
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{Error, MAX_SLEEP, Result, Runtime, span};
use crate::{
    domain::time::{TimeExt, doubled},
    store::{JobKind, Lease},
};

/// How long a dead process's claim keeps others from its job.
pub const LEASE: Duration = Duration::from_secs(10);
/// For the difference between the replicas' clocks.
const LEASE_MARGIN: Duration = Duration::from_secs(1);
/// The delay after a failure. It doubles with each one in a row, up to the kind's limit.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(10);
/// A job that has worked for this long before it fails starts its count of failures again.
const RECOVERY_TIME: Duration = Duration::from_mins(1);

/// When the job is next due; `None` if it has nothing more to do.
pub type Done = Result<Option<Timestamp>>;

/// Whether the job changes something outside the database. The others can be dropped at any point.
pub fn has_outside_effects(kind: JobKind) -> bool {
    use JobKind::{Actions, Operation, Rollout, Sink, Slack};
    matches!(kind, Actions | Operation | Rollout | Sink | Slack)
}

/// How many jobs of a kind one process does at once.
fn max_running(kind: JobKind) -> usize {
    match kind {
        // TFE allows so few run lists a minute that more scans would only wait, each holding a page.
        JobKind::Scan | JobKind::Backfill => 2,
        // Renaming a whole fleet must leave room for other calls.
        JobKind::CheckName => 4,
        // Each can hold the list of a large plan.
        JobKind::Report | JobKind::Review | JobKind::CommitRun => 8,
        _ => 256,
    }
}

/// Drops `work` wherever it stands, as a crash would, rather than let it take one more step after
/// the lease may have passed to somebody else. A transaction checks its lease, but a call that
/// leaves the process cannot.
pub async fn while_held<T>(
    runtime: &Runtime,
    lease: &Lease,
    work: impl Future<Output = T>,
) -> Result<T> {
    let mut work = pin!(work);
    poll_fn(
        |context| match runtime.after(LEASE_MARGIN) < lease.lasts_until() {
            true => work.as_mut().poll(context).map(Ok),
            false => Poll::Ready(Err(Error::LeaseLost)),
        },
    )
    .await
}

/// Does the jobs of these kinds. After `stopping`, it returns once none is in the middle of a call.
pub async fn dispatch(
    runtime: Arc<Runtime>,
    kinds: Vec<JobKind>,
    work: impl Fn(Lease) -> BoxFuture<'static, Done> + Send + Sync + 'static,
) {
    let mut dispatcher = Dispatcher {
        runtime: runtime.clone(),
        kinds,
        work: Box::new(work),
        running: JoinSet::new(),
        held: HashMap::new(),
        finished: Vec::new(),
        renew_at: Instant::now(),
    };
    loop {
        let is_stopping = runtime.stopping.is_cancelled();
        if is_stopping {
            dispatcher.kinds.clear();
        }
        let pause = match dispatcher.turn().await {
            Ok(pause) => pause,
            Err(error) => {
                tracing::error!(error = %error.chain(), "cannot take up work");
                sleep(FIRST_RETRY).await;
                Duration::ZERO
            }
        };
        if is_stopping && dispatcher.running.is_empty() {
            return;
        }
        tokio::select! {
            biased;
            Some(first) = dispatcher.running.join_next_with_id() => dispatcher.finish(first),
            () = runtime.stopping.cancelled(), if !is_stopping => {}
            () = runtime.wakeups.jobs.notified() => {}
            () = sleep(pause) => {}
        }
        while let Some(other) = dispatcher.running.try_join_next_with_id() {
            dispatcher.finish(other);
        }
    }
}

struct Dispatcher {
    runtime: Arc<Runtime>,
    kinds: Vec<JobKind>,
    work: Box<dyn Fn(Lease) -> BoxFuture<'static, Done> + Send + Sync>,
    running: JoinSet<Done>,
    /// The lease of each running job, and when it was claimed.
    held: HashMap<Id, (Lease, Instant)>,
    /// Leases to give back, with when each job is next due.
    finished: Vec<(Lease, Option<Timestamp>)>,
    renew_at: Instant,
}

impl Dispatcher {
    /// Gives back, renews and claims leases, all in one commit. Returns the time until the next turn.
    async fn turn(&mut self) -> Result<Duration> {
        let runtime = self.runtime.clone();
        let mut kinds = self.kinds.clone();
        kinds.retain(|kind| self.room_for(*kind) > 0);
        let until_renewal = match self.held.is_empty() {
            true => MAX_SLEEP,
            false => self.renew_at.saturating_duration_since(Instant::now()),
        };
        if self.finished.is_empty() && !until_renewal.is_zero() {
            let next = runtime.store.read().next_jobs(&kinds).await?.into_iter();
            let pauses = next.map(|(_, time)| runtime.until(time));
            let pause = pauses.fold(until_renewal.min(MAX_SLEEP), Duration::min);
            if !pause.is_zero() {
                return Ok(pause);
            }
        }

        let mut tx = runtime.store.write().await?;
        let (now, began) = (runtime.now(), Instant::now());
        let (until, must_renew) = (now.plus(LEASE), began >= self.renew_at);
        for (lease, next) in &self.finished {
            match next.filter(|_| lease.failures > 0) {
                Some(time) => tx.back_off_job(lease, time).await?,
                None => tx.release_job(lease, *next).await?,
            }
        }
        let held = self.held.values().filter(|_| must_renew);
        let renewed = tx
            .renew_leases(&Vec::from_iter(held.map(|it| &it.0)), until)
            .await?;
        let mut claimed = Vec::new();
        for (kind, _) in tx
            .next_jobs(&kinds)
            .await?
            .into_iter()
            .filter(|it| it.1 <= now)
        {
            let (token, room) = (runtime.random.word(), self.room_for(kind));
            claimed.extend(tx.claim_jobs(kind, &token, (now, until), room).await?);
        }
        tx.commit().await?;

        renewed.iter().for_each(|lease| lease.extend(until));
        self.finished.clear();
        if must_renew || self.held.is_empty() {
            self.renew_at = began + LEASE / 3;
        }
        claimed.into_iter().for_each(|lease| self.start(lease));
        Ok(Duration::ZERO)
    }

    fn room_for(&self, kind: JobKind) -> usize {
        let running = self.held.values().filter(|it| it.0.job.kind() == kind);
        max_running(kind).saturating_sub(running.count())
    }

    fn start(&mut self, lease: Lease) {
        let (runtime, held, work) = (
            self.runtime.clone(),
            lease.clone(),
            (self.work)(lease.clone()),
        );
        let job = async move {
            let work = while_held(&runtime, &held, work);
            let done = match has_outside_effects(held.job.kind()) {
                true => Some(work.await),
                false => runtime.stopping.run_until_cancelled(work).await,
            };
            match done {
                None | Some(Err(_) | Ok(Err(Error::LeaseLost))) => Ok(Some(runtime.now())),
                Some(Ok(done)) => done.inspect_err(log_failure),
            }
        };
        let task = self.running.spawn(job.instrument(span::of_job(&lease.job)));
        self.held.insert(task.id(), (lease, Instant::now()));
    }

    /// A panic has been logged, and counts as a failure: one job's must not stop the others.
    fn finish(&mut self, joined: std::result::Result<(Id, Done), JoinError>) {
        let (id, next) =
            joined.map_or_else(|panic| (panic.id(), None), |(id, done)| (id, done.ok()));
        let Some((mut lease, claimed_at)) = self.held.remove(&id) else {
            return;
        };
        // Nobody waits for a scan, and one that fails late has been costly, so it backs off further.
        let is_scan = lease.job.kind() == JobKind::Scan;
        if next.is_some() || (claimed_at.elapsed() > RECOVERY_TIME && !is_scan) {
            lease.failures = 0;
        }
        let next = next.unwrap_or_else(|| {
            let longest = if is_scan {
                self.runtime.rules.intervals.max_interval
            } else {
                MAX_RETRY
            };
            let delay = doubled(FIRST_RETRY, lease.failures, longest);
            lease.failures = lease.failures.saturating_add(1);
            Some(self.runtime.after(delay))
        });
        self.finished.push((lease, next));
    }
}

fn log_failure(error: &Error) {
    match error {
        Error::Tfe(error) => {
            tracing::warn!(%error, "a job's call to TFE failed; it will be repeated")
        }
        _ => tracing::error!(error = %error.chain(), "a job failed; it will be repeated"),
    }
}

//! The one queue through which webhooks and reads reach the database.
//!
//! Whatever arrives while a commit is syncing goes into the next one together, so a burst costs
//! few syncs and a lone webhook waits for no timer.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::{Tracking, notices};
use crate::{
    domain::{
        names::RunId,
        notice::Notice,
        run::{Observation, Snapshot},
        run_task::Callback,
    },
    runtime::{Error, Result, Runtime, UnitOfWork},
    store::{Job, UnreadableWebhook},
};

const MAX_BATCH_SIZE: usize = 256;
/// For the large webhooks that wait for a commit, and so also for one commit.
pub const MAX_QUEUED_BYTES: usize = 8 << 20;
/// A webhook up to this weight is not counted, so that large ones cannot starve it.
const SMALL_BYTES: usize = 32 << 10;

/// What one webhook or one answer from TFE taught us.
#[derive(Clone, Default)]
pub struct Input {
    pub observations: Vec<(RunId, Observation)>,
    pub notices: Vec<Notice>,
    pub unreadable: Option<UnreadableWebhook>,
    pub callback: Option<Callback>,
}

pub struct Entry {
    input: Input,
    /// Gets the number of observations that were of a tracked run.
    committed: oneshot::Sender<Result<usize>>,
    _bytes: Option<OwnedSemaphorePermit>,
}

impl Tracking {
    /// Commits observations, waiting for room in the queue.
    pub(in crate::services) async fn record(
        &self,
        observations: Vec<(RunId, Observation)>,
    ) -> Result<()> {
        if !observations.is_empty() {
            let room = self.queue.reserve().await.map_err(|_| Error::Stopping)?;
            let input = Input {
                observations,
                ..Input::default()
            };
            submit(room, input, None).await?;
        }
        Ok(())
    }

    /// Commits what a read of TFE has shown. `version` is the run's from before the read, if it was tracked.
    pub(in crate::services) async fn record_read(
        &self,
        read: Snapshot,
        version: Option<u32>,
    ) -> Result<()> {
        let id = read.run_id.clone();
        self.record(vec![(id, Observation::read(read, version))])
            .await
    }

    /// Commits a webhook, or refuses it at once if the queue is full. `weight` is about how many bytes it takes.
    pub(super) async fn record_webhook(&self, input: Input, weight: usize) -> Result<usize> {
        let weight = if weight > SMALL_BYTES {
            weight.try_into().unwrap_or(u32::MAX)
        } else {
            0
        };
        let bytes = self
            .queued_bytes
            .clone()
            .try_acquire_many_owned(weight)
            .map_err(|_| Error::Overloaded)?;
        let room = self.queue.try_reserve().map_err(|_| Error::Overloaded)?;
        submit(room, input, Some(bytes)).await
    }
}

async fn submit(
    room: mpsc::Permit<'_, Entry>,
    input: Input,
    bytes: Option<OwnedSemaphorePermit>,
) -> Result<usize> {
    let (committed, answer) = oneshot::channel();
    room.send(Entry {
        input,
        committed,
        _bytes: bytes,
    });
    answer.await.map_err(|_| Error::NotCommitted)?
}

pub async fn keep_committing(runtime: Arc<Runtime>, mut queue: mpsc::Receiver<Entry>) {
    while let Some(first) = queue.recv().await {
        // Gathered after the wait for the turn to write, so that what arrives meanwhile joins in.
        let mut work = Some(runtime.begin().await);
        let others = std::iter::from_fn(|| queue.try_recv().ok());
        let mut batches = vec![Vec::from_iter(
            [first].into_iter().chain(others).take(MAX_BATCH_SIZE),
        )];
        while let Some(batch) = batches.pop() {
            let work = match work.take() {
                Some(work) => work,
                None => runtime.begin().await,
            };
            let outcome = async { commit(work?, &batch).await }.await;
            batches.extend(answer(&runtime, batch, outcome).into_iter().flatten());
        }
    }
}

/// If the database has refused some value, returns the batch's two halves to try apart: the later half, then the earlier.
fn answer(
    runtime: &Runtime,
    mut batch: Vec<Entry>,
    outcome: Result<Vec<usize>>,
) -> Option<[Vec<Entry>; 2]> {
    let refusal = match &outcome {
        Err(Error::Store(error)) if error.is_about_values() => Some(error.to_string()),
        _ => None,
    };
    if refusal.is_some() && batch.len() > 1 {
        return Some([batch.split_off(batch.len() / 2), batch]);
    }
    runtime
        .health
        .record_commit(outcome.is_ok() || refusal.is_some());
    match &outcome {
        Ok(_) => drop(runtime.metrics.commits.inc()),
        Err(error) => tracing::error!(error = %error.chain(), "cannot commit"),
    }
    let mut tracked = outcome.unwrap_or_default().into_iter();
    for entry in batch {
        let failure = || {
            refusal
                .clone()
                .map_or(Error::NotCommitted, Error::Unstorable)
        };
        // The caller may have hung up; what it sent is committed all the same.
        let _ = entry.committed.send(tracked.next().ok_or_else(failure));
    }
    None
}

async fn commit(mut work: UnitOfWork<'_>, batch: &[Entry]) -> Result<Vec<usize>> {
    let observations = Vec::from_iter(batch.iter().flat_map(|entry| &entry.input.observations));
    work.load(Vec::from_iter(observations.iter().map(|(id, _)| id)))
        .await?;
    work.load_names(
        observations
            .iter()
            .filter_map(|(_, it)| it.workspace_id())
            .collect(),
    )
    .await?;

    let mut tracked_by_input = Vec::with_capacity(batch.len());
    for entry in batch {
        let (input, mut tracked) = (entry.input.clone(), 0);
        for (id, observation) in input.observations {
            tracked += usize::from(work.observe(&id, observation).await?);
        }
        for notice in input.notices {
            notices::announce_once(&mut work, notice).await?;
        }
        if let Some(webhook) = input.unreadable {
            work.tx.keep_unreadable(webhook).await?;
        }
        if let Some(callback) = input.callback {
            work.tx.add_callback(&callback).await?;
            work.schedule(Job::Callback(callback.id));
        }
        tracked_by_input.push(tracked);
    }
    work.commit().await?;
    Ok(tracked_by_input)
}

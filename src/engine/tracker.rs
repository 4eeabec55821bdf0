//! The one queue through which webhooks and reads reach the database.
//!
//! Whatever arrives while a commit is syncing goes into the next one together, so a burst costs
//! few syncs and a lone webhook waits for no timer.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};

use super::{Engine, Error, Result, change::Change};
use crate::{
    api::WorkspaceNotice,
    domain::{
        event::EventType,
        names::RunId,
        notice::{Notice, NoticeKind},
        run::Observation,
        time::TimeExt,
    },
    store::UnreadableWebhook,
};

const LARGEST_BATCH: usize = 256;

/// What one webhook or one answer from TFE taught us.
#[derive(Default)]
pub struct Input {
    pub observations: Vec<(RunId, Observation)>,
    pub notices: Vec<Notice>,
    pub unreadable: Option<UnreadableWebhook>,
}

pub struct Job {
    input: Input,
    /// Gets the number of observations that were of a tracked run. Dropped if the commit fails.
    committed: oneshot::Sender<usize>,
}

impl Engine {
    /// Commits observations, waiting for room in the queue.
    pub(super) async fn record(&self, observations: Vec<(RunId, Observation)>) -> Result<()> {
        if !observations.is_empty() {
            let room = self.queue.reserve().await.map_err(|_| Error::Stopping)?;
            submit(
                room,
                Input {
                    observations,
                    ..Input::default()
                },
            )
            .await?;
        }
        Ok(())
    }

    /// Commits a webhook, or refuses it at once if the queue is full.
    pub(super) async fn record_webhook(&self, input: Input) -> Result<usize> {
        submit(
            self.queue.try_reserve().map_err(|_| Error::Overloaded)?,
            input,
        )
        .await
    }
}

async fn submit(room: mpsc::Permit<'_, Job>, input: Input) -> Result<usize> {
    let (committed, answer) = oneshot::channel();
    room.send(Job { input, committed });
    answer.await.map_err(|_| Error::NotCommitted)
}

pub async fn run(engine: Arc<Engine>, mut queue: mpsc::Receiver<Job>) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, LARGEST_BATCH).await > 0 {
        let (inputs, callers): (_, Vec<_>) =
            jobs.drain(..).map(|it| (it.input, it.committed)).unzip();
        let outcome = commit(&engine, inputs).await;
        engine.health.note_commit(outcome.is_ok());
        match outcome {
            Ok(tracked) => {
                engine.metrics.commits.inc();
                for (caller, tracked) in callers.into_iter().zip(tracked) {
                    // The caller may have hung up; what it sent is committed all the same.
                    let _ = caller.send(tracked);
                }
            }
            Err(error) => tracing::error!(error = %error.chain(), "cannot commit"),
        }
    }
}

async fn commit(engine: &Engine, inputs: Vec<Input>) -> Result<Vec<usize>> {
    let mut change = Change::begin(engine).await?;
    let observations = inputs.iter().flat_map(|input| &input.observations);
    change
        .load(observations.map(|(id, _)| id).collect::<Vec<_>>())
        .await?;

    let mut tracked_by_input = Vec::with_capacity(inputs.len());
    for input in inputs {
        let mut tracked = 0;
        for (id, observation) in input.observations {
            tracked += usize::from(change.observe(&id, observation).await?);
        }
        for notice in input.notices {
            announce_once(engine, &mut change, notice).await?;
        }
        if let Some(webhook) = input.unreadable {
            change.tx.keep_unreadable(webhook).await?;
        }
        tracked_by_input.push(tracked);
    }
    change.commit().await?;
    Ok(tracked_by_input)
}

async fn announce_once(engine: &Engine, change: &mut Change<'_>, notice: Notice) -> Result<()> {
    // Of the meaning, not the bytes: a workspace's and its project's configuration both fire.
    let digest = hex::encode(Sha256::digest(serde_json::to_vec(&notice.identity())?));
    let expires_at = change
        .now
        .plus(notice.repeats_within(engine.rules.retention));
    if change
        .tx
        .see_notice(&digest, change.now, expires_at)
        .await?
    {
        let (kind, workspace) = (
            EventType::Workspace(notice.kind()),
            notice.workspace.clone(),
        );
        if notice.kind() == NoticeKind::Deleted {
            change.tx.forget_workspace(&workspace).await?;
        } else if let Some(drift) = notice.drift() {
            change.tx.note_drift(&workspace, drift, change.now).await?;
        }
        change.emit(
            kind,
            &workspace.to_string(),
            Some(&workspace),
            &WorkspaceNotice::from(notice),
        )?;
    }
    Ok(())
}

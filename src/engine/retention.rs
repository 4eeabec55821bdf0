//! Removes finished work that is older than retention.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Engine, Result, change::Change, idempotency::REPLAY_TIME};
use crate::domain::{rollout::VARIABLES_LIFETIME, time::TimeExt};

/// Rows per transaction: few enough that a webhook hardly waits behind one.
const BATCH: usize = 500;

pub async fn run(engine: Arc<Engine>) {
    let interval =
        (engine.rules.retention / 4).clamp(Duration::from_millis(100), Duration::from_mins(10));
    loop {
        if let Err(error) = prune(&engine).await {
            tracing::error!(error = %error.chain(), "cannot apply retention");
        }
        tokio::time::sleep(interval).await;
    }
}

async fn prune(engine: &Engine) -> Result<()> {
    let now = Timestamp::now();
    let before = now.minus(engine.rules.retention);
    let mut change = Change::begin(engine).await?;
    let sinks = engine.sinks.borrow().clone();
    change.keep_sinks(&sinks).await?;
    change.tx.prune_sinks(before).await?;
    change.tx.prune_workspaces(before).await?;
    change.tx.prune_tallies(now).await?;
    change.commit().await?;
    loop {
        let mut tx = engine.store.write().await?;
        let removed = [
            tx.prune_runs(before, BATCH).await?,
            tx.prune_events(before, BATCH).await?,
            tx.prune_operations(before, BATCH).await?,
            tx.prune_names(before, BATCH).await?,
            tx.prune_applies(before, BATCH).await?,
            tx.prune_requests(now.minus(REPLAY_TIME), BATCH).await?,
            tx.prune_memos(now, BATCH).await?,
        ];
        let has_more_rollouts = tx.prune_rollout(before).await?
            || tx.expire_variables(now.minus(VARIABLES_LIFETIME)).await?;
        tx.prune_webhooks(before, now).await?;
        tx.prune_set_aside(before).await?;
        tx.commit().await?;
        if !has_more_rollouts && removed.iter().all(|count| *count < BATCH) {
            return Ok(());
        }
    }
}

//! Removes finished work that is older than retention, and brings old records up to date.

use std::{sync::Arc, time::Duration};

use super::delivery::Delivery;
use crate::{
    domain::{rollout::VARIABLES_LIFETIME, time::TimeExt},
    runtime::{REPLAY_TIME, Result, Runtime, jobs::Done},
};

/// Rows per transaction: few enough that a webhook hardly waits behind one.
const BATCH: usize = 500;

pub struct Housekeeping {
    pub runtime: Arc<Runtime>,
    pub delivery: Arc<Delivery>,
    pub audit_retention: Duration,
}

impl Housekeeping {
    pub async fn apply_retention(&self) -> Done {
        let (runtime, retention) = (&self.runtime, self.runtime.rules.retention);
        let interval = (retention.min(self.audit_retention) / 4)
            .clamp(Duration::from_millis(100), Duration::from_mins(10));
        let mut work = runtime.begin().await?;
        let (now, before) = (work.now, work.now.minus(retention));
        self.delivery.keep_sinks(&mut work).await?;
        work.tx.prune_sinks(before).await?;
        work.tx.prune_workspaces(before).await?;
        work.tx.prune_tallies(now).await?;
        work.tx.prune_samples(before).await?;
        work.tx.prune_freezes(before).await?;
        work.commit().await?;
        loop {
            let mut tx = runtime.store.write().await?;
            let removed = [
                tx.prune_runs(before, BATCH).await?,
                tx.prune_events(before, BATCH).await?,
                tx.prune_operations(before, BATCH).await?,
                tx.prune_names(before, BATCH).await?,
                tx.prune_applies(before, BATCH).await?,
                tx.prune_requests(now.minus(REPLAY_TIME), BATCH).await?,
                tx.prune_expired(now, BATCH).await?,
                tx.prune_audit(now.minus(self.audit_retention), BATCH)
                    .await?,
            ];
            let has_more_rollouts = tx.prune_rollout(before).await?
                || tx.expire_variables(now.minus(VARIABLES_LIFETIME)).await?;
            tx.prune_webhooks(before, now).await?;
            tx.prune_set_aside(before).await?;
            tx.commit().await?;
            if !has_more_rollouts && removed.iter().all(|count| *count < BATCH) {
                self.sample_old_runs().await?;
                return Ok(Some(runtime.after(interval)));
            }
        }
    }

    /// Brings the runs that an earlier release stored into the statistics.
    async fn sample_old_runs(&self) -> Result<()> {
        let (store, mut start) = (&self.runtime.store, None);
        while let Some(runs) = store.read().unsampled_runs(start.as_ref()).await? {
            start.clone_from(&runs.next);
            let mut tx = store.write().await?;
            tx.add_unsampled(runs).await?;
            tx.commit().await?;
        }
        let mut tx = store.write().await?;
        tx.finish_sampling().await?;
        Ok(tx.commit().await?)
    }
}

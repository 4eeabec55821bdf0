//! What the ways in and out need to keep across a crash: work put off, and small notes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::JoinSet;

use super::{Engine, Result, jobs};
use crate::{
    domain::time::TimeExt,
    store::{JobKind, Lease},
};

/// After its time, a chore that is still not done is dropped, and its name is free again.
const CHORE_LIFETIME: Duration = Duration::from_hours(24);

fn memo_of(chore: &str) -> String {
    format!("chore/{chore}")
}

impl Engine {
    /// Returns once the chore is on disk. A name that has been used is ignored.
    pub async fn put_off(
        &self,
        name: &str,
        chore: &impl Serialize,
        until: Timestamp,
    ) -> Result<()> {
        let (mut tx, now) = (self.store.write().await?, Timestamp::now());
        if tx
            .memo::<serde::de::IgnoredAny>(&memo_of(name), now)
            .await?
            .is_none()
        {
            tx.keep_memo(&memo_of(name), chore, until.max(now).plus(CHORE_LIFETIME))
                .await?;
            tx.schedule_jobs(&[(&JobKind::Chore.of(name), until)])
                .await?;
            tx.commit().await?;
            self.signals.jobs(JobKind::Chore).set(until);
        }
        Ok(())
    }

    /// `work` gets each chore with its name, at least once, and says how soon to try it again.
    pub fn do_chores<C, F>(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        work: impl Fn(Arc<Self>, String, C) -> F + Clone + Send + 'static,
    ) where
        C: DeserializeOwned + Send,
        F: Future<Output = Option<Duration>> + Send,
    {
        jobs::spawn(self, tasks, JobKind::Chore, move |engine, lease: Lease| {
            let work = work.clone();
            async move {
                let name = lease.job.subject;
                let Some(chore) = engine.recall(&memo_of(&name)).await? else {
                    return Ok(None);
                };
                Ok(work(engine, name, chore)
                    .await
                    .map(|pause| Timestamp::now().plus(pause)))
            }
        });
    }

    pub async fn recall<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.store.read().memo(name, Timestamp::now()).await?)
    }

    pub async fn remember(
        &self,
        name: &str,
        value: &impl Serialize,
        lifetime: Duration,
    ) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.keep_memo(name, value, Timestamp::now().plus(lifetime))
            .await?;
        Ok(tx.commit().await?)
    }
}

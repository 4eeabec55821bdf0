//! A refusal costs its caller nothing, so only so many are recorded one by one. The rest are counted.

use std::{
    collections::BTreeMap,
    sync::{Arc, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::Audit;
use crate::{
    domain::{
        audit::{Action, Entry},
        text::counted,
    },
    runtime::Result,
};

const PERIOD: Duration = Duration::from_mins(10);
/// In one period, for all unknown callers together.
const MAX_OF_UNKNOWN: usize = 10;
const MAX_OF_EACH_KNOWN: usize = 100;
/// Any further ones count as unknown.
const MAX_CALLERS: usize = 200;
/// The caller's answer waits for the entry, but not for a database that is away.
const TIMEOUT: Duration = Duration::from_secs(2);

/// By the caller's name: how often it has been refused in this period, and who it is.
#[derive(Default)]
pub struct Allowances(BTreeMap<Option<String>, (usize, Entry)>);

fn allowance(name: &Option<String>) -> usize {
    name.as_ref().map_or(MAX_OF_UNKNOWN, |_| MAX_OF_EACH_KNOWN)
}

impl Allowances {
    fn take(&mut self, entry: &Entry) -> bool {
        let has_room = self.0.len() < MAX_CALLERS || self.0.contains_key(&entry.by);
        let caller = match entry.by.is_some() && has_room {
            true => Entry {
                by: entry.by.clone(),
                person: entry.person.clone(),
                method: entry.method,
                ..Entry::new(Action::Request)
            },
            false => Entry::new(Action::Request),
        };
        let (count, caller) = self.0.entry(caller.by.clone()).or_insert((0, caller));
        *count = count.saturating_add(1);
        *count <= allowance(&caller.by)
    }

    fn sum_up(self) -> impl Iterator<Item = Entry> {
        self.0.into_values().filter_map(|(count, caller)| {
            let rest = count
                .checked_sub(allowance(&caller.by))
                .filter(|it| *it > 0)?;
            let minutes = PERIOD.as_secs() / 60;
            Some(caller.refused(format_args!(
                "{} in {minutes} minutes",
                counted(rest, "further refusal")
            )))
        })
    }
}

impl Audit {
    fn allowances(&self) -> MutexGuard<'_, Allowances> {
        self.allowances
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// It finds the workspace of a run or an operation by itself.
    pub async fn record_refusal(&self, entry: Entry) {
        if self.allowances().take(&entry) {
            self.record(entry).await;
        }
    }

    /// For something that had no effect. If this fails, it is only logged.
    pub async fn record(&self, entry: Entry) {
        let write = async {
            let entry = self.with_workspace(entry).await?;
            let mut work = self.runtime.begin().await?;
            work.audit(entry);
            work.commit().await
        };
        if !matches!(timeout(TIMEOUT, write).await, Ok(Ok(()))) {
            tracing::warn!("cannot record a refusal in the audit log");
        }
    }

    /// Never returns.
    pub async fn keep_summing_up(self: Arc<Self>) {
        loop {
            sleep(PERIOD).await;
            let allowances = std::mem::take(&mut *self.allowances());
            for sum in allowances.sum_up() {
                self.record(sum).await;
            }
        }
    }

    async fn with_workspace(&self, entry: Entry) -> Result<Entry> {
        let (subject, mut reader) = (
            entry.subject.clone().unwrap_or_default(),
            self.runtime.store.read(),
        );
        if let Ok(id) = subject.parse()
            && let Some(operation) = reader.operation(&id).await?
        {
            return Ok(entry.within(&operation.place));
        }
        if let Ok(id) = subject.parse()
            && let Some(run) = reader.run(&id).await?
        {
            return Ok(entry.on_run(&run));
        }
        Ok(entry)
    }
}

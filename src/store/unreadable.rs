//! Documents that cannot be read. Each is moved to `unreadable_records`, so that it stops nothing else.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{error::Category, value::RawValue};
use tokio::sync::watch;

use super::{
    Reader, Result, Store, Tx, migrate,
    records::{Record, Table},
    sql::Sql,
};
use crate::domain::{
    action::Request,
    backfill::Backfill,
    delivery::Health,
    operation::Operation,
    policy::StoredFreeze,
    report::Findings,
    rollout::{Head, Options, Step},
    run::Run,
};

/// More than these are met again, once these are out of the way.
const MAX_SUSPECTS: usize = 100;
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq)]
pub struct UnreadableRecord {
    pub table: String,
    pub id: String,
    pub reason: String,
}

/// Those that have been met, with the reason, and may not have been moved yet: a reader cannot
/// move one, and a transaction that does may be rolled back.
#[derive(Default)]
pub struct Suspects(watch::Sender<BTreeMap<(Table, String), String>>);

impl Store {
    /// Moves the suspects as they are met. Never returns.
    pub async fn keep_setting_aside(self) {
        let all = &self.notes.suspects.0;
        loop {
            let Ok(suspects) = all
                .subscribe()
                .wait_for(|it| !it.is_empty())
                .await
                .map(|it| it.clone())
            else {
                continue;
            };
            match self.set_aside(suspects.keys()).await {
                Ok(()) => all.send_modify(|all| all.retain(|key, _| !suspects.contains_key(key))),
                Err(error) => {
                    tracing::error!(%error, "cannot set unreadable records aside");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    async fn set_aside(&self, suspects: impl Iterator<Item = &(Table, String)>) -> Result<()> {
        let mut tx = self.write().await?;
        // Reading one in a transaction moves it, unless it has been replaced meanwhile.
        for (table, id) in suspects {
            match table {
                Table::Runs => drop(tx.record::<Run>(id).await?),
                Table::Operations => drop(tx.record::<Operation>(id).await?),
                Table::Rollouts => tx.read_parts_of_rollout(id).await?,
                Table::EventBlocks => drop(tx.block_data(id.parse().unwrap_or(0)).await?),
                Table::ActionRequests => drop(tx.record::<Request>(id).await?),
                Table::Reports => drop(tx.record::<Findings>(id).await?),
                Table::Backfills => drop(tx.record::<Backfill>(id).await?),
                Table::Freezes => drop(tx.record::<StoredFreeze>(id).await?),
                Table::Sinks => drop(tx.record::<Health>(id).await?),
                Table::Events => drop(tx.record::<Box<RawValue>>(id).await?),
            }
        }
        // Any of it may have been waiting for one of these.
        tx.schedule_unfinished_work(Timestamp::now()).await?;
        tx.commit().await
    }
}

impl Reader {
    pub(super) async fn set_aside(
        &mut self,
        table: Table,
        id: &str,
        document: &[u8],
        error: &serde_json::Error,
    ) -> Result<()> {
        let reason = reason_for(error);
        self.notes.suspects.0.send_if_modified(|all| {
            all.len() < MAX_SUSPECTS && all.insert((table, id.to_owned()), reason.clone()).is_none()
        });
        if !self.connection.is_transaction() {
            return Ok(());
        }
        // What a later release has written, during a rolling upgrade, is not damaged.
        migrate::format(self).await?;

        tracing::error!(%table, id, reason, "set aside a record that cannot be read; see `runbell doctor`");
        let document = match table {
            Table::Rollouts => self.documents_of_rollout(id).await?,
            _ => document.to_vec(),
        };
        let row = [
            <&str>::from(table).into(),
            id.into(),
            Timestamp::now().into(),
            reason.into(),
            document.into(),
        ];
        let keep = Sql::new("INSERT INTO unreadable_records").values([row]);
        self.fetch(keep.push("ON CONFLICT DO NOTHING")).await?;
        let remove = match table {
            // A sink keeps its cursor, a report is not announced again, and the log has no gaps.
            Table::Reports => Sql::new("UPDATE reports SET state = '{}'"),
            Table::Sinks => Sql::new("UPDATE sinks SET state = '{}'"),
            Table::Events => Sql::new("UPDATE events SET data = '{}'"),
            Table::Rollouts => return self.remove_rollout(id).await,
            _ => Sql::new("DELETE FROM").push(table.into()),
        };
        self.fetch(table.only(remove, id)).await.map(drop)
    }

    pub async fn is_set_aside(&mut self, table: Table, id: &str) -> Result<bool> {
        let is_suspect = self
            .notes
            .suspects
            .0
            .borrow()
            .contains_key(&(table, id.to_owned()));
        let sql = Sql::new("SELECT 1 FROM unreadable_records WHERE source = ? AND id = ?");
        Ok(is_suspect
            || !self
                .fetch(sql.bind(<&str>::from(table)).bind(id))
                .await?
                .is_empty())
    }

    pub async fn count_set_aside(&mut self) -> Result<i64> {
        let sql = Sql::new("SELECT COUNT(*) AS total FROM unreadable_records");
        self.fetch_one(sql).await?.get("total")
    }

    /// The latest of those that have been moved.
    pub async fn set_aside_records(&mut self, limit: usize) -> Result<Vec<UnreadableRecord>> {
        let sql = Sql::new(
            "SELECT source, id, reason FROM unreadable_records ORDER BY set_aside_at DESC LIMIT ?",
        );
        let record = |row: &super::row::Row| {
            Ok(UnreadableRecord {
                table: row.get("source")?,
                id: row.get("id")?,
                reason: row.get("reason")?,
            })
        };
        self.fetch(sql.bind(limit))
            .await?
            .iter()
            .map(record)
            .collect()
    }

    /// Reads every run, operation and rollout, and returns the first of those that cannot be read.
    pub async fn find_unreadable(&mut self) -> Result<Vec<UnreadableRecord>> {
        self.read_all::<Run>().await?;
        self.read_all::<Operation>().await?;
        for row in self.fetch(Sql::new("SELECT id FROM rollouts")).await? {
            self.read_parts_of_rollout(row.get("id")?).await?;
        }
        let suspects = self.notes.suspects.0.borrow().clone().into_iter();
        Ok(Vec::from_iter(suspects.map(|((table, id), reason)| {
            UnreadableRecord {
                table: table.to_string(),
                id,
                reason,
            }
        })))
    }

    async fn read_parts_of_rollout(&mut self, id: &str) -> Result<()> {
        let part = |select| Sql::new(select).push("WHERE rollout_id = ?").bind(id);
        self.record::<Head>(id).await?;
        self.numbered::<Step>(part(Step::SELECT)).await?;
        self.numbered::<Options>(part(Options::SELECT))
            .await
            .map(drop)
    }

    async fn read_all<T: Record>(&mut self) -> Result<()> {
        let mut after = String::new();
        loop {
            let sql = Sql::new(T::SELECT).push("WHERE id > ? ORDER BY id LIMIT 200");
            let rows = self.fetch(sql.bind(after)).await?;
            self.decode_all::<T>(&rows).await?;
            let Some(last) = rows.last() else {
                return Ok(());
            };
            after = last.get("id")?;
        }
    }
}

impl Tx {
    pub async fn prune_set_aside(&mut self, before: Timestamp) -> Result<()> {
        let sql = Sql::new("DELETE FROM unreadable_records WHERE set_aside_at < ?");
        self.execute(sql.bind(before)).await
    }
}

/// The parser's message for a wrong value quotes it, and it may be a variable's.
fn reason_for(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match error.classify() == Category::Data && !message.starts_with("missing field") {
        true => format!("an unexpected value at column {}", error.column()),
        false => message,
    }
}

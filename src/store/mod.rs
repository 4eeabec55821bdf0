//! Storage on SQLite or PostgreSQL. All SQL lives here, written once for both.
//!
//! Write transactions take turns: SQLite allows nothing else, and on PostgreSQL a lock gives the
//! same guarantee. So a transaction may read, decide and write without races, and cursor order
//! is commit order.

mod applies;
mod claim;
mod deliveries;
mod dialect;
mod events;
mod import;
mod jobs;
mod memos;
mod migrate;
mod operations;
mod organizations;
mod postgres_pools;
mod replicas;
mod requests;
mod rollouts;
mod runs;
mod search;
mod sinks;
mod sql;
mod tallies;
#[cfg(test)]
mod tests;
mod upkeep;
mod webhooks;
mod workspaces;

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

pub use self::{
    claim::Claim,
    deliveries::Delivery,
    dialect::Location,
    events::{EventFilter, NewEvent, StoredEvent},
    jobs::{Job, JobKind, Lease},
    operations::OperationFilter,
    organizations::Scan,
    replicas::Wakeup,
    runs::RunFilter,
    search::Search,
    sinks::StoredSink,
    upkeep::Existing,
    webhooks::UnreadableWebhook,
    workspaces::Drift,
};
use self::{
    dialect::{Connection, Pools, explain},
    sql::Sql,
};
use crate::domain::names::InvalidName;

const BETWEEN_CHECKPOINTS: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", explain(.0))]
    Database(sqlx::Error),
    #[error("it did not answer in time")]
    Silent,
    #[error("a stored record cannot be read or written")]
    Record(#[from] serde_json::Error),
    #[error("a stored name cannot be read")]
    Name(#[from] InvalidName),
    #[error("another runbell is using it. SQLite serves one process; for several, use PostgreSQL")]
    InUse,
    #[error("its lock file cannot be used: {0}")]
    Lock(std::io::Error),
    #[error(
        "it was written by a newer release of runbell (format {found}; this one knows up to \
         {known}): upgrade runbell, or restore a backup"
    )]
    TooNew { found: i64, known: i64 },
}

/// Not derived: as a source, the driver's text would be printed after ours.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    pools: Pools,
    source: String,
}

impl Store {
    /// Opens the database, creating or migrating it if need be.
    pub async fn open(location: &Location) -> Result<Self> {
        let pools = Pools::connect(location, true).await?;
        let source = migrate::run(&pools).await?;
        pools.tune().await?;
        Ok(Self { pools, source })
    }

    /// The URN that names this installation in its events.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether other replicas may be using it too.
    pub fn is_shared(&self) -> bool {
        matches!(self.pools, Pools::Postgres(_))
    }

    /// Each query sees what was committed before it.
    pub fn read(&self) -> Reader {
        Reader(self.pools.reader())
    }

    /// Waits for the turn to write. Dropping the transaction rolls it back.
    pub async fn write(&self) -> Result<Tx> {
        Ok(Tx(Reader(self.pools.begin().await?)))
    }

    /// For SQLite. Never returns.
    pub async fn keep_checkpointing(self) {
        loop {
            tokio::time::sleep(BETWEEN_CHECKPOINTS).await;
            // The commits fail too if this does, and say why.
            let _ = self.pools.checkpoint().await;
        }
    }

    pub async fn close(&self) {
        self.pools.close().await;
    }
}

pub struct Reader(Connection);

pub struct Tx(Reader);

impl Reader {
    async fn fetch(&mut self, sql: Sql) -> Result<Vec<dialect::Row>> {
        // Boxed, or every waiting client would keep room for a query in both dialects.
        Ok(Box::pin(self.0.fetch(sql)).await?)
    }

    /// The records that a query's `state` column holds.
    async fn states<T: serde::de::DeserializeOwned>(&mut self, sql: Sql) -> Result<Vec<T>> {
        self.fetch(sql)
            .await?
            .iter()
            .map(|row| row.json("state"))
            .collect()
    }

    async fn fetch_one(&mut self, sql: Sql) -> Result<dialect::Row> {
        Ok(self
            .fetch(sql)
            .await?
            .pop()
            .ok_or(sqlx::Error::RowNotFound)?)
    }
}

impl Tx {
    /// Returns once the change is on disk.
    pub async fn commit(self) -> Result<()> {
        Ok(self.0.0.commit().await?)
    }

    async fn execute(&mut self, sql: Sql) -> Result<()> {
        self.fetch(sql).await.map(drop)
    }

    /// Runs a statement that ends in `RETURNING`, and counts the rows that it touched.
    async fn count(&mut self, sql: Sql) -> Result<usize> {
        Ok(self.fetch(sql).await?.len())
    }
}

impl Deref for Tx {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.0
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Reader {
        &mut self.0
    }
}

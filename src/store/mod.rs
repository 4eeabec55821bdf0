//! Storage on SQLite or PostgreSQL. All SQL lives here, written once for both.
//!
//! Write transactions take turns: SQLite allows nothing else, and on PostgreSQL a lock gives the
//! same guarantee. So a transaction may read, decide and write without races, and cursor order
//! is commit order.

mod applies;
mod audit;
mod backfills;
mod callbacks;
mod claim;
mod commits;
mod deliveries;
mod dialect;
mod each_row;
mod error;
mod event_blocks;
mod events;
mod expiring;
mod import;
mod index;
mod jobs;
mod migrate;
mod names;
mod operations;
mod organizations;
mod packing;
mod paging;
mod policies;
mod postgres_connect;
mod postgres_pools;
mod records;
mod replicas;
mod reports;
mod requests;
mod rollout_options;
mod rollout_steps;
mod rollouts;
mod row;
mod rules;
mod runs;
mod samples;
mod search;
mod secrets;
mod selection;
mod sign_ins;
#[cfg(test)]
#[path = "../../tests/simulation/database.rs"]
pub mod simulated;
mod sinks;
mod sql;
mod sqlite_writer;
mod tallies;
#[cfg(test)]
mod tests;
mod unreadable;
mod upkeep;
mod webhooks;
mod workspaces;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::{
    audit::{AuditFilter, AuditRecord},
    claim::Claim,
    deliveries::Delivery,
    dialect::Location,
    error::{Error, Result},
    events::{EventFilter, NewEvent, StoredEvent},
    expiring::{FirstAnswer, Upload},
    index::{Indexed, Round},
    jobs::{Job, JobKind, Lease},
    operations::OperationFilter,
    organizations::Scan,
    paging::{MAX_PAGE_BYTES, PageSize},
    postgres_connect::ignored_parameters,
    records::Table,
    replicas::{Spent, Wakeup},
    reports::Terms,
    runs::RunFilter,
    samples::Samples,
    search::Search,
    sign_ins::SignIn,
    sinks::StoredSink,
    sqlite_writer::write_on_this_thread,
    unreadable::UnreadableRecord,
    upkeep::Existing,
    webhooks::UnreadableWebhook,
    workspaces::Standing,
};
use self::{
    dialect::{Connection, Pools},
    secrets::SecretsInLog,
    sql::Sql,
    unreadable::Suspects,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// Fewer than there are connections for reading, so that quick reads always find one.
const MAX_SCANS: usize = 2;
const SCAN_QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Store {
    pools: Pools,
    source: String,
    scans: Arc<Semaphore>,
    notes: Arc<Notes>,
}

/// What readers and transactions leave for the store's background work.
#[derive(Default)]
struct Notes {
    suspects: Suspects,
    secrets_in_log: SecretsInLog,
}

impl Store {
    /// Opens the database, creating or migrating it if need be.
    pub async fn open(location: &Location) -> Result<Self> {
        if let Location::Sqlite(path) = location {
            secrets::make_private(path).map_err(Error::Create)?;
        }
        Self::on(Pools::connect(location, true).await?).await
    }

    async fn on(pools: Pools) -> Result<Self> {
        let source = migrate::run(&pools).await?;
        pools.tune().await?;
        Ok(Self {
            pools,
            source,
            scans: Arc::new(Semaphore::new(MAX_SCANS)),
            notes: Arc::default(),
        })
    }

    /// The URN that names this installation in its events.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether other replicas may be using it too.
    pub fn is_shared(&self) -> bool {
        match &self.pools {
            Pools::Sqlite { .. } => false,
            Pools::Postgres(_) => true,
            #[cfg(test)]
            Pools::Simulated(it) => it.is_shared,
        }
    }

    /// Each query sees what was committed before it.
    pub fn read(&self) -> Reader {
        self.reader(self.pools.reader())
    }

    /// For lists and searches. They take turns, so that no number of them delays other work.
    pub async fn scan(&self) -> Result<Reader> {
        let turn = tokio::time::timeout(SCAN_QUEUE_TIMEOUT, self.scans.clone().acquire_owned());
        let turn = turn.await.map_err(|_| Error::Busy)?;
        Ok(Reader {
            _scan_turn: turn.ok(),
            ..self.read()
        })
    }

    /// On a connection of its own, so that a probe never waits behind a query.
    pub fn probe(&self) -> Reader {
        self.reader(self.pools.probe())
    }

    /// Waits for the turn to write. Dropping the transaction rolls it back.
    pub async fn write(&self) -> Result<Tx> {
        Ok(Tx(self.reader(self.pools.begin().await?)))
    }

    /// For SQLite. Never returns.
    pub async fn keep_checkpointing(self) {
        loop {
            tokio::time::sleep(CHECKPOINT_INTERVAL).await;
            // The commits fail too if these do, and say why.
            let _ = self.pools.checkpoint().await;
            let _ = self.notes.secrets_in_log.clear(&self.pools).await;
        }
    }

    pub async fn close(&self) {
        self.pools.close().await;
    }

    fn reader(&self, connection: Connection) -> Reader {
        Reader {
            connection,
            notes: self.notes.clone(),
            _scan_turn: None,
        }
    }
}

pub struct Reader {
    connection: Connection,
    notes: Arc<Notes>,
    _scan_turn: Option<OwnedSemaphorePermit>,
}

pub struct Tx(Reader);

impl Reader {
    /// For use without a [`Store`].
    fn new(connection: Connection) -> Self {
        Self {
            connection,
            notes: Arc::default(),
            _scan_turn: None,
        }
    }

    async fn fetch(&mut self, sql: Sql) -> Result<Vec<row::Row>> {
        self.fetch_while(sql, |_| true).await
    }

    async fn fetch_while(
        &mut self,
        sql: Sql,
        wants_more: impl FnMut(&row::Row) -> bool + Send + 'static,
    ) -> Result<Vec<row::Row>> {
        // Boxed, or every waiting client would keep room for a query in both dialects.
        Box::pin(self.connection.fetch(sql, Box::new(wants_more))).await
    }

    async fn fetch_one(&mut self, sql: Sql) -> Result<row::Row> {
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
        self.0.connection.commit().await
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

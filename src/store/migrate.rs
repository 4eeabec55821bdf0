//! Brings a database to the current format.

use serde::Deserialize;
use uuid::Uuid;

use super::{Error, Reader, Result, Tx, dialect::Pools, records::Record, secrets, sql::Sql};
use crate::domain::{
    names::{Workspace, WorkspaceId},
    operation::Operation,
};

/// The format version is the number of these that have run. A released one is never edited.
pub const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_runs_and_events.sql"),
    include_str!("migrations/0002_actions_and_operations.sql"),
    include_str!("migrations/0003_sinks.sql"),
    include_str!("migrations/0004_rollouts.sql"),
    include_str!("migrations/0005_overview.sql"),
    include_str!("migrations/0006_replicas.sql"),
    include_str!("migrations/0007_workspace_ids.sql"),
    include_str!("migrations/0008_lost_and_unreadable.sql"),
    include_str!("migrations/0009_typed_tables.sql"),
    include_str!("migrations/0010_less_to_write.sql"),
    include_str!("migrations/0011_reports_and_fleet.sql"),
    include_str!("migrations/0012_principals.sql"),
    include_str!("migrations/0013_run_tasks_and_forges.sql"),
    include_str!("migrations/0014_rules_and_alerts.sql"),
];

/// The version of the first release.
const FORMAT_1: i64 = 6;
/// Few enough that other replicas' webhooks hardly wait behind them.
const ROLLOUTS_AT_ONCE: usize = 10;

pub const FORMAT: i64 = MIGRATIONS.len() as i64;

/// The database's format, which is 0 for an empty one. A newer one than ours is an error.
pub async fn format(tx: &mut Reader) -> Result<i64> {
    let versions = "CREATE TABLE IF NOT EXISTS format_versions (version BIGINT PRIMARY KEY)";
    tx.fetch(Sql::new(versions)).await?;
    let newest = Sql::new("SELECT MAX(version) AS version FROM format_versions");
    let found: Option<i64> = tx.fetch_one(newest).await?.get("version")?;
    match found.unwrap_or(0) {
        found if found > FORMAT => Err(Error::TooNew {
            found,
            known: FORMAT,
        }),
        found => Ok(found),
    }
}

/// Returns the installation's URN.
pub async fn run(pools: &Pools) -> Result<String> {
    let mut tx = Tx(Reader::new(pools.begin().await?));
    let found = format(&mut tx).await?;
    for (version, script) in (1..)
        .zip(MIGRATIONS)
        .filter(|(version, _)| *version > found)
    {
        tx.connection.run_script(script).await?;
        tx.execute(Sql::new("INSERT INTO format_versions VALUES (?)").bind(version))
            .await?;
    }
    if found == 0 {
        let first = "INSERT INTO installation (source, last_event, pruned_event) VALUES (?, 0, 0)";
        tx.execute(Sql::new(first).bind(Uuid::new_v4().urn().to_string()))
            .await?;
    }
    let is_format_1 = (1..=FORMAT_1).contains(&found);
    if is_format_1 {
        tx.upgrade_documents().await?;
    }
    let installation = tx
        .fetch_one(Sql::new("SELECT source FROM installation"))
        .await?;
    let unsplit = tx.unsplit_rollouts().await?;
    tx.commit().await?;
    for ids in unsplit.chunks(ROLLOUTS_AT_ONCE) {
        let mut tx = Tx(Reader::new(pools.begin().await?));
        for id in ids {
            tx.split_rollout(id).await?;
        }
        tx.commit().await?;
    }
    if is_format_1 {
        secrets::scrub_free_space(pools).await;
    }
    installation.get("source")
}

impl Tx {
    /// Fills in what format 1 had only inside its JSON, which the two dialects cannot read alike.
    async fn upgrade_documents(&mut self) -> Result<()> {
        self.take_names_from_runs().await?;
        // Saving them again puts their variables where they can be erased.
        let unfinished = Sql::new(Operation::SELECT).push("WHERE finished_at IS NULL");
        for operation in self.records::<Operation>(unfinished).await? {
            self.update_operation(&operation).await?;
        }
        self.identify_workspace_events().await
    }

    /// Format 1 wrote a new name into a run's document, and left the old one in its column.
    async fn take_names_from_runs(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Named {
            workspace: Workspace,
        }
        for row in self
            .fetch(Sql::new("SELECT id FROM workspace_names"))
            .await?
        {
            let id = row.get::<&str>("id")?;
            let latest = "SELECT state, updated_at FROM (
                              SELECT state, updated_at FROM runs WHERE workspace_id = ? ORDER BY created_at DESC LIMIT 20
                          ) AS newest ORDER BY updated_at DESC LIMIT 1";
            if let Some(run) = self.fetch(Sql::new(latest).bind(id)).await?.pop()
                && let Ok(Named { workspace }) = serde_json::from_slice(run.bytes("state")?)
            {
                let sql = Sql::new("UPDATE workspace_names SET former = NULLIF(workspace, ?), workspace = ?, spelling = ?")
                    .bind(workspace.key())
                    .bind(workspace.key())
                    .bind(workspace.to_string());
                let sql = sql
                    .push("WHERE id = ? AND named_at <= ?")
                    .bind(id)
                    .bind(run.time("updated_at")?);
                self.execute(sql).await?;
            }
        }
        Ok(())
    }

    async fn identify_workspace_events(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Notice {
            workspace_id: WorkspaceId,
        }
        let mut after = 0;
        loop {
            let sql = "SELECT sequence, data FROM events
                       WHERE sequence > ? AND type LIKE 'runbell.workspace.%' ORDER BY sequence LIMIT 1000";
            let rows = self.fetch(Sql::new(sql).bind(after)).await?;
            for row in &rows {
                after = row.get::<i64>("sequence")?;
                if let Ok(Notice { workspace_id }) = serde_json::from_slice(row.bytes("data")?) {
                    let sql = Sql::new("UPDATE events SET workspace_id = ? WHERE sequence = ?");
                    self.execute(sql.bind(workspace_id.as_str()).bind(after))
                        .await?;
                }
            }
            if rows.is_empty() {
                return Ok(());
            }
        }
    }
}

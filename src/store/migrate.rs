//! Brings a database to the current format, in one transaction.

use uuid::Uuid;

use super::{Error, Reader, Result, Tx, dialect::Pools, sql::Sql};

/// The format version is the number of these that have run. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_runs_and_events.sql"),
    include_str!("migrations/0002_actions_and_operations.sql"),
    include_str!("migrations/0003_sinks.sql"),
    include_str!("migrations/0004_rollouts.sql"),
    include_str!("migrations/0005_overview.sql"),
    include_str!("migrations/0006_replicas.sql"),
];

pub const FORMAT: i64 = MIGRATIONS.len() as i64;

/// The database's format, which is 0 for an empty one. A newer one than ours is an error.
pub async fn format(tx: &mut Tx) -> Result<i64> {
    let versions = "CREATE TABLE IF NOT EXISTS format_versions (version BIGINT PRIMARY KEY)";
    tx.execute(Sql::new(versions)).await?;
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
    let mut tx = Tx(Reader(pools.begin().await?));
    let found = format(&mut tx).await?;
    for (version, script) in (1..)
        .zip(MIGRATIONS)
        .filter(|(version, _)| *version > found)
    {
        tx.0.0.run_script(script).await?;
        tx.execute(Sql::new("INSERT INTO format_versions VALUES (?)").bind(version))
            .await?;
    }
    if found == 0 {
        let first = "INSERT INTO installation (source, last_event, pruned_event) VALUES (?, 0, 0)";
        tx.execute(Sql::new(first).bind(Uuid::new_v4().urn().to_string()))
            .await?;
    }
    let installation = tx
        .fetch_one(Sql::new("SELECT source FROM installation"))
        .await?;
    tx.commit().await?;
    installation.get("source")
}

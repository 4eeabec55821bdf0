//! Freezes that were set through the API, and since when the settings' policies have held.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Reader, Result, Tx, records::Record, row::Row, sql::Sql};
use crate::domain::{
    names::{FreezeId, RunId},
    policy::StoredFreeze,
    status::Phase,
};

impl Reader {
    pub async fn freeze(&mut self, id: &FreezeId) -> Result<Option<StoredFreeze>> {
        self.record(id.as_str()).await
    }

    /// Those that had not ended by then.
    pub async fn freezes_after(&mut self, time: Timestamp) -> Result<Vec<StoredFreeze>> {
        let sql = Sql::new(StoredFreeze::SELECT)
            .push("WHERE ends_at IS NULL OR ends_at > ? ORDER BY created_at, id");
        self.records(sql.bind(time)).await
    }

    pub async fn has_freezes_after(&mut self, time: Timestamp) -> Result<bool> {
        let sql = Sql::new("SELECT 1 FROM freezes WHERE ends_at IS NULL OR ends_at > ? LIMIT 1");
        Ok(!self.fetch(sql.bind(time)).await?.is_empty())
    }

    /// By name, of every policy that has ever been loaded.
    pub async fn policies_since(&mut self) -> Result<BTreeMap<String, Timestamp>> {
        let rows = self
            .fetch(Sql::new("SELECT name, since FROM policies"))
            .await?;
        rows.iter()
            .map(|row| Ok((row.get("name")?, row.time("since")?)))
            .collect()
    }

    pub async fn runs_awaiting_confirmation(&mut self) -> Result<Vec<RunId>> {
        let sql = Sql::new("SELECT id FROM runs WHERE phase = ? AND lost_at IS NULL");
        let rows = self
            .fetch(sql.bind(<&str>::from(Phase::NeedsConfirmation)))
            .await?;
        let id = |row: &Row| row.get::<&str>("id").ok()?.parse().ok();
        Ok(rows.iter().filter_map(id).collect())
    }
}

impl Tx {
    pub async fn save_freeze(&mut self, freeze: &StoredFreeze) -> Result<()> {
        let row = [
            freeze.id.as_str().into(),
            freeze.created_at.into(),
            freeze.ends_at().into(),
            serde_json::to_string(freeze)?.into(),
        ];
        let update =
            "ON CONFLICT (id) DO UPDATE SET ends_at = excluded.ends_at, state = excluded.state";
        self.execute(Sql::new("INSERT INTO freezes").values([row]).push(update))
            .await
    }

    pub async fn prune_freezes(&mut self, before: Timestamp) -> Result<()> {
        self.execute(Sql::new("DELETE FROM freezes WHERE ends_at < ?").bind(before))
            .await
    }

    /// A policy that is known keeps its time.
    pub async fn note_policy(&mut self, name: &str, now: Timestamp) -> Result<()> {
        let sql = Sql::new("INSERT INTO policies VALUES (?, ?) ON CONFLICT DO NOTHING");
        self.execute(sql.bind(name).bind(now)).await
    }
}

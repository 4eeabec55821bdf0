//! Small records that are kept for a while.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Reader, Result, Tx, sql::Sql};

impl Reader {
    pub async fn memo<T: DeserializeOwned>(
        &mut self,
        name: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let sql = Sql::new("SELECT value FROM memos WHERE name = ? AND expires_at > ?");
        let Some(row) = self.fetch(sql.bind(name).bind(now)).await?.pop() else {
            return Ok(None);
        };
        // It would expire anyway, so it is not worth keeping.
        let warn = |_: &_| tracing::warn!(name, "ignored a stored note that cannot be read");
        Ok(serde_json::from_slice(row.bytes("value")?)
            .inspect_err(warn)
            .ok())
    }
}

impl Tx {
    pub async fn keep_memo(
        &mut self,
        name: &str,
        value: &impl Serialize,
        until: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO memos (name, expires_at, value) VALUES (?, ?, ?)
                   ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value";
        self.execute(
            Sql::new(sql)
                .bind(name)
                .bind(until)
                .bind(serde_json::to_string(value)?),
        )
        .await
    }

    pub async fn drop_memo(&mut self, name: &str) -> Result<()> {
        self.execute(Sql::new("DELETE FROM memos WHERE name = ?").bind(name))
            .await
    }

    pub async fn prune_memos(&mut self, now: Timestamp, limit: usize) -> Result<usize> {
        let sql =
            "DELETE FROM memos WHERE name IN (SELECT name FROM memos WHERE expires_at <= ? LIMIT ?)
                   RETURNING 1";
        self.count(Sql::new(sql).bind(now).bind(limit)).await
    }
}

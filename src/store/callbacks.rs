//! The answers that TFE's run tasks wait for.

use jiff::Timestamp;

use super::{Reader, Result, Tx, expiring::document, sql::Sql};
use crate::domain::run_task::{Callback, TaskResultId};

impl Reader {
    /// `None` once it has been sent, or TFE has stopped waiting.
    pub async fn callback(
        &mut self,
        id: &TaskResultId,
        now: Timestamp,
    ) -> Result<Option<Callback>> {
        let sql = Sql::new(
            "SELECT state FROM callbacks WHERE id = ? AND expires_at > ? AND state IS NOT NULL",
        );
        let row = self.fetch(sql.bind(id.as_str()).bind(now)).await?.pop();
        row.map_or(Ok(None), |row| document(&row, "state"))
    }
}

impl Tx {
    /// A repeated request changes nothing.
    pub async fn add_callback(&mut self, callback: &Callback) -> Result<()> {
        let row = [
            callback.id.as_str().into(),
            callback.expires_at().into(),
            serde_json::to_string(callback)?.into(),
        ];
        self.execute(
            Sql::new("INSERT INTO callbacks")
                .values([row])
                .push("ON CONFLICT DO NOTHING"),
        )
        .await
    }

    pub async fn update_callback(&mut self, callback: &Callback) -> Result<()> {
        self.set_callback(&callback.id, Some(serde_json::to_string(callback)?))
            .await
    }

    /// Erases its token, and keeps its id to know a repeat by.
    pub async fn close_callback(&mut self, id: &TaskResultId) -> Result<()> {
        self.set_callback(id, None).await
    }

    async fn set_callback(&mut self, id: &TaskResultId, state: Option<String>) -> Result<()> {
        let sql = Sql::new("UPDATE callbacks SET state = ? WHERE id = ?");
        self.execute(sql.bind(state).bind(id.as_str())).await
    }
}

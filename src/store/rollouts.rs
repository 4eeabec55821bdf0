//! Rollouts.

use jiff::Timestamp;

use super::{Reader, Result, Tx, sql::Sql};
use crate::domain::{names::RolloutId, page::PageStart, rollout::Rollout};

impl Reader {
    pub async fn rollout(&mut self, id: &RolloutId) -> Result<Option<Rollout>> {
        let sql = Sql::new("SELECT state FROM rollouts WHERE id = ?");
        Ok(self.states(sql.bind(id.as_str())).await?.pop())
    }

    /// Newest first.
    pub async fn list_rollouts(
        &mut self,
        start: Option<&PageStart>,
        limit: usize,
    ) -> Result<Vec<Rollout>> {
        self.states(Sql::new("SELECT state FROM rollouts WHERE 1 = 1").newest_first(start, limit))
            .await
    }
}

impl Tx {
    pub async fn save_rollout(&mut self, rollout: &Rollout) -> Result<()> {
        let row = [
            rollout.id.as_str().into(),
            rollout.created_at.into(),
            rollout.finished_at.into(),
            serde_json::to_string(rollout)?.into(),
        ];
        let sql =
            Sql::new("INSERT INTO rollouts (id, created_at, finished_at, state)").values([row]);
        self.execute(sql.push("ON CONFLICT (id) DO UPDATE SET finished_at = excluded.finished_at, state = excluded.state")).await
    }

    pub async fn prune_rollouts(&mut self, before: Timestamp, limit: usize) -> Result<usize> {
        let sql = "DELETE FROM rollouts WHERE id IN (SELECT id FROM rollouts WHERE finished_at < ? LIMIT ?)
                   RETURNING 1";
        self.count(Sql::new(sql).bind(before).bind(limit)).await
    }
}

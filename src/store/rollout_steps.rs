//! A rollout's steps. Each has a row, so that moving one costs the same however many there are.

use std::collections::{BTreeMap, HashMap};

use super::{Reader, Result, Tx, records::Record, sql::Sql};
use crate::domain::{
    names::{RolloutId, RunId},
    rollout::{Head, Step},
};

impl Reader {
    /// Those that have changed after the rollout's `version`. `None` if one cannot be read.
    pub(super) async fn steps_since(
        &mut self,
        id: &RolloutId,
        version: u32,
    ) -> Result<Option<BTreeMap<usize, Step>>> {
        let sql = Sql::new(Step::SELECT).push("WHERE rollout_id = ? AND version > ?");
        self.numbered(sql.bind(id.as_str()).bind(version)).await
    }

    /// With their workspaces' names as they are now.
    pub async fn first_steps(&mut self, id: &RolloutId, count: usize) -> Result<Vec<Step>> {
        let sql =
            Sql::new(Step::SELECT).push("WHERE rollout_id = ? AND number < ? ORDER BY number");
        let mut steps = self.records(sql.bind(id.as_str()).bind(count)).await?;
        self.follow_renames(steps.iter_mut().collect()).await?;
        Ok(steps)
    }

    /// Of the steps that are in flight.
    pub async fn runs_of_rollout(&mut self, id: &RolloutId) -> Result<Vec<RunId>> {
        let sql = Sql::new(Step::SELECT).push("WHERE rollout_id = ? AND operation_id IS NOT NULL");
        let steps = self.records::<Step>(sql.bind(id.as_str())).await?;
        Ok(Vec::from_iter(
            steps.into_iter().flat_map(|it| it.progress.run),
        ))
    }

    /// Gives the steps' workspaces the names that they have now.
    pub async fn follow_renames(&mut self, steps: Vec<&mut Step>) -> Result<()> {
        let names = self
            .names(&Vec::from_iter(steps.iter().map(|it| &it.place.id)))
            .await?;
        let mut names = HashMap::<_, _>::from_iter(names);
        for Step { place, .. } in steps {
            place
                .workspace
                .follow_rename(names.remove(&place.id).map(|it| it.workspace));
        }
        Ok(())
    }
}

impl Tx {
    pub(super) async fn save_steps(
        &mut self,
        rollout: &Head,
        steps: &[(usize, &Step)],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (number, step) in steps {
            let operation =
                (step.progress.operation.as_ref()).filter(|_| step.progress.state.is_in_flight());
            rows.push([
                rollout.id.as_str().into(),
                (*number).into(),
                rollout.version.into(),
                operation.map(ToString::to_string).into(),
                serde_json::to_string(step)?.into(),
            ]);
        }
        self.execute_each(
            "INSERT INTO rollout_steps AS steps (rollout_id, number, version, operation_id, state)",
            rows,
            "ON CONFLICT (rollout_id, number) DO UPDATE SET
                     version = excluded.version, operation_id = excluded.operation_id, state = excluded.state,
                     followed = CASE WHEN steps.operation_id = excluded.operation_id THEN steps.followed END",
        )
        .await
    }

    /// Up to `limit` steps in flight whose operation has moved, or is gone. They then count as
    /// followed. Those that never were come first.
    pub async fn take_steps_to_follow(
        &mut self,
        id: &RolloutId,
        limit: usize,
    ) -> Result<Vec<usize>> {
        // A replica of an older release changes `standing` without raising `version`.
        let sql = "UPDATE rollout_steps
                   SET followed = (SELECT standing || operations.version FROM operations WHERE operations.id = operation_id)
                   WHERE rollout_id = ? AND number IN (
                       SELECT number FROM rollout_steps AS steps WHERE rollout_id = ? AND operation_id IS NOT NULL
                       AND NOT EXISTS (
                           SELECT 1 FROM operations WHERE operations.id = steps.operation_id
                           AND standing || operations.version = steps.followed
                       ) ORDER BY followed IS NOT NULL LIMIT ?
                   ) RETURNING number";
        let sql = Sql::new(sql)
            .bind(id.as_str())
            .bind(id.as_str())
            .bind(limit);
        let rows = self.fetch(sql).await?;
        rows.iter()
            .map(|row| Ok(row.get::<i64>("number")? as usize))
            .collect()
    }

    /// Has every step in flight followed again.
    pub async fn unfollow_steps(&mut self, id: &RolloutId) -> Result<()> {
        let sql = "UPDATE rollout_steps SET followed = NULL WHERE rollout_id = ? AND operation_id IS NOT NULL";
        self.execute(Sql::new(sql).bind(id.as_str())).await
    }
}

//! Rollouts, and the workspaces that each covers.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    Reader, Result, Tx,
    paging::{Conditions, MAX_ROWS_SCANNED},
    records::Record,
    sql::{CHUNK, Sql},
};
use crate::domain::{
    glob::{WorkspaceFilter, WorkspacePattern},
    names::RolloutId,
    page::{Page, PageStart},
    rollout::Rollout,
};

impl Reader {
    /// With its workspaces' names as they are now.
    pub async fn rollout(&mut self, id: &RolloutId) -> Result<Option<Rollout>> {
        let Some(mut rollout) = self.record::<Rollout>(id.as_str()).await? else {
            return Ok(None);
        };
        let sql = "SELECT id, spelling FROM rollout_workspaces CROSS JOIN workspace_names
                   WHERE rollout_id = ? AND id = workspace_id";
        let rows = self.fetch(Sql::new(sql).bind(id.as_str())).await?;
        let names = rows
            .iter()
            .map(|row| Ok((row.get("id")?, row.get("spelling")?)));
        let names: HashMap<&str, &str> = names.collect::<Result<_>>()?;
        for place in rollout.steps.iter_mut().map(|step| &mut step.place) {
            let current = names
                .get(place.id.as_str())
                .and_then(|name| name.parse().ok());
            place.workspace.follow_rename(current);
        }
        Ok(Some(rollout))
    }

    /// Newest first. With `allowed`, only those whose every workspace is.
    pub async fn list_rollouts(
        &mut self,
        allowed: Option<Vec<WorkspacePattern>>,
        start: Option<&PageStart>,
        limit: usize,
    ) -> Result<Page<Rollout>> {
        const STEPS: &str = "SELECT 1 FROM rollout_workspaces WHERE rollout_id = rollouts.id";
        let filter = WorkspaceFilter {
            allowed,
            ..WorkspaceFilter::default()
        };
        let mut indexed = Sql::default();
        if !filter.admits_all() {
            indexed = indexed
                .push("AND EXISTS (")
                .push(STEPS)
                .push(") AND NOT EXISTS (")
                .push(STEPS);
            indexed = indexed.and_within("NOT workspace_id", &filter).push(")");
        }
        let conditions = Conditions {
            indexed,
            scanned: Sql::default(),
            reach: MAX_ROWS_SCANNED,
        };
        self.newest_first(conditions, start, limit).await
    }
}

impl Tx {
    pub async fn add_rollout(&mut self, rollout: &Rollout) -> Result<()> {
        for steps in rollout.steps.chunks(CHUNK) {
            let rows = steps
                .iter()
                .map(|step| [rollout.id.as_str().into(), step.place.id.as_str().into()]);
            self.execute(Sql::new("INSERT INTO rollout_workspaces").values(rows))
                .await?;
        }
        self.save_rollout(rollout).await
    }

    pub async fn save_rollout(&mut self, rollout: &Rollout) -> Result<()> {
        let row = [
            rollout.id.as_str().into(),
            rollout.created_at.into(),
            rollout.finished_at.into(),
            rollout.has_variables().into(),
            self.document(rollout, rollout.has_variables())?.into(),
        ];
        let sql =
            Sql::new("INSERT INTO rollouts (id, created_at, finished_at, has_variables, state)")
                .values([row]);
        self.execute(sql.push(
            "ON CONFLICT (id) DO UPDATE SET
                 finished_at = excluded.finished_at, has_variables = excluded.has_variables, state = excluded.state",
        ))
        .await
    }

    /// Erases the variables of one rollout that stopped before `before`. False if none has any.
    pub async fn expire_variables(&mut self, before: Timestamp) -> Result<bool> {
        let sql =
            Sql::new(Rollout::SELECT).push("WHERE has_variables = 1 AND finished_at < ? LIMIT 1");
        let Some(mut rollout) = self.records::<Rollout>(sql.bind(before)).await?.pop() else {
            return Ok(false);
        };
        rollout.expire_variables();
        self.save_rollout(&rollout).await?;
        Ok(true)
    }

    /// Removes one that ended before `before`, since each can have thousands of rows. False if there is none.
    pub async fn prune_rollout(&mut self, before: Timestamp) -> Result<bool> {
        let sql = "DELETE FROM rollouts WHERE id IN (SELECT id FROM rollouts WHERE finished_at < ? LIMIT 1) RETURNING id";
        let Some(row) = self.fetch(Sql::new(sql).bind(before)).await?.pop() else {
            return Ok(false);
        };
        let steps = Sql::new("DELETE FROM rollout_workspaces WHERE rollout_id = ?");
        self.execute(steps.bind(row.get::<&str>("id")?)).await?;
        Ok(true)
    }
}

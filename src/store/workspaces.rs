//! How each workspace stands: whether its latest run failed, and whether it has drifted.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Reader, Result, Search, Tx,
    sql::{CHUNK, Sql},
};
use crate::domain::{names::Workspace, run::Run, status::Phase};

pub struct Drift {
    pub workspace: Workspace,
    pub found_at: Timestamp,
    /// 0 if TFE did not say.
    pub resources: u64,
}

impl Reader {
    /// Those that no later run of their workspace has made good, newest first; and how many there are.
    pub async fn failed_runs(
        &mut self,
        search: &Search,
        limit: usize,
    ) -> Result<(Vec<Run>, usize)> {
        let select = |columns| {
            let sql = Sql::new(columns).push(
                "FROM (SELECT failed_run FROM workspaces WHERE failed_run IS NOT NULL) AS failed
                 CROSS JOIN runs WHERE id = failed_run",
            );
            search.narrow(sql, "words")
        };
        let runs = self
            .states(
                select("SELECT state")
                    .push("ORDER BY updated_at DESC LIMIT ?")
                    .bind(limit),
            )
            .await?;
        let total = self
            .total(runs.len(), limit, select("SELECT COUNT(*) AS total"))
            .await?;
        Ok((runs, total))
    }

    /// Newest first; and how many there are.
    pub async fn drifted(&mut self, search: &Search, limit: usize) -> Result<(Vec<Drift>, usize)> {
        let select = |columns| {
            search.narrow(
                Sql::new(columns).push("FROM workspaces WHERE drift IS NOT NULL"),
                "workspace",
            )
        };
        let sql = select("SELECT workspace, assessed_at, drift")
            .push("ORDER BY assessed_at DESC LIMIT ?");
        let mut found = Vec::new();
        for row in self.fetch(sql.bind(limit)).await? {
            found.push(Drift {
                workspace: row.get::<&str>("workspace")?.parse()?,
                found_at: row.time("assessed_at")?,
                resources: row.get::<i64>("drift")?.unsigned_abs(),
            });
        }
        let total = self
            .total(found.len(), limit, select("SELECT COUNT(*) AS total"))
            .await?;
        Ok((found, total))
    }

    pub async fn workspaces_like(
        &mut self,
        search: &Search,
        limit: usize,
    ) -> Result<Vec<Workspace>> {
        let sql = search.narrow(
            Sql::new("SELECT workspace FROM workspaces WHERE 1 = 1"),
            "workspace",
        );
        let rows = self
            .fetch(sql.push("ORDER BY workspace LIMIT ?").bind(limit))
            .await?;
        rows.iter()
            .map(|row| Ok(row.get::<&str>("workspace")?.parse()?))
            .collect()
    }
}

impl Tx {
    /// For runs that have just ended. One that was stopped, or only a trial, decides nothing.
    pub async fn judge_workspaces(&mut self, runs: &[&Run]) -> Result<()> {
        let decides = |run: &&&Run| {
            matches!(
                run.phase,
                Phase::Applied | Phase::PlanFinished | Phase::Errored
            ) && !run.facts.kind.is_some_and(|kind| kind.plan_only)
        };
        let mut runs = Vec::from_iter(runs.iter().filter(decides));
        runs.sort_by_key(|run| run.facts.created_at);
        let latest = BTreeMap::from_iter(runs.into_iter().map(|run| (run.workspace.key(), run)));
        for latest in Vec::from_iter(latest).chunks(CHUNK) {
            let rows = latest.iter().map(|(workspace, run)| {
                let failed = (run.phase == Phase::Errored).then(|| run.id.to_string());
                // A run that succeeds has brought the resources into line, as of its plan.
                let assessed_at = if failed.is_some() {
                    Timestamp::UNIX_EPOCH
                } else {
                    run.updated_at
                };
                let second = run.facts.created_at.as_second() * 1000;
                [
                    workspace.as_str().into(),
                    second.into(),
                    failed.into(),
                    assessed_at.into(),
                ]
            });
            let sql = Sql::new("INSERT INTO workspaces (workspace, judged_at, failed_run, assessed_at)").values(rows).push(
                "ON CONFLICT (workspace) DO UPDATE SET
                    judged_at = excluded.judged_at, failed_run = excluded.failed_run,
                    drift = CASE WHEN workspaces.assessed_at >= excluded.assessed_at + 1000 THEN workspaces.drift END
                 WHERE excluded.judged_at >= workspaces.judged_at",
            );
            self.execute(sql).await?;
        }
        Ok(())
    }

    /// `None` for an assessment that found no drift.
    pub async fn note_drift(
        &mut self,
        workspace: &Workspace,
        resources: Option<i64>,
        now: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO workspaces (workspace, assessed_at, drift) VALUES (?, ?, ?)
                   ON CONFLICT (workspace) DO UPDATE SET assessed_at = excluded.assessed_at, drift = excluded.drift";
        self.execute(
            Sql::new(sql)
                .bind(workspace.key())
                .bind(now)
                .bind(resources),
        )
        .await
    }

    pub async fn forget_workspace(&mut self, workspace: &Workspace) -> Result<()> {
        self.execute(Sql::new("DELETE FROM workspaces WHERE workspace = ?").bind(workspace.key()))
            .await
    }

    pub async fn prune_workspaces(&mut self, before: Timestamp) -> Result<()> {
        let sql = Sql::new("DELETE FROM workspaces WHERE judged_at < ? AND assessed_at < ?");
        self.execute(sql.bind(before).bind(before)).await
    }
}

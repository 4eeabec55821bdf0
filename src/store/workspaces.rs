//! How each workspace stands: its latest runs, whether the last of them failed, and whether it has drifted.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Reader, Result, Search, Tx,
    records::Record,
    row::Row,
    search::COUNT_RUNS,
    sql::{CHUNK, Sql, padded},
};
use crate::domain::{
    names::{RunId, Workspace, WorkspaceId},
    run::Run,
    selector::WorkspaceFilter,
    status::Phase,
};

pub struct Drift {
    pub workspace: Workspace,
    pub found_at: Timestamp,
    /// 0 if TFE did not say.
    pub resources: u64,
}

#[derive(Default)]
pub struct Standing {
    /// Of those that have not ended: the oldest that waits for a person, or else the oldest.
    pub live_run: Option<RunId>,
    pub latest_run: Option<RunId>,
    pub last_apply: Option<RunId>,
    /// No later run has made it good.
    pub failed_run: Option<RunId>,
    /// When it was found, and how many resources it has.
    pub drift: Option<(Timestamp, u64)>,
}

impl Reader {
    pub async fn standings(&mut self, ids: &[&WorkspaceId]) -> Result<BTreeMap<String, Standing>> {
        let run = |row: &Row, column| row.get::<Option<&str>>(column).ok()??.parse().ok();
        let mut all = BTreeMap::new();
        for ids in ids.chunks(CHUNK) {
            let ids = || padded(ids).map(|id| id.as_str());
            let sql = Sql::new(
                "SELECT names.id, failed_run, assessed_at, drift,
                    (SELECT id FROM runs WHERE runs.workspace_id = names.id ORDER BY created_at DESC LIMIT 1) AS latest,
                    (SELECT id FROM runs WHERE runs.workspace_id = names.id AND phase || '' = 'applied'
                     ORDER BY created_at DESC LIMIT 1) AS applied
                 FROM workspace_names AS names LEFT JOIN workspace_health AS health ON health.workspace_id = names.id
                 WHERE names.id IN",
            );
            for row in self.fetch(sql.tuple(ids())).await? {
                let drift = row.get::<Option<i64>>("drift")?.map(i64::unsigned_abs);
                let standing = Standing {
                    live_run: None,
                    latest_run: run(&row, "latest"),
                    last_apply: run(&row, "applied"),
                    failed_run: run(&row, "failed_run"),
                    drift: row.optional_time("assessed_at")?.zip(drift),
                };
                all.insert(row.get::<String>("id")?, standing);
            }
            let sql = Sql::new(
                "SELECT id, workspace_id FROM runs WHERE attention IN (0, 1, 2) AND workspace_id || '' IN",
            );
            let sql = sql
                .tuple(ids())
                .push("ORDER BY attention <> 1, created_at LIMIT 10000");
            for row in self.fetch(sql).await? {
                if let Some(standing) = all.get_mut(row.get::<&str>("workspace_id")?) {
                    standing.live_run = standing.live_run.take().or_else(|| run(&row, "id"));
                }
            }
        }
        Ok(all)
    }

    /// Those that no later run of their workspace has made good, newest first; and how many there are.
    pub async fn failed_runs(
        &mut self,
        search: &Search,
        limit: usize,
    ) -> Result<(Vec<Run>, usize)> {
        let select = |columns| {
            search.narrow(
                Sql::new(columns).push("WHERE id IN (SELECT failed_run FROM workspace_health)"),
            )
        };
        let runs = self
            .records(
                select(Run::SELECT)
                    .push("ORDER BY updated_at DESC LIMIT ?")
                    .bind(limit),
            )
            .await?;
        let total = self.total(runs.len(), limit, select(COUNT_RUNS)).await?;
        Ok((runs, total))
    }

    /// Newest first; and how many there are.
    pub async fn drifted(&mut self, search: &Search, limit: usize) -> Result<(Vec<Drift>, usize)> {
        let select = |columns| known_workspaces(columns, search).push("AND drift IS NOT NULL");
        let sql =
            select("SELECT spelling, assessed_at, drift").push("ORDER BY assessed_at DESC LIMIT ?");
        let mut found = Vec::new();
        for row in self.fetch(sql.bind(limit)).await? {
            if let Ok(workspace) = row.get::<&str>("spelling")?.parse() {
                found.push(Drift {
                    workspace,
                    found_at: row.time("assessed_at")?,
                    resources: row.get::<i64>("drift")?.unsigned_abs(),
                });
            }
        }
        let total = self
            .total(found.len(), limit, select("SELECT COUNT(*) AS total"))
            .await?;
        Ok((found, total))
    }

    pub async fn has_workspace(&mut self, filter: &WorkspaceFilter) -> Result<bool> {
        let sql = Sql::new("SELECT id FROM workspace_names WHERE 1 = 1").and_selected(filter);
        Ok(!self.fetch(sql.push("LIMIT 1")).await?.is_empty())
    }

    pub async fn workspaces_like(
        &mut self,
        search: &Search,
        limit: usize,
    ) -> Result<Vec<Workspace>> {
        let sql = known_workspaces("SELECT DISTINCT workspace", search);
        let rows = self
            .fetch(sql.push("ORDER BY workspace LIMIT ?").bind(limit))
            .await?;
        let names = rows
            .iter()
            .filter_map(|row| row.get::<&str>("workspace").ok()?.parse().ok());
        Ok(names.collect())
    }
}

fn known_workspaces(columns: &'static str, search: &Search) -> Sql {
    let sql = Sql::new(columns)
        .push("FROM workspace_health CROSS JOIN workspace_names WHERE id = workspace_id");
    search.and_words(sql.and_selected(&search.workspaces), "workspace")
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
        let latest =
            BTreeMap::from_iter(runs.into_iter().map(|run| (&run.facts.workspace_id, run)));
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
        self.execute_each(
            "INSERT INTO workspace_health (workspace_id, judged_at, failed_run, assessed_at)",
            rows.collect(),
            "ON CONFLICT (workspace_id) DO UPDATE SET
                    judged_at = excluded.judged_at, failed_run = excluded.failed_run,
                    drift = CASE WHEN workspace_health.assessed_at >= excluded.assessed_at + 1000 THEN workspace_health.drift END
                 WHERE excluded.judged_at >= workspace_health.judged_at",
        )
        .await
    }

    /// `None` for an assessment that found no drift.
    pub async fn record_drift(
        &mut self,
        workspace: &Workspace,
        id: Option<&WorkspaceId>,
        resources: Option<i64>,
        now: Timestamp,
    ) -> Result<()> {
        let id = match id {
            Some(id) => id.to_string(),
            None => self.add_stand_in(workspace, now).await?,
        };
        let sql = "INSERT INTO workspace_health (workspace_id, assessed_at, drift) VALUES (?, ?, ?)
                   ON CONFLICT (workspace_id) DO UPDATE SET assessed_at = excluded.assessed_at, drift = excluded.drift";
        self.execute(Sql::new(sql).bind(id).bind(now).bind(resources))
            .await
    }

    pub async fn has_drift(&mut self, id: &WorkspaceId) -> Result<bool> {
        let sql =
            Sql::new("SELECT 1 FROM workspace_health WHERE workspace_id = ? AND drift IS NOT NULL");
        Ok(self.count(sql.bind(id.as_str())).await? > 0)
    }

    pub async fn forget_workspace(
        &mut self,
        workspace: &Workspace,
        id: Option<&WorkspaceId>,
    ) -> Result<()> {
        for statement in [
            "DELETE FROM workspace_health WHERE workspace_id IN (?, ?)",
            "UPDATE workspace_names SET is_deleted = 1 WHERE id IN (?, ?)",
        ] {
            self.execute(
                Sql::new(statement)
                    .bind(workspace.key())
                    .bind(id.map(ToString::to_string)),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn prune_workspaces(&mut self, before: Timestamp) -> Result<()> {
        let sql = Sql::new("DELETE FROM workspace_health WHERE judged_at < ? AND assessed_at < ?");
        self.execute(sql.bind(before).bind(before)).await
    }
}

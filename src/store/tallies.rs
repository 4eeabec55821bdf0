//! Counts over time, for the charts.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Reader, Result, Tx,
    sql::{CHUNK, Sql},
};
use crate::domain::{
    glob::WorkspaceFilter,
    overview::{Series, Window},
    run::Run,
    status::Phase,
};

impl Reader {
    /// Runs that were applied, finished at the plan, errored, and ended otherwise.
    pub async fn outcomes(
        &mut self,
        filter: &WorkspaceFilter,
        window: Window,
        now: Timestamp,
    ) -> Result<Series<4>> {
        let sql = Sql::new(
            "SELECT begins_at, CAST(SUM(applied) AS BIGINT) AS applied, CAST(SUM(planned) AS BIGINT) AS planned,
                CAST(SUM(errored) AS BIGINT) AS errored, CAST(SUM(stopped) AS BIGINT) AS stopped
             FROM workspace_outcomes WHERE width = ? AND begins_at >= ?",
        );
        let sql = sql
            .bind(window.width())
            .bind(window.start(now))
            .and_within("workspace_id", filter)
            .push("GROUP BY begins_at");
        self.series(
            sql,
            ["applied", "planned", "errored", "stopped"],
            window,
            now,
        )
        .await
    }

    /// Webhooks received, and calls to TFE.
    pub async fn traffic(&mut self, window: Window, now: Timestamp) -> Result<Series<2>> {
        let sql = Sql::new(
            "SELECT begins_at, webhooks, calls FROM traffic WHERE width = ? AND begins_at >= ?",
        );
        self.series(
            sql.bind(window.width()).bind(window.start(now)),
            ["webhooks", "calls"],
            window,
            now,
        )
        .await
    }

    async fn series<const N: usize>(
        &mut self,
        sql: Sql,
        columns: [&str; N],
        window: Window,
        now: Timestamp,
    ) -> Result<Series<N>> {
        let mut bars = BTreeMap::from_iter(window.beginnings(now).map(|time| (time, [0; N])));
        for row in self.fetch(sql).await? {
            let counts = bars.get_mut(&row.time("begins_at")?).into_iter().flatten();
            for (count, column) in counts.zip(columns) {
                *count = row.get::<i64>(column)?.unsigned_abs();
            }
        }
        Ok(Vec::from_iter(bars))
    }
}

impl Tx {
    /// For runs that have just ended.
    pub async fn tally_outcomes(&mut self, runs: &[&Run], now: Timestamp) -> Result<()> {
        let mut tallies = BTreeMap::<_, [u32; 4]>::new();
        for (run, window) in runs
            .iter()
            .flat_map(|run| Window::ALL.map(|window| (run, window)))
        {
            let bar = window.bar_of(run.updated_at.min(now));
            if bar >= window.start(now) {
                let [applied, planned, errored, stopped] = tallies
                    .entry((window.width(), bar, &run.facts.workspace_id))
                    .or_default();
                *match run.phase {
                    Phase::Applied => applied,
                    Phase::PlanFinished => planned,
                    Phase::Errored => errored,
                    _ => stopped,
                } += 1;
            }
        }
        for tallies in Vec::from_iter(tallies).chunks(CHUNK) {
            let rows = tallies
                .iter()
                .map(|((width, bar, workspace), [a, b, c, d])| {
                    [
                        (*width).into(),
                        (*bar).into(),
                        workspace.as_str().into(),
                        (*a).into(),
                        (*b).into(),
                        (*c).into(),
                        (*d).into(),
                    ]
                });
            let sql = Sql::new("INSERT INTO workspace_outcomes AS outcomes").values(rows).push(
                "ON CONFLICT (width, begins_at, workspace_id) DO UPDATE SET
                    applied = outcomes.applied + excluded.applied, planned = outcomes.planned + excluded.planned,
                    errored = outcomes.errored + excluded.errored, stopped = outcomes.stopped + excluded.stopped",
            );
            self.execute(sql).await?;
        }
        Ok(())
    }

    pub async fn tally_traffic(
        &mut self,
        webhooks: usize,
        calls: usize,
        now: Timestamp,
    ) -> Result<()> {
        if webhooks + calls == 0 {
            return Ok(());
        }
        let rows = Window::ALL.map(|it| {
            [
                it.width().into(),
                it.bar_of(now).into(),
                webhooks.into(),
                calls.into(),
            ]
        });
        let sql = Sql::new("INSERT INTO traffic").values(rows).push(
            "ON CONFLICT (width, begins_at) DO UPDATE SET
                webhooks = traffic.webhooks + excluded.webhooks, calls = traffic.calls + excluded.calls",
        );
        self.execute(sql).await
    }

    pub async fn prune_tallies(&mut self, now: Timestamp) -> Result<()> {
        for window in Window::ALL {
            for statement in ["DELETE FROM workspace_outcomes", "DELETE FROM traffic"] {
                let sql = Sql::new(statement).push("WHERE width = ? AND begins_at < ?");
                self.execute(sql.bind(window.width()).bind(window.start(now)))
                    .await?;
            }
        }
        Ok(())
    }
}

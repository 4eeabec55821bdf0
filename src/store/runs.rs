//! Runs and their deadlines.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Reader, Result, Terms, Tx,
    packing::{Effort, pack},
    paging::{Conditions, MAX_ROWS_SCANNED},
    records::Record,
    row::Row,
    selection::UNINDEXED_WORKSPACE_ID,
    sql::{CHUNK, Sql, Value, padded},
};
use crate::domain::{
    names::{OperationId, Organization, RunId, WorkspaceId},
    page::{Page, PageStart},
    run::{Lane, Run},
    selector::WorkspaceFilter,
    status::Phase,
};

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    pub workspaces: WorkspaceFilter,
    /// Empty means all.
    pub phases: Vec<Phase>,
    pub is_final: Option<bool>,
    pub terms: Terms,
}

impl RunFilter {
    pub(super) fn conditions(&self) -> Conditions {
        let phases = || self.phases.iter().map(<&str>::from);
        let are_live = !self.phases.is_empty() && self.phases.iter().all(|it| !it.is_final());
        let (mut indexed, mut scanned) = self.terms.conditions();
        // Each run can have thousands of terms.
        let reach = if scanned.is_empty() {
            MAX_ROWS_SCANNED
        } else {
            MAX_ROWS_SCANNED / 10
        };
        // Runs that have not ended are few, so their own index is better than a workspace's history.
        if self.is_final == Some(false) {
            indexed = (indexed.push("AND attention IN (0, 1, 2)"))
                .and_among("phase || ''", phases())
                .and_within(UNINDEXED_WORKSPACE_ID, &self.workspaces);
        } else if are_live || self.workspaces.admits_all() {
            indexed = (indexed.and_among("phase", phases()))
                .and_within(UNINDEXED_WORKSPACE_ID, &self.workspaces);
        } else {
            indexed = indexed.and_within("workspace_id", &self.workspaces);
            scanned = scanned.and_among("phase || ''", phases());
        }
        scanned = self.terms.and_author(scanned);
        if self.is_final == Some(true) {
            scanned = scanned.push("AND finished_at + 0 IS NOT NULL");
        }
        Conditions {
            indexed,
            scanned,
            reach,
        }
    }
}

impl Reader {
    pub async fn run(&mut self, id: &RunId) -> Result<Option<Run>> {
        Ok(self.runs(&[id]).await?.pop())
    }

    /// Those of the runs that are tracked, in no particular order.
    pub async fn runs(&mut self, ids: &[&(impl AsRef<str> + Sync)]) -> Result<Vec<Run>> {
        self.records_by_id(ids).await
    }

    /// Newest first.
    pub async fn list_runs(
        &mut self,
        filter: &RunFilter,
        start: Option<&PageStart>,
        limit: usize,
    ) -> Result<Page<Run>> {
        self.newest_first(filter.conditions(), start, limit).await
    }

    /// The runs that bear the operation's marker, or that it has adopted.
    pub async fn marked_runs(&mut self, operation: &OperationId) -> Result<Vec<Run>> {
        let sql =
            Sql::new(Run::SELECT).push("WHERE operation_id = ? ORDER BY created_at LIMIT 1000");
        self.records(sql.bind(operation.as_str())).await
    }

    pub async fn unfinished_runs_in(&mut self, workspace: &WorkspaceId) -> Result<Vec<Run>> {
        let sql = Sql::new(Run::SELECT)
            .push("WHERE attention IN (0, 1, 2) AND workspace_id || '' = ? LIMIT 1000");
        self.records(sql.bind(workspace.as_str())).await
    }

    /// The runs that one of `runs` may be pending behind.
    pub async fn runs_ahead_of(&mut self, runs: &[Run]) -> Result<Vec<Run>> {
        let queued = Vec::from_iter(runs.iter().filter(|run| run.may_be_queued()));
        let ids = self.ids_queued_no_later_than(&queued).await?;
        self.runs(&Vec::from_iter(&ids)).await
    }

    /// Of the runs that hold a place in the same queue as one of `runs` and are not newer than it.
    pub async fn ids_queued_no_later_than(&mut self, runs: &[&Run]) -> Result<BTreeSet<RunId>> {
        let mut found = BTreeSet::new();
        for runs in runs.chunks(CHUNK) {
            let bounds = padded(runs).map(|run| {
                let next_second = (run.facts.created_at.as_second() + 1) * 1000;
                [run.facts.workspace_id.as_str().into(), next_second.into()]
            });
            let sql = Sql::new("WITH bounds (workspace_id, latest) AS (")
                .values(bounds)
                .push(
                    "), queues AS (
                     SELECT workspace_id, MAX(latest) AS latest FROM bounds GROUP BY workspace_id
                 )",
                );
            let sql = sql.push(
                "SELECT id FROM queues CROSS JOIN runs
                 WHERE runs.workspace_id = queues.workspace_id AND in_queue = 1 AND created_at + 0 < latest LIMIT 2000",
            );
            let id = |row: &Row| row.get::<&str>("id").ok()?.parse::<RunId>().ok();
            found.extend(self.fetch(sql).await?.iter().filter_map(id));
        }
        Ok(found)
    }

    /// The lane's earliest deadlines, in order. The ids are not parsed, so that a bad row hides no other.
    pub async fn deadlines(
        &mut self,
        lane: Lane,
        limit: usize,
    ) -> Result<Vec<(String, Timestamp)>> {
        let sql = "SELECT id, check_at FROM runs WHERE check_at IS NOT NULL AND resting = ? ORDER BY check_at LIMIT ?";
        let sql = Sql::new(sql).bind(lane == Lane::Waiting).bind(limit);
        let deadline = |row: &Row| Ok((row.get("id")?, row.time("check_at")?));
        self.fetch(sql).await?.iter().map(deadline).collect()
    }

    /// Each organization's first early check.
    pub async fn early_checks(&mut self) -> Result<Vec<(Organization, Timestamp)>> {
        let sql = "SELECT organization, MIN(early_at) AS early_at FROM runs
                   WHERE resting IN (0, 1) AND check_at IS NOT NULL AND early_at IS NOT NULL GROUP BY 1";
        let mut checks = Vec::new();
        for row in self.fetch(Sql::new(sql)).await? {
            let organization = row.get::<&str>("organization")?.parse().ok();
            checks.extend(organization.zip(row.optional_time("early_at")?));
        }
        Ok(checks)
    }

    /// Its runs that have an early check, soonest first, and then those that wait for a person.
    pub async fn quiet_runs(
        &mut self,
        organization: &Organization,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let sql = Sql::new(Run::SELECT).push(
            "WHERE id IN (
                 SELECT id FROM runs WHERE resting IN (0, 1) AND check_at IS NOT NULL AND organization = ?
                 AND (early_at IS NOT NULL OR resting = 1) ORDER BY early_at IS NULL, early_at, check_at LIMIT ?
             ) ORDER BY early_at IS NULL, early_at, check_at",
        );
        self.records(sql.bind(organization.key()).bind(limit)).await
    }

    pub async fn count_unfinished_runs(&mut self) -> Result<Vec<(Phase, i64)>> {
        let sql = "SELECT phase, COUNT(*) AS runs FROM runs WHERE check_at IS NOT NULL GROUP BY 1";
        let rows = self.fetch(Sql::new(sql)).await?;
        let count = |row: &Row| {
            let phase = row.get::<&str>("phase")?.parse().unwrap_or(Phase::Unknown);
            Ok((phase, row.get("runs")?))
        };
        rows.iter().map(count).collect()
    }
}

impl Tx {
    /// `runs` must not contain duplicates.
    pub async fn save_runs(&mut self, runs: &[&Run]) -> Result<()> {
        let packs = self.connection.packs();
        let rows = runs
            .iter()
            .map(|run| columns(run, packs))
            .collect::<Result<_>>()?;
        self.execute_each(
            "INSERT INTO runs (id, organization, workspace, workspace_id, phase, created_at, finished_at, check_at, resting,
                               in_queue, operation_id, state, attention, updated_at, words, lost_at, early_at, state_size)",
            rows,
            "ON CONFLICT (id) DO UPDATE SET
                 phase = excluded.phase, finished_at = excluded.finished_at, check_at = excluded.check_at,
                 resting = excluded.resting, in_queue = excluded.in_queue, operation_id = excluded.operation_id,
                 state = excluded.state, attention = excluded.attention, updated_at = excluded.updated_at,
                 words = excluded.words, lost_at = excluded.lost_at, early_at = excluded.early_at,
                 state_size = excluded.state_size",
        )
        .await
    }

    /// Removes up to `limit` runs that ended, or were lost, before `before` and that no operation
    /// still needs, and counts them.
    pub async fn prune_runs(&mut self, before: Timestamp, limit: usize) -> Result<usize> {
        let mut removed = 0;
        for column in ["finished_at", "lost_at"] {
            let sql = Sql::new("DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE")
                .push(column)
                .push(
                    "< ? AND NOT EXISTS (
                     SELECT 1 FROM operations AS owner
                     WHERE owner.id = runs.operation_id AND owner.finished_at IS NULL
                 ) LIMIT ?) RETURNING id",
                );
            let rows = self.fetch(sql.bind(before).bind(limit - removed)).await?;
            let ids = rows
                .iter()
                .map(|row| row.get("id"))
                .collect::<Result<Vec<_>>>()?;
            self.remove_reports(&ids).await?;
            removed += ids.len();
        }
        Ok(removed)
    }
}

fn columns(run: &Run, packs: bool) -> Result<[Value; 18]> {
    let json = serde_json::to_string(run)?;
    let effort = if run.is_final() {
        Effort::Lasting
    } else {
        Effort::Quick
    };
    let (size, state) = match packs {
        true => (
            Some(json.len() as i64),
            pack(json.as_bytes(), effort)?.into(),
        ),
        false => (None, json.into()),
    };
    Ok([
        run.id.as_str().into(),
        run.workspace.organization().key().into(),
        run.workspace.key().into(),
        run.facts.workspace_id.as_str().into(),
        <&str>::from(run.phase).into(),
        run.facts.created_at.into(),
        // By the later clock, so that the run outlasts every webhook that could bring it back.
        run.finished_at.map(|ours| ours.max(run.updated_at)).into(),
        run.check_at().into(),
        (run.lane() == Lane::Waiting).into(),
        run.is_in_queue().into(),
        run.operation().map(|id| id.to_string()).into(),
        state,
        run.attention().map(|it| it as i64).into(),
        run.updated_at.into(),
        run.words().into(),
        run.lost_at().into(),
        run.early_check_at().into(),
        size.into(),
    ])
}

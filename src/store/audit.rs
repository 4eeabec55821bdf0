//! The audit log: gapless, in commit order, and pruned only from its old end.

use jiff::Timestamp;
use uuid::Uuid;

use super::{Reader, Result, Tx, events::LogBounds, paging::PageSize, row::Row, sql::Sql};
use crate::domain::{
    audit::{Entry, Outcome},
    event::{Cursor, EventType},
    glob::{NamePattern, TypePattern},
    selector::WorkspaceFilter,
};

pub struct AuditRecord {
    pub sequence: Cursor,
    /// That of its event.
    pub id: String,
    pub at: Timestamp,
    pub entry: Entry,
}

#[derive(Default)]
pub struct AuditFilter {
    pub workspaces: WorkspaceFilter,
    /// Each list may be empty, which means all.
    pub types: Vec<TypePattern>,
    pub outcomes: Vec<Outcome>,
    pub people: Vec<NamePattern>,
    pub subject: Option<NamePattern>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

const SELECT: &str = "SELECT sequence, id, created_at, state, CAST(octet_length(state) AS BIGINT) AS size FROM audit";
const CURRENT_NAME: &str = "COALESCE((SELECT workspace FROM workspace_names WHERE workspace_names.id = audit.workspace_id), audit.workspace)";

impl AuditFilter {
    fn conditions(&self) -> Sql {
        let mut sql = Sql::default().and_among("outcome", self.outcomes.iter().map(Into::into));
        if !self.types.is_empty() {
            sql = sql.and_matches("type", &self.types);
        }
        if !self.people.is_empty() {
            sql = sql.push("AND (1 = 1").and_matches("person", &self.people);
            sql = sql
                .push("OR 1 = 1")
                .and_matches("actor", &self.people)
                .push(")");
        }
        if let Some(subject) = &self.subject {
            sql = sql.and_matches("subject", &[subject]);
        }
        for (condition, time) in [
            ("AND created_at >= ?", self.since),
            ("AND created_at < ?", self.until),
        ] {
            if let Some(time) = time {
                sql = sql.push(condition).bind(time);
            }
        }
        if self.workspaces.admits_all() {
            return sql;
        }
        // Rights go by the name that the workspace has now. A search may also use the one that it had then.
        let WorkspaceFilter { asked, allowed } = self.workspaces.clone();
        let asked = WorkspaceFilter {
            asked,
            ..Default::default()
        };
        let allowed = WorkspaceFilter {
            allowed,
            ..Default::default()
        };
        let named = |name, filter: &WorkspaceFilter| {
            let place = Sql::new("EXISTS (SELECT 1 FROM (SELECT").push(name);
            let place = place.push("AS workspace, audit.workspace_id AS id) AS named WHERE 1 = 1");
            place.and_selected(filter).push(")")
        };
        let sql = sql.push("AND").append(named(CURRENT_NAME, &allowed));
        let sql = sql.push("AND (").append(named(CURRENT_NAME, &asked));
        sql.push("OR")
            .append(named("audit.workspace", &asked))
            .push(")")
    }
}

impl Reader {
    pub async fn audit_bounds(&mut self) -> Result<LogBounds> {
        let sql = "SELECT (SELECT MIN(sequence) FROM audit) AS oldest, (SELECT MAX(sequence) FROM audit) AS newest";
        let row = self.fetch_one(Sql::new(sql)).await?;
        Ok(LogBounds {
            pruned: Cursor(row.get::<Option<i64>>("oldest")?.map_or(0, |it| it - 1)),
            last: Cursor(row.get::<Option<i64>>("newest")?.unwrap_or(0)),
        })
    }

    /// Newest first, with the cursor to go on from if more follow.
    pub async fn audit_before(
        &mut self,
        filter: &AuditFilter,
        before: Option<Cursor>,
        size: PageSize,
    ) -> Result<(Vec<AuditRecord>, Option<Cursor>)> {
        let sql = Sql::new(SELECT)
            .push("WHERE sequence < ?")
            .bind(before.map_or(i64::MAX, |it| it.0));
        self.audit_page(
            sql.append(filter.conditions())
                .push("ORDER BY sequence DESC"),
            size,
        )
        .await
    }

    /// The same, oldest first.
    pub async fn audit_between(
        &mut self,
        filter: &AuditFilter,
        after: Cursor,
        through: Cursor,
        size: PageSize,
    ) -> Result<(Vec<AuditRecord>, Option<Cursor>)> {
        let sql = Sql::new(SELECT)
            .push("WHERE sequence > ? AND sequence <= ?")
            .bind(after.0)
            .bind(through.0);
        self.audit_page(
            sql.append(filter.conditions()).push("ORDER BY sequence"),
            size,
        )
        .await
    }

    async fn audit_page(
        &mut self,
        sql: Sql,
        size: PageSize,
    ) -> Result<(Vec<AuditRecord>, Option<Cursor>)> {
        let (rows, has_more) = self.fetch_sized(sql, size).await?;
        let last = rows
            .last()
            .filter(|_| has_more)
            .map(|it| it.get("sequence").map(Cursor));
        let records = rows.iter().filter_map(|it| record(it).transpose());
        Ok((records.collect::<Result<_>>()?, last.transpose()?))
    }
}

/// One that cannot be read stays where it is, for an auditor to find by the gap.
fn record(row: &Row) -> Result<Option<AuditRecord>> {
    let (sequence, id, at) = (
        Cursor(row.get("sequence")?),
        row.get("id")?,
        row.time("created_at")?,
    );
    let entry = serde_json::from_slice(row.bytes("state")?).inspect_err(
        |_| tracing::error!(%sequence, "left out an entry of the audit log that cannot be read"),
    );
    Ok(entry.ok().map(|entry| AuditRecord {
        sequence,
        id,
        at,
        entry,
    }))
}

impl Tx {
    /// Returns the cursor that each entry was given.
    pub async fn append_audit(
        &mut self,
        entries: &[(Uuid, Entry)],
        now: Timestamp,
    ) -> Result<Vec<Cursor>> {
        let first = self.audit_bounds().await?.last.0 + 1;
        // PostgreSQL stores no NUL.
        let key = |text: &Option<String>| {
            text.as_ref()
                .map(|it| it.to_lowercase().replace('\0', ""))
                .into()
        };
        let mut rows = Vec::new();
        for (sequence, (id, entry)) in (first..).zip(entries) {
            rows.push([
                sequence.into(),
                id.to_string().into(),
                now.into(),
                EventType::Audit(entry.action).to_string().into(),
                <&str>::from(entry.outcome).into(),
                key(&entry.by),
                key(&entry.person),
                key(&entry.subject),
                entry.workspace.as_ref().map(|it| it.key()).into(),
                entry.workspace_id.as_ref().map(|it| it.to_string()).into(),
                serde_json::to_string(entry)?.into(),
            ]);
        }
        self.execute_each("INSERT INTO audit", rows, "").await?;
        Ok((first..).map(Cursor).take(entries.len()).collect())
    }

    /// The newest entry stays, since the next one's cursor follows from it.
    pub async fn prune_audit(&mut self, before: Timestamp, limit: usize) -> Result<usize> {
        let bounds = self.audit_bounds().await?;
        let end = bounds.last.0.min(bounds.pruned.0 + 1 + limit as i64);
        let sql = "DELETE FROM audit WHERE sequence < COALESCE(
                       (SELECT MIN(sequence) FROM audit WHERE sequence < ? AND created_at + 0 >= ?), ?
                   ) RETURNING 1";
        self.count(Sql::new(sql).bind(end).bind(before).bind(end))
            .await
    }
}

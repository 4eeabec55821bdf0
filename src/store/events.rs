//! The event log: gapless, in commit order, and pruned only from its old end.
//!
//! The event of a dead letter stays in the table after that, out of readers' sight.

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{
    Reader, Result, Tx,
    event_blocks::{Block, Slot},
    paging::{MAX_ROWS_SCANNED, PageSize},
    row::Row,
    sql::{Sql, Value},
};
use crate::domain::{
    event::{AUDIT_PREFIX, Cursor, EventType},
    glob::TypePattern,
    names::{Workspace, WorkspaceId},
    selector::{Place, Verdict, WorkspaceFilter},
};

pub struct NewEvent {
    pub id: uuid::Uuid,
    pub kind: EventType,
    pub subject: String,
    /// A rollout has none, so no token with a workspace limit sees its events.
    pub workspace: Option<Workspace>,
    pub workspace_id: Option<WorkspaceId>,
    pub data: Box<RawValue>,
}

#[derive(Debug)]
pub struct StoredEvent {
    pub cursor: Cursor,
    pub id: String,
    pub kind: String,
    pub subject: String,
    pub time: Timestamp,
    pub data: Box<RawValue>,
}

#[derive(Debug, Clone, Default)]
pub struct EventFilter {
    pub workspaces: WorkspaceFilter,
    /// Empty means all.
    pub types: Vec<TypePattern>,
    /// The audit log's events are in this log only for the sinks that ask for them.
    pub with_audit: bool,
}

impl EventFilter {
    /// What [`Reader::events`] decides in SQL, for one of [`Reader::named_events`].
    pub fn judge(&self, kind: &str, place: Option<&Place>) -> Verdict {
        match TypePattern::any_matches(&self.types, kind) {
            true => self.workspaces.covers(place),
            false => Verdict::No,
        }
    }
}

/// The log holds the events after `pruned`, up to and including `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogBounds {
    pub pruned: Cursor,
    pub last: Cursor,
}

impl Reader {
    pub async fn log_bounds(&mut self) -> Result<LogBounds> {
        let sql = Sql::new("SELECT pruned_event, last_event FROM installation");
        let row = self.fetch_one(sql).await?;
        Ok(LogBounds {
            pruned: Cursor(row.get("pruned_event")?),
            last: Cursor(row.get("last_event")?),
        })
    }

    /// The cursor after which the events from `time` on begin.
    pub async fn cursor_before(&mut self, time: Timestamp) -> Result<Cursor> {
        let bounds = self.log_bounds().await?;
        let sql = Sql::new(
            "SELECT sequence FROM events WHERE sequence > ? AND created_at >= ? ORDER BY sequence LIMIT 1",
        );
        let first = self
            .fetch(sql.bind(bounds.pruned.0).bind(time))
            .await?
            .pop();
        first.map_or(Ok(bounds.last), |row| {
            Ok(Cursor(row.get::<i64>("sequence")? - 1))
        })
    }

    pub async fn event_time(&mut self, cursor: Cursor) -> Result<Option<Timestamp>> {
        let sql = Sql::new("SELECT created_at FROM events WHERE sequence = ?");
        let row = self.fetch(sql.bind(cursor.0)).await?.pop();
        row.map(|row| row.time("created_at")).transpose()
    }

    /// The first matching events after `after`, up to `through` at most, and the last cursor that was checked.
    pub async fn events(
        &mut self,
        filter: &EventFilter,
        after: Cursor,
        through: Cursor,
        size: PageSize,
    ) -> Result<(Vec<StoredEvent>, Cursor)> {
        let mut conditions = Sql::default();
        if !filter.with_audit {
            conditions = conditions
                .push("AND type NOT LIKE ?")
                .bind(format!("{AUDIT_PREFIX}%"));
        }
        if !filter.types.is_empty() {
            conditions = conditions.and_matches("type", &filter.types);
        }
        if !filter.workspaces.admits_all() {
            conditions = conditions
                .push("AND EXISTS (SELECT 1 FROM (SELECT")
                .append(current_name())
                .push(",")
                .push(WORKSPACE_ID)
                .push("AS id) AS named WHERE 1 = 1")
                .and_selected(&filter.workspaces)
                .push(")");
        }
        let (rows, read_to) = self
            .event_rows(Sql::default(), conditions, after, through, size)
            .await?;
        let events = self.stored_events(&rows).await?;
        Ok((
            Vec::from_iter(events.into_iter().map(|(event, _)| event)),
            read_to,
        ))
    }

    /// The same with no filter, and with the key of the name that each one's workspace has now.
    pub async fn named_events(
        &mut self,
        after: Cursor,
        through: Cursor,
        size: PageSize,
    ) -> Result<(Vec<(StoredEvent, String)>, Cursor)> {
        let column = Sql::new(",").append(current_name());
        let (rows, read_to) = self
            .event_rows(column, Sql::default(), after, through, size)
            .await?;
        let events = self.stored_events(&rows).await?.into_iter();
        let named = events.map(|(event, row)| Ok((event, row.get("workspace")?)));
        Ok((named.collect::<Result<_>>()?, read_to))
    }

    async fn event_rows(
        &mut self,
        more_columns: Sql,
        conditions: Sql,
        after: Cursor,
        through: Cursor,
        size: PageSize,
    ) -> Result<(Vec<Row>, Cursor)> {
        let through = through.min(Cursor(after.0.saturating_add(MAX_ROWS_SCANNED as i64)));
        let sql = Sql::new("SELECT").push(EVENT_COLUMNS).append(more_columns);
        let sql = sql
            .push("FROM events WHERE sequence > ? AND sequence <= ?")
            .bind(after.0)
            .bind(through.0);
        let (rows, has_more) = self
            .fetch_sized(sql.append(conditions).push("ORDER BY sequence"), size)
            .await?;
        let read_to = match rows.last().filter(|_| has_more) {
            Some(last) => Cursor(last.get("sequence")?),
            None => through,
        };
        Ok((rows, read_to))
    }

    /// Of rows that have [`EVENT_COLUMNS`]. Those that retention has removed meanwhile are left out.
    pub(super) async fn stored_events<'a>(
        &mut self,
        rows: &'a [Row],
    ) -> Result<Vec<(StoredEvent, &'a Row)>> {
        let (mut events, mut recent) = (Vec::with_capacity(rows.len()), Block::default());
        for row in rows {
            let cursor = Cursor(row.get("sequence")?);
            let data = match slot(row)? {
                Some(slot) => (self.data_in(slot, &mut recent).await?)
                    .and_then(|it| serde_json::from_slice(it).ok()),
                None => self.decode(row).await?,
            };
            let data = match data {
                Some(data) => data,
                None if self.event_time(cursor).await?.is_none() => continue,
                None => RawValue::from_string("{}".to_owned())?,
            };
            let event = StoredEvent {
                cursor,
                id: row.get("event_id")?,
                kind: row.get("type")?,
                subject: row.get("subject")?,
                time: row.time("created_at")?,
                data,
            };
            events.push((event, row));
        }
        Ok(events)
    }
}

/// `None` if the row itself has the data.
fn slot(row: &Row) -> Result<Option<Slot>> {
    let (Some(block), []) = (row.get("block")?, row.bytes("state")?) else {
        return Ok(None);
    };
    Ok(Some(Slot {
        block,
        start: row.get::<i64>("data_start")? as usize,
        size: row.get::<i64>("size")? as usize,
    }))
}

pub(super) const EVENT_COLUMNS: &str =
    "events.sequence, events.id AS event_id, type, events.subject, created_at,
    CAST(events.sequence AS TEXT) AS id, data AS state, block, data_start,
    COALESCE(data_size, octet_length(data)) AS size";

const WORKSPACE_ID: &str = "COALESCE(
    events.workspace_id,
    (SELECT workspace_id FROM runs WHERE runs.id = events.subject),
    (SELECT workspace_id FROM operations WHERE operations.id = events.subject)
)";

/// The name that an event's workspace has now.
fn current_name() -> Sql {
    Sql::new("COALESCE((SELECT workspace FROM workspace_names WHERE workspace_names.id =")
        .push(WORKSPACE_ID)
        .push("), events.workspace) AS workspace")
}

impl Tx {
    pub async fn append_events(&mut self, events: &[NewEvent], now: Timestamp) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        // A counter in the transaction, unlike a sequence, leaves no gap on a rollback.
        let sql = "UPDATE installation SET last_event = last_event + ? RETURNING last_event";
        let counter = self.fetch_one(Sql::new(sql).bind(events.len())).await?;
        let first = counter.get::<i64>("last_event")? - events.len() as i64 + 1;
        let mut slots = match self.connection.packs() {
            true => self
                .pack_events(events, Cursor(first), now)
                .await?
                .into_iter(),
            false => Default::default(),
        };
        let rows = (events.iter().zip(first..))
            .map(|(event, sequence)| columns(event, sequence, slots.next(), now));
        let insert = "INSERT INTO events (sequence, id, type, subject, organization, workspace, workspace_id,
                                          created_at, data, block, data_start, data_size)";
        self.execute_each(insert, rows.collect(), "").await
    }

    /// Removes up to `limit` of the oldest events, stopping at the first that is not older than
    /// `before` or that is in a sink's backlog, and counts them.
    pub async fn prune_events(&mut self, before: Timestamp, limit: usize) -> Result<usize> {
        let pruned = self.log_bounds().await?.pruned.0;
        let oldest = Sql::new(
            "SELECT sequence, created_at FROM events WHERE sequence > ?
             AND sequence <= COALESCE((SELECT MIN(read_to) FROM sinks), sequence)
             AND sequence < COALESCE(
                 (SELECT MIN(sequence) FROM deliveries WHERE dead_at IS NULL), sequence + 1
             )
             AND sequence <= ? ORDER BY sequence",
        );
        let mut through = pruned;
        for row in self
            .fetch(oldest.bind(pruned).bind(pruned + limit as i64))
            .await?
        {
            if row.time("created_at")? >= before {
                break;
            }
            through = row.get("sequence")?;
        }
        self.execute(Sql::new("UPDATE installation SET pruned_event = ?").bind(through))
            .await?;
        let sql = "DELETE FROM events WHERE sequence <= ? AND NOT EXISTS (
                       SELECT 1 FROM sinks CROSS JOIN deliveries
                       WHERE deliveries.sink = sinks.name AND deliveries.sequence = events.sequence
                   )";
        self.execute(Sql::new(sql).bind(through)).await?;
        self.prune_blocks(Cursor(through)).await?;
        Ok((through - pruned) as usize)
    }
}

fn columns(event: &NewEvent, sequence: i64, slot: Option<Slot>, now: Timestamp) -> [Value; 12] {
    let workspace = event.workspace.as_ref();
    // Only replicas of an older release read the organization, and they never meet a block.
    let (organization, data) = match slot {
        Some(_) => (None, ""),
        None => (
            workspace.map(|it| it.organization().key()),
            event.data.get(),
        ),
    };
    [
        sequence.into(),
        event.id.to_string().into(),
        event.kind.to_string().into(),
        event.subject.as_str().into(),
        organization.unwrap_or_default().into(),
        workspace.map(Workspace::key).unwrap_or_default().into(),
        event.workspace_id.as_ref().map(ToString::to_string).into(),
        now.into(),
        data.into(),
        slot.map(|it| it.block).into(),
        slot.map(|it| it.start as i64).into(),
        slot.map(|it| it.size as i64).into(),
    ]
}

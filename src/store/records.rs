//! The JSON documents in which runs, operations and the rest are stored.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{
    Reader, Result,
    packing::json_of,
    row::Row,
    sql::{CHUNK, Sql, padded},
};
use crate::domain::{
    action::Request,
    backfill::Backfill,
    delivery::Health,
    json,
    names::Workspace,
    operation::Operation,
    policy::StoredFreeze,
    report::Findings,
    rollout::{Head, Options, Step},
    run::Run,
};

/// The tables that hold documents.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    Runs,
    Operations,
    Rollouts,
    ActionRequests,
    Sinks,
    Events,
    EventBlocks,
    Reports,
    Backfills,
    Freezes,
}

pub trait Record: DeserializeOwned {
    const TABLE: Table;
    /// Gives the document as `state`, and its `id`.
    const SELECT: &'static str;
    /// The length of its JSON.
    const SIZE: &'static str = "octet_length(state)";

    /// The name to bring up to date from the column `current_name`.
    fn workspace_mut(&mut self) -> Option<&mut Workspace> {
        None
    }
}

impl Record for Run {
    const TABLE: Table = Table::Runs;
    const SELECT: &'static str = "SELECT id, created_at, state,
        (SELECT spelling FROM workspace_names WHERE workspace_names.id = runs.workspace_id) AS current_name FROM runs";
    const SIZE: &'static str = "COALESCE(state_size, octet_length(state))";

    fn workspace_mut(&mut self) -> Option<&mut Workspace> {
        Some(&mut self.workspace)
    }
}

impl Record for Operation {
    const TABLE: Table = Table::Operations;
    const SELECT: &'static str = "SELECT id, created_at, state,
        (SELECT spelling FROM workspace_names WHERE workspace_names.id = operations.workspace_id) AS current_name FROM operations";

    fn workspace_mut(&mut self) -> Option<&mut Workspace> {
        Some(&mut self.place.workspace)
    }
}

impl Record for Head {
    const TABLE: Table = Table::Rollouts;
    const SELECT: &'static str = "SELECT id, created_at, state FROM rollouts";
}

/// A rollout cannot go on without any one of its parts, so it is set aside with it.
impl Record for Step {
    const TABLE: Table = Table::Rollouts;
    const SELECT: &'static str = "SELECT rollout_id AS id, number, state FROM rollout_steps";
}

impl Record for Options {
    const TABLE: Table = Table::Rollouts;
    const SELECT: &'static str = "SELECT rollout_id AS id, number, state FROM rollout_options";
}

impl Record for Request {
    const TABLE: Table = Table::ActionRequests;
    const SELECT: &'static str = "SELECT id, state FROM action_requests";
}

impl Record for Health {
    const TABLE: Table = Table::Sinks;
    const SELECT: &'static str = "SELECT name AS id, read_to, state FROM sinks";
}

impl Record for Findings {
    const TABLE: Table = Table::Reports;
    const SELECT: &'static str = "SELECT id, state FROM reports";
}

impl Record for Backfill {
    const TABLE: Table = Table::Backfills;
    const SELECT: &'static str = "SELECT id, state FROM backfills";
}

impl Record for StoredFreeze {
    const TABLE: Table = Table::Freezes;
    const SELECT: &'static str = "SELECT id, state FROM freezes";
}

/// An event's data.
impl Record for Box<serde_json::value::RawValue> {
    const TABLE: Table = Table::Events;
    const SELECT: &'static str = "SELECT CAST(sequence AS TEXT) AS id, data AS state FROM events";
}

impl Reader {
    /// Leaves out those that cannot be read, and has them set aside.
    pub(super) async fn records<T: Record>(&mut self, sql: Sql) -> Result<Vec<T>> {
        let rows = self.fetch(sql).await?;
        self.decode_all(&rows).await
    }

    pub(super) async fn record<T: Record>(&mut self, id: &str) -> Result<Option<T>> {
        Ok(self
            .records(T::TABLE.only(Sql::new(T::SELECT), id))
            .await?
            .pop())
    }

    pub(super) async fn records_by_id<T: Record>(
        &mut self,
        ids: &[&(impl AsRef<str> + Sync)],
    ) -> Result<Vec<T>> {
        let mut records = Vec::new();
        for ids in ids.chunks(CHUNK) {
            let sql = Sql::new(T::SELECT)
                .push("WHERE id IN")
                .tuple(padded(ids).map(|id| id.as_ref()));
            records.extend(self.records::<T>(sql).await?);
        }
        Ok(records)
    }

    pub(super) async fn decode_all<T: Record>(&mut self, rows: &[Row]) -> Result<Vec<T>> {
        let mut records = Vec::with_capacity(rows.len());
        for row in rows {
            records.extend(self.decode::<T>(row).await?);
        }
        Ok(records)
    }

    /// By the column `number`. `None` if any of them cannot be read.
    pub(super) async fn numbered<T: Record>(
        &mut self,
        sql: Sql,
    ) -> Result<Option<BTreeMap<usize, T>>> {
        let mut records = BTreeMap::new();
        for row in self.fetch(sql).await? {
            let Some(record) = self.decode(&row).await? else {
                return Ok(None);
            };
            records.insert(row.get::<i64>("number")? as usize, record);
        }
        Ok(Some(records))
    }

    pub(super) async fn decode<T: Record>(&mut self, row: &Row) -> Result<Option<T>> {
        let document = row.bytes("state")?;
        let mut record: T = match json_of(document).and_then(|it| json::read_stored(&it)) {
            Ok(record) => record,
            Err(error) => {
                Box::pin(self.set_aside(T::TABLE, row.get("id")?, document, &error)).await?;
                return Ok(None);
            }
        };
        if let Some(workspace) = record.workspace_mut() {
            let current = row.get::<Option<&str>>("current_name")?;
            workspace.follow_rename(current.and_then(|name| name.parse().ok()));
        }
        Ok(Some(record))
    }
}

impl Table {
    pub(super) fn only(self, sql: Sql, id: &str) -> Sql {
        match self {
            Self::Events => sql.push("WHERE sequence = ?").bind(id.parse::<i64>().ok()),
            Self::EventBlocks => sql.push("WHERE id = ?").bind(id.parse::<i64>().ok()),
            Self::Sinks => sql.push("WHERE name = ?").bind(id),
            _ => sql.push("WHERE id = ?").bind(id),
        }
    }
}

//! The organizations that we follow, and the scans for unheard-of runs that they are owed.

use jiff::Timestamp;

use super::{
    Reader, Result, Tx,
    sql::{CHUNK, Sql},
};
use crate::domain::names::Organization;

#[derive(Debug, Clone, PartialEq)]
pub struct Scan {
    pub organization: Organization,
    /// Runs created from this time on may have been missed.
    pub since: Timestamp,
    pub due_at: Timestamp,
    pub failures: u32,
    /// Tells this scan from one that was asked for while it ran.
    request: i64,
}

/// When the service last did each of its periodic duties; `None` before the first time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks {
    pub alive_at: Option<Timestamp>,
    pub swept_at: Option<Timestamp>,
}

impl Reader {
    pub async fn marks(&mut self) -> Result<Marks> {
        let row = self
            .fetch_one(Sql::new("SELECT alive_at, swept_at FROM installation"))
            .await?;
        Ok(Marks {
            alive_at: row.optional_time("alive_at")?,
            swept_at: row.optional_time("swept_at")?,
        })
    }

    pub async fn organizations(&mut self) -> Result<Vec<Organization>> {
        let rows = self
            .fetch(Sql::new("SELECT name FROM organizations"))
            .await?;
        Ok(Vec::from_iter(rows.iter().filter_map(|row| {
            row.get::<&str>("name").ok()?.parse().ok()
        })))
    }

    /// The scan that is due first.
    pub async fn next_scan(&mut self) -> Result<Option<Scan>> {
        let sql = "SELECT name, scan_since, scan_at, scan_request, scan_failures FROM organizations
                   WHERE scan_at IS NOT NULL ORDER BY scan_at LIMIT 1";
        let Some(row) = self.fetch(Sql::new(sql)).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(Scan {
            organization: row.get::<&str>("name")?.parse()?,
            since: row.time("scan_since")?,
            due_at: row.time("scan_at")?,
            failures: row
                .get::<i64>("scan_failures")?
                .try_into()
                .unwrap_or(u32::MAX),
            request: row.get("scan_request")?,
        }))
    }
}

impl Tx {
    pub async fn mark_alive(&mut self, now: Timestamp) -> Result<()> {
        self.execute(Sql::new("UPDATE installation SET alive_at = ?").bind(now))
            .await
    }

    pub async fn mark_swept(&mut self, now: Timestamp) -> Result<()> {
        self.execute(Sql::new("UPDATE installation SET swept_at = ?").bind(now))
            .await
    }

    pub async fn add_organizations(&mut self, names: &[&Organization]) -> Result<()> {
        // Lower case can be longer, and what is stored must be read back.
        let names = Vec::from_iter(
            names
                .iter()
                .filter(|name| name.key().parse::<Organization>().is_ok()),
        );
        for names in names.chunks(CHUNK) {
            let rows = names.iter().map(|name| [name.key().into()]);
            let sql = Sql::new("INSERT INTO organizations (name)").values(rows);
            self.execute(sql.push("ON CONFLICT DO NOTHING")).await?;
        }
        Ok(())
    }

    /// Owes every organization a scan. One that is already owed keeps its turn and only widens.
    pub async fn request_scans(&mut self, since: Timestamp, now: Timestamp) -> Result<()> {
        let sql = "UPDATE organizations SET
                       scan_since = CASE WHEN scan_since < ? THEN scan_since ELSE ? END,
                       scan_at = COALESCE(scan_at, ?),
                       scan_request = scan_request + 1";
        self.execute(Sql::new(sql).bind(since).bind(since).bind(now))
            .await
    }

    /// Stores the scan's `due_at` and `failures`. Putting it off is also how it is leased.
    pub async fn postpone_scan(&mut self, scan: &Scan) -> Result<()> {
        let sql = "UPDATE organizations SET scan_at = ?, scan_failures = ?
                   WHERE name = ? AND scan_at IS NOT NULL";
        let sql = Sql::new(sql).bind(scan.due_at).bind(scan.failures);
        self.execute(sql.bind(scan.organization.key())).await
    }

    /// Settles a scan that began at `began`. If another was asked for meanwhile, that one is due
    /// at once, and need only go back to then unless it reaches further than this one did.
    pub async fn finish_scan(&mut self, scan: &Scan, began: Timestamp) -> Result<()> {
        let sql = "UPDATE organizations SET
                       scan_since = CASE WHEN scan_since < ? THEN scan_since
                                         WHEN scan_request > ? THEN ? END,
                       scan_at = CASE WHEN scan_request > ? THEN ? END,
                       scan_failures = 0
                   WHERE name = ?";
        let sql = Sql::new(sql)
            .bind(scan.since)
            .bind(scan.request)
            .bind(began)
            .bind(scan.request)
            .bind(began);
        self.execute(sql.bind(scan.organization.key())).await
    }
}

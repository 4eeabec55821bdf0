//! Each sink's backlog of events, and its dead letters.

use jiff::Timestamp;

use super::{
    Reader, Result, StoredEvent, Tx,
    events::EVENT_COLUMNS,
    sql::{CHUNK, Sql},
};
use crate::domain::{delivery::Attempt, event::Cursor, names::SinkName};

pub struct Delivery {
    pub event: StoredEvent,
    /// What it keeps its order in: the event's subject, or its workspace.
    pub line: String,
    pub attempts: u32,
    pub due_at: Option<Timestamp>,
    pub dead_at: Option<Timestamp>,
    /// To the last attempt.
    pub answer: Option<String>,
}

pub struct Backlog {
    pub waiting: u64,
    pub dead: u64,
    pub oldest_waiting: Option<Cursor>,
    /// Of those that have failed before.
    pub next_retry: Option<Timestamp>,
}

fn with_events(sink: &SinkName) -> Sql {
    let sql = Sql::new("SELECT attempts, due_at, dead_at, answer, deliveries.subject AS line,").push(EVENT_COLUMNS).push(
        "FROM deliveries CROSS JOIN events WHERE events.sequence = deliveries.sequence AND sink = ?",
    );
    sql.bind(sink.as_str())
}

/// Those that `only` names, or all if it names none.
fn dead_letters(statement: &'static str, sink: &SinkName, only: &[Cursor]) -> Sql {
    let sql = Sql::new(statement)
        .push("WHERE sink = ? AND dead_at IS NOT NULL")
        .bind(sink.as_str());
    match only {
        [] => sql,
        _ => sql
            .push("AND sequence IN")
            .tuple(only.iter().map(|cursor| cursor.0)),
    }
    .push("RETURNING subject")
}

impl Reader {
    /// In the log's order, and then the retries.
    pub async fn due_deliveries(
        &mut self,
        sink: &SinkName,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<Delivery>> {
        let sql =
            with_events(sink).push("AND due_at <= ? ORDER BY due_at, deliveries.sequence LIMIT ?");
        self.deliveries(sql.bind(now).bind(limit)).await
    }

    /// The event that is least likely to be itself the reason why the sink fails; one that is due,
    /// if any is.
    pub async fn best_probe(&mut self, sink: &SinkName, now: Timestamp) -> Result<Vec<Delivery>> {
        let sql = with_events(sink)
            .push("AND due_at IS NOT NULL ORDER BY due_at > ?, attempts, deliveries.sequence DESC LIMIT 1");
        self.deliveries(sql.bind(now)).await
    }

    pub async fn next_retry(
        &mut self,
        sink: &SinkName,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let sql =
            Sql::new("SELECT MIN(due_at) AS due_at FROM deliveries WHERE sink = ? AND due_at > ?");
        self.fetch_one(sql.bind(sink.as_str()).bind(now))
            .await?
            .optional_time("due_at")
    }

    /// Oldest first; and whether more follow.
    pub async fn dead_letters(
        &mut self,
        sink: &SinkName,
        after: Cursor,
        limit: usize,
    ) -> Result<(Vec<Delivery>, bool)> {
        let sql = with_events(sink).push(
            "AND dead_at IS NOT NULL AND deliveries.sequence > ? ORDER BY deliveries.sequence",
        );
        let (rows, has_more) = self.fetch_sized(sql.bind(after.0), limit.into()).await?;
        Ok((self.decode_deliveries(&rows).await?, has_more))
    }

    pub async fn backlog(&mut self, sink: &SinkName) -> Result<Backlog> {
        let sql = "SELECT COUNT(*) - COUNT(dead_at) AS waiting, COUNT(dead_at) AS dead,
                          MIN(CASE WHEN dead_at IS NULL THEN sequence END) AS oldest,
                          MIN(CASE WHEN dead_at IS NULL AND attempts > 0 THEN due_at END) AS retry
                   FROM deliveries WHERE sink = ?";
        let row = self.fetch_one(Sql::new(sql).bind(sink.as_str())).await?;
        Ok(Backlog {
            waiting: row.get::<i64>("waiting")?.unsigned_abs(),
            dead: row.get::<i64>("dead")?.unsigned_abs(),
            oldest_waiting: row.get::<Option<i64>>("oldest")?.map(Cursor),
            next_retry: row.optional_time("retry")?,
        })
    }

    async fn deliveries(&mut self, sql: Sql) -> Result<Vec<Delivery>> {
        let rows = self.fetch(sql).await?;
        self.decode_deliveries(&rows).await
    }

    async fn decode_deliveries(&mut self, rows: &[super::row::Row]) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::new();
        for (event, row) in self.stored_events(rows).await? {
            deliveries.push(Delivery {
                event,
                line: row.get("line")?,
                attempts: row.get::<i64>("attempts")?.try_into().unwrap_or(u32::MAX),
                due_at: row.optional_time("due_at")?,
                dead_at: row.optional_time("dead_at")?,
                answer: row.get("answer")?,
            });
        }
        Ok(deliveries)
    }
}

impl Tx {
    /// Each event comes with its line. A dead letter among them lives again.
    pub async fn add_deliveries(
        &mut self,
        sink: &SinkName,
        events: &[(Cursor, String)],
    ) -> Result<()> {
        let rows = events
            .iter()
            .map(|(cursor, line)| [sink.as_str().into(), cursor.0.into(), line.as_str().into()]);
        self.execute_each(
            "INSERT INTO deliveries (sink, sequence, subject)",
            rows.collect(),
            "ON CONFLICT (sink, sequence) DO UPDATE SET attempts = 0, dead_at = NULL
                 WHERE deliveries.dead_at IS NOT NULL",
        )
        .await?;
        self.reorder_subjects(sink, events.iter().map(|it| it.1.as_str()).collect())
            .await
    }

    /// After a replay or a redrive, an event that was due can have an earlier one to wait for.
    async fn reorder_subjects(&mut self, sink: &SinkName, subjects: Vec<&str>) -> Result<()> {
        for subjects in subjects.chunks(CHUNK) {
            let sql = Sql::new(
                "UPDATE deliveries SET due_at = NULL WHERE due_at IS NOT NULL AND EXISTS (
                    SELECT 1 FROM deliveries AS earlier
                    WHERE earlier.sink = deliveries.sink AND earlier.subject = deliveries.subject
                        AND earlier.sequence < deliveries.sequence AND earlier.dead_at IS NULL
                ) AND dead_at IS NULL AND sink = ? AND subject IN",
            );
            self.execute(sql.bind(sink.as_str()).tuple(subjects.iter().copied()))
                .await?;
        }
        self.release_subjects(sink, subjects).await
    }

    /// Makes each subject's earliest undelivered event due, unless it is waiting for a retry.
    pub async fn release_subjects(
        &mut self,
        sink: &SinkName,
        subjects: impl IntoIterator<Item = &str>,
    ) -> Result<()> {
        let subjects = Vec::from_iter(std::collections::BTreeSet::from_iter(subjects));
        for subjects in subjects.chunks(CHUNK) {
            let sql = Sql::new("WITH subjects (name) AS (").values(subjects.iter().map(|it| [(*it).into()])).push(
                ") UPDATE deliveries SET due_at = 0 WHERE sink = ? AND due_at IS NULL AND sequence IN (
                     SELECT (
                         SELECT MIN(sequence) FROM deliveries AS backlog
                         WHERE backlog.sink = ? AND backlog.subject = subjects.name AND backlog.dead_at IS NULL
                     ) FROM subjects
                 )",
            );
            self.execute(sql.bind(sink.as_str()).bind(sink.as_str()))
                .await?;
        }
        Ok(())
    }

    pub async fn remove_deliveries(&mut self, sink: &SinkName, cursors: &[Cursor]) -> Result<()> {
        for cursors in cursors.chunks(CHUNK) {
            let sql = Sql::new("DELETE FROM deliveries WHERE sink = ? AND sequence IN")
                .bind(sink.as_str());
            self.execute(sql.tuple(cursors.iter().map(|cursor| cursor.0)))
                .await?;
        }
        Ok(())
    }

    /// With no `retry_at`, it becomes a dead letter.
    pub async fn fail_delivery(
        &mut self,
        sink: &SinkName,
        attempt: &Attempt,
        retry_at: Option<Timestamp>,
    ) -> Result<()> {
        let sql = "UPDATE deliveries SET attempts = ?, due_at = ?, dead_at = ?, answer = ?
                   WHERE sink = ? AND sequence = ?";
        let sql = Sql::new(sql)
            .bind(attempt.number)
            .bind(retry_at)
            .bind(retry_at.is_none().then_some(attempt.at));
        self.execute(
            sql.bind(attempt.answer.as_str())
                .bind(sink.as_str())
                .bind(attempt.sequence.0),
        )
        .await
    }

    /// Ends the wait of every retry.
    pub async fn hasten_deliveries(&mut self, sink: &SinkName) -> Result<()> {
        let sql = Sql::new("UPDATE deliveries SET due_at = 0 WHERE sink = ? AND due_at > 0");
        self.execute(sql.bind(sink.as_str())).await
    }

    pub async fn hasten_subject(&mut self, sink: &SinkName, subject: &str) -> Result<()> {
        let sql = Sql::new(
            "UPDATE deliveries SET due_at = 0 WHERE sink = ? AND subject = ? AND dead_at IS NULL AND due_at > 0",
        );
        self.execute(sql.bind(sink.as_str()).bind(subject)).await
    }

    pub async fn redrive(&mut self, sink: &SinkName, only: &[Cursor]) -> Result<usize> {
        let rows = self
            .fetch(dead_letters(
                "UPDATE deliveries SET attempts = 0, dead_at = NULL",
                sink,
                only,
            ))
            .await?;
        let subjects: Vec<&str> = rows
            .iter()
            .map(|row| row.get("subject"))
            .collect::<Result<_>>()?;
        self.reorder_subjects(sink, subjects).await?;
        Ok(rows.len())
    }

    pub async fn dismiss(&mut self, sink: &SinkName, only: &[Cursor]) -> Result<usize> {
        self.count(dead_letters("DELETE FROM deliveries", sink, only))
            .await
    }
}

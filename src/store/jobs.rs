//! Work that is owed, and the leases on doing it. One subject is never worked on twice at once.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use jiff::Timestamp;
use uuid::Uuid;

use super::{
    Reader, Result, Tx,
    sql::{CHUNK, Sql},
};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum JobKind {
    /// The open requests to act on one run.
    Actions,
    Operation,
    Rollout,
    /// It lasts for as long as the sink is in the settings.
    Sink,
    /// Work that a way in has put off, such as a click in Slack.
    Chore,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub kind: JobKind,
    pub subject: String,
}

impl JobKind {
    pub fn of(self, subject: impl ToString) -> Job {
        Job {
            kind: self,
            subject: subject.to_string(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Lease {
    pub job: Job,
    /// Differs for each claim, which fences off a holder that was paused past its time.
    token: String,
    /// As last committed, in milliseconds. Shared by its clones.
    until: Arc<AtomicI64>,
}

impl Lease {
    pub fn lasts_until(&self) -> Timestamp {
        Timestamp::from_millisecond(self.until.load(Ordering::Relaxed)).unwrap_or_default()
    }

    /// Once a renewal has been committed.
    pub fn extend(&self, until: Timestamp) {
        self.until.store(until.as_millisecond(), Ordering::Relaxed);
    }

    fn selected_by(&self, sql: Sql) -> Sql {
        sql.push("WHERE kind = ? AND subject = ? AND lease = ?")
            .bind(<&str>::from(self.job.kind))
            .bind(self.job.subject.as_str())
            .bind(self.token.as_str())
    }
}

impl Reader {
    /// When a job of this kind is next due, or a lease on one lapses.
    pub async fn next_job(&mut self, kind: JobKind) -> Result<Option<Timestamp>> {
        let sql = Sql::new("SELECT MIN(ready_at) AS ready_at FROM jobs WHERE kind = ?");
        self.fetch_one(sql.bind(<&str>::from(kind)))
            .await?
            .optional_time("ready_at")
    }

    pub async fn holds(&mut self, lease: &Lease) -> Result<bool> {
        let rows = self
            .fetch(lease.selected_by(Sql::new("SELECT 1 FROM jobs")))
            .await?;
        Ok(!rows.is_empty())
    }
}

impl Tx {
    /// The sooner time wins. No job may appear twice.
    pub async fn schedule_jobs(&mut self, jobs: &[(&Job, Timestamp)]) -> Result<()> {
        for jobs in jobs.chunks(CHUNK) {
            let rows = jobs.iter().map(|(job, time)| {
                [
                    <&str>::from(job.kind).into(),
                    job.subject.as_str().into(),
                    (*time).into(),
                ]
            });
            let sql = Sql::new("INSERT INTO jobs (kind, subject, ready_at)")
                .values(rows)
                .push(
                    "ON CONFLICT (kind, subject) DO UPDATE SET
                     ready_at = CASE WHEN jobs.lease IS NULL AND excluded.ready_at < jobs.ready_at
                                     THEN excluded.ready_at ELSE jobs.ready_at END,
                     again_at = CASE WHEN jobs.lease IS NULL OR jobs.again_at < excluded.ready_at
                                     THEN jobs.again_at ELSE excluded.ready_at END",
                );
            self.execute(sql).await?;
        }
        Ok(())
    }

    /// Has every operation and rollout that has not ended look at where it stands.
    pub(super) async fn schedule_unfinished_work(&mut self, now: Timestamp) -> Result<()> {
        for (kind, table) in [
            (JobKind::Operation, "operations"),
            (JobKind::Rollout, "rollouts"),
        ] {
            let sql = Sql::new("SELECT id FROM")
                .push(table)
                .push("WHERE finished_at IS NULL");
            let rows = self.fetch(sql).await?;
            let jobs: Vec<_> = rows
                .iter()
                .map(|row| Ok(kind.of(row.get::<&str>("id")?)))
                .collect::<Result<_>>()?;
            self.schedule_jobs(&Vec::from_iter(jobs.iter().map(|job| (job, now))))
                .await?;
        }
        Ok(())
    }

    /// Leases up to `limit` jobs that are due, or whose last holder is gone.
    pub async fn claim_jobs(
        &mut self,
        kind: JobKind,
        now: Timestamp,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<Lease>> {
        let token = Uuid::new_v4().to_string();
        let sql = Sql::new(
            "UPDATE jobs SET lease = ?, ready_at = ?, again_at = NULL WHERE kind = ? AND subject IN (
                 SELECT subject FROM jobs WHERE kind = ? AND ready_at <= ? ORDER BY ready_at LIMIT ?
             ) RETURNING subject",
        );
        let name = <&str>::from(kind);
        let sql = sql
            .bind(token.as_str())
            .bind(until)
            .bind(name)
            .bind(name)
            .bind(now)
            .bind(limit);
        let lease = |row: &super::dialect::Row| {
            Ok(Lease {
                job: kind.of(row.get::<&str>("subject")?),
                token: token.clone(),
                until: Arc::new(until.as_millisecond().into()),
            })
        };
        self.fetch(sql).await?.iter().map(lease).collect()
    }

    /// False if somebody else has taken the job over.
    pub async fn renew_lease(&mut self, lease: &Lease, until: Timestamp) -> Result<bool> {
        let sql = lease.selected_by(Sql::new("UPDATE jobs SET ready_at = ?").bind(until));
        Ok(self.count(sql.push("RETURNING 1")).await? > 0)
    }

    /// The job is next due at `next`, or at a wake-up that came while it was held.
    pub async fn release_job(&mut self, lease: &Lease, next: Option<Timestamp>) -> Result<()> {
        let sql = lease
            .selected_by(Sql::new("DELETE FROM jobs"))
            .push("RETURNING again_at");
        let Some(row) = self.fetch(sql).await?.pop() else {
            return Ok(());
        };
        let soonest = next.into_iter().chain(row.optional_time("again_at")?).min();
        let again = soonest.map(|time| (&lease.job, time));
        self.schedule_jobs(again.as_slice()).await
    }
}

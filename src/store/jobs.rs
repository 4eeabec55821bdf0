//! The queue of stored work, and the leases that keep two processes off one job.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use jiff::Timestamp;

use super::{
    Reader, Result, Tx,
    row::Row,
    sql::{CHUNK, Sql},
};
use crate::domain::{
    names::{OperationId, Organization, RolloutId, RuleName, RunId, SinkName, WorkspaceId},
    run::Lane,
    run_task::TaskResultId,
    vcs::CommitId,
};

/// A job names its subject and nothing more: its worker reads what there is to do from the database.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, strum::EnumDiscriminants)]
#[strum_discriminants(
    name(JobKind),
    derive(
        strum::Display,
        strum::EnumString,
        strum::IntoStaticStr,
        strum::VariantArray
    ),
    strum(serialize_all = "snake_case")
)]
pub enum Job {
    /// Carries out the open requests to act on a run.
    Actions(RunId),
    Operation(OperationId),
    Rollout(RolloutId),
    /// Delivers events for as long as the sink is in the settings.
    Sink(SinkName),
    /// Finds its causes and fires, for as long as the rule is in the settings.
    Rule(RuleName),
    /// A click, a command or a reminder, by its id in `slack_tasks`.
    Slack(String),
    /// Reads the runs whose deadline has passed. It never ends.
    Reads(Lane),
    /// Checks quiet runs ahead of their deadlines. It never ends.
    EarlyChecks,
    /// Lists an organization's recent runs, to find those that sent no webhook.
    Scan(Organization),
    /// Asks for scans every `reconcile.sweep_interval`.
    Sweep,
    /// Asks TFE about a workspace that is new, or on whose name two sources disagree.
    CheckName(WorkspaceId),
    /// Lists every workspace every `reconcile.names_interval`, to find the changes of quiet ones.
    ListNames,
    /// Lists every workspace once, because somebody needs the index.
    Index,
    /// Finds out which workspaces send us webhooks.
    Survey,
    /// Reads and announces a run's reports.
    Report(RunId),
    /// Works out what the policies ask of a waiting run, or whether its apply went around them.
    Review(RunId),
    /// Answers a run task.
    Callback(TaskResultId),
    /// Brings a run up to date among those of its commit.
    CommitRun(RunId),
    /// Announces that runs of the commit have moved.
    Commit(CommitId),
    Backfill(Organization),
    Retention,
}

impl Job {
    pub fn kind(&self) -> JobKind {
        self.into()
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Actions(id) | Self::Report(id) | Self::Review(id) | Self::CommitRun(id) => {
                id.to_string()
            }
            Self::Commit(id) => id.to_string(),
            Self::Operation(id) => id.to_string(),
            Self::Rollout(id) => id.to_string(),
            Self::Sink(name) => name.to_string(),
            Self::Rule(name) => name.to_string(),
            Self::Slack(id) => id.clone(),
            Self::Reads(lane) => lane.to_string(),
            Self::Scan(organization) | Self::Backfill(organization) => organization.key(),
            Self::CheckName(id) => id.to_string(),
            Self::Callback(id) => id.to_string(),
            Self::EarlyChecks
            | Self::Sweep
            | Self::ListNames
            | Self::Index
            | Self::Survey
            | Self::Retention => String::new(),
        }
    }

    fn parse(kind: JobKind, subject: &str) -> Option<Self> {
        Some(match kind {
            JobKind::Actions => Self::Actions(subject.parse().ok()?),
            JobKind::Operation => Self::Operation(subject.parse().ok()?),
            JobKind::Rollout => Self::Rollout(subject.parse().ok()?),
            JobKind::Sink => Self::Sink(subject.parse().ok()?),
            JobKind::Rule => Self::Rule(subject.parse().ok()?),
            JobKind::Slack => Self::Slack(subject.to_owned()),
            JobKind::Reads => Self::Reads(subject.parse().ok()?),
            JobKind::Scan => Self::Scan(subject.parse().ok()?),
            JobKind::EarlyChecks => Self::EarlyChecks,
            JobKind::Sweep => Self::Sweep,
            JobKind::CheckName => Self::CheckName(subject.parse().ok()?),
            JobKind::ListNames => Self::ListNames,
            JobKind::Index => Self::Index,
            JobKind::Survey => Self::Survey,
            JobKind::Report => Self::Report(subject.parse().ok()?),
            JobKind::Review => Self::Review(subject.parse().ok()?),
            JobKind::Callback => Self::Callback(subject.parse().ok()?),
            JobKind::CommitRun => Self::CommitRun(subject.parse().ok()?),
            JobKind::Commit => Self::Commit(subject.parse().ok()?),
            JobKind::Backfill => Self::Backfill(subject.parse().ok()?),
            JobKind::Retention => Self::Retention,
        })
    }
}

#[derive(Debug, Clone)]
pub struct Lease {
    pub job: Job,
    /// How often in a row the job has failed before this try.
    pub failures: u32,
    /// Differs for each claim, which fences off a holder that was paused past its time.
    token: String,
    /// As last committed, in milliseconds. Shared by its clones.
    until: Arc<AtomicI64>,
}

impl Lease {
    pub fn lasts_until(&self) -> Timestamp {
        Timestamp::from_millisecond(self.until.load(Ordering::Relaxed)).unwrap_or_default()
    }

    /// Call this once a renewal has been committed.
    pub fn extend(&self, until: Timestamp) {
        self.until.store(until.as_millisecond(), Ordering::Relaxed);
    }

    fn selected_by(&self, sql: Sql) -> Sql {
        sql.push("WHERE kind = ? AND subject = ? AND lease = ?")
            .bind(<&str>::from(self.job.kind()))
            .bind(self.job.subject())
            .bind(self.token.as_str())
    }
}

impl Reader {
    /// For each of the kinds that has a job: when the first is due, or its lease lapses.
    pub async fn next_jobs(&mut self, kinds: &[JobKind]) -> Result<Vec<(JobKind, Timestamp)>> {
        if kinds.is_empty() {
            return Ok(Vec::new());
        }
        let sql = Sql::new("WITH kinds (kind) AS (")
            .values(kinds.iter().map(|kind| [<&str>::from(kind).into()]))
            .push(") SELECT kind, (SELECT MIN(ready_at) FROM jobs WHERE jobs.kind = kinds.kind) AS ready_at FROM kinds");
        let mut next = Vec::new();
        for row in self.fetch(sql).await? {
            let kind = row.get::<&str>("kind")?.parse().ok();
            next.extend(kind.zip(row.optional_time("ready_at")?));
        }
        Ok(next)
    }

    pub async fn holds(&mut self, lease: &Lease) -> Result<bool> {
        let sql = lease.selected_by(Sql::new("SELECT 1 FROM jobs"));
        Ok(!self.fetch(sql).await?.is_empty())
    }
}

impl Tx {
    /// A job that is already scheduled keeps the earlier time, unless it is backing off after a
    /// failure. One that is leased is done again afterwards. `jobs` must not contain duplicates.
    pub async fn schedule_jobs(&mut self, jobs: &[(&Job, Timestamp)]) -> Result<()> {
        let rows = jobs.iter().map(|(job, time)| {
            let kind = <&str>::from(job.kind());
            [kind.into(), job.subject().into(), (*time).into()]
        });
        self.execute_each(
            "INSERT INTO jobs (kind, subject, ready_at)",
            rows.collect(),
            "ON CONFLICT (kind, subject) DO UPDATE SET
                 ready_at = CASE WHEN jobs.lease IS NULL AND jobs.failures = 0 AND excluded.ready_at < jobs.ready_at
                                 THEN excluded.ready_at ELSE jobs.ready_at END,
                 again_at = CASE WHEN jobs.lease IS NULL OR jobs.again_at < excluded.ready_at
                                 THEN jobs.again_at ELSE excluded.ready_at END",
        )
        .await
    }

    /// Unlike [`Self::schedule_jobs`], this does not have one that is under way done again.
    pub async fn schedule_unless_present(&mut self, job: &Job, time: Timestamp) -> Result<()> {
        let sql = Sql::new(
            "INSERT INTO jobs (kind, subject, ready_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        );
        self.execute(
            sql.bind(<&str>::from(job.kind()))
                .bind(job.subject())
                .bind(time),
        )
        .await
    }

    /// Has every operation and rollout that has not ended check where it stands.
    pub(super) async fn schedule_unfinished_work(&mut self, now: Timestamp) -> Result<()> {
        let sql = "SELECT 'operation' AS kind, id FROM operations WHERE finished_at IS NULL
                   UNION ALL SELECT 'rollout', id FROM rollouts WHERE finished_at IS NULL";
        let job = |row: &Row| {
            Job::parse(
                row.get::<&str>("kind").ok()?.parse().ok()?,
                row.get("id").ok()?,
            )
        };
        let jobs = Vec::from_iter(self.fetch(Sql::new(sql)).await?.iter().filter_map(job));
        self.schedule_jobs(&Vec::from_iter(jobs.iter().map(|job| (job, now))))
            .await
    }

    /// Leases up to `limit` jobs that are due, or whose last holder is gone. `token` must be new.
    pub async fn claim_jobs(
        &mut self,
        kind: JobKind,
        token: &str,
        (now, until): (Timestamp, Timestamp),
        limit: usize,
    ) -> Result<Vec<Lease>> {
        let sql = Sql::new(
            "UPDATE jobs SET lease = ?, ready_at = ?, again_at = NULL WHERE kind = ? AND subject IN (
                 SELECT subject FROM jobs WHERE kind = ? AND ready_at <= ? ORDER BY ready_at LIMIT ?
             ) RETURNING subject, failures",
        );
        let name = <&str>::from(kind);
        let sql = sql.bind(token).bind(until).bind(name).bind(name);
        let mut leases = Vec::new();
        for row in self.fetch(sql.bind(now).bind(limit)).await? {
            let subject = row.get("subject")?;
            let Some(job) = Job::parse(kind, subject) else {
                tracing::warn!(%kind, subject, "skipped a job that cannot be read");
                continue;
            };
            leases.push(Lease {
                job,
                failures: row.get::<i64>("failures")?.try_into().unwrap_or(0),
                token: token.to_owned(),
                until: Arc::new(until.as_millisecond().into()),
            });
        }
        Ok(leases)
    }

    /// Leaves out those whose job somebody else has taken over.
    pub async fn renew_leases<'a>(
        &mut self,
        leases: &[&'a Lease],
        until: Timestamp,
    ) -> Result<Vec<&'a Lease>> {
        let mut renewed = Vec::new();
        for leases in leases.chunks(CHUNK) {
            // A token is made for one kind of job.
            let rows = leases
                .iter()
                .map(|it| [it.job.subject().into(), it.token.as_str().into()]);
            let sql =
                Sql::new("UPDATE jobs SET ready_at = ? WHERE (subject, lease) IN (").bind(until);
            for row in self
                .fetch(sql.values(rows).push(") RETURNING subject, lease"))
                .await?
            {
                let (subject, token) = (row.get::<&str>("subject")?, row.get::<&str>("lease")?);
                renewed.extend(
                    leases
                        .iter()
                        .filter(|it| it.token == token && it.job.subject() == subject),
                );
            }
        }
        Ok(renewed)
    }

    /// The job is next due at `next`, or sooner if it was scheduled again while it was leased.
    pub async fn release_job(&mut self, lease: &Lease, next: Option<Timestamp>) -> Result<()> {
        let sql = lease.selected_by(Sql::new("DELETE FROM jobs"));
        let Some(row) = self.fetch(sql.push("RETURNING again_at")).await?.pop() else {
            return Ok(());
        };
        let soonest = next.into_iter().chain(row.optional_time("again_at")?).min();
        let again = soonest.map(|time| (&lease.job, time));
        self.schedule_jobs(again.as_slice()).await
    }

    /// Gives back the lease of a job that has failed, and stores its count of failures.
    pub async fn back_off_job(&mut self, lease: &Lease, until: Timestamp) -> Result<()> {
        let sql =
            Sql::new("UPDATE jobs SET lease = NULL, again_at = NULL, ready_at = ?, failures = ?");
        self.execute(lease.selected_by(sql.bind(until).bind(lease.failures)))
            .await
    }

    /// Makes the leased jobs of this kind due. Only for a process that knows that it is alone.
    pub async fn void_leases(&mut self, kind: JobKind, now: Timestamp) -> Result<()> {
        let sql = "UPDATE jobs SET lease = NULL, ready_at = ? WHERE kind = ? AND lease IS NOT NULL";
        self.execute(Sql::new(sql).bind(now).bind(<&str>::from(kind)))
            .await
    }
}

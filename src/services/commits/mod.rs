//! Gathers runs by their commits, for the forges.
//!
//! Each move of a run updates its row at once. The commit's event comes a little later, and tells of
//! every move since the last, so that hundreds of workspaces cost a forge few requests.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::reports::Reports;
use crate::{
    api::CommitUpdate,
    domain::{
        event::EventType,
        names::RunId,
        report::{Findings, Part},
        run::Run,
        time::TimeExt,
        vcs::{CommitId, CommitRecord, CommitRef, RunOutcome},
    },
    runtime::{Result, Runtime, jobs::Done},
    store::{Job, Lease},
};

const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(5));
/// After the run's last move.
const MAX_RETRY_TIME: Duration = Duration::from_hours(1);

pub struct Commits {
    pub runtime: Arc<Runtime>,
    pub reports: Arc<Reports>,
}

/// What the starter of a run's operation has said of its commit.
enum Claim {
    Commit(CommitRef),
    Nothing,
    /// The operation has not taken the run for its own, at least not yet.
    InDoubt,
}

impl Commits {
    pub async fn note_run(&self, id: &RunId, lease: &Lease) -> Done {
        let mut reader = self.runtime.store.read();
        let Some(mut run) = reader.run(id).await? else {
            return Ok(None);
        };
        let mut findings = reader.findings(id).await?;
        let claimed = match self.claim(&run).await? {
            Claim::Commit(commit) => Some(commit),
            Claim::Nothing => None,
            Claim::InDoubt => return Ok(self.retry_at(&run)),
        };
        let interests = self.runtime.interests();
        let commit_of = |run: &Run, findings: &Findings| {
            let told = claimed.clone().or(run.commit.as_deref().cloned());
            told.or_else(|| CommitRef::of(findings.commit.as_ref()?))
        };
        let is_listed = |it: &CommitRef| interests.forge_for(&it.repository).is_some();
        let is_worth_a_read = match commit_of(&run, &findings) {
            Some(commit) => is_listed(&commit),
            None => {
                !run.is_without_commit()
                    && (findings.version == 0
                        || findings.lack(Part::Run)
                        || findings.lack(Part::Commit))
            }
        };

        let mut retry_at = None;
        if is_worth_a_read && run.milestone().is_some() {
            let (_, reading) = self.reports.routine_report(run).await?;
            (run, findings) = (reading.run, reading.findings);
            let was_overtaken = findings.milestone < run.milestone() && !findings.lack(Part::Run);
            retry_at = self
                .retry_at(&run)
                .filter(|_| was_overtaken || findings.may_improve());
        }
        let Some(commit) = commit_of(&run, &findings).filter(is_listed) else {
            return Ok(retry_at);
        };
        let is_deliberate = match run.facts.kind {
            _ if claimed.is_some() => true,
            Some(kind) if kind.destroy || kind.refresh_only => return Ok(None),
            Some(kind) if kind.plan_only => commit.pull_request.is_some(),
            Some(_) => findings.origin.as_deref() == Some("vcs"),
            None => return Ok(retry_at),
        };
        let outcome = RunOutcome::new(&run, &findings, commit.pull_request);
        self.save(&commit, outcome, is_deliberate, lease).await?;
        Ok(retry_at)
    }

    pub async fn announce(&self, id: &CommitId, lease: &Lease) -> Done {
        let mut work = self.runtime.begin_holding(lease).await?;
        if let Some(mut record) = work.tx.commit_record(id, work.now).await? {
            (record.version, record.announced_at) = (record.version.saturating_add(1), work.now);
            work.tx
                .save_commit_record(&record, self.kept_until())
                .await?;
            work.emit(
                EventType::CommitUpdated,
                id.as_str(),
                None,
                None,
                &CommitUpdate::from(record),
            )?;
        }
        work.commit().await.map(|()| None)
    }

    /// Anybody in TFE can put an operation's marker into a run's message, and a duplicate has it too.
    async fn claim(&self, run: &Run) -> Result<Claim> {
        let operation = match run.operation() {
            Some(id) => self.runtime.store.read().operation(&id).await?,
            None => None,
        };
        Ok(
            match operation
                .as_ref()
                .and_then(|it| Some((it, it.spec.commit.clone()?)))
            {
                Some((it, commit)) if it.runs().any(|own| *own == run.id) => Claim::Commit(commit),
                Some((it, _)) if !it.state.is_final() => Claim::InDoubt,
                _ => Claim::Nothing,
            },
        )
    }

    async fn save(
        &self,
        commit: &CommitRef,
        outcome: RunOutcome,
        is_deliberate: bool,
        lease: &Lease,
    ) -> Result<()> {
        let id = commit.repository.commit(&commit.sha);
        let mut work = self.runtime.begin_holding(lease).await?;
        let old = work.tx.commit_run_like(&id, &outcome, work.now).await?;
        if outcome.replaces(old.as_ref(), is_deliberate) {
            let record = work.tx.commit_record(&id, work.now).await?;
            let mut record = record.unwrap_or_else(|| CommitRecord::new(commit));
            record.add_pull_request(commit.pull_request);
            work.tx
                .save_commit_run(&id, &outcome, self.kept_until())
                .await?;
            work.tx
                .save_commit_record(&record, self.kept_until())
                .await?;
            work.schedule_at(Job::Commit(id), record.next_announcement().max(work.now));
        }
        work.commit().await
    }

    fn kept_until(&self) -> Timestamp {
        self.runtime.after(self.runtime.rules.retention)
    }

    fn retry_at(&self, run: &Run) -> Option<Timestamp> {
        let waited = self
            .runtime
            .now()
            .elapsed_since(run.timeline.steps().last()?.learnt_at);
        (waited < MAX_RETRY_TIME).then(|| {
            self.runtime
                .after(waited.clamp(RETRY_DELAYS.0, RETRY_DELAYS.1))
        })
    }
}

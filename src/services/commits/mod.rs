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
        operation::Kind,
        report::{Findings, Part},
        run::Run,
        time::TimeExt,
        vcs::{Cause, CommitId, CommitRecord, CommitRef, RunOutcome},
    },
    runtime::{Error, Result, Runtime, jobs::Done},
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
    Commit {
        commit: CommitRef,
        is_targeted: bool,
    },
    Nothing,
    /// The operation has not taken the run for its own, at least not yet.
    InDoubt,
    /// It destroys or refreshes, which says nothing about the commit.
    Irrelevant,
}

/// What is known of a run so far.
struct Known {
    run: Run,
    findings: Findings,
    claimed: Option<CommitRef>,
}

impl Known {
    fn commit(&self) -> Option<CommitRef> {
        let told = self.claimed.clone().or(self.run.commit.as_deref().cloned());
        told.or_else(|| CommitRef::of(self.findings.commit.as_ref()?))
    }

    /// `None` if the run does not count, or that cannot be told yet.
    fn cause(&self, commit: &CommitRef) -> Option<Cause> {
        let is_deliberate = match self.run.facts.kind {
            _ if self.claimed.is_some() => true,
            Some(kind) if kind.plan_only => commit.pull_request.is_some(),
            Some(kind) if !kind.destroy && !kind.refresh_only => {
                self.findings.origin.as_deref() == Some("vcs")
            }
            _ => return None,
        };
        Some(if is_deliberate {
            Cause::Commit
        } else {
            Cause::Other
        })
    }
}

impl Commits {
    pub async fn note_run(&self, id: &RunId, lease: &Lease) -> Done {
        let mut reader = self.runtime.store.read();
        let Some(run) = reader.run(id).await? else {
            return Ok(None);
        };
        let (claimed, is_targeted) = match self.claim(&run).await? {
            Claim::Commit {
                commit,
                is_targeted,
            } => (Some(commit), is_targeted),
            Claim::Nothing => (None, false),
            Claim::InDoubt => return Ok(self.retry_at(&run)),
            Claim::Irrelevant => return Ok(None),
        };
        let mut known = Known {
            run,
            findings: reader.findings(id).await?,
            claimed,
        };
        let may_improve = self.read_what_is_needed(&mut known).await?;
        if let Some(commit) = known.commit().filter(|it| self.is_listed(it))
            && let Some(cause) = known.cause(&commit)
        {
            let outcome = RunOutcome {
                is_targeted,
                ..RunOutcome::new(&known.run, &known.findings, commit.pull_request)
            };
            self.save(&commit, outcome, cause, lease).await?;
        }
        Ok(self.retry_at(&known.run).filter(|_| may_improve))
    }

    /// Returns whether trying again could tell more.
    async fn read_what_is_needed(&self, known: &mut Known) -> Result<bool> {
        let is_placed = match known.commit() {
            Some(commit) if !self.is_listed(&commit) => return Ok(false),
            None if known.run.is_without_commit() => return Ok(false),
            commit => commit.is_some() && (known.claimed.is_some() || known.run.is_speculative()),
        };
        if !is_placed && known.findings.origin.is_none() {
            match self.reports.read_source(&mut known.run).await {
                Ok(findings) => known.findings = findings,
                Err(Error::Tfe(error)) => return Ok(error.is_transient()),
                Err(Error::NoTfeToken(_)) => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        if known.run.milestone().is_none() || !known.commit().is_some_and(|it| self.is_listed(&it))
        {
            return Ok(false);
        }
        let (_, reading) = self.reports.routine_report(known.run.clone()).await?;
        (known.run, known.findings) = (reading.run, reading.findings);
        let was_overtaken =
            known.findings.milestone < known.run.milestone() && !known.findings.lack(Part::Run);
        Ok(was_overtaken || known.findings.may_improve())
    }

    fn is_listed(&self, commit: &CommitRef) -> bool {
        self.runtime
            .interests()
            .forge_for(&commit.repository)
            .is_some()
    }

    pub async fn announce(&self, id: &CommitId, lease: &Lease) -> Done {
        let mut work = self.runtime.begin_holding(lease).await?;
        if let Some(mut record) = work.tx.commit_record(id, work.now).await? {
            (record.version, record.announced_at) = (record.version.saturating_add(1), work.now);
            work.tx
                .save_commit_record(&record, self.kept_until())
                .await?;
            work.tx.keep_commit_runs(id, self.kept_until()).await?;
            // An older event that waits for its retry would hold this one up, and is now skipped.
            if let Some(forge) = self.runtime.interests().forge_for(&record.repository) {
                work.tx.hasten_subject(&forge.name, id.as_str()).await?;
            }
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
                Some((it, _)) if matches!(it.spec.kind, Kind::Destroy | Kind::Refresh) => {
                    Claim::Irrelevant
                }
                Some((it, commit)) if it.runs().any(|own| *own == run.id) => Claim::Commit {
                    commit,
                    is_targeted: !it.spec.targets.is_empty(),
                },
                Some((it, _)) if !it.state.is_final() => Claim::InDoubt,
                _ => Claim::Nothing,
            },
        )
    }

    async fn save(
        &self,
        commit: &CommitRef,
        outcome: RunOutcome,
        cause: Cause,
        lease: &Lease,
    ) -> Result<()> {
        let id = commit.repository.commit(&commit.sha);
        let mut work = self.runtime.begin_holding(lease).await?;
        let old = work.tx.commit_run_like(&id, &outcome, work.now).await?;
        if outcome.replaces(old.as_ref(), cause) {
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

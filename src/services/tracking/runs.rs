//! Reading runs and waiting for them, on a caller's behalf.

use std::{
    mem,
    ops::ControlFlow::{Break, Continue},
    slice,
    time::Duration,
};

use tokio::time::{Instant, timeout_at};

use super::Tracking;
use crate::{
    api,
    domain::{
        access::{Permit, Principal, rights::Read},
        action::Refusal,
        details::Commit,
        names::RunId,
        plan::Plan,
        run::{Observation, Run, Snapshot, Stretch},
        selector::Place,
        status::Phase,
    },
    runtime::{Error, Result},
    services::serving::{Look, long_poll, not_found, with_tfe_timeout},
    store::Table,
    tfe::{self, Priority, Session},
};

/// A waiter renews its interest this often, so that the reads stop soon after it leaves.
const WATCH_RENEWAL: Duration = Duration::from_secs(5);
/// The same for a run that sends webhooks. Its reads are rare, and thousands of clients can be waiting.
const SLOW_WATCH_RENEWAL: Duration = Duration::from_mins(1);

/// All that one read tells of a run that has ended.
#[derive(Default)]
pub struct History {
    pub stretches: Vec<Stretch>,
    pub plan: Option<Plan>,
    pub commit: Option<Commit>,
}

impl Tracking {
    /// With TFE's times for the steps that send no webhook. If TFE does not answer, the webhooks' steps have to do.
    pub async fn history(&self, id: &RunId) -> Result<History> {
        let Some(run) = self.runtime.store.read().run(id).await? else {
            return Ok(History::default());
        };
        let read = with_tfe_timeout(async {
            let session = self
                .runtime
                .session(run.workspace.organization(), Priority::Idle)?;
            let full = session.full_run(id).await?;
            Ok(History {
                stretches: run.stretches_with(&full.snapshot.history, &self.runtime.rules.statuses),
                commit: session.commit(&full).await.ok().flatten(),
                plan: full.snapshot.figures.and_then(|it| it.plan),
            })
        });
        Ok(read.await.unwrap_or_else(|_| History {
            stretches: run.stretches(),
            ..History::default()
        }))
    }

    pub async fn run(&self, principal: &Permit<Read>, id: &RunId) -> Result<api::Run> {
        match self.stored_run(principal, id).await? {
            Some(run) => Ok(api::Run::with_timeline(&run)),
            None => Err(not_found(&self.runtime, principal, Table::Runs, id.as_str()).await),
        }
    }

    /// The same, but an untracked run is looked up in TFE.
    pub async fn find(&self, principal: &Permit<Read>, id: &RunId) -> Result<api::Run> {
        Ok(api::Run::summary(&self.known_run(principal, id).await?))
    }

    pub async fn wait(
        &self,
        principal: &Permit<Read>,
        id: &RunId,
        query: &api::WaitQuery,
        deadline: Instant,
    ) -> Result<api::Waited> {
        let mut is_first = true;
        let look = || self.look(principal, id, query, deadline, mem::take(&mut is_first));
        long_poll(&self.runtime, id, look).await
    }

    async fn look(
        &self,
        principal: &Principal,
        id: &RunId,
        query: &api::WaitQuery,
        deadline: Instant,
        may_ask_tfe: bool,
    ) -> Look<api::Waited> {
        let turn = self.looks.acquire().await;
        let stored = Box::pin(self.stored_run(principal, id))
            .await?
            .map(Box::new);
        drop(turn);
        let tracked = match stored {
            None if may_ask_tfe => Box::pin(self.tracked_run(principal, id))
                .await?
                .map(Box::new),
            stored => stored,
        };
        let is_stopping = self.runtime.stopping.is_cancelled();
        let is_over = Instant::now() >= deadline || is_stopping;
        let Some(run) = tracked else {
            return match is_over {
                true if is_stopping => Err(Error::Stopping),
                true => Err(Error::NotHeardOf(id.clone())),
                // Without an API token an untracked run stays so, but its first webhook may be on its way.
                false => Ok(Continue(deadline)),
            };
        };
        let reached = query.until.unwrap_or_default().is_reached_by(&run);
        let has_moved = query.after_version.is_some_and(|seen| run.version > seen);
        if reached || run.is_final() || run.is_lost() || has_moved || is_over {
            let run = api::Run::with_timeline(&run);
            return Ok(Break(Box::new(api::Waited { reached, run })));
        }
        let watch = self.watch(slice::from_ref(&run), deadline);
        drop(run);
        Ok(Continue(watch.await))
    }

    /// Tells the reconciler that somebody waits for these runs. Returns when to call this again.
    pub(in crate::services) fn watch<'a>(
        &'a self,
        runs: &[Run],
        deadline: Instant,
    ) -> impl Future<Output = Instant> + use<'a> {
        let has_early_checks = self.runtime.rules.intervals.notice_within.is_some();
        let (mut watched, mut wake_at) = (Vec::new(), deadline);
        for run in runs.iter().filter(|run| !run.is_final() && !run.is_lost()) {
            let renewal = match run.notifies() {
                true if has_early_checks => SLOW_WATCH_RENEWAL,
                true => continue,
                false => WATCH_RENEWAL,
            };
            wake_at = wake_at.min(Instant::now() + renewal);
            if !run.is_watched_after(self.runtime.after(renewal)) {
                let until = self.runtime.after(renewal * 2);
                watched.push((run.id.clone(), Observation::Watched { until }));
            }
        }
        async move {
            if !watched.is_empty() {
                let _ = self
                    .runtime
                    .stopping
                    .run_until_cancelled(timeout_at(wake_at, self.hint(watched)))
                    .await;
            }
            wake_at
        }
    }

    /// A wait outlasts a database that takes no writes, so a failure is ignored.
    async fn hint(&self, observations: Vec<(RunId, Observation)>) {
        let _turn = self.hints.acquire().await;
        let _ = Box::pin(self.record(observations)).await;
    }

    /// Like [`Self::tracked_run`], for what cannot be done without TFE.
    pub(in crate::services) async fn known_run(
        &self,
        principal: &Principal,
        id: &RunId,
    ) -> Result<Run> {
        self.tracked_run(principal, id)
            .await?
            .ok_or_else(|| no_such_run(id))
    }

    /// Like [`Self::known_run`], by the name that TFE gives its workspace now.
    pub(in crate::services) async fn current_run(
        &self,
        principal: &Principal,
        id: &RunId,
    ) -> Result<Run> {
        if principal.is_limited() {
            self.access
                .refresh_name_of(id, principal.goes_by_labels())
                .await?;
        }
        self.known_run(principal, id).await
    }

    /// `None` if the run is not tracked; an error if it is and the caller may not see it.
    pub(in crate::services) async fn stored_run(
        &self,
        principal: &Principal,
        id: &RunId,
    ) -> Result<Option<Run>> {
        match self.runtime.store.read().run(id).await? {
            Some(run) if !Box::pin(self.access.finds(principal, run.place())).await? => {
                Err(no_such_run(id))
            }
            run => Ok(run),
        }
    }

    /// Starts tracking the run if need be. `None` if that takes an API token and there is none.
    async fn tracked_run(&self, principal: &Principal, id: &RunId) -> Result<Option<Run>> {
        if let Some(run) = self.stored_run(principal, id).await? {
            return Ok(Some(run));
        }
        let Some(snapshot) = with_tfe_timeout(self.look_up(id)).await? else {
            return Ok(None);
        };
        if !self.may_see(principal, &snapshot).await? {
            return Err(no_such_run(id));
        }
        self.record_read(snapshot, None).await?;
        self.stored_run(principal, id).await
    }

    pub(super) async fn may_see(&self, principal: &Principal, run: &Snapshot) -> Result<bool> {
        match &run.workspace {
            Some(workspace) => {
                self.access
                    .finds(principal, Place::named(workspace, &run.facts.workspace_id))
                    .await
            }
            None => Ok(false),
        }
    }

    /// Reads a run and, if its status is unknown, whether that status ends it.
    pub(in crate::services) async fn read_run(
        &self,
        session: Session<'_>,
        id: &RunId,
    ) -> std::result::Result<Snapshot, tfe::Error> {
        let run = session.run(id).await?;
        if run.flags.any()
            || self.runtime.rules.statuses.phase(&run.status, false) != Phase::Unknown
        {
            return Ok(run);
        }
        // A failure proves nothing either way, and the next check asks again.
        let listed = session.without_waiting().listed_as_final(&run).await;
        Ok(listed.ok().flatten().unwrap_or(run))
    }

    /// A run's id does not tell its organization, so each token is tried in turn.
    async fn look_up(&self, id: &RunId) -> Result<Option<Snapshot>> {
        let mut failure = None;
        for session in self.runtime.tfe.sessions(Priority::Person) {
            match self.read_run(session, id).await {
                Ok(mut snapshot) => {
                    session.name_workspace(&mut snapshot).await?;
                    return Ok(Some(snapshot));
                }
                Err(tfe::Error::NotFound) => failure = failure.or(Some(no_such_run(id))),
                Err(error) => failure = Some(error.into()),
            }
        }
        failure.map_or(Ok(None), Err)
    }
}

fn no_such_run(id: &RunId) -> Error {
    Error::NotFound(Refusal::NotFound(id.clone()).to_string())
}

//! One transaction in which state and its events commit together, and the wake-ups after it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::to_raw_value;
use tokio::sync::{Mutex, MutexGuard};
use uuid::Uuid;

use super::{Error, MAX_SLEEP, Result, Runtime, names::Names};
use crate::{
    api::{self, Convert},
    domain::{
        audit::Entry,
        event::EventType,
        names::{RunId, Workspace, WorkspaceId, WorkspaceIdentity},
        naming::Evidence,
        policy::ReviewChange,
        run::{Observation, Run, Source, advance},
        selector::Description,
        status::{Phase, Status},
        time::TimeExt,
    },
    store::{Job, Lease, NewEvent, Tx, Wakeup},
};

pub struct UnitOfWork<'a> {
    pub runtime: &'a Runtime,
    pub tx: Tx,
    pub now: Timestamp,
    runs: BTreeMap<RunId, Tracked>,
    names: Names,
    descriptions: BTreeMap<WorkspaceId, Description>,
    pub(super) events: Vec<NewEvent>,
    pub(super) audit: Vec<(Uuid, Entry)>,
    moves: Vec<Move>,
    jobs: BTreeMap<Job, Timestamp>,
    /// Subjects that have changed without an event.
    changed: Vec<String>,
    _turn: Option<MutexGuard<'a, ()>>,
}

/// Jobs queue here first, so that a webhook waits for a transaction or two and not for hundreds.
#[derive(Default)]
pub struct JobTurns {
    /// For operations and rollouts, which can be thousands. The others do not wait behind them.
    bulk: Mutex<()>,
    others: Mutex<()>,
}

#[derive(Default)]
struct Tracked {
    stored: Option<Run>,
    current: Option<Run>,
    /// TFE has just told us where this run stands.
    was_read: bool,
}

impl Tracked {
    fn changed(&self) -> Option<&Run> {
        self.current
            .as_ref()
            .filter(|_| self.current != self.stored)
    }

    fn newly_applying(&self) -> Option<&Run> {
        let had = self.stored.as_ref().is_some_and(Run::may_have_applied);
        self.current
            .as_ref()
            .filter(|run| run.may_have_applied() && !had)
    }

    fn newly_final(&self) -> Option<&Run> {
        self.current
            .as_ref()
            .filter(|run| run.is_final() && !self.stored.as_ref().is_some_and(Run::is_final))
    }

    /// It has come to wait for a confirmation, or may have applied. History is left alone.
    fn to_review(&self) -> Option<&Run> {
        let stage = |run: &Run| {
            (
                run.needs_confirmation(),
                run.apply_began_at().is_some() || run.phase == Phase::Errored,
            )
        };
        let run = self.current.as_ref().filter(|it| !it.is_history())?;
        let before = self
            .stored
            .as_ref()
            .filter(|it| !it.is_history())
            .map(stage);
        let ((waited, had_applied), (waits, has_applied)) =
            (before.unwrap_or_default(), stage(run));
        let went_around = has_applied && !had_applied && !run.was_confirmed_through_runbell();
        ((waits && !waited) || went_around).then_some(run)
    }

    fn operation_to_wake(&self) -> Option<Job> {
        let seen = |run: &Run| {
            let is_held_up = run.is_final() && run.has_action_in_doubt();
            (
                run.version,
                run.needs_person(),
                is_held_up,
                run.is_lost(),
                run.operation(),
            )
        };
        let run = self.current.as_ref()?;
        let operation = run.operation()?;
        (self.stored.as_ref().map(seen) != Some(seen(run))).then_some(Job::Operation(operation))
    }

    fn has_new_steps(&self) -> bool {
        let steps = |run: &Option<Run>| run.as_ref().map(|run| run.timeline.steps().len());
        steps(&self.current) != steps(&self.stored)
    }
}

/// For the log and the metrics, once it is committed.
struct Move {
    run_id: RunId,
    workspace: Workspace,
    status: Status,
    phase: Phase,
    source: Source,
}

impl Runtime {
    /// Waits for the turn to write.
    pub async fn begin(&self) -> Result<UnitOfWork<'_>> {
        Ok(UnitOfWork {
            runtime: self,
            tx: self.store.write().await?,
            now: self.now(),
            runs: BTreeMap::new(),
            names: Names::default(),
            descriptions: BTreeMap::new(),
            events: Vec::new(),
            audit: Vec::new(),
            moves: Vec::new(),
            jobs: BTreeMap::new(),
            changed: Vec::new(),
            _turn: None,
        })
    }

    /// For a job: it fails if another process has taken the job over.
    pub async fn begin_holding(&self, lease: &Lease) -> Result<UnitOfWork<'_>> {
        let turn = match lease.job {
            Job::Operation(_) | Job::Rollout(_) => self.job_turns.bulk.lock().await,
            _ => self.job_turns.others.lock().await,
        };
        let mut work = UnitOfWork {
            _turn: Some(turn),
            ..self.begin().await?
        };
        match work.tx.holds(lease).await? {
            true => Ok(work),
            false => Err(Error::LeaseLost),
        }
    }
}

impl UnitOfWork<'_> {
    /// The run as this transaction has left it so far.
    pub async fn run(&mut self, id: &RunId) -> Result<Option<&Run>> {
        self.load([id]).await?;
        Ok(self.runs.get(id).and_then(|it| it.current.as_ref()))
    }

    /// Has the job done as soon as this is committed.
    pub fn schedule(&mut self, job: Job) {
        self.schedule_at(job, self.now);
    }

    pub fn schedule_at(&mut self, job: Job, time: Timestamp) {
        let earliest = self.jobs.entry(job).or_insert(time);
        *earliest = time.min(*earliest);
    }

    pub fn wake(&mut self, subject: impl ToString) {
        self.changed.push(subject.to_string());
    }

    /// Fetches in one query the runs that are about to be observed.
    pub async fn load(&mut self, ids: impl IntoIterator<Item = &RunId>) -> Result<()> {
        let missing = ids.into_iter().filter(|id| !self.runs.contains_key(id));
        let missing: Vec<_> = missing.collect::<BTreeSet<_>>().into_iter().collect();
        for run in self.tx.runs(&missing).await? {
            let tracked = self.runs.entry(run.id.clone()).or_default();
            (tracked.stored, tracked.current) = (Some(run.clone()), Some(run));
        }
        for id in missing {
            self.runs.entry(id.clone()).or_default();
        }
        Ok(())
    }

    /// Fetches in one query the names that are about to be learnt.
    pub async fn load_names(&mut self, ids: Vec<&WorkspaceId>) -> Result<()> {
        self.names.load(&mut self.tx, ids).await
    }

    /// Takes in the names of workspaces that TFE has just described.
    pub async fn learn_names(&mut self, places: &[&WorkspaceIdentity]) -> Result<()> {
        self.load_names(places.iter().map(|it| &it.id).collect())
            .await?;
        for place in places {
            self.learn_name(&place.id, &place.workspace, Evidence::Read)
                .await?;
        }
        Ok(())
    }

    /// Puts workspaces that TFE has just described into the index.
    pub async fn describe(&mut self, descriptions: Vec<Description>) -> Result<()> {
        self.learn_names(&Vec::from_iter(descriptions.iter().map(|it| &it.identity)))
            .await?;
        self.descriptions.extend(
            descriptions
                .into_iter()
                .map(|it| (it.identity.id.clone(), it)),
        );
        Ok(())
    }

    /// Takes in what a workspace is said to be called, and returns what it is called now.
    pub async fn learn_name(
        &mut self,
        id: &WorkspaceId,
        claimed: &Workspace,
        evidence: Evidence,
    ) -> Result<Workspace> {
        self.load_names(vec![id]).await?;
        let (current, is_renamed) = self.names.learn(id, claimed, evidence, self.now);
        if is_renamed {
            let held = self
                .runs
                .values_mut()
                .flat_map(|it| [&mut it.stored, &mut it.current])
                .flatten();
            for run in held.filter(|run| run.facts.workspace_id == *id) {
                run.workspace = current.clone();
            }
        }
        Ok(current)
    }

    /// Returns whether the run is tracked afterwards.
    pub async fn observe(&mut self, id: &RunId, mut observation: Observation) -> Result<bool> {
        self.load([id]).await?;
        if let Some((workspace_id, workspace, evidence)) = observation.naming_mut() {
            // A run never moves to another workspace.
            let own = self
                .run(id)
                .await?
                .map(|run| run.facts.workspace_id.clone());
            *workspace = self
                .learn_name(own.as_ref().unwrap_or(workspace_id), workspace, evidence)
                .await?;
        }
        let tracked = self.runs.entry(id.clone()).or_default();
        let source = observation.source();
        tracked.was_read |= source == Some(Source::Read);
        let action = match &observation {
            Observation::Answered(accepted) => accepted.clone(),
            Observation::PartlyOverridden(decision) => Some(decision.clone()),
            _ => None,
        };

        let approval = match &observation {
            Observation::Reviewed(ReviewChange::Approved(it) | ReviewChange::Withdrawn(it)) => {
                Some(it.into())
            }
            _ => None,
        };

        let advanced = advance(
            tracked.current.take(),
            observation,
            &self.runtime.rules,
            self.now,
        );
        let Some((run, event)) = advanced else {
            return Ok(false);
        };
        let Some(run) = self.credit(run).await? else {
            return Ok(false);
        };
        if matches!(event, Some(EventType::RunEntered(_)))
            && run.milestone().is_some()
            && self.runtime.interests().may_want_reports_of(&run)
        {
            self.schedule(Job::Report(id.clone()));
        }
        if event.is_some() && self.runtime.interests().may_concern_a_forge(&run) {
            self.schedule(Job::CommitRun(id.clone()));
        }
        if let Some(kind) = event {
            let broken_glass = action
                .as_ref()
                .filter(|it| it.break_glass)
                .map(|_| EventType::BreakGlass);
            let data = api::Run {
                action: action.convert(),
                approval,
                ..api::Run::summary(&run)
            };
            let (workspace, workspace_id) = (&run.workspace, &run.facts.workspace_id);
            for kind in [kind].into_iter().chain(broken_glass) {
                self.emit(
                    kind,
                    id.as_str(),
                    Some(workspace),
                    Some(workspace_id),
                    &data,
                )?;
            }
            if let Some(source) = source.filter(|_| kind != EventType::RunStuck) {
                let (status, phase) = (run.status.clone(), run.phase);
                self.moves.push(Move {
                    run_id: id.clone(),
                    workspace: workspace.clone(),
                    status,
                    phase,
                    source,
                });
            }
        }
        self.runs.entry(id.clone()).or_default().current = Some(run);
        Ok(true)
    }

    /// Gives an operation's run its true author, before any event shows it.
    async fn credit(&mut self, run: Run) -> Result<Option<Run>> {
        let operation = match run.unproven_origin() {
            Some(id) => Box::pin(self.tx.operation(&id)).await?,
            None => None,
        };
        let Some(operation) = operation.filter(|it| it.is_origin_of(&run)) else {
            return Ok(Some(run));
        };
        let observation = Observation::StartedBy(operation.created_by);
        Ok(advance(Some(run), observation, &self.runtime.rules, self.now).map(|it| it.0))
    }

    pub fn emit(
        &mut self,
        kind: EventType,
        subject: &str,
        workspace: Option<&Workspace>,
        workspace_id: Option<&WorkspaceId>,
        data: &impl Serialize,
    ) -> Result<()> {
        self.events.push(NewEvent {
            id: self.runtime.random.uuid(),
            kind,
            subject: subject.to_owned(),
            workspace: workspace.cloned(),
            workspace_id: workspace_id.cloned(),
            data: to_raw_value(data)?,
        });
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        // First, so that the runs that are loaded next have these names.
        self.names.save(&mut self.tx).await?;
        self.tx
            .save_descriptions(&Vec::from_iter(self.descriptions.values()), self.now)
            .await?;
        self.suspect_overtaken_runs().await?;
        self.save_runs().await?;
        self.schedule_reviews().await?;
        self.save_audit().await?;
        self.tx.append_events(&self.events, self.now).await?;

        let operations = self.runs.values().flat_map(Tracked::operation_to_wake);
        let needs_index = self.runtime.interests().index;
        let new = self
            .names
            .changed
            .iter()
            .filter(|id| needs_index && !self.descriptions.contains_key(id));
        let names = self
            .names
            .disputed
            .iter()
            .chain(new)
            .cloned()
            .map(Job::CheckName);
        self.jobs
            .extend(operations.chain(names).map(|job| (job, self.now)));
        let jobs = Vec::from_iter(self.jobs.iter().map(|(job, time)| (job, *time)));
        self.tx.schedule_jobs(&jobs).await?;

        let (runtime, wakeup) = (self.runtime, self.wakeup());
        if runtime.store.is_shared() {
            self.tx.wake_replicas(&wakeup).await?;
        }
        self.tx.commit().await?;

        self.events
            .iter()
            .for_each(|it| runtime.metrics.events.count(it.kind));
        self.moves.iter().for_each(|it| it.announce(runtime));
        runtime.wakeups.wake(wakeup.log_grew, &wakeup.subjects);
        if !jobs.is_empty() {
            runtime.wakeups.jobs.notify_one();
        }
        Ok(())
    }

    async fn save_runs(&mut self) -> Result<()> {
        let (tx, runs) = (&mut self.tx, self.runs.values());
        let new = runs
            .clone()
            .filter(|it| it.stored.is_none())
            .flat_map(|it| &it.current);
        let organizations = BTreeSet::from_iter(new.map(|run| run.workspace.organization()));
        let changed = Vec::from_iter(runs.clone().flat_map(Tracked::changed));
        let applying = Vec::from_iter(runs.clone().flat_map(Tracked::newly_applying));
        let ended = Vec::from_iter(runs.flat_map(Tracked::newly_final));

        tx.add_organizations(&Vec::from_iter(organizations)).await?;
        tx.save_runs(&changed).await?;
        tx.record_applies(&applying, self.now).await?;
        tx.add_outcomes(&ended, self.now).await?;
        tx.add_samples(&ended).await?;
        Ok(tx.judge_workspaces(&ended).await?)
    }

    async fn schedule_reviews(&mut self) -> Result<()> {
        let runs = self.runs.values().flat_map(Tracked::to_review);
        let Some(oldest) = runs.clone().map(|it| it.facts.created_at).min() else {
            return Ok(());
        };
        let (interests, has_freezes) = (
            self.runtime.interests(),
            self.tx.has_freezes_after(oldest).await?,
        );
        for run in runs.filter(|it| {
            has_freezes || it.review().is_some() || interests.may_have_a_policy_for(it)
        }) {
            self.jobs.insert(Job::Review(run.id.clone()), self.now);
        }
        Ok(())
    }

    fn wakeup(&self) -> Wakeup {
        let mut subjects = BTreeSet::from_iter(self.events.iter().map(|it| it.subject.clone()));
        subjects.extend(self.changed.iter().cloned());
        for (id, run) in &self.runs {
            // A late step emits no event, yet may be the phase that somebody waits for.
            subjects.extend(run.has_new_steps().then(|| id.to_string()));
            // A lane polls every `MAX_SLEEP`, so only a deadline sooner than that has to wake it.
            if (run.current.as_ref()).is_some_and(|it| it.is_due(self.now.plus(MAX_SLEEP))) {
                subjects.extend(run.changed().map(|it| it.lane().to_string()));
            }
        }
        Wakeup {
            log_grew: !self.events.is_empty(),
            subjects: subjects.into_iter().collect(),
        }
    }

    /// A run that gets its turn shows that the older ones of its workspace have ended.
    async fn suspect_overtaken_runs(&mut self) -> Result<()> {
        let had_not = |it: &&Tracked| !it.stored.as_ref().is_some_and(Run::has_started);
        let started = self
            .runs
            .values()
            .filter(had_not)
            .flat_map(|it| &it.current);
        let started: Vec<_> = started.filter(|run| run.has_started()).cloned().collect();
        let queued = self
            .tx
            .ids_queued_no_later_than(&Vec::from_iter(&started))
            .await?;
        self.load(&queued).await?;

        let unread = self
            .runs
            .values()
            .filter(|it| !it.was_read)
            .flat_map(|it| &it.current);
        let overtaken = unread.filter(|run| started.iter().any(|newer| run.is_overtaken_by(newer)));
        for id in overtaken.map(|run| run.id.clone()).collect::<Vec<_>>() {
            self.observe(&id, Observation::Overtaken).await?;
        }
        Ok(())
    }
}

impl Move {
    fn announce(&self, Runtime { metrics, rules, .. }: &Runtime) {
        let Self {
            run_id,
            workspace,
            status,
            phase,
            source,
        } = self;
        metrics.run_moves.count(source);
        if rules.statuses.knows(status) {
            tracing::debug!(%run_id, %workspace, %status, %phase, %source, "run moved");
        } else {
            metrics.unknown_statuses.inc();
            tracing::warn!(%run_id, %workspace, %status, %phase, "unknown status; give it a phase under [statuses]");
        }
    }
}

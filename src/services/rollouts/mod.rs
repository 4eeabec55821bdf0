//! Rollouts: `lookup` and `resolve` check a request, `job` carries the rollout on, `resume` pauses
//! and revives it, and `plans` groups its plans.
//!
//! A caller sees a rollout only if it sees every one of its workspaces.

mod job;
mod lookup;
mod plans;
mod resolve;
mod resume;

use std::{
    collections::BTreeMap,
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use quick_cache::sync::Cache;
use tokio::{sync::Semaphore, time::Instant};

use self::lookup::Workspaces;
use super::{
    access::Access,
    operations::{Operations, queue},
    reports::Reports,
    serving::{Look, long_poll, not_found, page_size, with_tfe_timeout},
    tracking::Tracking,
};
use crate::{
    api,
    domain::{
        access::{
            Permit, Principal,
            rights::{Operate, Read, Start},
        },
        audit::{self, Entry},
        event::EventType,
        names::RolloutId,
        operation::{Cancellation, Kind, State},
        rollout::{Before, Head, MAX_STEPS, Options, Rollout, Step, StepState, Waves},
        selector::Selector,
    },
    runtime::{Error, IdempotencyKey, Result, Runtime, UnitOfWork, span},
    store::{Job, Table},
};

const DEFAULT_PARALLEL: u32 = 10;
/// A larger rollout that waits at every step would fill the log with copies of itself.
const MAX_STEPS_IN_EVERY_EVENT: usize = 50;

/// Unfinished ones that a process keeps in memory. Any others are read whole at each move.
const MAX_COPIES: usize = 32;

pub struct Rollouts {
    runtime: Arc<Runtime>,
    access: Arc<Access>,
    tracking: Arc<Tracking>,
    operations: Arc<Operations>,
    reports: Arc<Reports>,
    shapes: plans::Cache,
    /// When TFE last gave the names of a rollout's workspaces, and whether with their labels.
    names_checked: Cache<(RolloutId, bool), Instant>,
    /// Requests are resolved one at a time, off the async threads.
    resolving: Arc<Semaphore>,
    /// As this process last committed them, so that a move reads only the steps that have changed.
    copies: Cache<RolloutId, Rollout>,
}

impl Rollouts {
    pub fn new(operations: Arc<Operations>, reports: Arc<Reports>) -> Self {
        Self {
            runtime: operations.runtime.clone(),
            access: operations.access.clone(),
            tracking: operations.tracking.clone(),
            operations,
            reports,
            shapes: Cache::new(plans::MAX_CACHED),
            names_checked: Cache::new(MAX_COPIES),
            resolving: Arc::new(Semaphore::new(1)),
            copies: Cache::new(MAX_COPIES),
        }
    }

    pub async fn start(
        &self,
        principal: &Permit<Start>,
        request: api::RolloutRequest,
        key: &IdempotencyKey,
    ) -> Result<api::Rollout> {
        if request.max_parallel == Some(0) {
            return Err(Error::Invalid(
                "max_parallel: make it at least 1".to_owned(),
            ));
        }
        (request.waves.iter().try_for_each(api::WavesRequest::check)).map_err(Error::Invalid)?;
        limit_skips(&request.skip)?;
        let replay = key.of(principal, &request)?;
        if let Some(answer) = replay
            .first_answer::<api::Rollout>(&mut self.runtime.store.read(), self.runtime.now())
            .await?
        {
            // The caller's rights, or a workspace's name, may have changed since.
            if principal.is_limited() {
                self.visible_rollout(principal, &answer.id).await?;
            }
            return Ok(answer);
        }
        if !request.dry_run {
            self.runtime.require_writes()?;
        }
        let request = Arc::new(request);
        let (options, steps) = self.resolve(principal, request.clone()).await?;
        let now = self.runtime.now();
        let name = match request.dry_run {
            true => "dry-run".to_owned(),
            false => self.runtime.random.word(),
        };
        let head = Head {
            id: format!("ro-{name}").parse()?,
            kind: request.kind.into(),
            max_parallel: request.max_parallel.unwrap_or(DEFAULT_PARALLEL),
            max_failures: request.max_failures,
            message: request.default_text("message"),
            reference: request.default_text("reference"),
            counts: BTreeMap::new(),
            created_by: principal.name.clone(),
            driver: principal.actor(),
            starter: None,
            trace_parent: request.trace_parent.clone(),
            created_at: now,
            updated_at: now,
            finished_at: None,
            version: 1,
            state: State::Pending,
            cancellation: None,
            waves: None,
            pause: None,
        };
        let mut rollout = Rollout::new(head, steps);
        (rollout.leave_out(&request.skip, &principal.name)).map_err(Error::Invalid)?;
        // A plan changes nothing, so it has no need of a canary.
        if let Some(waves) = request
            .waves
            .as_ref()
            .filter(|_| request.kind != api::Kind::Plan)
        {
            let pending = rollout.count(|it| it == StepState::Pending);
            let (sizes, between) = waves.for_steps(pending).map_err(Error::Invalid)?;
            rollout.head.waves = Some(Waves::divide(&mut rollout.steps, &sizes, between));
            rollout.head.max_failures.get_or_insert(0);
        }
        let answer = api::Rollout::with_steps(&rollout);
        if request.dry_run {
            return Ok(answer);
        }

        let mut work = self.runtime.begin().await?;
        if let Some(answer) = replay.first_answer(&mut work.tx, work.now).await? {
            return Ok(answer);
        }
        work.learn_names(&Vec::from_iter(
            rollout.steps.iter().map(|step| &step.place),
        ))
        .await?;
        span::record(&rollout.head.id);
        work.tx.add_rollout(&rollout, options).await?;
        work.emit(
            EventType::Rollout(rollout.head.state),
            rollout.head.id.as_str(),
            None,
            None,
            &answer,
        )?;
        work.schedule(Job::Rollout(rollout.head.id.clone()));
        let entry = Entry::new(audit::Action::Start)
            .by(principal.actor())
            .on(&rollout.head.id);
        work.audit(entry.saying(format_args!(
            "started this {} of {}",
            rollout.head.kind,
            api::text::counted(rollout.steps.len(), "workspace")
        )));
        replay.save(&mut work, &answer).await?;
        work.commit().await?;
        Ok(answer)
    }

    async fn resolve(
        &self,
        principal: &Principal,
        request: Arc<api::RolloutRequest>,
    ) -> Result<(Vec<Options>, Vec<Step>)> {
        if !(1..=MAX_STEPS).contains(&request.steps.len()) {
            return Err(resolve::wrong_number_of_steps());
        }
        let workspaces =
            with_tfe_timeout(Workspaces::look_up(&self.operations, principal, &request)).await?;
        let (principal, turn) = (
            principal.clone(),
            self.resolving.clone().acquire_owned().await,
        );
        let resolve = move || {
            let _turn = turn;
            resolve::resolve(&principal, &request, &workspaces)
        };
        self.runtime.compute(resolve).await?
    }

    pub async fn get(&self, principal: &Permit<Read>, id: &RolloutId) -> Result<api::Rollout> {
        let _turn = self.operations.large_reads.acquire().await;
        self.describe_rollout(&self.visible_rollout(principal, id).await?)
            .await
    }

    /// With what its queued steps wait behind.
    async fn describe_rollout(&self, rollout: &Rollout) -> Result<api::Rollout> {
        let mut described = api::Rollout::with_steps(rollout);
        let is_queued = |step: &Step| {
            step.progress.state == StepState::Queued && rollout.head.kind != Kind::Plan
        };
        let queued = rollout.steps.iter().filter(|it| is_queued(it));
        let (queued, mut reader) = (
            Vec::from_iter(queued.map(|it| &it.place.id)),
            self.runtime.store.read(),
        );
        let mut blockers = queue::blockers(&mut reader, &queued).await?;
        let steps = rollout.steps.iter().zip(&mut described.steps);
        for (step, shown) in steps.filter(|it| is_queued(it.0)) {
            shown.blocked_by = blockers.remove(&step.place.id);
            let ahead = match shown.run {
                None => {
                    queue::who_is_ahead(&mut reader, &step.place.id, shown.operation.as_ref())
                        .await?
                }
                Some(_) => None,
            };
            let behind = shown.blocked_by.as_ref().map(queue::behind);
            shown.detail = ahead.or(behind).or(shown.detail.take());
        }
        let is_at_work = |it: &api::RolloutStep| match it.state {
            api::StepState::Queued => it.blocked_by.is_none(),
            state => state == api::StepState::Running,
        };
        if !described.steps.iter().any(is_at_work) && rollout.ready_steps().next().is_none() {
            described.blocked_by = described.steps.iter().find_map(|it| it.blocked_by.clone());
        }
        Ok(described)
    }

    pub async fn list(
        &self,
        principal: &Permit<Read>,
        query: api::RolloutsQuery,
    ) -> Result<api::RolloutPage> {
        let (limit, states) = (page_size(query.limit, 100)?, &query.state.0);
        let visible = principal.asking(Selector::default());
        let wanted = principal.asking(Selector::of_workspaces(query.workspace.0));
        let mut reader = self.runtime.store.scan().await?;
        let page = reader
            .list_rollouts(&visible, &wanted, query.cursor.as_ref(), limit)
            .await?;
        let mut rollouts = Vec::from_iter(page.items.iter().map(api::Rollout::summary));
        rollouts.retain(|it| states.is_empty() || states.contains(&it.state));
        for rollout in &mut rollouts {
            let steps = reader
                .first_steps(&rollout.id, api::MAX_NAMED_WORKSPACES)
                .await?;
            rollout
                .workspaces
                .extend(steps.into_iter().map(|it| it.place.workspace));
        }
        Ok(api::RolloutPage {
            rollouts,
            next: page.next,
        })
    }

    pub async fn wait(
        &self,
        principal: &Permit<Read>,
        id: &RolloutId,
        query: &api::OperationWaitQuery,
        deadline: Instant,
    ) -> Result<api::WaitedRollout> {
        long_poll(&self.runtime, id, || {
            self.look(principal, id, query, deadline)
        })
        .await
    }

    async fn look(
        &self,
        principal: &Principal,
        id: &RolloutId,
        query: &api::OperationWaitQuery,
        deadline: Instant,
    ) -> Look<api::WaitedRollout> {
        let turn = self.operations.large_reads.acquire().await;
        let is_over = Instant::now() >= deadline || self.runtime.stopping.is_cancelled();
        let is_answer = |head: &Head| {
            let has_moved = query.after_version.is_some_and(|seen| head.version > seen);
            is_over || has_moved || query.until.is_reached_in(head.state.into())
        };
        let mut reader = self.runtime.store.read();
        let head = reader.rollout_head(id).await?;
        let has_queued = |head: &Head| head.counts.contains_key(&StepState::Queued);
        let may_be_blocked = query.until == api::Until::Decision && head.iter().any(has_queued);
        // The steps are read only for the answer, or to tell whether the caller sees them all.
        if principal.is_limited() || may_be_blocked || head.is_none_or(|it| is_answer(&it)) {
            let rollout = self.visible_rollout(principal, id).await?;
            let is_answer = is_answer(&rollout.head);
            if is_answer || may_be_blocked {
                let rollout = self.describe_rollout(&rollout).await?;
                let reached = rollout.has_reached(query.until);
                if is_answer || reached {
                    return Ok(Break(Box::new(api::WaitedRollout { reached, rollout })));
                }
            }
        }
        let ids = reader.runs_of_rollout(id).await?;
        let runs = reader.runs(&Vec::from_iter(&ids)).await?;
        drop((ids, turn));
        let watch = self.tracking.watch(&runs, deadline);
        drop(runs);
        Ok(Continue(queue::next_look(watch.await, may_be_blocked)))
    }

    /// Returns at once; the rollout ends when the steps in flight have.
    pub async fn cancel(
        &self,
        principal: &Permit<Operate>,
        id: &RolloutId,
        remark: api::Remark,
    ) -> Result<api::Rollout> {
        let comment = remark.into_comment().map_err(Error::Invalid)?;
        self.require_sight_of(principal, id).await?;
        let mut work = self.runtime.begin().await?;
        let mut rollout = load(&mut work, id, None).await?;
        let Head {
            state,
            cancellation,
            ..
        } = &rollout.head;
        if state.is_final() && cancellation.is_none() {
            return Err(Error::Conflict(format!(
                "{id} has already ended: it is `{state}`"
            )));
        }
        let mut before = rollout.before();
        if rollout.head.cancellation.is_none() {
            work.audit(
                Entry::new(audit::Action::Cancel)
                    .by(principal.actor())
                    .on(id)
                    .commented(comment.clone()),
            );
            rollout.head.cancellation = Some(Cancellation::new(principal, comment));
            work.tx.unfollow_steps(id).await?;
        }
        // Here as well as in the job, so that no step is confirmed after this is acknowledged.
        let mut left = rollout.count(StepState::is_in_flight);
        loop {
            let has_more = job::follow_operations(&mut work, &mut rollout).await?;
            hand_over(&mut work, &mut rollout, &before).await?;
            work.commit().await?;
            left = left.saturating_sub(job::MAX_CANCELS);
            if !has_more || left == 0 {
                return Ok(api::Rollout::with_steps(&rollout));
            }
            work = self.runtime.begin().await?;
            rollout = load(&mut work, id, Some(rollout)).await?;
            before = rollout.before();
        }
    }

    async fn visible_rollout(&self, principal: &Principal, id: &RolloutId) -> Result<Rollout> {
        let places = |rollout: &Rollout| {
            let steps = rollout.steps.iter().filter(|_| principal.is_limited());
            Vec::from_iter(steps.map(|step| step.place.clone().into()))
        };
        match self.runtime.store.read().rollout(id).await? {
            Some(rollout) if self.access.sees(principal, places(&rollout)).await? => Ok(rollout),
            _ => Err(not_found(&self.runtime, principal, Table::Rollouts, id.as_str()).await),
        }
    }

    /// Fails unless the principal sees every workspace, by the name that TFE gives it now.
    async fn require_sight_of(&self, principal: &Principal, id: &RolloutId) -> Result<()> {
        if principal.is_limited() {
            let turn = self.operations.large_reads.acquire().await;
            let rollout = self.runtime.store.read().rollout(id).await?;
            let places = Vec::from_iter(
                rollout
                    .into_iter()
                    .flat_map(|it| it.steps)
                    .map(|step| step.place),
            );
            drop(turn);
            self.access.refresh_names(principal, &places).await?;
        }
        let _turn = self.operations.large_reads.acquire().await;
        self.visible_rollout(principal, id).await.map(drop)
    }
}

fn limit_skips(patterns: &[api::WorkspacePattern]) -> Result<()> {
    match patterns.len() {
        ..=MAX_STEPS => Ok(()),
        _ => Err(Error::Invalid(format!(
            "skip: give at most {MAX_STEPS} workspaces or patterns"
        ))),
    }
}

async fn load(work: &mut UnitOfWork<'_>, id: &RolloutId, copy: Option<Rollout>) -> Result<Rollout> {
    let rollout = work.tx.edit_rollout(id, copy).await?;
    rollout.ok_or_else(|| Error::NotFound(format!("{id} is gone")))
}

async fn save(work: &mut UnitOfWork<'_>, rollout: &mut Rollout, before: &Before) -> Result<()> {
    rollout.sum_up(before, work.now);
    if rollout.head != before.head {
        work.tx.save_rollout(rollout, before).await?;
        work.wake(&rollout.head.id);
    }
    let state = rollout.head.state;
    if state != before.head.state {
        let data = if state.is_final() || rollout.steps.len() <= MAX_STEPS_IN_EVERY_EVENT {
            work.tx
                .follow_renames(rollout.steps.iter_mut().collect())
                .await?;
            api::Rollout::with_steps(rollout)
        } else {
            api::Rollout::summary(&rollout.head)
        };
        work.emit(
            EventType::Rollout(state),
            rollout.head.id.as_str(),
            None,
            None,
            &data,
        )?;
    }
    Ok(())
}

/// Saves a caller's change, and has the job take it from there.
async fn hand_over(
    work: &mut UnitOfWork<'_>,
    rollout: &mut Rollout,
    before: &Before,
) -> Result<()> {
    work.schedule(Job::Rollout(rollout.head.id.clone()));
    save(work, rollout, before).await
}

//! Pausing a rollout and letting it go on, and giving its failed steps another turn or a person's run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Rollouts, hand_over, job::follow, limit_skips, load};
use crate::{
    api,
    domain::{
        access::{Permit, Principal, Scope, rights::Operate},
        audit::{self, Entry},
        names::{RolloutId, RunId},
        rollout::{Hold, MAX_STEPS, Options, Pause, Rollout, Step, StepState},
        run::Run,
        status::Phase,
        text::some_of,
    },
    runtime::{Error, IdempotencyKey, Result, UnitOfWork},
    services::{operations::adopt, serving::with_tfe_timeout},
    tfe::Priority,
};

/// Of the skipped workspaces, in the audit log.
const MAX_NAMED: usize = 20;

impl Rollouts {
    /// The steps in flight go on. Asking again changes nothing.
    pub async fn pause(
        &self,
        principal: &Permit<Operate>,
        id: &RolloutId,
        remark: api::Remark,
    ) -> Result<api::Rollout> {
        let comment = remark.into_comment().map_err(Error::Invalid)?;
        self.require_sight_of(principal, id).await?;
        let mut work = self.runtime.begin().await?;
        let mut rollout = load(&mut work, id, None).await?;
        let before = rollout.before();
        if before.head.state.is_final() || before.head.cancellation.is_some() {
            let standing = api::Rollout::summary(&before.head).standing();
            return Err(Error::Conflict(format!(
                "{id} cannot be paused: it is `{standing}`"
            )));
        }
        if before.head.pause.is_none() {
            let entry = Entry::new(audit::Action::Pause).by(principal.actor());
            work.audit(entry.on(id).commented(comment.clone()));
            let by = principal.name.clone();
            rollout.head.pause = Some(Pause { by, comment });
            hand_over(&mut work, &mut rollout, &before).await?;
        }
        work.commit().await?;
        Ok(api::Rollout::with_steps(&rollout))
    }

    /// A rollout that is held only goes on. Any other repeats the steps that have not succeeded.
    pub async fn resume(
        &self,
        principal: &Permit<Operate>,
        id: &RolloutId,
        resume: api::Resume,
        key: &IdempotencyKey,
    ) -> Result<api::Rollout> {
        self.runtime.require_writes()?;
        if resume.adopt.len() > MAX_STEPS {
            return Err(Error::Invalid(format!(
                "adopt: give at most {MAX_STEPS} runs"
            )));
        }
        limit_skips(&resume.skip)?;
        self.require_sight_of(principal, id).await?;
        for run in &resume.adopt {
            with_tfe_timeout(self.refresh(principal, run)).await?;
        }

        let (replay, mut work) = (
            key.of(principal, &(id, &resume))?,
            self.runtime.begin().await?,
        );
        if let Some(answer) = replay.first_answer(&mut work.tx, work.now).await? {
            return Ok(answer);
        }
        let mut rollout = load(&mut work, id, None).await?;
        let before = rollout.before();
        if before.head.cancellation.is_some() && !before.head.state.is_final() {
            return Err(Error::Conflict(format!("{id} is still being canceled")));
        }
        let hold = before.head.hold();
        let done = go_on(&mut rollout, principal, &resume)?;
        let entry = Entry::new(audit::Action::Resume).by(principal.actor());
        work.audit(entry.on(id).saying(done));
        let used =
            |rollout: &Rollout| BTreeSet::from_iter(pending(rollout).map(|step| step.options));
        let mut options = work.tx.rollout_options(id, used(&rollout)).await?;
        let ids = Vec::from_iter(pending(&rollout).map(|step| &step.place.id));
        let known = work.tx.indexed(&ids).await?;
        for step in pending(&rollout) {
            let place = known
                .get(&step.place.id)
                .map_or_else(|| step.place.clone().into(), |it| it.place());
            if let Some(options) = options.get(&step.options) {
                principal.check_in(&place, &options.spec)?;
            }
            if hold == Some(Hold::Approval { wave: step.wave }) {
                principal.check_in(&place, Scope::Approve)?;
            }
        }
        let began_at = self.runtime.tfe.clock.theirs(rollout.head.created_at);
        adopt_runs(&mut work, &mut rollout, &resume.adopt, began_at).await?;
        let still_used = used(&rollout);
        options.retain(|number, _| still_used.contains(number));
        if options.values().any(|it| it.has_lost_variables) {
            return Err(Error::Conflict(format!(
                "{id} has stood still for so long that its variables have been erased; start a new rollout"
            )));
        }
        refuse_if_overtaken(&mut work, &rollout, &options).await?;
        hand_over(&mut work, &mut rollout, &before).await?;
        let answer = api::Rollout::with_steps(&rollout);
        replay.save(&mut work, &answer).await?;
        work.commit().await?;
        Ok(answer)
    }

    /// Only a read tells what kind of run it is.
    async fn refresh(&self, principal: &Principal, id: &RunId) -> Result<()> {
        let run = self.tracking.known_run(principal, id).await?;
        let fresh = self
            .runtime
            .session(run.workspace.organization(), Priority::Person)?
            .run(id)
            .await?;
        self.tracking.record_read(fresh, Some(run.version)).await?;
        // The read may have shown a rename.
        self.tracking.known_run(principal, id).await.map(drop)
    }
}

/// Returns what it did, for the audit log.
fn go_on(rollout: &mut Rollout, principal: &Principal, resume: &api::Resume) -> Result<String> {
    let (id, hold) = (
        rollout.head.id.clone(),
        rollout.head.hold().map(api::Hold::from),
    );
    let next_wave = hold.as_ref().and_then(|it| it.wave);
    // Or a second click on "Resume" could approve a wave that nobody has seen.
    let needs_wave = hold
        .as_ref()
        .is_some_and(|it| it.reason == api::HoldReason::Approval);
    if resume.wave != next_wave && (needs_wave || resume.wave.is_some()) {
        return Err(Error::Conflict(match (hold, next_wave) {
            (Some(hold), Some(next)) => format!(
                "{}; start it with `runbell rollout resume {id} --wave {next}`",
                hold.detail
            ),
            (Some(hold), None) => format!("{}; first resume it with no wave", hold.detail),
            (None, _) => {
                format!("no wave of {id} is waiting to start; `runbell show {id}` has its steps")
            }
        }));
    }
    let has_requests = !resume.adopt.is_empty() || !resume.skip.is_empty();
    let mut done = match hold {
        Some(_) if !resume.adopt.is_empty() => {
            return Err(Error::Conflict(format!(
                "{id} is held; resume it first, and then adopt the runs"
            )));
        }
        Some(_) => {
            rollout.head.lift_hold();
            next_wave.map_or("ended the pause".to_owned(), |it| {
                format!("started wave {it}")
            })
        }
        None if rollout.has_steps_to_repeat() || has_requests => {
            rollout.resume(principal.actor());
            "repeated what had not succeeded".to_owned()
        }
        None => {
            let state = rollout.head.state;
            return Err(Error::Conflict(format!(
                "{id} has no step to repeat: it is `{state}`; `runbell show {id}` says what each step waits for"
            )));
        }
    };
    (rollout.leave_out(&resume.skip, &principal.name)).map_err(Error::Conflict)?;
    if !resume.skip.is_empty() {
        done += &format!(", and left out {}", some_of(&resume.skip, MAX_NAMED));
    }
    Ok(done)
}

fn pending(rollout: &Rollout) -> impl Iterator<Item = &Step> {
    (rollout.steps.iter()).filter(|step| step.progress.state == StepState::Pending)
}

async fn refuse_if_overtaken(
    work: &mut UnitOfWork<'_>,
    rollout: &Rollout,
    options: &BTreeMap<usize, Options>,
) -> Result<()> {
    let workspaces = Vec::from_iter(pending(rollout).map(|step| &step.place.id));
    let newest = work.tx.last_in_lines(&workspaces).await?;
    let newest = HashMap::<_, _>::from_iter(newest.iter().map(|it| (&it.place.id, it)));
    let overtaken = Vec::from_iter(pending(rollout).filter_map(|step| {
        let (last, options) = newest.get(&step.place.id).zip(options.get(&step.options))?;
        (options.would_undo(&rollout.head, last)).then_some((&step.place.workspace, last))
    }));
    let Some((workspace, last)) = overtaken.first() else {
        return Ok(());
    };
    let names = Vec::from_iter(overtaken.iter().map(|it| it.0.to_string()));
    let (id, kind) = (&rollout.head.id, rollout.head.kind);
    Err(Error::Conflict(format!(
        "this would {kind} {workspace}, which has since had a newer {}, {}; keep what is newer with `runbell rollout resume {id} --skip {}`, or start a new rollout",
        last.spec.kind,
        last.id,
        names.join(",")
    )))
}

async fn adopt_runs(
    work: &mut UnitOfWork<'_>,
    rollout: &mut Rollout,
    ids: &[RunId],
    began_at: jiff::Timestamp,
) -> Result<()> {
    let mut adopted = Vec::new();
    for id in ids {
        let run = work
            .run(id)
            .await?
            .cloned()
            .ok_or_else(|| refuse(id, "is not known"))?;
        let index = rollout
            .step_for(&run, began_at)
            .map_err(|why| refuse(id, why))?;
        if let Some(owner) = run.operation()
            && work
                .tx
                .operation(&owner)
                .await?
                .is_some_and(|it| !it.state.is_final())
        {
            return Err(refuse(id, "belongs to an operation that is under way"));
        }
        if let Some(step) = rollout.steps.get_mut(index) {
            let operation = adopt(
                work,
                step.place.clone(),
                rollout.head.kind,
                id,
                &rollout.head.driver,
                &rollout.head.id,
            )
            .await?;
            step.progress.is_shared = true;
            follow(work, &operation, &mut step.progress).await?;
            adopted.push((run, step.waits_for.clone()));
        }
    }
    let cleared = rollout.cleared_steps();
    for (run, waits_for) in adopted {
        for (index, earlier) in
            (waits_for.iter()).filter_map(|it| Some((*it, rollout.steps.get(*it)?)))
        {
            let has_ended = |it: &Run| {
                matches!(it.phase, Phase::Applied | Phase::PlanFinished)
                    && it.updated_at.as_second() <= run.facts.created_at.as_second()
            };
            let theirs = match &earlier.progress.run {
                Some(id) => work.run(id).await?,
                None => None,
            };
            if !theirs.map_or(cleared.get(index) == Some(&true), has_ended) {
                let why = format!(
                    "began before {} had succeeded, which it has to follow",
                    earlier.place.workspace
                );
                return Err(refuse(&run.id, &why));
            }
        }
    }
    Ok(())
}

fn refuse(run: &RunId, why: &str) -> Error {
    Error::Conflict(format!(
        "{run} cannot be adopted: it {why}; to go on without its workspace, use --skip"
    ))
}

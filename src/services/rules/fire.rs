//! Carries out the firings that are due.
//!
//! The decision is stored first, and the request then has an idempotency key from the firing's id. So
//! whoever takes over after a crash gets the first answer, and causes no second effect.

use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use tokio::time::sleep;
use tracing::Instrument;

use super::{HOUR, Rules, add, announce, is_internal, judge::refusal, rollout_request, update};
use crate::{
    api,
    domain::{
        access::{
            Principal, authorize,
            rights::{Ask, Read, Start},
        },
        action::{self, Refusal},
        audit::{self, Entry},
        event::EventType,
        names::WorkspaceRef,
        operation::State,
        rule::{Action, Firing, MAX_DELAY, Outcome, Rule, Stage},
        selector::{Selector, Verdict},
        text::counted,
        time::{Span, TimeExt, doubled},
    },
    runtime::{Error, IdempotencyKey, Result, UnitOfWork, span},
    store::{Lease, OperationFilter},
};

const CONCURRENCY: usize = 8;
/// Scheduled firings that have piled up in an outage still go one by one.
const MAX_GAP: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(30);
/// For a firing that the rule's rate holds back.
const POSTPONEMENT: Duration = Duration::from_mins(5);
/// A plan that a rule has started is stopped after this long.
const PLAN_DEADLINE: Duration = Duration::from_hours(6);

impl Rules {
    /// Returns when the next one is due.
    pub(super) async fn fire_due(&self, rule: &Rule, lease: &Lease) -> Result<Option<Timestamp>> {
        let (mut reader, mut firing) = (self.runtime.store.read(), Vec::new());
        let limit = if rule.schedule().is_some() {
            1
        } else {
            CONCURRENCY
        };
        for (id, due) in reader
            .due_firings(&rule.name, self.runtime.now(), limit)
            .await?
        {
            match due {
                Some(it) => firing.push(
                    self.fire(rule, it, lease)
                        .instrument(span::of_firing(&rule.name)),
                ),
                None => {
                    let mut work = self.runtime.begin_holding(lease).await?;
                    work.tx.remove_firing(&id).await?;
                    work.commit().await?;
                }
            }
        }
        try_join_all(firing).await?;
        Ok(reader.next_firing(&rule.name).await?)
    }

    async fn fire(&self, rule: &Rule, mut firing: Firing, lease: &Lease) -> Result<()> {
        if firing.stage == Stage::Checking {
            return self.check_for_drift(firing, lease).await;
        }
        if firing.stage == Stage::Waiting {
            let mut work = self.runtime.begin_holding(lease).await?;
            let goes_on = decide(&mut work, rule, &mut firing).await?;
            work.commit().await?;
            if !goes_on {
                return Ok(());
            }
        }
        let mut principal = rule.principal();
        principal.chain = [&firing.cause.chain[..], std::slice::from_ref(&rule.name)].concat();
        let acted = Box::pin(self.act(rule, &firing, &principal)).await;

        let mut work = self.runtime.begin_holding(lease).await?;
        match acted {
            Ok(outcome) => conclude(&mut work, rule, &mut firing, outcome).await?,
            Err(error) if is_internal(&error) => return Err(error),
            // Somebody else has decided first.
            Err(Error::Refused(Refusal::NotAllowed(_)))
                if !still_waits(&mut work, &firing).await? =>
            {
                work.tx.remove_firing(&firing.id).await?
            }
            Err(error) if may_pass(&error) => {
                tracing::warn!(%error, "a rule cannot reach TFE; it will try again");
                firing.failures += u32::from(matches!(error, Error::Refused(_)));
                firing.due_at = work
                    .now
                    .plus(doubled(FIRST_RETRY, firing.failures, POSTPONEMENT));
                update(&mut work, &firing).await?;
            }
            Err(error) => {
                // The actions' job has recorded its own refusals.
                if matches!(error, Error::Denied(_) | Error::Forbidden(_)) {
                    work.audit(
                        Entry::new(audit::Action::Request)
                            .by(principal.actor())
                            .on(firing.intent())
                            .refused(&error),
                    );
                }
                conclude(&mut work, rule, &mut firing, Outcome::refused(error)).await?;
            }
        }
        work.commit().await?;
        if rule.schedule().is_some() {
            sleep(MAX_GAP.min(rule.pace() / 2)).await;
        }
        Ok(())
    }

    async fn act(&self, rule: &Rule, firing: &Firing, principal: &Principal) -> Result<Outcome> {
        let key = IdempotencyKey(Some(firing.idempotency_key()));
        if !key.is_used(principal, &self.runtime).await? {
            if firing
                .began_at
                .is_some_and(|it| self.runtime.now().elapsed_since(it) > MAX_DELAY)
            {
                return Err(refusal(
                    "it could not act within an hour, as in an outage of TFE or of runbell",
                ));
            }
            if rule.schedule().is_some() {
                self.refuse_if_busy(rule, firing, principal).await?;
            }
        }
        let why = format!("set off by {}", firing.cause.text);
        match (firing.action, &firing.run, &rule.rollout) {
            (Action::Confirm | Action::Discard | Action::DiscardSuperseded, Some(run), _) => {
                let action = if firing.action == Action::Confirm {
                    action::Action::Confirm
                } else {
                    action::Action::Discard
                };
                let permit = authorize(principal, Ask::from(action))?;
                if let Err(error) = self
                    .actions
                    .act(&permit, &run.id, Some(why).into(), None, &key)
                    .await
                {
                    // An earlier request that seemed to fail may have worked.
                    let decisions = self
                        .runtime
                        .store
                        .read()
                        .run(&run.id)
                        .await?
                        .map(|it| it.decisions())
                        .unwrap_or_default();
                    if firing.failures == 0
                        || !decisions
                            .iter()
                            .any(|it| it.by.as_ref() == Some(&principal.name))
                    {
                        return Err(error);
                    }
                }
                Ok(Outcome::done(format_args!("{} {}", action.done(), run.id)))
            }
            (Action::Apply | Action::Plan | Action::Refresh, ..) => {
                let request = operation_request(rule, firing, format!("{}, {why}", principal.name));
                let id = self
                    .operations
                    .start(&authorize(principal, Start)?, request, &key)
                    .await?
                    .id;
                let started = Outcome::done(format_args!("started {id} to {}", firing.intent()));
                Ok(Outcome {
                    operation: Some(id),
                    ..started
                })
            }
            (Action::Rollout, _, Some(file)) => {
                let request = rollout_request(file).map_err(Error::Invalid)?;
                let id = self
                    .rollouts
                    .start(&authorize(principal, Start)?, request, &key)
                    .await?
                    .id;
                let started = Outcome::done(format_args!("started {id}"));
                Ok(Outcome {
                    rollout: Some(id),
                    ..started
                })
            }
            _ => Err(refusal("the rule has changed since it decided")),
        }
    }

    /// A schedule must not pile work on top of its own that waits for a person.
    async fn refuse_if_busy(
        &self,
        rule: &Rule,
        firing: &Firing,
        principal: &Principal,
    ) -> Result<()> {
        let mut reader = self.runtime.store.read();
        let mut unfinished = None;
        if let Some(place) = &firing.place {
            let filter = OperationFilter {
                workspaces: principal.asking(Selector::of_workspaces(vec![
                    place.workspace.to_string().parse()?,
                ])),
                states: vec![State::Pending, State::Running, State::Waiting],
            };
            let operations = reader.list_operations(&filter, None, 100).await?.items;
            unfinished = operations
                .iter()
                .find(|it| it.created_by == principal.name)
                .map(|it| it.id.to_string());
        } else if let Some(id) = reader
            .begun_firings(&rule.name, 1000)
            .await?
            .into_iter()
            .find_map(|it| it.outcome?.rollout)
        {
            match self.rollouts.get(&authorize(principal, Read)?, &id).await {
                Ok(rollout) if !rollout.is_final => unfinished = Some(id.to_string()),
                Err(error) if is_internal(&error) => return Err(error),
                _ => {}
            }
        }
        unfinished.map_or(Ok(()), |id| {
            Err(refusal(format_args!(
                "{id}, which it started before, has not ended"
            )))
        })
    }
}

async fn still_waits(work: &mut UnitOfWork<'_>, firing: &Firing) -> Result<bool> {
    let Some(seen) = &firing.run else {
        return Ok(false);
    };
    Ok(work
        .run(&seen.id)
        .await?
        .is_some_and(|it| it.status == seen.status && it.needs_person() && !it.is_lost()))
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Tfe(error) => error.is_transient(),
        error => matches!(error, Error::Refused(Refusal::Failed(_))),
    }
}

/// Stores what becomes of a firing whose time has come, and returns whether there is a request to make.
async fn decide(work: &mut UnitOfWork<'_>, rule: &Rule, firing: &mut Firing) -> Result<bool> {
    let run = match &firing.run {
        Some(seen) => work.run(&seen.id).await?.cloned(),
        None => None,
    };
    let has_moved = firing
        .run
        .as_ref()
        .is_some_and(|seen| run.as_ref().is_none_or(|it| it.status != seen.status));
    let is_moot = match rule.action.is_on_a_run() {
        true => !still_waits(work, firing).await?,
        false => has_moved && rule.after.is_some(),
    };
    // The settings may have changed while it waited.
    let is_out_of_reach = firing
        .place
        .as_ref()
        .is_some_and(|it| rule.reach().covers(it) == Verdict::No);
    if is_moot || is_out_of_reach || firing.action != rule.action {
        work.tx.remove_firing(&firing.id).await?;
        return Ok(false);
    }

    let ripe_at = firing.cause.at.plus(rule.after.unwrap_or_default());
    let is_too_fast = work
        .tx
        .count_firings_begun(&rule.name, work.now.minus(HOUR))
        .await?
        >= rule.max_per_hour.into();
    if !rule.may_be_late() && work.now.elapsed_since(firing.planned_for.max(ripe_at)) > MAX_DELAY {
        work.tx.remove_firing(&firing.id).await?;
        return add(work, rule, Firing::too_late(rule, &firing.cause, work.now))
            .await
            .map(|()| false);
    }
    // These two cannot pile up: the runs that wait bound the first, and a schedule skips a time while it is behind.
    let may_wait = rule.may_be_late() || rule.schedule().is_some();
    let outcome = if ripe_at > work.now || (is_too_fast && may_wait) {
        firing.planned_for = if ripe_at > work.now {
            ripe_at
        } else {
            work.now.plus(POSTPONEMENT)
        };
        firing.due_at = firing.planned_for;
        return update(work, firing).await.map(|()| false);
    } else if firing.condition != rule.condition() {
        Outcome::refused("its `if` has changed since the cause passed it")
    } else if is_too_fast {
        Outcome::refused(format_args!(
            "it has tried to act {} in the last hour, which is its `max_per_hour`",
            counted(rule.max_per_hour as usize, "time")
        ))
    } else {
        firing.began_at = Some(work.now);
        match run {
            _ if rule.dry_run => Outcome::done(format_args!("would {}", firing.intent())),
            Some(run) if rule.action == Action::Remind => {
                let (workspace, workspace_id) =
                    (Some(&run.workspace), Some(&run.facts.workspace_id));
                work.emit(
                    EventType::RuleReminded,
                    run.id.as_str(),
                    workspace,
                    workspace_id,
                    &api::Run::summary(&run),
                )?;
                Outcome::done(format_args!("reminded people of {}", run.id))
            }
            _ => {
                firing.stage = Stage::Acting;
                return update(work, firing).await.map(|()| true);
            }
        }
    };
    conclude(work, rule, firing, outcome).await.map(|()| false)
}

async fn conclude(
    work: &mut UnitOfWork<'_>,
    rule: &Rule,
    firing: &mut Firing,
    outcome: Outcome,
) -> Result<()> {
    firing.stage = if rule.raises_drift && outcome.operation.is_some() {
        Stage::Checking
    } else {
        Stage::Done
    };
    firing.outcome = Some(Outcome {
        at: work.now,
        dry_run: rule.dry_run,
        ..outcome
    });
    firing.due_at = work.now;
    update(work, firing).await?;
    announce(work, firing)
}

fn operation_request(rule: &Rule, firing: &Firing, message: String) -> api::OperationRequest {
    let request = api::OperationRequest {
        workspace: firing.place.as_ref().map(|it| match &it.workspace_id {
            Some(id) => WorkspaceRef::Id(id.clone()),
            None => WorkspaceRef::Name(it.workspace.clone()),
        }),
        message: Some(message),
        ..api::OperationRequest::default()
    };
    match firing.action {
        Action::Apply => api::OperationRequest {
            confirm: rule.confirm.into(),
            guards: rule.guards.clone().into(),
            ..request
        },
        // Speculative, so that it never holds up the workspace's queue.
        action => api::OperationRequest {
            kind: api::Kind::Plan,
            refresh_only: action == Action::Refresh,
            deadline: Some(Span(PLAN_DEADLINE)),
            ..request
        },
    }
}

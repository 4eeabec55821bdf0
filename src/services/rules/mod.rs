//! Rules. Each has a job that finds its causes, stores a firing for each, and carries out those that are due.
//!
//! `causes` reads the log and the schedule, `judge` asks the selector, `fire` acts, `drift` reads what a
//! check has found, and `replay` tries a rule on history. A rule acts through the same services as any caller.

mod causes;
mod drift;
mod fire;
mod judge;
mod replay;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::{
    access::Access, actions::Actions, feed::Feed, operations::Operations, reports::Reports,
    rollouts::Rollouts,
};
use crate::{
    api,
    domain::{
        access::{Permit, rights::ReadAll},
        event::EventType,
        names::RuleName,
        rule::{Firing, Progress, Rule},
        time::TimeExt,
    },
    runtime::{
        Error, MAX_SLEEP, Result, Runtime, UnitOfWork,
        jobs::{Done, LEASE},
    },
    store::{Job, Lease},
};

const HOUR: Duration = Duration::from_hours(1);
/// How long the progress of a rule that no replica has is kept.
const PROGRESS_LIFETIME: Duration = Duration::from_hours(30 * 24);
/// How long a job waits for a reload that brings its rule.
const RELOAD_TIME: Duration = Duration::from_secs(1);
/// Lets events gather under load.
const PAGE_DELAY: Duration = Duration::from_millis(50);
const RECENT: usize = 20;

pub struct Rules {
    pub runtime: Arc<Runtime>,
    pub access: Arc<Access>,
    pub feed: Arc<Feed>,
    pub reports: Arc<Reports>,
    pub actions: Arc<Actions>,
    pub operations: Arc<Operations>,
    pub rollouts: Arc<Rollouts>,
    pub current: watch::Sender<Vec<Arc<Rule>>>,
    /// Tests take turns.
    pub testing: Mutex<()>,
}

/// What the settings cannot check by themselves: that its rollout's file is one.
pub fn check(rule: &Rule) -> std::result::Result<(), String> {
    let Some(request) = rule.rollout.as_ref().map(rollout_request).transpose()? else {
        return Ok(());
    };
    if request.steps.is_empty() {
        return Err("it has no [[step]]".to_owned());
    }
    request.check_defaults()?;
    request
        .steps
        .iter()
        .try_for_each(|step| request.operation_for(step)?.spec().map(drop))
}

fn rollout_request(file: &serde_json::Value) -> std::result::Result<api::RolloutRequest, String> {
    serde_path_to_error::deserialize(file).map_err(|error| error.to_string())
}

impl Rules {
    /// Has new rules start from here, and forgets those that are gone. [`Self::load`] follows the commit.
    pub async fn prepare(&self, rules: &[Rule], work: &mut UnitOfWork<'_>) -> Result<()> {
        // Other replicas may have rules that this one has never had.
        let known = match self.runtime.store.is_shared() {
            true => Vec::from_iter(self.current.borrow().iter().map(|it| it.name.to_string())),
            false => work.tx.rule_names().await?,
        };
        for gone in known
            .iter()
            .filter(|name| rules.iter().all(|it| it.name.as_str() != *name))
        {
            work.tx.forget_rule(gone).await?;
        }
        for rule in rules {
            let (stored, trigger) = (
                work.tx.rule_progress(&rule.name, work.now).await?,
                rule.trigger.to_string(),
            );
            if stored.is_none_or(|it| it.trigger != trigger) {
                let progress = Progress {
                    trigger,
                    started_at: work.now,
                    read_to: work.tx.log_bounds().await?.last,
                    scheduled_to: work.now,
                    saved_at: work.now,
                };
                work.tx
                    .save_rule_progress(&rule.name, &progress, work.now.plus(PROGRESS_LIFETIME))
                    .await?;
            }
            work.schedule(Job::Rule(rule.name.clone()));
        }
        Ok(())
    }

    pub fn load(&self, rules: Vec<Rule>) {
        self.current
            .send_replace(rules.into_iter().map(Arc::new).collect());
    }

    pub async fn list(&self, _: &Permit<ReadAll>) -> Result<api::Rules> {
        let (current, mut rules) = (self.current.borrow().clone(), Vec::new());
        for rule in current {
            rules.push(self.describe(&rule).await?);
        }
        Ok(api::Rules { rules })
    }

    pub async fn get(&self, _: &Permit<ReadAll>, name: &RuleName) -> Result<api::Rule> {
        let rule = self
            .current
            .borrow()
            .iter()
            .find(|it| it.name == *name)
            .cloned();
        let rule = rule.ok_or_else(|| Error::NotFound(format!("there is no rule {name}")))?;
        self.describe(&rule).await
    }

    async fn describe(&self, rule: &Rule) -> Result<api::Rule> {
        let (mut reader, now) = (self.runtime.store.read(), self.runtime.now());
        let pending = reader.pending_firings(&rule.name).await?;
        let scheduled = rule.schedule().and_then(|it| it.after(now).next());
        Ok(api::Rule {
            name: rule.name.clone(),
            action: rule.action.into(),
            summary: rule.to_string(),
            dry_run: rule.dry_run,
            next_at: pending.first_at.into_iter().chain(scheduled).min(),
            pending: pending.count,
            last_hour: reader
                .count_firings_begun(&rule.name, now.minus(HOUR))
                .await?,
            max_per_hour: rule.max_per_hour,
            recent: reader
                .recent_firings(&rule.name, RECENT)
                .await?
                .iter()
                .filter_map(api::Firing::of)
                .collect(),
        })
    }

    /// A rule's job. It starts again at each reload.
    pub async fn work(&self, name: &RuleName, lease: &Lease) -> Done {
        let (runtime, mut settings) = (&*self.runtime, self.current.subscribe());
        let rule = settings
            .borrow_and_update()
            .iter()
            .find(|it| it.name == *name)
            .cloned();
        let stored = runtime
            .store
            .read()
            .rule_progress(name, runtime.now())
            .await?;
        let is_remembered = stored.is_some();
        let Some((rule, mut progress)) = rule.zip(stored) else {
            // It may be in settings that this process is about to load, or that another has.
            return Ok(match timeout(RELOAD_TIME, settings.changed()).await {
                Ok(_) => Some(runtime.now()),
                Err(_) => is_remembered.then(|| runtime.after(LEASE)),
            });
        };
        let mut log = runtime.wakeups.subscribe_to_log();
        loop {
            log.reset();
            let next_cause = self.find_causes(&rule, &mut progress, lease).await?;
            if settings.has_changed().unwrap_or(true) {
                return Ok(Some(runtime.now()));
            }
            let next_firing = self.fire_due(&rule, lease).await?;
            let pauses = next_cause
                .into_iter()
                .chain(next_firing)
                .map(|it| runtime.until(it));
            let pause = pauses.fold(MAX_SLEEP, Duration::min);
            tokio::select! {
                biased;
                _ = settings.changed() => return Ok(Some(runtime.now())),
                () = sleep(pause) => {}
                () = log.woken(), if rule.schedule().is_none() => sleep(PAGE_DELAY).await,
            }
        }
    }
}

/// Does nothing if the rule already has a firing for this cause.
async fn add(work: &mut UnitOfWork<'_>, rule: &Rule, mut firing: Firing) -> Result<()> {
    if let Some(outcome) = &mut firing.outcome {
        (outcome.at, outcome.dry_run) = (work.now, rule.dry_run);
    }
    if work.tx.add_firing(&firing, expiry(work, &firing)).await? {
        announce(work, &firing)?;
    }
    Ok(())
}

async fn update(work: &mut UnitOfWork<'_>, firing: &Firing) -> Result<()> {
    work.tx.remove_firing(&firing.id).await?;
    work.tx.add_firing(firing, expiry(work, firing)).await?;
    Ok(())
}

/// It outlasts the rule's rate and any second reading of its event, whatever the retention.
fn expiry(work: &UnitOfWork<'_>, firing: &Firing) -> Timestamp {
    firing
        .due_at
        .max(work.now)
        .plus(work.runtime.rules.retention.max(HOUR * 24))
}

fn announce(work: &mut UnitOfWork<'_>, firing: &Firing) -> Result<()> {
    let Some(it) = api::Firing::of(firing) else {
        return Ok(());
    };
    let kind = if it.refused {
        EventType::RuleRefused
    } else {
        EventType::RuleFired
    };
    tracing::info!(rule = %it.rule, result = it.result(), cause = %it.cause, detail = %it.detail, "a rule has decided");
    work.emit(
        kind,
        &format!("rule:{}", it.rule),
        it.workspace.as_ref(),
        it.workspace_id.as_ref(),
        &it,
    )
}

/// Whether the fault is runbell's own, so that the job is to be repeated. Any other is a reason to refuse.
fn is_internal(error: &Error) -> bool {
    matches!(
        error,
        Error::Store(_)
            | Error::NotCommitted
            | Error::Overloaded
            | Error::LeaseLost
            | Error::Stopping
    )
}

//! Tries a rule on stored history. It changes nothing, though it may read reports that were never needed.
//!
//! Runs' moves and reports are made afresh from their timelines: imported runs have no events, and most runs no report.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::value::to_raw_value;
use tokio::time::{Instant, timeout_at};

use super::{HOUR, Rules, is_internal, judge::Candidate};
use crate::{
    api::{self, Event, Report},
    domain::{
        access::{Permit, rights::Administer},
        event::{Cursor, EventType},
        names::{RunId, WorkspaceRef},
        report::Milestone,
        rule::{Action, Firing, Outcome, Rule},
        run::{Run, Step},
        selector::{Selector, WorkspaceFilter},
        status::Phase,
        text::counted,
        time::TimeExt,
    },
    runtime::{Error, Result},
    store::{EventFilter, RunFilter},
    tfe::Priority,
};

const DEFAULT_PERIOD: Duration = Duration::from_hours(30 * 24);
const TIME_LIMIT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_FIRINGS: usize = 50_000;
const MAX_LISTED: usize = 1000;
const MAX_LOOKUPS: usize = 20;
const PAGE: usize = 200;
const CONCURRENCY: usize = 4;

struct Trial<'a> {
    service: &'a Rules,
    rule: &'a Rule,
    since: Timestamp,
    deadline: Instant,
    /// Each with where its run stands now.
    firings: Vec<(Firing, Option<Phase>)>,
    warnings: Vec<String>,
    /// Events that the selector has been asked about.
    candidates: AtomicUsize,
}

impl Rules {
    pub async fn test(
        &self,
        _: &Permit<Administer>,
        rule: &Rule,
        period: Option<Duration>,
    ) -> Result<api::RuleTest> {
        let busy =
            |_| Error::Conflict("another rule is being tested; try again in a moment".to_owned());
        let (_turn, now) = (self.testing.try_lock().map_err(busy)?, self.runtime.now());
        let mut trial = Trial {
            service: self,
            rule,
            since: now.minus(period.unwrap_or(DEFAULT_PERIOD)),
            deadline: Instant::now() + TIME_LIMIT,
            firings: Vec::new(),
            warnings: Vec::new(),
            candidates: AtomicUsize::new(0),
        };
        trial.check_names().await?;
        let next = Vec::from_iter(
            rule.schedule()
                .into_iter()
                .flat_map(|it| it.after(now).take(5)),
        );
        match next.first() {
            Some(time) => trial.firings.extend(
                self.scheduled_firings(rule, *time)
                    .await?
                    .into_iter()
                    .map(|it| (it, None)),
            ),
            None => {
                trial.replay_runs().await?;
                trial.replay_log().await?;
            }
        }
        Ok(trial.sum_up(next))
    }
}

impl Trial<'_> {
    fn is_over(&self) -> bool {
        Instant::now() > self.deadline || self.firings.len() > MAX_FIRINGS
    }

    /// A slip in one of these would look like a rule that works.
    async fn check_names(&mut self) -> Result<()> {
        let rule = self.rule;
        for pattern in rule
            .selector
            .workspaces
            .iter()
            .chain(&rule.targets)
            .filter(|it| it.lacks_organization())
        {
            self.warnings.push(format!("`{pattern}` is matched against organization/name; for workspaces of that name write `*/{pattern}`"));
        }
        for name in rule
            .named_targets()
            .unwrap_or_default()
            .into_iter()
            .take(MAX_LOOKUPS)
        {
            let (principal, target) = (rule.principal(), WorkspaceRef::Name(name));
            match Box::pin(timeout_at(
                self.deadline,
                self.service.operations.find_workspace(&principal, &target),
            ))
            .await
            {
                Ok(Err(error)) if is_internal(&error) => return Err(error),
                Ok(Err(error)) => self
                    .warnings
                    .push(format!("its target {target} cannot be found: {error}")),
                Ok(Ok(_)) | Err(_) => {}
            }
        }
        if rule.action == Action::Rollout {
            self.warnings.push(
                "its `file` was not read; `runbell rollout apply --dry-run` tries that".to_owned(),
            );
        }
        Ok(())
    }

    async fn replay_runs(&mut self) -> Result<()> {
        let asked = Selector::of_workspaces(self.rule.selector.workspaces.clone());
        let filter = RunFilter {
            workspaces: WorkspaceFilter {
                asked,
                ..WorkspaceFilter::default()
            },
            ..RunFilter::default()
        };
        // For each workspace, the run that came after the one at hand.
        let (mut start, mut followers) = (None, BTreeMap::new());
        loop {
            let page = self
                .service
                .runtime
                .store
                .read()
                .list_runs(&filter, start.as_ref(), PAGE)
                .await?;
            let recent = Vec::from_iter(
                page.items
                    .iter()
                    .filter(|it| it.facts.created_at >= self.since),
            );
            for runs in recent.chunks(CONCURRENCY) {
                if let Some(run) = runs.first().filter(|_| self.is_over()) {
                    let reached = run.facts.created_at;
                    self.warnings.push(format!("it got back only to {reached:.0}; the reports that it has read are kept, so another test gets further"));
                    return Ok(());
                }
                let mut replays = Vec::new();
                for run in runs {
                    let is_compared =
                        self.rule.action == Action::DiscardSuperseded && !run.is_speculative();
                    let follower = is_compared
                        .then(|| followers.insert(run.facts.workspace_id.clone(), (*run).clone()))
                        .flatten();
                    replays.push(self.replay_run(run, follower));
                }
                let found = try_join_all(replays).await?.concat();
                self.firings.extend(found);
            }
            match page.next.filter(|_| recent.len() == page.items.len()) {
                Some(next) => start = Some(next),
                None => return Ok(()),
            }
        }
    }

    async fn replay_run(
        &self,
        run: &Run,
        follower: Option<Run>,
    ) -> Result<Vec<(Firing, Option<Phase>)>> {
        let (rule, now, mut firings) = (self.rule, self.service.runtime.now(), Vec::new());
        let (mut phase, mut has_planned) = (None, false);
        for stretch in run.stretches() {
            let (step, ended_at) = (&stretch.step, stretch.next.map_or(now, |it| it.at));
            let shows_a_plan = step.phase.waits_for_a_person()
                || matches!(
                    step.phase,
                    Phase::Applying | Phase::Applied | Phase::PlanFinished
                );
            let kinds = [
                (phase.replace(step.phase) != Some(step.phase))
                    .then_some(EventType::RunEntered(step.phase)),
                (shows_a_plan && !std::mem::replace(&mut has_planned, true))
                    .then_some(EventType::Report(Milestone::Plan)),
                step.phase
                    .is_final()
                    .then_some(EventType::Report(Milestone::Final)),
            ];
            let has_stood = rule
                .after
                .is_none_or(|after| step.at.plus(after) <= ended_at);
            let may_be_superseded = step.phase.waits_for_a_person()
                && follower
                    .as_ref()
                    .is_some_and(|it| it.facts.created_at <= ended_at);
            if !has_stood || (rule.action == Action::DiscardSuperseded && !may_be_superseded) {
                continue;
            }
            for kind in kinds
                .into_iter()
                .flatten()
                .filter(|it| rule.is_on(&it.to_string()))
            {
                firings.extend(self.replay_step(run, step, kind).await?);
            }
        }
        if let Some(follower) = follower.filter(|_| !firings.is_empty()) {
            match self.service.first_to_supersede(run, &[&follower]).await {
                Err(error) if is_internal(&error) => return Err(error),
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => firings.clear(),
            }
        }
        if rule.action.is_on_a_run() {
            firings.truncate(1);
        }
        Ok(Vec::from_iter(
            firings.into_iter().map(|it| (it, Some(run.phase))),
        ))
    }

    async fn replay_step(&self, run: &Run, step: &Step, kind: EventType) -> Result<Vec<Firing>> {
        let event = Event {
            specversion: "1.0".to_owned(),
            id: format!("{}/{kind}", run.id),
            source: String::new(),
            kind: kind.to_string(),
            subject: run.id.to_string(),
            time: step.at,
            sequence: Cursor::default(),
            datacontenttype: "application/json".to_owned(),
            data: to_raw_value(&as_of(api::Run::summary(run), step))?,
        };
        let Some(mut it) = Candidate::of(self.rule, event) else {
            return Ok(Vec::new());
        };
        self.candidates.fetch_add(1, Ordering::Relaxed);
        if it.event.is_report()
            && self
                .rule
                .selector
                .condition
                .as_ref()
                .is_some_and(|it| it.mentions("data"))
        {
            it.event.data = to_raw_value(&self.report(&run.id, Some(step)).await?)?;
        }
        self.service
            .judge(self.rule, &it, Box::pin(self.report(&run.id, Some(step))))
            .await
    }

    /// As it was at the step, as far as that can be told.
    async fn report(&self, id: &RunId, step: Option<&Step>) -> Result<Option<Report>> {
        let Some(run) = self.service.runtime.store.read().run(id).await? else {
            return Ok(None);
        };
        let (mut report, _) = Box::pin(self.service.reports.read_report(
            run,
            READ_TIMEOUT,
            Priority::Active,
        ))
        .await?;
        if let Some(step) = step.filter(|it| !it.phase.is_final()) {
            report.run = as_of(report.run, step);
            (report.findings.error, report.findings.failed_in) = (None, None);
        }
        Ok(Some(report))
    }

    /// The events that no timeline gives.
    async fn replay_log(&mut self) -> Result<()> {
        let (service, rule) = (self.service, self.rule);
        let others = EventType::all()
            .filter(|it| !matches!(it, EventType::RunEntered(_) | EventType::Report(_)));
        let types = others
            .map(|it| it.to_string())
            .filter(|it| rule.is_on(it))
            .filter_map(|it| it.parse().ok());
        let (filter, mut reader) = (
            EventFilter {
                types: types.collect(),
                ..EventFilter::default()
            },
            service.runtime.store.read(),
        );
        let (mut after, last) = (
            reader.cursor_before(self.since).await?,
            reader.log_bounds().await?.last,
        );
        while after < last && !filter.types.is_empty() {
            let (events, through) = reader.events(&filter, after, last, PAGE.into()).await?;
            for event in events {
                if self.is_over() {
                    self.warnings.push(format!(
                        "it read the event log only up to {:.0}; try a shorter period",
                        event.time
                    ));
                    return Ok(());
                }
                let Some(it) = Candidate::of(rule, service.feed.publish(event)) else {
                    continue;
                };
                let run = match &it.run {
                    Some(run) => reader.run(&run.id).await?,
                    None => None,
                };
                let has_stood = |run: &Run| {
                    rule.after.is_none_or(|after| {
                        run.timeline
                            .steps()
                            .iter()
                            .all(|step| step.at <= it.cause.at || step.at > it.cause.at.plus(after))
                    })
                };
                if run.as_ref().is_none_or(has_stood) && rule.action != Action::DiscardSuperseded {
                    let report = async {
                        match &run {
                            Some(run) => self.report(&run.id, None).await,
                            None => Ok(None),
                        }
                    };
                    self.candidates.fetch_add(1, Ordering::Relaxed);
                    let found = service.judge(rule, &it, Box::pin(report)).await?;
                    self.firings.extend(
                        found
                            .into_iter()
                            .map(|it| (it, run.as_ref().map(|run| run.phase))),
                    );
                }
            }
            after = through;
        }
        Ok(())
    }

    fn sum_up(mut self, next: Vec<Timestamp>) -> api::RuleTest {
        let rule = self.rule;
        self.firings.sort_by_key(|it| Reverse(it.0.due_at));
        let fired = Vec::from_iter(self.firings.iter().filter(|it| it.0.outcome.is_none()));
        let refused = self.firings.len() - fired.len();
        let failed = fired
            .iter()
            .filter(|it| rule.action.is_on_a_run() && it.1 == Some(Phase::Errored))
            .count();
        let is_too_fast = |it: &[&(Firing, _)]| matches!(it, [last, .., first] if last.0.due_at.elapsed_since(first.0.due_at) < HOUR);
        if fired
            .windows(rule.max_per_hour as usize + 1)
            .any(is_too_fast)
        {
            self.warnings.push(format!(
                "at times it would have gone over its `max_per_hour` of {}",
                rule.max_per_hour
            ));
        }
        let is_governed = !self.service.runtime.interests().policies.is_empty();
        if is_governed
            && matches!(
                rule.action,
                Action::Confirm | Action::Apply | Action::Rollout
            )
        {
            self.warnings.push("policies and freezes are not replayed; the live rule confirms nothing that they hold".to_owned());
        }
        if self.firings.is_empty() && next.is_empty() {
            self.warnings.push(match self.candidates.into_inner() {
                0 if self.rule.after.is_some() => {
                    "nothing that it is about has waited as long as its `after`".to_owned()
                }
                0 => "no stored event is of its type, in its workspaces and fit for its action"
                    .to_owned(),
                count => format!(
                    "of {} that it looked at, it chose none",
                    counted(count, "event")
                ),
            });
        }
        let mut summary = match next.first() {
            Some(time) => format!(
                "would have {} if it were {time:.0}, its next time",
                rule.action.done_to(fired.len())
            ),
            None => format!(
                "would have {} since {}",
                rule.action.done_to(fired.len()),
                self.since.strftime("%F")
            ),
        };
        if rule.action == Action::Confirm && !fired.is_empty() {
            summary += &format!(", and {failed} of them failed");
        }
        if refused > 0 {
            summary += &format!("; it would have refused {}", counted(refused, "time"));
        }
        let tested = |(firing, phase): &(Firing, Option<Phase>)| {
            let outcome = firing
                .outcome
                .clone()
                .unwrap_or_else(|| Outcome::done(format_args!("would {}", firing.intent())));
            let outcome = Some(Outcome {
                at: firing.due_at,
                dry_run: true,
                ..outcome
            });
            Some(api::TestedFiring {
                firing: api::Firing::of(&Firing {
                    outcome,
                    ..firing.clone()
                })?,
                phase: phase.map(Into::into),
            })
        };
        api::RuleTest {
            rule: rule.name.clone(),
            summary,
            fired: fired.len() as u32,
            failed: failed as u32,
            refused: refused as u32,
            firings: self
                .firings
                .iter()
                .take(MAX_LISTED)
                .filter_map(tested)
                .collect(),
            next,
            warnings: self.warnings,
        }
    }
}

fn as_of(mut run: api::Run, step: &Step) -> api::Run {
    run.decisions.retain(|it| it.at < step.at);
    api::Run {
        status: step.status.clone(),
        phase: step.phase.into(),
        is_final: step.phase.is_final(),
        needs_person: step.phase.waits_for_a_person(),
        updated_at: step.at,
        ..run
    }
}

//! Turns events and scheduled times into firings, which commit together with the rule's progress.

use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::{PROGRESS_LIFETIME, Rules, add, is_internal, judge::Candidate};
use crate::{
    api::Report,
    domain::{
        details::Commit,
        rule::{Action, Cause, Firing, MAX_DELAY, Progress, Rule, Schedule, SeenRun},
        run::Run,
        time::TimeExt,
    },
    runtime::{Error, Result},
    store::{EventFilter, Lease},
};

/// Each can hold a large report, and make a few calls to TFE.
const PAGE: usize = 16;
/// Progress that has found nothing is stored no more often. To judge an event again fires nothing twice.
const SAVE_INTERVAL: Duration = Duration::from_mins(1);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_hours(24);
/// For the difference between TFE's clock and ours.
const CLOCK_MARGIN: Duration = Duration::from_mins(1);
/// Of a workspace's queue, the runs whose commits are compared.
const MAX_QUEUED: usize = 20;

impl Rules {
    /// Returns when to look again, apart from new events.
    pub(super) async fn find_causes(
        &self,
        rule: &Rule,
        progress: &mut Progress,
        lease: &Lease,
    ) -> Result<Option<Timestamp>> {
        let before = progress.clone();
        let (firings, next) = match rule.schedule() {
            Some(schedule) => self.follow_schedule(rule, schedule, progress).await?,
            None => self.read_log(rule, progress).await?,
        };
        let age = self.runtime.now().elapsed_since(progress.saved_at);
        let is_worth_saving = age
            > if *progress == before {
                KEEP_ALIVE_INTERVAL
            } else {
                SAVE_INTERVAL
            };
        if firings.is_empty() && !is_worth_saving && progress.scheduled_to == before.scheduled_to {
            return Ok(next);
        }
        let mut work = self.runtime.begin_holding(lease).await?;
        // A reload, here or on another replica, may have removed or restarted the rule.
        let stored = work.tx.rule_progress(&rule.name, work.now).await?;
        if stored.is_none_or(|it| it.saved_at != progress.saved_at) {
            return Err(Error::LeaseLost);
        }
        for firing in firings {
            add(&mut work, rule, firing).await?;
        }
        progress.saved_at = work.now;
        work.tx
            .save_rule_progress(&rule.name, progress, work.now.plus(PROGRESS_LIFETIME))
            .await?;
        work.commit().await.map(|()| next)
    }

    async fn read_log(
        &self,
        rule: &Rule,
        progress: &mut Progress,
    ) -> Result<(Vec<Firing>, Option<Timestamp>)> {
        let mut reader = self.runtime.store.read();
        let log = reader.log_bounds().await?;
        if progress.read_to >= log.last {
            return Ok((Vec::new(), None));
        }
        let filter = EventFilter {
            types: rule.types().to_vec(),
            ..EventFilter::default()
        };
        let (events, through) = reader
            .events(
                &filter,
                progress.read_to.max(log.pruned),
                log.last,
                PAGE.into(),
            )
            .await?;
        let mut judging = Vec::new();
        for event in events {
            judging.extend(
                Candidate::of(rule, self.feed.publish(event))
                    .map(|it| self.take_up(rule, it, progress.started_at)),
            );
        }
        let firings = try_join_all(judging).await?.concat();
        progress.read_to = through;
        Ok((firings, (through < log.last).then(|| self.runtime.now())))
    }

    async fn take_up(
        &self,
        rule: &Rule,
        mut it: Candidate,
        started_at: Timestamp,
    ) -> Result<Vec<Firing>> {
        let now = self.runtime.now();
        if !rule.may_be_late()
            && now.elapsed_since(it.cause.at.plus(rule.after.unwrap_or_default())) > MAX_DELAY
        {
            return Ok(vec![Firing::too_late(rule, &it.cause, now)]);
        }
        // A sweep can bring a new event about an old move.
        if it.cause.at.plus(CLOCK_MARGIN) < started_at {
            return Ok(Vec::new());
        }
        if !rule.action.is_on_a_run() {
            it.cause.chain = self.chain_of(&it).await?;
        }
        let firings = self.judge(rule, &it, Box::pin(self.report_of(&it))).await?;
        if rule.action != Action::DiscardSuperseded || firings.iter().all(|it| it.outcome.is_some())
        {
            return Ok(firings);
        }
        match self.superseded(rule, &it).await {
            Err(error) if !self.is_worth_repeating(&error, &it) => Ok(vec![it.refusal(
                rule,
                format_args!("the runs' commits cannot be read: {error}"),
            )]),
            found => found,
        }
    }

    async fn report_of(&self, it: &Candidate) -> Result<Option<Report>> {
        let run = match &it.run {
            Some(_) if it.event.is_report() => return Ok(it.event.data_as()),
            Some(run) => self.runtime.store.read().run(&run.id).await?,
            None => None,
        };
        match run {
            Some(run) => Ok(Some(Box::pin(self.reports.routine_report(run)).await?.0)),
            None => Ok(None),
        }
    }

    /// The workspace's waiting runs that have the run of a later push behind them.
    async fn superseded(&self, rule: &Rule, it: &Candidate) -> Result<Vec<Firing>> {
        let Some(workspace) = &it.place.workspace_id else {
            return Ok(Vec::new());
        };
        let mut queue = self
            .runtime
            .store
            .read()
            .unfinished_runs_in(workspace)
            .await?;
        queue.retain(Run::is_in_queue);
        queue.sort_by_key(|run| std::cmp::Reverse(run.facts.created_at));
        let mut firings = Vec::new();
        for waiting in queue.iter().filter(|run| run.needs_person()) {
            let behind = Vec::from_iter(queue.iter().filter(|run| {
                run.status.is_pending() && run.facts.created_at >= waiting.facts.created_at
            }));
            if let Some((newer, commit)) = self.first_to_supersede(waiting, &behind).await? {
                let cause = Cause {
                    key: format!("{} superseded by {}", waiting.id, newer.id),
                    text: format!("{}, of the later commit {:.7}", newer.id, commit.sha),
                    ..it.cause.clone()
                };
                let run = SeenRun {
                    id: waiting.id.clone(),
                    status: waiting.status.clone(),
                };
                firings.push(Firing::new(rule, &cause, Some(it.place.clone()), Some(run)));
            }
        }
        Ok(firings)
    }

    pub(super) async fn first_to_supersede<'a>(
        &self,
        waiting: &Run,
        behind: &[&'a Run],
    ) -> Result<Option<(&'a Run, Commit)>> {
        if behind.is_empty() {
            return Ok(None);
        }
        let Some(old) = self.pushed_commit(waiting).await? else {
            return Ok(None);
        };
        for run in behind.iter().take(MAX_QUEUED) {
            if let Some(new) = self
                .pushed_commit(run)
                .await?
                .filter(|new| new.branch == old.branch && new.sha != old.sha)
            {
                return Ok(Some((run, new)));
            }
        }
        Ok(None)
    }

    /// Only if a push started the run. One that a person started is theirs to discard.
    async fn pushed_commit(&self, run: &Run) -> Result<Option<Commit>> {
        let mut findings = self.runtime.store.read().findings(&run.id).await?;
        if findings.origin.is_none() {
            findings = Box::pin(self.reports.read_source(&mut run.clone())).await?;
        }
        Ok(findings
            .commit
            .filter(|_| findings.origin.as_deref() == Some("vcs")))
    }

    async fn follow_schedule(
        &self,
        rule: &Rule,
        schedule: &Schedule,
        progress: &mut Progress,
    ) -> Result<(Vec<Firing>, Option<Timestamp>)> {
        let (now, mut firings) = (self.runtime.now(), Vec::new());
        let (first, earliest) = (
            schedule.after(progress.scheduled_to).next(),
            now.minus(MAX_DELAY),
        );
        if first.is_none_or(|it| it > now) {
            return Ok((firings, first));
        }
        // Of several times that have passed, only the last counts.
        match schedule
            .after(progress.scheduled_to.max(earliest))
            .take_while(|it| *it <= now)
            .last()
        {
            Some(time)
                if self
                    .runtime
                    .store
                    .read()
                    .pending_firings(&rule.name)
                    .await?
                    .count
                    > 0 =>
            {
                let why = "it has not got through the workspaces of its last time; raise `max_per_hour`, or schedule it less often";
                firings.push(Firing::new(rule, &scheduled_for(time), None, None).refused(why));
            }
            Some(time) => firings = self.scheduled_firings(rule, time).await?,
            None => firings.extend(first.map(|time| {
                Firing::new(rule, &scheduled_for(time), None, None)
                    .refused("it was missed by over an hour, as in an outage")
            })),
        }
        progress.scheduled_to = now;
        Ok((firings, schedule.after(now).next()))
    }

    /// One for each workspace, spread out at the rule's pace.
    pub(super) async fn scheduled_firings(
        &self,
        rule: &Rule,
        time: Timestamp,
    ) -> Result<Vec<Firing>> {
        let cause = scheduled_for(time);
        let places = match rule.action {
            Action::Rollout => return Ok(vec![Firing::new(rule, &cause, None, None)]),
            _ => match self.workspaces_of(rule).await {
                Err(error) if !is_internal(&error) => {
                    return Ok(vec![Firing::new(rule, &cause, None, None).refused(error)]);
                }
                found => found?,
            },
        };
        let (mut firings, mut due_at) = (Vec::new(), time);
        for place in places {
            let firing = Firing {
                planned_for: due_at,
                due_at,
                ..Firing::new(rule, &cause, Some(place.clone()), None)
            };
            let holds = match &rule.selector.condition {
                Some(condition) => self.holds(condition, (&place).into()).await,
                None => Ok(true),
            };
            match holds {
                Ok(true) => {
                    firings.push(firing);
                    due_at = due_at.plus(rule.pace());
                }
                Ok(false) => {}
                Err(error) if is_internal(&error) => return Err(error),
                Err(why) => firings.push(firing.refused(why)),
            }
        }
        Ok(firings)
    }
}

fn scheduled_for(at: Timestamp) -> Cause {
    Cause {
        key: at.to_string(),
        text: format!("its schedule, at {at:.0}"),
        at,
        chain: Vec::new(),
    }
}

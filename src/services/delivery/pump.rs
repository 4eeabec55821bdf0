//! One sink's job: take a page of the log, send what is due, record the answers.
//!
//! Only a page at a time leaves the log, so a backlog of any size costs no memory.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::Instrument;

use super::{Delivery, Sink};
use crate::{
    domain::{
        delivery::{Attempt, AttemptResult, Fate, Health, Turn, place_of},
        event::Cursor,
        names::SinkName,
    },
    runtime::{
        MAX_SLEEP, Result, Runtime,
        jobs::{Done, LEASE, while_held},
    },
    store::{self, EventFilter, Lease},
};

const PAGE: usize = 512;
/// Under load, lets events gather, so that sinks take few turns at writing from the intake.
const PAGE_DELAY: Duration = Duration::from_millis(20);

/// How long a job waits for a reload that brings its sink.
const RELOAD_TIME: Duration = Duration::from_secs(1);

struct Pump<'a> {
    runtime: &'a Runtime,
    service: &'a Arc<Delivery>,
    sink: Arc<Sink>,
    lease: Lease,
    sends: JoinSet<Result<Sent>>,
    /// The lines of the sends in flight.
    busy: HashSet<String>,
    next_page_at: Timestamp,
}

struct Sent {
    line: String,
    attempt: Attempt,
    retry_after: Option<Duration>,
    turn: Turn,
}

impl Delivery {
    /// A sink's job. It returns at shutdown or when a reload removes the sink, once the sends in flight are recorded.
    pub async fn work(self: &Arc<Self>, name: &SinkName, lease: &Lease) -> Done {
        let (runtime, mut settings) = (&*self.runtime, self.sinks.subscribe());
        let Some(sink) = self.sink_named(name) else {
            // It may be in settings that this process is about to load, or that another has.
            if timeout(RELOAD_TIME, settings.changed()).await.is_ok() {
                return Ok(Some(runtime.now()));
            }
            let is_remembered = runtime.store.read().sink(name).await?.is_some();
            return Ok(is_remembered.then(|| runtime.after(LEASE)));
        };
        let mut log = runtime.wakeups.subscribe_to_log();
        let mut steered = runtime.wakeups.subscribe(sink.subject());
        let mut pump = Pump {
            runtime,
            service: self,
            sink,
            lease: lease.clone(),
            sends: JoinSet::new(),
            busy: HashSet::new(),
            next_page_at: Timestamp::default(),
        };
        loop {
            log.reset();
            let idle = pump.launch().await?;
            let pause = idle.until.map_or(MAX_SLEEP, |time| runtime.until(time));
            tokio::select! {
                biased;
                () = runtime.stopping.cancelled() => break,
                _ = settings.changed() => match self.sink_named(name) {
                    Some(sink) => pump.sink = sink,
                    None => break,
                },
                Some(first) = pump.sends.join_next() => pump.record(first.ok().transpose()?).await?,
                () = log.woken(), if idle.wants_events => {}
                () = steered.woken() => {}
                () = sleep(pause.min(MAX_SLEEP)) => {}
            }
        }
        while let Some(first) = pump.sends.join_next().await {
            pump.record(first.ok().transpose()?).await?;
        }
        Ok(Some(runtime.now()))
    }
}

#[derive(Default)]
struct Idle {
    until: Option<Timestamp>,
    wants_events: bool,
}

impl Pump<'_> {
    async fn launch(&mut self) -> Result<Idle> {
        let (mut reader, now) = (self.runtime.store.read(), self.runtime.now());
        let Some(stored) = reader.sink(&self.sink.name).await? else {
            return Ok(Idle::default());
        };
        let (health, policy) = (&stored.health, &self.sink.policy);
        let room = health.capacity(policy).saturating_sub(self.sends.len());
        let opens_at = health.opens_at(policy);
        if room == 0 || opens_at > now {
            return Ok(Idle {
                until: Some(opens_at).filter(|_| room > 0),
                wants_events: false,
            });
        }

        let mut due = self.due(health, room, now).await?;
        // A newer event makes a better probe than one that has failed before.
        let runs_dry = health.is_down() || due.len() < room;
        let last = reader.log_bounds().await?.last;
        let is_behind = runs_dry && stored.read_to < last;
        if is_behind && self.next_page_at <= now {
            self.take_page(stored.read_to, last).await?;
            due = self.due(health, room, now).await?;
        }
        let has_room_left = due.len() < room;
        for delivery in due {
            let turn = match health.is_down() {
                false => Turn::Due,
                true if delivery.due_at > Some(now) => Turn::EarlyProbe,
                true => Turn::Probe,
            };
            self.send(delivery, turn);
        }
        let next_retry = if has_room_left {
            reader.next_retry(&self.sink.name, now).await?
        } else {
            None
        };
        let next_page = Some(self.next_page_at).filter(|_| is_behind && has_room_left);
        Ok(Idle {
            until: next_retry.into_iter().chain(next_page).min(),
            wants_events: has_room_left && !is_behind,
        })
    }

    async fn due(
        &self,
        health: &Health,
        room: usize,
        now: Timestamp,
    ) -> Result<Vec<store::Delivery>> {
        let (mut reader, name) = (self.runtime.store.read(), &self.sink.name);
        let mut due = match health.is_down() {
            true => reader.best_probe(name, now).await?,
            false => {
                reader
                    .due_deliveries(name, now, room + self.busy.len())
                    .await?
            }
        };
        // After a redrive, two events of one line can be due.
        let mut taken = self.busy.clone();
        due.retain(|delivery| taken.insert(delivery.line.clone()));
        due.truncate(room);
        Ok(due)
    }

    async fn take_page(&mut self, after: Cursor, last: Cursor) -> Result<()> {
        let mut reader = self.runtime.store.read();
        let all = EventFilter {
            with_audit: true,
            ..EventFilter::default()
        };
        let (mut events, through) = reader.events(&all, after, last, PAGE.into()).await?;
        events.retain(|event| {
            let place = place_of(&event.data);
            self.sink
                .filters_for(&event.kind, place.as_ref())
                .next()
                .is_some()
        });

        let lines = Vec::from_iter(events.iter().map(|it| (it.cursor, self.sink.line_of(it))));
        let mut work = self.runtime.begin_holding(&self.lease).await?;
        // A replay may have moved the cursor meanwhile.
        if let Some(mut stored) = work
            .tx
            .sink(&self.sink.name)
            .await?
            .filter(|it| it.read_to == after)
        {
            stored.read_to = through;
            work.tx.add_deliveries(&self.sink.name, &lines).await?;
            work.tx.save_sink(&self.sink.name, &stored).await?;
        }
        work.commit().await?;
        self.next_page_at = self.runtime.after(if through < last {
            Duration::ZERO
        } else {
            PAGE_DELAY
        });
        Ok(())
    }

    fn send(&mut self, delivery: store::Delivery, turn: Turn) {
        let (service, sink, lease) = (self.service.clone(), self.sink.clone(), self.lease.clone());
        self.busy.insert(delivery.line.clone());
        let send = async move {
            let event = service.feed.publish(delivery.event);
            // A bug in rendering one event must not stop the rest.
            let send = AssertUnwindSafe(service.deliver(&sink, &event)).catch_unwind();
            let failed = |_| AttemptResult::Undeliverable.saying("runbell failed to render it");
            let send = send.map(|sent| sent.unwrap_or_else(failed));
            let attempt = service.attempt(&sink, &event, delivery.attempts.saturating_add(1), send);
            let (attempt, retry_after) = while_held(&service.runtime, &lease, attempt).await?;
            Ok(Sent {
                line: delivery.line,
                attempt,
                retry_after,
                turn,
            })
        };
        self.sends.spawn(send.in_current_span());
    }

    /// Records every answer that has come, in one commit.
    async fn record(&mut self, first: Option<Sent>) -> Result<()> {
        let (name, policy) = (&self.sink.name, &self.sink.policy);
        let mut work = self.runtime.begin_holding(&self.lease).await?;
        let others = std::iter::from_fn(|| self.sends.try_join_next()?.ok());
        let sent: Vec<_> = first
            .map(Ok)
            .into_iter()
            .chain(others)
            .collect::<Result<_>>()?;
        let Some(mut stored) = work.tx.sink(name).await? else {
            return Ok(());
        };
        let before = (stored.health.is_down(), stored.health.paused.is_some());

        let mut done = Vec::new();
        for Sent {
            line,
            attempt,
            retry_after,
            turn,
        } in &sent
        {
            self.busy.remove(line);
            match stored.health.record(
                policy,
                attempt.clone(),
                *retry_after,
                *turn,
                self.runtime.random.value(),
            ) {
                Fate::Done => done.push(attempt.sequence),
                Fate::RetryAt(time) => work.tx.fail_delivery(name, attempt, Some(time)).await?,
                Fate::Dead => {
                    let (event, answer) = (attempt.sequence.0, &attempt.answer);
                    tracing::error!(sink = %name, event, about = %attempt.subject, %answer, "gave up on an event; see `runbell sinks dead`");
                    work.tx.fail_delivery(name, attempt, None).await?;
                }
                Fate::Kept => {}
            }
        }
        if before.0 && !stored.health.is_down() {
            // What failed while it was down need not sit out its pause.
            work.tx.hasten_deliveries(name).await?;
        }
        work.tx.remove_deliveries(name, &done).await?;
        work.tx
            .release_subjects(name, sent.iter().map(|it| it.line.as_str()))
            .await?;
        work.tx.save_sink(name, &stored).await?;
        work.commit().await?;

        let answer = stored
            .health
            .last_failure
            .as_ref()
            .map(|it| it.answer.as_str());
        match (
            before,
            (stored.health.is_down(), stored.health.paused.is_some()),
        ) {
            ((_, false), (_, true)) => {
                tracing::error!(sink = %name, answer, "a sink is gone, and has been paused")
            }
            ((false, _), (true, _)) => {
                tracing::warn!(sink = %name, answer, "a sink is down; probing it")
            }
            ((true, _), (false, _)) => tracing::info!(sink = %name, "a sink is back"),
            _ => {}
        }
        Ok(())
    }
}

//! Reporting on sinks, and steering them.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::value::to_raw_value;

use super::{Delivery, Sink};
use crate::{
    api::{self, Convert, SinkState},
    domain::{
        access::{
            Permit,
            rights::{Administer, ReadAll},
        },
        audit::{self, Entry},
        event::Cursor,
        names::SinkName,
        time::TimeExt,
    },
    runtime::{Error, Result, UnitOfWork},
    services::serving::page_size,
    store::{Reader, StoredEvent, StoredSink},
};

const MAX_DEAD_LETTERS: usize = 1000;

impl Delivery {
    pub async fn list(&self, _: &Permit<ReadAll>) -> Result<api::Sinks> {
        Ok(api::Sinks {
            sinks: self.sink_reports().await?,
        })
    }

    pub async fn sink(&self, _: &Permit<ReadAll>, name: &SinkName) -> Result<api::Sink> {
        let sink = self.find_sink(name)?;
        report(&mut self.runtime.store.read(), &sink, self.runtime.now()).await
    }

    pub async fn dead_letters(
        &self,
        _: &Permit<ReadAll>,
        name: &SinkName,
        query: api::DeadLettersQuery,
    ) -> Result<api::DeadLetterPage> {
        self.find_sink(name)?;
        let limit = page_size(query.limit, MAX_DEAD_LETTERS)?;
        let after = query.cursor.unwrap_or_default();
        let (dead, has_more) = self
            .runtime
            .store
            .scan()
            .await?
            .dead_letters(name, after, limit)
            .await?;
        Ok(api::DeadLetterPage {
            next: dead
                .last()
                .filter(|_| has_more)
                .map(|last| last.event.cursor),
            dead_letters: Vec::from_iter(dead.into_iter().map(|it| api::DeadLetter {
                event: self.feed.publish(it.event),
                attempts: it.attempts,
                dead_at: it.dead_at,
                answer: it.answer,
            })),
        })
    }

    /// Sends one event that is not in the log, whatever the filter, even to a sink that is paused.
    pub async fn test(
        &self,
        principal: &Permit<Administer>,
        name: &SinkName,
    ) -> Result<api::Attempt> {
        #[derive(serde::Serialize)]
        struct Data {
            message: String,
        }
        let sink = self.find_sink(name)?;
        let event = self.feed.publish(StoredEvent {
            cursor: Cursor(0),
            id: self.runtime.random.uuid().to_string(),
            kind: api::TEST_EVENT.to_owned(),
            subject: name.to_string(),
            time: self.runtime.now(),
            data: to_raw_value(&Data {
                message: format!("{} is testing the sink {name}.", principal.name),
            })?,
        });
        let (attempt, _) = self
            .attempt(&sink, &event, 1, sink.transport.send(&self.context, &event))
            .await;
        self.steer(principal, "test", &sink, |stored| {
            stored.health.note(&sink.policy, attempt.clone())
        })
        .await?
        .commit()
        .await?;
        Ok(attempt.into())
    }

    pub async fn pause(
        &self,
        principal: &Permit<Administer>,
        name: &SinkName,
    ) -> Result<api::Sink> {
        let sink = self.find_sink(name)?;
        let why = format!("{} paused it", principal.name);
        finish(
            self.steer(principal, "pause", &sink, |stored| {
                stored.health.paused = Some(why)
            })
            .await?,
            &sink,
        )
        .await
    }

    /// Also ends the wait for the next probe, and that of every retry.
    pub async fn resume(
        &self,
        principal: &Permit<Administer>,
        name: &SinkName,
    ) -> Result<api::Sink> {
        let sink = self.find_sink(name)?;
        let mut work = self
            .steer(principal, "resume", &sink, |stored| stored.health.resume())
            .await?;
        work.tx.hasten_deliveries(name).await?;
        finish(work, &sink).await
    }

    pub async fn redrive(
        &self,
        principal: &Permit<Administer>,
        name: &SinkName,
        letters: api::Letters,
    ) -> Result<api::Counted> {
        let sink = self.find_sink(name)?;
        let mut work = self.steer(principal, "redrive", &sink, |_| {}).await?;
        let dead_letters = work.tx.redrive(name, chosen(&letters)?).await?;
        work.commit().await?;
        Ok(api::Counted { dead_letters })
    }

    pub async fn dismiss(
        &self,
        principal: &Permit<Administer>,
        name: &SinkName,
        letters: api::Letters,
    ) -> Result<api::Counted> {
        let sink = self.find_sink(name)?;
        let mut work = self.steer(principal, "dismiss", &sink, |_| {}).await?;
        let dead_letters = work.tx.dismiss(name, chosen(&letters)?).await?;
        work.commit().await?;
        tracing::info!(sink = %name, dead_letters, "dismissed dead letters");
        Ok(api::Counted { dead_letters })
    }

    /// It only ever goes back, so that nothing is skipped.
    pub async fn replay(
        &self,
        principal: &Permit<Administer>,
        name: &SinkName,
        replay: api::Replay,
    ) -> Result<api::Sink> {
        let sink = self.find_sink(name)?;
        let asked = match (replay.after, replay.since) {
            (Some(cursor), None) => cursor,
            (None, Some(time)) => self.runtime.store.read().cursor_before(time).await?,
            _ => {
                return Err(Error::Invalid(
                    "give either `after`, a cursor, or `since`, a time".to_owned(),
                ));
            }
        };
        let mut work = self
            .steer(principal, "replay", &sink, |stored| {
                stored.read_to = stored.read_to.min(asked)
            })
            .await?;
        let bounds = work.tx.log_bounds().await?;
        if asked < bounds.pruned {
            return Err(Error::Invalid(format!(
                "retention has removed the events up to {}; replay after that, or since a time",
                bounds.pruned
            )));
        }
        if asked > bounds.last {
            return Err(Error::CursorAhead {
                asked,
                last: bounds.last,
            });
        }
        finish(work, &sink).await
    }

    pub async fn update_gauges(&self) -> Result<()> {
        self.runtime.metrics.set_sinks(&self.sink_reports().await?);
        Ok(())
    }

    async fn sink_reports(&self) -> Result<Vec<api::Sink>> {
        let (sinks, mut reports) = (self.sinks.borrow().clone(), Vec::new());
        for sink in sinks {
            reports.push(report(&mut self.runtime.store.read(), &sink, self.runtime.now()).await?);
        }
        Ok(reports)
    }

    fn find_sink(&self, name: &SinkName) -> Result<Arc<Sink>> {
        self.sink_named(name).ok_or_else(|| not_found(name))
    }

    /// Returns the transaction for the caller to add to and commit, which wakes the pump.
    async fn steer(
        &self,
        principal: &Permit<Administer>,
        verb: &str,
        sink: &Sink,
        edit: impl FnOnce(&mut StoredSink),
    ) -> Result<UnitOfWork<'_>> {
        let mut work = self.runtime.begin().await?;
        let mut stored = work
            .tx
            .sink(&sink.name)
            .await?
            .ok_or_else(|| not_found(&sink.name))?;
        edit(&mut stored);
        work.tx.save_sink(&sink.name, &stored).await?;
        work.wake(sink.subject());
        work.audit(
            Entry::new(audit::Action::SteerSink)
                .by(principal.actor())
                .on(&sink.name)
                .saying(verb),
        );
        Ok(work)
    }
}

fn not_found(name: &SinkName) -> Error {
    Error::NotFound(format!("the settings have no sink called {name}"))
}

/// Empty means all.
fn chosen(letters: &api::Letters) -> Result<&[Cursor]> {
    match letters.sequences.as_deref() {
        Some(some) if !(1..=MAX_DEAD_LETTERS).contains(&some.len()) => Err(Error::Invalid(
            format!("sequences: give 1 to {MAX_DEAD_LETTERS}, or leave it out to mean all"),
        )),
        some => Ok(some.unwrap_or_default()),
    }
}

async fn finish(mut work: UnitOfWork<'_>, sink: &Sink) -> Result<api::Sink> {
    let report = report(&mut work.tx, sink, work.now).await?;
    work.commit().await?;
    Ok(report)
}

pub async fn report(reader: &mut Reader, sink: &Sink, now: Timestamp) -> Result<api::Sink> {
    // In this order, a page that is taken meanwhile counts twice and not never.
    let last = reader.log_bounds().await?.last;
    let StoredSink { read_to, health } = reader
        .sink(&sink.name)
        .await?
        .ok_or_else(|| not_found(&sink.name))?;
    let backlog = reader.backlog(&sink.name).await?;
    let first_unread = Cursor(read_to.0 + 1);
    let oldest = backlog
        .oldest_waiting
        .map_or(first_unread, |waiting| waiting.min(first_unread));
    let age = reader
        .event_time(oldest)
        .await?
        .map(|time| now.elapsed_since(time));
    Ok(api::Sink {
        name: sink.name.clone(),
        kind: sink.kind.to_owned(),
        target: sink.target.clone(),
        state: match (&health.paused, health.is_down()) {
            (Some(_), _) => SinkState::Paused,
            (None, true) => SinkState::Down,
            (None, false) => SinkState::Active,
        },
        held_until: health.held_until(now),
        next_try_at: (backlog.next_retry.map(|time| time.max(now)))
            .max(health.held_until(now))
            .filter(|_| health.paused.is_none()),
        paused_because: health.paused,
        lag: backlog.waiting + (last.0 - read_to.0).max(0).unsigned_abs(),
        lag_seconds: age.unwrap_or_default().as_millis() as f64 / 1000.0,
        dead_letters: backlog.dead,
        delivered: health.delivered,
        cursor: read_to,
        last_failure: health.last_failure.convert(),
        attempts: health.recent.convert(),
    })
}

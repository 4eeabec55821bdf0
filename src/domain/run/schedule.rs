//! When to check a run that has gone quiet.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Miss, Run};
use crate::domain::{
    status::Phase,
    time::{TimeExt, doubled},
};

/// Jitter stretches a delay by up to this share.
const JITTER: f64 = 0.1;
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// The first and the longest silence while a run task is to tell of a speculative plan. Reads then only find one that failed.
const BETWEEN_TASKS: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(30));
/// A run's last webhook and the next run's first leave TFE together and may cross.
const CROSSING_TIME: Duration = Duration::from_secs(2);

/// Runs are read in two lanes, so that hundreds that wait for a person never hold up one at work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Lane {
    Active,
    Waiting,
}

#[derive(Debug, Clone)]
pub struct PollIntervals {
    /// Silence before the first read of a run at work.
    pub stale_after: Duration,
    pub max_interval: Duration,
    /// Silence before the first read of a run that waits for a person.
    pub waiting_stale_after: Duration,
    /// Between reads of a run that sends no webhooks, while somebody waits for it.
    pub watch_interval: Duration,
    pub stuck_after: Duration,
    /// How soon early checks are to make good a lost webhook. `None` turns them off.
    pub notice_within: Option<Duration>,
}

impl PollIntervals {
    /// How long before its deadline a run may join a list call. It exceeds the jitter, so
    /// runs that fell silent together are still read together.
    pub fn lookahead(&self, lane: Lane) -> Duration {
        match lane {
            Lane::Active => self.stale_after / 2,
            Lane::Waiting => self.waiting_stale_after / 2,
        }
    }

    /// Silence before the early check of a run that somebody waits for.
    pub fn awaited_silence(&self) -> Option<Duration> {
        self.notice_within.map(|it| it / 4)
    }

    pub(super) fn crossing_time(&self) -> Duration {
        CROSSING_TIME.min(self.stale_after)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub check_at: Option<Timestamp>,
    /// When to check the run ahead of that, if TFE's rate limits leave room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_at: Option<Timestamp>,
    /// Since when the run could have moved and has not, by our clock.
    pub quiet_since: Timestamp,
    /// Checks in a row that had the same result: no progress, or the same miss.
    pub repeats: u32,
    /// Why the last check learnt nothing.
    pub miss: Option<Miss>,
    pub stuck: bool,
    /// There is a reason to read the run other than its silence.
    pub urgent: bool,
    pub blocked: bool,
    pub overtaken: bool,
    /// TFE has accepted an action in this status, so the run is about to move.
    pub decided: bool,
    pub notifies: bool,
    /// A run task's request has come for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_tasks: bool,
    pub watched_until: Option<Timestamp>,
    /// When we concluded that TFE has deleted the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_at: Option<Timestamp>,
}

impl Schedule {
    /// Forgets the silence so far.
    pub fn restart(&mut self, now: Timestamp) {
        *self = Self {
            quiet_since: now,
            notifies: self.notifies,
            has_tasks: self.has_tasks,
            watched_until: self.watched_until,
            ..Self::default()
        };
    }

    /// Sets the deadline, unless an earlier one is set already.
    pub fn check_by(&mut self, time: Timestamp) {
        self.check_at = Some(self.check_at.map_or(time, |set| set.min(time)));
    }
}

/// Deadlines are stored to the millisecond, so they are compared to the millisecond.
pub fn has_come(deadline: Option<Timestamp>, now: Timestamp) -> bool {
    deadline.is_some_and(|time| time.as_millisecond() <= now.as_millisecond())
}

pub fn next_check(run: &Run, intervals: &PollIntervals, now: Timestamp) -> Option<Timestamp> {
    if run.is_final() || run.is_lost() {
        return None;
    }
    let (first, cap) = delays(run, intervals, now);
    let base = doubled(first, run.schedule.repeats, cap);
    // Never sooner than `first`, which is the shortest interval that the settings promise, nor later than `cap`.
    let longest = base.mul_f64(1.0 + JITTER).min(cap);
    let shortest = longest.div_f64(1.0 + JITTER).clamp(first.min(cap), longest);
    Some(now.plus(shortest + (longest - shortest).mul_f64(spread(run))))
}

/// Only a webhook that is to come can be lost, and a run in trouble is left to its back-off.
pub fn next_early_check(run: &Run, intervals: &PollIntervals, now: Timestamp) -> Option<Timestamp> {
    let schedule = &run.schedule;
    let is_in_trouble = schedule.miss.is_some() || schedule.stuck;
    if run.is_final() || !run.notifies() || is_in_trouble {
        return None;
    }
    let silence = match run.is_awaited(now) {
        true => intervals.awaited_silence()?,
        false if run.needs_person() => return None,
        // The rest is for the call and its commit.
        false => intervals.notice_within?.mul_f64(0.95),
    };
    Some(now.plus(silence))
}

/// The first delay and the longest.
fn delays(run: &Run, intervals: &PollIntervals, now: Timestamp) -> (Duration, Duration) {
    let schedule = &run.schedule;
    let at_work = (
        intervals.stale_after,
        intervals.max_interval.max(intervals.stale_after),
    );
    let waiting = (
        intervals.waiting_stale_after,
        intervals.waiting_stale_after * 6,
    );
    let watched = intervals.watch_interval.min(intervals.stale_after);
    let is_watched = !run.notifies() && run.is_watched_after(now);
    let is_plan_only = run.is_speculative();
    // An operation waits for its run, though more patiently than a person does.
    let is_awaited = !run.notifies() && run.operation().is_some();
    let waits = run.needs_person();
    let awaits_task = schedule.has_tasks && matches!(run.phase, Phase::Queued | Phase::Planning);

    match schedule.miss {
        Some(Miss::NotFound) => (at_work.0, waiting.1.max(at_work.1)),
        Some(Miss::Failed) if is_watched => (watched, watched * 5),
        Some(Miss::Failed) if !waits => (FIRST_RETRY.min(at_work.0), at_work.1),
        _ if is_watched && waits => (watched, watched * 5),
        _ if is_watched => (watched, watched),
        _ if waits => waiting,
        _ if is_plan_only && awaits_task => (
            BETWEEN_TASKS.0.min(at_work.0),
            BETWEEN_TASKS.1.min(at_work.1),
        ),
        _ if is_plan_only || is_awaited => (watched, at_work.1),
        _ => at_work,
    }
}

/// A number in `0..=1` that differs between runs and checks, without a source of randomness.
fn spread(run: &Run) -> f64 {
    let mut hasher = DefaultHasher::new();
    (&run.id, run.version, run.schedule.repeats).hash(&mut hasher);
    f64::from(hasher.finish() as u16) / f64::from(u16::MAX)
}

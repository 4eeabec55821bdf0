//! Wake-ups after a commit. Whoever is woken reads the database to learn what happened.
//!
//! Subscribe before reading: a commit that lands between the read and the wait is then not missed.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::watch;

use crate::{domain::time::TimeExt, store::JobKind};

/// The longest sleep of a background task. It finds the leases that a dead process left.
pub const BACKSTOP: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Signals {
    /// The event log grew.
    pub log: watch::Sender<()>,
    pub subjects: Subjects,
    pub active_runs: Alarm,
    pub resting_runs: Alarm,
    pub scans: Alarm,
    actions: Alarm,
    operations: Alarm,
    rollouts: Alarm,
    sinks: Alarm,
    chores: Alarm,
}

impl Signals {
    pub fn wake(&self, log_grew: bool, subjects: &[String]) {
        subjects
            .iter()
            .for_each(|subject| self.subjects.wake(subject));
        if log_grew {
            self.log.send_replace(());
        }
    }

    pub fn wake_everybody(&self) {
        self.subjects
            .lock()
            .values()
            .for_each(|sender| sender.send_replace(()));
        self.log.send_replace(());
    }

    pub fn jobs(&self, kind: JobKind) -> &Alarm {
        match kind {
            JobKind::Actions => &self.actions,
            JobKind::Operation => &self.operations,
            JobKind::Rollout => &self.rollouts,
            JobKind::Sink => &self.sinks,
            JobKind::Chore => &self.chores,
        }
    }

    pub fn runs(&self, resting: bool) -> &Alarm {
        if resting {
            &self.resting_runs
        } else {
            &self.active_runs
        }
    }
}

/// Wakes one task at the soonest time that anybody has set.
#[derive(Default)]
pub struct Alarm(watch::Sender<Option<Timestamp>>);

impl Alarm {
    pub fn set(&self, time: Timestamp) {
        self.0.send_if_modified(|set| {
            let is_sooner = set.is_none_or(|set| time < set);
            if is_sooner {
                *set = Some(time);
            }
            is_sooner
        });
    }

    /// Waits for the time set, and clears it.
    pub async fn rung(&self) {
        self.set(Timestamp::now().plus(BACKSTOP));
        let mut set = self.0.subscribe();
        loop {
            let time = set.borrow_and_update().unwrap_or_default();
            // The bound is for a clock that has been put back.
            let left = time.elapsed_since(Timestamp::now()).min(BACKSTOP);
            if tokio::time::timeout(left, set.changed()).await.is_err() {
                self.0.send_replace(None);
                return;
            }
        }
    }
}

/// Wakes only those who wait for an event's subject, however many others are waiting.
#[derive(Default)]
pub struct Subjects(Mutex<HashMap<String, watch::Sender<()>>>);

pub struct Subscription<'a> {
    subjects: &'a Subjects,
    subject: String,
    receiver: Option<watch::Receiver<()>>,
}

impl Subjects {
    pub fn subscribe(&self, subject: &str) -> Subscription<'_> {
        let receiver = self
            .lock()
            .entry(subject.to_owned())
            .or_default()
            .subscribe();
        Subscription {
            subjects: self,
            subject: subject.to_owned(),
            receiver: Some(receiver),
        }
    }

    fn wake(&self, subject: &str) {
        if let Some(sender) = self.lock().get(subject) {
            sender.send_replace(());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Subscription<'_> {
    pub async fn woken(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            // The sender lives for as long as any subscription does.
            let _ = receiver.changed().await;
        }
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut subjects = self.subjects.lock();
        self.receiver = None;
        if subjects
            .get(&self.subject)
            .is_some_and(watch::Sender::is_closed)
        {
            subjects.remove(&self.subject);
        }
    }
}

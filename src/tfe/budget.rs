//! Keeps our calls within a share of one of TFE's rate limits.
//!
//! It is a sliding window, so the limit holds however TFE cuts its own windows. Lower priorities
//! may fill only part of it: the rest is free at once for a person, whatever the backlog.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, sleep_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Somebody is waiting for the answer.
    Person,
    /// A check on a run at work.
    Active,
    /// Anything that can wait.
    Idle,
}

/// Where several processes count their calls together.
pub trait Ledger: Send + Sync {
    /// The error is how long to wait before asking again.
    fn try_spend(
        &self,
        name: &'static str,
        ceiling: usize,
        window: Duration,
    ) -> BoxFuture<'_, Result<(), Duration>>;

    fn pause(&self, name: &'static str, duration: Duration) -> BoxFuture<'_, ()>;
}

pub struct Budget {
    /// With the budget's name there.
    pub shared: Option<(Arc<dyn Ledger>, &'static str)>,
    window: Duration,
    person: Lane,
    active: Lane,
    idle: Lane,
    spent: Mutex<Spent>,
}

struct Lane {
    /// Calls in the window at which this priority stops.
    ceiling: usize,
    /// Makes callers of one priority go in order of arrival.
    turn: tokio::sync::Mutex<()>,
}

struct Spent {
    calls: VecDeque<Instant>,
    paused_until: Instant,
}

impl Budget {
    pub fn new(calls: usize, window: Duration) -> Self {
        let lane = |percent| Lane {
            ceiling: (calls.saturating_mul(percent) / 100).max(1),
            turn: tokio::sync::Mutex::default(),
        };
        Self {
            shared: None,
            window,
            person: lane(100),
            active: lane(80),
            idle: lane(50),
            spent: Mutex::new(Spent {
                calls: VecDeque::new(),
                paused_until: Instant::now(),
            }),
        }
    }

    /// Waits until one call may be made.
    pub async fn spend(&self, priority: Priority) {
        let lane = match priority {
            Priority::Person => &self.person,
            Priority::Active => &self.active,
            Priority::Idle => &self.idle,
        };
        let _turn = lane.turn.lock().await;
        while let Err(time) = self.try_spend(lane.ceiling) {
            sleep_until(time).await;
        }
        while let Some((ledger, name)) = &self.shared
            && let Err(pause) = ledger.try_spend(name, lane.ceiling, self.window).await
        {
            sleep(pause).await;
        }
    }

    /// Stops all calls for as long as a 429 asked.
    pub async fn pause(&self, duration: Duration) {
        {
            let mut spent = self.spent();
            spent.paused_until = spent.paused_until.max(Instant::now() + duration);
        }
        if let Some((ledger, name)) = &self.shared {
            ledger.pause(name, duration).await;
        }
    }

    fn try_spend(&self, ceiling: usize) -> Result<(), Instant> {
        let (mut spent, now) = (self.spent(), Instant::now());
        while spent
            .calls
            .pop_front_if(|call| *call + self.window <= now)
            .is_some()
        {}

        let in_the_way = spent.calls.iter().rev().nth(ceiling - 1);
        let free_at = in_the_way
            .map_or(now, |call| *call + self.window)
            .max(spent.paused_until);
        if free_at > now {
            return Err(free_at);
        }
        spent.calls.push_back(now);
        Ok(())
    }

    fn spent(&self) -> MutexGuard<'_, Spent> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn no_window_holds_more_than_the_budget() {
        let budget = Budget::new(15, SECOND);
        let mut calls = Vec::new();
        for _ in 0..100 {
            budget.spend(Priority::Person).await;
            calls.push(Instant::now());
        }
        assert!(
            calls
                .windows(16)
                .all(|calls| calls[15] - calls[0] >= SECOND)
        );
        assert_eq!(calls[99] - calls[0], SECOND * 6);
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_delays_nothing_above_it() {
        let budget = Arc::new(Budget::new(15, SECOND));
        for (backlog, above) in [
            (Priority::Idle, Priority::Active),
            (Priority::Active, Priority::Person),
        ] {
            for _ in 0..300 {
                let budget = budget.clone();
                tokio::spawn(async move { budget.spend(backlog).await });
            }
            tokio::time::sleep(SECOND * 5 / 2).await;
            let asked = Instant::now();
            budget.spend(above).await;
            assert_eq!(asked.elapsed(), Duration::ZERO);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_holds_everybody_for_just_that_long() {
        let budget = Budget::new(15, SECOND);
        let paused = Instant::now();
        budget.pause(Duration::from_millis(43)).await;
        budget.spend(Priority::Person).await;
        assert_eq!(paused.elapsed(), Duration::from_millis(43));
    }
}

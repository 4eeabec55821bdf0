//! Waves, and what else holds a whole rollout back.
//!
//! No step of a wave starts before every step of the earlier waves has ended.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Head, Rollout, Step, StepState};
use crate::domain::time::TimeExt;

/// Stored as JSON with the head: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waves {
    pub count: u32,
    between: Between,
    /// The latest wave whose steps may start.
    open: u32,
    /// Once the open waves have ended: the next wave, and since when it has been next.
    next: Option<(u32, Timestamp)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Between {
    Pause(Duration),
    Approval,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub by: String,
    pub comment: Option<String>,
}

/// Why no further step starts.
#[derive(Debug, Clone, PartialEq)]
pub enum Hold {
    Paused(Pause),
    Approval { wave: u32 },
    Interval { wave: u32, until: Timestamp },
}

impl Waves {
    /// Numbers the steps, in their order. Whatever is left after the last size is one more wave.
    pub fn divide(steps: &mut [Step], sizes: &[usize], between: Between) -> Self {
        let mut sizes = sizes.iter().copied();
        let (mut wave, mut room) = (1, sizes.next().unwrap_or(usize::MAX));
        for step in steps {
            // A step that is left out must not take the canary's place.
            if !step.progress.is_left_out {
                if room == 0 {
                    (wave, room) = (wave + 1, sizes.next().unwrap_or(usize::MAX));
                }
                room = room.saturating_sub(1);
            }
            step.wave = wave;
        }
        Self {
            count: wave,
            between,
            open: 1,
            next: None,
        }
    }

    pub(super) fn admits(&self, step: &Step) -> bool {
        step.wave <= self.open
    }

    fn open_next(&mut self) {
        self.open = self.next.take().map_or(self.open, |(wave, _)| wave);
    }
}

impl Head {
    pub fn hold(&self) -> Option<Hold> {
        if self.state.is_final() || self.cancellation.is_some() {
            return None;
        }
        self.pause.clone().map(Hold::Paused).or_else(|| {
            let waves = self.waves.as_ref()?;
            let (wave, since) = waves.next?;
            Some(match waves.between {
                Between::Approval => Hold::Approval { wave },
                Between::Pause(pause) => Hold::Interval {
                    wave,
                    until: since.plus(pause),
                },
            })
        })
    }

    /// Lifts only what [`Self::hold`] gives, so that ending a pause approves no wave.
    pub fn lift_hold(&mut self) {
        if self.pause.take().is_none() {
            self.waves.iter_mut().for_each(Waves::open_next);
        }
    }
}

impl Rollout {
    /// Steps that are repeated keep to their waves, and to the approvals between those.
    pub(super) fn rewind_waves(&mut self) {
        let pending = self
            .steps
            .iter()
            .filter(|it| it.progress.state == StepState::Pending);
        if let Some(waves) = &mut self.head.waves {
            waves.open = pending.map(|it| it.wave).fold(waves.open, u32::min);
            waves.next = None;
        }
    }

    /// Notes when the open waves have ended, and opens the next once its pause is over.
    pub(super) fn advance_waves(&mut self, now: Timestamp) {
        let Some(waves) = &mut self.head.waves else {
            return;
        };
        let unfinished = self.steps.iter().filter(|step| {
            step.progress.state == StepState::Pending || step.progress.state.is_in_flight()
        });
        let wave = unfinished.map(|step| step.wave).min();
        let since = waves.next.map_or(now, |(_, since)| since);
        waves.next = wave.filter(|it| *it > waves.open).map(|it| (it, since));
        if matches!(waves.between, Between::Pause(pause) if since.plus(pause) <= now) {
            waves.open_next();
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(Pause { by, comment: None }) => write!(f, "{by} paused the rollout"),
            Self::Paused(Pause {
                by,
                comment: Some(comment),
            }) => write!(f, "{by} paused the rollout: {comment}"),
            Self::Approval { wave } => write!(f, "wave {wave} waits for an approval"),
            Self::Interval { wave, until } => write!(f, "wave {wave} starts at {until:.0}"),
        }
    }
}

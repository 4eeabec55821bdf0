//! The fleet at a glance: which runs need attention, and the spans of time that charts cover.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{operation::Marker, run::Run, text::cut, time::TimeExt};

/// Of a run that has not ended. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attention {
    AtWork = 0,
    Person = 1,
    Stuck = 2,
}

impl Run {
    pub fn attention(&self) -> Option<Attention> {
        match self {
            _ if self.is_final() || self.is_lost() => None,
            _ if self.needs_person() => Some(Attention::Person),
            _ if self.is_stuck() => Some(Attention::Stuck),
            _ => Some(Attention::AtWork),
        }
    }

    /// What a search looks through, in lower case.
    pub fn words(&self) -> String {
        let author = self.author().unwrap_or_default();
        let message = Marker::strip(self.facts.message.as_deref().unwrap_or_default());
        // PostgreSQL stores no NUL.
        cut(&format!("{} {author} {message}", self.workspace), 300)
            .to_lowercase()
            .replace('\0', " ")
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Window {
    #[serde(rename = "1h")]
    #[strum(to_string = "1h")]
    Hour,
    #[default]
    #[serde(rename = "24h")]
    #[strum(to_string = "24h")]
    Day,
    #[serde(rename = "30d")]
    #[strum(to_string = "30d")]
    Month,
}

impl Window {
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    /// How many bars it has, and how long each is.
    fn bars(self) -> (u32, Duration) {
        match self {
            Self::Hour => (60, Duration::from_mins(1)),
            Self::Day => (24, Duration::from_hours(1)),
            Self::Month => (30, Duration::from_hours(24)),
        }
    }

    /// Of one bar, in milliseconds.
    pub fn width(self) -> i64 {
        self.bars().1.as_millis() as i64
    }

    /// When the bar that holds `time` begins.
    pub fn bar_of(self, time: Timestamp) -> Timestamp {
        let into = time.as_millisecond().rem_euclid(self.width());
        Timestamp::from_millisecond(time.as_millisecond() - into).unwrap_or(time)
    }

    /// When each bar begins. The last holds `now`.
    pub fn beginnings(self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let (count, length) = self.bars();
        (0..count)
            .rev()
            .map(move |back| self.bar_of(now).minus(length * back))
    }

    pub fn start(self, now: Timestamp) -> Timestamp {
        self.beginnings(now).next().unwrap_or(now)
    }
}

/// A count of each of `N` things, for each bar of a window.
pub type Series<const N: usize> = Vec<(Timestamp, [u64; N])>;

//! TFE's clock, as the `Date` of its answers shows it. Its times are compared with this, not with ours.

use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use reqwest::header::{DATE, HeaderMap};

/// `Date` has whole seconds, and an answer takes time to come. Less than this is taken for no difference.
const NOISE: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub struct Clock(Mutex<Option<SignedDuration>>);

impl Clock {
    pub(super) fn note(&self, headers: &HeaderMap) {
        let date = headers.get(DATE).and_then(|it| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(it.as_bytes())
                .ok()
        });
        if let Some(date) = date {
            let skew = date.duration_since(Timestamp::now());
            let skew = if skew.abs() < NOISE {
                SignedDuration::ZERO
            } else {
                skew
            };
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(skew);
        }
    }

    /// How far it is ahead of ours. `None` until an answer has told.
    pub fn skew(&self) -> Option<SignedDuration> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What it showed when ours showed `time`, or up to a second or two less.
    pub fn theirs(&self, time: Timestamp) -> Timestamp {
        time.checked_add(self.skew().unwrap_or_default())
            .unwrap_or(time)
    }

    pub fn ours(&self, time: Timestamp) -> Timestamp {
        time.checked_sub(self.skew().unwrap_or_default())
            .unwrap_or(time)
    }
}

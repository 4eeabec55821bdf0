//! Sinks: how each is doing, and the requests that steer one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Cursor, Event, SinkName, mirror::mirror};
use crate::domain::delivery;

pub const TEST_EVENT: &str = "runbell.test";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Sink {
    pub name: SinkName,
    pub kind: String,
    /// The host alone, since the rest of a URL can be a secret.
    pub target: String,
    pub state: SinkState,
    pub paused_because: Option<String>,
    /// It has asked for quiet until then, or is down and gets its next probe then.
    pub held_until: Option<Timestamp>,
    /// When an event that has failed is sent again. Null while the sink is paused.
    #[serde(default)]
    pub next_try_at: Option<Timestamp>,
    /// Events still to deliver. Those that the sink has yet to read count, even if its filter will drop them.
    pub lag: u64,
    /// The age of the oldest of them.
    pub lag_seconds: f64,
    pub dead_letters: u64,
    pub delivered: u64,
    /// How far it has read the log.
    pub cursor: Cursor,
    pub last_failure: Option<Attempt>,
    /// The last 20, newest first.
    pub attempts: Vec<Attempt>,
}

impl Sink {
    /// The latest attempt, unless it delivered. A test that passes says nothing about real events.
    pub fn failure(&self) -> Option<&Attempt> {
        let of_an_event = self.attempts.iter().find(|it| it.kind != TEST_EVENT);
        let mut latest = self.attempts.first().into_iter().chain(of_an_event);
        latest.find(|it| it.result != AttemptResult::Delivered)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SinkState {
    Active,
    /// It gets only probes until one succeeds.
    Down,
    Paused,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Sinks {
    pub sinks: Vec<Sink>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    pub event: Event,
    pub attempts: u32,
    pub dead_at: Option<Timestamp>,
    /// To the last attempt.
    pub answer: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeadLettersQuery {
    /// 100 by default; more than 1000 counts as 1000.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<Cursor>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetterPage {
    /// Oldest first.
    pub dead_letters: Vec<DeadLetter>,
    /// Null on the last page.
    pub next: Option<Cursor>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Letters {
    /// The events' sequences. Left out, it means every dead letter.
    #[schema(max_items = 1000)]
    pub sequences: Option<Vec<Cursor>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Counted {
    pub dead_letters: usize,
}

/// Give one of the two.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// Send the events after this cursor.
    pub after: Option<Cursor>,
    /// Send the events that are kept from this time on.
    pub since: Option<Timestamp>,
}

mirror! {
    struct Attempt = delivery::Attempt {
        at: Timestamp,
        /// The event's.
        sequence: Cursor,
        #[serde(rename = "type")]
        kind: String,
        subject: String,
        /// From 1.
        number: u32,
        result: AttemptResult,
        answer: String,
        milliseconds: u64,
    }
}

mirror! {
    enum AttemptResult = delivery::AttemptResult {
        Delivered,
        /// There was nothing to send.
        Skipped,
        /// Nothing was sent, for want of an answer from TFE.
        Deferred,
        /// It was sent without what TFE did not give, and will be sent again.
        Partial,
        /// The sink answered, and did not take this event.
        Rejected,
        /// The sink did not answer, or is not taking any event.
        Unavailable,
        /// The sink wants fewer requests.
        Throttled,
        /// The sink wants no more events.
        Gone,
        /// No retry can help.
        Undeliverable,
    }
}

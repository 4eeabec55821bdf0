//! The total order that makes the arrival order of webhooks irrelevant.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::status::{Phase, Status, Statuses};

/// Where one webhook or read places a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub status: Status,
    pub phase: Phase,
    pub is_final: bool,
    pub at: Timestamp,
}

impl Position {
    pub fn is_past(&self, other: &Position, statuses: &Statuses) -> bool {
        self.key(statuses) > other.key(statuses)
    }

    /// Time outranks stage because statuses recur after an override. It counts in whole
    /// seconds because webhooks carry no more, while reads do.
    fn key(&self, statuses: &Statuses) -> (bool, i64, usize, &Status, bool) {
        (
            self.is_final,
            self.at.as_second(),
            statuses.stage(&self.status),
            &self.status,
            self.phase.waits_for_a_person(),
        )
    }
}

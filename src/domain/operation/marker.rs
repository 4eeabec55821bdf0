//! The mark in a run's message by which a run is found again. TFE has no idempotency key.

use std::fmt;

use crate::domain::names::OperationId;

const OPENING: &str = "[runbell ";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    pub operation: OperationId,
    /// Secret until the run exists, so that nobody can plant a run for the operation to confirm.
    pub nonce: String,
}

impl Marker {
    /// The message as its author wrote it.
    pub fn strip(message: &str) -> &str {
        message
            .rsplit_once(" [runbell op-")
            .map_or(message, |(own, _)| own)
    }

    /// The last one counts: a caller's own message can quote another.
    pub fn find(message: &str) -> Option<Self> {
        let (_, rest) = message.rsplit_once(OPENING)?;
        let (operation, nonce) = rest.split_once(']')?.0.split_once(' ')?;
        Some(Self {
            operation: operation.parse().ok()?,
            nonce: nonce.to_owned(),
        })
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{OPENING}{} {}]", self.operation, self.nonce)
    }
}

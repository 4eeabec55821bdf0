//! TFE's reason for sending a notification.

use super::names::{checked_string, is_word};

checked_string!(
    /// A notification's trigger, kept as TFE wrote it.
    Trigger, "a notification trigger", is_word
);

impl Trigger {
    /// Whether the run has stopped for a person. Nothing else about a run is taken from the
    /// trigger: `run:errored`, for one, also announces discards and cancels.
    pub fn asks_for_a_person(&self) -> bool {
        matches!(
            self.as_str(),
            "run:needs_attention" | "run:pending_apply_approval"
        )
    }

    /// Whether the run may have stopped for a person, and no other webhook may say so.
    pub fn may_be_a_stop(&self) -> bool {
        matches!(self.as_str(), "run:cost_estimated" | "run:policies_checked")
    }

    pub fn is_known_for_runs(&self) -> bool {
        self.asks_for_a_person()
            || self.may_be_a_stop()
            || matches!(
                self.as_str(),
                "run:created"
                    | "run:planning"
                    | "run:applying"
                    | "run:completed"
                    | "run:errored"
                    | "run:policy_override_required"
                    | "run:run_errored"
                    | "run:run_canceled"
                    | "run:policy_soft_failed"
            )
    }
}

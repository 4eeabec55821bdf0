//! The statuses of a run.

use std::fmt;

/// In stage order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Pending,
    Fetching,
    FetchingCompleted,
    PrePlanRunning,
    PrePlanAwaitingDecision,
    PrePlanCompleted,
    Queuing,
    PlanQueued,
    Planning,
    Planned,
    TfPolicyOverride,
    TfPolicyChecked,
    PostPlanRunning,
    PostPlanAwaitingDecision,
    PostPlanCompleted,
    CostEstimating,
    CostEstimated,
    PolicyChecking,
    PolicyOverride,
    PolicyChecked,
    PlannedAndSaved,
    Confirmed,
    PreApplyRunning,
    PreApplyAwaitingDecision,
    PreApplyCompleted,
    QueuingApply,
    ApplyQueued,
    Applying,
    PostApplyRunning,
    PostApplyCompleted,
    Applied,
    PlannedAndFinished,
    PolicySoftFailed,
    Errored,
    Discarded,
    Canceled,
    ForceCanceled,
    /// One that TFE does not have.
    Invented(&'static str),
}

impl Status {
    /// As TFE writes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invented(name) => name,
            known => known.into(),
        }
    }

    pub(in crate::sim) fn is_awaiting_decision(self) -> bool {
        matches!(
            self,
            Self::PrePlanAwaitingDecision
                | Self::PostPlanAwaitingDecision
                | Self::PreApplyAwaitingDecision
        )
    }

    /// Its key in `status-timestamps`, if it has one.
    pub(in crate::sim) fn timestamp_key(self) -> Option<String> {
        match self {
            Self::Pending => Some("plan-queueable-at".into()),
            Self::FetchingCompleted => Some("fetched-at".into()),
            Self::PolicyChecking | Self::PolicyOverride => None,
            status if status.is_awaiting_decision() => None,
            status => Some(format!("{}-at", status.as_str().replace('_', "-"))),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl serde::Serialize for Status {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

//! What an operation is asked to do.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::domain::{
    access::Scope, names::ConfigurationId, plan::Guards, time::Span, trace::TraceParent,
    vcs::CommitRef,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    #[default]
    Apply,
    Destroy,
    /// Speculative, unless the plan is saved.
    Plan,
    /// Updates the state alone.
    Refresh,
}

impl Kind {
    /// Whether it waits for the workspace's earlier applies and destroys.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Apply | Self::Destroy)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confirm {
    #[default]
    Manual,
    Auto,
}

/// What the workspace must have before the run is created. Sets go by name or id.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Require {
    pub variable_sets: Vec<String>,
    pub policy_sets: Vec<String>,
    /// The workspace's own, or inherited.
    pub variables: Vec<String>,
    /// An uploaded configuration. By default, whenever anything else is required.
    pub configuration: Option<bool>,
    /// How long to hold the run; 10m by default.
    pub timeout: Option<Span>,
}

impl Require {
    pub fn needs_configuration(&self) -> bool {
        self.configuration.unwrap_or(self.names_anything())
    }

    pub fn is_empty(&self) -> bool {
        !self.names_anything() && !self.needs_configuration()
    }

    pub fn time_limit(&self) -> Duration {
        self.timeout.map_or(Duration::from_mins(10), |span| span.0)
    }

    fn names_anything(&self) -> bool {
        [&self.variable_sets, &self.policy_sets, &self.variables]
            .iter()
            .any(|names| !names.is_empty())
    }
}

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub kind: Kind,
    pub confirm: Confirm,
    pub guards: Guards,
    pub revision: Option<String>,
    pub reapply: bool,
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    pub targets: Vec<String>,
    pub replace: Vec<String>,
    /// They may be secret, so they are never shown, and are erased when the operation ends.
    pub variables: BTreeMap<String, serde_json::Value>,
    pub save_plan: bool,
    /// Only for a speculative plan.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refresh_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_parent: Option<TraceParent>,
    pub configuration: Option<ConfigurationId>,
    /// Of the archive, if runbell uploaded `configuration`.
    pub configuration_digest: Option<String>,
    /// The workspace's, if `configuration` is an upload that did not come from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypassed_repository: Option<String>,
    /// What its starter says that `configuration` was packed from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitRef>,
    pub allow_missing_configuration: bool,
    pub require: Require,
    pub retries: u32,
    pub retry_delay: Duration,
    pub retry_max_delay: Duration,
    pub deadline: Option<Duration>,
}

impl Spec {
    /// What it takes to start the operation, or to join it.
    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        let runs_own_code = self.configuration.is_some() || self.has_variables();
        [
            (Scope::Plan, self.is_plan_only()),
            (Scope::Operate, !self.is_plan_only()),
            (Scope::Approve, self.confirms_itself()),
            (Scope::Destroy, self.kind == Kind::Destroy),
            (Scope::Configure, runs_own_code),
        ]
        .into_iter()
        .filter_map(|(scope, is_needed)| is_needed.then_some(scope))
    }

    pub fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    pub fn confirms_itself(&self) -> bool {
        self.confirm == Confirm::Auto && self.kind != Kind::Plan
    }

    pub fn is_plan_only(&self) -> bool {
        self.kind == Kind::Plan && !self.save_plan
    }

    /// The first option in which two requests differ. The message and the reference are none: they change no outcome.
    pub fn differs_from(&self, other: &Self) -> Option<&'static str> {
        let is_same_upload = self.configuration_digest.is_some()
            && self.configuration_digest == other.configuration_digest;
        let retrying = |it: &Self| (it.retries, it.retry_delay, it.retry_max_delay);
        [
            ("confirm", self.confirm == other.confirm),
            ("guards", self.guards == other.guards),
            ("targets", self.targets == other.targets),
            ("replace", self.replace == other.replace),
            ("variables", self.variables == other.variables),
            ("save_plan", self.save_plan == other.save_plan),
            (
                "configuration_version",
                is_same_upload || self.configuration == other.configuration,
            ),
            ("require", self.require == other.require),
            ("retries", retrying(self) == retrying(other)),
            ("deadline", self.deadline == other.deadline),
        ]
        .into_iter()
        .find_map(|(option, is_same)| (!is_same).then_some(option))
    }
}

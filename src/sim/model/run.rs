//! One run: where it is in its script, and what has happened to it.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::Instant;

use super::script::{Gate, Step};
use super::{Action, Rng, RunId, Status, TaskResult, VersionId, WorkspaceId};
use crate::sim::RunSpec;

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub workspace_id: WorkspaceId,
    pub organization: String,
    pub workspace_name: String,
    pub version: VersionId,
    /// Its script, with the request's attributes and the workspace's defaults filled in.
    pub spec: RunSpec,
    /// What `POST /runs` was sent; `None` for a run started any other way.
    pub attributes: Option<RunAttributes>,
    pub created_at: Timestamp,
    /// Every status so far, the current one last.
    pub history: Vec<Transition>,
    /// Every action that TFE accepted and every comment, oldest first.
    pub events: Vec<RunEvent>,
    pub force_cancel_available_at: Option<Timestamp>,
    /// Of the run tasks that were installed through the API when it was created.
    pub task_results: Vec<TaskResult>,

    pub(in crate::sim) source: &'static str,
    pub(super) step: Step,
    pub(super) ahead: VecDeque<Step>,
    /// The end of the step's dwell, or when the accepted action takes effect.
    pub(super) not_before: Instant,
    /// Accepted, and not yet in effect.
    pub(super) accepted: Option<Action>,
    /// Each run draws its own faults, so they do not depend on how runs interleave.
    pub(super) rng: Rng,
}

/// What starts a run.
pub enum Origin {
    Ui,
    /// A commit or an upload.
    Configuration,
    Api(Box<RunAttributes>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    pub status: Status,
    pub at: Timestamp,
}

/// An action, a comment, or an action with a comment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunEvent {
    pub action: Option<Action>,
    pub actor: String,
    pub comment: Option<String>,
    pub at: Timestamp,
}

/// The attributes of `POST /runs`, with `None` for those left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RunAttributes {
    pub message: Option<String>,
    pub auto_apply: Option<bool>,
    pub plan_only: Option<bool>,
    pub save_plan: Option<bool>,
    pub is_destroy: Option<bool>,
    pub refresh: Option<bool>,
    pub refresh_only: Option<bool>,
    pub allow_empty_apply: Option<bool>,
    pub allow_config_generation: Option<bool>,
    pub debugging_mode: Option<bool>,
    pub terraform_version: Option<String>,
    pub target_addrs: Option<Vec<String>>,
    pub replace_addrs: Option<Vec<String>>,
    pub variables: Option<Vec<RunVariable>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
pub struct RunVariable {
    pub key: String,
    /// An HCL literal, as it was sent.
    pub value: String,
}

impl Run {
    /// `organization/name`.
    pub fn workspace(&self) -> String {
        format!("{}/{}", self.organization, self.workspace_name)
    }

    pub fn message(&self) -> &str {
        &self.spec.message
    }

    pub fn status(&self) -> Status {
        self.step.status
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.history.iter().map(|step| step.status).collect()
    }

    /// When it first had `status`.
    pub fn entered(&self, status: Status) -> Option<Timestamp> {
        let first = self.history.iter().find(|step| step.status == status);
        first.map(|step| step.at)
    }

    pub fn reached(&self, status: Status) -> bool {
        self.entered(status).is_some()
    }

    pub fn is_final(&self) -> bool {
        self.step.gate == Gate::End
    }

    pub fn is_confirmable(&self) -> bool {
        self.step.gate == Gate::Confirmation
    }

    pub fn is_overridable(&self) -> bool {
        self.step.gate == Gate::Override
    }

    /// False until the plan is done.
    pub fn has_changes(&self) -> bool {
        self.reached(Status::Planned) && self.spec.has_changes()
    }

    pub fn updated_at(&self) -> Timestamp {
        self.history.last().map_or(self.created_at, |step| step.at)
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.is_final().then(|| self.updated_at())
    }

    pub fn comments(&self) -> Vec<&str> {
        let events = self.events.iter();
        events
            .filter_map(|event| event.comment.as_deref())
            .collect()
    }

    /// The latest time that TFE accepted `action`.
    pub fn event(&self, action: Action) -> Option<&RunEvent> {
        self.events.iter().rfind(|e| e.action == Some(action))
    }
}

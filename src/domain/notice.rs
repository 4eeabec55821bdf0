//! Notifications about a workspace rather than a run: drift, auto-destroy, change requests.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    names::{RunId, Workspace, WorkspaceId},
    status::Status,
    trigger::Trigger,
};

/// The triggers of the notices that runbell makes itself.
pub const RULE_DRIFTED: &str = "rule:drifted";
pub const RULE_DRIFT_CLEARED: &str = "rule:drift_cleared";

#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub workspace: Workspace,
    pub workspace_id: Option<WorkspaceId>,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    pub trigger: Trigger,
    pub message: Option<String>,
    pub assessment: Option<Assessment>,
    pub auto_destroy: Option<AutoDestroy>,
    pub change_request: Option<ChangeRequest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum NoticeKind {
    Drifted,
    /// Only a rule's check says so.
    DriftCleared,
    CheckFailed,
    AssessmentFailed,
    AutoDestroyReminder,
    AutoDestroyResults,
    ChangeRequest,
    Deleted,
    /// A trigger that we do not know.
    Notification,
}

/// The result of a health assessment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub id: Option<String>,
    pub created_at: Option<Timestamp>,
    pub succeeded: Option<bool>,
    pub drifted: Option<bool>,
    pub resources_drifted: Option<u32>,
    pub resources_undrifted: Option<u32>,
    pub checks_passed: Option<u32>,
    pub checks_failed: Option<u32>,
    pub checks_errored: Option<u32>,
    pub checks_unknown: Option<u32>,
}

/// A scheduled destroy: when it is due, or what became of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AutoDestroy {
    pub due_at: Option<Timestamp>,
    pub run_id: Option<RunId>,
    pub run_status: Option<Status>,
    /// Why TFE could not create the destroy run.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangeRequest {
    pub url: Option<String>,
    pub subject: Option<String>,
    pub created_by: Option<String>,
    pub created_at: Option<Timestamp>,
}

impl Notice {
    /// What it says about drift, if anything: how many resources have drifted, or that none has.
    pub fn drift(&self) -> Option<Option<i64>> {
        let assessment = self.assessment.as_ref();
        if self.kind() == NoticeKind::Drifted || assessment?.drifted == Some(true) {
            let resources = assessment.and_then(|it| it.resources_drifted.map(i64::from));
            return Some(Some(resources.unwrap_or(0)));
        }
        assessment
            .filter(|it| (it.succeeded, it.drifted) == (Some(true), Some(false)))
            .map(|_| None)
    }

    pub fn kind(&self) -> NoticeKind {
        // TFE's documents spell some of these in two ways.
        match self.trigger.as_str() {
            "assessment:drifted" | RULE_DRIFTED => NoticeKind::Drifted,
            RULE_DRIFT_CLEARED => NoticeKind::DriftCleared,
            "assessment:check_failure" => NoticeKind::CheckFailed,
            "assessment:failed" => NoticeKind::AssessmentFailed,
            "workspace:auto_destroy_reminder" => NoticeKind::AutoDestroyReminder,
            "workspace:auto_destroy_results" | "workspace:auto_destroy_run_results" => {
                NoticeKind::AutoDestroyResults
            }
            "change_request:created" | "team:change_request" => NoticeKind::ChangeRequest,
            "workspace:deleted" => NoticeKind::Deleted,
            _ => NoticeKind::Notification,
        }
    }

    /// What makes two notices the same. It leaves out the fields that only some kinds of
    /// notification configuration send.
    pub fn identity(&self) -> impl Serialize {
        let details = (&self.assessment, &self.auto_destroy, &self.change_request);
        (&self.workspace, &self.trigger, &self.message, details)
    }

    /// For how long an identical notice is a repeat. One that names nothing unique can truly
    /// recur: the two reminders before an auto-destroy differ only in when they are sent.
    pub fn repeats_within(&self, retention: Duration) -> Duration {
        let is_unique = self.assessment.as_ref().is_some_and(|it| it.id.is_some())
            || self
                .auto_destroy
                .as_ref()
                .is_some_and(|it| it.run_id.is_some())
            || self
                .change_request
                .as_ref()
                .is_some_and(|it| it.url.is_some());
        if is_unique {
            retention
        } else {
            Duration::from_hours(1)
        }
    }
}

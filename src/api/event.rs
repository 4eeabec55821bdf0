//! Events, and the requests for them.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{
    Cursor, NamePattern, Organization, Run, RunId, Several, Status, Tag, TypePattern, Workspace,
    WorkspaceId, WorkspacePattern, mirror::mirror,
};
use crate::domain::{
    names::{InvalidName, travels_as_text},
    notice::{self, Notice},
    trigger::Trigger,
};

/// A CloudEvents 1.0 event.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub specversion: String,
    /// Unique, and never changes.
    pub id: String,
    /// A URN that names this installation.
    pub source: String,
    #[serde(rename = "type")]
    #[schema(examples("runbell.run.applied"))]
    pub kind: String,
    /// A run's or an operation's id, a workspace, a commit, or a rule.
    pub subject: String,
    /// When runbell recorded it.
    pub time: Timestamp,
    pub sequence: Cursor,
    pub datacontenttype: String,
    /// The subject's JSON at that moment: a `Run`, a `Report`, an `Operation`, a `Rollout`, a `WorkspaceNotice`, a `CommitUpdate`, a `Firing` or an `AuditEntry`.
    #[schema(value_type = Object)]
    pub data: Box<RawValue>,
}

impl Event {
    /// `None` if the data is of another kind.
    pub fn data_as<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.data.get()).ok()
    }

    /// The run that it is about, as it was then.
    pub fn run(&self) -> Option<Run> {
        #[derive(Deserialize)]
        struct HasRun {
            run: Option<Run>,
        }
        self.data_as().or_else(|| self.data_as::<HasRun>()?.run)
    }

    /// Glass was broken, or an apply went around runbell.
    pub fn is_breach(&self) -> bool {
        self.kind.starts_with("runbell.policy.")
    }

    /// It is about a run, and has to be noticed. An edit of the run's message would alert nobody.
    pub fn needs_own_message(&self) -> bool {
        self.is_breach() || self.kind == "runbell.rule.reminded"
    }

    pub fn is_report(&self) -> bool {
        self.kind.starts_with("runbell.report.")
    }
}

/// The data of a `runbell.workspace.*` event.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct WorkspaceNotice {
    pub workspace: Workspace,
    pub organization: Organization,
    pub workspace_name: String,
    /// TFE leaves it out of auto-destroy notifications.
    pub workspace_id: Option<WorkspaceId>,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    pub trigger: Trigger,
    pub message: Option<String>,
    pub assessment: Option<Assessment>,
    pub auto_destroy: Option<AutoDestroy>,
    pub change_request: Option<ChangeRequest>,
}

impl From<Notice> for WorkspaceNotice {
    fn from(notice: Notice) -> Self {
        Self {
            organization: notice.workspace.organization().clone(),
            workspace_name: notice.workspace.name().to_owned(),
            workspace: notice.workspace,
            workspace_id: notice.workspace_id,
            project_id: notice.project_id,
            project_name: notice.project_name,
            trigger: notice.trigger,
            message: notice.message,
            assessment: notice.assessment.map(Into::into),
            auto_destroy: notice.auto_destroy.map(Into::into),
            change_request: notice.change_request.map(Into::into),
        }
    }
}

/// Where to start reading the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum After {
    Now,
    Cursor(Cursor),
}

impl FromStr for After {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        match text {
            "now" => Ok(Self::Now),
            cursor => cursor.parse().map(Self::Cursor),
        }
    }
}

impl fmt::Display for After {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::Cursor(cursor) => cursor.fmt(f),
        }
    }
}

travels_as_text!(After);

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// Without it, from the oldest event that is kept.
    pub after: Option<After>,
    /// An event type or a pattern with `*`; several are separated by commas. Those that start with
    /// `runbell.audit` need the `audit` scope, have cursors of their own, and cannot be mixed with others.
    #[serde(rename = "type")]
    #[param(value_type = Option<String>)]
    pub types: Several<TypePattern>,
    pub organization: Option<Organization>,
    /// `org/name` or a pattern with `*`; several are separated by commas.
    #[param(value_type = Option<String>)]
    pub workspace: Several<WorkspacePattern>,
    /// A project's name or id, or a pattern with `*`; several are separated by commas.
    #[param(value_type = Option<String>)]
    pub project: Several<NamePattern>,
    /// `key` or `key:value`; several are separated by commas, and any of them will do.
    #[param(value_type = Option<String>)]
    pub tag: Several<Tag>,
    /// Events per page: 100 by default; more than 1000 counts as 1000.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventPage {
    /// Oldest first.
    pub events: Vec<Event>,
    /// Always set: pass it as `after` to go on from here.
    pub next: Cursor,
    /// The log goes on after `next`. With a filter, that can be so after a page that is empty.
    #[serde(default)]
    pub more: bool,
}

mirror! {
    /// The result of a health assessment.
    struct Assessment = notice::Assessment {
        id: Option<String>,
        created_at: Option<Timestamp>,
        succeeded: Option<bool>,
        drifted: Option<bool>,
        resources_drifted: Option<u32>,
        resources_undrifted: Option<u32>,
        checks_passed: Option<u32>,
        checks_failed: Option<u32>,
        checks_errored: Option<u32>,
        checks_unknown: Option<u32>,
    }
}

mirror! {
    /// A scheduled destroy: when it is due, or what became of it.
    struct AutoDestroy = notice::AutoDestroy {
        due_at: Option<Timestamp>,
        run_id: Option<RunId>,
        run_status: Option<Status>,
        /// Why TFE could not create the destroy run.
        error: Option<String>,
    }
}

mirror! {
    struct ChangeRequest = notice::ChangeRequest {
        url: Option<String>,
        subject: Option<String>,
        created_by: Option<String>,
        created_at: Option<Timestamp>,
    }
}

//! Operations, and the questions about them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    ConfigurationId, Confirm, Kind, NamePattern, OperationId, Organization, Outputs, PageStart,
    RolloutId, Run, RunId, Several, Span, Tag, Workspace, WorkspaceId, WorkspacePattern,
    WorkspaceRef, mirror::mirror,
};
use crate::domain::{operation, run};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Operation {
    pub id: OperationId,
    pub workspace: Workspace,
    pub organization: Organization,
    pub workspace_name: String,
    pub workspace_id: WorkspaceId,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    pub kind: Kind,
    /// `manual` too when a guard has held the current run.
    pub confirm: Confirm,
    /// Why `auto` has become `manual`, if it has.
    pub held_because: Option<String>,
    pub revision: Option<String>,
    pub message: Option<String>,
    /// Only if the request had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    pub state: State,
    #[serde(rename = "final")]
    pub is_final: bool,
    /// Why it ended.
    pub reason: Option<Reason>,
    /// What it waits for, or why it ended, in words.
    pub detail: Option<String>,
    /// Only while it is queued behind another run, which waits for a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<RunId>,
    /// Only if rollouts have it as a step, and only when it is read alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<RolloutId>,
    pub warnings: Vec<String>,
    /// Oldest first; each retry adds one.
    pub runs: Vec<RunId>,
    /// The last of `runs`, until retention removes it.
    pub run: Option<Run>,
    /// The workspace's outputs, without the sensitive ones, once an apply or a refresh has succeeded.
    #[schema(value_type = Option<Object>)]
    pub outputs: Option<Outputs>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Rises whenever the operation or its run moves.
    pub version: u32,
    /// Only in the answer to the request that starts, joins or finds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admission: Option<Admission>,
}

impl Operation {
    pub fn has_reached(&self, until: Until) -> bool {
        until.is_reached_in(self.state) || (until == Until::Decision && self.blocked_by.is_some())
    }

    /// `runs` is searched for the operation's last.
    pub fn new(operation: &operation::Operation, runs: &[run::Run]) -> Self {
        let last = runs
            .iter()
            .find(|run| Some(&run.id) == operation.runs().next_back());
        let it = operation.clone();
        Self {
            organization: it.place.workspace.organization().clone(),
            workspace_name: it.place.workspace.name().to_owned(),
            id: it.id,
            workspace: it.place.workspace,
            workspace_id: it.place.id,
            project_id: it.place.project_id,
            project_name: it.place.project_name,
            kind: it.spec.kind.into(),
            confirm: operation.confirm().into(),
            held_because: it.held,
            revision: it.spec.revision,
            message: it.spec.message,
            reference: it.spec.reference,
            state: it.state.into(),
            is_final: it.state.is_final(),
            reason: it.reason.map(Into::into),
            detail: it.detail,
            blocked_by: None,
            rollouts: Vec::new(),
            warnings: it.warnings,
            runs: operation.runs().cloned().collect(),
            run: last.map(Run::summary),
            outputs: it.outputs,
            created_by: it.created_by,
            created_at: it.created_at,
            updated_at: it.updated_at,
            finished_at: it.finished_at,
            version: it.version,
            admission: None,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OperationsQuery {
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
    /// Several are separated by commas.
    #[param(value_type = Option<String>)]
    pub state: Several<State>,
    /// 100 by default; more than 1000 counts as 1000.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<PageStart>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OperationPage {
    /// Newest first.
    pub operations: Vec<Operation>,
    /// Null on the last page.
    pub next: Option<PageStart>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Until {
    #[default]
    Final,
    /// A person is needed, or it has ended.
    Decision,
}

impl Until {
    pub fn is_reached_in(self, state: State) -> bool {
        state.is_final() || (self == Self::Decision && state == State::Waiting)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OperationWaitQuery {
    pub until: Until,
    /// 30s by default; more than 1h counts as 1h.
    pub timeout: Option<Span>,
    /// Also answer as soon as `version` exceeds this, for a caller that shows progress.
    #[param(maximum = 4294967295_u32)]
    pub after_version: Option<u32>,
}

impl OperationWaitQuery {
    /// For whatever happens next.
    pub fn after(version: u32) -> Self {
        Self {
            after_version: Some(version),
            ..Self::default()
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WaitedOperation {
    pub reached: bool,
    pub operation: Operation,
}

#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    pub workspace: WorkspaceRef,
    /// For plan-only runs; it does not become the workspace's configuration.
    #[serde(default)]
    pub speculative: bool,
    /// Has no effect: an upload becomes the workspace's configuration only when it is applied.
    #[serde(default)]
    pub provisional: bool,
}

pub const MAX_ARCHIVE_BYTES: usize = 100 << 20;

/// What to know of a workspace before packing a folder for it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Destination {
    /// TFE runs Terraform in this folder of the archive.
    pub working_directory: Option<String>,
    /// To show to whoever uploads.
    pub warning: Option<String>,
    /// A forge is configured, so an operation's `commit` is of use.
    #[serde(default)]
    pub takes_commit: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Uploaded {
    /// To give as an operation's `configuration_version`.
    pub id: ConfigurationId,
}

mirror! {
    enum State = operation::State {
        /// There is no run yet.
        Pending,
        Running,
        /// For a person.
        Waiting,
        Succeeded,
        Failed,
        Canceled,
    }
}

impl State {
    pub fn is_final(self) -> bool {
        operation::State::from(self).is_final()
    }
}

mirror! {
    /// Why an operation ended.
    enum Reason = operation::Reason {
        Applied,
        /// No changes, a speculative plan, or a plan that was to be saved.
        PlanFinished,
        /// A destroy found no configuration, and was told to allow that.
        NothingToDestroy,
        RunErrored,
        /// The run ended in a status that runbell does not know.
        UnknownStatus,
        /// TFE no longer knows the run.
        RunLost,
        MissingConfiguration,
        RequirementsMissing,
        /// TFE refused to create the run, or made one that cannot be applied.
        Refused,
        DeadlinePassed,
        /// Somebody discarded or canceled the run.
        RunStopped,
        /// Somebody canceled the operation.
        Canceled,
    }
}

mirror! {
    /// How a request that names a revision was taken.
    enum Admission = operation::Admission {
        Created,
        /// The same revision is under way.
        Joined,
        /// The same revision is applied, and nothing has been since.
        Unchanged,
    }
}

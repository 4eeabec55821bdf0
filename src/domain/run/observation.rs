//! Everything that can be learnt about a run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Facts, Source};
use crate::domain::{
    action::{Action, Decision},
    names::{OperationId, RunId, Workspace, WorkspaceId},
    naming::Evidence,
    plan::PlanSummary,
    policy::ReviewChange,
    status::Status,
    trigger::Trigger,
    vcs::CommitRef,
};

#[derive(Debug, Clone)]
pub enum Observation {
    Webhook(Box<Notification>),
    /// A run task's request. It has no time of its own, so `at` is when it came.
    Task(Box<Notification>, Option<Box<CommitRef>>),
    Read {
        snapshot: Box<Snapshot>,
        /// The run's version when the request left, if it was noted.
        version_before: Option<u32>,
    },
    /// An entry of the history, which is no news.
    Imported(Box<Snapshot>),
    /// Who confirmed the run in TFE. Webhooks do not say.
    ConfirmedBy(String),
    /// The deadline passed and the run could not be read.
    Missed {
        miss: Miss,
        version_before: u32,
    },
    /// The deadline passed while the run was, or had just been, behind a live run.
    Queue {
        blocked: bool,
    },
    /// A newer run of the workspace has started.
    Overtaken,
    /// Somebody is waiting for the run.
    Watched {
        until: Timestamp,
    },
    /// TFE says that it has deleted the run's workspace.
    Deleted,
    Adopted(OperationId),
    /// Who asked for the operation that has created the run.
    StartedBy(String),
    /// TFE is about to be asked to act.
    Asking(Decision),
    /// What TFE accepted; `None` if the asking had no effect.
    Answered(Option<Decision>),
    /// TFE overrode some of the checks, and the run still waits for the others.
    PartlyOverridden(Decision),
    Reviewed(ReviewChange),
}

/// One entry of a run webhook.
#[derive(Debug, Clone, PartialEq)]
pub struct Notification {
    pub run_id: RunId,
    pub workspace: Workspace,
    pub facts: Facts,
    pub status: Status,
    pub trigger: Option<Trigger>,
    pub at: Timestamp,
    pub by: Option<String>,
}

/// A run as TFE's API showed it.
#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub run_id: RunId,
    /// The answer may name the workspace by id alone.
    pub workspace: Option<Workspace>,
    /// The name is the one that we knew, and not from the answer.
    pub is_name_recalled: bool,
    pub facts: Facts,
    pub status: Status,
    pub flags: Flags,
    /// What TFE says that our token may not do, whatever the state.
    pub forbidden: Flags,
    /// Somebody has canceled it, whether or not that has stopped it.
    pub was_canceled: bool,
    /// Lists leave them out.
    pub figures: Option<PlanSummary>,
    /// The latest time that the answer mentions.
    pub as_of: Timestamp,
    /// When the run entered each status that TFE keeps a time for.
    pub history: Vec<(Status, Timestamp)>,
    /// It is an entry of a list, which does not say whether an unknown status is final.
    pub is_listed: bool,
    /// TFE listed the run in its `final` status group.
    pub listed_as_final: bool,
}

impl Snapshot {
    /// Lets the snapshot update a tracked run but not introduce one, which takes a name.
    pub fn only_if_tracked(self) -> Self {
        Self {
            workspace: None,
            ..self
        }
    }
}

/// What the run's state allows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub confirmable: bool,
    pub discardable: bool,
    pub cancelable: bool,
    pub force_cancelable: bool,
}

impl Flags {
    /// An override has its flag on the check, not on the run.
    pub fn allows(self, action: Action) -> bool {
        match action {
            Action::Confirm => self.confirmable,
            Action::Discard => self.discardable,
            Action::Cancel => self.cancelable,
            Action::ForceCancel => self.force_cancelable,
            Action::Override => false,
        }
    }

    /// Whether anything can still be done, which proves that the run has not ended.
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Miss {
    NoToken,
    /// TFE answers alike for a run that is deleted and one that the token may not see.
    NotFound,
    Failed,
}

impl Observation {
    /// `None` for what we observe ourselves, and for an import: neither counts as a move.
    pub fn source(&self) -> Option<Source> {
        match self {
            Self::Webhook(_) | Self::Task(..) => Some(Source::Webhook),
            Self::Read { .. } => Some(Source::Read),
            _ => None,
        }
    }

    /// The workspace's id, the name that this gives it, and how far that can be trusted.
    pub fn naming_mut(&mut self) -> Option<(&WorkspaceId, &mut Workspace, Evidence)> {
        match self {
            Self::Webhook(it) => Some((
                &it.facts.workspace_id,
                &mut it.workspace,
                Evidence::Webhook(Some(it.at)),
            )),
            Self::Task(it, _) => Some((
                &it.facts.workspace_id,
                &mut it.workspace,
                Evidence::Webhook(None),
            )),
            Self::Read { snapshot: it, .. } | Self::Imported(it) => Some((
                &it.facts.workspace_id,
                it.workspace.as_mut()?,
                if it.is_name_recalled {
                    Evidence::Recalled
                } else {
                    Evidence::Read
                },
            )),
            _ => None,
        }
    }

    pub fn workspace_id(&self) -> Option<&WorkspaceId> {
        match self {
            Self::Webhook(it) | Self::Task(it, _) => Some(&it.facts.workspace_id),
            Self::Read { snapshot, .. } | Self::Imported(snapshot) => {
                Some(&snapshot.facts.workspace_id)
            }
            _ => None,
        }
    }

    pub fn read(snapshot: Snapshot, version_before: Option<u32>) -> Self {
        Self::Read {
            snapshot: Box::new(snapshot),
            version_before,
        }
    }
}

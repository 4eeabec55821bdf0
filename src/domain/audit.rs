//! The audit log's entries: who did what, and what came of it.

use serde::{Deserialize, Serialize};

use super::{
    access::{Actor, Method, Via},
    action,
    names::{Workspace, WorkspaceId, WorkspaceIdentity},
    run::Run,
    text::cut,
};

const MAX_SUBJECT_LENGTH: usize = 255;
const MAX_REFUSAL_LENGTH: usize = 1000;
/// Enough for a reload to list its policies.
const MAX_DETAIL_LENGTH: usize = 50_000;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Approve,
    Withdraw,
    Confirm,
    Discard,
    Cancel,
    ForceCancel,
    Override,
    BreakGlass,
    Bypass,
    PreApply,
    Start,
    Pause,
    Resume,
    Release,
    ReadSecrets,
    Upload,
    Freeze,
    LiftFreeze,
    SteerSink,
    Backfill,
    SignIn,
    SignOut,
    Startup,
    Reload,
    Request,
}

impl From<action::Action> for Action {
    fn from(action: action::Action) -> Self {
        match action {
            action::Action::Confirm => Self::Confirm,
            action::Action::Discard => Self::Discard,
            action::Action::Cancel => Self::Cancel,
            action::Action::ForceCancel => Self::ForceCancel,
            action::Action::Override => Self::Override,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Ok,
    Refused,
    Failed,
}

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub action: Action,
    pub outcome: Outcome,
    pub by: Option<String>,
    pub person: Option<String>,
    pub method: Option<Method>,
    pub via: Option<Via>,
    pub subject: Option<String>,
    pub workspace: Option<Workspace>,
    pub workspace_id: Option<WorkspaceId>,
    pub detail: Option<String>,
    pub comment: Option<String>,
}

impl Entry {
    /// Of something that worked.
    pub fn new(action: Action) -> Self {
        Self {
            action,
            outcome: Outcome::Ok,
            by: None,
            person: None,
            method: None,
            via: None,
            subject: None,
            workspace: None,
            workspace_id: None,
            detail: None,
            comment: None,
        }
    }

    pub fn by(
        self,
        Actor {
            name, via, login, ..
        }: Actor,
    ) -> Self {
        Self {
            by: Some(name),
            person: login.person,
            method: Some(login.method),
            via: Some(via),
            ..self
        }
    }

    pub fn on(mut self, subject: impl ToString) -> Self {
        self.subject = Some(cut(&subject.to_string(), MAX_SUBJECT_LENGTH));
        self
    }

    pub fn on_run(self, run: &Run) -> Self {
        Self {
            workspace: Some(run.workspace.clone()),
            workspace_id: Some(run.facts.workspace_id.clone()),
            ..self.on(&run.id)
        }
    }

    pub fn within(self, place: &WorkspaceIdentity) -> Self {
        Self {
            workspace: Some(place.workspace.clone()),
            workspace_id: Some(place.id.clone()),
            ..self
        }
    }

    pub fn saying(mut self, detail: impl ToString) -> Self {
        self.detail = Some(cut(&detail.to_string(), MAX_DETAIL_LENGTH));
        self
    }

    pub fn commented(self, comment: Option<String>) -> Self {
        Self { comment, ..self }
    }

    pub fn refused(self, why: impl ToString) -> Self {
        Self {
            outcome: Outcome::Refused,
            ..self.saying(cut(&why.to_string(), MAX_REFUSAL_LENGTH))
        }
    }

    pub fn failed(self, why: impl ToString) -> Self {
        Self {
            outcome: Outcome::Failed,
            ..self.saying(cut(&why.to_string(), MAX_REFUSAL_LENGTH))
        }
    }
}

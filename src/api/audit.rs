//! The audit log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Convert, Cursor, NamePattern, Organization, Several, Tag, Via, Workspace, WorkspaceId,
    WorkspacePattern, mirror::mirror,
};
use crate::domain::{access, audit};

/// Also the data of a `runbell.audit.*` event.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Its place in the audit log, which has no gaps.
    pub sequence: Cursor,
    pub at: Timestamp,
    pub action: AuditAction,
    pub result: AuditResult,
    /// The token's, the machine's or the person's name. Null for the service itself, and for an unknown caller.
    pub by: Option<String>,
    /// Null for a machine.
    pub person: Option<String>,
    pub signed_in_with: Option<SignInMethod>,
    pub via: Option<Via>,
    /// The id of a run, an operation, a rollout or a freeze, or the name of a sink or a person.
    pub subject: Option<String>,
    /// By the name that it had then.
    pub workspace: Option<Workspace>,
    pub workspace_id: Option<WorkspaceId>,
    /// What was done, or why it was not.
    pub detail: Option<String>,
    pub comment: Option<String>,
}

impl AuditEntry {
    /// One for all entries, so that a sink gets them in order.
    pub const EVENT_SUBJECT: &str = "audit";

    pub fn new(sequence: Cursor, at: Timestamp, entry: audit::Entry) -> Self {
        Self {
            sequence,
            at,
            action: entry.action.into(),
            result: entry.outcome.into(),
            by: entry.by,
            person: entry.person,
            signed_in_with: entry.method.convert(),
            via: entry.via.convert(),
            subject: entry.subject,
            workspace: entry.workspace,
            workspace_id: entry.workspace_id,
            detail: entry.detail,
            comment: entry.comment,
        }
    }

    /// The person, with the token that they used.
    pub fn who(&self) -> String {
        match (&self.person, &self.by, self.action) {
            (Some(person), Some(by), _) if person != by => format!("{person} ({by})"),
            (_, Some(by), _) => by.clone(),
            (.., AuditAction::Startup | AuditAction::Reload) => "runbell".to_owned(),
            _ => "unknown".to_owned(),
        }
    }

    /// Such as "with a token, in the dashboard".
    pub fn how(&self) -> Option<String> {
        let method = match self.signed_in_with {
            Some(SignInMethod::Token) => Some("with a token"),
            Some(SignInMethod::Sso) => Some("with single sign-on"),
            Some(SignInMethod::Jwt) => Some("with a JWT"),
            Some(SignInMethod::Slack | SignInMethod::Rule) | None => None,
        };
        let way = self.via.map(|via| match via {
            Via::Api => "through the API",
            Via::Slack => "in Slack",
            Via::Dashboard => "in the dashboard",
            Via::Operation => "through an operation",
            Via::Rule => "as a rule",
            Via::Tfe => "in TFE",
        });
        Some(Vec::from_iter(method.into_iter().chain(way)).join(", ")).filter(|it| !it.is_empty())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// A person, or the name of a token or a machine.
    pub person: Option<NamePattern>,
    /// Several are separated by commas.
    #[param(value_type = Option<String>)]
    pub action: Several<AuditAction>,
    /// Several are separated by commas.
    #[param(value_type = Option<String>)]
    pub result: Several<AuditResult>,
    /// The id of a run, an operation, a rollout or a freeze.
    pub subject: Option<NamePattern>,
    pub organization: Option<Organization>,
    /// `org/name` or a pattern with `*`, as it was called then or is now; several are separated by commas.
    #[param(value_type = Option<String>)]
    pub workspace: Several<WorkspacePattern>,
    /// A project's name or id, or a pattern with `*`; several are separated by commas.
    #[param(value_type = Option<String>)]
    pub project: Several<NamePattern>,
    /// `key` or `key:value`; several are separated by commas, and any of them will do.
    #[param(value_type = Option<String>)]
    pub tag: Several<Tag>,
    /// From this time on.
    pub since: Option<Timestamp>,
    /// Before this time.
    pub until: Option<Timestamp>,
    /// 100 by default; more than 1000 counts as 1000.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<Cursor>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// Null on the last page.
    pub next: Option<Cursor>,
}

mirror! {
    enum AuditAction = audit::Action {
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
}

mirror! {
    enum AuditResult = audit::Outcome {
        Ok,
        Refused,
        Failed,
    }
}

mirror! {
    /// How a caller proved who it is.
    enum SignInMethod = access::Method {
        Token,
        /// Through the OpenID provider.
        Sso,
        /// A machine's.
        Jwt,
Slack,
Rule,
    }
}

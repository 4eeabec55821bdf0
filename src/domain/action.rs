//! Acting on a run: what somebody asks for, and whether a fresh read of the run allows it.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    access::{
        Actor, Denied, Grant, Login, Permit, Person, Principal, Scope, Via, authorize, rights::Act,
    },
    details::Check,
    glob::{NamePattern, WorkspacePattern},
    names::{OperationId, RequestId, RunId},
    plan::Guards,
    policy::{Approval, Tally},
    resources::Changes,
    run::{Run, Snapshot},
    selector::{Place, Selector, Tag},
    status::{Phase, Status},
    text::listed,
    time::TimeExt,
};

/// A request that has not reached TFE by then is dropped: whoever made it has stopped watching.
const LIFETIME: Duration = Duration::from_mins(5);
const MAX_ASKS: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Confirm,
    Discard,
    Cancel,
    ForceCancel,
    Override,
}

impl Action {
    pub fn scope(self) -> Scope {
        match self {
            Self::Confirm => Scope::Approve,
            Self::Discard | Self::Cancel | Self::ForceCancel => Scope::Operate,
            Self::Override => Scope::Override,
        }
    }

    pub fn is_approval(self) -> bool {
        matches!(self, Self::Confirm | Self::Override)
    }

    /// Whether a run that has moved into `phase` can have got there by this action.
    pub fn leads_to(self, phase: Phase) -> bool {
        match self {
            Self::Discard => phase == Phase::Discarded,
            Self::Cancel | Self::ForceCancel => phase == Phase::Canceled,
            Self::Confirm | Self::Override => !matches!(phase, Phase::Discarded | Phase::Unknown),
        }
    }

    pub fn done(self) -> &'static str {
        match self {
            Self::Confirm => "confirmed",
            Self::Discard => "discarded",
            Self::Cancel => "canceled",
            Self::ForceCancel => "force-canceled",
            Self::Override => "overridden",
        }
    }
}

/// An action that TFE accepted: who, how and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub action: Action,
    /// Null if it was made in TFE and no webhook said by whom.
    pub by: Option<String>,
    pub via: Via,
    pub comment: Option<String>,
    /// The run's status at the time.
    pub status: Status,
    pub at: Timestamp,
    /// While `have` is below `need`, this is only an approval, and TFE has not been asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Tally>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
}

impl Decision {
    pub fn new(
        action: Action,
        by: Option<String>,
        via: Via,
        status: Status,
        at: Timestamp,
    ) -> Self {
        Self {
            action,
            by,
            via,
            comment: None,
            status,
            at,
            approvals: None,
            approved_by: Vec::new(),
            break_glass: false,
        }
    }

    pub fn is_only_an_approval(&self) -> bool {
        !self.break_glass && self.approvals.is_some_and(|it| it.have < it.need)
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.action.done())?;
        if let Some(name) = &self.by {
            write!(f, " by {name}")?;
        }
        f.write_str(match self.via {
            Via::Api | Via::Rule => " through runbell",
            Via::Slack => " in Slack",
            Via::Dashboard => " in runbell's dashboard",
            Via::Operation => " through a runbell operation",
            Via::Tfe => " in TFE",
        })?;
        if self.break_glass {
            f.write_str(", BREAKING GLASS")?;
        }
        if let Some(tally) = self.approvals.filter(|it| it.have > 0) {
            write!(
                f,
                ", with {tally} approvals ({})",
                listed(&self.approved_by, "and")
            )?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestedAction {
    Do(Action),
    /// Discard or cancel, whichever the run allows.
    Stop,
    /// The same, but never interrupting an apply.
    StopUnlessApplying,
}

/// Stored before TFE is asked, as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub run: RunId,
    #[serde(rename = "wish")]
    pub requested: RequestedAction,
    pub by: String,
    pub via: Via,
    #[serde(default)]
    pub login: Login,
    /// Its maker, if that is a person who asks for themselves. An operation gives no approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
    /// Set if it is to break glass: where its maker may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glass_limit: Option<Limit>,
    /// The one that meets the policies. It is recorded only if TFE accepts the confirmation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_approval: Option<Approval>,
    pub comment: Option<String>,
    /// The status that its maker was shown, if that is known.
    #[serde(default)]
    pub seen: Option<Status>,
    /// Only a read tells whether the run is a destroy, so this right is checked then.
    pub may_destroy: bool,
    /// Its maker's limit, checked against the workspace as TFE then has it.
    #[serde(flatten)]
    pub limit: Limit,
    /// If its maker has `destroy` from another grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destroy_limit: Option<Limit>,
    pub guards: Guards,
    /// The operation that waits for the outcome.
    pub operation: Option<OperationId>,
    pub made_at: Timestamp,
    /// Its maker has been told that it timed out, so it is not to be asked again.
    pub is_withdrawn: bool,
    /// How often TFE was asked.
    pub asks: u32,
    /// What TFE was last asked, while it is unknown whether that had its effect.
    pub in_doubt: Option<Decision>,
    pub outcome: Option<RequestOutcome>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RequestOutcome {
    pub result: Result<Decision, Refusal>,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// The run's state, or somebody's earlier decision, rules it out.
    #[error("{0}")]
    NotAllowed(String),
    #[error("this is a destroy run, so confirming it also needs the `destroy` scope")]
    NeedsDestroyScope,
    /// Also for a run outside the maker's workspaces, so as not to reveal that it exists.
    #[error("no run {0} is known in the workspaces that this token may see")]
    NotFound(RunId),
    #[error("{0}")]
    Guard(String),
    #[error("{0}")]
    Policy(String),
    #[error("{0}")]
    Frozen(String),
    /// Asking again will not help.
    #[error("{0}")]
    Forbidden(String),
    /// Nothing was done, and it may work later.
    #[error("{0}")]
    Failed(String),
}

impl Refusal {
    pub fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::NotAllowed(_) | Self::Failed(_) | Self::Policy(_) | Self::Frozen(_)
        )
    }
}

/// The selector of a grant, as it is stored. Empty means all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limit {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    workspaces: Vec<WorkspacePattern>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    projects: Vec<NamePattern>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<Tag>,
}

impl From<&Selector> for Limit {
    fn from(it: &Selector) -> Self {
        Self {
            workspaces: it.workspaces.clone(),
            projects: it.projects.clone(),
            tags: it.tags.clone(),
        }
    }
}

impl From<Limit> for Selector {
    fn from(
        Limit {
            workspaces,
            projects,
            tags,
        }: Limit,
    ) -> Self {
        Self {
            projects,
            tags,
            ..Self::of_workspaces(workspaces)
        }
    }
}

/// What has just been read in order to judge a request.
pub struct Sight {
    pub fresh: Snapshot,
    /// Only for an override.
    pub checks: Vec<Check>,
    /// Only if a guard needs them, and they could be read.
    pub changes: Option<Changes>,
}

impl Request {
    pub fn new(
        id: RequestId,
        run: RunId,
        requested: RequestedAction,
        by: String,
        via: Via,
        now: Timestamp,
    ) -> Self {
        Self {
            id,
            run,
            requested,
            by,
            via,
            login: Login::default(),
            person: None,
            glass_limit: None,
            last_approval: None,
            comment: None,
            seen: None,
            may_destroy: false,
            limit: Limit::default(),
            destroy_limit: None,
            guards: Guards::default(),
            operation: None,
            made_at: now,
            is_withdrawn: false,
            asks: 0,
            in_doubt: None,
            outcome: None,
        }
    }

    pub fn may_ask(&self, now: Timestamp) -> bool {
        !self.is_withdrawn && self.asks < MAX_ASKS && now.elapsed_since(self.made_at) <= LIFETIME
    }

    /// What TFE shows with the action. Our id in it later proves that the action was ours.
    pub fn comment_for_tfe(&self, decision: &Decision) -> String {
        let why = self.comment.as_ref().map(|comment| format!(": {comment}"));
        format!("Run {decision}{} [{}]", why.unwrap_or_default(), self.id)
    }

    pub fn is_approval(&self) -> bool {
        matches!(self.requested, RequestedAction::Do(action) if action.is_approval())
    }

    pub fn breaks_glass(&self) -> bool {
        self.glass_limit.is_some()
    }

    pub fn actor(&self) -> Actor {
        Actor {
            name: self.by.clone(),
            via: self.via,
            identity: None,
            login: self.login.clone(),
        }
    }

    /// Its maker, with the rights that were stored with it.
    pub fn principal(&self) -> Principal {
        let grant = |scope, limit: &Limit| Grant {
            scopes: vec![scope],
            selector: limit.clone().into(),
        };
        let scope = match self.requested {
            RequestedAction::Do(action) => action.scope(),
            RequestedAction::Stop | RequestedAction::StopUnlessApplying => Scope::Operate,
        };
        let mut grants = vec![grant(scope, &self.limit)];
        let destroy_limit = self.destroy_limit.as_ref().unwrap_or(&self.limit);
        grants.extend(
            self.may_destroy
                .then(|| grant(Scope::Destroy, destroy_limit)),
        );
        grants.extend(
            self.glass_limit
                .iter()
                .map(|it| grant(Scope::BreakGlass, it)),
        );
        Principal::granted(self.by.clone(), self.via, grants)
    }

    /// Decides on flags, never on the status's name.
    pub fn judge(
        &self,
        run: &Run,
        place: Place,
        Sight {
            fresh,
            checks,
            changes,
        }: &Sight,
        now: Timestamp,
    ) -> Result<(Permit<Act>, Decision), Refusal> {
        let action = match self.requested {
            RequestedAction::Do(action) => action,
            _ if fresh.flags.discardable => Action::Discard,
            RequestedAction::StopUnlessApplying if run.phase == Phase::Applying => Action::Discard,
            RequestedAction::Stop | RequestedAction::StopUnlessApplying => Action::Cancel,
        };
        let mut overridable = checks.iter().filter(|check| check.overridable).peekable();
        let (is_allowed, is_permitted) = match action {
            Action::Override => (
                overridable.peek().is_some(),
                overridable.all(|it| it.may_override),
            ),
            // TFE has been seen to say that an owner may not cancel a plan-only run, so it is asked.
            _ if fresh.facts.kind.is_some_and(|it| it.plan_only) => {
                (fresh.flags.allows(action), true)
            }
            _ => (fresh.flags.allows(action), !fresh.forbidden.allows(action)),
        };
        let is_destroy = fresh.facts.is_destroy();
        let act = Act {
            action,
            place,
            // An operation knows what kind of run it asked for.
            is_destroy: is_destroy.unwrap_or(self.operation.is_none()),
        };
        let permit = authorize(&self.principal(), act).map_err(|denied| match denied {
            Denied::ScopeElsewhere(Scope::Destroy) => Refusal::NeedsDestroyScope,
            Denied::MissingScope(_) if is_destroy.is_some() => Refusal::NeedsDestroyScope,
            Denied::MissingScope(_) => Refusal::Forbidden(
                "TFE does not say whether this is a destroy run, so confirming it also needs the `destroy` scope".to_owned(),
            ),
            _ => Refusal::NotFound(run.id.clone()),
        })?;
        if self.breaks_glass() {
            let may = self
                .principal()
                .check_in(&permit.right().place, Scope::BreakGlass);
            may.map_err(|denied| Refusal::Forbidden(denied.to_string()))?;
        }
        if let Some(seen) = &self.seen {
            refuse_if_stale(action, seen, &run.id, &fresh.status, run.decisions().last())?;
        }
        if !is_allowed || run.forestalls(action, &fresh.status, now) {
            return Err(not_allowed(run, action, fresh, now));
        }
        if !is_permitted {
            return Err(Refusal::Forbidden(format!(
                "runbell's TFE token may not {} this run; give its user or team that right in TFE",
                <&str>::from(action)
            )));
        }
        if let Some(how) = run
            .how_stopped()
            .filter(|_| action == Action::Confirm && matches!(self.via, Via::Operation | Via::Rule))
        {
            return Err(Refusal::Guard(how));
        }
        if let Some(objection) = self
            .guards
            .objection(&fresh.figures.clone().unwrap_or_default(), changes.as_ref())
        {
            return Err(Refusal::Guard(objection));
        }
        let decision = Decision {
            comment: self.comment.clone(),
            break_glass: self.breaks_glass(),
            ..Decision::new(
                action,
                Some(self.by.clone()),
                self.via,
                fresh.status.clone(),
                now,
            )
        };
        Ok((permit, decision))
    }
}

/// Refuses a cancel or an override if the run has moved since the person saw it. The cancel could
/// now interrupt an apply, and the override could lift another check.
pub fn refuse_if_stale(
    action: Action,
    seen: &Status,
    id: &RunId,
    status: &Status,
    last: Option<&Decision>,
) -> Result<(), Refusal> {
    if !matches!(action, Action::Cancel | Action::Override) || status == seen {
        return Ok(());
    }
    let decision = last
        .map(|last| format!(", and was {last}"))
        .unwrap_or_default();
    Err(Refusal::NotAllowed(format!(
        "nothing was done: {id} has moved on to `{status}`{decision}"
    )))
}

/// Says who was first, if anybody was, and what can be done instead.
fn not_allowed(run: &Run, action: Action, fresh: &Snapshot, now: Timestamp) -> Refusal {
    let (id, done, status) = (&run.id, action.done(), &fresh.status);
    let first = run
        .decisions()
        .pop()
        .filter(|first| first.action != Action::Override || action == Action::Override);
    let instead = [
        Action::Confirm,
        Action::Override,
        Action::Discard,
        Action::Cancel,
    ]
    .into_iter()
    .filter(|other| {
        let is_allowed = fresh.flags.allows(*other)
            || (*other == Action::Override && run.phase == Phase::NeedsOverride);
        is_allowed && *other != action && !run.forestalls(*other, status, now)
    });
    let instead = Vec::from_iter(instead.map(Action::done)).join(" or ");
    let why = match first {
        Some(first)
            if action == Action::ForceCancel
                && first.action == Action::Cancel
                && !run.is_final() =>
        {
            format!("{id} cannot be {done} yet: it was {first}, and TFE gives that time to work")
        }
        Some(first) => {
            format!("{id} cannot be {done}: it was already {first}, and its status is `{status}`")
        }
        None => format!("{id} cannot be {done} while its status is `{status}`"),
    };
    Refusal::NotAllowed(if instead.is_empty() {
        why
    } else {
        format!("{why}; it can be {instead}")
    })
}

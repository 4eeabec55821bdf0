//! Operations: a stored "make this run happen". [`advance`] is the only code that moves one.

mod machine;
mod marker;
mod pending;
mod sharing;
mod spec;
mod task;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    machine::advance,
    marker::Marker,
    spec::{Confirm, Kind, Require, Spec},
    task::{Next, Report, Situation, Task},
};
use self::{pending::PendingAction, sharing::Sharing};
use super::{
    access::{Actor, Login, Principal, Via},
    names::{OperationId, RequestId, RolloutId, RunId, WorkspaceIdentity},
    run::Run,
    text::cut,
    time::TimeExt,
};

/// Characters of the caller's message that go to TFE, so that no limit there cuts the marker off.
const MAX_MESSAGE_LENGTH: usize = 400;
const DUPLICATE_WINDOW: Duration = Duration::from_mins(5);

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// There is no run yet.
    Pending,
    Running,
    /// For a person.
    Waiting,
    Succeeded,
    Failed,
    Canceled,
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Canceled)
    }
}

/// Why an operation ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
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

impl Reason {
    fn state(self) -> State {
        match self {
            Self::Applied | Self::PlanFinished | Self::NothingToDestroy => State::Succeeded,
            Self::RunStopped | Self::Canceled => State::Canceled,
            _ => State::Failed,
        }
    }
}

pub type Outputs = BTreeMap<String, serde_json::Value>;

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub id: OperationId,
    pub place: WorkspaceIdentity,
    pub spec: Spec,
    pub created_by: String,
    pub created_via: Via,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Rises whenever there is something new to show.
    pub version: u32,
    pub state: State,
    pub reason: Option<Reason>,
    /// What it waits for, or why it ended, in words.
    pub detail: Option<String>,
    pub warnings: Vec<String>,
    /// Why `auto` has become `manual` for the current run.
    pub held: Option<String>,
    pub outputs: Option<Outputs>,
    pub proof: Option<Proof>,
    /// Its success no longer stands for its revision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_released: bool,
    /// Those that have it as a step.
    pub rollouts: Vec<RolloutId>,
    #[serde(default)]
    sharing: Sharing,
    stage: Stage,
    #[serde(rename = "pace")]
    backoff: Backoff,
    attempts: Vec<Attempt>,
    #[serde(rename = "errands")]
    pending_actions: BTreeMap<RunId, PendingAction>,
    cancellation: Option<Cancellation>,
    /// The current run's version, as last seen.
    seen: u32,
}

/// What later tells whether a success still stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub run: RunId,
    /// By our clock.
    pub asked_at: Timestamp,
    /// By TFE's clock.
    pub ended_at: Timestamp,
    /// The run that had written the workspace's state by then.
    pub state_by: Option<RunId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    /// Behind the workspace's earlier applies and destroys.
    InLine,
    /// Holding the run for `require`, or before a retry.
    Preparing,
    Ready,
    /// The intent is stored and TFE is being asked. A job that starts in this stage follows a crash.
    Asking,
    /// Searching for a run whose creation had no clear answer.
    Settling,
    Following,
    /// Reading an errored run before its retry: only a read shows that somebody interrupted it.
    Inspecting,
    /// Waiting for the outputs.
    Collecting(Reason),
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Backoff {
    since: Timestamp,
    tries: u32,
    not_before: Timestamp,
}

impl Backoff {
    fn from(now: Timestamp) -> Self {
        Self {
            since: now,
            tries: 0,
            not_before: now,
        }
    }
}

/// One run that is meant to exist. A retry is a new attempt, with a marker of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Attempt {
    nonce: String,
    began_at: Timestamp,
    /// Requests that may have created a run.
    asks: u32,
    run: Option<RunId>,
    /// When to search once more for a duplicate run, which may send no webhook.
    sweep_at: Option<Timestamp>,
    was_inspected: bool,
    /// Why the last request had no clear answer.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    last_failure: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cancellation {
    pub by: String,
    pub via: Via,
    #[serde(default)]
    pub login: Login,
    pub comment: Option<String>,
}

impl Cancellation {
    pub fn new(by: &Principal, comment: Option<String>) -> Self {
        Self {
            by: by.name.clone(),
            via: by.via,
            login: by.login(),
            comment,
        }
    }
}

/// How a request that names a revision was taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    Created,
    /// The same revision is under way.
    Joined,
    /// The same revision is applied, and nothing has been since.
    Unchanged,
}

impl Operation {
    pub fn new(
        id: OperationId,
        place: WorkspaceIdentity,
        spec: Spec,
        by: &Actor,
        now: Timestamp,
    ) -> Self {
        let warnings = Vec::from_iter(spec.bypassed_repository.as_deref().map(bypass_warning));
        Self {
            id,
            place,
            spec,
            created_by: by.name.clone(),
            created_via: by.via,
            created_at: now,
            updated_at: now,
            finished_at: None,
            version: 1,
            state: State::Pending,
            reason: None,
            detail: None,
            warnings,
            held: None,
            outputs: None,
            proof: None,
            is_released: false,
            rollouts: Vec::new(),
            sharing: Sharing::new(by),
            stage: Stage::InLine,
            backoff: Backoff::from(now),
            attempts: Vec::new(),
            pending_actions: BTreeMap::new(),
            cancellation: None,
            seen: 0,
        }
    }

    /// An operation that starts no run, and follows one that a person started.
    pub fn adopting(
        id: OperationId,
        place: WorkspaceIdentity,
        kind: Kind,
        run: RunId,
        by: &Actor,
        now: Timestamp,
    ) -> Self {
        let attempt = Attempt {
            nonce: String::new(),
            began_at: now,
            asks: 0,
            run: Some(run),
            sweep_at: None,
            was_inspected: false,
            last_failure: String::new(),
        };
        Self {
            stage: Stage::Following,
            attempts: vec![attempt],
            ..Self::new(
                id,
                place,
                Spec {
                    kind,
                    ..Spec::default()
                },
                by,
                now,
            )
        }
    }

    pub fn has_created(&self, run: &RunId) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.asks > 0 && attempt.run.as_ref() == Some(run))
    }

    /// Oldest first.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &RunId> {
        self.attempts.iter().flat_map(|attempt| &attempt.run)
    }

    /// The requests whose outcomes [`advance`] needs to see.
    pub fn requests(&self) -> impl Iterator<Item = &RequestId> {
        self.pending_actions
            .values()
            .map(|pending| &pending.request)
    }

    /// Whether a person has to confirm the current run.
    pub fn confirm(&self) -> Confirm {
        if self.held.is_some() {
            Confirm::Manual
        } else {
            self.spec.confirm
        }
    }

    pub fn is_canceled(&self) -> bool {
        self.cancellation.is_some()
    }

    /// The first cancellation stands.
    pub fn cancel(&mut self, cancellation: Cancellation) {
        self.cancellation.get_or_insert(cancellation);
    }

    pub fn run_message(&self, marker: &Marker) -> String {
        let default = || format!("{} by {}", self.spec.kind, self.created_by);
        let message = self.spec.message.clone().unwrap_or_else(default);
        // First, since the message is shown wherever a run is approved, and often cut.
        let mark = self
            .spec
            .bypassed_repository
            .as_ref()
            .map(|it| format!("[LOCAL FILES, not from {it}] "));
        format!(
            "{}{} {marker}",
            mark.unwrap_or_default(),
            cut(&message, MAX_MESSAGE_LENGTH)
        )
    }

    /// Why it is to stop, if it is.
    pub fn stop(&self, now: Timestamp) -> Option<(Reason, String)> {
        let is_late = self
            .deadline()
            .is_some_and(|time| time.as_millisecond() <= now.as_millisecond());
        match &self.cancellation {
            Some(it) => Some((Reason::Canceled, format!("canceled by {}", it.by))),
            None => is_late.then(|| (Reason::DeadlinePassed, "the deadline has passed".to_owned())),
        }
    }

    /// When a read that begins `now` has to be broken off, for the operation to end in time.
    pub fn time_limit(&self, now: Timestamp) -> Option<Timestamp> {
        let deadline = self
            .deadline()
            .filter(|time| *time > now && !self.state.is_final());
        let requirements = (self.stage == Stage::Preparing)
            .then(|| self.backoff.since.plus(self.spec.require.time_limit()));
        deadline.into_iter().chain(requirements).min()
    }

    fn deadline(&self) -> Option<Timestamp> {
        Some(self.created_at.plus(self.spec.deadline?))
    }

    pub fn is_in_line(&self) -> bool {
        self.stage == Stage::InLine && self.spec.kind.is_ordered()
    }

    /// Whether we created `run` by accident: the operation already has its run among `marked`, or has ended.
    ///
    /// A marker alone does not say so, since a person can queue a run with a copied message.
    pub fn is_duplicate(&self, run: &Run, marked: &[Run]) -> bool {
        // A proxy that repeats a request makes two runs of one.
        let is_echo_of = |wanted: &Run| {
            let (ours, theirs) = (&wanted.facts, &run.facts);
            let authors = ours.created_by.as_ref().zip(theirs.created_by.as_ref());
            authors.is_none_or(|(ours, theirs)| ours == theirs)
                && theirs.created_at.elapsed_since(ours.created_at) < DUPLICATE_WINDOW
        };
        self.attempts.iter().any(|attempt| {
            let is_spare = match &attempt.run {
                Some(wanted) if *wanted == run.id => false,
                Some(wanted) => {
                    attempt.asks > 1 || marked.iter().any(|it| it.id == *wanted && is_echo_of(it))
                }
                None => attempt.asks > 0 && self.stage == Stage::Ended,
            };
            is_spare && self.is_marked(run, attempt)
        })
    }

    /// Also before TFE's answer has named the run. Somebody else can copy a marker only after that.
    pub fn is_origin_of(&self, run: &Run) -> bool {
        let may_be_its = |it: &&Attempt| it.run.as_ref().is_none_or(|id| *id == run.id);
        (self.attempts.iter().filter(may_be_its)).any(|it| self.is_marked(run, it))
    }

    fn is_marked(&self, run: &Run, attempt: &Attempt) -> bool {
        run.facts.workspace_id == self.place.id && run.marker() == Some(self.marker(attempt))
    }

    fn marker(&self, attempt: &Attempt) -> Marker {
        Marker {
            operation: self.id.clone(),
            nonce: attempt.nonce.clone(),
        }
    }

    /// How a request for `wanted` is taken if this is the workspace's newest apply or destroy. `Unchanged`
    /// holds only if nothing else has been applied since. The error names an option that differs.
    pub fn admit(&self, wanted: &Spec) -> Result<Admission, &'static str> {
        let is_under_way = !self.state.is_final() && self.cancellation.is_none();
        if wanted.kind == Kind::Destroy
            && is_under_way
            && self.spec.kind == Kind::Destroy
            && self.spec.differs_from(wanted).is_none()
        {
            // A second would find nothing left to destroy.
            return Ok(Admission::Joined);
        }
        if wanted.revision.is_none() || wanted.revision != self.spec.revision {
            return Ok(Admission::Created);
        }
        let was_partial = !self.spec.targets.is_empty() && self.spec.targets != wanted.targets;
        match self.state {
            State::Succeeded if !was_partial && !wanted.reapply && !self.is_released => {
                Ok(Admission::Unchanged)
            }
            // One that is being canceled will not deliver the revision.
            _ if !is_under_way => Ok(Admission::Created),
            _ => self
                .spec
                .differs_from(wanted)
                .map_or(Ok(Admission::Joined), Err),
        }
    }
}

pub fn bypass_warning(repository: &str) -> String {
    format!(
        "this uses local files, although the workspace takes its configuration from {repository}"
    )
}

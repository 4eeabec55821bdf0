//! One state machine per run. [`advance`] is the only code that changes a [`Run`].

mod decisions;
mod durations;
mod goal;
mod machine;
mod observation;
mod order;
mod schedule;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod timeline;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::{
    decisions::Decisions,
    order::Position,
    schedule::{Schedule, has_come},
    timeline::Timeline,
};
pub use self::{
    durations::{Durations, Stretch},
    goal::Goal,
    machine::advance,
    observation::{Flags, Miss, Notification, Observation, Snapshot},
    schedule::{Lane, PollIntervals},
    timeline::{Source, Step},
};
use super::{
    names::{OperationId, RunId, Workspace, WorkspaceId},
    operation::Marker,
    plan::PlanSummary,
    policy::Review,
    selector::Place,
    status::{Phase, Status, Statuses},
    vcs::CommitRef,
};

#[derive(Debug, Clone)]
pub struct Rules {
    pub statuses: Statuses,
    pub intervals: PollIntervals,
    pub retention: Duration,
}

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub workspace: Workspace,
    pub facts: Facts,
    pub status: Status,
    pub phase: Phase,
    /// When the run entered its status, by TFE's clock.
    pub updated_at: Timestamp,
    /// When we learnt that it had ended.
    pub finished_at: Option<Timestamp>,
    /// Rises whenever the run moves, which tells a read whether it is still fresh.
    pub version: u32,
    pub timeline: Timeline,
    /// Set by a read once the plan and its estimate can no longer change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<PlanSummary>,
    /// If a run task has named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Box<CommitRef>>,
    #[serde(default)]
    decisions: Decisions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    review: Option<Box<Review>>,
    /// An operation that has taken the run for its own, though a person started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adopted_by: Option<OperationId>,
    /// Who asked for the operation that has created it. TFE credits such a run to runbell's own account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    started_by: Option<String>,
    /// It was imported, and has had no event since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unannounced: bool,
    /// The furthest position reported so far. A read can set the status behind it, and a
    /// repeated webhook must not undo that.
    furthest: Position,
    schedule: Schedule,
}

/// What does not change while a run lives. Webhooks and reads each know only a part.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub workspace_id: WorkspaceId,
    pub created_at: Timestamp,
    pub created_by: Option<String>,
    pub message: Option<String>,
    pub url: Option<String>,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    pub kind: Option<Kind>,
}

/// What a run was started to do. Only a read tells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    pub plan_only: bool,
    pub save_plan: bool,
    pub destroy: bool,
    #[serde(default)]
    pub refresh_only: bool,
    /// TFE's answer did not say, so `destroy` means nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_destroy_unknown: bool,
}

impl Facts {
    /// `None` until TFE has said.
    pub fn is_destroy(&self) -> Option<bool> {
        let kind = self.kind.filter(|kind| !kind.is_destroy_unknown);
        kind.map(|kind| kind.destroy)
    }

    fn complete_from(&mut self, other: Facts) {
        self.created_by = self.created_by.take().or(other.created_by);
        // Nothing promises that a webhook carries the whole of a long message.
        let has_marker =
            |message: &Option<String>| message.as_deref().and_then(Marker::find).is_some();
        if self.message.is_none() || (has_marker(&other.message) && !has_marker(&self.message)) {
            self.message = other.message;
        }
        self.url = self.url.take().or(other.url);
        self.project_id = self.project_id.take().or(other.project_id);
        self.project_name = self.project_name.take().or(other.project_name);
        if self.is_destroy().is_none() {
            self.kind = other.kind.or(self.kind);
        }
    }
}

impl Run {
    /// Without its project, which the workspace may have left since.
    pub fn place(&self) -> Place {
        Place::named(&self.workspace, &self.facts.workspace_id)
    }

    /// Whether it was imported after its end, and has had no event since.
    pub fn is_history(&self) -> bool {
        self.is_unannounced && self.is_final()
    }

    /// False until TFE has said.
    pub fn is_speculative(&self) -> bool {
        self.facts.kind.is_some_and(|it| it.plan_only)
    }

    /// Whether a run task has told of it, and named no commit.
    pub fn is_without_commit(&self) -> bool {
        self.schedule.has_tasks && self.commit.is_none()
    }

    /// `None` for a run that no policy has concerned.
    pub fn review(&self) -> Option<&Review> {
        self.review.as_deref()
    }

    pub fn is_final(&self) -> bool {
        self.finished_at.is_some()
    }

    /// When to check the run, unless it is heard from first.
    pub fn check_at(&self) -> Option<Timestamp> {
        self.schedule.check_at
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        has_come(self.check_at(), now)
    }

    pub fn is_due_early(&self, now: Timestamp) -> bool {
        has_come(self.early_check_at(), now)
    }

    /// When to check the run ahead of its deadline, if that is cheap.
    pub fn early_check_at(&self) -> Option<Timestamp> {
        self.schedule.early_at
    }

    /// Whether a client has said that it will still be waiting for the run at `time`.
    pub fn is_watched_after(&self, time: Timestamp) -> bool {
        self.schedule.watched_until > Some(time)
    }

    /// Whether somebody is held up until the run's next move. An operation can wait days for a person.
    pub fn is_awaited(&self, now: Timestamp) -> bool {
        self.is_watched_after(now) || (self.operation().is_some() && !self.needs_person())
    }

    /// Whether the run is silent past its deadline and no read has vouched for it.
    pub fn is_stale(&self) -> bool {
        self.schedule.miss.is_some()
    }

    /// The operation that is to hear of the run's moves.
    pub fn operation(&self) -> Option<OperationId> {
        self.adopted_by
            .clone()
            .or_else(|| Some(self.marker()?.operation))
    }

    pub fn author(&self) -> Option<&str> {
        (self.started_by.as_deref()).or(self.facts.created_by.as_deref())
    }

    /// The operation whose starter may be the run's true author, until that is known.
    pub fn unproven_origin(&self) -> Option<OperationId> {
        Some(
            self.marker()
                .filter(|_| self.started_by.is_none())?
                .operation,
        )
    }

    /// What ties the run to the operation that created it.
    pub fn marker(&self) -> Option<Marker> {
        Marker::find(self.facts.message.as_deref()?)
    }

    /// Whether TFE has deleted the run, as far as we can tell. It is not read again, and has no outcome.
    pub fn is_lost(&self) -> bool {
        self.lost_at().is_some()
    }

    pub fn lost_at(&self) -> Option<Timestamp> {
        self.schedule.lost_at
    }

    pub fn is_stuck(&self) -> bool {
        self.schedule.stuck
    }

    /// Whether a webhook will tell of the run's next stop. None comes for a plan-only run, and
    /// none is promised when a plan has been saved.
    pub fn notifies(&self) -> bool {
        let is_saving = self.facts.kind.is_some_and(|kind| kind.save_plan)
            && matches!(
                self.phase,
                Phase::Queued | Phase::Planning | Phase::Checking
            );
        self.schedule.notifies && !is_saving
    }

    /// Whether the run may have changed something. One that failed after its confirmation counts.
    pub fn may_have_applied(&self) -> bool {
        let went_through = |phase| self.timeline.went_through(phase);
        went_through(Phase::Applying)
            || self.phase == Phase::Applied
            || (self.phase == Phase::Errored && went_through(Phase::NeedsConfirmation))
    }

    pub fn lane(&self) -> Lane {
        let is_missing = self.schedule.miss == Some(Miss::NotFound);
        match !self.schedule.urgent && (self.needs_person() || is_missing) {
            true => Lane::Waiting,
            false => Lane::Active,
        }
    }

    /// Whether, as far as we know, the run holds a place in its workspace's queue.
    pub fn is_in_queue(&self) -> bool {
        !self.is_final() && !self.is_lost() && !self.bypasses_queue() && !self.schedule.overtaken
    }

    /// Whether the run has got its turn, which means that older runs should have ended.
    pub fn has_started(&self) -> bool {
        let at_work = !self.is_final() && !matches!(self.phase, Phase::Queued | Phase::Unknown);
        !self.bypasses_queue() && (at_work || self.phase == Phase::Applied)
    }

    /// Whether this run should have ended for `newer`, which has started, to get its turn.
    pub fn is_overtaken_by(&self, newer: &Run) -> bool {
        self.is_ahead_of(newer) && self.created_second() <= newer.created_second()
    }

    /// What to record at the deadline in place of a read, if the queue explains the silence.
    pub fn blocked_by_queue<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Run>,
    ) -> Option<Observation> {
        let blocked = self.is_behind_one_of(others);
        let is_explained = blocked || (self.is_blocked() && self.may_be_queued());
        is_explained.then_some(Observation::Queue { blocked })
    }

    pub fn is_behind_one_of<'a>(&self, others: impl IntoIterator<Item = &'a Run>) -> bool {
        let blocks = |other: &Run| other.is_ahead_of(self) && !other.is_stale();
        self.may_be_queued() && others.into_iter().any(blocks)
    }

    /// Whether the run was behind another when its queue was last checked.
    pub fn is_blocked(&self) -> bool {
        self.schedule.blocked
    }

    /// Whether the queue can explain the run's silence.
    pub fn may_be_queued(&self) -> bool {
        self.status.is_pending() && self.is_in_queue() && self.notifies() && !self.schedule.urgent
    }

    fn is_ahead_of(&self, other: &Run) -> bool {
        self.id != other.id
            && self.facts.workspace_id == other.facts.workspace_id
            && self.is_in_queue()
            && (self.created_second() < other.created_second() || !self.status.is_pending())
    }

    /// Webhooks carry whole seconds, so finer times cannot order two runs.
    fn created_second(&self) -> i64 {
        self.facts.created_at.as_second()
    }

    fn bypasses_queue(&self) -> bool {
        let kind = self.facts.kind.unwrap_or_default();
        let applies = matches!(self.phase, Phase::Applying | Phase::Applied);
        kind.plan_only || self.status.is_saved_plan() || (kind.save_plan && !applies)
    }
}

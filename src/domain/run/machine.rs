//! The transition function.

use jiff::Timestamp;

use super::{
    Facts, Miss, Notification, Observation, Rules, Run, Snapshot, Source, Step,
    decisions::{Decisions, has_taken_effect},
    order::Position,
    schedule::{Schedule, next_check, next_early_check},
    timeline::Timeline,
};
use crate::domain::{
    action::{Action, Decision},
    event::EventType,
    names::{RunId, Workspace},
    policy::ReviewChange,
    status::{Phase, Status},
    time::TimeExt,
    vcs::CommitRef,
};

/// Reads in a row that find no such run. At the default intervals they take half an hour.
const DENIALS_UNTIL_LOST: u32 = 5;

/// Applies one observation, and returns the run, with its next check, and the event that this
/// causes. `None` means that the run is untracked and the observation cannot start it.
pub fn advance(
    run: Option<Run>,
    observation: Observation,
    rules: &Rules,
    now: Timestamp,
) -> Option<(Run, Option<EventType>)> {
    let run = run.or_else(|| untouched(&observation, rules, now))?;
    let mut machine = Machine { run, rules, now };
    let event = match observation {
        Observation::Webhook(notification) => machine.webhook(*notification),
        Observation::Task(request, commit) => machine.task(*request, commit),
        Observation::Read {
            snapshot,
            version_before,
        } => machine.read(*snapshot, version_before),
        Observation::Asking(decision) => {
            machine.run.decisions.asking = Some(decision);
            None
        }
        Observation::Adopted(operation) => {
            machine.run.adopted_by = Some(operation);
            None
        }
        Observation::StartedBy(name) => {
            machine.run.started_by = Some(name);
            None
        }
        // A run that is tracked already has its own news, which an import must not swallow.
        Observation::Imported(_) if machine.run.version > 0 => None,
        Observation::Imported(snapshot) => {
            machine.read(*snapshot, None);
            machine.run.is_unannounced = true;
            None
        }
        Observation::ConfirmedBy(name) => {
            machine.run.decisions.confirmed_by = Some(name);
            None
        }
        Observation::Answered(accepted) => machine.answered(accepted),
        Observation::PartlyOverridden(decision) => Some(machine.record(decision)),
        Observation::Reviewed(change) => machine.reviewed(change),
        _ if machine.run.is_final() || machine.run.is_lost() => None,
        Observation::Deleted => Some(machine.lose()),
        // A run that was heard from while the read was failing is not stale.
        Observation::Missed { version_before, .. } if version_before != machine.run.version => None,
        Observation::Missed { miss, .. } => machine.back_off(Some(miss)),
        Observation::Queue { blocked } => machine.queued(blocked),
        Observation::Overtaken => machine.overtaken(),
        Observation::Watched { until } => machine.watched(until),
    };
    machine.run.is_unannounced &= event.is_none();
    Some((machine.run, event))
}

/// A run at version 0, which the observation that introduces it will move to its first status.
fn untouched(observation: &Observation, rules: &Rules, now: Timestamp) -> Option<Run> {
    let blank = |id: &RunId, workspace: &Workspace, facts: &Facts, status: &Status| Run {
        id: id.clone(),
        workspace: workspace.clone(),
        facts: facts.clone(),
        status: status.clone(),
        phase: Phase::Unknown,
        updated_at: facts.created_at,
        finished_at: None,
        version: 0,
        timeline: Timeline::default(),
        figures: None,
        commit: None,
        decisions: Decisions::default(),
        review: None,
        adopted_by: None,
        started_by: None,
        is_unannounced: false,
        furthest: Position {
            status: status.clone(),
            phase: Phase::Unknown,
            is_final: false,
            at: Timestamp::MIN,
        },
        schedule: Schedule::default(),
    };
    match observation {
        // A replay verifies for ever, and must not bring back a run that retention removed.
        Observation::Webhook(it) if it.at < now.minus(rules.retention) => None,
        Observation::Task(it, _) if it.facts.created_at < now.minus(rules.retention) => None,
        Observation::Webhook(it) | Observation::Task(it, _) => {
            Some(blank(&it.run_id, &it.workspace, &it.facts, &it.status))
        }
        Observation::Read { snapshot: it, .. } | Observation::Imported(it) => {
            let workspace = it.workspace.as_ref()?;
            Some(blank(&it.run_id, workspace, &it.facts, &it.status))
        }
        _ => None,
    }
}

struct Machine<'a> {
    run: Run,
    rules: &'a Rules,
    now: Timestamp,
}

impl Machine<'_> {
    fn webhook(&mut self, notification: Notification) -> Option<EventType> {
        let statuses = &self.rules.statuses;
        let trigger = notification.trigger.as_ref();
        let status_is_known = statuses.knows(&notification.status);
        let needs_lookup = !status_is_known
            || !trigger.is_some_and(|it| it.is_known_for_runs() && !it.may_be_a_stop());
        let confirmable = status_is_known && trigger.is_some_and(|it| it.asks_for_a_person());
        let phase = statuses.phase(&notification.status, confirmable);
        let position = Position {
            status: notification.status.clone(),
            phase,
            is_final: phase.is_final(),
            at: notification.at,
        };
        let step = Step {
            trigger: notification.trigger,
            by: notification.by,
            ..self.step(notification.status, phase, notification.at, Source::Webhook)
        };

        self.run.facts.complete_from(notification.facts);
        if !std::mem::replace(&mut self.run.schedule.notifies, true) {
            // Webhooks do come, so the frequent reads for a silent run can stop.
            self.reschedule();
        }
        let is_contradiction = self.is_contradicted_by(&position);
        if self.run.is_unannounced && self.is_at(&position) {
            // The import came between the move and its webhook.
            return Some(EventType::RunEntered(phase));
        }
        if !self.is_news(&position) {
            let furthest = &self.run.furthest;
            // Within one second, nothing says whether an unknown status came first or last.
            let is_in_doubt =
                !statuses.knows(&furthest.status) && furthest.at.as_second() == step.at.as_second();
            if (self.run.timeline.backfill(step, statuses) && is_in_doubt) || is_contradiction {
                self.check_by(self.now);
            }
            return None;
        }
        self.run.workspace = notification.workspace;
        let was_overtaken = self.run.schedule.overtaken;
        let event = self.move_to(position, step);
        if was_overtaken {
            // A late webhook that does not end the run leaves the suspicion standing.
            self.overtaken();
        }
        if event.is_none() {
            // The status recurred, so a read that is in flight may be out of date.
            self.run.version = self.run.version.saturating_add(1);
        }
        if needs_lookup || is_contradiction {
            self.check_by(self.now);
        }
        event
    }

    /// Only the stage can place a request among what else is known: it may be a late repeat.
    fn task(&mut self, request: Notification, commit: Option<Box<CommitRef>>) -> Option<EventType> {
        let phase = self.rules.statuses.phase(&request.status, false);
        let position = Position {
            status: request.status.clone(),
            phase,
            is_final: false,
            at: match self.run.version {
                0 => request.facts.created_at,
                _ => self.run.furthest.at,
            },
        };
        self.run.facts.complete_from(request.facts);
        self.run.commit = self.run.commit.take().or(commit);
        self.run.schedule.has_tasks = true;
        if !self.is_news(&position) {
            return None;
        }
        self.run.workspace = request.workspace;
        let step = self.step(
            request.status,
            phase,
            request.at.max(self.run.updated_at),
            Source::Webhook,
        );
        self.move_to(position, step)
    }

    fn read(&mut self, snapshot: Snapshot, version_before: Option<u32>) -> Option<EventType> {
        let statuses = &self.rules.statuses;
        let phase = statuses.phase(&snapshot.status, snapshot.flags.confirmable);
        let position = Position {
            status: snapshot.status.clone(),
            phase,
            is_final: phase.is_final() || (snapshot.listed_as_final && phase == Phase::Unknown),
            at: snapshot.as_of,
        };
        let is_fresh = version_before == Some(self.run.version);
        let is_believed = is_fresh || self.is_at(&position) || self.is_news(&position);

        self.run.facts.complete_from(snapshot.facts);
        self.run.decisions.was_canceled |= snapshot.was_canceled;
        if !matches!(
            phase,
            Phase::Queued
                | Phase::Planning
                | Phase::Checking
                | Phase::NeedsOverride
                | Phase::Unknown
        ) {
            self.run.figures = snapshot.figures.or(self.run.figures.take());
        }
        if self.run.is_final() || !is_believed {
            return None;
        }
        let was_lost = self.run.is_lost();
        if was_lost {
            self.run.schedule.restart(self.now);
        }
        let last = self.run.decisions.accepted.last();
        // If the run still waits, TFE has dropped the action and a person is needed again.
        let is_reopened = last.is_some_and(|it| has_taken_effect(it, self.now))
            && std::mem::take(&mut self.run.schedule.decided)
            && self.run.needs_person();
        if let Some(workspace) = snapshot.workspace {
            self.run.workspace = workspace;
        }
        // TFE keeps one time for a status that recurs, which may be that of the first visit.
        let entered_at = (snapshot.history.iter())
            .find(|(status, at)| *status == snapshot.status && *at >= self.run.updated_at)
            .map_or(snapshot.as_of, |(_, at)| *at);
        let step = self.step(snapshot.status, phase, entered_at, Source::Read);
        let event = self.move_to(position, step);

        for (status, at) in snapshot.history {
            if statuses.knows(&status) {
                let phase = statuses.phase(&status, false);
                let step = self.step(status, phase, at, Source::Read);
                self.run.timeline.backfill(step, statuses);
            }
        }
        if snapshot.is_listed && phase == Phase::Unknown && !was_lost {
            // Only a read of its own can settle the run, so a list must not put that off.
            return event.inspect(|_| self.check_by(self.now));
        }
        event.or_else(|| {
            self.run.schedule.overtaken = false;
            let stuck = self.back_off(None);
            let is_updated = is_reopened || was_lost;
            self.run.version = self.run.version.saturating_add(is_updated.into());
            stuck.or(is_updated.then_some(EventType::RunUpdated))
        })
    }

    fn answered(&mut self, accepted: Option<Decision>) -> Option<EventType> {
        self.run.decisions.asking = None;
        let decision = accepted?;
        if self.run.status == decision.status && !self.run.is_final() {
            self.run.schedule.restart(self.now);
            self.run.schedule.decided = true;
            self.reschedule();
            if matches!(decision.action, Action::Override | Action::ForceCancel) {
                // No webhook is promised for where these lead.
                self.check_by(self.now.plus(self.rules.intervals.crossing_time()));
            }
        }
        Some(self.record(decision))
    }

    fn record(&mut self, decision: Decision) -> EventType {
        self.run.version = self.run.version.saturating_add(1);
        self.run.decisions.accept(decision);
        EventType::RunAction
    }

    fn reviewed(&mut self, change: ReviewChange) -> Option<EventType> {
        let event = match change {
            ReviewChange::Terms(_) => Some(EventType::RunUpdated),
            ReviewChange::Approved(_) => Some(EventType::ApprovalGiven),
            ReviewChange::Withdrawn(_) => Some(EventType::ApprovalWithdrawn),
            ReviewChange::Bypassed(_) => Some(EventType::Bypassed),
            ReviewChange::Cleared => None,
        };
        let mut review = self.run.review.take().unwrap_or_default();
        let has_changed = review.apply(change) && event.is_some();
        self.run.review = Some(review).filter(|it| !it.is_empty());
        self.run.version = self.run.version.saturating_add(has_changed.into());
        event.filter(|_| has_changed)
    }

    fn queued(&mut self, blocked: bool) -> Option<EventType> {
        // A webhook may have moved the run since the queue was checked.
        if self.run.may_be_queued() {
            let early_at = self.run.schedule.early_at;
            self.run.schedule.restart(self.now);
            self.run.schedule.blocked = blocked;
            self.reschedule();
            if !blocked {
                // Its way may have been clear for a while.
                self.check_early_by(early_at);
            }
        }
        None
    }

    fn overtaken(&mut self) -> Option<EventType> {
        self.run.schedule.overtaken = true;
        self.check_by(self.now.plus(self.rules.intervals.crossing_time()));
        None
    }

    fn watched(&mut self, until: Timestamp) -> Option<EventType> {
        let schedule = &mut self.run.schedule;
        schedule.watched_until = schedule.watched_until.max(Some(until));
        if let Some(time) = next_check(&self.run, &self.rules.intervals, self.now) {
            self.run.schedule.check_by(time);
        }
        self.check_early_by(next_early_check(&self.run, &self.rules.intervals, self.now));
        None
    }

    fn is_news(&self, position: &Position) -> bool {
        !self.run.is_final() && position.is_past(&self.run.furthest, &self.rules.statuses)
    }

    /// Whether its time says one thing about the order, and its stage another. One of TFE's clocks
    /// may be wrong, or a status may have recurred; only a read tells.
    fn is_contradicted_by(&self, position: &Position) -> bool {
        let (run, statuses) = (&self.run, &self.rules.statuses);
        if run.version == 0
            || position.is_final
            || !statuses.knows(&run.status)
            || !statuses.knows(&position.status)
        {
            return false;
        }
        let theirs = (
            statuses.stage(&position.status),
            position.phase.waits_for_a_person(),
        );
        let ours = (statuses.stage(&run.status), run.phase.waits_for_a_person());
        theirs != ours && (theirs > ours) != self.is_news(position)
    }

    fn is_at(&self, position: &Position) -> bool {
        let run = &self.run;
        run.version > 0
            && (&run.status, run.phase, run.is_final())
                == (&position.status, position.phase, position.is_final)
    }

    /// Returns no event if the run is there already.
    fn move_to(&mut self, position: Position, step: Step) -> Option<EventType> {
        let stays = self.is_at(&position);
        let is_final = position.is_final;
        if self.is_news(&position) {
            self.run.furthest = position;
        }
        if stays {
            return None;
        }
        let run = &mut self.run;
        let event = if run.version == 0 || run.phase != step.phase || is_final {
            EventType::RunEntered(step.phase)
        } else {
            EventType::RunUpdated
        };
        let is_new_step =
            run.version == 0 || (&run.status, run.phase) != (&step.status, step.phase);
        run.version = run.version.saturating_add(1);
        run.finished_at = is_final.then_some(self.now);
        if is_new_step {
            run.status = step.status.clone();
            run.phase = step.phase;
            run.updated_at = step.at;
            run.timeline.push(step);
        }
        run.schedule.restart(self.now);
        self.reschedule();
        Some(event)
    }

    /// Backs off after a check that found no progress, and reports a stuck run once.
    fn back_off(&mut self, miss: Option<Miss>) -> Option<EventType> {
        let (was_due, needs_person) = (self.run.is_due(self.now), self.run.needs_person());
        let schedule = &mut self.run.schedule;
        if schedule.miss == miss || miss == Some(Miss::NoToken) {
            // A read ahead of the deadline was a side effect of other work, and must not lengthen the back-off.
            let counts = was_due && !schedule.urgent;
            schedule.repeats = schedule.repeats.saturating_add(counts.into());
        } else {
            schedule.repeats = 0;
        }
        schedule.miss = miss;
        schedule.urgent = false;
        if miss == Some(Miss::NotFound) && schedule.repeats.saturating_add(1) >= DENIALS_UNTIL_LOST
        {
            return Some(self.lose());
        }

        let is_overdue =
            self.now.elapsed_since(schedule.quiet_since) >= self.rules.intervals.stuck_after;
        let became_stuck = is_overdue && !schedule.stuck && !needs_person && !schedule.blocked;
        schedule.stuck |= became_stuck;
        self.reschedule();
        // An imported run that hangs is no news until it has moved.
        (became_stuck && !self.run.is_unannounced).then_some(EventType::RunStuck)
    }

    fn lose(&mut self) -> EventType {
        self.run.schedule.restart(self.now);
        self.run.schedule.miss = Some(Miss::NotFound);
        self.run.schedule.lost_at = Some(self.now);
        self.run.version = self.run.version.saturating_add(1);
        EventType::RunUpdated
    }

    fn check_by(&mut self, time: Timestamp) {
        if !self.run.is_final() && !self.run.is_lost() {
            self.run.schedule.urgent = true;
            self.run.schedule.check_by(time);
        }
    }

    fn check_early_by(&mut self, time: Option<Timestamp>) {
        let early_at = &mut self.run.schedule.early_at;
        *early_at = time.into_iter().chain(*early_at).min();
    }

    fn reschedule(&mut self) {
        self.run.schedule.early_at = next_early_check(&self.run, &self.rules.intervals, self.now);
        if !self.run.schedule.urgent {
            self.run.schedule.check_at = next_check(&self.run, &self.rules.intervals, self.now);
        }
    }

    fn step(&self, status: Status, phase: Phase, at: Timestamp, source: Source) -> Step {
        Step::new(status, phase, at, self.now, source)
    }
}

//! What must hold after any schedule, once things have come to rest.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{
    log,
    schedule::{History, PROTECTED, Schedule},
    settling::settle,
};
use crate::{
    api::{self, State},
    sim::{self, Action, Status},
};

/// Everything, as TFE has it and as the service has it.
pub struct Outcome {
    pub in_tfe: Vec<sim::Run>,
    webhooks: Vec<sim::Delivery>,
    lost_webhooks: Vec<String>,
    pub has_stalled_a_write: bool,
    pub has_policy: bool,
    runs: BTreeMap<String, api::Run>,
    pub operations: Vec<api::Operation>,
    pub rollouts: Vec<api::Rollout>,
    pub events: Vec<api::Event>,
    audit: Vec<api::AuditEntry>,
    pub history: History,
}

impl Outcome {
    pub async fn at_rest(schedule: &Schedule) -> Result<Self> {
        settle(schedule).await?;
        Self::read(schedule)
            .await
            .context("the service does not answer")
    }

    async fn read(schedule: &Schedule) -> Option<Self> {
        let (sim, mut runs, mut rollouts) = (&schedule.cluster.sim, BTreeMap::new(), Vec::new());
        for run in schedule
            .get::<api::RunPage>("/v1/runs?limit=1000")
            .await?
            .runs
        {
            runs.insert(
                run.id.to_string(),
                schedule.get(&format!("/v1/runs/{}", run.id)).await?,
            );
        }
        for rollout in schedule
            .get::<api::RolloutPage>("/v1/rollouts")
            .await?
            .rollouts
        {
            rollouts.push(
                schedule
                    .get(&format!("/v1/rollouts/{}", rollout.id))
                    .await?,
            );
        }
        while !schedule.consume().await? {}
        Some(Self {
            in_tfe: sim.runs(),
            webhooks: sim.webhooks(),
            has_stalled_a_write: schedule.cluster.chaos.has_stalled_a_write.load(Relaxed),
            has_policy: schedule.has_policy,
            runs,
            rollouts,
            operations: schedule
                .get::<api::OperationPage>("/v1/operations?limit=1000")
                .await?
                .operations,
            events: schedule
                .get::<api::EventPage>("/v1/events?limit=1000")
                .await?
                .events,
            audit: schedule
                .get::<api::AuditPage>("/v1/audit?limit=1000")
                .await?
                .entries,
            lost_webhooks: schedule.cluster.lost_webhooks.lock().unwrap().clone(),
            history: std::mem::take(&mut schedule.history()),
        })
    }

    pub fn check(&self) -> Result<()> {
        ensure!(log::panics() == 0, "a task panicked");
        self.nothing_acknowledged_is_lost()?;
        self.every_run_ends_as_in_tfe()?;
        self.nothing_is_done_twice()?;
        self.nothing_is_approved_without_the_right()?;
        self.nothing_is_confirmed_without_its_policies_met()?;
        self.a_rule_acts_once_for_a_cause_and_never_destroys()?;
        self.every_action_is_audited()?;
        self.success_is_real()?;
        self.no_step_starts_before_its_turn()?;
        self.no_step_starts_in_a_pause()?;
        self.each_report_comes_once_and_is_true()?;
        self.no_guarded_resource_is_changed_unseen()?;
        self.no_cursor_skips()
    }

    fn each_report_comes_once_and_is_true(&self) -> Result<()> {
        for theirs in self
            .in_tfe
            .iter()
            .filter(|it| self.runs.contains_key(&it.id.to_string()))
        {
            let id = theirs.id.to_string();
            let events = Vec::from_iter(self.events.iter().filter(|it| it.subject == id));
            let place = |kind: &str| events.iter().position(|it| it.kind == kind);
            let reports = Vec::from_iter(events.iter().filter(|it| it.is_report()));
            let kinds = Vec::from_iter(
                reports
                    .iter()
                    .map(|it| it.kind.trim_start_matches("runbell.report.")),
            );
            ensure!(
                matches!(kinds[..], ["plan", "final"] | ["final"]),
                "{id} has the reports {kinds:?}"
            );
            let end = events
                .iter()
                .position(|it| it.data_as::<api::Run>().is_some_and(|it| it.is_final));
            ensure!(
                end < place("runbell.report.final"),
                "the final report of {id} came before its end"
            );
            for report in reports {
                let found = report
                    .data_as::<api::Report>()
                    .context("a report")?
                    .findings;
                let listed = Vec::from_iter(found.resources.iter().map(|it| &it.address));
                let is_true = theirs.spec.resources.is_empty()
                    || listed
                        .iter()
                        .copied()
                        .eq(theirs.spec.resources.iter().map(|it| &it.0));
                ensure!(
                    is_true || !found.resources_complete,
                    "a report of {id} lists {listed:?}"
                );
                let says_why =
                    found.resources_complete || !found.has_plan() || !found.unreadable.is_empty();
                ensure!(
                    says_why,
                    "a report of {id} lacks its resources, and does not say why"
                );
            }
        }
        Ok(())
    }

    fn no_guarded_resource_is_changed_unseen(&self) -> Result<()> {
        let guarded = self
            .in_tfe
            .iter()
            .filter(|run| run.spec.resources.iter().any(|it| it.0 == PROTECTED));
        for run in guarded {
            let is_unseen = run
                .event(Action::Confirm)
                .and_then(|it| it.comment.as_ref())
                .is_some_and(|it| it.contains("through a runbell operation"));
            ensure!(
                !is_unseen,
                "an operation confirmed {}, which changes {PROTECTED}",
                run.id
            );
        }
        Ok(())
    }

    fn nothing_acknowledged_is_lost(&self) -> Result<()> {
        let lost = &self.lost_webhooks;
        ensure!(lost.is_empty(), "acknowledged, and not committed: {lost:?}");
        for webhook in self.webhooks.iter().filter(|it| it.outcome.is_success()) {
            let (id, status) = (webhook.run, webhook.status.as_str());
            let timeline = self
                .runs
                .get(&id.to_string())
                .and_then(|it| it.timeline.as_ref());
            let has_step =
                timeline.is_some_and(|steps| steps.iter().any(|it| it.status.as_str() == status));
            ensure!(
                has_step,
                "the webhook `{status}` of {id} was acknowledged and lost"
            );
        }
        for (id, _) in &self.history.operations {
            ensure!(
                self.operations.iter().any(|it| it.id == *id),
                "{id} is lost"
            );
        }
        for id in &self.history.rollouts {
            ensure!(self.rollouts.iter().any(|it| it.id == *id), "{id} is lost");
        }
        for request in self
            .history
            .requests
            .iter()
            .filter(|it| it.status == Some(202) && !it.is_only_an_approval)
        {
            let (run, comment) = (request.run, &request.comment);
            let decisions = &self.runs[&run.to_string()].decisions;
            ensure!(
                decisions
                    .iter()
                    .any(|it| it.comment.as_ref() == Some(comment)),
                "{run} has lost {comment}"
            );
            ensure!(
                self.times_done(comment) > 0,
                "{comment} was answered 202, and TFE never took it"
            );
        }
        Ok(())
    }

    fn every_action_is_audited(&self) -> Result<()> {
        let done = Vec::from_iter(
            self.audit
                .iter()
                .filter(|it| it.result == api::AuditResult::Ok),
        );
        for request in self
            .history
            .requests
            .iter()
            .filter(|it| it.status == Some(202))
        {
            let is_it = |it: &&api::AuditEntry| it.comment.as_ref() == Some(&request.comment);
            ensure!(
                done.iter().any(is_it),
                "{} has no entry in the audit log",
                request.comment
            );
        }
        for (id, run) in &self.runs {
            let is_action = |it: &&&api::AuditEntry| {
                it.subject.as_ref() == Some(id)
                    && it.action.to_string().parse::<api::Action>().is_ok()
            };
            let (entries, decisions) = (
                done.iter().filter(is_action).count(),
                run.decisions
                    .iter()
                    .filter(|it| it.via != api::Via::Tfe)
                    .count(),
            );
            ensure!(
                entries == decisions,
                "{id} has {decisions} decisions and {entries} entries"
            );
        }
        Ok(())
    }

    fn every_run_ends_as_in_tfe(&self) -> Result<()> {
        for theirs in &self.in_tfe {
            let Some(ours) = self.runs.get(&theirs.id.to_string()) else {
                continue;
            };
            let (id, status) = (&ours.id, theirs.status());
            ensure!(
                ours.status.as_str() == status.as_str(),
                "{id} is `{}`, and in TFE `{status}`",
                ours.status
            );
            let (id, kind) = (id.as_str(), format!("runbell.run.{}", ours.phase));
            let ends = self
                .events
                .iter()
                .filter(|it| it.subject == id && it.kind == kind)
                .count();
            ensure!(ends == 1, "{id} has {ends} final events");
        }
        Ok(())
    }

    fn nothing_is_done_twice(&self) -> Result<()> {
        for request in &self.history.requests {
            ensure!(
                self.times_done(&request.comment) <= 1,
                "TFE took {} twice",
                request.comment
            );
        }
        for operation in &self.operations {
            let id = &operation.id;
            let confirmed = self
                .runs_of(operation)
                .filter(|run| ours(run).any(|it| it.action == Some(Action::Confirm)));
            ensure!(confirmed.count() <= 1, "runbell confirmed two runs of {id}");
            let runs = self.runs_of(operation).count();
            ensure!(
                runs <= 1 || self.has_stalled_a_write,
                "{id} created {runs} runs"
            );
            let is_same_request = |other: &&api::Operation| {
                other.message.is_some() && other.message == operation.message
            };
            ensure!(
                self.operations.iter().filter(is_same_request).count() <= 1,
                "the request for {id} made two operations"
            );
            let is_end = |it: &&api::Event| {
                it.subject == id.as_str()
                    && it.data_as::<api::Operation>().is_some_and(|it| it.is_final)
            };
            ensure!(
                self.events.iter().filter(is_end).count() == 1,
                "{id} did not end exactly once"
            );
        }
        Ok(())
    }

    fn nothing_is_approved_without_the_right(&self) -> Result<()> {
        for run in &self.in_tfe {
            for event in
                ours(run).filter(|it| matches!(it.action, Some(Action::Confirm | Action::Override)))
            {
                let comment = event.comment.as_deref().unwrap_or_default();
                let request = self
                    .history
                    .requests
                    .iter()
                    .find(|it| comment.contains(&it.comment));
                let is_refused = request.is_some_and(|it| it.is_refused);
                ensure!(
                    !is_refused || self.has_stalled_a_write,
                    "{} took a request that was refused: {comment}",
                    run.id
                );
                // runbell reads the name after it is asked; an operation asks once the plan is done.
                let asked_at = request
                    .map(|it| it.sent_at)
                    .or(run.entered(Status::Planned));
                let is_in_reach = self.was_called_dev(
                    run.workspace_id,
                    asked_at.unwrap_or(run.created_at),
                    event.at,
                );
                let is_destroy = run.spec.destroy && event.action == Some(Action::Confirm);
                let has_right = comment.contains("by root")
                    || (comment.contains("by rule:") && !is_destroy)
                    || (comment.contains("by dev") && is_in_reach && !is_destroy);
                ensure!(
                    has_right,
                    "{} in {} was approved without the right: {comment}",
                    run.id,
                    run.workspace()
                );
            }
        }
        Ok(())
    }

    fn success_is_real(&self) -> Result<()> {
        for operation in &self.operations {
            let has_applied = self
                .run_in_tfe(operation.runs.last())
                .is_some_and(|it| it.status() == Status::Applied);
            let has_succeeded = operation.state == State::Succeeded;
            ensure!(
                has_applied || !has_succeeded,
                "{} succeeded, and its run did not apply",
                operation.id
            );
            ensure!(
                operation.state != State::Failed || !has_applied,
                "{} failed, and its run applied",
                operation.id
            );
        }
        Ok(())
    }

    fn no_cursor_skips(&self) -> Result<()> {
        let ids = |events: &[api::Event]| Vec::from_iter(events.iter().map(|it| it.id.clone()));
        ensure!(
            self.events
                .iter()
                .zip(1..)
                .all(|(it, number)| it.sequence.0 == number),
            "the log has a gap"
        );
        ensure!(
            ids(&self.history.consumed) == ids(&self.events),
            "the consumer did not get the log"
        );
        let mut first_arrivals = BTreeMap::new();
        for event in &self.events {
            let arrival = self
                .history
                .delivered
                .iter()
                .position(|it| it.id == event.id);
            ensure!(
                arrival.is_some(),
                "the sink never got event {}",
                event.sequence
            );
            let previous = first_arrivals.insert(&event.subject, arrival).flatten();
            ensure!(
                previous < arrival,
                "the sink got event {} too early",
                event.sequence
            );
        }
        Ok(())
    }

    pub fn run_in_tfe(&self, id: Option<&api::RunId>) -> Option<&sim::Run> {
        let id = id?.as_str();
        self.in_tfe.iter().find(|it| it.id.to_string() == id)
    }

    fn runs_of(&self, operation: &api::Operation) -> impl Iterator<Item = &sim::Run> {
        self.in_tfe
            .iter()
            .filter(|run| run.message().contains(operation.id.as_str()))
    }

    fn times_done(&self, comment: &str) -> usize {
        let events = self.in_tfe.iter().flat_map(ours);
        events
            .filter(|it| it.comment.as_ref().is_some_and(|it| it.contains(comment)))
            .count()
    }

    /// At any moment from `from` to `to`.
    pub fn was_called_dev(
        &self,
        workspace: sim::WorkspaceId,
        from: Timestamp,
        to: Timestamp,
    ) -> bool {
        let names = Vec::from_iter(
            self.history
                .names
                .iter()
                .filter(|it| it.0 == workspace && it.2 <= to),
        );
        let first = names.iter().rposition(|it| it.2 < from).unwrap_or(0);
        names[first..].iter().any(|it| it.1.starts_with("dev"))
    }
}

/// The actions that runbell took on the run.
pub fn ours(run: &sim::Run) -> impl Iterator<Item = &sim::RunEvent> {
    run.events
        .iter()
        .filter(|it| it.action.is_some() && it.actor == "release-bot")
}

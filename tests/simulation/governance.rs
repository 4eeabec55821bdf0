//! The steps and the invariant of policies and freezes.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::{
    cluster::request,
    invariants::{Outcome, ours},
    schedule::{CLIENT_TIMEOUT, Schedule},
};
use crate::{
    api,
    domain::time::Clock,
    sim::{self, Action, Status},
};

/// `author` starts every run that is started in TFE.
pub const PEOPLE: &str = "[{ name = 'lead', tfe = 'lead' }, { name = 'second', tfe = 'second' }, { name = 'third', tfe = 'third' }, { name = 'author', tfe = 'dev-1' }]";
pub const POLICIES: &str =
    "[{ name = 'production', workspaces = 'acme/prod-*', approvals = 2, forbid_own_runs = true }]";
const PERSON_OF: [(&str, &str); 6] = [
    ("root-token", "lead"),
    ("root-phone-token", "lead"),
    ("root-2-token", "second"),
    ("root-3-token", "third"),
    ("root-author-token", "author"),
    ("root-machine-token", ""),
];
/// More than two replicas' clocks differ.
const SKEW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Governance {
    /// From its acknowledgement to its end. Each covers every workspace.
    freezes: Vec<(Timestamp, Timestamp)>,
    /// Those that were acknowledged: the run, the person, and when it was asked for.
    withdrawals: Vec<(sim::RunId, &'static str, Timestamp)>,
}

impl Schedule {
    pub async fn freeze(&self, number: usize) {
        let (body, key) = (
            json!({"reason": "INC-7", "duration": "9s"}),
            format!("step-{number}"),
        );
        let freeze = self
            .post_until_answered::<api::Freeze>("root-token", "/v1/freezes", body, &key)
            .await;
        let period = (self.cluster.clock.now(), freeze.unwrap().ends_at.unwrap());
        self.history().governance.freezes.push(period);
    }

    /// Several callers approve one run at about the same time, and some think better of it.
    pub async fn gather_approvals(&self, number: usize) {
        let waiting = || {
            let mut runs = self.cluster.sim.runs();
            runs.retain(|it| it.is_confirmable() && it.workspace().contains("prod"));
            self.chaos.pick(&runs).map(|it| it.id)
        };
        if waiting().is_none() {
            self.start_run_in_tfe();
            sleep(Duration::from_secs(6)).await;
        }
        let Some(run) = waiting() else {
            return;
        };
        let approve = async |turn: u64| {
            sleep(self.chaos.up_to(Duration::from_secs(2))).await;
            let ((token, person), comment) = (
                self.chaos.one_of(PERSON_OF),
                format!("request-{number}-{turn}."),
            );
            self.decide(token, run, (Action::Confirm, "confirm"), comment)
                .await;
            if self.chaos.chance(0.3) {
                let (withdraw, sent_at) = (
                    request(token, &format!("/v1/runs/{run}/withdraw"), Some(json!({}))),
                    self.cluster.clock.now(),
                );
                if self
                    .cluster
                    .send(withdraw, CLIENT_TIMEOUT)
                    .await
                    .is_some_and(|it| it.status == 200)
                {
                    self.history()
                        .governance
                        .withdrawals
                        .push((run, person, sent_at));
                }
            }
        };
        join_all((0..4).map(approve)).await;
    }
}

impl Outcome {
    /// By what TFE did and what the clients sent, with no word of the service's own.
    pub fn nothing_is_confirmed_without_its_policies_met(&self) -> Result<()> {
        for run in &self.in_tfe {
            for event in ours(run) {
                let is_confirmation = event.action == Some(Action::Confirm);
                let applies_itself =
                    event.action == Some(Action::Override) && run.spec.auto_apply == Some(true);
                if !is_confirmation && !applies_itself {
                    continue;
                }
                let (id, comment) = (run.id, event.comment.as_deref().unwrap_or_default());
                let request = self
                    .history
                    .requests
                    .iter()
                    .find(|it| comment.contains(&it.comment));
                let asked_at = request
                    .map(|it| it.sent_at)
                    .or(run.entered(Status::Planned))
                    .unwrap_or(run.created_at);
                let holds = |(from, until): &(Timestamp, Timestamp)| {
                    *from + SKEW < asked_at && event.at + SKEW < *until
                };
                ensure!(
                    !self.history.governance.freezes.iter().any(holds),
                    "{id} was let apply in a freeze: {comment}"
                );

                if self.has_policy && !self.was_called_dev(run.workspace_id, asked_at, event.at) {
                    let approvers = self.approvers_of(run, event.at);
                    let is_met = is_confirmation && request.is_some() && approvers.len() >= 2;
                    ensure!(
                        is_met,
                        "{id} was let apply with the approvals of {approvers:?}: {comment}"
                    );
                }
            }
        }
        Ok(())
    }

    /// Everybody whose approval can have stood at that time.
    fn approvers_of(&self, run: &sim::Run, time: Timestamp) -> BTreeSet<&str> {
        let operation = self
            .operations
            .iter()
            .find(|it| run.message().contains(it.id.as_str()));
        let author = operation.map_or(
            "author",
            |it| if it.created_by == "root" { "lead" } else { "" },
        );
        let requests = self.history.requests.iter();
        let requests = requests
            .filter(|it| it.run == run.id && it.action == Action::Confirm && it.sent_at <= time);
        let standing = requests
            .filter(|it| !it.is_refused || self.has_stalled_a_write)
            .filter_map(|request| {
                let (_, person) = PERSON_OF.into_iter().find(|it| it.0 == request.token)?;
                let undoes = |it: &(_, _, Timestamp)| {
                    (it.0, it.1) == (run.id, person) && request.answered_at <= it.2 && it.2 <= time
                };
                let is_withdrawn = request.status == Some(202)
                    && self.history.governance.withdrawals.iter().any(undoes);
                (!is_withdrawn || self.has_stalled_a_write).then_some(person)
            });
        standing
            .filter(|it| !it.is_empty() && *it != author)
            .collect()
    }
}

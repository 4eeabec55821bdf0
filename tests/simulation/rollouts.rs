//! Rollouts in a schedule: the steps that start and steer them, and what must hold of them.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::{
    cluster::request,
    invariants::Outcome,
    rig::Reply,
    schedule::{CLIENT_TIMEOUT, MAX_SKEW, PROTECTED, Schedule},
};
use crate::{
    api::{self, HoldReason, StepState},
    domain::time::Clock,
    sim,
};

/// From the answer to `pause` until `resume` was first sent.
pub struct Pause {
    rollout: api::RolloutId,
    from: Timestamp,
    to: Timestamp,
}

impl Schedule {
    pub async fn start_rollout(&self, number: usize) {
        let [first, second] = [(); 2].map(|()| self.any_workspace().1);
        // Either a dependency or a wave keeps the two in order.
        let (after, waves) = match number % 2 {
            0 => (json!([first]), json!(null)),
            _ => (json!([]), json!({"sizes": [1], "pause": "3s"})),
        };
        let steps = json!([{"workspace": first}, {"workspace": second, "after": after}]);
        let body = json!({"kind": "apply", "confirm": "auto", "steps": steps, "waves": waves, "guards": {"protect": [PROTECTED]}});
        let (token, key) = (self.any_token(), format!("step-{number}"));
        let started = self.post_until_answered::<api::Rollout>(token, "/v1/rollouts", body, &key);
        let Some(rollout) = started.await else {
            return;
        };
        // Before the other steps know of it, so that none of them ends the pause.
        if self.chaos.chance(0.5) {
            self.pause_for_a_while(&rollout.id).await;
        }
        self.history().rollouts.push(rollout.id);
    }

    async fn pause_for_a_while(&self, id: &api::RolloutId) {
        sleep(self.chaos.up_to(Duration::from_secs(4))).await;
        if self
            .steer(id, "pause")
            .await
            .is_some_and(|it| it.status == 200)
        {
            let from = self.cluster.clock.now();
            sleep(self.chaos.up_to(Duration::from_secs(40))).await;
            let (rollout, to) = (id.clone(), self.cluster.clock.now());
            self.history().pauses.push(Pause { rollout, from, to });
            self.steer(id, "resume").await;
        }
    }

    pub async fn cancel_or_resume_rollout(&self) {
        let Some(id) = self.chaos.pick(&self.history().rollouts) else {
            return;
        };
        self.steer(&id, self.chaos.one_of(["cancel", "resume"]))
            .await;
    }

    /// A pause outlives its step if `resume` was lost, or would undo a newer apply.
    pub async fn end_pause(&self, rollout: &api::Rollout) {
        if rollout.hold.as_ref().map(|it| it.reason) == Some(HoldReason::Paused)
            && let Some(reply) = self.steer(&rollout.id, "resume").await
            && reply.text.contains("keep what is newer")
        {
            self.steer(&rollout.id, "cancel").await;
        }
    }

    async fn steer(&self, id: &api::RolloutId, verb: &str) -> Option<Reply> {
        let path = format!("/v1/rollouts/{id}/{verb}");
        let post = request("root-token", &path, Some(json!({})));
        self.cluster.send(post, CLIENT_TIMEOUT).await
    }
}

impl Outcome {
    pub fn no_step_starts_before_its_turn(&self) -> Result<()> {
        for rollout in &self.rollouts {
            for step in &rollout.steps {
                let Some(run) = self.run_in_tfe(step.run.as_ref()) else {
                    continue;
                };
                for earlier in rollout.steps.iter().filter(|it| it.wave < step.wave) {
                    let ended = self
                        .run_in_tfe(earlier.run.as_ref())
                        .and_then(sim::Run::ended_at);
                    let is_in_order = earlier.state == StepState::Succeeded
                        && ended.is_some_and(|it| it <= run.created_at);
                    ensure!(is_in_order, "{} began a step before its turn", rollout.id);
                }
            }
        }
        Ok(())
    }

    pub fn no_step_starts_in_a_pause(&self) -> Result<()> {
        for Pause { rollout, from, to } in &self.history.pauses {
            let steps = self.rollouts.iter().filter(|it| it.id == *rollout);
            let steps = Vec::from_iter(steps.flat_map(|it| &it.steps));
            for operation in &self.operations {
                let id = Some(&operation.id);
                let is_a_step = steps.iter().any(|it| it.operation.as_ref() == id);
                let is_in_pause = *from + MAX_SKEW < operation.created_at
                    && operation.created_at < *to - MAX_SKEW;
                ensure!(
                    !(is_a_step && is_in_pause),
                    "{rollout} began a step while it was paused"
                );
            }
        }
        Ok(())
    }
}

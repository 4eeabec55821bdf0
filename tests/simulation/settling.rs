//! After a schedule: letting everything come to rest, so that the invariants can be checked.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::schedule::Schedule;
use crate::{
    api::{self, State},
    sim::{self, Action},
};

const ROUND: Duration = Duration::from_secs(4);
const MAX_ROUNDS: usize = 150;

/// Decides whatever waits for a person, until nothing is left to do.
pub async fn settle(schedule: &Schedule) -> Result<()> {
    let mut busy = String::new();
    for _ in 0..MAX_ROUNDS {
        sleep(ROUND).await;
        match what_is_busy(schedule).await {
            Some(None) => return Ok(()),
            found => busy = found.flatten().unwrap_or(busy),
        }
    }
    bail!("it never came to rest: {busy}")
}

/// `Some(None)` if nothing is. It also plays the person who decides, in TFE, whatever waits for one.
async fn what_is_busy(schedule: &Schedule) -> Option<Option<String>> {
    let (cluster, mut busy) = (&schedule.cluster, Vec::new());
    let runs = schedule
        .get::<api::RunPage>("/v1/runs?limit=1000")
        .await?
        .runs;
    let operations = schedule
        .get::<api::OperationPage>("/v1/operations?limit=1000")
        .await?
        .operations;
    for theirs in cluster.sim.runs() {
        let ours = runs
            .iter()
            .find(|it| it.id.as_str() == theirs.id.to_string());
        let owner = operations
            .iter()
            .find(|it| theirs.message().contains(it.id.as_str()));
        // A duplicate, or the run of an operation that confirms or stops it, is runbell's to end.
        let is_left_to_people = match (ours, owner) {
            (Some(run), Some(owner)) => {
                owner.state == State::Waiting && owner.runs.last() == Some(&run.id)
            }
            _ => true,
        };
        if is_left_to_people && (theirs.is_confirmable() || theirs.is_overridable()) {
            let is_approved =
                theirs.is_confirmable() && ours.is_some() && cluster.chaos.chance(0.5);
            let _ = cluster.sim.act(
                theirs.id,
                if is_approved {
                    Action::Confirm
                } else {
                    Action::Discard
                },
            );
        }
        if !theirs.is_final() || ours.map_or(schedule.has_sweep, |it| !it.is_final) {
            busy.push(format!(
                "{} is `{}`, and here {:?}",
                theirs.id,
                theirs.status(),
                ours.map(|it| &it.status)
            ));
        }
    }
    let unfinished = operations.iter().filter(|it| !it.is_final);
    busy.extend(unfinished.map(|it| format!("{} is `{}`: {:?}", it.id, it.state, it.detail)));
    if busy.is_empty() {
        let rollouts = schedule
            .get::<api::RolloutPage>("/v1/rollouts")
            .await?
            .rollouts;
        for rollout in rollouts.iter().filter(|it| !it.is_final) {
            schedule.end_pause(rollout).await;
            busy.push(rollout.id.to_string());
        }
        let reported = schedule
            .get::<api::EventPage>("/v1/events?limit=1000&type=runbell.report.final")
            .await?;
        let unreported = runs.iter().filter(|run| {
            reported
                .events
                .iter()
                .all(|it| it.subject != run.id.as_str())
        });
        busy.extend(unreported.map(|run| format!("the report of {}", run.id)));
        let sink: api::Sink = schedule.get("/v1/sinks/recorder").await?;
        busy.extend((sink.lag > 0).then(|| "the sink".to_owned()));
        let in_flight =
            cluster.calls_in_flight.len() + cluster.sim.inspect(sim::World::webhooks_in_flight);
        busy.extend((in_flight > 0).then(|| "the network".to_owned()));
    }
    Some((!busy.is_empty()).then(|| busy.join("; ")))
}

//! Carries an operation on: load, advance, save, make the call that it asks for, and again.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::tasks::{self, Performed};
use crate::{
    domain::{
        names::OperationId,
        operation::{Next, Operation, Situation, Task, advance},
        run::{Observation, Run},
        time::TimeExt,
    },
    engine::{Engine, Result, change::Change, jobs::Done, random_word},
    store::{JobKind, Lease},
};

/// So that the last look before a time limit can still succeed.
const MIN_READ_TIME: Duration = Duration::from_secs(3);

pub async fn work(engine: Arc<Engine>, lease: Lease) -> Done {
    let id: OperationId = lease.job.subject.parse()?;
    let mut performed = None;
    loop {
        let mut change = Change::begin_holding(&engine, &lease).await?;
        // A run can bear the marker of another installation, or of an operation long gone.
        let Some(mut operation) = change.tx.operation(&id).await? else {
            return Ok(None);
        };
        let (next, runs) = step(&engine, &mut change, &mut operation, performed.take()).await?;
        change.commit().await?;

        let Some(task) = next.task else {
            return Ok(next.wake_at);
        };
        // Breaking off a write would only leave its effect in doubt.
        let is_read = !matches!(task, Task::CreateRun(_));
        performed = Some(tokio::select! {
            performed = tasks::perform(&engine, &operation, &runs, task) => performed,
            () = until_out_of_time(&engine, &operation), if is_read => {
                Performed::not_yet("TFE did not finish answering in time")
            }
        });
    }
}

/// Returns when the operation is canceled or reaches its time limit, but not before `MIN_READ_TIME`.
async fn until_out_of_time(engine: &Engine, operation: &Operation) {
    let limit = operation.time_limit(Timestamp::now());
    sleep(MIN_READ_TIME).await;
    let mut subscription = engine.signals.subjects.subscribe(operation.id.as_str());
    let canceled = async {
        loop {
            let stored = engine.store.read().operation(&operation.id).await;
            if stored
                .ok()
                .flatten()
                .is_some_and(|it| it.is_canceled() && !operation.is_canceled())
            {
                return;
            }
            subscription.woken().await;
        }
    };
    let left = limit.map_or(Duration::MAX, |time| time.elapsed_since(Timestamp::now()));
    let _ = timeout(left, canceled).await;
}

async fn step(
    engine: &Engine,
    change: &mut Change<'_>,
    operation: &mut Operation,
    performed: Option<Performed>,
) -> Result<(Next, Vec<Run>)> {
    let (report, reads) = performed.map(|it| (it.report, it.reads)).unzip();
    let mut runs = change.tx.marked_runs(&operation.id).await?;
    for snapshot in reads.unwrap_or_default() {
        let id = snapshot.run_id.clone();
        change
            .observe(&id, Observation::read(snapshot, None))
            .await?;
        let is_unmarked = change
            .run(&id)
            .await?
            .is_some_and(|run| run.operation().is_none());
        if is_unmarked && operation.runs().any(|own| *own == id) {
            change
                .observe(&id, Observation::Adopted(operation.id.clone()))
                .await?;
        }
        runs.retain(|run| run.id != id);
        runs.extend(change.run(&id).await?.cloned());
    }
    let mut requests = Vec::new();
    for id in operation.requests() {
        requests.extend(change.tx.request(id).await?);
    }
    let first_in_line = change.tx.first_in_line(&operation.place.id).await?;

    let before = operation.clone();
    let situation = Situation {
        now: change.now,
        settle_time: engine.settle_time,
        first_in_line: first_in_line.as_ref(),
        runs: &runs,
        requests: &requests,
        entropy: &random_word(),
    };
    let next = advance(operation, report, situation);

    for request in &next.requests {
        change.add_request(request).await?;
    }
    if *operation != before {
        change.tx.update_operation(operation).await?;
        change.wake(&operation.id);
        for rollout in operation
            .rollouts
            .iter()
            .filter(|_| operation.version != before.version)
        {
            change.schedule(JobKind::Rollout.of(rollout));
        }
    }
    if operation.state != before.state {
        change.announce_operation(operation, &runs)?;
        tracing::debug!(operation = %operation.id, state = %operation.state, "operation moved");
        if operation.state.is_final()
            && let Some(first) = change.tx.first_in_line(&operation.place.id).await?
        {
            change.schedule(JobKind::Operation.of(first));
        }
    }
    Ok((next, runs))
}

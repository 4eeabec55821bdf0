//! Carries a rollout on. A step's operation is created in the commit that marks the step as
//! started, so no crash can start one twice.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    domain::{
        names::{OperationId, RolloutId},
        operation::{Admission, Operation},
        rollout::{Progress, Rollout, StepState},
        time::TimeExt,
    },
    engine::{
        Engine, Error, Result,
        change::Change,
        jobs::Done,
        operations::{Basis, last_runs},
    },
    store::Lease,
};

const RETRY_DELAY: Duration = Duration::from_secs(5);

/// For each step whose revision has been checked with TFE: the success that no longer stands, if
/// there is one, or why TFE could not say.
type Undone = HashMap<usize, std::result::Result<Option<OperationId>, String>>;

pub async fn work(engine: Arc<Engine>, lease: Lease) -> Done {
    let (id, mut undone): (RolloutId, _) = (lease.job.subject.parse()?, Undone::new());
    loop {
        let mut change = Change::begin_holding(&engine, &lease).await?;
        let Some(mut rollout) = change.tx.rollout(&id).await? else {
            return Ok(None);
        };
        let before = rollout.clone();
        follow_operations(&mut change, &mut rollout).await?;
        let unchecked = start_steps(&mut change, &mut rollout, &undone).await?;
        change.save_rollout(&mut rollout, &before).await?;
        change.commit().await?;

        if unchecked.is_empty() {
            let has_failed = undone.values().any(|answer| answer.is_err());
            return Ok(has_failed.then(|| Timestamp::now().plus(RETRY_DELAY)));
        }
        for index in unchecked {
            if let Some(step) = rollout.steps.get(index)
                && let Some(options) = rollout.options.get(step.options)
            {
                let answer = engine.undone_elsewhere(&step.place, &options.spec).await;
                undone.insert(index, answer.map_err(|error| error.to_string()));
            }
        }
    }
}

/// If the rollout has been canceled, also cancels the operations that nobody else wants.
pub async fn follow_operations(change: &mut Change<'_>, rollout: &mut Rollout) -> Result<()> {
    let steps = rollout.steps.iter_mut().map(|step| &mut step.progress);
    for progress in steps.filter(|progress| progress.state.is_in_flight()) {
        let Some(id) = &progress.operation else {
            continue;
        };
        let Some(mut operation) = change.tx.operation(id).await? else {
            progress.end(StepState::Failed, "retention has removed its operation");
            continue;
        };
        change.follow(&operation, progress).await?;
        let is_under_way = !operation.state.is_final() && !operation.is_canceled();
        let Some(cancellation) = rollout.cancellation.clone().filter(|_| is_under_way) else {
            continue;
        };
        if operation.leave(&rollout.id, progress.is_shared) {
            change.tx.update_operation(&operation).await?;
            let detail = format!("{} is somebody else's too, and goes on", operation.id);
            progress.end(StepState::Canceled, detail);
        } else {
            change
                .cancel_operation(&mut operation, cancellation)
                .await?;
        }
    }
    Ok(())
}

/// Returns the steps that are ready, but whose revision has first to be checked with TFE.
async fn start_steps(
    change: &mut Change<'_>,
    rollout: &mut Rollout,
    undone: &Undone,
) -> Result<Vec<usize>> {
    // A step that needs no run ends at once, which can make others ready.
    loop {
        let (mut unchecked, mut has_started) = (Vec::new(), false);
        for index in rollout.next_steps() {
            let Some(step) = rollout.steps.get_mut(index) else {
                continue;
            };
            let options = rollout
                .options
                .get(step.options)
                .ok_or(Error::Invalid("a step has no options".to_owned()))?;
            let basis = match undone.get(&index).cloned() {
                _ if options.force || options.spec.revision.is_none() => Basis::Forced,
                Some(Ok(undone)) => Basis::Newest { undone },
                Some(Err(why)) => {
                    step.progress.detail = Some(format!("cannot check the revision yet: {why}"));
                    continue;
                }
                None => {
                    unchecked.push(index);
                    continue;
                }
            };
            has_started = true;
            let (place, spec) = (step.place.clone(), options.spec.clone());
            match change
                .admit(place, spec, &rollout.driver, Some(&rollout.id), basis)
                .await
            {
                Ok((operation, admission)) => {
                    step.progress.is_shared = admission != Admission::Created;
                    change.follow(&operation, &mut step.progress).await?;
                }
                Err(conflict @ Error::Conflict(_)) => {
                    step.progress.end(StepState::Failed, conflict)
                }
                Err(error) => return Err(error),
            }
        }
        if !has_started {
            return Ok(unchecked);
        }
    }
}

impl Change<'_> {
    pub(super) async fn follow(
        &mut self,
        operation: &Operation,
        progress: &mut Progress,
    ) -> Result<()> {
        progress.follow(operation, &last_runs(&mut self.tx, [operation]).await?);
        Ok(())
    }
}

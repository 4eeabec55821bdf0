//! Carries a rollout on. A step's operation is created in the commit that marks the step as
//! started, so no crash can start one twice.

use std::{collections::HashMap, sync::Arc};

use crate::{
    domain::{
        names::{OperationId, RolloutId},
        operation::{Admission, Operation},
        rollout::{Progress, Rollout, StepState},
    },
    engine::{
        Engine, Error, Result,
        change::Change,
        jobs::Done,
        operations::{Basis, last_runs},
    },
    store::{JobKind, Lease},
};

/// For each step that has been looked into, the success that no longer stands, if there is one.
type Undone = HashMap<usize, Option<OperationId>>;

pub async fn work(engine: Arc<Engine>, lease: Lease) -> Done {
    let (id, mut undone): (RolloutId, _) = (lease.job.subject.parse()?, Undone::new());
    loop {
        let mut change = Change::begin_holding(&engine, &lease).await?;
        let Some(mut rollout) = change.tx.rollout(&id).await? else {
            return Ok(None);
        };
        let before = rollout.clone();
        follow_operations(&mut change, &mut rollout).await?;
        let unchecked = start_steps(&mut change, &mut rollout, &mut undone).await?;
        change.save_rollout(&mut rollout, &before).await?;
        change.commit().await?;

        if unchecked.is_empty() {
            return Ok(None);
        }
        for (index, step) in rollout
            .steps
            .iter()
            .enumerate()
            .filter(|(index, _)| unchecked.contains(index))
        {
            if let Some(options) = rollout.options.get(step.options) {
                // If TFE cannot say, the job fails and is repeated.
                undone.insert(
                    index,
                    engine.undone_elsewhere(&step.place, &options.spec).await?,
                );
            }
        }
    }
}

/// Also cancels them, if the rollout has been.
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
        progress.follow(&operation, &last_runs(&mut change.tx, [&operation]).await?);
        match rollout
            .cancellation
            .clone()
            .filter(|_| !operation.state.is_final())
        {
            Some(_) if progress.is_shared => progress.end(
                StepState::Canceled,
                format!("{} is somebody else's, and goes on", operation.id),
            ),
            Some(cancellation) if !operation.is_canceled() => {
                operation.cancel(cancellation);
                change.tx.update_operation(&operation).await?;
                change.schedule(JobKind::Operation.of(&operation.id));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns the steps that are ready, but whose revision has first to be checked with TFE.
async fn start_steps(
    change: &mut Change<'_>,
    rollout: &mut Rollout,
    undone: &mut Undone,
) -> Result<Vec<usize>> {
    // A step that needs no run ends at once, which can make others ready.
    loop {
        let (ready, mut unchecked) = (rollout.next_steps(), Vec::new());
        for &index in &ready {
            let Some(step) = rollout.steps.get_mut(index) else {
                continue;
            };
            let options = rollout
                .options
                .get(step.options)
                .cloned()
                .ok_or(Error::Invalid("a step has no options".to_owned()))?;
            let basis = match undone.remove(&index) {
                _ if options.force || options.spec.revision.is_none() => Basis::Forced,
                Some(undone) => Basis::Newest { undone },
                None => {
                    unchecked.push(index);
                    continue;
                }
            };
            match change
                .admit(step.place.clone(), options.spec, &rollout.driver, basis)
                .await
            {
                Ok((operation, admission)) => {
                    step.progress.is_shared = admission != Admission::Created;
                    change
                        .enlist(operation, &rollout.id, &mut step.progress)
                        .await?;
                }
                Err(conflict @ Error::Conflict(_)) => {
                    step.progress.end(StepState::Failed, conflict)
                }
                Err(error) => return Err(error),
            }
        }
        if ready.len() == unchecked.len() {
            return Ok(unchecked);
        }
    }
}

impl Change<'_> {
    /// Makes the operation a step's, so that its moves wake the rollout.
    pub(super) async fn enlist(
        &mut self,
        mut operation: Operation,
        rollout: &RolloutId,
        progress: &mut Progress,
    ) -> Result<()> {
        progress.follow(&operation, &last_runs(&mut self.tx, [&operation]).await?);
        if !operation.state.is_final() {
            operation.rollouts.push(rollout.clone());
            self.tx.update_operation(&operation).await?;
        }
        Ok(())
    }
}

//! Carries a rollout on. A step's operation is created in the commit that marks the step as
//! started, so no crash can start one twice.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;

use super::{Rollouts, save};
use crate::{
    domain::{
        names::{OperationId, RolloutId, WorkspaceIdentity},
        operation::{Admission, Operation, Spec},
        rollout::{Hold, Progress, Rollout, StepState},
        time::TimeExt,
    },
    runtime::{
        Error, Result, UnitOfWork,
        jobs::Done,
        workflow::{Step, Workflow, drive},
    },
    services::operations::{self, Basis, Operations, last_runs},
    store::Lease,
};

// For one transaction, so that webhooks get their turn in between. Following costs no statement for each step.
const MAX_STARTS: usize = 16;
pub const MAX_CANCELS: usize = 64;
const MAX_FOLLOWS: usize = 256;

const RETRY_DELAY: Duration = Duration::from_secs(5);

/// For each step whose revision has been checked with TFE: the success that no longer stands, if
/// there is one, or why TFE could not say.
type Undone = HashMap<usize, std::result::Result<Option<OperationId>, String>>;

/// A step that is ready, but whose revision has first to be checked with TFE.
type Unchecked = (usize, WorkspaceIdentity, Spec);

impl Rollouts {
    pub async fn work(&self, id: &RolloutId, lease: &Lease) -> Done {
        let mut copy = self.copies.remove(id).map(|(_, rollout)| rollout);
        let steps = Steps {
            operations: &self.operations,
            id,
            copy: &mut copy,
            undone: Undone::new(),
        };
        // After a failure, the copy may hold what was never committed.
        let next = drive(&self.runtime, lease, steps).await?;
        if let Some(copy) = copy.filter(|it| !it.head.state.is_final()) {
            self.copies.insert(id.clone(), copy);
        }
        Ok(next)
    }
}

struct Steps<'a> {
    operations: &'a Operations,
    id: &'a RolloutId,
    copy: &'a mut Option<Rollout>,
    undone: Undone,
}

impl Workflow for Steps<'_> {
    type Call = Vec<Unchecked>;
    type Answer = Undone;

    async fn step(
        &mut self,
        work: &mut UnitOfWork<'_>,
        checked: Option<Undone>,
    ) -> Result<Step<Self::Call>> {
        self.undone.extend(checked.unwrap_or_default());
        *self.copy = work.tx.edit_rollout(self.id, self.copy.take()).await?;
        let Some(rollout) = self.copy else {
            return Ok(Step::Wait(None));
        };
        let before = rollout.before();
        // A failure that has not been followed yet may forbid any further start.
        let is_behind = follow_operations(work, rollout).await?;
        let unchecked = match is_behind {
            true => Vec::new(),
            false => start_steps(work, rollout, &self.undone).await?,
        };
        // A step that needs no run ends at once, which can make others ready.
        let has_more = is_behind || !ready_steps(rollout, &self.undone, work.now).is_empty();
        save(work, rollout, &before).await?;
        if has_more {
            return Ok(Step::Call(unchecked));
        }
        let has_failed = self.undone.values().any(|answer| answer.is_err());
        Ok(Step::Wait(match rollout.head.hold() {
            Some(Hold::Interval { until, .. }) => Some(until),
            _ => has_failed.then(|| work.now.plus(RETRY_DELAY)),
        }))
    }

    async fn call(&self, unchecked: Self::Call) -> Undone {
        let mut checked = Undone::new();
        for (number, place, spec) in unchecked {
            let answer = self.operations.undone_elsewhere(&place, &spec).await;
            checked.insert(number, answer.map_err(|error| error.to_string()));
        }
        checked
    }
}

/// Brings a batch of steps up to date, and returns whether more may be behind. If the rollout has
/// been canceled, also cancels their operations unless somebody else wants them.
pub async fn follow_operations(work: &mut UnitOfWork<'_>, rollout: &mut Rollout) -> Result<bool> {
    let limit = match rollout.head.cancellation {
        Some(_) => MAX_CANCELS,
        None => MAX_FOLLOWS,
    };
    let numbers = work
        .tx
        .take_steps_to_follow(&rollout.head.id, limit)
        .await?;
    let steps = numbered(&mut rollout.steps, &numbers);
    let in_flight = Vec::from_iter(steps.map(|(_, step)| &mut step.progress));
    let operations = work
        .tx
        .operations(&Vec::from_iter(
            in_flight.iter().flat_map(|it| &it.operation),
        ))
        .await?;
    let runs = last_runs(&mut work.tx, &operations).await?;
    let runs = HashMap::<_, _>::from_iter(runs.iter().map(|run| (&run.id, run)));
    let mut operations =
        HashMap::<_, _>::from_iter(operations.into_iter().map(|it| (it.id.clone(), it)));

    for progress in in_flight {
        let Some(mut operation) = progress
            .operation
            .as_ref()
            .and_then(|id| operations.remove(id))
        else {
            progress.end(
                StepState::Failed,
                "its operation has been pruned, or could not be read",
            );
            continue;
        };
        progress.follow(
            &operation,
            operation
                .runs()
                .next_back()
                .and_then(|id| runs.get(id).copied()),
        );
        let is_under_way = !operation.state.is_final() && !operation.is_canceled();
        let Some(cancellation) = rollout.head.cancellation.clone().filter(|_| is_under_way) else {
            continue;
        };
        if operation.leave(&rollout.head.id, progress.is_shared) {
            work.tx.update_operation(&operation).await?;
            let detail = format!("{} is somebody else's too, and goes on", operation.id);
            progress.end(StepState::Canceled, detail);
        } else {
            operations::cancel(work, &mut operation, cancellation).await?;
        }
    }
    Ok(numbers.len() == limit)
}

fn numbered<'a, T>(
    all: &'a mut [T],
    numbers: &[usize],
) -> impl Iterator<Item = (usize, &'a mut T)> + use<'a, T> {
    let numbers = BTreeSet::from_iter(numbers.iter().copied());
    all.iter_mut()
        .enumerate()
        .filter(move |(number, _)| numbers.contains(number))
}

/// Leaves out those whose revision could not be checked, and has them say so.
fn ready_steps(rollout: &mut Rollout, undone: &Undone, now: Timestamp) -> Vec<usize> {
    let mut ready = rollout.next_steps(now);
    ready.retain(
        |number| match (undone.get(number), rollout.steps.get_mut(*number)) {
            (Some(Err(why)), Some(step)) => {
                step.progress.detail = Some(format!("cannot check the revision yet: {why}"));
                false
            }
            _ => true,
        },
    );
    ready
}

/// Starts a batch of steps, but for those that it returns.
async fn start_steps(
    work: &mut UnitOfWork<'_>,
    rollout: &mut Rollout,
    undone: &Undone,
) -> Result<Vec<Unchecked>> {
    let mut numbers = ready_steps(rollout, undone, work.now);
    numbers.truncate(MAX_STARTS);
    let (head, mut steps) = (
        &rollout.head,
        Vec::from_iter(numbered(&mut rollout.steps, &numbers)),
    );
    work.tx
        .follow_renames(steps.iter_mut().map(|it| &mut *it.1).collect())
        .await?;
    let needed = steps.iter().map(|(_, step)| step.options).collect();
    let all_options = work.tx.rollout_options(&head.id, needed).await?;

    let mut unchecked = Vec::new();
    for (number, step) in steps {
        let options = (all_options.get(&step.options))
            .ok_or(Error::Invalid("a step has no options".to_owned()))?;
        let (place, spec) = (step.place.clone(), options.spec.clone());
        let basis = match undone.get(&number).cloned() {
            _ if options.force || spec.revision.is_none() => Basis::Forced,
            Some(Ok(undone)) => Basis::Newest { undone },
            _ => {
                unchecked.push((number, place, spec));
                continue;
            }
        };
        match operations::admit(work, place, spec, &head.driver, Some(&head.id), basis).await {
            Ok((operation, admission)) => {
                step.progress.is_shared = admission != Admission::Created;
                follow(work, &operation, &mut step.progress).await?;
            }
            Err(conflict @ Error::Conflict(_)) => step.progress.end(StepState::Failed, conflict),
            Err(error) => return Err(error),
        }
    }
    Ok(unchecked)
}

pub async fn follow(
    work: &mut UnitOfWork<'_>,
    operation: &Operation,
    progress: &mut Progress,
) -> Result<()> {
    let runs = last_runs(&mut work.tx, [operation]).await?;
    progress.follow(operation, runs.first());
    Ok(())
}

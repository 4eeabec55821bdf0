//! Groups a rollout's plans by what they change, so that a person can review hundreds.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::Rollouts;
use crate::{
    api::{PlanGroup, PlanGroups, PlannedRun, Report},
    domain::{
        access::{Permit, rights::Read},
        names::{RolloutId, RunId},
        operation::Kind,
        rollout::{MAX_STEPS, StepState},
        run::Run,
    },
    runtime::Result,
    services::serving::TFE_TIMEOUT,
    tfe::Priority,
};

pub const MAX_CACHED: usize = 4 * MAX_STEPS;
const MAX_GROUPS: usize = 100;
const MAX_DESTROYED: usize = 100;
const MAX_RESOURCES: usize = 40;
const READS_AT_ONCE: usize = 4;
/// An open page asks every few seconds, and checking the names can take a list of the organization.
const NAMES_HOLD_FOR: Duration = Duration::from_secs(30);
const READ_AGAIN_AFTER: Duration = Duration::from_mins(1);

/// A finished plan never changes. One that could not be read has the time of that try.
pub type Cache = quick_cache::sync::Cache<RunId, (Shape, Instant)>;

/// What a plan changes, as a digest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Unknown,
    Destroying([u8; 32]),
    Other([u8; 32]),
}

impl Shape {
    fn of(report: &Report) -> Result<Self> {
        let found = &report.findings;
        let changes = serde_json::to_vec(&(&found.resources, &report.changed_outputs))?;
        Ok(match (found.resources_complete, found.destroyed()) {
            (false, _) => Self::Unknown,
            (true, 0) => Self::Other(Sha256::digest(changes).into()),
            (true, _) => Self::Destroying(Sha256::digest(changes).into()),
        })
    }
}

impl Rollouts {
    /// It starts no read of a plan from TFE after `time_limit`, and counts the rest as unread.
    pub async fn plans(
        &self,
        principal: &Permit<Read>,
        id: &RolloutId,
        time_limit: Duration,
    ) -> Result<PlanGroups> {
        let (runs, deadline) = (
            self.runs_to_group(principal, id).await?,
            Instant::now() + time_limit,
        );
        // Plans that cannot be read must not keep the others from their first try.
        let may_retry = runs.iter().all(|run| self.shapes.contains_key(&run.id));
        let shapes = Vec::from_iter(runs.iter().map(|run| self.shape(run, deadline, may_retry)));
        let shapes: Vec<_> = stream::iter(shapes)
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;

        let (mut answer, mut by_shape) = (PlanGroups::default(), BTreeMap::<_, Vec<_>>::new());
        for (run, shape) in runs.iter().zip(shapes) {
            match shape {
                Some(shape) => by_shape.entry(shape).or_default().push(run),
                None => answer.unread += 1,
            }
        }
        let mut groups = Vec::from_iter(by_shape);
        groups.sort_by_key(|(shape, runs)| {
            let is_destroying = matches!(shape, Shape::Destroying(_));
            Reverse((*shape == Shape::Unknown, is_destroying, runs.len()))
        });
        for (shape, runs) in groups {
            match answer.groups.len() < MAX_GROUPS {
                true => answer.groups.push(self.group(shape, &runs).await?),
                false => answer.omitted += runs.len(),
            }
        }
        Ok(answer)
    }

    async fn runs_to_group(&self, principal: &Permit<Read>, id: &RolloutId) -> Result<Vec<Run>> {
        // Resources are the workspace's own data, so they go by the name that TFE gives it now.
        let check = (id.clone(), principal.goes_by_labels());
        let is_recent = |at: Instant| at.elapsed() < NAMES_HOLD_FOR;
        if principal.is_limited() && !self.names_checked.get(&check).is_some_and(is_recent) {
            self.require_sight_of(principal, id).await?;
            self.names_checked.insert(check, Instant::now());
        }
        let _turn = self.operations.large_reads.acquire().await;
        let rollout = self.visible_rollout(principal, id).await?;
        let is_plan = rollout.head.kind == Kind::Plan;
        let wanted = if is_plan {
            StepState::Succeeded
        } else {
            StepState::Waiting
        };
        let steps = rollout
            .steps
            .iter()
            .filter(|it| it.progress.state == wanted);
        let ids = Vec::from_iter(steps.flat_map(|it| &it.progress.run));
        let mut runs = self.runtime.store.read().runs(&ids).await?;
        runs.retain(|run| is_plan || (run.needs_confirmation() && run.needs_person()));
        runs.sort_by_cached_key(|run| run.workspace.key());
        Ok(runs)
    }

    async fn shape(&self, run: &Run, deadline: Instant, may_retry: bool) -> Result<Option<Shape>> {
        let cached = self.shapes.get(&run.id);
        let holds = |(shape, at): &(Shape, Instant)| {
            *shape != Shape::Unknown || !may_retry || at.elapsed() < READ_AGAIN_AFTER
        };
        if cached.as_ref().is_some_and(holds) || Instant::now() >= deadline {
            return Ok(cached.map(|it| it.0));
        }
        let mut report = self.reports.stored_report(run).await?;
        if !report.findings.resources_complete {
            let read = self
                .reports
                .read_report(run.clone(), TFE_TIMEOUT / 2, Priority::Active);
            (report, _) = Box::pin(read).await?;
        }
        let shape = Shape::of(&report)?;
        self.shapes.insert(run.id.clone(), (shape, Instant::now()));
        Ok(Some(shape))
    }

    async fn group(&self, shape: Shape, runs: &[&Run]) -> Result<PlanGroup> {
        let digest = (runs.iter()).fold(Sha256::new(), |it, run| it.chain_update(run.id.as_str()));
        let planned = runs.iter().map(|run| PlannedRun {
            run: run.id.clone(),
            workspace: run.workspace.clone(),
        });
        let mut group = PlanGroup {
            id: hex::encode(digest.finalize()).chars().take(10).collect(),
            runs: planned.collect(),
            ..PlanGroup::default()
        };
        if let Some(run) = runs.first().filter(|_| shape != Shape::Unknown) {
            let report = self.reports.stored_report(run).await?;
            let excerpt = (report.findings).excerpt(&report.run, MAX_DESTROYED, MAX_RESOURCES);
            (group.resources, group.rest) = (excerpt.shown.to_vec(), excerpt.rest);
            group.known = report.findings.resources_complete;
            (group.plan, group.changed_outputs) = (report.findings.plan, report.changed_outputs);
        }
        Ok(group)
    }
}

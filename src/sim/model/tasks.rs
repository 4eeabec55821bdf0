//! Run tasks that post to a real address: their requests, retries, time-outs and results.
//!
//! These times are spent waiting for another program, so the simulator's speed does not shorten them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::engine::Timer;
use super::{Error, Outcome, Run, RunId, Stage, Workspace, WorkspaceId, World, id};
use crate::sim::{Check, Webhook};

/// HashiCorp does not say how often a request is repeated. The pauses here double from a second.
const MAX_TRIES: u32 = 7;
const SILENCE_TIMEOUT: Duration = Duration::from_mins(10);
const TOTAL_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    pub target: Webhook,
    pub enabled: bool,
    pub global: Option<Attachment>,
    pub attached: BTreeMap<WorkspaceId, Attachment>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Attachment {
    pub enforcement_level: Level,
    pub stages: BTreeSet<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Advisory,
    Mandatory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Pending,
    Running,
    Passed,
    Failed,
    /// It timed out.
    Errored,
    /// No request got a 200.
    Unreachable,
}

/// One task at one stage of one run.
#[derive(Clone, Debug)]
pub struct TaskResult {
    pub task_name: String,
    pub stage: Stage,
    pub status: TaskStatus,
    pub message: Option<String>,
    pub url: Option<String>,
    /// For its callback.
    pub access_token: String,
    /// How many requests have been answered, or have failed.
    pub tries: u32,
    pub(in crate::sim) level: Level,
    pub(in crate::sim) target: Webhook,
    /// When its stage began, and when the task was last heard from.
    times: Option<(Instant, Instant)>,
}

impl TaskResult {
    fn is_open(&self) -> bool {
        matches!(self.status, TaskStatus::Pending | TaskStatus::Running)
    }

    fn deadline(&self) -> Option<Instant> {
        let (began, heard) = self.times.filter(|_| self.is_open())?;
        Some((began + TOTAL_TIMEOUT).min(heard + SILENCE_TIMEOUT))
    }

    /// As it stands.
    pub(super) fn check(&self) -> Check {
        match (self.status, self.level) {
            (TaskStatus::Pending | TaskStatus::Running | TaskStatus::Passed, _) => Check::Pass,
            (_, Level::Mandatory) if self.stage != Stage::PostApply => Check::HardFail,
            _ => Check::Advisory,
        }
    }
}

impl Run {
    /// Those of the stage that it is in.
    fn current_tasks(&self) -> impl Iterator<Item = (usize, &TaskResult)> {
        let all = self.task_results.iter().enumerate();
        all.filter(|(_, it)| it.stage.statuses().0 == self.status())
    }

    pub(super) fn waits_for_tasks(&self) -> bool {
        self.current_tasks().any(|(_, it)| it.is_open())
    }

    pub(super) fn is_stopped_by_tasks(&self) -> bool {
        !self.waits_for_tasks()
            && self
                .current_tasks()
                .any(|(_, it)| it.check() == Check::HardFail)
    }
}

impl World {
    /// For a run that is created now. Where a task is both global and attached, the stricter level holds.
    pub(super) fn new_task_results(&mut self, path: &str, is_speculative: bool) -> Vec<TaskResult> {
        let Ok(Workspace {
            id, organization, ..
        }) = self.workspace_at(path)
        else {
            return Vec::new();
        };
        let (workspace, tasks) = (
            *id,
            self.organization(organization).map(|it| it.tasks.clone()),
        );
        let mut results = Vec::new();
        for task in tasks
            .unwrap_or_default()
            .into_values()
            .filter(|it| it.enabled)
        {
            for stage in Stage::ALL
                .into_iter()
                .filter(|it| !is_speculative || *it <= Stage::PostPlan)
            {
                let attachments = task.global.iter().chain(task.attached.get(&workspace));
                let levels = attachments
                    .filter(|it| it.stages.contains(&stage))
                    .map(|it| it.enforcement_level);
                results.extend(levels.max().map(|level| TaskResult {
                    task_name: task.name.clone(),
                    stage,
                    status: TaskStatus::Pending,
                    message: None,
                    url: None,
                    access_token: id::encode("tasktoken", self.ids.random()),
                    tries: 0,
                    level,
                    target: task.target.clone(),
                    times: None,
                }));
            }
        }
        results
    }

    pub(in crate::sim) fn new_task_id(&mut self) -> String {
        id::encode("task", self.ids.random())
    }

    /// For a run that has just entered a stage.
    pub(super) fn begin_tasks(&mut self, id: RunId) -> Result<(), Error> {
        let now = Instant::now();
        for index in Vec::from_iter(self.run(id)?.current_tasks().map(|it| it.0)) {
            self.task_result(id, index)?.times = Some((now, now));
            self.task_requests.push((id, index));
            self.timers.set(now + SILENCE_TIMEOUT, Timer::Wake(id));
            self.timers.set(now + TOTAL_TIMEOUT, Timer::Wake(id));
        }
        Ok(())
    }

    pub(super) fn time_tasks_out(&mut self, id: RunId) -> Result<(), Error> {
        for it in &mut self.run_mut(id)?.task_results {
            if it.deadline().is_some_and(|at| at <= Instant::now()) {
                it.status = TaskStatus::Errored;
            }
        }
        Ok(())
    }

    pub(in crate::sim) fn finish_task_request(
        &mut self,
        id: RunId,
        index: usize,
        outcome: &Outcome,
    ) -> Result<(), Error> {
        let result = self.task_result(id, index)?;
        result.tries += 1;
        match (result.status, outcome, result.tries) {
            (TaskStatus::Pending, Outcome::Answered(200), _) => result.status = TaskStatus::Running,
            (TaskStatus::Pending, _, MAX_TRIES..) => result.status = TaskStatus::Unreachable,
            // A callback can come before the request's answer does, and that answer can still be lost.
            (_, Outcome::Answered(200), _) | (.., MAX_TRIES..) => {}
            (.., tries) => {
                let pause = Duration::from_secs(1 << (tries - 1));
                self.timers
                    .set(Instant::now() + pause, Timer::RequestTask(id, index));
            }
        }
        self.wake(id)
    }

    pub(in crate::sim) fn take_callback(
        &mut self,
        (id, index): (RunId, usize),
        status: TaskStatus,
        message: Option<String>,
        url: Option<String>,
    ) -> Result<(), Error> {
        let (result, now) = (self.task_result(id, index)?, Instant::now());
        let is_allowed = result.is_open()
            && matches!(
                status,
                TaskStatus::Running | TaskStatus::Passed | TaskStatus::Failed
            );
        let Some((began, _)) = result.times.filter(|_| is_allowed) else {
            return Err(Error::Invalid(
                "The task result does not take this status".into(),
            ));
        };
        (result.status, result.message, result.url, result.times) =
            (status, message, url, Some((began, now)));
        self.timers.set(now + SILENCE_TIMEOUT, Timer::Wake(id));
        self.wake(id)
    }

    fn task_result(&mut self, id: RunId, index: usize) -> Result<&mut TaskResult, Error> {
        self.run_mut(id)?
            .task_results
            .get_mut(index)
            .ok_or(Error::NotFound)
    }
}

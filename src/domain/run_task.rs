//! Run tasks: TFE holds a run at each stage of one until runbell has called back.

use std::{collections::BTreeSet, fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    names::{RunId, Workspace, checked_string, is_id},
    time::TimeExt,
};

pub const TASK_NAME: &str = "runbell";
/// After this long, TFE has given up on a task whatever it heard.
const TASK_TIMEOUT: Duration = Duration::from_hours(1);
/// TFE skips the tasks of older versions, and says nothing.
const OLDEST_TERRAFORM: [u32; 3] = [1, 1, 9];

checked_string!(
    /// TFE's id of a run task, or of its attachment to a workspace.
    TaskId, "a run task's id", is_id
);
checked_string!(
    /// TFE's id of one task at one stage of one run.
    TaskResultId, "a task result's id", is_id
);

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    PrePlan,
    PostPlan,
    PreApply,
    PostApply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Enforcement {
    Advisory,
    Mandatory,
}

/// How a task applies to a workspace, or to all of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub enforcement: Enforcement,
    pub stages: BTreeSet<Stage>,
}

impl Attachment {
    /// Webhooks tell of an apply's end, so no run has to wait for us at `post_apply`.
    pub fn new(enforcement: Enforcement) -> Self {
        let stages = [Stage::PrePlan, Stage::PostPlan, Stage::PreApply].into();
        Self {
            enforcement,
            stages,
        }
    }

    pub fn has_our_stages(&self) -> bool {
        self.stages.is_superset(&Self::new(self.enforcement).stages)
    }

    /// Whether a failure at `pre_apply` stops the run.
    pub fn enforces_policies(&self) -> bool {
        self.enforcement == Enforcement::Mandatory && self.stages.contains(&Stage::PreApply)
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages = Vec::from_iter(self.stages.iter().map(Stage::to_string));
        write!(f, "{} at {}", self.enforcement, stages.join(", "))
    }
}

/// False for a constraint or for `latest`, which TFE resolves itself.
pub fn skips_tasks(terraform_version: &str) -> bool {
    let numbers: Result<Vec<u32>, _> = terraform_version.split('.').map(str::parse).collect();
    numbers.is_ok_and(|it| it.len() == 3 && it[..] < OLDEST_TERRAFORM[..])
}

/// An answer that TFE waits for. It holds a token, and so has no `Debug`.
///
/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Callback {
    pub id: TaskResultId,
    /// Without a host, so that the token can go nowhere but to the configured TFE.
    pub path: String,
    pub token: String,
    /// `None` if the request did not say in a way that we can read.
    pub run: Option<RunId>,
    /// As the request called it. Ours may be from before a rename.
    pub workspace: Option<Workspace>,
    pub stage: Option<Stage>,
    pub is_advisory: bool,
    pub received_at: Timestamp,
    /// Stored before it is sent, so that a repeat says the same.
    pub result: Option<TaskResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub has_passed: bool,
    pub message: String,
}

impl Callback {
    pub fn expires_at(&self) -> Timestamp {
        self.received_at.plus(TASK_TIMEOUT)
    }
}

impl TaskResult {
    pub fn passed(message: impl ToString) -> Self {
        Self {
            has_passed: true,
            message: message.to_string(),
        }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self {
            has_passed: false,
            message: message.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_version_before_1_1_9_skips_tasks() {
        let versions = [
            "0.15.5", "1.1.8", "1.1.9", "1.10.0", "latest", "~> 1.0.0", "1.1", "",
        ];
        let skipping = versions.into_iter().filter(|it| super::skips_tasks(it));
        assert_eq!(Vec::from_iter(skipping), ["0.15.5", "1.1.8"]);
    }
}

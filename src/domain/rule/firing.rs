//! One time that a rule acts, or refuses to. Stored as JSON: a new field needs a default, and none may be renamed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Action, Rule};
use crate::domain::{
    event::Cursor,
    names::{OperationId, RolloutId, RuleName, RunId},
    selector::Place,
    status::Status,
    text::cut,
    time::TimeExt,
};

const MAX_DETAIL_LENGTH: usize = 1000;

/// How far a rule has looked for causes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// In words. A rule whose trigger changes starts afresh.
    pub trigger: String,
    pub started_at: Timestamp,
    pub read_to: Cursor,
    pub scheduled_to: Timestamp,
    pub saved_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// An event's id, a scheduled time, or whatever else must not fire twice.
    pub key: String,
    /// In words.
    pub text: String,
    pub at: Timestamp,
    /// The rules whose runs led to it, first to last.
    pub chain: Vec<RuleName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenRun {
    pub id: RunId,
    pub status: Status,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    /// The same for the same rule, cause and workspace.
    pub id: String,
    pub rule: RuleName,
    pub action: Action,
    pub cause: Cause,
    /// The rule's `if`, as it was when the cause passed it.
    pub condition: Option<String>,
    /// Where it acts.
    pub place: Option<Place>,
    /// That of its cause.
    pub run: Option<SeenRun>,
    pub stage: Stage,
    /// Its lateness counts from then.
    pub planned_for: Timestamp,
    /// When to look at it next.
    pub due_at: Timestamp,
    /// From then on it counts against the rule's rate.
    pub began_at: Option<Timestamp>,
    /// Requests to act on its run that TFE has failed.
    pub failures: u32,
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Waiting,
    /// It is decided, and may have been asked for.
    Acting,
    /// Its plan has yet to tell whether there is drift.
    Checking,
    Done,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub at: Timestamp,
    pub is_refusal: bool,
    pub dry_run: bool,
    pub detail: String,
    pub operation: Option<OperationId>,
    pub rollout: Option<RolloutId>,
}

impl Outcome {
    pub fn done(detail: impl ToString) -> Self {
        Self {
            detail: cut(&detail.to_string(), MAX_DETAIL_LENGTH),
            ..Self::default()
        }
    }

    pub fn refused(why: impl ToString) -> Self {
        Self {
            is_refusal: true,
            ..Self::done(why)
        }
    }
}

impl Firing {
    pub fn new(rule: &Rule, cause: &Cause, place: Option<Place>, run: Option<SeenRun>) -> Self {
        let workspace = place.as_ref().map(Place::key);
        let digest = Sha256::digest(format!(
            "{}\n{}\n{}",
            rule.name,
            cause.key,
            workspace.unwrap_or_default()
        ));
        let due_at = cause.at.plus(rule.after.unwrap_or_default());
        Self {
            id: hex::encode(digest),
            rule: rule.name.clone(),
            action: rule.action,
            cause: cause.clone(),
            condition: rule.condition(),
            place: place.map(|it| Place { tags: None, ..it }),
            run,
            stage: Stage::Waiting,
            planned_for: due_at,
            due_at,
            began_at: None,
            failures: 0,
            outcome: None,
        }
    }

    pub fn refused(self, why: impl ToString) -> Self {
        Self {
            stage: Stage::Done,
            outcome: Some(Outcome::refused(why)),
            ..self
        }
    }

    /// Stands for all that come too late in this hour, or the refusals would be a flood themselves.
    pub fn too_late(rule: &Rule, cause: &Cause, now: Timestamp) -> Self {
        let cause = Cause {
            key: format!("late in hour {}", now.as_second() / 3600),
            ..cause.clone()
        };
        Self::new(rule, &cause, None, None).refused("it came over an hour late, as after an outage; others like it in this hour are passed over in silence")
    }

    /// It changes only after a failure, which the same key would replay.
    pub fn idempotency_key(&self) -> String {
        format!("{}/{}", self.id, self.failures)
    }

    /// Such as "confirm run-1 in acme/web".
    pub fn intent(&self) -> String {
        let workspace = self
            .place
            .as_ref()
            .map(|it| it.workspace.to_string())
            .unwrap_or_default();
        let run = self
            .run
            .as_ref()
            .map(|it| it.id.as_str())
            .unwrap_or_default();
        match self.action {
            Action::Confirm => format!("confirm {run} in {workspace}"),
            Action::Discard | Action::DiscardSuperseded => format!("discard {run} in {workspace}"),
            Action::Remind => format!("remind people of {run} in {workspace}"),
            Action::Apply | Action::Plan | Action::Refresh => {
                format!("{} {workspace}", self.action)
            }
            Action::Rollout => "start its rollout".to_owned(),
        }
    }
}

//! What explains a run, and its logs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Action, Check, Commit, Cost, Plan, Run, Waiting};

/// A part is null or empty if the run has none, or if it is listed under `unreadable`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Details {
    pub run: Run,
    /// What the run's state allowed when it was read.
    pub allows: Vec<Action>,
    pub waiting: Option<Waiting>,
    pub plan: Option<Plan>,
    pub commit: Option<Commit>,
    pub cost: Option<Cost>,
    pub checks: Vec<Check>,
    /// For a failed run, the first few errors in its log.
    pub error: Option<String>,
    pub unreadable: Vec<UnreadablePart>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnreadablePart {
    pub part: Part,
    pub reason: String,
    /// Asking again soon may give it.
    pub may_pass: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    /// The run itself, and so every part.
    Run,
    Waiting,
    Plan,
    Commit,
    Cost,
    PolicyChecks,
    TaskStages,
    TfPolicyEvaluations,
    Error,
}

impl Details {
    pub fn bare(run: Run) -> Self {
        Self {
            run,
            allows: Vec::new(),
            waiting: None,
            plan: None,
            commit: None,
            cost: None,
            checks: Vec::new(),
            error: None,
            unreadable: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// The `next` of the part before.
    #[param(maximum = 18446744073709551615_u64)]
    pub offset: u64,
}

/// Part of a log, as plain text in whole lines.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LogPart {
    pub text: String,
    /// Pass it as `offset` to go on. It does not move while there is nothing new.
    pub next: u64,
    /// Nothing more will come.
    pub done: bool,
}

//! Rollouts, and the requests about them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::{
    Condition, Kind, NamePattern, OperationId, OperationRequest, Organization, PageStart, Reason,
    RolloutId, RunId, State, Tag, Workspace, mirror::mirror,
};
use crate::domain::{rollout, selector::Selector, trace::TraceParent};

/// Any further field is an operation's option, and the default for every step.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RolloutRequest {
    pub kind: Kind,
    /// The most steps in flight; 10 by default.
    #[schema(minimum = 1)]
    pub max_parallel: Option<u32>,
    /// When more steps than this have failed, no more start. By default there is no limit.
    pub max_failures: Option<u32>,
    /// Check it and answer with its steps, but start nothing.
    pub dry_run: bool,
    /// Where to look for the steps' tags and projects.
    pub organization: Option<Organization>,
    #[serde(alias = "step")]
    #[schema(required, min_items = 1, max_items = 2000)]
    pub steps: Vec<StepRequest>,
    /// From the request's header.
    #[serde(skip)]
    pub trace_parent: Option<TraceParent>,
    /// They are typed once a step's have been laid over them.
    #[serde(flatten)]
    pub options: BTreeMap<String, Value>,
}

/// Any further field is an operation's option.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct StepRequest {
    /// For other steps' `after`.
    pub name: Option<String>,
    /// `org/name`, an id, or a pattern such as `org/service-*`.
    pub workspace: Option<String>,
    /// Only the workspaces that have this tag. A bare key fits only a tag with no value.
    #[schema(value_type = Option<String>)]
    pub tag: Option<Tag>,
    /// Only those that have one of these.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100)]
    pub tags: Option<Vec<Tag>>,
    /// Only those in one of these projects.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100)]
    pub projects: Option<Vec<NamePattern>>,
    /// Only those for which this holds. It is over `workspace`.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    pub organization: Option<Organization>,
    /// Steps' names, or workspaces and patterns within this rollout.
    pub after: Vec<String>,
    #[serde(flatten)]
    pub options: BTreeMap<String, Value>,
}

impl StepRequest {
    pub fn goes_by_labels(&self) -> bool {
        self.tag.is_some()
            || self.tags.is_some()
            || self.projects.is_some()
            || self.condition.is_some()
    }

    /// What narrows its `workspace`. A workspace must pass both.
    pub fn selectors(&self) -> [Selector; 2] {
        let by_tag = Selector {
            tags: Vec::from_iter(self.tag.clone().map(Tag::exactly)),
            ..Selector::default()
        };
        let by_others = Selector {
            projects: self.projects.clone().unwrap_or_default(),
            tags: self.tags.clone().unwrap_or_default(),
            ..Selector::default()
        };
        [by_tag, by_others]
    }
}

impl RolloutRequest {
    /// Leaves every confirmation to a person.
    pub fn confirm_by_hand(&mut self) {
        let steps = self.steps.iter_mut().map(|step| &mut step.options);
        for options in steps.chain([&mut self.options]) {
            options.remove("confirm");
        }
    }

    /// The start of a text that every step gets by default.
    pub fn default_text(&self, option: &str) -> Option<String> {
        let text = self.options.get(option)?.as_str()?.trim();
        (!text.is_empty()).then(|| super::text::cut(text, 255))
    }

    /// Whether the options that every step gets can be read.
    pub fn check_defaults(&self) -> Result<(), String> {
        read_options(Map::from_iter(self.options.clone()), &ROLLOUT_FIELDS).map(drop)
    }

    /// The step's options over the rollout's. One file serves every kind of rollout, so those
    /// that this kind does not take are left out.
    pub fn operation_for(&self, step: &StepRequest) -> Result<OperationRequest, String> {
        let mut merged: Map<_, _> = self
            .options
            .clone()
            .into_iter()
            .chain(step.options.clone())
            .collect();
        // A step that adds one guard must not lose the file's protection unawares.
        if let (Some(Value::Object(all)), Some(Value::Object(own))) =
            (self.options.get("guards"), merged.get_mut("guards"))
        {
            for (name, patterns) in ["protect", "prevent_destroy"]
                .into_iter()
                .filter_map(|it| all.get_key_value(it))
            {
                own.entry(name).or_insert_with(|| patterns.clone());
            }
        }
        if let Some(field) = ["kind", "workspace"]
            .into_iter()
            .find(|field| merged.contains_key(*field))
        {
            return Err(format!(
                "{field}: `kind` is the whole rollout's, and `workspace` one step's"
            ));
        }
        let mut request = read_options(merged, &STEP_FIELDS)?;
        request.kind = self.kind;
        request.revision = request.revision.filter(|_| self.kind == Kind::Apply);
        request.refresh_only &= self.kind == Kind::Plan;
        request.allow_missing_configuration &= self.kind == Kind::Destroy;
        request
            .replace
            .retain(|_| matches!(self.kind, Kind::Apply | Kind::Plan));
        Ok(request)
    }
}

const ROLLOUT_FIELDS: [&str; 4] = ["max_parallel", "max_failures", "organization", "steps"];
const STEP_FIELDS: [&str; 8] = [
    "name",
    "workspace",
    "tag",
    "tags",
    "projects",
    "if",
    "organization",
    "after",
];

/// A word that is no option may be meant for one of the `fields` beside them.
fn read_options(options: Map<String, Value>, fields: &[&str]) -> Result<OperationRequest, String> {
    if options.contains_key("commit") {
        return Err("commit: only a single operation takes one".to_owned());
    }
    serde_path_to_error::deserialize(options).map_err(|error| {
        let is_unknown_option = error.path().iter().len() == 1 && error.inner().to_string().starts_with("unknown field");
        match is_unknown_option {
            true => format!(
                "unknown field `{}`; expected {}, or an operation's option such as confirm or retries",
                error.path(),
                fields.join(", ")
            ),
            false => error.to_string(),
        }
    })
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    pub id: RolloutId,
    pub kind: Kind,
    /// `waiting` when nothing can move without a person.
    pub state: State,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub max_parallel: u32,
    pub max_failures: Option<u32>,
    /// The start of the message that the request gave for all steps, if it gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The same for its `reference`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// How many steps are in each state that any is in.
    pub counts: BTreeMap<StepState, usize>,
    /// By wave. Empty in a list, and in the events of a rollout of more than 50 while it runs.
    pub steps: Vec<RolloutStep>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Rises whenever a step moves.
    pub version: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RolloutStep {
    pub workspace: Workspace,
    /// The steps that it waits for. In a destroy, those are the ones that depend on it.
    pub after: Vec<Workspace>,
    /// From 1. A step starts when its own `after` have succeeded, not with its wave.
    pub wave: u32,
    pub state: StepState,
    pub operation: Option<OperationId>,
    pub run: Option<RunId>,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
}

impl Rollout {
    /// As in "2 running, 5 succeeded".
    pub fn tally(&self) -> String {
        let counts = self.counts.iter();
        Vec::from_iter(counts.map(|(state, count)| format!("{count} {state}"))).join(", ")
    }

    pub fn summary(it: &rollout::Head) -> Self {
        let counts = it
            .counts
            .iter()
            .map(|(state, count)| ((*state).into(), *count));
        Self {
            id: it.id.clone(),
            kind: it.kind.into(),
            state: it.state.into(),
            is_final: it.state.is_final(),
            max_parallel: it.max_parallel,
            max_failures: it.max_failures,
            message: it.message.clone(),
            reference: it.reference.clone(),
            counts: counts.collect(),
            steps: Vec::new(),
            created_by: it.created_by.clone(),
            created_at: it.created_at,
            updated_at: it.updated_at,
            finished_at: it.finished_at,
            version: it.version,
        }
    }

    pub fn with_steps(it: &rollout::Rollout) -> Self {
        let workspace = |index: &usize| Some(it.steps.get(*index)?.place.workspace.clone());
        let step = |step: &rollout::Step| RolloutStep {
            workspace: step.place.workspace.clone(),
            after: step.waits_for.iter().filter_map(workspace).collect(),
            wave: step.wave,
            state: step.progress.state.into(),
            operation: step.progress.operation.clone(),
            run: step.progress.run.clone(),
            reason: step.progress.reason.map(Into::into),
            detail: step.progress.detail.clone(),
        };
        Self {
            steps: it.steps.iter().map(step).collect(),
            ..Self::summary(&it.head)
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RolloutsQuery {
    /// 100 by default and at most.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<PageStart>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutPage {
    /// Newest first.
    pub rollouts: Vec<Rollout>,
    /// Null on the last page.
    pub next: Option<PageStart>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WaitedRollout {
    pub reached: bool,
    pub rollout: Rollout,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resume {
    /// Runs that people started in TFE, each to be taken as its workspace's step.
    pub adopt: Vec<RunId>,
}

mirror! {
    #[derive(Default)]
    enum StepState = rollout::StepState {
        /// Its turn has not come.
        #[default]
        Pending,
        /// Started, and waiting for its workspace, its requirements or a run slot.
        Queued,
        Running,
        /// For a person.
        Waiting,
        Succeeded,
        Failed,
        Canceled,
        Skipped,
    }
}

impl StepState {
    pub fn is_in_flight(self) -> bool {
        rollout::StepState::from(self).is_in_flight()
    }

    pub fn did_not_succeed(self) -> bool {
        rollout::StepState::from(self).did_not_succeed()
    }
}

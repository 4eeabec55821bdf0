//! The request that starts a rollout, which is also its file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    Condition, Kind, NamePattern, OperationRequest, Organization, Span, Tag, WorkspacePattern,
};
use crate::domain::{rollout::Between, selector::Selector, trace::TraceParent};

const MAX_WAVES: usize = 50;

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
    /// A canary first, then growing groups. With them, `max_failures` is 0 by default. A plan ignores them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<WavesRequest>,
    /// Workspaces to leave out. The steps that depend on them go ahead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(max_items = 2000)]
    pub skip: Vec<WorkspacePattern>,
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

const ROLLOUT_FIELDS: [&str; 6] = [
    "max_parallel",
    "max_failures",
    "waves",
    "skip",
    "organization",
    "steps",
];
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
            true if ROLLOUT_FIELDS.contains(&error.path().to_string().as_str()) => {
                format!("`{}` is the whole rollout's; in a file, move it above the first [[steps]]", error.path())
            }
            true => format!(
                "unknown field `{}`; expected {}, or an operation's option such as confirm or retries",
                error.path(),
                fields.join(", ")
            ),
            false => error.to_string(),
        }
    })
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WavesRequest {
    /// Of the first waves. The remaining steps are one last wave.
    #[schema(required, min_items = 1, max_items = 50)]
    pub sizes: Vec<WaveSize>,
    /// How long to wait between two waves.
    pub pause: Option<Span>,
    /// Instead of a pause: each wave after the first waits until somebody resumes the rollout.
    pub approval: bool,
}

/// A number of workspaces, or a share of all such as "25%".
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "write a number of workspaces, or a share such as \"25%\""
)]
pub enum WaveSize {
    Count(u32),
    Text(String),
}

impl WaveSize {
    /// A share is rounded up.
    fn of(&self, all: usize) -> Option<usize> {
        let size = match self {
            Self::Count(count) => *count as usize,
            Self::Text(text) => match text.trim().strip_suffix('%') {
                Some(share) => {
                    let share = share.trim().parse::<usize>().ok().filter(|it| *it <= 100)?;
                    (all.max(1) * share).div_ceil(100)
                }
                None => text.trim().parse().ok()?,
            },
        };
        Some(size).filter(|it| *it > 0)
    }
}

impl WavesRequest {
    pub fn check(&self) -> Result<(), String> {
        self.for_steps(1).map(drop)
    }

    /// The sizes in a rollout of so many steps, and what comes between the waves.
    pub fn for_steps(&self, all: usize) -> Result<(Vec<usize>, Between), String> {
        let between = match (self.pause, self.approval) {
            (Some(_), true) => return Err("waves: give `pause` or `approval`, not both".to_owned()),
            (None, true) => Between::Approval,
            (pause, false) => Between::Pause(pause.map(|it| it.0).unwrap_or_default()),
        };
        let sizes: Option<Vec<_>> = self.sizes.iter().map(|it| it.of(all)).collect();
        let sizes = sizes.filter(|it| (1..=MAX_WAVES).contains(&it.len()));
        let fix = "each a number from 1 or a share from 1% to 100%, such as [1, 10, \"25%\"]";
        let sizes =
            sizes.ok_or_else(|| format!("waves.sizes: give 1 to {MAX_WAVES} sizes, {fix}"))?;
        Ok((sizes, between))
    }
}

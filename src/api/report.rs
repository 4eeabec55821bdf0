//! What a run changes, where it came from, and how it went.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    Check, Commit, Convert, Cost, Part, Phase, Plan, Run, UnreadablePart,
    mirror::mirror,
    text::{counted, cut},
};
use crate::domain::{report, resources, run, selector::Tags};

/// Also the data of `runbell.report.plan` and `runbell.report.final`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub run: Run,
    #[serde(flatten)]
    pub findings: Findings,
    /// `vcs`, `ui`, `api`, `cli`, `run_trigger`, `runbell`, or TFE's own word.
    pub origin: Option<String>,
    /// The workspace's. A plain tag has an empty value.
    pub tags: BTreeMap<String, String>,
    pub durations: Durations,
    /// Their names alone.
    pub changed_outputs: Vec<String>,
}

/// A part is null or empty if the run has none. One that is listed under `unreadable` is as it was last read, if ever.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    pub plan: Option<Plan>,
    pub commit: Option<Commit>,
    pub cost: Option<Cost>,
    pub checks: Vec<Check>,
    /// For a failed run, the first few errors in its log.
    pub error: Option<String>,
    pub unreadable: Vec<UnreadablePart>,
    /// Deletions and replacements come first.
    #[serde(default)]
    pub resources: Vec<Resource>,
    /// False until the plan has finished, and if the list is cut, unreadable, or disagrees with the plan's counts.
    #[serde(default)]
    pub resources_complete: bool,
    #[serde(default)]
    pub failed_in: Option<Stage>,
}

/// In seconds. A stage that the run has not been through has 0.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Durations {
    pub queued: u32,
    /// With the checks.
    pub planning: u32,
    /// For a person.
    pub waiting: u32,
    pub applying: u32,
}

mirror! {
    struct Resource = resources::Resource {
        address: String,
        action: Change,
        /// Only if the plan also moves it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        previous_address: Option<String>,
    }
}

mirror! {
    enum Change = resources::Change {
        Delete,
        Replace,
        /// Removed from the state, and left as it is.
        Forget,
        Update,
        Create,
        Import,
        Move,
    }
}

mirror! {
    enum Stage = report::Stage {
        Plan,
        Checks,
        Apply,
    }
}

impl Resource {
    /// With its previous address, which may be the one that people know.
    pub fn name(&self) -> String {
        match &self.previous_address {
            Some(previous) => format!("{} (was {previous})", self.address),
            None => self.address.clone(),
        }
    }
}

impl Change {
    pub fn destroys(self) -> bool {
        resources::Change::from(self).destroys()
    }

    pub fn mark(self) -> char {
        resources::Change::from(self).mark()
    }

    /// In capitals if it destroys, for where there is no colour.
    pub fn word(self) -> String {
        match self.destroys() {
            true => self.to_string().to_uppercase(),
            false => self.to_string(),
        }
    }
}

impl Report {
    pub fn new(run: &run::Run, mut found: report::Findings, tags: Option<&Tags>) -> Self {
        let is_read = found.version == run.version;
        let times = found
            .durations
            .filter(|_| is_read)
            .unwrap_or_else(|| run.durations());
        let outputs = found
            .changes
            .iter_mut()
            .flat_map(|it| std::mem::take(&mut it.outputs));
        Self {
            changed_outputs: outputs.collect(),
            origin: found.origin.take().or_else(|| found.origin_of(run, None)),
            tags: tags.map(Tags::by_key).unwrap_or_default(),
            durations: Durations {
                queued: times.queued.unwrap_or(0),
                planning: times.planning.unwrap_or(0),
                waiting: times.waiting.unwrap_or(0),
                applying: times.applying.unwrap_or(0),
            },
            findings: Findings::new(run, found),
            run: Run::summary(run),
        }
    }

    /// For an `if`. A field that is in doubt is left out, so that an expression over it fails rather than say no.
    pub fn facts(&self) -> serde_json::Result<Value> {
        let found = &self.findings;
        let mut doubtful = Vec::from_iter(found.unreadable.iter().flat_map(|it| match it.part {
            Part::Run if !found.has_plan() => &[
                "plan",
                "commit",
                "cost",
                "checks",
                "error",
                "origin",
                "resources",
                "changed_outputs",
            ][..],
            Part::Run => &["checks", "error"],
            Part::Plan => &["plan", "resources", "changed_outputs"],
            Part::Commit => &["commit", "origin"],
            Part::Cost => &["cost"],
            Part::PolicyChecks
            | Part::TaskStages
            | Part::TfPolicyEvaluations
            | Part::FailedPolicies => &["checks"],
            Part::Error => &["error"],
            Part::Resources => &["changed_outputs"],
            Part::Tags => &["tags"],
            Part::Waiting | Part::ConfirmedBy => &[],
        }));
        doubtful.extend((found.has_plan() && !found.resources_complete).then_some(&"resources"));
        doubtful.extend(
            (self.run.phase == Phase::Errored && found.failed_in.is_none()).then_some(&"failed_in"),
        );
        let mut facts = serde_json::to_value(self)?;
        if let Some(fields) = facts.as_object_mut() {
            fields.retain(|name, _| !doubtful.contains(&&name.as_str()));
        }
        let listed = facts
            .get_mut("resources")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for (fields, resource) in listed
            .filter_map(Value::as_object_mut)
            .zip(&found.resources)
        {
            fields.insert(
                "type".to_owned(),
                resources::type_of(&resource.address).into(),
            );
        }
        Ok(facts)
    }

    /// For a rule's `if`, which has no room for doubt: an unknown count is not null, and a missing list is not empty.
    pub fn certain_facts(&self) -> serde_json::Result<Value> {
        let mut facts = self.facts()?;
        let mut remove = |path, is_unknown: &dyn Fn(&str, &Value) -> bool| {
            if let Some(fields) = facts.pointer_mut(path).and_then(Value::as_object_mut) {
                fields.retain(|name, value| !is_unknown(name, value));
            }
        };
        let is_whole = self.findings.resources_complete;
        remove("", &|name, _| {
            !is_whole
                && (name == "resources"
                    || (name == "changed_outputs" && self.changed_outputs.is_empty()))
        });
        remove("/plan", &|name, value| {
            value.is_null() || (name != "status" && !self.findings.has_plan())
        });
        remove("/cost", &|name, value| value.is_null() && name != "error");
        remove("/run", &|name, value| {
            value.is_null() && matches!(name, "destroy" | "plan_only")
        });
        Ok(facts)
    }
}

/// The start of a plan's list, for a person with little room.
pub struct Excerpt<'a> {
    pub shown: &'a [Resource],
    /// Such as "and 12 more resources, 3 of them destroyed or replaced".
    pub rest: Option<String>,
    /// That the list cannot be relied on, and why.
    pub warning: Option<String>,
}

impl Findings {
    pub fn new(run: &run::Run, found: report::Findings) -> Self {
        let failed_in = found.failed_in(run).convert();
        let changes = found.changes.unwrap_or_default();
        Self {
            plan: found.plan.convert(),
            commit: found.commit.convert(),
            cost: found.cost.convert(),
            checks: found.checks.convert(),
            error: found.error,
            unreadable: found.unreadable.convert(),
            resources: changes.resources.convert(),
            resources_complete: changes.is_complete,
            failed_in,
        }
    }

    /// Clients of `/details` may know only the parts that it has always had.
    pub fn for_details(mut self) -> Self {
        self.unreadable.retain(|it| it.part != Part::ConfirmedBy);
        for it in &mut self.unreadable {
            it.part = match it.part {
                Part::Resources => Part::Plan,
                Part::FailedPolicies => Part::PolicyChecks,
                other => other,
            };
        }
        self
    }

    pub fn has_plan(&self) -> bool {
        self.plan.as_ref().is_some_and(|it| it.status == "finished")
    }

    pub fn destroyed(&self) -> usize {
        self.resources
            .iter()
            .filter(|it| it.action.destroys())
            .count()
    }

    /// Up to `most_destroyed` of what is destroyed or replaced, and then others up to `most` in all.
    pub fn excerpt(&self, run: &Run, most_destroyed: usize, most: usize) -> Excerpt<'_> {
        let length = self
            .destroyed()
            .min(most_destroyed)
            .max(most)
            .min(self.resources.len());
        let (shown, rest) = self.resources.split_at(length);
        let destroyed = match self.destroyed().saturating_sub(length) {
            0 => String::new(),
            count => format!(", {count} of them destroyed or replaced"),
        };
        Excerpt {
            shown,
            rest: (!rest.is_empty())
                .then(|| format!("and {}{destroyed}", counted(rest.len(), "more resource"))),
            warning: self.warning(run),
        }
    }

    /// In a sentence, for the moment of approving.
    pub fn caution(&self, run: &Run) -> Option<String> {
        let first = self.resources.first().filter(|it| it.action.destroys());
        let named = first.map(|it| match self.destroyed() - 1 {
            0 => format!("It will {} {}.", it.action, cut(&it.name(), 80)),
            more => format!(
                "It will {} {}, and destroy or replace {more} more.",
                it.action,
                cut(&it.name(), 80)
            ),
        });
        let blind = self
            .warning(run)
            .map(|_| "The list of what it changes is incomplete.".to_owned());
        Some(Vec::from_iter(blind.into_iter().chain(named)).join(" ")).filter(|it| !it.is_empty())
    }

    fn warning(&self, run: &Run) -> Option<String> {
        let may_be_approved =
            run.phase.waits_for_a_person() && !run.status.as_str().starts_with("pre_plan");
        if self.resources_complete || !(self.has_plan() || may_be_approved) {
            return None;
        }
        let cause = self
            .unreadable
            .iter()
            .find(|it| matches!(it.part, Part::Run | Part::Plan | Part::Resources));
        let why = cause
            .map(|it| format!(" ({})", it.reason))
            .unwrap_or_default();
        let destructions = self.plan.as_ref().and_then(|it| it.destructions);
        Some(
            match destructions.map(|it| it as usize) == Some(self.destroyed()) {
                _ if self.resources.is_empty() => {
                    format!("runbell could not find out which resources the plan changes{why}")
                }
                true => format!(
                    "the list of resources is incomplete{why}, but has as many deletions as the plan counts"
                ),
                false => format!(
                    "the list of resources is incomplete{why}, and the plan may destroy others"
                ),
            },
        )
    }
}

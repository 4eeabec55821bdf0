//! `[[policies]]`.

use serde::Deserialize;

use super::{
    Environment, Error,
    resolve::require,
    selector::written,
    sinks::Entry,
    values::{List, Scalar},
};
use crate::domain::{
    glob::{NamePattern, WorkspacePattern},
    policy::{Freeze, Policy, Requirement, Window, WrittenWindow},
    selector::{Tag, Variable},
};

const MAX_APPROVALS: u32 = 20;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Written {
    name: String,
    workspaces: Option<List<WorkspacePattern>>,
    projects: Option<List<NamePattern>>,
    tags: Option<List<Tag>>,
    #[serde(rename = "if")]
    condition: Option<String>,
    approvals: Option<Scalar<u32>>,
    groups: Option<List<String>>,
    forbid_own_runs: Option<Scalar<bool>>,
    #[serde(default)]
    freezes: List<WrittenFreeze>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct WrittenFreeze {
    from: Scalar<String>,
    until: Option<Scalar<String>>,
    zone: Option<String>,
    reason: Option<String>,
}

pub(super) fn resolve(
    written: Vec<Written>,
    environment: &Environment,
) -> Result<Vec<Policy>, Error> {
    let mut policies: Vec<Policy> = Vec::new();
    for (index, it) in written.into_iter().enumerate() {
        let entry = Entry {
            place: format!("policies[{index}]"),
            environment,
        };
        let policy = entry.policy(it)?;
        let is_new = policies.iter().all(|other| other.name() != policy.name());
        require(
            is_new,
            &entry.key("name"),
            "another policy has this name; choose a new one",
        )?;
        policies.push(policy);
    }
    Ok(policies)
}

impl Entry<'_> {
    fn policy(&self, mut it: Written) -> Result<Policy, Error> {
        let selector = self.selector(written!(it))?;
        if let Some(condition) = &selector.condition {
            let checked = condition.only_over(&[Variable::Report, Variable::Workspace]);
            checked.map_err(|error| Error::new(self.key("if"), error))?;
        }
        let (groups, forbids_own_runs) = (
            self.groups(it.groups)?,
            it.forbid_own_runs.is_some_and(|it| it.0),
        );
        let approvals = it.approvals.map_or(0, |it| it.0);
        require(
            approvals <= MAX_APPROVALS,
            &self.key("approvals"),
            &format!("make it at most {MAX_APPROVALS}"),
        )?;
        // A machine is in no group, and cannot be told from the run's author.
        let needs_a_person = forbids_own_runs || !groups.is_empty();
        let freezes = it.freezes.0.into_iter().enumerate().map(|(index, it)| {
            let written = WrittenWindow {
                from: it.from.0,
                until: it.until.map(|it| it.0),
                zone: it.zone,
            };
            let window = Window::try_from(written).map_err(|error| {
                Error::new(
                    self.key(&format!("freezes[{index}].{}", error.field)),
                    error.problem,
                )
            })?;
            Ok(Freeze {
                window,
                reason: it.reason,
            })
        });
        Ok(Policy {
            selector,
            freezes: freezes.collect::<Result<_, Error>>()?,
            requirement: Requirement {
                policy: self.name("name", &it.name)?,
                approvals: approvals.max(needs_a_person.into()),
                groups,
                forbids_own_runs,
            },
        })
    }
}

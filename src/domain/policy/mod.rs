//! Policies: what must hold before runbell confirms a run.
//!
//! The policies that apply to a run give its [`Terms`]. Its [`Review`] keeps those with the approvals so far.

mod authors;
mod freeze;
mod review;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    authors::{Author, Authors},
    freeze::{Freeze, Frozen, StoredFreeze, Window, WrittenWindow},
    review::{Approval, Review, ReviewChange, Ruling, Tally},
};
use super::{
    selector::{Condition, Place, Selector, Subject, Variable, Verdict},
    text::{counted, listed},
};

/// Freezes that follow one another are told as one, up to this many.
const MAX_JOINED_FREEZES: usize = 32;

#[derive(Debug, Clone)]
pub struct Policy {
    pub selector: Selector,
    pub requirement: Requirement,
    pub freezes: Vec<Freeze>,
}

/// Stored as JSON with a run: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub policy: String,
    /// Distinct people.
    pub approvals: u32,
    /// Each must be in one of these. Empty means anybody with the right.
    pub groups: Vec<String>,
    pub forbids_own_runs: bool,
}

impl Policy {
    pub fn name(&self) -> &str {
        &self.requirement.policy
    }

    /// False only if it is certain that the policy is about other workspaces.
    pub fn may_cover(&self, place: &Place) -> bool {
        let says_no = |it: &Condition| matches!(it.holds(&place.into()), Ok(false));
        self.selector.covers(place) != Verdict::No
            && !self.selector.condition_on_workspace().is_some_and(says_no)
    }

    /// Whether telling if it covers the place takes the workspace's project or tags.
    pub fn needs_labels(&self, place: &Place) -> bool {
        let mentions_tags = self
            .selector
            .condition
            .as_ref()
            .is_some_and(|it| it.mentions("tags"));
        self.selector.covers(place) != Verdict::No
            && (self.selector.goes_by_labels()
                || self.selector.uses(Variable::Workspace)
                || mentions_tags)
    }

    /// For a policy that may cover the place. An `if` that fails, or lacks a fact, counts as true.
    pub fn applies_to(&self, subject: &Subject<'_>) -> bool {
        let condition = self.selector.condition.as_ref();
        condition.is_none_or(|it| {
            it.may_need_more_than(&subject.report) || it.holds(subject).unwrap_or(true)
        })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} in {}",
            self.requirement.in_words(self.requirement.approvals),
            self.selector
        )?;
        self.freezes
            .iter()
            .try_for_each(|it| write!(f, ", frozen {}", it.window.written))
    }
}

impl Requirement {
    /// Such as "2 approvals from sre, not by its author (policy `production`)".
    fn in_words(&self, missing: u32) -> String {
        let noun = if missing < self.approvals {
            "more approval"
        } else {
            "approval"
        };
        let mut text = counted(missing as usize, noun);
        if !self.groups.is_empty() {
            text += &format!(" from {}", listed(&self.groups, "or"));
        }
        if self.forbids_own_runs {
            text += ", not by its author";
        }
        format!("{text} (policy `{}`)", self.policy)
    }
}

/// What the policies ask of one run at one moment. Stored as JSON with it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// Only those that need an approval.
    pub requirements: Vec<Requirement>,
    pub frozen: Option<Frozen>,
}

impl Terms {
    pub fn of(policies: &[Policy], time: Timestamp) -> Self {
        let requirements = policies.iter().map(|it| &it.requirement);
        Self {
            requirements: requirements
                .filter(|it| it.approvals > 0)
                .cloned()
                .collect(),
            frozen: frozen_at(policies, time),
        }
    }

    /// Whether a machine may confirm.
    pub fn are_empty(&self) -> bool {
        self.requirements.is_empty() && self.frozen.is_none()
    }

    /// What an apply that runbell was not asked for has gone around.
    pub fn in_words(&self) -> String {
        let policies = self
            .requirements
            .iter()
            .map(|it| format!("the policy `{}`", it.policy));
        let freeze = self
            .frozen
            .iter()
            .map(|it| format!("the freeze of `{}`", it.policy));
        listed(&Vec::from_iter(policies.chain(freeze)), "and")
    }
}

fn frozen_at(policies: &[Policy], time: Timestamp) -> Option<Frozen> {
    let longest_at = |time| {
        let active = policies.iter().flat_map(|policy| {
            policy.freezes.iter().filter_map(move |freeze| {
                Some(Frozen {
                    until: freeze.window.period_at(time)?.until,
                    reason: freeze.reason.clone(),
                    policy: policy.name().to_owned(),
                })
            })
        });
        active.max_by_key(|it| it.until.unwrap_or(Timestamp::MAX))
    };
    let mut frozen = longest_at(time)?;
    for _ in 0..MAX_JOINED_FREEZES {
        match frozen.until.and_then(longest_at) {
            Some(next) => frozen.continue_with(next),
            None => break,
        }
    }
    Some(frozen)
}

/// When one of their freezes next begins or ends.
pub fn next_change(policies: &[Policy], now: Timestamp) -> Option<Timestamp> {
    let freezes = policies.iter().flat_map(|it| &it.freezes);
    let periods = freezes.filter_map(|it| it.window.period_from(now));
    periods
        .filter_map(|it| {
            if it.from > now {
                Some(it.from)
            } else {
                it.until
            }
        })
        .min()
}

//! Approvals and freezes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Condition, FreezeId, NamePattern, Span, Tag, Via, WorkspacePattern,
    mirror::{displays_as, mirror},
    text::listed,
};
use crate::domain::{policy, selector::Selector};

mirror! {
    struct Tally = policy::Tally {
        have: u32,
        need: u32,
    }
}

/// Where a run stands with the policies that need people.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Approvals {
    pub have: u32,
    /// With the fewest further approvals that could meet every policy.
    pub need: u32,
    /// Oldest first.
    pub given: Vec<Approval>,
    pub policies: Vec<PolicyTally>,
    /// In words. Null once the run no longer waits.
    pub waiting_for: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub person: String,
    pub via: Via,
    pub comment: Option<String>,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PolicyTally {
    pub name: String,
    pub have: u32,
    pub need: u32,
    /// Those whose members can approve. Empty means anybody with the right.
    pub groups: Vec<String>,
    pub forbid_own_runs: bool,
}

impl From<&policy::Approval> for Approval {
    fn from(it: &policy::Approval) -> Self {
        Self {
            person: it.person.clone(),
            via: it.via.into(),
            comment: it.comment.clone(),
            at: it.at,
        }
    }
}

impl Approvals {
    /// `None` if no policy needs any.
    pub fn of(review: &policy::Review, is_waiting: bool) -> Option<Self> {
        let policy::Tally { have, need } = review.tally()?;
        let policies = review.terms.requirements.iter().map(|it| PolicyTally {
            name: it.policy.clone(),
            have: review.tally_for(it).have,
            need: it.approvals,
            groups: it.groups.clone(),
            forbid_own_runs: it.forbids_own_runs,
        });
        Some(Self {
            have,
            need,
            given: review.counted().map(Approval::from).collect(),
            policies: policies.collect(),
            waiting_for: review.awaited().filter(|_| is_waiting),
        })
    }

    pub fn tally(&self) -> Tally {
        Tally {
            have: self.have,
            need: self.need,
        }
    }

    /// Whether one more would not yet confirm the run.
    pub fn are_far_from_met(&self) -> bool {
        self.have + 1 < self.need
    }
}

/// Such as "1 of 2 (dev-1)".
impl std::fmt::Display for Approvals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.tally().fmt(f)?;
        match Vec::from_iter(self.given.iter().map(|it| &it.person)) {
            nobody if nobody.is_empty() => Ok(()),
            names => write!(f, " ({})", listed(&names, "and")),
        }
    }
}

mirror! {
    /// Why a run cannot be confirmed now.
    struct Frozen = policy::Frozen {
        /// Null means until it is lifted.
        until: Option<Timestamp>,
        reason: Option<String>,
        /// The policy's name, or the id of a freeze that was set through the API.
        policy: String,
    }
}

displays_as!(Tally = policy::Tally, Frozen = policy::Frozen);

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Withdrawal {
    /// Whose approval; by default the caller's. Another's takes the `admin` scope.
    #[schema(max_length = 255)]
    pub person: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FreezeRequest {
    /// Whoever is held up is shown it.
    #[schema(min_length = 1, max_length = 500)]
    pub reason: String,
    /// A workspace must match each of these three that is given. With none, every workspace is frozen.
    pub workspaces: Option<Vec<WorkspacePattern>>,
    pub projects: Option<Vec<NamePattern>>,
    pub tags: Option<Vec<Tag>>,
    /// A time, or a cron expression for a freeze that recurs. By default, now.
    pub from: Option<String>,
    /// The same. With neither this nor `duration`, it lasts until it is lifted.
    pub until: Option<String>,
    /// In place of `until`, for a freeze that does not recur.
    pub duration: Option<Span>,
    /// Such as `Europe/Berlin`: for cron expressions, and for times without an offset.
    pub zone: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Freeze {
    /// Null for one that is in the settings.
    pub id: Option<FreezeId>,
    /// Null for one that was set through the API.
    pub policy: Option<String>,
    pub reason: Option<String>,
    /// A workspace must match each of these three that is not empty.
    pub workspaces: Vec<WorkspacePattern>,
    pub projects: Vec<NamePattern>,
    pub tags: Vec<Tag>,
    /// Its policy's.
    #[serde(rename = "if")]
    pub condition: Option<Condition>,
    /// As it was written.
    pub from: String,
    pub until: Option<String>,
    pub zone: Option<String>,
    pub active: bool,
    /// Of the period that is under way, or else of the next. Null once it is over.
    pub starts_at: Option<Timestamp>,
    pub ends_at: Option<Timestamp>,
    pub created_by: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Freezes {
    /// Those that are under way or still to come, the earliest first.
    pub freezes: Vec<Freeze>,
}

impl Freeze {
    pub fn of_policy(policy: &policy::Policy, freeze: &policy::Freeze, now: Timestamp) -> Self {
        let (selector, period) = (policy.selector.clone(), freeze.window.period_from(now));
        let policy::WrittenWindow { from, until, zone } = freeze.window.written.clone();
        Self {
            id: None,
            policy: Some(policy.name().to_owned()),
            reason: freeze.reason.clone(),
            workspaces: selector.workspaces,
            projects: selector.projects,
            tags: selector.tags,
            condition: selector.condition,
            from,
            until,
            zone,
            active: period.is_some_and(|it| it.from <= now),
            starts_at: period.map(|it| it.from),
            ends_at: period.and_then(|it| it.until),
            created_by: None,
        }
    }

    pub fn of_stored(stored: &policy::StoredFreeze, now: Timestamp) -> Self {
        let shown = Self::of_policy(&stored.clone().into(), &stored.freeze(), now);
        let is_lifted = stored.lifted_at.is_some();
        Self {
            id: Some(stored.id.clone()),
            policy: None,
            created_by: Some(stored.created_by.clone()),
            active: shown.active && !is_lifted,
            starts_at: shown.starts_at.filter(|_| !is_lifted),
            ends_at: shown.ends_at.filter(|_| !is_lifted),
            ..shown
        }
    }

    /// As they were written.
    pub fn times(&self) -> String {
        let Self {
            from, until, zone, ..
        } = self.clone();
        policy::WrittenWindow { from, until, zone }.to_string()
    }

    /// Which workspaces it covers, in words.
    pub fn scope(&self) -> String {
        let Self {
            workspaces,
            projects,
            tags,
            condition,
            ..
        } = self.clone();
        Selector {
            projects,
            tags,
            condition,
            ..Selector::of_workspaces(workspaces)
        }
        .to_string()
    }
}

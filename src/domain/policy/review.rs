//! A run's approvals, and whether they meet its terms.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Authors, Requirement, Terms};
use crate::domain::{
    access::{Person, Via},
    action::{Action, Refusal, Request},
    text::listed,
};

/// Far more than any policy needs. The oldest make room.
const MAX_APPROVALS: usize = 100;

/// Stored as JSON with the run: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    /// As last worked out, for showing. An action works them out afresh.
    pub terms: Terms,
    /// One for each person, oldest first. A run has one plan, and none is taken before that has finished.
    pub approvals: Vec<Approval>,
    /// The run applied, and runbell was not asked.
    pub is_bypassed: bool,
    /// It was confirmed in TFE, and the run task found nothing against that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cleared: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub person: String,
    pub account: Option<String>,
    pub via: Via,
    pub comment: Option<String>,
    pub at: Timestamp,
    /// Those of the person's that a policy named.
    pub groups: Vec<String>,
    /// It was checked that the run is not the person's own.
    pub is_independent: bool,
    /// See [`Person::is_unlinked`].
    pub is_unlinked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub have: u32,
    pub need: u32,
}

#[derive(Debug, Clone)]
pub enum ReviewChange {
    Terms(Terms),
    Approved(Approval),
    Withdrawn(Approval),
    Bypassed(Terms),
    Cleared,
}

/// What the policies make of a request that nothing else stands against.
pub struct Ruling {
    /// The review as it is once the request has had its effect.
    pub review: Review,
    pub approval: Option<Approval>,
    /// False while approvals are missing.
    pub asks_tfe: bool,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.have, self.need)
    }
}

impl Approval {
    pub fn is_of(&self, person: &Person) -> bool {
        person.is(&self.person, self.account.as_deref())
    }

    fn counts_for(&self, requirement: &Requirement) -> bool {
        let groups = &requirement.groups;
        (groups.is_empty() || groups.iter().any(|it| self.groups.contains(it)))
            && (!self.is_unlinked || requirement.approvals == 1)
            && (self.is_independent || !requirement.forbids_own_runs)
    }
}

impl Review {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns whether anything has changed.
    pub fn apply(&mut self, change: ReviewChange) -> bool {
        let before = self.clone();
        match change {
            ReviewChange::Terms(terms) => self.terms = terms,
            ReviewChange::Approved(approval) if self.approvals.contains(&approval) => {}
            ReviewChange::Approved(approval) => {
                self.approvals.retain(|it| it.person != approval.person);
                self.approvals.push(approval);
                self.approvals
                    .drain(..self.approvals.len().saturating_sub(MAX_APPROVALS));
            }
            ReviewChange::Withdrawn(approval) => self.approvals.retain(|it| *it != approval),
            ReviewChange::Bypassed(terms) => (self.terms, self.is_bypassed) = (terms, true),
            ReviewChange::Cleared => self.is_cleared = true,
        }
        *self != before
    }

    /// Those that count for some policy.
    pub fn counted(&self) -> impl Iterator<Item = &Approval> {
        let counts = |it: &&Approval| {
            self.terms
                .requirements
                .iter()
                .any(|need| it.counts_for(need))
        };
        self.approvals.iter().filter(counts)
    }

    pub fn tally_for(&self, requirement: &Requirement) -> Tally {
        let have = self
            .approvals
            .iter()
            .filter(|it| it.counts_for(requirement))
            .count();
        Tally {
            have: have as u32,
            need: requirement.approvals,
        }
    }

    fn missing(&self, requirement: &Requirement) -> u32 {
        requirement
            .approvals
            .saturating_sub(self.tally_for(requirement).have)
    }

    /// Over all policies: `need` exceeds `have` by the fewest approvals that could still meet them.
    pub fn tally(&self) -> Option<Tally> {
        let missing = self
            .terms
            .requirements
            .iter()
            .map(|it| self.missing(it))
            .max()?;
        let have = self.counted().count() as u32;
        Some(Tally {
            have,
            need: have + missing,
        })
    }

    /// For whom the run waits, if it needs approvals.
    pub fn awaited(&self) -> Option<String> {
        let unmet = self
            .terms
            .requirements
            .iter()
            .filter(|it| self.missing(it) > 0);
        let unmet = Vec::from_iter(unmet.map(|it| it.in_words(self.missing(it))));
        self.tally().map(|_| match unmet.is_empty() {
            true => "one of its approvers to confirm it again".to_owned(),
            false => listed(&unmet, "and"),
        })
    }

    /// Why a machine may not confirm the run now, if it may not.
    pub fn hold(&self) -> Option<String> {
        let awaited = self.tally().zip(self.awaited()).map(|(tally, awaited)| {
            let names = Vec::from_iter(self.counted().map(|it| &it.person));
            let by = Some(listed(&names, "and")).filter(|it| !it.is_empty());
            let by = by.map(|it| format!(" ({it})")).unwrap_or_default();
            format!("{tally} approvals{by}; waiting for {awaited}")
        });
        match (&self.terms.frozen, awaited) {
            (Some(frozen), Some(awaited)) => Some(format!("{frozen}; {awaited}")),
            (frozen, awaited) => awaited.or(frozen.as_ref().map(ToString::to_string)),
        }
    }

    /// Why the run may not apply with the approvals that it has, if it may not.
    pub fn obstacle(&self) -> Option<String> {
        let lacks = |it: &Requirement| {
            let missing = Some(self.missing(it)).filter(|it| *it > 0)?;
            Some(format!("it needs {}", it.in_words(missing)))
        };
        let frozen = self
            .terms
            .frozen
            .iter()
            .map(|it| format!("the workspace is {it}"));
        let all = Vec::from_iter(frozen.chain(self.terms.requirements.iter().filter_map(lacks)));
        (!all.is_empty()).then(|| listed(&all, "and"))
    }

    /// For a confirmation or an override. `applies_itself` says that TFE will ask nobody after an override.
    pub fn judge(
        &self,
        request: &Request,
        action: Action,
        authors: &Authors,
        applies_itself: bool,
        now: Timestamp,
    ) -> Result<Ruling, Refusal> {
        let unchanged = Ruling {
            review: self.clone(),
            approval: None,
            asks_tfe: true,
        };
        let leads_to_apply = action == Action::Confirm || applies_itself;
        let requirements = &self.terms.requirements;
        if request.breaks_glass() {
            return Ok(unchanged);
        }
        if let Some(frozen) = self.terms.frozen.as_ref().filter(|_| leads_to_apply) {
            return Err(Refusal::Frozen(format!(
                "the workspace is {frozen}; nothing is confirmed or approved meanwhile"
            )));
        }
        let Some(first) = requirements.first() else {
            return Ok(unchanged);
        };
        let refuse =
            |it: &Requirement, why: &str| Refusal::Policy(format!("policy `{}`: {why}", it.policy));
        let strict = requirements.iter().find(|it| it.forbids_own_runs);
        if let Some((strict, person)) = strict.zip(request.person.as_ref())
            && let Some(objection) = authors.objection_to(person)
        {
            return Err(refuse(strict, &objection));
        }
        match (action, &request.person) {
            (Action::Confirm, Some(person)) => self.approve(request, person, strict.is_some(), now),
            (Action::Confirm, None) if matches!(request.via, Via::Operation | Via::Rule) => {
                Err(Refusal::Policy(self.hold().unwrap_or_default()))
            }
            (_, None) if action == Action::Confirm || strict.is_some() => Err(refuse(
                strict.unwrap_or(first),
                &format!(
                    "people have to decide on this run, and `{}` is a machine; sign in, or use a token that has a `person`",
                    request.by
                ),
            )),
            _ if applies_itself => Err(refuse(
                first,
                "after an override TFE may apply this run without its approvals; turn auto-apply off, and start another run",
            )),
            _ => Ok(unchanged),
        }
    }

    fn approve(
        &self,
        request: &Request,
        person: &Person,
        is_independent: bool,
        now: Timestamp,
    ) -> Result<Ruling, Refusal> {
        let (requirements, name) = (&self.terms.requirements, &person.name);
        if let Some(it) = requirements
            .iter()
            .find(|it| it.approvals > 1 && person.is_unlinked)
        {
            return Err(Refusal::Policy(format!(
                "policy `{}`: runbell cannot tell {name} from the other approvers; an operator can link the names with `slack` in [[people]]",
                it.policy
            )));
        }
        let named = Vec::from_iter(requirements.iter().flat_map(|it| it.groups.clone()));
        let new = Approval {
            person: name.clone(),
            account: person.account.clone(),
            via: request.via,
            comment: request.comment.clone(),
            at: now,
            groups: Vec::from_iter(
                person
                    .groups
                    .iter()
                    .filter(|it| named.contains(it))
                    .cloned(),
            ),
            is_independent,
            is_unlinked: person.is_unlinked,
        };
        if !requirements.iter().any(|it| new.counts_for(it)) {
            let groups = listed(&named, "or");
            return Err(Refusal::Policy(format!(
                "only members of {groups} can approve this run, and {name} is not one"
            )));
        }
        let approval = match self.approvals.iter().find(|it| it.is_of(person)) {
            Some(earlier)
                if requirements
                    .iter()
                    .all(|it| earlier.counts_for(it) || !new.counts_for(it)) =>
            {
                earlier.clone()
            }
            // Under the same name, so that it takes the other's place.
            Some(earlier) => Approval {
                person: earlier.person.clone(),
                ..new
            },
            None => new,
        };
        let mut review = self.clone();
        review.apply(ReviewChange::Approved(approval.clone()));
        Ok(Ruling {
            asks_tfe: review.tally().is_some_and(|it| it.have == it.need),
            approval: Some(approval),
            review,
        })
    }
}

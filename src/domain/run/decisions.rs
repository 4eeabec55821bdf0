//! Who decided what about a run, through runbell or in TFE.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Run, Step};
use crate::domain::{
    access::Via,
    action::{Action, Decision},
    status::{Phase, Status},
    time::TimeExt,
};

/// TFE's flags do not change until an accepted action takes effect, which it has by then.
const TIME_TO_TAKE_EFFECT: Duration = Duration::from_mins(1);
/// Far more than a real run has. The first and the latest are kept.
const MAX_DECISIONS: usize = 50;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decisions {
    /// Those made through runbell.
    pub accepted: Vec<Decision>,
    /// Sent to TFE, whose webhook can arrive before its answer does.
    pub asking: Option<Decision>,
    /// By anybody. An interrupted run can still finish its plan, or end as `errored`.
    pub was_canceled: bool,
    /// The account that TFE credits with the confirmation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmed_by: Option<String>,
}

impl Decisions {
    pub(super) fn accept(&mut self, decision: Decision) {
        self.asking = None;
        if self.accepted.len() >= MAX_DECISIONS {
            self.accepted.remove(MAX_DECISIONS / 2);
        }
        self.accepted.push(decision);
    }
}

impl Run {
    /// Whether the run waits for a person and nobody is known to have decided.
    pub fn needs_person(&self) -> bool {
        self.phase.waits_for_a_person() && !self.schedule.decided && !self.is_lost()
    }

    /// Whether it is yet to be found out what came of asking TFE to act.
    pub fn has_action_in_doubt(&self) -> bool {
        self.decisions.asking.is_some()
    }

    pub fn needs_confirmation(&self) -> bool {
        self.needs_person() && self.phase == Phase::NeedsConfirmation
    }

    pub fn was_confirmed_through_runbell(&self) -> bool {
        self.own_confirmation()
            .is_some_and(|it| self.decisions.accepted.contains(it))
    }

    /// What runbell has confirmed it by, or is asking TFE to.
    pub fn own_confirmation(&self) -> Option<&Decision> {
        // After an override, a run that does not apply by itself still needs a confirmation.
        let has_waited = self.timeline.went_through(Phase::NeedsConfirmation);
        let mut ours = self.decisions.accepted.iter().chain(&self.decisions.asking);
        ours.find(|it| it.action == Action::Confirm || (it.break_glass && !has_waited))
    }

    /// When its apply began, by TFE's clock. Until its run tasks have passed, it has not.
    pub fn apply_began_at(&self) -> Option<Timestamp> {
        let mut steps = self.timeline.steps().iter();
        let first = steps.find(|it| {
            matches!(it.phase, Phase::Applying | Phase::Applied)
                && !matches!(it.status.as_str(), "confirmed" | "pre_apply_running")
        });
        first.map(|it| it.at)
    }

    /// In words, if somebody has tried to stop the run.
    pub fn how_stopped(&self) -> Option<String> {
        let is_stop = |it: &Decision| !matches!(it.action, Action::Confirm | Action::Override);
        let decision = self
            .decisions()
            .into_iter()
            .rfind(is_stop)
            .map(|it| it.to_string());
        let bare = match self.phase {
            Phase::Discarded => Some("discarded"),
            _ => {
                (self.phase == Phase::Canceled || self.decisions.was_canceled).then_some("canceled")
            }
        };
        decision
            .or(bare.map(str::to_owned))
            .map(|how| format!("{} was {how}", self.id))
    }

    /// Oldest first. Those made in TFE are told from where the run went next.
    pub fn decisions(&self) -> Vec<Decision> {
        let Decisions {
            accepted, asking, ..
        } = &self.decisions;
        let is_ours = |seen: &Decision| {
            accepted
                .iter()
                .chain(asking)
                .any(|ours| match (ours.action, seen.action) {
                    (Action::Override, Action::Override) => ours.status == seen.status,
                    (Action::ForceCancel, Action::Cancel) => true,
                    (ours, seen) => ours == seen,
                })
        };
        let steps = self.timeline.steps();
        let mut all = accepted.clone();
        for (index, step) in steps.iter().enumerate() {
            let later = steps.get(index + 1..).unwrap_or_default();
            let is_new = |seen: &Decision| {
                !is_ours(seen)
                    && (seen.action == Action::Override
                        || all.iter().all(|it| it.action != seen.action))
            };
            let seen = decision_in_tfe(step, later).filter(is_new);
            all.extend(seen);
        }
        if let Some(name) = &self.decisions.confirmed_by {
            match all.iter_mut().find(|it| it.action == Action::Confirm) {
                Some(known) => known.by = known.by.take().or(Some(name.clone())),
                None => all.extend(unseen_confirmation(steps, name)),
            }
        }
        // Stable, and by the second: TFE's times have no finer part.
        all.sort_by_key(|decision| decision.at.as_second());
        all
    }

    /// Whether anybody is known, or is about to be known, to have confirmed the run.
    pub fn names_its_confirmer(&self) -> bool {
        let decisions = self.decisions();
        let mut all = decisions.iter().chain(&self.decisions.asking);
        self.decisions.confirmed_by.is_some()
            || all.any(|it| it.action == Action::Confirm && it.by.is_some())
    }

    /// Whether TFE has accepted an action in `status` that its flags may not show yet.
    pub fn forestalls(&self, action: Action, status: &Status, now: Timestamp) -> bool {
        self.decisions.accepted.last().is_some_and(|last| {
            // An override takes effect at once.
            let is_next_step = last.action == Action::Override
                || (last.action, action) == (Action::Cancel, Action::ForceCancel);
            !is_next_step && last.status == *status && !has_taken_effect(last, now)
        })
    }
}

pub(super) fn has_taken_effect(decision: &Decision, now: Timestamp) -> bool {
    now.elapsed_since(decision.at) > TIME_TO_TAKE_EFFECT
}

fn decision_in_tfe(step: &Step, later: &[Step]) -> Option<Decision> {
    let next = later.first()?;
    let action = match (step.phase, next.phase) {
        (_, Phase::Discarded) => Action::Discard,
        (_, Phase::Canceled) => Action::Cancel,
        (Phase::NeedsConfirmation, Phase::Applying | Phase::Applied) => Action::Confirm,
        (Phase::NeedsOverride, Phase::Errored | Phase::Unknown) => return None,
        (Phase::NeedsOverride, _) => Action::Override,
        _ => return None,
    };
    // A read can have put steps, which name nobody, before the webhook's.
    let mut same_phase = later.iter().take_while(|it| it.phase == next.phase);
    Some(made_in_tfe(
        action,
        same_phase.find_map(|it| it.by.clone()),
        step,
        next,
    ))
}

/// For a run that was never seen to wait.
fn unseen_confirmation(steps: &[Step], name: &str) -> Option<Decision> {
    let mut pairs = steps.iter().zip(steps.iter().skip(1));
    let (step, next) =
        pairs.find(|(_, next)| matches!(next.phase, Phase::Applying | Phase::Applied))?;
    Some(made_in_tfe(
        Action::Confirm,
        Some(name.to_owned()),
        step,
        next,
    ))
}

fn made_in_tfe(action: Action, by: Option<String>, step: &Step, next: &Step) -> Decision {
    Decision::new(action, by, Via::Tfe, step.status.clone(), next.at)
}

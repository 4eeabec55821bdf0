//! How long a run spent in each of its stages.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Run, Source, Step};
use crate::domain::{
    status::{Phase, Status, Statuses},
    time::TimeExt,
};

/// TFE's times do not say whether a run waited. One that stood this long after its checks did.
const SECONDS_TO_PASS_THROUGH: u32 = 5;

/// In seconds. One is `None` if the run has not been through that stage, or its end was never learnt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durations {
    pub queued: Option<u32>,
    /// With its checks.
    pub planning: Option<u32>,
    pub waiting: Option<u32>,
    pub applying: Option<u32>,
}

/// A step of a run, and the one that ended it.
#[derive(Debug, Clone)]
pub struct Stretch {
    /// With the phase that hindsight gives it.
    pub step: Step,
    pub next: Option<Step>,
}

impl Run {
    pub fn durations(&self) -> Durations {
        Durations::of(&self.stretches())
    }

    pub fn durations_with(
        &self,
        history: &[(Status, Timestamp)],
        statuses: &Statuses,
    ) -> Durations {
        Durations::of(&self.stretches_with(history, statuses))
    }

    pub fn stretches(&self) -> Vec<Stretch> {
        stretches_of(self.timeline.steps())
    }

    /// With the times of a read, which a run that has ended no longer takes in.
    pub fn stretches_with(
        &self,
        history: &[(Status, Timestamp)],
        statuses: &Statuses,
    ) -> Vec<Stretch> {
        let mut timeline = self.timeline.clone();
        for (status, at) in history.iter().filter(|it| statuses.knows(&it.0)) {
            let phase = statuses.phase(status, false);
            timeline.backfill(
                Step::new(status.clone(), phase, *at, *at, Source::Read),
                statuses,
            );
        }
        stretches_of(timeline.steps())
    }
}

fn stretches_of(steps: &[Step]) -> Vec<Stretch> {
    let steps = steps
        .iter()
        .filter(|it| it.phase != Phase::Unknown)
        .cloned();
    let followers = steps.clone().skip(1).map(Some).chain([None]);
    let stretch = |(mut step, next): (Step, Option<Step>)| {
        let has_waited = next.as_ref().is_some_and(|next| {
            (next.status.as_str() == "confirmed" || next.phase == Phase::Discarded)
                && seconds_between(&step, next) > SECONDS_TO_PASS_THROUGH
        });
        if step.phase == Phase::Checking && has_waited {
            step.phase = Phase::NeedsConfirmation;
        }
        Stretch { step, next }
    };
    steps.zip(followers).map(stretch).collect()
}

fn seconds_between(step: &Step, next: &Step) -> u32 {
    next.at
        .elapsed_since(step.at)
        .as_secs()
        .try_into()
        .unwrap_or(u32::MAX)
}

impl Durations {
    fn of(stretches: &[Stretch]) -> Self {
        use Phase::*;
        let mut durations = Self::default();
        for (step, next) in stretches
            .iter()
            .filter_map(|it| Some((&it.step, it.next.as_ref()?)))
        {
            let (stage, seconds) = (step.phase, seconds_between(step, next));
            let total = match (stage, next.phase) {
                // A webhook was lost, and the time cannot be divided between two stages.
                (Queued, Checking | NeedsConfirmation | Applying | PlanFinished) => {
                    durations.queued = None;
                    continue;
                }
                (stage, Applied) if stage != Applying => continue,
                (Queued, _) => &mut durations.queued,
                (Planning | Checking, _) => &mut durations.planning,
                (NeedsOverride | NeedsConfirmation, _) => &mut durations.waiting,
                _ => &mut durations.applying,
            };
            *total = Some(total.unwrap_or(0).saturating_add(seconds));
        }
        durations
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::run::testing::time;

    /// Each step is `status@second`, and a `?` after the status means that it was known to wait.
    fn durations(steps: &str) -> [Option<u32>; 4] {
        let step = |text: &str| {
            let (status, second) = text.split_once('@').unwrap();
            let (waits, at) = (status.ends_with('?'), time(second.parse().unwrap()));
            let status = status.trim_end_matches('?').parse().unwrap();
            let phase = Statuses::default().phase(&status, waits);
            Step::new(status, phase, at, at, Source::Read)
        };
        let it = Durations::of(&stretches_of(&Vec::from_iter(steps.split(' ').map(step))));
        [it.queued, it.planning, it.waiting, it.applying]
    }

    #[test]
    fn webhooks_and_a_read_give_the_same_times_and_a_gap_gives_none() {
        let whole = [10, 60, 300, 90].map(Some);
        for (steps, expected) in [
            (
                "pending@0 planning@10 planned?@70 applying@370 applied@460",
                whole,
            ),
            (
                "pending@0 plan_queued@4 planning@10 planned@65 cost_estimated@70 confirmed@370 applying@372 applied@460",
                whole,
            ),
            (
                "pending@0 planning@10 planned@69 confirmed@70 applied@160",
                [Some(10), Some(60), None, Some(90)],
            ),
            ("pending@0 planned?@70 applied@460", [None; 4]),
            (
                "pending@0 planning@10 errored@15",
                [Some(10), Some(5), None, None],
            ),
        ] {
            assert_eq!(durations(steps), expected, "{steps}");
        }
    }
}

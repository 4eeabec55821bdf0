//! Keeps a waiting run's terms up to date, and records an apply that went around them.

use std::time::Duration;

use jiff::Timestamp;

use super::{Assessment, Policies, REPORT_TIMEOUT};
use crate::{
    api::Stage,
    domain::{
        access::Via,
        action::Action,
        audit::{self, Entry},
        names::RunId,
        policy::{ReviewChange, Terms, next_change},
        run::{Observation, Run},
        status::Phase,
        time::TimeExt,
    },
    runtime::{Error, Result, jobs::Done},
    services::access::MAX_INDEX_AGE,
    store::Lease,
    tfe::Priority,
};

const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
/// A rename or a new tag can free a run, and no event of the run says so.
const RECHECK_INTERVAL: Duration = Duration::from_mins(10);
/// How long an apply may stay in doubt before it counts as a bypass, or fails its run task.
pub(super) const MAX_TIME_IN_DOUBT: Duration = Duration::from_mins(2);

impl Policies {
    pub async fn review(&self, id: &RunId, lease: &Lease) -> Done {
        let Some(run) = self.runtime.store.read().run(id).await? else {
            return Ok(None);
        };
        // A failed run may have lost the webhook of its apply.
        match run
            .apply_began_at()
            .or((run.phase == Phase::Errored).then_some(run.updated_at))
        {
            Some(time) => {
                self.check_apply(&run, self.runtime.tfe.clock.ours(time), lease)
                    .await
            }
            None if run.needs_confirmation() => self.update_terms(&run, lease).await,
            None => Ok(None),
        }
    }

    async fn assess_by_index(&self, run: &Run, time: Timestamp) -> Result<Assessment> {
        let (mut place, mut is_undescribed) = (run.place(), false);
        if self
            .need_labels(&mut self.runtime.store.read(), &place, time)
            .await?
        {
            match self
                .access
                .described(place.clone(), MAX_INDEX_AGE, Priority::Active)
                .await
            {
                Err(Error::Tfe(_)) => is_undescribed = true,
                described => place = described?,
            }
        }
        let mut assessment = self.assess(run, place, Priority::Idle).await?;
        assessment.may_improve |= is_undescribed;
        Ok(assessment)
    }

    fn time_since_last_step(&self, run: &Run) -> Duration {
        let learnt_at = run.timeline.steps().last().map(|it| it.learnt_at);
        self.runtime
            .now()
            .elapsed_since(learnt_at.unwrap_or_default())
    }

    fn retry_at(&self, run: &Run) -> Timestamp {
        self.runtime.after(
            self.time_since_last_step(run)
                .clamp(MIN_RETRY_DELAY, RECHECK_INTERVAL),
        )
    }

    async fn update_terms(&self, run: &Run, lease: &Lease) -> Done {
        let assessment = self.assess_by_index(run, self.runtime.now()).await?;
        let mut work = self.runtime.begin_holding(lease).await?;
        if !assessment.is_current(&self.runtime) {
            return Ok(Some(work.now));
        }
        let (now, Some(current)) = (work.now, work.run(&run.id).await?) else {
            return Ok(None);
        };
        // The terms that a confirmation met stay on record.
        if !current.needs_confirmation() || current.has_action_in_doubt() {
            return Ok(current.needs_confirmation().then(|| self.retry_at(run)));
        }
        let policies = assessment.in_force(&mut work.tx, now).await?;
        let terms = Terms::of(&policies, now);
        let recheck = match assessment.may_improve {
            _ if terms.are_empty() => None,
            true => Some(self.retry_at(run)),
            false => Some(now.plus(RECHECK_INTERVAL)),
        };
        work.observe(&run.id, Observation::Reviewed(ReviewChange::Terms(terms)))
            .await?;
        work.commit().await?;
        // Jobs' times are stored to the millisecond.
        let change = next_change(&policies, now).map(|it| it.plus(Duration::from_millis(1)));
        Ok(recheck.into_iter().chain(change).min())
    }

    async fn check_apply(&self, run: &Run, began_at: Timestamp, lease: &Lease) -> Done {
        let is_settled = |run: &Run| {
            run.was_confirmed_through_runbell()
                || run
                    .review()
                    .is_some_and(|it| it.is_bypassed || it.is_cleared)
        };
        if run.has_action_in_doubt() || is_settled(run) {
            return Ok((!is_settled(run)).then(|| self.retry_at(run)));
        }
        // TFE's times have whole seconds, so this is the latest that it can have been.
        let began_at = began_at.plus(Duration::from_millis(999));
        let assessment = self.assess_by_index(run, began_at).await?;
        let policies = assessment
            .in_force_at(&mut self.runtime.store.read(), began_at)
            .await?;
        let terms = Terms::of(&policies, began_at);
        if terms.are_empty() {
            return Ok(None);
        }
        if assessment.may_improve && self.time_since_last_step(run) < MAX_TIME_IN_DOUBT {
            return Ok(Some(self.retry_at(run)));
        }
        // Only a read tells who confirmed it, and where it failed.
        let (report, reading) = self
            .reports
            .read_report(run.clone(), REPORT_TIMEOUT, Priority::Active)
            .await?;
        let has_applied = match report.findings.failed_in {
            _ if run.apply_began_at().is_some() => true,
            None if reading.findings.may_improve()
                && self.time_since_last_step(run) < MAX_TIME_IN_DOUBT =>
            {
                return Ok(Some(self.retry_at(run)));
            }
            None => run.may_have_applied(),
            Some(stage) => stage == Stage::Apply,
        };
        if !has_applied {
            return Ok(None);
        }

        let mut work = self.runtime.begin_holding(lease).await?;
        let Some(run) = work.run(&run.id).await?.filter(|it| !is_settled(it)) else {
            return Ok(None);
        };
        let (id, around) = (run.id.clone(), terms.in_words());
        let confirmation = run
            .decisions()
            .into_iter()
            .find(|it| it.action == Action::Confirm);
        let how = confirmation.as_ref().map_or(
            "applied without a confirmation through runbell".to_owned(),
            ToString::to_string,
        );
        tracing::warn!(workspace = %run.workspace, how, around, "an apply went around runbell");
        let entry = Entry::new(audit::Action::Bypass)
            .on_run(run)
            .saying(format_args!("{how}, around {around}"));
        let by = confirmation.and_then(|it| it.by);
        let people = self.access.people();
        let person = by
            .as_ref()
            .and_then(|it| people.in_tfe(it))
            .map(|it| it.name.clone());
        work.audit(Entry {
            by,
            person,
            via: Some(Via::Tfe),
            ..entry
        });
        work.observe(&id, Observation::Reviewed(ReviewChange::Bypassed(terms)))
            .await?;
        work.commit().await.map(|()| None)
    }
}

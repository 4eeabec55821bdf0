//! Holding a confirmation or an override to the policies. Every way in comes through here.

use super::Actions;
use crate::{
    domain::{
        action::{Action, Decision, Refusal, Request},
        policy::{Authors, ReviewChange, Ruling, Terms},
        run::{Observation, Run},
        selector::Place,
    },
    runtime::{Result, UnitOfWork},
    services::policies::Assessment,
    store::Job,
    tfe::{FullRun, Priority, Session},
};

/// What has been read in order to apply the policies.
pub struct Case {
    pub assessment: Assessment,
    /// Only if a policy forbids own runs.
    authors: Authors,
    /// TFE may ask for no confirmation after an override.
    applies_itself: bool,
}

impl Actions {
    /// `fresh` has just been read, and `place` is the workspace as it is now.
    pub(super) async fn prepare_case(
        &self,
        session: Session<'_>,
        request: &Request,
        run: &Run,
        fresh: &FullRun,
        place: Place,
    ) -> Result<Case> {
        let mut run = run.clone();
        // The report has to be of the plan that is about to be confirmed.
        if self.policies.need_report(&place) && run.status != fresh.snapshot.status {
            self.tracking
                .record_read(fresh.snapshot.clone(), Some(run.version))
                .await?;
            run = self.runtime.store.read().run(&run.id).await?.unwrap_or(run);
        }
        let assessment = self.policies.assess(&run, place, Priority::Person).await?;
        let forbids_own_runs = assessment
            .applying
            .iter()
            .any(|it| it.requirement.forbids_own_runs);
        let authors = match forbids_own_runs && request.person.is_some() && !request.breaks_glass()
        {
            true => self.policies.authors(session, &run, fresh).await?,
            false => Authors::default(),
        };
        Ok(Case {
            assessment,
            authors,
            applies_itself: fresh.auto_apply != Some(false),
        })
    }
}

impl Case {
    /// Runs in the transaction that stores the intent, so no freeze or withdrawal that has been acknowledged is missed.
    /// It writes the approvals into `decision`.
    pub async fn rule(
        &self,
        work: &mut UnitOfWork<'_>,
        request: &Request,
        decision: &mut Decision,
    ) -> Result<std::result::Result<Ruling, Refusal>> {
        let (id, now) = (&request.run, work.now);
        let terms = Terms::of(&self.assessment.in_force(&mut work.tx, now).await?, now);
        let mut review = work
            .run(id)
            .await?
            .and_then(Run::review)
            .cloned()
            .unwrap_or_default();
        if review.apply(ReviewChange::Terms(terms.clone())) && decision.action == Action::Confirm {
            work.observe(id, Observation::Reviewed(ReviewChange::Terms(terms)))
                .await?;
            work.schedule(Job::Review(id.clone()));
        }
        let ruling = review.judge(
            request,
            decision.action,
            &self.authors,
            self.applies_itself,
            now,
        );
        if let (Ok(Ruling { review, .. }), Action::Confirm) = (&ruling, decision.action) {
            decision.approvals = review.tally();
            decision.approved_by = review.counted().map(|it| it.person.clone()).collect();
        }
        Ok(ruling)
    }
}

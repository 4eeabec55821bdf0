//! The policies inside TFE. The run task waits for nobody: it checks the approvals that were given before.

use super::{Assessment, Policies, job::MAX_TIME_IN_DOUBT};
use crate::{
    domain::{
        access::Via,
        audit::{self, Entry},
        names::WorkspaceRef,
        policy::{Review, ReviewChange, Terms},
        run::{Observation, Run},
        run_task::{Callback, TaskResult},
        selector::Place,
        time::TimeExt,
    },
    runtime::{Result, UnitOfWork},
    tfe::Priority,
};

impl Policies {
    /// By the workspace as it is now. The index will not do: its tags may be from before a change.
    pub(in crate::services) async fn assess_apply(
        &self,
        run: &Run,
        callback: &Callback,
    ) -> Result<Assessment> {
        let (runtime, id) = (&self.runtime, &run.facts.workspace_id);
        let mut place = Place::named(callback.workspace.as_ref().unwrap_or(&run.workspace), id);
        let mut may_improve = false;
        if self
            .need_labels(&mut runtime.store.read(), &place, runtime.now())
            .await?
            && let Some(session) = runtime
                .tfe
                .session(run.workspace.organization(), Priority::Person)
        {
            match session
                .workspace_with(&WorkspaceRef::Id(id.clone()), true)
                .await
            {
                Ok(found) => place = found.to_place(),
                Err(error) => may_improve = error.is_transient(),
            }
        }
        let mut assessment = self.assess(run, place, Priority::Person).await?;
        assessment.may_improve |= may_improve;
        Ok(assessment)
    }
}

impl Assessment {
    /// Records what it finds. `None` if the run has to be assessed again.
    pub(in crate::services) async fn judge_apply(
        &self,
        work: &mut UnitOfWork<'_>,
        run: &Run,
        callback: &Callback,
    ) -> Result<Option<TaskResult>> {
        if !self.is_current(work.runtime) {
            return Ok(None);
        }
        let (now, confirmation) = (work.now, run.own_confirmation());
        let mut terms = Terms::of(&self.in_force(&mut work.tx, now).await?, now);
        let is_governed = !terms.are_empty();
        // runbell counted the approvals before it confirmed, but a freeze may have begun since.
        if let Some(decision) = confirmation {
            terms.requirements.clear();
            terms.frozen.take_if(|_| decision.break_glass);
        }
        let review = Review {
            terms,
            ..run.review().cloned().unwrap_or_default()
        };
        let obstacle = review.obstacle();
        if obstacle.is_some()
            && self.may_improve
            && now.elapsed_since(callback.received_at) < MAX_TIME_IN_DOUBT
        {
            return Ok(None);
        }

        let result = match obstacle {
            None if confirmation.is_some_and(|it| it.break_glass) => {
                TaskResult::passed("Glass was broken in runbell.")
            }
            None if is_governed => TaskResult::passed("runbell's policies are met."),
            None => TaskResult::passed("No policy or freeze of runbell's holds this run."),
            Some(why) if callback.is_advisory => {
                TaskResult::failed(format_args!("This apply goes around runbell: {why}."))
            }
            Some(why) => TaskResult::failed(format_args!(
                "runbell stopped this apply: {why}. Start a new run, and confirm it through runbell."
            )),
        };
        if result.has_passed && confirmation.is_none() {
            work.observe(&run.id, Observation::Reviewed(ReviewChange::Cleared))
                .await?;
        }
        // An advisory task refuses nothing, and the bypass gets an entry of its own.
        if is_governed && (result.has_passed || !callback.is_advisory) {
            let entry = Entry {
                via: Some(Via::Tfe),
                ..Entry::new(audit::Action::PreApply).on_run(run)
            };
            work.audit(match result.has_passed {
                true => entry.saying(&result.message),
                false => entry.refused(&result.message),
            });
        }
        Ok(Some(result))
    }
}

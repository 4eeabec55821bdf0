//! Taking an approval back. It is given by confirming, in `actions`.

use super::Policies;
use crate::{
    api,
    domain::{
        access::{Permit, Scope, rights::Withdraw},
        audit::{Action, Entry},
        names::RunId,
        policy::ReviewChange,
        run::Observation,
    },
    runtime::{Error, IdempotencyKey, Result},
};

impl Policies {
    pub async fn withdraw(
        &self,
        principal: &Permit<Withdraw>,
        id: &RunId,
        withdrawal: api::Withdrawal,
        key: &IdempotencyKey,
    ) -> Result<api::Run> {
        let place = self.tracking.current_run(principal, id).await?.place();
        let person = match (
            withdrawal.person.as_deref().map(str::trim),
            principal.person.as_deref(),
        ) {
            (None, None) => {
                return Err(Error::Conflict(format!(
                    "`{}` is a machine, so it has given no approval",
                    principal.name
                )));
            }
            (None, Some(own)) => own.clone(),
            (Some(name), Some(own)) if own.is_called(name) => own.clone(),
            (Some(name), _) => {
                principal.check_in(
                    &self.runtime.store.read().described(place).await?,
                    Scope::Admin,
                )?;
                self.access.people().named(name)
            }
        };

        let (replay, mut work) = (
            key.of(principal, &(id, &withdrawal))?,
            self.runtime.begin().await?,
        );
        if let Some(answer) = replay.first_answer(&mut work.tx, work.now).await? {
            return Ok(answer);
        }
        let gone = || Error::NotHeardOf(id.clone());
        let run = work.run(id).await?.ok_or_else(gone)?;
        // A confirmation counts the approvals in the transaction that stores its intent, so the two cannot cross.
        if !run.needs_confirmation() || run.has_action_in_doubt() {
            return Err(Error::Conflict(format!(
                "{id} does not wait for approvals now: TFE has been asked to act, or the run has moved on; its status is `{}`",
                run.status
            )));
        }
        let approval = run
            .review()
            .and_then(|it| it.approvals.iter().find(|it| it.is_of(&person)))
            .cloned();
        let approval = approval
            .ok_or_else(|| Error::Conflict(format!("{id} has no approval from {}", person.name)))?;
        let entry = Entry::new(Action::Withdraw)
            .by(principal.actor())
            .on_run(run);
        work.audit(entry.saying(format_args!("the approval of {}", approval.person)));
        work.observe(id, Observation::Reviewed(ReviewChange::Withdrawn(approval)))
            .await?;
        let answer = api::Run::summary(work.run(id).await?.ok_or_else(gone)?);
        replay.save(&mut work, &answer).await?;
        work.commit().await?;
        Ok(answer)
    }
}

//! Starting an operation, unless its revision is applied or under way.

use super::{Operations, announce, describe};
use crate::{
    api,
    domain::{
        access::{Actor, Permit, Principal, authorize, rights::Start},
        audit::{self, Entry},
        names::{OperationId, RolloutId, RunId, WorkspaceIdentity, WorkspaceRef},
        operation::{Admission, Kind, Operation, Spec},
        run::Observation,
        selector::{Place, Verdict},
    },
    runtime::{Error, IdempotencyKey, Result, UnitOfWork, span},
    services::serving::with_tfe_timeout,
    store::Job,
    tfe::{self, Priority},
};

/// In one workspace.
const MAX_UNFINISHED: usize = 500;

impl Operations {
    pub async fn start(
        &self,
        principal: &Permit<Start>,
        request: api::OperationRequest,
        key: &IdempotencyKey,
    ) -> Result<api::Operation> {
        let spec = request.spec().map_err(Error::Invalid)?;
        authorize(principal, &spec)?;
        if let Some((job, commit)) = principal.identity.as_ref().zip(spec.commit.as_ref())
            && !job.is_of(&commit.repository)
        {
            return Err(Error::Forbidden(format!(
                "commit.repository: a job's token can name only its own repository, and {} is not that",
                commit.repository
            )));
        }
        if let Some(it) = spec
            .commit
            .as_ref()
            .filter(|it| self.runtime.interests().forge_for(&it.repository).is_none())
        {
            tracing::info!(repository = %it.repository, "no entry of [[vcs]] lists this repository, so it will not hear of the run");
        }
        let workspace = (request.workspace.as_ref()).ok_or_else(|| {
            Error::Invalid("workspace: give organization/name, or the workspace's id".to_owned())
        })?;
        self.runtime.require_writes()?;

        let replay = key.of(principal, &request)?;
        if let Some(answer) = replay
            .first_answer(&mut self.runtime.store.read(), self.runtime.now())
            .await?
        {
            return self.repeat_if_visible(principal, answer).await;
        }
        let found = with_tfe_timeout(self.find_workspace(principal, workspace)).await?;
        principal.check_in(&found.to_place(), &spec)?;
        let place = found.place;
        let undone = with_tfe_timeout(self.undone_elsewhere(&place, &spec)).await?;
        let basis = if request.force {
            Basis::Forced
        } else {
            Basis::Newest { undone }
        };

        let mut work = self.runtime.begin().await?;
        if let Some(answer) = replay.first_answer(&mut work.tx, work.now).await? {
            return Ok(answer);
        }
        work.learn_names(&[&place]).await?;
        let (operation, admission) =
            admit(&mut work, place, spec, &principal.actor(), None, basis).await?;
        span::record(&operation.place.workspace);
        span::record(&operation.id);
        let answer = api::Operation {
            admission: Some(admission.into()),
            ..describe(&mut work.tx, principal, &operation).await?
        };
        replay.save(&mut work, &answer).await?;
        work.commit().await?;
        Ok(answer)
    }

    /// The caller's rights, or the workspace's name, may have changed since the first answer.
    async fn repeat_if_visible(
        &self,
        principal: &Principal,
        answer: api::Operation,
    ) -> Result<api::Operation> {
        let current = self
            .runtime
            .store
            .read()
            .names(&[&answer.workspace_id])
            .await?
            .pop();
        let workspace = current
            .as_ref()
            .map_or(&answer.workspace, |(_, it)| &it.workspace);
        match self
            .access
            .sees(principal, [Place::named(workspace, &answer.workspace_id)])
            .await?
        {
            true => Ok(answer),
            false => Err(no_workspace(&WorkspaceRef::Name(answer.workspace))),
        }
    }

    /// An id does not tell its organization, so each token is tried in turn.
    pub(in crate::services) async fn find_workspace(
        &self,
        principal: &Principal,
        workspace: &WorkspaceRef,
    ) -> Result<tfe::Found> {
        let not_found = || no_workspace(workspace);
        let sessions = match workspace {
            WorkspaceRef::Name(name)
                if principal.limit().covers(&name.clone().into()) == Verdict::No =>
            {
                return Err(not_found());
            }
            WorkspaceRef::Name(name) => vec![
                self.runtime
                    .session(name.organization(), Priority::Person)?,
            ],
            WorkspaceRef::Id(_) => self.runtime.tfe.sessions(Priority::Person),
        };
        let mut failure = None;
        for session in sessions {
            match session
                .workspace_with(workspace, principal.goes_by_labels())
                .await
            {
                Ok(found) if principal.sees(&found.to_place()) => {
                    self.access.record(vec![found.clone()]).await?;
                    return Ok(found);
                }
                Ok(_) | Err(tfe::Error::NotFound) => failure = failure.or(Some(not_found())),
                Err(error) => failure = Some(error.into()),
            }
        }
        Err(failure.unwrap_or_else(|| Error::NoTfeToken(workspace.to_string())))
    }

    /// The operation that has applied this revision, if a run that sent no webhook has written the state since.
    pub(in crate::services) async fn undone_elsewhere(
        &self,
        place: &WorkspaceIdentity,
        spec: &Spec,
    ) -> Result<Option<OperationId>> {
        let last = self.runtime.store.read().last_in_line(&place.id).await?;
        let done = last.filter(|last| last.admit(spec) == Ok(Admission::Unchanged));
        let Some(Operation {
            id,
            proof: Some(proof),
            ..
        }) = done
        else {
            return Ok(None);
        };
        let session = self
            .runtime
            .session(place.workspace.organization(), Priority::Person)?;
        let written_by = session
            .state(&place.id)
            .await?
            .and_then(|state| state.written_by);
        Ok((written_by != proof.state_by && written_by != Some(proof.run)).then_some(id))
    }
}

/// What a request's revision is compared with.
pub(in crate::services) enum Basis {
    Forced,
    /// The workspace's newest apply or destroy, whose success does not count if it is `undone`.
    Newest {
        undone: Option<OperationId>,
    },
}

pub(in crate::services) async fn admit(
    work: &mut UnitOfWork<'_>,
    place: WorkspaceIdentity,
    mut spec: Spec,
    by: &Actor,
    rollout: Option<&RolloutId>,
    basis: Basis,
) -> Result<(Operation, Admission)> {
    if let Some(id) = &spec.configuration {
        let upload = work.tx.upload(id, work.now).await?;
        spec.configuration_digest = upload.digest;
        spec.bypassed_repository = upload.bypassed_repository.filter(|_| !spec.is_plan_only());
    }
    if let Basis::Newest { undone } = basis
        && let Some(mut last) = work.tx.last_in_line(&place.id).await?
    {
        let admission = last.admit(&spec).map_err(|option| {
                Error::Conflict(format!(
                    "{0} is applying this revision with another `{option}`: ask for the same, use `force`, or run `runbell cancel {0}`",
                    last.id
                ))
            })?;
        let stands = match (admission, &last.proof) {
            (Admission::Unchanged, Some(proof)) => {
                undone.as_ref() != Some(&last.id)
                    && !work.tx.has_applied_since(&place.id, proof).await?
            }
            _ => admission == Admission::Joined,
        };
        if admission == Admission::Joined {
            work.audit(audit_entry(&last, by, rollout, "joined"));
            last.add_requester(by, rollout);
            work.tx.update_operation(&last).await?;
        }
        if stands {
            return Ok((last, admission));
        }
    }
    if work
        .tx
        .count_unfinished_operations(&place.id, spec.kind.is_ordered())
        .await?
        >= MAX_UNFINISHED
    {
        return Err(Error::Conflict(format!(
            "{} already has {MAX_UNFINISHED} unfinished operations; cancel some, or wait for them",
            place.workspace
        )));
    }
    let mut operation = Operation::new(new_id(work)?, place, spec, by, work.now);
    operation.add_requester(by, rollout);
    work.audit(audit_entry(&operation, by, rollout, "started"));
    add(work, &operation).await?;
    Ok((operation, Admission::Created))
}

pub(in crate::services) async fn adopt(
    work: &mut UnitOfWork<'_>,
    place: WorkspaceIdentity,
    kind: Kind,
    run: &RunId,
    by: &Actor,
    rollout: &RolloutId,
) -> Result<Operation> {
    let mut operation = Operation::adopting(new_id(work)?, place, kind, run.clone(), by, work.now);
    operation.add_requester(by, Some(rollout));
    // The run stays its author's, so canceling the rollout leaves it alone.
    operation.add_requester(by, None);
    work.audit(audit_entry(
        &operation,
        by,
        Some(rollout),
        &format!("adopted {run} as"),
    ));
    work.observe(run, Observation::Adopted(operation.id.clone()))
        .await?;
    add(work, &operation).await?;
    Ok(operation)
}

async fn add(work: &mut UnitOfWork<'_>, operation: &Operation) -> Result<()> {
    work.tx.add_operation(operation).await?;
    announce(work, operation, &[])?;
    work.schedule(Job::Operation(operation.id.clone()));
    Ok(())
}

fn audit_entry(
    operation: &Operation,
    by: &Actor,
    rollout: Option<&RolloutId>,
    verb: &str,
) -> Entry {
    let spec = &operation.spec;
    let notes = [
        Some(format!("{verb} this {}", spec.kind)),
        rollout.map(|it| format!("a step of {it}")),
        spec.confirms_itself()
            .then(|| "to be confirmed by itself".to_owned()),
        spec.configuration.as_ref().map(|it| format!("with {it}")),
    ];
    let entry = Entry::new(audit::Action::Start)
        .by(by.clone())
        .on(&operation.id)
        .within(&operation.place);
    entry.saying(Vec::from_iter(notes.into_iter().flatten()).join(", "))
}

fn no_workspace(workspace: &WorkspaceRef) -> Error {
    Error::NotFound(format!(
        "there is no workspace {workspace} that both this token and runbell's TFE token may see"
    ))
}

fn new_id(work: &UnitOfWork<'_>) -> Result<OperationId> {
    Ok(format!("op-{}", work.runtime.random.word()).parse()?)
}

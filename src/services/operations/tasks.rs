//! The calls to TFE that an operation's state machine asks for, and what their answers mean.

use super::Operations;
use crate::{
    domain::{
        access::{Permit, Principal, Scope, authorize, rights::CreateRun},
        names::WorkspaceRef,
        operation::{Kind, Marker, Operation, Report, Task},
        run::{Run, Snapshot},
        selector::Place,
        status::Phase,
    },
    tfe::{self, NotCreated, Priority, Session, optional},
};

pub struct Performed {
    pub report: Report,
    /// To record in the same commit as the report.
    pub reads: Vec<Snapshot>,
}

impl Performed {
    pub fn not_yet(cause: impl ToString) -> Self {
        Self {
            report: Report::NotYet(cause.to_string()),
            reads: Vec::new(),
        }
    }
}

type Result<T> = std::result::Result<T, tfe::Error>;

impl Operations {
    pub(super) async fn perform(
        &self,
        operation: &Operation,
        runs: &[Run],
        task: Task,
    ) -> Performed {
        let mut reads = Vec::new();
        let session = match self
            .runtime
            .session(operation.place.workspace.organization(), Priority::Active)
        {
            Ok(session) => session,
            Err(error) => return Performed::not_yet(error),
        };
        let report = match task {
            Task::CheckRequirements => session
                .missing(&operation.place, &operation.spec)
                .await
                .map(Report::Missing),
            Task::CreateRun(marker) => self.create(session, operation, &marker, &mut reads).await,
            Task::SearchForRuns(marker) => {
                self.search_for_runs(session, operation, marker, &mut reads)
                    .await
            }
            Task::Inspect(id) => optional(session.run(&id).await)
                .map(|run| reads.extend(run))
                .map(|()| Report::Inspected),
            Task::Track(id) => optional(session.run(&id).await).map(|run| {
                let Some(mut run) = run else {
                    return Report::RunGone(id);
                };
                session.place_run(&mut run, &operation.place);
                reads.push(run);
                Report::Tracked
            }),
            Task::Collect(id) => {
                let run = runs
                    .iter()
                    .find(|run| run.id == id)
                    .ok_or(tfe::Error::NotFound);
                async { collect(session, operation, run?, &mut reads).await }.await
            }
        };
        let report = report.unwrap_or_else(|error| {
            tracing::warn!(%error, "an operation's call failed; it will be repeated");
            Report::NotYet(error.to_string())
        });
        Performed { report, reads }
    }

    async fn create(
        &self,
        session: Session<'_>,
        operation: &Operation,
        marker: &Marker,
        reads: &mut Vec<Snapshot>,
    ) -> Result<Report> {
        use tfe::Error::{NotFound, Refused, Unclear};
        let Some(permit) = self.permit_to_create(session, operation).await? else {
            let cause = "the workspace is no longer among those of the token that asked for this";
            return Ok(Report::Refused(cause.to_owned()));
        };
        Ok(match session.create_run(&permit, operation, marker).await {
            Ok(run) => {
                let id = run.run_id.clone();
                reads.push(run);
                Report::Created(id)
            }
            Err(NotCreated::NoConfiguration) => Report::NoConfiguration,
            Err(NotCreated::ConfigurationProcessing) => Report::ConfigurationProcessing,
            Err(NotCreated::Other(error @ Unclear(_))) => Report::Unclear(error.to_string()),
            Err(NotCreated::Other(error @ Refused { .. })) => Report::Refused(error.to_string()),
            Err(NotCreated::Other(NotFound)) => Report::Refused(
                "runbell's TFE token may not start this run (an organization token never may), \
             or the workspace is gone, or has no such configuration version"
                    .to_owned(),
            ),
            Err(NotCreated::Other(error)) => return Err(error),
        })
    }

    /// By the tokens and the workspace as they are now: the operation may have waited long for its turn.
    async fn permit_to_create(
        &self,
        session: Session<'_>,
        operation: &Operation,
    ) -> Result<Option<Permit<CreateRun>>> {
        // Without `approve` it still plans, and then waits for a person.
        let needed = || operation.spec.scopes().filter(|it| *it != Scope::Approve);
        let mut principals = Vec::new();
        for by in operation.requesters() {
            let current = self
                .access
                .principal_of(&mut self.runtime.store.read(), &by)
                .await;
            let current = current.map_err(|error| tfe::Error::Unavailable(error.to_string()))?;
            // Somebody in Slack, a token that has been removed or a sign-in that has ended has no workspace limit to check.
            let principal = current.unwrap_or_else(|| Principal::new(by.name, by.via, []));
            principals.push(needed().fold(principal, Principal::narrowed_to));
        }
        let mut right = CreateRun(Place::named(
            &operation.place.workspace,
            &operation.place.id,
        ));
        if principals.iter().all(Principal::is_limited) {
            let (id, with_tags) = (
                WorkspaceRef::Id(operation.place.id.clone()),
                self.access.goes_by_labels(operation),
            );
            let found = optional(session.workspace_with(&id, with_tags).await)?;
            right.0 = found.map_or(right.0, |it| it.to_place());
        }
        Ok(principals
            .iter()
            .find_map(|it| authorize(it, right.clone()).ok()))
    }

    async fn search_for_runs(
        &self,
        session: Session<'_>,
        operation: &Operation,
        marker: Marker,
        reads: &mut Vec<Snapshot>,
    ) -> Result<Report> {
        let began_at = self.runtime.now();
        if let Some(found) = optional(session.marked_runs(operation, &marker).await)? {
            *reads = found;
            return Ok(Report::Searched { marker, began_at });
        }
        let workspace = WorkspaceRef::Id(operation.place.id.clone());
        match optional(session.workspace(&workspace).await)? {
            Some(_) => Err(tfe::Error::NotFound),
            None => Ok(Report::WorkspaceGone),
        }
    }
}

async fn collect(
    session: Session<'_>,
    operation: &Operation,
    run: &Run,
    reads: &mut Vec<Snapshot>,
) -> Result<Report> {
    if run.figures.is_none() {
        reads.extend(optional(session.run(&run.id).await)?);
    }
    if matches!(operation.spec.kind, Kind::Plan | Kind::Destroy) {
        return Ok(Report::Collected {
            outputs: None,
            state_by: None,
        });
    }
    let state = session.state(&operation.place.id).await?;
    if let Some(state) = &state {
        // An apply wrote a state of its own, so another run's from the same second came after it.
        let ended = run.updated_at.as_second() + i64::from(run.phase != Phase::Applied);
        let is_later = state
            .written_at
            .is_some_and(|time| time.as_second() >= ended);
        if is_later
            && state
                .written_by
                .as_ref()
                .is_some_and(|writer| *writer != run.id)
        {
            let outputs = Some(Err("a later run has already changed the state".to_owned()));
            return Ok(Report::Collected {
                outputs,
                state_by: Some(run.id.clone()),
            });
        }
        if !state.is_processed {
            return Ok(Report::NotYet(
                "waiting for TFE to process the outputs".to_owned(),
            ));
        }
    }
    let outputs = session.outputs(&operation.place.id).await?;
    let hidden =
        || "the workspace has no state, or runbell's TFE token may not read its outputs".to_owned();
    Ok(Report::Collected {
        outputs: Some(outputs.unwrap_or_else(|| Err(hidden()))),
        state_by: state.and_then(|state| state.written_by),
    })
}

//! The two calls that an action makes to TFE: inspecting the run, and asking for the action.

use super::{Actions, enforce::Case};
use crate::{
    domain::{
        access::{Permit, Via, rights::Act},
        action::{Action, Decision, Request, RequestedAction, Sight},
        details::{Check, CheckKind},
        names::WorkspaceRef,
        plan::{Guards, PlanSummary},
        run::{Run, Snapshot},
        selector::{Description, Place},
        status::{Phase, Statuses},
    },
    runtime,
    tfe::{Error, FullRun, NotActed, Priority, Session, optional},
};

type Result<T> = std::result::Result<T, Error>;

pub struct Call {
    pub request: Request,
    pub run: Run,
    /// Without one, the run is only inspected.
    pub intent: Option<(Permit<Act>, Decision, Vec<Check>)>,
    /// A policy, or somebody's right to this, goes by the workspace's project or tags.
    pub needs_labels: bool,
}

pub enum Answer {
    Inspected(Result<Box<Inspection>>),
    Accepted(Decision),
    /// With the run as it is now, if the failure shows that our read was out of date.
    Failed(Decision, NotActed, Option<Box<Snapshot>>),
}

pub struct Inspection {
    /// The run's stored version from before the read.
    pub version_before: u32,
    pub sight: Sight,
    /// Only if it is needed.
    pub description: Option<Description>,
    /// The action that was in doubt, if it turns out to have happened.
    pub took_effect: Option<Decision>,
    /// For a confirmation or an override that the run allows.
    pub case: Option<Case>,
}

impl Call {
    pub async fn make(self, service: &Actions) -> Answer {
        let runtime = &service.runtime;
        let Self {
            request,
            run,
            intent,
            needs_labels,
        } = self;
        let priority = match request.via {
            Via::Operation | Via::Rule => Priority::Active,
            _ => Priority::Person,
        };
        let Some(session) = runtime.tfe.session(run.workspace.organization(), priority) else {
            return Answer::Inspected(Err(Error::Unauthorized));
        };
        let Some((permit, decision, checks)) = intent else {
            let inspection = inspect(service, session, &request, &run, needs_labels);
            return Answer::Inspected(inspection.await.map(Box::new));
        };
        let comment = request.comment_for_tfe(&decision);
        match session.act(&permit, &run.id, &checks, &comment).await {
            Ok(()) => Answer::Accepted(decision),
            Err(failure) if failure.error.is_conflict() && request.asks == 1 => Answer::Failed(
                decision,
                failure,
                session.run(&run.id).await.ok().map(Box::new),
            ),
            Err(failure) => Answer::Failed(decision, failure, None),
        }
    }
}

async fn inspect(
    service: &Actions,
    session: Session<'_>,
    request: &Request,
    run: &Run,
    needs_labels: bool,
) -> Result<Inspection> {
    let (statuses, reports) = (&service.runtime.rules.statuses, &service.reports);
    let mut full = session.full_run(&run.id).await?;
    // Rights go by the name, so an answer without one will not do.
    session.name_workspace(&mut full.snapshot).await?;
    let mut checks = Vec::new();
    if request.requested == RequestedAction::Do(Action::Override) {
        for kind in [
            CheckKind::PolicyCheck,
            CheckKind::TaskStage,
            CheckKind::TfPolicyEvaluation,
        ] {
            checks.extend(optional(session.checks(&full, kind).await)?.unwrap_or_default());
        }
    }
    if request.guards != Guards::default() {
        full.snapshot.figures = Some(PlanSummary {
            plan: optional(session.plan(&full).await)?.flatten(),
            cost: optional(session.cost(&full).await)?.flatten(),
        });
    }
    let changes = match request.guards.need_resources() {
        true => reports.changes(session, &full).await?,
        false => None,
    };
    let workspace = WorkspaceRef::Id(run.facts.workspace_id.clone());
    let description = match needs_labels {
        true => session
            .workspace_with(&workspace, true)
            .await?
            .description(),
        false => None,
    };
    let took_effect = match &request.in_doubt {
        Some(asked) if took_effect(session, statuses, request, asked, &full).await? => {
            Some(asked.clone())
        }
        _ => None,
    };
    let can_approve = match request.requested {
        RequestedAction::Do(Action::Confirm) => full.snapshot.flags.confirmable,
        _ => checks.iter().any(|it| it.overridable),
    };
    let mut case = None;
    if can_approve && took_effect.is_none() {
        let name = full.snapshot.workspace.as_ref().unwrap_or(&run.workspace);
        let place = Place::named(name, &run.facts.workspace_id)
            .described_as(description.clone().map(Into::into));
        let prepared = service
            .prepare_case(session, request, run, &full, place)
            .await;
        case = Some(prepared.map_err(|error| match error {
            runtime::Error::Tfe(error) => error,
            other => Error::Unavailable(format!("the policies could not be checked: {other}")),
        })?);
    }
    Ok(Inspection {
        case,
        version_before: run.version,
        sight: Sight {
            fresh: full.snapshot,
            checks,
            changes,
        },
        description,
        took_effect,
    })
}

/// Our comment on the run proves it. TFE may not list comments, so a run that has moved as we
/// asked also counts, unless TFE names somebody else.
async fn took_effect(
    session: Session<'_>,
    statuses: &Statuses,
    request: &Request,
    asked: &Decision,
    run: &FullRun,
) -> Result<bool> {
    let (fresh, action) = (&run.snapshot, asked.action);
    if default_if_hidden(
        session
            .has_comment(&fresh.run_id, request.id.as_str())
            .await,
    )? {
        return Ok(true);
    }
    let phase = statuses.phase(&fresh.status, fresh.flags.confirmable);
    let has_moved = (fresh.status != asked.status && action.leads_to(phase))
        || (action == Action::Cancel && fresh.was_canceled);
    if !has_moved {
        return Ok(false);
    }
    let was_it_us = default_if_hidden(session.was_it_us(run, action, request.made_at).await)?;
    // A run can come to these ends without having been approved.
    let needs_proof = action.is_approval() && matches!(phase, Phase::Errored | Phase::Canceled);
    Ok(was_it_us.unwrap_or(!needs_proof))
}

/// Turns a refusal into an empty answer, since some servers and tokens cannot show comments or events.
fn default_if_hidden<T: Default>(answer: Result<T>) -> Result<T> {
    match answer {
        Err(Error::NotFound | Error::Refused { .. }) => Ok(T::default()),
        answer => answer,
    }
}

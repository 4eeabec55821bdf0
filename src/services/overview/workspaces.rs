//! Each workspace as it stands, and the job that finds out which of them are connected.

use std::{collections::BTreeMap, time::Duration};

use super::{Overview, sieve::Sieve};
use crate::{
    api::{self, WorkspaceState, WorkspaceSummary},
    domain::{
        access::{Permit, rights::Read},
        coverage::Selection,
        names::{Organization, RunId, WorkspaceIdentity},
        overview::Attention,
        run::{Run, Source},
        selector::Variable,
        time::TimeExt,
    },
    runtime::{Error, Result, jobs::Done},
    services::{
        fleet::Fleet,
        serving::{ROUNDS, await_round, page_size},
    },
    store::{Indexed, Job, Reader, Round, Standing},
    tfe::{Hook, Priority},
};

/// A lock comes and goes with no webhook.
const MAX_LISTING_AGE: Duration = Duration::from_mins(1);
/// A survey costs a call for each workspace.
const MAX_SURVEY_AGE: Duration = Duration::from_hours(1);
/// For one that was found connected.
const MAX_VERDICT_AGE: Duration = Duration::from_hours(24);
/// For each of the two. After that the caller gets what is known.
const MAX_WAIT: Duration = Duration::from_secs(4);

impl Overview {
    pub async fn workspaces(
        &self,
        principal: &Permit<Read>,
        query: api::WorkspacesQuery,
    ) -> Result<api::WorkspacePage> {
        let (selector, limit) = (query.selector(), page_size(query.limit, 1000)?);
        let mut sieve = Sieve::new(&self.runtime, &selector, &[Variable::Workspace])?;
        if query.cursor.is_none() {
            self.refresh().await?;
        }
        self.access.prepare_for(&selector).await?;

        let (filter, mut reader) = (principal.asking(selector), self.runtime.store.scan().await?);
        let mut page = reader
            .list_workspaces(&filter, query.cursor.as_ref(), limit + 1)
            .await?;
        let has_more = page.len() > limit;
        page.truncate(limit);
        let next = page
            .last()
            .filter(|_| has_more)
            .map(|it| it.workspace.clone());
        let page = sieve.keep(page, |it| (&it.place()).into()).await?;

        let summaries = summaries(&mut reader, page).await?;
        let states = &query.state.0;
        Ok(api::WorkspacePage {
            workspaces: (summaries.into_iter())
                .filter(|it| states.is_empty() || states.contains(&it.state))
                .collect(),
            next,
            warning: reader
                .index_problem()
                .await?
                .or(sieve.warning("workspaces")),
            listed_at: reader.last_round(Round::Indexed).await?,
        })
    }

    /// For one that the caller has been found to see. The index need not have it yet.
    pub(in crate::services) async fn workspace(
        &self,
        place: &WorkspaceIdentity,
    ) -> Result<WorkspaceSummary> {
        let (mut reader, id) = (self.runtime.store.read(), &place.id);
        let indexed = reader.indexed(&[id]).await?.remove(id).unwrap_or(Indexed {
            id: id.clone(),
            workspace: place.workspace.clone(),
            is_deleted: false,
            description: None,
            is_connected: None,
        });
        let summary = summaries(&mut reader, vec![indexed]).await?.pop();
        summary.ok_or_else(|| Error::NotFound(format!("{id} is gone")))
    }

    async fn refresh(&self) -> Result<()> {
        if self.runtime.tfe.sessions(Priority::Idle).is_empty() {
            return Ok(());
        }
        self.access.refresh_index(MAX_LISTING_AGE, MAX_WAIT).await?;
        if self.hook.is_some() {
            let since = self
                .runtime
                .now()
                .minus(MAX_SURVEY_AGE)
                .max(*self.tracking.verified_at.borrow());
            await_round(&self.runtime, Job::Survey, Round::Surveyed, since, MAX_WAIT).await?;
        }
        Ok(())
    }

    /// Its job. Like a listing, it is not repeated after a failure.
    pub async fn survey(&self) -> Done {
        let (began, Some(hook)) = (self.runtime.now(), &self.hook) else {
            return Ok(None);
        };
        for organization in self.access.organizations().await?.0 {
            match self.survey_in(&organization, hook).await {
                Err(error @ (Error::Tfe(_) | Error::NotFound(_) | Error::NoTfeToken(_))) => {
                    tracing::warn!(%organization, %error, "cannot tell which workspaces are connected");
                }
                done => done?,
            }
        }
        let mut work = self.runtime.begin().await?;
        work.tx.mark_round(Round::Surveyed, began).await?;
        work.wake(ROUNDS);
        work.commit().await.map(|()| None)
    }

    async fn survey_in(&self, organization: &Organization, hook: &Hook) -> Result<()> {
        let (session, began) = (
            self.runtime.session(organization, Priority::Idle)?,
            self.runtime.now(),
        );
        let mut fleet = Fleet::find(session, hook, organization, &Selection::default()).await?;
        let ids = Vec::from_iter(fleet.workspaces.iter().map(|it| &it.place.id));
        let known = self.runtime.store.read().indexed(&ids).await?;
        fleet.workspaces.retain(|it| {
            let verdict = known.get(&it.place.id).and_then(|it| it.is_connected);
            !verdict.is_some_and(|(is_connected, at)| {
                is_connected && began.elapsed_since(at) < MAX_VERDICT_AGE
            })
        });
        let survey = fleet.survey(|_| ()).await?;
        let mut tx = self.runtime.store.write().await?;
        tx.save_survey(&survey.verdicts, began).await?;
        Ok(tx.commit().await?)
    }
}

async fn summaries(reader: &mut Reader, page: Vec<Indexed>) -> Result<Vec<WorkspaceSummary>> {
    let mut standings = reader
        .standings(&Vec::from_iter(page.iter().map(|it| &it.id)))
        .await?;
    let ids = standings
        .values()
        .flat_map(|it| [&it.live_run, &it.latest_run, &it.last_apply, &it.failed_run]);
    let runs = reader.runs(&Vec::from_iter(ids.flatten())).await?;
    let runs = BTreeMap::from_iter(runs.iter().map(|run| (&run.id, run)));
    let summaries = page.into_iter().map(|it| {
        let standing = standings.remove(it.id.as_str()).unwrap_or_default();
        summary(it, &standing, &runs)
    });
    Ok(summaries.collect())
}

fn summary(
    indexed: Indexed,
    standing: &Standing,
    runs: &BTreeMap<&RunId, &Run>,
) -> WorkspaceSummary {
    let run = |id: &Option<RunId>| runs.get(id.as_ref()?).copied();
    let (live, latest, failed) = (
        run(&standing.live_run),
        run(&standing.latest_run),
        run(&standing.failed_run),
    );
    let steps = [live, latest]
        .into_iter()
        .flatten()
        .flat_map(|run| run.timeline.steps());
    let heard_at = steps
        .filter(|it| it.source == Source::Webhook)
        .map(|it| it.learnt_at)
        .max();
    // Whichever is newer: a webhook, or the survey.
    let evidence = heard_at
        .map(|at| (true, at))
        .into_iter()
        .chain(indexed.is_connected);
    let place = indexed.place();
    let project = |of_place: Option<String>, of_run: fn(&Run) -> Option<String>| {
        of_place.or_else(|| latest.and_then(of_run))
    };
    WorkspaceSummary {
        organization: indexed.workspace.organization().clone(),
        name: indexed.workspace.name().to_owned(),
        project_id: project(place.project_id, |it| it.facts.project_id.clone()),
        project_name: project(place.project_name, |it| it.facts.project_name.clone()),
        tags: place.tags.unwrap_or_default().by_key(),
        state: match live.and_then(Run::attention) {
            Some(Attention::Person) => WorkspaceState::Waiting,
            Some(Attention::Stuck) => WorkspaceState::Stuck,
            Some(Attention::AtWork) => WorkspaceState::Running,
            None if failed.is_some() => WorkspaceState::Failed,
            None => WorkspaceState::Idle,
        },
        current_run: live.or(failed).or(latest).map(api::Run::summary),
        last_apply: run(&standing.last_apply).map(api::Run::summary),
        drift: standing.drift.map(|(found_at, resources)| api::Drift {
            workspace: indexed.workspace.clone(),
            found_at,
            resources,
        }),
        locked: indexed.description.as_ref().map(|it| it.0.is_locked),
        connected: evidence.max_by_key(|it| it.1).map(|it| it.0),
        described_at: indexed.description.map(|it| it.1),
        id: indexed.id,
        workspace: indexed.workspace,
    }
}

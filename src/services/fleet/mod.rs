//! An organization's notification configurations and run task, for `connect`, `doctor` and the list of workspaces.
//!
//! Nothing is stored: TFE's own list is the truth, so each command can be run again at any time.

mod connect;
mod run_task;
mod survey;

use std::time::Duration;

use backon::Retryable;

pub use self::{
    connect::{Aim, Connected, Connection},
    run_task::{TaskAim, TaskSurvey},
    survey::Survey,
};
use crate::{
    domain::{coverage::Selection, names::Organization},
    runtime::{Error, Result},
    tfe::{self, Found, Hook, Project, Session},
};

/// Enough to fill the rate budget while TFE waits for its test webhooks.
const CONCURRENCY: usize = 16;
const MAX_TRIES: u32 = 8;

pub struct Fleet<'a> {
    session: Session<'a>,
    hook: &'a Hook,
    organization: Organization,
    /// Those that were asked for, or that have a workspace that was.
    projects: Vec<Project>,
    pub workspaces: Vec<Found>,
    is_of_whole_projects: bool,
    is_of_whole_organization: bool,
}

impl<'a> Fleet<'a> {
    pub async fn find(
        session: Session<'a>,
        hook: &'a Hook,
        organization: &Organization,
        selection: &Selection,
    ) -> Result<Self> {
        let found = tfe::optional(
            retry(|| session.workspaces(organization, selection.needs_tags())).await,
        )?;
        let mut workspaces = found.ok_or_else(|| {
            Error::NotFound(format!(
                "TFE has no organization {organization} that the token may see"
            ))
        })?;
        let mut projects = retry(|| session.projects(organization)).await?;
        let is_called = |project: &Project, name: &String| {
            project.id == *name || project.name.eq_ignore_ascii_case(name)
        };
        if let Some(name) = selection
            .projects
            .iter()
            .find(|name| !projects.iter().any(|it| is_called(it, name)))
        {
            return Err(Error::NotFound(format!(
                "{organization} has no project {name} that the token may see"
            )));
        }
        if !selection.projects.is_empty() {
            projects.retain(|it| selection.projects.iter().any(|name| is_called(it, name)));
            workspaces.retain(|it| projects.iter().any(|project| is_in(it, project)));
        }
        let is_of_whole_projects = selection.is_of_whole_projects();
        if !is_of_whole_projects {
            let mut admitted = Vec::new();
            for found in workspaces {
                let failed = |failure| {
                    Error::Invalid(format!(
                        "`if` fails on {}: {failure}",
                        found.place.workspace
                    ))
                };
                admitted.extend(
                    selection
                        .admits(&found.to_place())
                        .map_err(failed)?
                        .then_some(found),
                );
            }
            workspaces = admitted;
            projects.retain(|project| workspaces.iter().any(|it| is_in(it, project)));
        }
        if selection.per_workspace {
            projects.clear();
        }
        // A list that shifts between its pages can name a workspace twice.
        workspaces.sort_by_key(|it| it.place.workspace.key());
        workspaces.dedup_by(|a, b| a.place.id == b.place.id);
        Ok(Self {
            session,
            hook,
            projects,
            workspaces,
            is_of_whole_projects,
            organization: organization.clone(),
            is_of_whole_organization: is_of_whole_projects && selection.projects.is_empty(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.workspaces.is_empty() && self.projects.is_empty()
    }
}

fn is_in(workspace: &Found, project: &Project) -> bool {
    workspace.place.project_id.as_ref() == Some(&project.id)
}

/// Repeats the work while TFE's failure is a passing one.
async fn retry<T, F: Future<Output = std::result::Result<T, tfe::Error>>>(
    work: impl FnMut() -> F,
) -> std::result::Result<T, tfe::Error> {
    let pauses = (1..MAX_TRIES).map(|tries| Duration::from_millis(50) * tries * tries);
    work.retry(Vec::from_iter(pauses).into_iter())
        .when(tfe::Error::is_transient)
        .await
}

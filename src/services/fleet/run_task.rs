//! Installs, repairs and removes the run task: for the whole organization where the edition allows, or else in each workspace.

use std::cell::OnceCell;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    CONCURRENCY, Connected, Connection, Fleet,
    connect::{Done, UNREACHED, connection},
    retry,
};
use crate::{
    domain::run_task::{Attachment, Enforcement},
    tfe::{Error, Found, Task, optional},
};

const TASK_RIGHT: &str = "the edition has no run tasks, or the TFE token lacks the organization's right Manage Run Tasks";
const FOR_ALL: &str = "to change that, leave out --project, --workspace, --tag and --if";
const WORKSPACE_RIGHT: &str = "the TFE token lacks the right Manage Workspace Run Tasks there";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskAim {
    Install(Enforcement),
    /// Gives it the secret, if it is installed.
    Rotate,
    Remove,
}

/// Where the task runs.
pub struct TaskSurvey<'a> {
    pub task: Task,
    /// Each workspace that has runs, with how the task applies to it.
    pub workspaces: Vec<(&'a Found, Option<Attachment>)>,
}

impl Fleet<'_> {
    /// `report` hears of the task, and of each workspace that is seen to by itself.
    pub async fn connect_task(
        &self,
        aim: TaskAim,
        is_dry_run: bool,
        mut report: impl FnMut(Connection),
    ) -> Result<(), Error> {
        let entitlements = retry(|| self.session.entitlements(&self.organization)).await?;
        let of_task = |done| connection("run task".to_owned(), 0, done, TASK_RIGHT);
        let (old, wanted) = match (self.task().await, aim) {
            (Ok(old), TaskAim::Install(level)) => (old, Attachment::new(level)),
            (Err(error), TaskAim::Install(_)) => return of_task(Err(error)).map(report),
            (Ok(None), _) => return Ok(()),
            (Ok(Some(task)), TaskAim::Remove) => {
                return self.remove_task(&task, is_dry_run, report).await;
            }
            (Ok(Some(task)), TaskAim::Rotate) => {
                return of_task(self.rotate_task(&task, is_dry_run).await).map(report);
            }
            (Err(Error::NotFound), _) if entitlements.run_tasks == Some(false) => return Ok(()),
            (Err(Error::NotFound), _) => {
                let why = "if runbell has one, run this again with the right Manage Run Tasks";
                return of_task(Ok((Connected::NotSeen, Some(why.to_owned())))).map(report);
            }
            (Err(error), _) => return of_task(Err(error)).map(report),
        };

        let was_global = old.as_ref().and_then(|it| it.global.as_ref());
        let is_global = was_global.is_some()
            || (self.is_of_whole_organization && entitlements.global_run_tasks == Some(true));
        let outcome = match was_global {
            Some(how) if !self.is_of_whole_organization && *how != wanted => Ok((
                Connected::Failed,
                Some(format!("it is {how} in every workspace; {FOR_ALL}")),
            )),
            _ => {
                self.save_task(old.as_ref(), is_global.then_some(&wanted), is_dry_run)
                    .await
            }
        };
        let outcome = of_task(outcome)?;
        let has_failed = outcome.result == Connected::Failed;
        report(outcome);
        if has_failed || (is_global && !old.is_some_and(|it| it.may_be_attached)) {
            return Ok(());
        }
        // In a dry run there may be none yet.
        let task = self.task().await?;
        // Beside the global task, an attachment could only contradict it.
        self.attach_task(
            task.as_ref(),
            (!is_global).then_some(&wanted),
            is_dry_run,
            report,
        )
        .await
    }

    /// `None` if there is no task that posts to us.
    pub async fn survey_task(&self) -> Result<Option<TaskSurvey<'_>>, Error> {
        let Some(task) = self.task().await? else {
            return Ok(None);
        };
        let how = async |it: &Found| match &task.global {
            Some(how) => Ok(Some(how.clone())),
            None => {
                let attached =
                    optional(retry(|| self.session.attachment(&it.place.id, &task.id)).await)?;
                Ok::<_, Error>(attached.flatten().map(|it| it.how))
            }
        };
        let remote = Vec::from_iter(self.workspaces.iter().filter(|it| !it.is_local));
        let all: Vec<_> = stream::iter(remote.iter().copied().map(how))
            .buffered(CONCURRENCY)
            .try_collect()
            .await?;
        Ok(Some(TaskSurvey {
            task,
            workspaces: remote.into_iter().zip(all).collect(),
        }))
    }

    async fn task(&self) -> Result<Option<Task>, Error> {
        retry(|| self.session.task(&self.organization, self.hook)).await
    }

    /// TFE does not show the task's key, so it is always written.
    async fn save_task(
        &self,
        old: Option<&Task>,
        global: Option<&Attachment>,
        is_dry_run: bool,
    ) -> Done {
        let Self {
            session,
            organization,
            hook,
            ..
        } = self;
        // Each try looks first, so that a creation with no clear answer is adopted.
        let save = || async {
            let current = session.task(organization, hook).await?;
            session
                .save_task(
                    organization,
                    hook,
                    current.as_ref().map(|it| &it.id),
                    true,
                    global,
                )
                .await
        };
        if !is_dry_run {
            match retry(save).await {
                // TFE does not tell a test request that failed from other faults.
                Err(error) if error.has_status(422) => {
                    return Ok((Connected::Failed, Some(format!("{error}. {UNREACHED}"))));
                }
                saved => saved?,
            }
        }
        let now = global
            .map(|it| format!(", and is now {} in every workspace", it.enforcement))
            .unwrap_or_default();
        let repaired =
            |was: &dyn std::fmt::Display| (Connected::Repaired, Some(format!("it was {was}{now}")));
        Ok(match old {
            None => (
                Connected::Created,
                global.map(|it| format!("{it}, in every workspace")),
            ),
            Some(it) if !it.is_enabled => repaired(&"disabled"),
            Some(it) if it.global.as_ref() == global => (Connected::Unchanged, None),
            Some(Task {
                global: Some(how), ..
            }) => repaired(how),
            Some(_) => repaired(&"not global"),
        })
    }

    /// One task serves every workspace, so its key cannot change for only some.
    async fn rotate_task(&self, task: &Task, is_dry_run: bool) -> Done {
        let Self {
            session,
            organization,
            hook,
            ..
        } = self;
        if !is_dry_run {
            retry(|| session.save_task(organization, hook, Some(&task.id), task.is_enabled, None))
                .await?;
        }
        Ok((Connected::Rotated, None))
    }

    async fn remove_task(
        &self,
        task: &Task,
        is_dry_run: bool,
        mut report: impl FnMut(Connection),
    ) -> Result<(), Error> {
        if task.may_be_attached {
            self.attach_task(Some(task), None, is_dry_run, &mut report)
                .await?;
        }
        let outcome = match (self.is_of_whole_organization, &task.global) {
            (false, None) => return Ok(()),
            (false, Some(_)) => Ok((
                Connected::Failed,
                Some(format!("it still runs in every workspace; {FOR_ALL}")),
            )),
            (true, _) if is_dry_run => Ok((Connected::Removed, None)),
            (true, _) => {
                // An earlier try may have deleted it.
                let delete = || async {
                    match self.session.task(&self.organization, self.hook).await? {
                        Some(it) => self.session.delete_task(&it.id).await,
                        None => Ok(()),
                    }
                };
                retry(delete).await.map(|()| (Connected::Removed, None))
            }
        };
        connection("run task".to_owned(), 0, outcome, TASK_RIGHT).map(report)
    }

    /// Brings each workspace to the `wanted` attachment, or to none.
    async fn attach_task(
        &self,
        task: Option<&Task>,
        wanted: Option<&Attachment>,
        is_dry_run: bool,
        report: impl FnMut(Connection),
    ) -> Result<(), Error> {
        let each = |it| self.attach_in(it, task, wanted, is_dry_run);
        self.in_each_workspace(each, "run task in ", WORKSPACE_RIGHT, report)
            .await
    }

    async fn attach_in(
        &self,
        workspace: &Found,
        task: Option<&Task>,
        wanted: Option<&Attachment>,
        is_dry_run: bool,
    ) -> Done {
        // A local workspace has no runs, and an edition may allow few attachments.
        let (id, wanted) = (&workspace.place.id, wanted.filter(|_| !workspace.is_local));
        let verdict = |old: Option<&Attachment>| match (old, wanted) {
            (None, Some(_)) => (Connected::Created, None),
            (Some(old), None) => (Connected::Removed, Some(format!("it was {old}"))),
            (Some(old), Some(new)) if old != new => (
                Connected::Repaired,
                Some(format!("it was {old}, and is now {}", new.enforcement)),
            ),
            _ => (Connected::Unchanged, None),
        };
        let Some(Task { id: task, .. }) = task else {
            return Ok(verdict(None));
        };
        let first = OnceCell::new();
        retry(|| async {
            let old = self.session.attachment(id, task).await?;
            let done = first
                .get_or_init(|| verdict(old.as_ref().map(|it| &it.how)))
                .clone();
            match (&old, wanted) {
                _ if is_dry_run || old.as_ref().map(|it| &it.how) == wanted => {}
                (_, Some(how)) => {
                    self.session
                        .attach(id, task, old.as_ref().map(|it| &it.id), how)
                        .await?
                }
                (Some(old), None) => self.session.detach(id, &old.id).await?,
                (None, None) => {}
            }
            Ok(done)
        })
        .await
    }
}

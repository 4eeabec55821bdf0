//! Brings each project or workspace to one sound configuration of ours, or to none.

use std::cell::{Cell, OnceCell};
use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{CONCURRENCY, Fleet, retry};
use crate::{
    domain::coverage::{EXTRAS, Flaw, Subscription, flaw_among, new_triggers},
    tfe::{Error, Found, Owner, Project},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    Connect,
    /// Gives every one the secret, since TFE does not show which they have, and creates none.
    Rotate,
    Remove,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Connected {
    Created,
    Repaired,
    Rotated,
    Removed,
    /// A project whose configurations TFE does not show.
    #[strum(to_string = "not seen")]
    NotSeen,
    Unchanged,
    #[strum(to_string = "covered by their project")]
    ByProject,
    Failed,
}

#[derive(Debug, Clone, Serialize)]
pub struct Connection {
    /// `org/name`, `project NAME`, `run task`, or `run task in org/name`.
    pub target: String,
    pub result: Connected,
    /// What was wrong, or why it failed.
    pub detail: Option<String>,
    /// How many workspaces have been seen to, with this one.
    #[serde(skip)]
    pub done: usize,
}

/// Workspaces in a row for which every try has failed.
const OUTAGE: usize = 2 * CONCURRENCY;
pub(super) const UNREACHED: &str =
    "Check that runbell is running with this secret, and that TFE can reach public_url";
const NOTIFICATIONS_RIGHT: &str =
    "the TFE token may not manage its notifications; make it an admin there";

pub(super) type Done = Result<(Connected, Option<String>), Error>;

struct Work<'a> {
    fleet: &'a Fleet<'a>,
    aim: Aim,
    is_dry_run: bool,
    /// How many groups of [`EXTRAS`] this server is thought to take.
    extras: AtomicUsize,
}

/// What a project's configuration does for its workspaces.
#[derive(Clone, Copy, PartialEq)]
enum Cover {
    None,
    Whole,
    /// TFE failed to say. A configuration for each workspace could turn out to be a second.
    InDoubt,
}

impl Fleet<'_> {
    /// `report` hears of each project and workspace, in order. It fails if the token does, or TFE is down.
    pub async fn connect(
        &self,
        aim: Aim,
        is_dry_run: bool,
        mut report: impl FnMut(Connection),
    ) -> Result<(), Error> {
        let work = &Work {
            fleet: self,
            aim,
            is_dry_run,
            extras: AtomicUsize::new(EXTRAS.len()),
        };
        let mut covers = HashMap::new();
        let mut projects = stream::iter(&self.projects)
            .map(|it| async move { (it, work.project(it).await) })
            .buffered(CONCURRENCY);
        while let Some((project, (cover, done))) = projects.next().await {
            covers.insert(Some(&project.id), cover);
            if let Some(done) = done {
                report(connection(
                    format!("project {}", project.name),
                    0,
                    done,
                    NOTIFICATIONS_RIGHT,
                )?);
            }
        }
        let cover = |it: &Found| {
            covers
                .get(&it.place.project_id.as_ref())
                .copied()
                .unwrap_or(Cover::None)
        };
        let each = |it| work.workspace(it, cover(it));
        self.in_each_workspace(each, "", NOTIFICATIONS_RIGHT, report)
            .await
    }

    /// `prefix` goes before each one's name, and `right` says what a 404 means.
    pub(super) async fn in_each_workspace<'a, F: Future<Output = Done>>(
        &'a self,
        work: impl Fn(&'a Found) -> F,
        prefix: &str,
        right: &str,
        mut report: impl FnMut(Connection),
    ) -> Result<(), Error> {
        let outcomes = stream::iter(&self.workspaces)
            .map(work)
            .buffered(CONCURRENCY);
        let mut outcomes = outcomes.zip(stream::iter(self.workspaces.iter().zip(1..)));
        let mut given_up = 0;
        while let Some((done, (it, number))) = outcomes.next().await {
            given_up = if done.as_ref().is_err_and(Error::is_transient) {
                given_up + 1
            } else {
                0
            };
            match done {
                Err(error) if given_up >= OUTAGE => return Err(error),
                done => report(connection(
                    format!("{prefix}{}", it.place.workspace),
                    number,
                    done,
                    right,
                )?),
            }
        }
        Ok(())
    }
}

pub(super) fn connection(
    target: String,
    number: usize,
    done: Done,
    right: &str,
) -> Result<Connection, Error> {
    let (result, detail) = match done {
        Ok(done) => done,
        Err(error @ Error::Unauthorized) => return Err(error),
        Err(Error::NotFound) => (Connected::Failed, Some(right.to_owned())),
        Err(error) if error.has_status(400) => {
            (Connected::Failed, Some(format!("{error}. {UNREACHED}")))
        }
        Err(error) => (Connected::Failed, Some(error.to_string())),
    };
    Ok(Connection {
        target,
        result,
        detail,
        done: number,
    })
}

impl Work<'_> {
    async fn project(&self, project: &Project) -> (Cover, Option<Done>) {
        let (Fleet { session, hook, .. }, owner) = (self.fleet, Owner::Project(&project.id));
        let outcome = if self.fleet.is_of_whole_projects {
            self.converge(owner, self.aim == Aim::Connect)
                .await
                .map(|done| match done.0 {
                    Connected::ByProject => (false, Some(Ok((Connected::Unchanged, None)))),
                    _ => (self.aim != Aim::Remove, Some(Ok(done))),
                })
        } else {
            // It is not ours to change, since it covers more than was asked for.
            let ours = retry(|| session.subscriptions(owner, hook)).await;
            ours.map(|ours| match self.aim {
                Aim::Connect => (flaw_among(&ours).is_none(), None),
                Aim::Rotate | Aim::Remove => (!ours.is_empty(), None),
            })
        };
        match outcome {
            Ok((covers, done)) => (if covers { Cover::Whole } else { Cover::None }, done),
            // The server has none for projects, or the token may not manage them.
            Err(Error::NotFound) if self.aim == Aim::Connect => (Cover::None, None),
            Err(Error::NotFound) => {
                let why = "if this server has project notifications, run this again as the project's admin";
                (
                    Cover::None,
                    Some(Ok((Connected::NotSeen, Some(why.to_owned())))),
                )
            }
            Err(error) => (Cover::InDoubt, Some(Err(error))),
        }
    }

    /// Under a project's, a workspace's own is kept: the project's may exclude that workspace.
    async fn workspace(&self, workspace: &Found, cover: Cover) -> Done {
        let done = self
            .converge(
                Owner::Workspace(&workspace.place.id),
                cover == Cover::None && self.aim == Aim::Connect,
            )
            .await?;
        let failed = |why: &str| (Connected::Failed, Some(why.to_owned()));
        Ok(match (cover, self.aim, done.0) {
            (Cover::Whole, Aim::Remove, _) => {
                failed("its project's configuration still covers it; remove that with --project")
            }
            (Cover::Whole, Aim::Rotate, _) if !self.fleet.is_of_whole_projects => {
                failed("its project's configuration was not rotated; do that with --project")
            }
            (Cover::None, _, Connected::ByProject) => (Connected::Unchanged, None),
            (Cover::InDoubt, _, Connected::ByProject) => {
                failed("not changed, because its project's configuration failed")
            }
            _ => done,
        })
    }

    /// Every try starts with a fresh list, so a write that had no clear answer is adopted and
    /// not repeated.
    async fn converge(&self, owner: Owner<'_>, needs_one: bool) -> Done {
        let (first, mut was_unclear) = (OnceCell::new(), false);
        loop {
            let is_in_doubt = Cell::new(false);
            let done = retry(|| async {
                let mut ours = self
                    .fleet
                    .session
                    .subscriptions(owner, self.fleet.hook)
                    .await?;
                ours.sort_by_key(|it| it.flaw().is_some());
                let done = first.get_or_init(|| self.verdict(&ours, needs_one)).clone();
                if !self.is_dry_run {
                    let written = self.write(owner, &ours, needs_one).await;
                    is_in_doubt.update(|it| {
                        it || (matches!(written, Err(Error::Unclear(_))) && ours.is_empty())
                    });
                    written?;
                }
                Ok(done)
            })
            .await?;
            // A creation can land after the list that missed it, so list once more for a duplicate.
            if std::mem::replace(&mut was_unclear, true) || !is_in_doubt.get() {
                return Ok(done);
            }
        }
    }

    /// A sound one comes first in `ours`.
    fn verdict(&self, ours: &[Subscription], needs_one: bool) -> (Connected, Option<String>) {
        match (ours, self.aim, flaw_among(ours)) {
            ([], Aim::Remove, _) => (Connected::Unchanged, None),
            (_, Aim::Remove, _) => (Connected::Removed, None),
            (.., Some(Flaw::Missing)) if needs_one => (Connected::Created, None),
            (.., Some(Flaw::Missing)) => (Connected::ByProject, None),
            (.., Some(flaw)) => (Connected::Repaired, Some(format!("it was {flaw}"))),
            ([_, _, ..], ..) => (
                Connected::Repaired,
                Some(format!("it had {} that post to runbell", ours.len())),
            ),
            (_, Aim::Rotate, _) => (Connected::Rotated, None),
            _ => (Connected::Unchanged, None),
        }
    }

    async fn write(
        &self,
        owner: Owner<'_>,
        ours: &[Subscription],
        needs_one: bool,
    ) -> Result<(), Error> {
        let Fleet { session, hook, .. } = self.fleet;
        let mut ours = ours.iter();
        if self.aim != Aim::Remove {
            match ours.next() {
                Some(it) if it.flaw().is_some() || self.aim == Aim::Rotate => {
                    session.update_subscription(it, hook).await?
                }
                None if needs_one => self.create(owner).await?,
                _ => {}
            }
        }
        for surplus in ours {
            session.unsubscribe(&surplus.id).await?;
        }
        Ok(())
    }

    /// An older server refuses the triggers that it does not know, so they are dropped in turn.
    async fn create(&self, owner: Owner<'_>) -> Result<(), Error> {
        // The last group is for workspaces alone.
        let most = EXTRAS.len() - usize::from(matches!(owner, Owner::Project(_)));
        let mut extras = self.extras.load(Ordering::Relaxed).min(most);
        loop {
            match self
                .fleet
                .session
                .subscribe(owner, self.fleet.hook, new_triggers(extras))
                .await
            {
                Err(error) if error.has_status(422) && extras > 0 => extras -= 1,
                Ok(()) if extras < most => {
                    self.extras.fetch_min(extras, Ordering::Relaxed);
                    return Ok(());
                }
                result => return result,
            }
        }
    }
}

//! Workspaces and their locks.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use rand::RngExt;
use tokio::time::Instant;

use super::{Error, RunId, Status, Variable, VersionId, WorkspaceId, World, named_id};
use crate::sim::{Output, RunSpec, WorkspaceSpec};

pub const DEFAULT_PROJECT: &str = "Default Project";

pub fn project_id(organization: &str, name: &str) -> String {
    named_id("prj", &format!("{organization}/{name}"))
}

#[derive(Debug)]
pub struct Workspace {
    pub id: WorkspaceId,
    pub organization: String,
    pub name: String,
    pub project: String,
    pub auto_apply: bool,
    /// Only the API says so; its runs go on as any others do.
    pub is_local: bool,
    pub lock: Option<Lock>,
    pub current_run: Option<RunId>,
    /// Oldest first, like `versions`.
    pub runs: Vec<RunId>,
    pub versions: Vec<VersionId>,
    /// Scripts for the next runs that the API creates; after them comes `default_spec`.
    pub next_specs: VecDeque<RunSpec>,
    pub default_spec: RunSpec,
    pub variables: Vec<Variable>,
    pub tags: Vec<String>,
    /// Its own key-value tags.
    pub tag_bindings: BTreeMap<String, String>,
    pub working_directory: String,
    pub repository: Option<String>,
    /// The page of the repository that its commits are in.
    pub repository_url: String,
    /// Its project's notification configurations leave it out, which the API does not show.
    pub is_excluded: bool,
    pub state: Option<State>,
    /// A test keeps its state, or its uploads, from being processed.
    pub outputs_held: bool,
    pub output_types: std::collections::BTreeMap<String, serde_json::Value>,
    pub(super) uploads_held: bool,
    /// Runs that wait for the lock.
    pub(super) queue: VecDeque<RunId>,
    /// Saved plans that the next apply makes stale.
    pub(super) saved_plans: Vec<RunId>,
}

/// The current state version.
#[derive(Debug)]
pub struct State {
    pub run: RunId,
    pub serial: u32,
    pub created_at: Timestamp,
    pub outputs: Vec<Output>,
    processed_at: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lock {
    User(String),
    Run(RunId),
}

impl Lock {
    fn conflict(&self) -> Error {
        Error::Conflict(match self {
            Self::User(user) => format!("The workspace is locked by User {user}"),
            Self::Run(run) => format!("The workspace is locked by Run {run}"),
        })
    }
}

impl Workspace {
    /// `organization/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.organization, self.name)
    }

    pub fn project_id(&self) -> String {
        project_id(&self.organization, &self.project)
    }

    pub fn state_is_processed(&self) -> bool {
        !self.outputs_held
            && self
                .state
                .as_ref()
                .is_some_and(|s| s.processed_at <= Instant::now())
    }

    pub fn next_spec(&mut self) -> RunSpec {
        let next = self.next_specs.pop_front();
        next.unwrap_or_else(|| self.default_spec.clone())
    }
}

impl World {
    /// The workspace at `organization/name`, created from `spec` if it is new.
    pub(in crate::sim) fn add_workspace(
        &mut self,
        path: &str,
        spec: WorkspaceSpec,
    ) -> &mut Workspace {
        let (organization, name) = path.split_once('/').unwrap_or(("default", path));
        let names = &mut self.organization_entry(organization).workspaces;
        let known = names.get(name).copied();
        let id = (known.or_else(|| self.next_workspace_id.take()))
            .unwrap_or_else(|| WorkspaceId(self.ids.random()));
        let mut versions = Vec::new();
        if known.is_none() {
            let names = &mut self.organization_entry(organization).workspaces;
            names.insert(name.into(), id);
            if !spec.unconfigured {
                versions.push(self.new_version(id).id);
            }
        }
        self.workspaces.entry(id).or_insert_with(|| Workspace {
            id,
            organization: organization.into(),
            name: name.into(),
            project: DEFAULT_PROJECT.into(),
            auto_apply: spec.auto_apply,
            is_local: spec.local,
            lock: None,
            current_run: None,
            runs: Vec::new(),
            versions,
            next_specs: VecDeque::new(),
            default_spec: RunSpec::default(),
            variables: Vec::new(),
            tags: Vec::new(),
            tag_bindings: BTreeMap::new(),
            working_directory: spec.working_directory.into(),
            repository_url: "https://git.example.com/acme/infrastructure".into(),
            repository: spec.repository.map(Into::into),
            is_excluded: spec.excluded,
            state: None,
            outputs_held: false,
            output_types: Default::default(),
            uploads_held: false,
            queue: VecDeque::new(),
            saved_plans: Vec::new(),
        })
    }

    pub(in crate::sim) fn workspace_entry(&mut self, path: &str) -> &mut Workspace {
        self.add_workspace(path, WorkspaceSpec::default())
    }

    pub(in crate::sim) fn rename_workspace(&mut self, path: &str, name: &str) -> Result<(), Error> {
        let workspace = self.workspace_mut(self.workspace_at(path)?.id)?;
        let old = std::mem::replace(&mut workspace.name, name.into());
        let (id, organization) = (workspace.id, workspace.organization.clone());
        for run in workspace.runs.clone() {
            self.run_mut(run)?.workspace_name = name.into();
        }
        let names = &mut self.organization_entry(&organization).workspaces;
        names.remove(&old);
        names.insert(name.into(), id);
        Ok(())
    }

    /// Its runs go with it, and send nothing more.
    pub(in crate::sim) fn delete_workspace(&mut self, path: &str) -> Result<(), Error> {
        let id = self.workspace_at(path)?.id;
        let workspace = self.workspaces.remove(&id).ok_or(Error::NotFound)?;
        for run in workspace.runs.iter().filter_map(|id| self.runs.remove(id)) {
            self.unfinished -= usize::from(!run.is_final());
        }
        let organization = self.organization_entry(&workspace.organization);
        organization.workspaces.remove(&workspace.name);
        organization
            .queue
            .retain(|run| !workspace.runs.contains(run));
        organization
            .running
            .retain(|run| !workspace.runs.contains(run));
        self.wake_queued();
        Ok(())
    }

    /// Records the state that a run leaves when it ends after it has begun to apply. One that did
    /// not succeed keeps the outputs as they were.
    pub(super) fn write_state(&mut self, id: RunId) -> Result<(), Error> {
        let (run, created_at) = (self.run(id)?, self.now());
        let processed_at = Instant::now() + self.options.real(run.spec.durations.check);
        let outputs = (run.status() == Status::Applied).then(|| run.spec.outputs.clone());
        let workspace = self.workspace_mut(run.workspace_id)?;
        let (serial, previous) = workspace
            .state
            .take()
            .map(|s| (s.serial, s.outputs))
            .unwrap_or_default();
        workspace.state = Some(State {
            run: id,
            serial: serial + 1,
            created_at,
            outputs: outputs.unwrap_or(previous),
            processed_at,
        });
        for stale in std::mem::take(&mut workspace.saved_plans) {
            let run = self.run_mut(stale)?;
            if !run.is_final() {
                run.accepted = None;
                self.end(stale, Status::Discarded)?;
            }
        }
        Ok(())
    }

    pub(in crate::sim) fn lock(&mut self, id: WorkspaceId, user: &str) -> Result<(), Error> {
        let workspace = self.workspace_mut(id)?;
        if let Some(lock) = &workspace.lock {
            return Err(lock.conflict());
        }
        workspace.lock = Some(Lock::User(user.into()));
        Ok(())
    }

    pub(in crate::sim) fn unlock(&mut self, id: WorkspaceId, holder: &Lock) -> Result<(), Error> {
        let workspace = self.workspace_mut(id)?;
        match &workspace.lock {
            None => return Err(Error::Conflict("The workspace is already unlocked".into())),
            Some(lock) if lock != holder => return Err(lock.conflict()),
            Some(_) => workspace.lock = None,
        }
        if let Some(&next) = workspace.queue.front() {
            self.wake_soon(next);
        }
        Ok(())
    }
}

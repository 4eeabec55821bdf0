//! Everything the simulated server knows, and the ways to look it up.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use jiff::Timestamp;
use rand::SeedableRng;
use tokio::time::Instant;

use super::engine::Timers;
use super::notify::Outbox;
use super::{
    Delivery, Error, Rng, Run, RunId, Set, SetKind, Subscribable, Subscription, SubscriptionId,
    Task, Version, VersionId, Workspace, WorkspaceId, id,
};
use crate::sim::api::Gateway;
use crate::sim::{Options, Request};

/// The simulator's state, as [`Sim::inspect`] and [`Sim::until`] show it.
///
/// [`Sim::inspect`]: crate::sim::Sim::inspect
/// [`Sim::until`]: crate::sim::Sim::until
pub struct World {
    pub(in crate::sim) options: Options,
    /// The server's own address, for links.
    pub(in crate::sim) url: String,
    pub(in crate::sim) gateway: Gateway,
    pub(in crate::sim) outbox: Outbox,
    /// Run tasks' requests that no courier has taken yet.
    pub(in crate::sim) task_requests: Vec<(RunId, usize)>,
    pub(in crate::sim) organizations: BTreeMap<String, Organization>,
    pub(in crate::sim) workspaces: HashMap<WorkspaceId, Workspace>,
    pub(in crate::sim) subscriptions: HashMap<SubscriptionId, (Subscribable, Subscription)>,
    /// Oldest first. Those that have been deleted stay listed here.
    pub(super) subscribed: HashMap<Subscribable, Vec<SubscriptionId>>,
    pub(super) versions: HashMap<VersionId, Version>,
    pub(super) runs: BTreeMap<RunId, Run>,
    /// Oldest first.
    pub(super) run_order: Vec<RunId>,
    pub(super) unfinished: usize,
    pub(super) timers: Timers,
    pub(super) ids: Rng,
    /// On a virtual clock: what the time was at that instant.
    pub(in crate::sim) epoch: Option<(Timestamp, Instant)>,
    /// Ids that a test has chosen for the next new workspace and the next run.
    pub(in crate::sim) next_workspace_id: Option<WorkspaceId>,
    pub(in crate::sim) next_run_id: Option<RunId>,
}

#[derive(Debug, Default)]
pub struct Organization {
    pub workspaces: BTreeMap<String, WorkspaceId>,
    /// Oldest first.
    pub runs: Vec<RunId>,
    /// Runs that wait for a slot.
    pub queue: VecDeque<RunId>,
    /// Runs that have a slot.
    pub running: BTreeSet<RunId>,
    pub sets: BTreeMap<(SetKind, String), Set>,
    /// Key-value tags, by project.
    pub project_tags: BTreeMap<String, BTreeMap<String, String>>,
    pub stacks: Vec<String>,
    /// By id.
    pub tasks: BTreeMap<String, Task>,
    pub lacks_global_tasks: bool,
}

impl World {
    pub(in crate::sim) fn new(options: Options, url: String) -> Self {
        let mut ids = Rng::seed_from_u64(options.seed);
        Self {
            gateway: Gateway::new(&options.token, Rng::from_rng(&mut ids)),
            outbox: Outbox::default(),
            task_requests: Vec::new(),
            organizations: BTreeMap::new(),
            workspaces: HashMap::new(),
            subscriptions: HashMap::new(),
            subscribed: HashMap::new(),
            versions: HashMap::new(),
            runs: BTreeMap::new(),
            run_order: Vec::new(),
            unfinished: 0,
            timers: Timers::default(),
            epoch: None,
            next_workspace_id: None,
            next_run_id: None,
            options,
            url,
            ids,
        }
    }

    /// By the server's own clock.
    pub(in crate::sim) fn now(&self) -> Timestamp {
        let now = self
            .epoch
            .map_or_else(Timestamp::now, |(time, at)| time + at.elapsed());
        now.checked_add(self.options.dialect.clock_skew)
            .unwrap_or(now)
    }

    pub fn run(&self, id: RunId) -> Result<&Run, Error> {
        self.runs.get(&id).ok_or(Error::NotFound)
    }

    /// Every run, oldest first.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.lookup(&self.run_order)
    }

    /// The runs of the workspace `organization/name`, oldest first.
    pub fn runs_in(&self, workspace: &str) -> impl DoubleEndedIterator<Item = &Run> + use<'_> {
        let workspace = self.workspace_at(workspace);
        self.lookup(workspace.map(|w| w.runs.as_slice()).unwrap_or_default())
    }

    /// How many runs are not final.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub fn version(&self, id: VersionId) -> Result<&Version, Error> {
        self.versions.get(&id).ok_or(Error::NotFound)
    }

    /// Every API request, in order of arrival.
    pub fn requests(&self) -> &[Request] {
        &self.gateway.log
    }

    /// Every webhook, lost ones and repeats included, in the order of the transitions.
    pub fn webhooks(&self) -> &[Delivery] {
        &self.outbox.log
    }

    /// How many webhooks are delayed, queued or waiting for their answer.
    pub fn webhooks_in_flight(&self) -> usize {
        self.outbox.in_flight
    }

    pub(in crate::sim) fn lookup<'a>(
        &'a self,
        ids: &'a [RunId],
    ) -> impl DoubleEndedIterator<Item = &'a Run> {
        ids.iter().filter_map(|id| self.runs.get(id))
    }

    /// The inverse of [`RunId::part`].
    pub(in crate::sim) fn owner(&self, prefix: &str, part: &str) -> Result<(&Run, usize), Error> {
        let part = id::decode(prefix, part)?;
        let (id, run) = self
            .runs
            .range(..RunId(part))
            .next_back()
            .ok_or(Error::NotFound)?;
        Ok((run, (part - id.0 - 1) as usize))
    }

    pub(in crate::sim) fn workspace(&self, id: WorkspaceId) -> Result<&Workspace, Error> {
        self.workspaces.get(&id).ok_or(Error::NotFound)
    }

    pub(in crate::sim) fn workspace_at(&self, path: &str) -> Result<&Workspace, Error> {
        let (organization, name) = path.split_once('/').ok_or(Error::NotFound)?;
        let id = self.organization(organization)?.workspaces.get(name);
        self.workspace(*id.ok_or(Error::NotFound)?)
    }

    pub(in crate::sim) fn organization(&self, name: &str) -> Result<&Organization, Error> {
        self.organizations.get(name).ok_or(Error::NotFound)
    }

    pub(in crate::sim) fn run_mut(&mut self, id: RunId) -> Result<&mut Run, Error> {
        self.runs.get_mut(&id).ok_or(Error::NotFound)
    }

    pub(in crate::sim) fn workspace_mut(
        &mut self,
        id: WorkspaceId,
    ) -> Result<&mut Workspace, Error> {
        self.workspaces.get_mut(&id).ok_or(Error::NotFound)
    }

    pub(in crate::sim) fn organization_entry(&mut self, name: &str) -> &mut Organization {
        self.organizations.entry(name.into()).or_default()
    }
}

//! The running simulator, as a test or the demo holds it.

use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;

use super::courier::{self, Courier, Post};
use super::model::{Attachment, Level, Lock, SetKind, Stage, Subscribable, Task};
use super::shared::Shared;
use super::{
    Action, Commit, Delivery, Error, Fault, Faults, InterceptId, Options, Request, Requests, Run,
    RunId, RunSpec, Scope, Status, Subscription, Token, Variable, Version, VersionId, Webhook,
    WorkspaceId, WorkspaceSpec, World, api,
};

/// Who locks workspaces by hand.
const OPERATOR: &str = "operator-1";

/// A simulated TFE, which stops when this is dropped.
///
/// Workspaces are named `organization/name`, and are created when first named. The waits have no
/// time limit of their own.
pub struct Sim {
    shared: Arc<Shared>,
    url: String,
    token: String,
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
    }
}

/// The server.
impl Sim {
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(options.listen)
            .await
            .with_context(|| format!("cannot listen on {}", options.listen))?;
        let post = courier::over_http().context("cannot build the webhook client")?;
        let url = format!("http://{}", listener.local_addr()?);
        let sim = Self::of(World::new(options, url), post);
        tokio::spawn(api::serve(listener, sim.shared.clone()));
        Ok(sim)
    }

    /// With no sockets, on tokio's clock, which now shows `time`. Requests go to the router.
    #[cfg(test)]
    pub(crate) fn in_process(
        options: Options,
        time: jiff::Timestamp,
        post: Post,
    ) -> (Self, axum::Router) {
        let mut world = World::new(options, "http://tfe.invalid".into());
        world.epoch = Some((time, tokio::time::Instant::now()));
        let sim = Self::of(world, post);
        let router = api::router(sim.shared.clone());
        (sim, router)
    }

    fn of(world: World, post: Post) -> Self {
        let (url, token) = (world.url.clone(), world.options.token.clone());
        let shared = Shared::new(world, Courier::new(post));
        shared.spawn(shared.clone().keep_time());
        Self { shared, url, token }
    }

    /// Such as `http://127.0.0.1:49152`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The token that may do everything.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Adds a token, or replaces the one with the same secret.
    pub fn add_token(&self, token: Token) {
        self.shared.update(|world| world.gateway.add_token(token));
    }

    /// From now on the token gets 401, as an expired one does.
    pub fn expire_token(&self, secret: &str) {
        self.shared
            .update(|world| world.gateway.remove_token(secret));
    }

    /// Changes the options from now on.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        self.shared.update(|world| {
            change(&mut world.options);
            world.wake_queued();
        });
    }

    pub fn set_webhook(&self, url: impl Into<String>, secret: impl Into<String>) {
        let (url, secret) = (url.into(), Some(secret.into()));
        self.configure(|options| options.webhook = Some(Webhook { url, secret }));
    }

    pub fn unset_webhook(&self) {
        self.configure(|options| options.webhook = None);
    }

    pub fn set_faults(&self, faults: Faults) {
        self.configure(|options| options.faults = faults);
    }

    pub fn set_outage(&self, outage: bool) {
        self.configure(|options| options.faults.outage = outage);
    }
}

/// Workspaces.
impl Sim {
    /// Adds a workspace that has a configuration and does not auto-apply.
    pub fn add_workspace(&self, organization: &str, name: &str) -> WorkspaceId {
        self.add_workspace_with(organization, name, WorkspaceSpec::default())
    }

    /// Leaves a workspace that already exists as it is.
    pub fn add_workspace_with(
        &self,
        organization: &str,
        name: &str,
        spec: WorkspaceSpec,
    ) -> WorkspaceId {
        let path = format!("{organization}/{name}");
        self.shared
            .update(|world| world.add_workspace(&path, spec).id)
    }

    /// Adds a workspace with an id that a stored database already knows.
    pub fn restore_workspace(&self, workspace: &str, id: WorkspaceId) {
        self.shared.update(|world| {
            world.next_workspace_id = Some(id);
            world.workspace_entry(workspace);
            world.next_workspace_id = None;
        });
    }

    /// TFE sends no webhook for this.
    pub fn rename_workspace(&self, workspace: &str, name: &str) -> Result<(), Error> {
        self.shared
            .update(|world| world.rename_workspace(workspace, name))
    }

    pub fn delete_workspace(&self, workspace: &str) -> Result<(), Error> {
        self.shared
            .update(|world| world.delete_workspace(workspace))
    }

    pub fn tag(&self, workspace: &str, tag: &str) {
        self.shared
            .update(|world| world.workspace_entry(workspace).tags.push(tag.into()));
    }

    /// Gives it a key-value tag.
    pub fn bind_tag(&self, workspace: &str, key: &str, value: &str) {
        self.shared.update(|world| {
            world
                .workspace_entry(workspace)
                .tag_bindings
                .insert(key.into(), value.into());
        });
    }

    pub fn bind_project_tag(&self, organization: &str, project: &str, key: &str, value: &str) {
        self.shared.update(|world| {
            let projects = &mut world.organization_entry(organization).project_tags;
            projects
                .entry(project.into())
                .or_default()
                .insert(key.into(), value.into());
        });
    }

    pub fn add_stack(&self, organization: &str, name: &str) {
        self.shared.update(|world| {
            world
                .organization_entry(organization)
                .stacks
                .push(name.into())
        });
    }

    /// Adds a global run task, with no test request.
    pub fn add_run_task(
        &self,
        organization: &str,
        name: &str,
        target: Webhook,
        enforcement_level: Level,
        stages: &[Stage],
    ) {
        let task = Task {
            name: name.into(),
            target,
            enabled: true,
            global: Some(Attachment {
                enforcement_level,
                stages: stages.iter().copied().collect(),
            }),
            attached: [].into(),
        };
        self.shared.update(|world| {
            let id = world.new_task_id();
            world
                .organization_entry(organization)
                .tasks
                .insert(id, task);
        });
    }

    /// As in the editions whose run tasks have to be attached to each workspace.
    pub fn deny_global_run_tasks(&self, organization: &str) {
        self.shared
            .update(|world| world.organization_entry(organization).lacks_global_tasks = true);
    }

    /// Sets the page of the repository that the workspace's commits are in.
    pub fn set_repository_url(&self, workspace: &str, url: &str) {
        self.shared
            .update(|world| world.workspace_entry(workspace).repository_url = url.into());
    }

    pub fn move_to_project(&self, workspace: &str, project: &str) {
        self.shared
            .update(|world| world.workspace_entry(workspace).project = project.into());
    }

    /// Adds a notification configuration, with no verification.
    pub fn subscribe(&self, workspace: &str, subscription: Subscription) {
        self.shared.update(|world| {
            let (owner, id) = (
                world.workspace_entry(workspace).id,
                world.new_subscription_id(),
            );
            world.save_subscription(id, Subscribable::Workspace(owner), subscription);
        });
    }

    /// The workspace's notification configurations, and then its project's.
    pub fn subscriptions(&self, workspace: &str) -> Vec<Subscription> {
        self.inspect(|world| {
            let all = world
                .workspace_at(workspace)
                .into_iter()
                .flat_map(|it| world.covering(it));
            all.map(|(_, it)| it.clone()).collect()
        })
    }

    /// Locks it by hand, as the user `operator-1`.
    pub fn lock(&self, workspace: &str) -> Result<(), Error> {
        self.shared.update(|world| {
            let id = world.workspace_entry(workspace).id;
            world.lock(id, OPERATOR)
        })
    }

    pub fn unlock(&self, workspace: &str) -> Result<(), Error> {
        self.shared.update(|world| {
            let id = world.workspace_at(workspace)?.id;
            world.unlock(id, &Lock::User(OPERATOR.into()))
        })
    }

    /// Queues a script for one run that the API will create.
    pub fn script_next(&self, workspace: &str, spec: RunSpec) {
        self.shared
            .update(|world| world.workspace_entry(workspace).next_specs.push_back(spec));
    }

    /// Sets the script for runs that the API creates when none is queued.
    pub fn script_default(&self, workspace: &str, spec: RunSpec) {
        self.shared
            .update(|world| world.workspace_entry(workspace).default_spec = spec);
    }
}

/// What a workspace is set up with, and what it produces.
impl Sim {
    /// Adds a usable configuration version, and starts no run.
    pub fn add_version(&self, workspace: &str, commit: Option<Commit>) -> VersionId {
        self.shared
            .update(|world| world.add_version(workspace, |version| version.commit = commit))
    }

    /// While `hold` is set, uploaded configurations stay `pending`.
    pub fn hold_uploads(&self, workspace: &str, hold: bool) {
        self.shared
            .update(|world| world.hold_uploads(workspace, hold));
    }

    /// While `hold` is set, the state is not `resources-processed` and its outputs answer 503.
    pub fn hold_outputs(&self, workspace: &str, hold: bool) {
        self.shared
            .update(|world| world.workspace_entry(workspace).outputs_held = hold);
    }

    /// Gives an output its Terraform type, such as `["set", "string"]`. Others have none, as on older servers.
    pub fn set_output_type(&self, workspace: &str, output: &str, of_type: serde_json::Value) {
        self.shared.update(|world| {
            let types = &mut world.workspace_entry(workspace).output_types;
            types.insert(output.to_owned(), of_type);
        });
    }

    /// Adds a variable to the workspace, or replaces the one with the same key.
    pub fn set_variable(&self, workspace: &str, variable: Variable) {
        self.shared.update(|world| {
            let variables = &mut world.workspace_entry(workspace).variables;
            variables.retain(|other| other.key != variable.key);
            variables.push(variable);
        });
    }

    /// Creates or changes a variable set, and attaches it to no workspace.
    pub fn add_variable_set(
        &self,
        organization: &str,
        name: &str,
        scope: Scope,
        variables: Vec<Variable>,
    ) {
        self.shared.update(|world| {
            let set = world.set_entry(organization, SetKind::Variables, name);
            (set.scope, set.variables) = (scope, variables);
        });
    }

    /// Creates or changes a policy set, and attaches it to no workspace.
    pub fn add_policy_set(&self, organization: &str, name: &str, scope: Scope) {
        self.shared
            .update(|world| world.set_entry(organization, SetKind::Policies, name).scope = scope);
    }

    /// Creates the set if need be.
    pub fn attach_variable_set(&self, workspace: &str, name: &str) {
        self.shared
            .update(|world| world.attach(workspace, SetKind::Variables, name));
    }

    /// Creates the set if need be.
    pub fn attach_policy_set(&self, workspace: &str, name: &str) {
        self.shared
            .update(|world| world.attach(workspace, SetKind::Policies, name));
    }
}

/// Runs. The decisions are made in TFE's own UI, by `reviewer-1`, and take effect at once.
impl Sim {
    /// Starts a run as a person or a commit would.
    pub fn start_run(&self, workspace: &str, spec: RunSpec) -> RunId {
        self.shared.update(|world| world.start_run(workspace, spec))
    }

    /// Adds a run that began at `began` and has ended, with no webhook. Add the oldest first, and before any live run.
    pub fn add_past_run(&self, workspace: &str, spec: RunSpec, began: jiff::Timestamp) -> RunId {
        self.shared
            .update(|world| world.add_past_run(workspace, spec, began))
    }

    /// Starts a run with an id that a stored database already knows.
    pub fn restore_run(&self, workspace: &str, id: RunId, spec: RunSpec) {
        self.shared.update(|world| {
            world.next_run_id = Some(id);
            world.start_run(workspace, spec);
        });
    }

    /// Lifts the run's current hold or, if it has not got there yet, its next one.
    pub fn release(&self, run: RunId) -> Result<(), Error> {
        self.shared.update(|world| world.release(run))
    }

    pub fn confirm(&self, run: RunId) -> Result<(), Error> {
        self.act(run, Action::Confirm)
    }

    pub fn discard(&self, run: RunId) -> Result<(), Error> {
        self.act(run, Action::Discard)
    }

    pub fn cancel(&self, run: RunId) -> Result<(), Error> {
        self.act(run, Action::Cancel)
    }

    /// Overrides whichever policy or task stage the run waits on.
    pub fn override_check(&self, run: RunId) -> Result<(), Error> {
        self.act(run, Action::Override)
    }

    pub fn act(&self, run: RunId, action: Action) -> Result<(), Error> {
        self.shared.update(|world| world.act_in_ui(run, action))
    }
}

/// Scripted API faults.
impl Sim {
    /// Gives `fault` to matching requests. Where several intercepts match, the oldest wins.
    pub fn intercept(&self, requests: Requests, fault: Fault) -> InterceptId {
        self.shared
            .update(|world| world.gateway.intercepts.add(requests, fault))
    }

    /// Waits until the intercept has caught a request; for a hold, until that request is parked.
    pub async fn until_caught(&self, intercept: InterceptId) {
        self.until(|world| world.gateway.intercepts.caught(intercept) > 0)
            .await;
    }

    /// Ends the intercept. Parked requests go on, even those whose client has gone.
    pub fn clear(&self, intercept: InterceptId) {
        self.shared
            .update(|world| world.gateway.intercepts.clear(intercept));
    }

    /// Ends the intercept. Parked requests get 502, with no further effect.
    pub fn abort(&self, intercept: InterceptId) {
        self.shared
            .update(|world| world.gateway.intercepts.abort(intercept));
    }
}

/// Looking and waiting. The closures run under the simulator's lock, so must not call the `Sim`.
impl Sim {
    pub fn inspect<T>(&self, look: impl FnOnce(&World) -> T) -> T {
        self.shared.read(look)
    }

    /// A copy of the run as it is now.
    pub fn run(&self, run: RunId) -> Result<Run, Error> {
        self.inspect(|world| world.run(run).cloned())
    }

    /// Oldest first.
    pub fn runs(&self) -> Vec<Run> {
        self.inspect(|world| world.runs().cloned().collect())
    }

    /// Oldest first.
    pub fn runs_in(&self, workspace: &str) -> Vec<Run> {
        self.inspect(|world| world.runs_in(workspace).cloned().collect())
    }

    /// The workspace's configuration versions, oldest first.
    pub fn versions_in(&self, workspace: &str) -> Vec<Version> {
        self.inspect(|world| world.versions_in(workspace).cloned().collect())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.inspect(|world| world.requests().to_vec())
    }

    /// How many requests so far match.
    pub fn count(&self, requests: &Requests) -> usize {
        self.inspect(|world| {
            world
                .requests()
                .iter()
                .filter(|r| requests.matches(r))
                .count()
        })
    }

    pub fn webhooks(&self) -> Vec<Delivery> {
        self.inspect(|world| world.webhooks().to_vec())
    }

    /// Checks `condition` now and after every change, until it holds.
    pub async fn until(&self, mut condition: impl FnMut(&World) -> bool) {
        self.find(|world| condition(world).then_some(())).await;
    }

    /// Like [`Sim::until`], and returns what `look` found.
    pub async fn find<T>(&self, look: impl FnMut(&World) -> Option<T>) -> T {
        self.shared.find(look).await
    }

    /// Waits until the run has, or has had, `status`. Fails if it ends without it.
    pub async fn until_status(&self, run: RunId, status: Status) -> Result<Run, Error> {
        let run = self
            .until_run(run, |run| run.reached(status) || run.is_final())
            .await?;
        if run.reached(status) {
            return Ok(run);
        }
        let (id, end) = (run.id, run.status());
        Err(Error::Conflict(format!(
            "{id} ended {end} without reaching {status}"
        )))
    }

    pub async fn until_final(&self, run: RunId) -> Result<Run, Error> {
        self.until_run(run, Run::is_final).await
    }

    /// Waits until no webhook is in flight.
    pub async fn until_delivered(&self) {
        self.until(|world| world.webhooks_in_flight() == 0).await;
    }

    /// Waits until every run is final and no webhook is in flight.
    pub async fn until_idle(&self) {
        self.until(|world| world.unfinished() == 0 && world.webhooks_in_flight() == 0)
            .await;
    }

    async fn until_run(&self, id: RunId, done: impl Fn(&Run) -> bool) -> Result<Run, Error> {
        self.find(|world| match world.run(id) {
            Ok(run) if !done(run) => None,
            found => Some(found.cloned()),
        })
        .await
    }
}

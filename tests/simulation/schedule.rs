//! What happens in one seed: people and programs use the service while everything around it fails.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::{BoxFuture, join_all};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use super::{
    chaos::{Chaos, Faults},
    cluster::{Cluster, Launch, request},
    governance::{self, Governance},
    rig::{Reply, SECRET},
    rollouts::Pause,
};
use crate::{
    api,
    config::Start,
    domain::{
        delivery::{Answer, AttemptResult, Filter, Policy},
        time::Clock,
    },
    services::delivery::{Context, Sink, Transport},
    sim::{self, Action, Check, Effect, Failure, RunSpec, Triggers},
};

const SECOND: Duration = Duration::from_secs(1);
const STEPS: usize = 18;
const WORKSPACES: usize = 4;
/// Longer than the service keeps a caller waiting for TFE.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Of a replica's clock.
pub const MAX_SKEW: SignedDuration = SignedDuration::from_millis(400);

/// Every operation guards it.
pub const PROTECTED: &str = "aws_db_instance.main";

const TOKENS: &str = r#"[
    { name = "root", token = "root-token", scopes = ["admin"], person = "lead" },
    { name = "root-phone", token = "root-phone-token", scopes = ["admin"], person = "lead" },
    { name = "root-2", token = "root-2-token", scopes = ["admin"], person = "second" },
    { name = "root-3", token = "root-3-token", scopes = ["admin"], person = "third" },
    { name = "root-author", token = "root-author-token", scopes = ["admin"], person = "author" },
    { name = "root-machine", token = "root-machine-token", scopes = ["admin"] },
    { name = "dev", token = "dev-token", scopes = ["read", "operate", "approve", "override"], workspaces = ["acme/dev-*"] },
    { name = "operator", token = "operator-token", scopes = ["read", "operate"] },
]"#;

const SETTINGS: &[(&str, &str)] = &[
    ("TOKENS", TOKENS),
    ("PEOPLE", governance::PEOPLE),
    ("TFE__WEBHOOK_SECRETS", SECRET),
    ("TFE__TOKEN", "sim-token"),
    ("TFE__TIMEOUT", "4s"),
    ("RECONCILE__STALE_AFTER", "6s"),
    ("RECONCILE__MAX_INTERVAL", "10s"),
    ("RECONCILE__WAITING_STALE_AFTER", "6s"),
    ("RECONCILE__WATCH_INTERVAL", "2s"),
    ("RECONCILE__NAMES_INTERVAL", "30s"),
    ("OPERATIONS__SETTLE_TIME", "8s"),
    ("REPORTS__WORKSPACES", "acme/*"),
    ("REPORTS__TIMEOUT", "8s"),
];

/// What the clients were told, and what only the schedule knows.
#[derive(Default)]
pub struct History {
    pub requests: Vec<ActionRequest>,
    /// The ids that were answered, each with the `message` that it was asked for with.
    pub operations: Vec<(api::OperationId, String)>,
    pub rollouts: Vec<api::RolloutId>,
    pub pauses: Vec<Pause>,
    /// Every name that a workspace has had, oldest first.
    pub names: Vec<(sim::WorkspaceId, String, Timestamp)>,
    /// By a consumer that follows the cursor.
    pub consumed: Vec<api::Event>,
    /// To the sink, repeats included.
    pub delivered: Vec<api::Event>,
    pub governance: Governance,
}

pub struct ActionRequest {
    pub run: sim::RunId,
    pub token: &'static str,
    pub action: Action,
    /// No two requests have the same.
    pub comment: String,
    pub sent_at: Timestamp,
    pub answered_at: Timestamp,
    pub status: Option<u16>,
    /// The answer said that it had no effect.
    pub is_refused: bool,
    /// The answer said that more approvals are needed.
    pub is_only_an_approval: bool,
}

pub struct Schedule {
    pub cluster: Arc<Cluster>,
    pub has_sweep: bool,
    pub has_policy: bool,
    has_rules: bool,
    pub chaos: Arc<Chaos>,
    replicas: usize,
    workspaces: Vec<sim::WorkspaceId>,
    history: Arc<Mutex<History>>,
}

impl Schedule {
    pub async fn new(seed: u64) -> Arc<Self> {
        let chaos = Chaos::new(seed);
        let mut options = sim::Options {
            seed,
            speed: 10.0,
            ..sim::Options::default()
        };
        options.dialect.triggers =
            chaos.one_of([Triggers::Classic, Triggers::Fine, Triggers::Both]);
        options.dialect.no_action_comments = chaos.chance(0.2);
        options.dialect.console_logs = chaos.chance(0.3);
        let cluster = Cluster::new(
            chaos.clone(),
            options,
            "2026-01-05T09:00:00Z".parse().unwrap(),
        );
        let mut history = History::default();
        for number in 0..WORKSPACES {
            let name = format!("{}-{number}", if number % 2 == 0 { "dev" } else { "prod" });
            history.names.push((
                cluster.sim.add_workspace("acme", &name),
                name,
                cluster.clock.now(),
            ));
        }
        let schedule = Arc::new(Self {
            cluster,
            has_sweep: chaos.chance(0.5),
            has_policy: chaos.chance(0.5),
            has_rules: chaos.chance(0.5),
            replicas: chaos.one_of([2, 3]),
            chaos,
            workspaces: history.names.iter().map(|it| it.0).collect(),
            history: Arc::new(Mutex::new(history)),
        });
        for number in 0..schedule.replicas {
            schedule.start_replica(number).await;
        }
        schedule
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// Returns when the faults have stopped, and every client has its answer or has given up.
    pub async fn play(self: &Arc<Self>) {
        self.break_things();
        let mut steps = JoinSet::new();
        for number in 0..STEPS {
            sleep(self.chaos.up_to(2 * SECOND)).await;
            steps.spawn(self.clone().step(number));
            let consumer = self.clone();
            steps.spawn(async move { _ = consumer.consume().await });
        }
        sleep(5 * SECOND).await;
        self.chaos.set(Faults::default());
        self.cluster.sim.set_faults(sim::Faults::default());
        steps.join_all().await;
    }

    /// Each seed has a mix of its own, since one kind of fault can hide what another would show.
    fn break_things(&self) {
        let rate = |high: f64| self.chaos.one_of([0.0, high / 4.0, high]);
        self.cluster.sim.set_faults(sim::Faults {
            lose: rate(0.6),
            repeat: rate(0.4),
            reorder: rate(0.6),
            reorder_window: 6 * SECOND,
            error_before: rate(0.15),
            error_after: rate(0.25),
            ..sim::Faults::default()
        });
        self.chaos.set(Faults {
            latency: Duration::from_millis(self.chaos.one_of([2, 10, 60])),
            database_fails: rate(0.04),
            commit_unanswered: rate(0.04),
            connection_refused: rate(0.1),
            call_stalls: rate(0.08),
            freezes_before_write: rate(0.2),
            sink_fails: rate(0.4),
        });
    }

    async fn step(self: Arc<Self>, number: usize) {
        let replica = self.chaos.number() as usize % self.replicas;
        match self.chaos.number() % 23 {
            0..=2 => self.start_run_in_tfe(),
            3..=6 => self.start_operation(number).await,
            7..=12 => self.race_decisions(number).await,
            13 if self.chaos.chance(0.3) => self.cancel_or_resume_rollout().await,
            13 => self.cancel_operation().await,
            14 => self.start_rollout(number).await,
            15..=16 => self.rename(number),
            17..=18 => {
                let duration = self.chaos.up_to(20 * SECOND);
                tracing::info!(replica, ?duration, "SCHEDULE: pause");
                self.cluster.pause(replica, duration);
            }
            19 if self.chaos.chance(0.5) => self.freeze(number).await,
            19..=21 => self.gather_approvals(number).await,
            _ if self.cluster.kill(replica) => {
                tracing::info!(replica, "SCHEDULE: kill");
                sleep(self.chaos.up_to(12 * SECOND)).await;
                self.start_replica(replica).await;
            }
            _ => {}
        }
    }

    async fn start_replica(&self, number: usize) {
        let sweep = (
            "RECONCILE__SWEEP_INTERVAL",
            if self.has_sweep { "25s" } else { "off" },
        );
        let early = ("RECONCILE__NOTICE_WITHIN", self.chaos.one_of(["4s", "off"]));
        let policies = (
            "POLICIES",
            if self.has_policy {
                governance::POLICIES
            } else {
                ""
            },
        );
        let rules = (
            "RULES",
            if self.has_rules {
                super::rules::RULES
            } else {
                ""
            },
        );
        let launch = || Launch {
            settings: Vec::from_iter(
                SETTINGS
                    .iter()
                    .chain([&sweep, &early, &policies, &rules])
                    .map(|it| (it.0.into(), it.1.into())),
            ),
            is_shared: true,
            clock_skew: MAX_SKEW * self.chaos.one_of([-1, 0, 1]),
            sinks: vec![self.sink()],
        };
        while self.cluster.start(number, launch()).await.is_err() {}
    }

    pub fn any_workspace(&self) -> (sim::WorkspaceId, String) {
        let (id, history) = (self.chaos.pick(&self.workspaces).unwrap(), self.history());
        let (_, name, _) = history.names.iter().rfind(|it| it.0 == id).unwrap();
        (id, format!("acme/{name}"))
    }

    pub fn any_token(&self) -> &'static str {
        self.chaos.one_of([
            "root-token",
            "root-token",
            "dev-token",
            "dev-token",
            "operator-token",
        ])
    }

    fn any_script(&self) -> RunSpec {
        RunSpec {
            policy_check: self
                .chaos
                .one_of([None, None, Some(Check::Pass), Some(Check::SoftFail)]),
            failure: self
                .chaos
                .chance(0.15)
                .then(|| self.chaos.one_of([Failure::Plan, Failure::Apply])),
            ..RunSpec::default()
        }
        .changing([(
            self.chaos
                .one_of([PROTECTED, "aws_instance.web", "aws_instance.web"]),
            Effect::Update,
        )])
    }

    pub fn start_run_in_tfe(&self) {
        let (auto_apply, destroy) = (Some(self.chaos.chance(0.3)), self.chaos.chance(0.2));
        let spec = RunSpec {
            auto_apply,
            destroy,
            ..self.any_script()
        };
        self.cluster.sim.start_run(&self.any_workspace().1, spec);
    }

    /// Moves a workspace into, or out of, the reach of the token `dev`.
    fn rename(&self, number: usize) {
        let (id, old) = self.any_workspace();
        let new = format!(
            "{}-r{number}",
            if old.contains("dev") { "prod" } else { "dev" }
        );
        tracing::info!(old, new, "SCHEDULE: rename");
        self.cluster.sim.rename_workspace(&old, &new).unwrap();
        self.history()
            .names
            .push((id, new, self.cluster.clock.now()));
    }

    async fn start_operation(&self, number: usize) {
        let (workspace, token, key) = (
            self.any_workspace().1,
            self.any_token(),
            format!("step-{number}"),
        );
        self.cluster.sim.script_next(&workspace, self.any_script());
        // Nobody joins an operation of `dev`, so that its confirmation rests on that token's rights alone.
        let revision = (token == "root-token" && self.chaos.chance(0.4))
            .then(|| self.chaos.one_of(["r1", "r2"]));
        let (kind, confirm) = self.chaos.one_of([
            ("apply", "auto"),
            ("apply", "auto"),
            ("apply", "manual"),
            ("destroy", "auto"),
        ]);
        let body = json!({"workspace": workspace, "kind": kind, "confirm": confirm, "revision": revision, "message": key, "guards": {"protect": [PROTECTED]}});
        if let Some(operation) = self
            .post_until_answered::<api::Operation>(token, "/v1/operations", body, &key)
            .await
        {
            self.history().operations.push((operation.id, key));
        }
    }

    async fn cancel_operation(&self) {
        let Some((id, _)) = self.chaos.pick(&self.history().operations) else {
            return;
        };
        let cancel = request(
            "root-token",
            &format!("/v1/operations/{id}/cancel"),
            Some(json!({})),
        );
        self.cluster.send(cancel, CLIENT_TIMEOUT).await;
    }

    /// Up to three people decide on one run at about the same time, some of them in TFE itself.
    async fn race_decisions(&self, number: usize) {
        let mut runs = self.cluster.sim.runs();
        let waits = |run: &sim::Run| run.is_confirmable() || run.is_overridable();
        let some_wait = runs.iter().any(waits) && self.chaos.chance(0.8);
        runs.retain(|run| {
            if some_wait {
                waits(run)
            } else {
                !run.is_final()
            }
        });
        let Some(run) = self.chaos.pick(&runs) else {
            return self.start_run_in_tfe();
        };
        let approval = match run.is_overridable() {
            true => (Action::Override, "override"),
            false => (Action::Confirm, "confirm"),
        };
        let decide = async |person: u64| {
            sleep(self.chaos.up_to(SECOND / 4)).await;
            let (action, verb) = self.chaos.one_of([
                approval,
                approval,
                approval,
                (Action::Discard, "discard"),
                (Action::Cancel, "cancel"),
            ]);
            if self.chaos.chance(0.2) {
                return drop(self.cluster.sim.act(run.id, action));
            }
            let comment = format!("request-{number}-{person}.");
            self.decide(self.any_token(), run.id, (action, verb), comment)
                .await;
        };
        join_all((0..=self.chaos.number() % 3).map(decide)).await;
    }

    pub async fn decide(
        &self,
        token: &'static str,
        run: sim::RunId,
        (action, verb): (Action, &str),
        comment: String,
    ) {
        let (path, sent_at) = (format!("/v1/runs/{run}/{verb}"), self.cluster.clock.now());
        let ask = request(token, &path, Some(json!({"comment": comment})));
        let reply = self.cluster.send(ask, CLIENT_TIMEOUT).await;
        let is_refusal =
            |it: &Reply| (400..500).contains(&it.status) || it.text.contains("nothing was done");
        let decision = reply
            .as_ref()
            .and_then(|it| serde_json::from_str::<api::Decision>(&it.text).ok());
        self.history().requests.push(ActionRequest {
            run,
            token,
            action,
            comment,
            sent_at,
            answered_at: self.cluster.clock.now(),
            is_refused: reply.as_ref().is_some_and(is_refusal),
            is_only_an_approval: decision.is_some_and(|it| it.is_only_an_approval()),
            status: reply.map(|it| it.status),
        });
    }

    /// As the commands do: with the same key, until the answer is clear. `None` for a refusal.
    pub async fn post_until_answered<T: DeserializeOwned>(
        &self,
        token: &str,
        path: &str,
        body: Value,
        key: &str,
    ) -> Option<T> {
        loop {
            let mut post = request(token, path, Some(body.clone()));
            post.headers_mut()
                .insert("idempotency-key", key.parse().unwrap());
            match self.cluster.send(post, CLIENT_TIMEOUT).await {
                Some(Reply {
                    status: 200 | 201,
                    text,
                    ..
                }) => return Some(serde_json::from_str(&text).unwrap()),
                Some(Reply { status: ..500, .. }) => return None,
                _ => sleep(SECOND).await,
            }
        }
    }

    /// `None` unless the answer is 200.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let reply = self
            .cluster
            .send(request("root-token", path, None), CLIENT_TIMEOUT)
            .await?;
        (reply.status == 200).then(|| serde_json::from_str(&reply.text).unwrap())
    }

    /// Takes one page after its cursor, from any replica. Returns whether it is now up to date.
    pub async fn consume(&self) -> Option<bool> {
        let cursor = || {
            self.history()
                .consumed
                .last()
                .map(|it| it.sequence)
                .unwrap_or_default()
        };
        let after = cursor();
        let page: api::EventPage = self
            .get(&format!("/v1/events?limit=20&after={after}"))
            .await?;
        // An earlier read that was slow has got there first.
        (cursor() == after).then(|| self.history().consumed.extend(page.events))?;
        Some(!page.more)
    }

    fn sink(&self) -> Sink {
        Sink {
            name: "recorder".parse().unwrap(),
            kind: "simulated",
            target: String::new(),
            filters: vec![Filter::default()],
            start: Start::Now,
            policy: Policy {
                retry: vec![SECOND; 1000],
                concurrency: 4,
                limits: &[],
            },
            transport: Box::new(Recorder(self.chaos.clone(), self.history.clone())),
        }
    }
}

struct Recorder(Arc<Chaos>, Arc<Mutex<History>>);

impl Transport for Recorder {
    fn send<'a>(&'a self, _: &'a Context, event: &'a api::Event) -> BoxFuture<'a, Answer> {
        let Self(chaos, history) = self;
        Box::pin(async move {
            if chaos.chance(chaos.faults().sink_fails) {
                return AttemptResult::Rejected.saying("500");
            }
            history.lock().unwrap().delivered.push(event.clone());
            chaos.latency().await;
            AttemptResult::Delivered.saying("200")
        })
    }

    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

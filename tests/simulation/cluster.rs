//! Replicas on one database, behind a load balancer, and the TFE that they follow.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    http::Request,
};
use jiff::{SignedDuration, Timestamp};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::{
    chaos::{Chaos, Process},
    network::Network,
    rig::{Reply, SECRET},
};
use crate::{
    app::{outside, reload, wiring::Replica},
    config::Settings,
    domain::time::Clock,
    http::{self, App},
    runtime::{self, Random, Runtime},
    services::delivery::Sink,
    sim::{Options, Outcome, Sim},
    store::simulated::Database,
};

/// How long TFE waits for the answer to a webhook.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// Built once, since writing the API description takes longer than a seed does.
static ROUTES: LazyLock<Router<App>> = LazyLock::new(http::whole);

/// Tokio's clock, which jumps ahead whenever every task is waiting.
#[derive(Clone, Copy)]
pub struct VirtualClock(Timestamp, Instant);

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        self.0 + self.1.elapsed()
    }
}

pub struct Cluster {
    pub sim: Arc<Sim>,
    pub chaos: Arc<Chaos>,
    pub clock: VirtualClock,
    pub calls_in_flight: TaskTracker,
    /// Those that were not in the database at the moment of their 200. A later read of TFE would hide that.
    pub lost_webhooks: Mutex<Vec<String>>,
    tfe: Router,
    database: Database,
    /// Those that are running or paused, by number.
    nodes: Mutex<BTreeMap<usize, Node>>,
}

struct Node {
    process: Arc<Process>,
    replica: Replica,
    router: Router,
}

/// How to start a replica.
#[derive(Default)]
pub struct Launch {
    /// Variables, without their `RUNBELL_`.
    pub settings: Vec<(String, String)>,
    pub is_shared: bool,
    pub clock_skew: SignedDuration,
    pub sinks: Vec<Sink>,
}

impl Cluster {
    pub fn new(chaos: Arc<Chaos>, options: Options, time: Timestamp) -> Arc<Self> {
        Arc::new_cyclic(|cluster: &Weak<Self>| {
            let cluster = cluster.clone();
            let post = move |webhook| {
                let cluster = cluster.upgrade();
                Box::pin(async move {
                    let status = async { cluster?.post_webhook(webhook).await }.await;
                    status.map_or(Outcome::Failed("no answer".into()), Outcome::Answered)
                }) as _
            };
            let (sim, tfe) = Sim::in_process(options, time, Box::new(post));
            sim.set_webhook("/hooks/tfe", SECRET);
            Self {
                sim: Arc::new(sim),
                chaos,
                clock: VirtualClock(time, Instant::now()),
                calls_in_flight: TaskTracker::new(),
                lost_webhooks: Mutex::default(),
                tfe,
                database: Database::new(),
                nodes: Mutex::default(),
            }
        })
    }

    /// It can fail as a real start does, if the database does.
    pub async fn start(&self, number: usize, launch: Launch) -> runtime::Result<()> {
        let address = [("TFE__ADDRESS".to_owned(), self.sim.url().to_owned())];
        let variables = address.into_iter().chain(launch.settings);
        let variables = variables.map(|(key, value)| (format!("RUNBELL_{key}"), value));
        let mut settings = Settings::load(None, &variables.collect()).unwrap();

        let process = Process::new(self.chaos.clone());
        let clock = Arc::new(VirtualClock(self.clock.0 + launch.clock_skew, self.clock.1));
        let network = Network {
            tfe: self.tfe.clone(),
            process: process.clone(),
            timeout: settings.tfe.timeout,
            in_flight: self.calls_in_flight.clone(),
        };
        let tfe = outside::tfe_client_on(Box::new(network), clock.clone(), &settings);
        let mut reloadable = reload::prepare(&mut settings).unwrap();
        reloadable.sinks.extend(launch.sinks);
        let store = self
            .database
            .open(process.clone(), launch.is_shared)
            .await?;
        let random = Random(StdRng::seed_from_u64(self.chaos.number()).into());
        let runtime = Runtime::new(clock, random, store, tfe, settings.rules.clone());
        let replica = Replica::start(runtime, &settings, reloadable).await?;
        let router = http::finish(ROUTES.clone(), replica.app.clone());
        self.nodes.lock().unwrap().insert(
            number,
            Node {
                process,
                replica,
                router,
            },
        );
        Ok(())
    }

    /// False if it was not running.
    pub fn kill(&self, number: usize) -> bool {
        let node = self.nodes.lock().unwrap().remove(&number);
        node.map(|it| it.process.killed.cancel()).is_some()
    }

    pub fn pause(&self, number: usize, duration: Duration) {
        if let Some(node) = self.nodes.lock().unwrap().get(&number) {
            node.process.pause(duration);
        }
    }

    pub fn cut_off_from_tfe(&self, number: usize) {
        let process = &self.nodes.lock().unwrap()[&number].process;
        process.is_cut_off_from_tfe.store(true, Relaxed);
    }

    async fn post_webhook(&self, webhook: Request<String>) -> Option<u16> {
        let body: Value = serde_json::from_str(webhook.body()).unwrap();
        let answer = self.send(webhook, WEBHOOK_TIMEOUT).await?.status;
        if let (200, Some(run), true) = (answer, body["run_id"].as_str(), body["stage"].is_null()) {
            let status = &body["notifications"][0]["run_status"];
            if !self
                .database
                .stored_run(run)
                .await
                .contains(&format!(r#""status":{status}"#))
            {
                self.lost_webhooks
                    .lock()
                    .unwrap()
                    .push(format!("{status} of {run}"));
            }
        }
        Some(answer)
    }

    /// To any replica that is not dead. `None` if no answer comes, though the request may have had its effect.
    pub async fn send(&self, request: Request<String>, time_limit: Duration) -> Option<Reply> {
        let (process, app, router) = {
            let nodes = self.nodes.lock().unwrap();
            let node = self.chaos.pick(&Vec::from_iter(nodes.values()))?;
            (
                node.process.clone(),
                node.replica.app.clone(),
                node.router.clone(),
            )
        };
        let exchange = async {
            self.chaos.latency().await;
            process.until_running().await;
            let (head, body) = http::call(&app, &router, request.map(Body::from))
                .await
                .into_parts();
            let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into());
            process.until_running().await;
            Reply::new(head.status.as_u16(), head.headers, text.unwrap())
        };
        let exchange = process.killed.run_until_cancelled(exchange);
        timeout(time_limit, exchange).await.ok().flatten()
    }
}

/// A `GET`, or with a body a `POST`.
pub fn request(token: &str, path: &str, body: Option<Value>) -> Request<String> {
    let method = if body.is_some() { "POST" } else { "GET" };
    let request = Request::builder().method(method).uri(path);
    let request = request.header("authorization", format!("Bearer {token}"));
    request
        .body(body.map(|it| it.to_string()).unwrap_or_default())
        .unwrap()
}

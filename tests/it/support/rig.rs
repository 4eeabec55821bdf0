//! A service and the simulated TFE that it follows.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use reqwest::{Client, RequestBuilder, header::HeaderMap};
use runbell::sim::{Options, RateLimits, Requests, Sim};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Finished, Hook, Process, eventually, in_time, sign};

pub const SECRET: &str = "example-token";
pub const ADMIN: &str = "admin-token";

/// Deadlines that pass at once.
pub const QUICK: &[(&str, &str)] = &[
    ("RECONCILE__STALE_AFTER", "200ms"),
    ("RECONCILE__MAX_INTERVAL", "400ms"),
    ("RECONCILE__WAITING_STALE_AFTER", "300ms"),
    ("RECONCILE__STUCK_AFTER", "1h"),
];

const TOKENS: &str = r#"[
    { name = "root", token = "admin-token", scopes = ["admin"] },
    { name = "reader", token = "reader-token", scopes = ["read"] },
    { name = "prod-reader", token = "prod-token", scopes = ["read"], workspaces = ["acme/prod-*"] },
    { name = "blind", token = "blind-token", scopes = ["operate"] },
    { name = "operator", token = "operator-token", scopes = ["read", "operate"] },
    { name = "uploader", token = "uploader-token", scopes = ["read", "operate", "configure"] },
    { name = "approver", token = "approver-token", scopes = ["read", "operate", "approve"] },
    { name = "prod-admin", token = "prod-admin-token", scopes = ["admin"], workspaces = ["acme/prod-*"] },
]"#;

pub struct Rig {
    pub sim: Arc<Sim>,
    pub url: String,
    pub home: TempDir,
    pub http: Client,
    /// The service's hard limit on file descriptors.
    pub max_files: Option<u32>,
    /// Without the `RUNBELL_`.
    settings: BTreeMap<String, String>,
    service: Option<Process>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Reply {
    /// Checks that it is this problem, and that its detail has these words.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, words: &str) {
        let detail = self.json["detail"].as_str().unwrap_or_default();
        assert!(
            self.status == status && detail.contains(words),
            "{} {}",
            self.status,
            self.text
        );
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |it| it.to_str().unwrap())
    }

    pub async fn to(request: RequestBuilder) -> Self {
        let response = in_time("an answer", request.send()).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        }
    }
}

/// The service's life.
impl Rig {
    /// Another service with the same settings and the same TFE, on an address of its own.
    pub fn replica(&self) -> Self {
        let mut replica = Self {
            sim: self.sim.clone(),
            url: String::new(),
            home: TempDir::new().unwrap(),
            http: self.http.clone(),
            max_files: self.max_files,
            settings: self.settings.clone(),
            service: None,
        };
        replica.set(&[("LISTEN", "127.0.0.1:0")]);
        replica
    }

    /// Does not start the service. Its budgets are wide open, and TFE has no rate limits.
    pub async fn prepare(settings: &[(&str, &str)]) -> Self {
        let options = Options {
            rate_limits: RateLimits::NONE,
            ..Options::default()
        };
        let sim = Sim::start(options).await.unwrap();
        let (address, token) = (sim.url().to_owned(), sim.token().to_owned());
        let mut rig = Self {
            sim: Arc::new(sim),
            url: String::new(),
            home: TempDir::new().unwrap(),
            http: Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .pool_max_idle_per_host(0)
                .build()
                .unwrap(),
            max_files: None,
            settings: BTreeMap::new(),
            service: None,
        };
        rig.set(&[
            ("LISTEN", "127.0.0.1:0"),
            ("LOG__FORMAT", "json"),
            ("TOKENS", TOKENS),
            ("TFE__ADDRESS", &address),
            ("TFE__TOKEN", &token),
            ("TFE__WEBHOOK_SECRETS", SECRET),
            ("TFE__REQUESTS_PER_SECOND", "1000"),
            ("TFE__RUN_LISTS_PER_MINUTE", "10000"),
        ]);
        rig.set(settings);
        rig
    }

    pub async fn start(settings: &[(&str, &str)]) -> Self {
        let mut rig = Self::prepare(settings).await;
        rig.serve().await;
        rig
    }

    /// For the next start. An empty value unsets.
    pub fn set(&mut self, settings: &[(&str, &str)]) {
        self.settings.extend(
            settings
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string())),
        );
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        let value = self.settings.get(key).map(String::as_str);
        value.filter(|it| !it.is_empty())
    }

    pub fn spawn_service(&self, args: &[&str]) -> Process {
        self.spawn_with_settings(&[&["serve"], args].concat())
    }

    /// A command that reads the service's settings.
    pub async fn administer(&self, args: &[&str]) -> Finished {
        self.spawn_with_settings(args).finish().await
    }

    pub fn spawn_with_settings(&self, args: &[&str]) -> Process {
        let variables = self
            .settings
            .iter()
            .map(|(key, value)| (format!("RUNBELL_{key}"), value.clone()));
        let (home, variables) = (self.home.path(), Vec::from_iter(variables));
        match self.max_files {
            Some(max) => Process::with_max_files(max, home, args, &variables),
            None => Process::start(home, args, &variables),
        }
    }

    /// Starts the service, on the address that it had before if it ran before.
    pub async fn serve(&mut self) {
        self.listen().await;
        self.sim
            .set_webhook(format!("{}/hooks/tfe", self.url), SECRET);
    }

    /// The same, without telling TFE.
    pub async fn listen(&mut self) {
        let service = self.spawn_service(&[]);
        let line: Value = serde_json::from_str(&service.until_logged("listening").await).unwrap();
        let address = line["address"].as_str().unwrap();
        self.set(&[("LISTEN", address)]);
        self.url = format!("http://{address}");
        self.service = Some(service);
    }

    /// So many replicas on one database, started at once. TFE posts to the first.
    pub async fn replicas(count: usize, settings: &[(&str, &str)]) -> Vec<Self> {
        let mut all = vec![Self::prepare(settings).await];
        all.extend(Vec::from_iter((1..count).map(|_| all[0].replica())));
        futures_util::future::join_all(all.iter_mut().map(Self::listen)).await;
        all[0]
            .sim
            .set_webhook(format!("{}/hooks/tfe", all[0].url), SECRET);
        all
    }

    pub fn service(&self) -> &Process {
        self.service.as_ref().unwrap()
    }

    pub async fn stop(&mut self, signal: Signal) -> Finished {
        self.service().signal(signal);
        self.service.take().unwrap().finish().await
    }

    /// Replaces `runbell.toml`, and waits for the reload to end with `result`.
    pub async fn reload(&self, text: &str, result: &str) {
        let series = format!(r#"reloads_total{{result="{result}"}}"#);
        let before = self.metric(&series).await;
        self.write_settings(text);
        self.service().signal(Signal::HUP);
        eventually("the reload", async || self.metric(&series).await > before).await;
    }

    pub fn write_settings(&self, text: &str) {
        std::fs::write(self.home.path().join("runbell.toml"), text).unwrap();
    }

    /// Starts a service that takes the `keys` from this file, so that a reload can change them.
    pub async fn with_file(text: &str, keys: &[&str]) -> Self {
        let mut rig = Self::prepare(&Vec::from_iter(keys.iter().map(|key| (*key, "")))).await;
        rig.set(&[("CONFIG", "runbell.toml")]);
        rig.write_settings(text);
        rig.serve().await;
        rig
    }

    pub async fn kill(&mut self) {
        self.stop(Signal::KILL).await;
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.serve().await;
    }
}

/// Talking to it.
impl Rig {
    pub fn request(&self, token: &str, path: &str) -> RequestBuilder {
        self.http
            .get(format!("{}{path}", self.url))
            .bearer_auth(token)
    }

    pub async fn get_as(&self, token: &str, path: &str) -> Reply {
        Reply::to(self.request(token, path)).await
    }

    pub async fn get(&self, path: &str) -> Value {
        let reply = self.get_as(ADMIN, path).await;
        assert_eq!(reply.status, 200, "{path}: {}", reply.text);
        reply.json
    }

    pub fn posting(&self, token: &str, path: &str, body: &Value) -> RequestBuilder {
        self.http
            .post(format!("{}{path}", self.url))
            .bearer_auth(token)
            .json(body)
    }

    pub async fn post_as(&self, token: &str, path: &str, body: Value) -> Reply {
        Reply::to(self.posting(token, path, &body)).await
    }

    pub fn webhook(&self, signature: Option<&str>, body: &[u8]) -> RequestBuilder {
        let request = self
            .http
            .post(format!("{}/hooks/tfe", self.url))
            .body(body.to_vec());
        match signature {
            Some(signature) => request.header("X-TFE-Notification-Signature", signature),
            None => request,
        }
    }

    pub async fn post_signed(&self, body: &[u8]) -> Reply {
        Reply::to(self.webhook(Some(&sign(SECRET, body)), body)).await
    }

    pub async fn deliver(&self, hook: Hook) {
        let reply = self.post_signed(&hook.bytes()).await;
        assert_eq!(
            (reply.status, &reply.json["outcome"]),
            (200, &"accepted".into())
        );
    }

    /// What a command needs to find the service.
    pub fn client_variables(&self) -> Vec<(String, String)> {
        let variables = [("RUNBELL_URL", self.url.as_str()), ("RUNBELL_TOKEN", ADMIN)];
        variables
            .map(|(key, value)| (key.into(), value.into()))
            .into()
    }

    pub fn spawn_command(&self, args: &[&str]) -> Process {
        Process::start(self.home.path(), args, &self.client_variables())
    }

    pub async fn command(&self, args: &[&str]) -> Finished {
        self.spawn_command(args).finish().await
    }
}

/// What it knows.
impl Rig {
    pub async fn run(&self, id: impl Display) -> Value {
        self.get(&format!("/v1/runs/{id}")).await
    }

    /// Waits until a field of the run has a value, without telling the service that we wait.
    pub async fn until_run(&self, id: impl Display, field: &str, value: impl Into<Value>) -> Value {
        let (path, value) = (format!("/v1/runs/{id}"), value.into());
        let what = format!("{id} to have {field} = {value}");
        eventually(&what, async || {
            self.get_as(ADMIN, &path).await.json[field] == value
        })
        .await;
        self.run(id).await
    }

    pub async fn until_phase(&self, id: impl Display, phase: &str) -> Value {
        self.until_run(id, "phase", phase).await
    }

    /// Every matching run, newest first.
    pub async fn runs(&self, filter: &str) -> Vec<Value> {
        let (mut runs, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self
                .get(&format!("/v1/runs?limit=400&cursor={cursor}&{filter}"))
                .await;
            runs.extend(page["runs"].as_array().unwrap().clone());
            match page["next"].as_str() {
                Some(next) => cursor = next.to_owned(),
                None => return runs,
            }
        }
    }

    pub async fn events(&self) -> Vec<Value> {
        let (mut events, mut after) = (Vec::new(), String::new());
        loop {
            let page = self
                .get(&format!("/v1/events?limit=1000&after={after}"))
                .await;
            after = page["next"].as_str().unwrap().to_owned();
            match page["events"].as_array().unwrap() {
                none if none.is_empty() => return events,
                more => events.extend(more.clone()),
            }
        }
    }

    /// The last word of each event's type.
    pub async fn events_of(&self, subject: impl Display) -> Vec<String> {
        let events = self
            .events()
            .await
            .into_iter()
            .filter(|it| it["subject"] == subject.to_string());
        events
            .map(|it| {
                it["type"]
                    .as_str()
                    .unwrap()
                    .rsplit('.')
                    .next()
                    .unwrap()
                    .to_owned()
            })
            .collect()
    }

    /// A series such as `webhooks_total{outcome="accepted"}`; 0 if it is absent.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get_as("", "/metrics").await.text;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("runbell_{series} ")));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    /// Waits until so many long polls and streams are open.
    pub async fn until_waiting(&self, count: usize) {
        eventually("waiting clients", async || {
            self.metric("waiting_clients").await >= count as f64
        })
        .await;
    }

    /// Without service discovery, which is no call to the API.
    pub fn api_calls(&self) -> Vec<runbell::sim::Request> {
        Vec::from_iter(
            self.sim
                .requests()
                .into_iter()
                .filter(|it| it.path.starts_with("/api/v2/")),
        )
    }

    pub fn reads_of(&self, run: impl Display) -> usize {
        self.sim.count(&Requests::get(format!("/runs/{run}$")))
    }

    pub async fn until_reads(&self, run: impl Display, count: usize) {
        eventually("reads", async || self.reads_of(&run) >= count).await;
    }
}

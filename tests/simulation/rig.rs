//! One service on the virtual clock, with the same helpers as the integration tests' rig.

#![allow(dead_code, reason = "the shared helpers are used only in part")]

#[path = "../it/support/asking.rs"]
mod asking;
#[path = "../it/support/hook.rs"]
mod hook;
#[path = "../it/support/one_run.rs"]
pub mod one_run;
#[path = "../it/support/operations.rs"]
mod operations;
#[path = "../it/support/people.rs"]
pub mod people;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::http::Request;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{sleep, timeout};

pub use self::{
    asking::{ADMIN, QUICK, Reply, SECRET},
    hook::{Hook, sign},
    operations::{WEB, apply, failing},
};
use super::{
    chaos::Chaos,
    cluster::{Cluster, Launch, request},
    log,
};
use crate::sim::{Action, Options, RateLimits, RunId, Sim};

/// Of virtual time. Only a failing test waits this long.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = timeout(TIME_LIMIT, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

pub struct Rig {
    pub sim: Arc<Sim>,
    pub cluster: Arc<Cluster>,
    settings: BTreeMap<String, String>,
}

impl Rig {
    /// Does not start the service. The test's runtime must have been started paused.
    pub async fn prepare(settings: &[(&str, &str)]) -> Self {
        log::start(true);
        let options = Options {
            rate_limits: RateLimits::NONE,
            ..Options::default()
        };
        let cluster = Cluster::new(Chaos::new(0), options, Timestamp::now());
        let mut rig = Self {
            sim: cluster.sim.clone(),
            cluster: cluster.clone(),
            settings: BTreeMap::new(),
        };
        rig.set(
            &[
                asking::BASE_SETTINGS,
                &[("TFE__TOKEN", cluster.sim.token())],
                settings,
            ]
            .concat(),
        );
        rig
    }

    pub async fn start(settings: &[(&str, &str)]) -> Self {
        let mut rig = Self::prepare(settings).await;
        rig.serve().await;
        rig
    }

    /// For the next start. An empty value unsets.
    pub fn set(&mut self, settings: &[(&str, &str)]) {
        let owned = settings
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        self.settings.extend(owned);
    }

    pub async fn serve(&mut self) {
        self.launch(0, false).await;
    }

    /// `is_shared` makes it one of several replicas.
    pub async fn launch(&self, number: usize, is_shared: bool) {
        let settings = self.settings.clone().into_iter().collect();
        let launch = Launch {
            settings,
            is_shared,
            ..Launch::default()
        };
        self.cluster.start(number, launch).await.unwrap();
        // Time passes only once the work of starting has been done.
        sleep(Duration::from_millis(1)).await;
    }

    pub async fn kill(&mut self) {
        assert!(self.cluster.kill(0));
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.serve().await;
    }

    pub async fn until_logged(&self, text: &str) {
        eventually(text, async || log::text().contains(text)).await;
    }

    /// The comment with which the run was confirmed in TFE.
    pub fn confirmation_of(&self, run: RunId) -> String {
        let run = self.sim.run(run).unwrap();
        run.event(Action::Confirm).unwrap().comment.clone().unwrap()
    }

    pub async fn get_as(&self, token: &str, path: &str) -> Reply {
        self.send(request(token, path, None)).await
    }

    pub async fn post_as(&self, token: &str, path: &str, body: Value) -> Reply {
        self.send(request(token, path, Some(body))).await
    }

    pub async fn cancel_operation(&self, id: &str) -> Reply {
        self.post_as(
            ADMIN,
            &format!("/v1/operations/{id}/cancel"),
            serde_json::json!({}),
        )
        .await
    }

    pub async fn post_signed(&self, body: &[u8]) -> Reply {
        let webhook =
            Request::post("/hooks/tfe").header("x-tfe-notification-signature", sign(SECRET, body));
        self.send(
            webhook
                .body(String::from_utf8(body.into()).unwrap())
                .unwrap(),
        )
        .await
    }

    pub async fn send(&self, request: Request<String>) -> Reply {
        self.cluster
            .send(request, TIME_LIMIT)
            .await
            .expect("an answer")
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => eprintln!(
                "{}",
                Vec::from_iter(log::text().lines().filter(|it| !it.contains(" answered ")))
                    .join("\n")
            ),
            false => assert_eq!(log::panics(), 0),
        }
    }
}

//! Runs, operations and a reader that go on through a fault, and what must hold afterwards.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use reqwest::{Client, RequestBuilder};
use runbell::sim::{Action, Fleet, RunSpec, Sim};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

use super::front::Front;
use crate::support::*;

const RUNS: usize = 10;
const OPERATIONS: usize = 4;

pub struct Load {
    sim: Arc<Sim>,
    http: Client,
    front: Front,
    fleet: Fleet,
    /// Each gives its operation's id.
    requests: JoinSet<String>,
    workspaces: Vec<String>,
    read: watch::Receiver<Vec<Value>>,
}

/// As a careful client would.
async fn insist(request: impl Fn() -> RequestBuilder) -> Value {
    loop {
        let reply = Reply::to(request().bearer_auth(ADMIN)).await;
        if reply.status < 500 {
            assert!(reply.status < 300, "{}", reply.text);
            return reply.json;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Load {
    pub async fn start(rigs: &[Rig], seed: u64) -> Self {
        let (sim, http, front) = (
            rigs[0].sim.clone(),
            rigs[0].http.clone(),
            Front::start(rigs, seed).await,
        );
        sim.set_webhook(format!("{}/hooks/tfe", front.url), SECRET);
        sim.configure(|it| {
            (
                it.speed,
                it.faults.lose,
                it.faults.repeat,
                it.faults.reorder,
            ) = (200.0, 0.05, 0.1, 0.1)
        });
        let (events, read) = watch::channel(Vec::new());
        let (reader, url) = (http.clone(), format!("{}/v1/events", front.url));
        tokio::spawn(async move {
            let mut after = json!("0");
            loop {
                let mut page = insist(|| reader.get(&url).query(&[("after", &after)])).await;
                events.send_modify(|all| all.append(page["events"].as_array_mut().unwrap()));
                after = page["next"].take();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self {
            sim,
            http,
            front,
            fleet: Fleet::new(seed, 200),
            requests: JoinSet::new(),
            workspaces: Vec::new(),
            read,
        }
    }

    pub fn begin(&mut self) {
        for (workspace, spec) in self.fleet.by_ref().take(RUNS) {
            self.sim.start_run(&workspace, spec);
        }
        for _ in 0..OPERATIONS {
            let workspace = format!("acme/operated-{}", self.workspaces.len());
            self.sim.script_default(&workspace, RunSpec::default());
            self.workspaces.push(workspace.clone());
            let (http, url) = (
                self.http.clone(),
                format!("{}/v1/operations", self.front.url),
            );
            self.requests.spawn(async move {
                let request = || {
                    http.post(&url)
                        .header("idempotency-key", &workspace)
                        .json(&apply(&workspace, json!({})))
                };
                insist(request).await["id"].as_str().unwrap().to_owned()
            });
        }
    }

    /// So many more, answered or not.
    pub async fn until_webhooks(&self, more: usize) {
        let sent =
            |world: &runbell::sim::World| world.webhooks().len() - world.webhooks_in_flight();
        let before = self.sim.inspect(sent);
        let is_far_enough = |world: &_| sent(world) >= before + more || world.unfinished() == 0;
        in_time("webhooks", self.sim.until(is_far_enough)).await;
    }

    /// Work that begins in the middle of a fault.
    pub async fn more(&mut self) {
        self.begin();
        self.until_webhooks(RUNS * 2).await;
    }

    pub async fn settle_and_check(&mut self, rigs: &[Rig]) {
        for rig in rigs {
            eventually("recovery", async || {
                rig.get_as("", "/readyz").await.status == 200
            })
            .await;
        }
        let rig = &rigs[0];
        while let Some(id) = in_time("an operation", self.requests.join_next()).await {
            rig.until_state(&id.unwrap(), "succeeded").await;
        }
        in_time("TFE to rest", self.sim.until_idle()).await;
        eventually("every run to end", async || {
            rig.runs("final=false").await.is_empty()
        })
        .await;

        let ours: HashMap<_, _> = rig
            .runs("")
            .await
            .into_iter()
            .map(|it| (it["id"].as_str().unwrap().to_owned(), it))
            .collect();
        for run in self.sim.runs() {
            let heard_of = ours.get(&run.id.to_string());
            assert!(
                heard_of.is_none_or(|it| it["status"] == run.status().to_string()),
                "{heard_of:?}"
            );
        }
        let acknowledged = BTreeSet::from_iter(std::mem::take(
            &mut *self.front.acknowledged.lock().unwrap(),
        ));
        assert!(!acknowledged.is_empty());
        for (run, status) in acknowledged {
            let timeline = rig.run(&run).await["timeline"].take();
            assert!(
                timeline
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|it| it["status"] == status),
                "{run} {status}"
            );
        }
        for workspace in &self.workspaces {
            let runs = self.sim.runs_in(workspace);
            assert_eq!(
                runs.iter()
                    .filter(|it| it.event(Action::Confirm).is_some())
                    .count(),
                1,
                "{workspace}"
            );
        }
        let events = rig.events().await;
        assert!(
            events
                .iter()
                .zip(1..)
                .all(|(it, n)| it["sequence"] == format!("{n:020}"))
        );
        let read = in_time(
            "the reader",
            self.read.wait_for(|all| all.len() >= events.len()),
        )
        .await
        .unwrap();
        assert!(read[..events.len()] == events);
    }
}

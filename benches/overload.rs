//! Peak memory, and the slowest webhook and probe, while clients ask for too much.
//!
//! `cargo bench --bench overload`. `RUNS` is the size of the history that is scanned.

// The support code is the tests', and this uses a part of it.
#![allow(dead_code, unused_imports)]
#![cfg(test)]

mod common;

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use common::{support::*, traffic::WORKSPACES, *};
use futures_util::future::join_all;
use runbell::sim::RunSpec;
use serde_json::json;
use tokio::time::{sleep, timeout};

const MIB: usize = 1 << 20;
/// How long a load that does not end by itself is kept up.
const HOLD: Duration = Duration::from_secs(3);

#[tokio::main]
async fn main() {
    allow_many_connections();
    println!(
        "{:44} {:>9} {:>10} {:>10}  answers (0: none)",
        "load", "peak", "webhook", "/readyz"
    );

    let rig = Rig::start(ALONE).await;
    measure(
        "1,500 unfinished bodies of 1 MiB",
        &rig,
        unfinished_bodies(&rig),
    )
    .await;
    let rig = Rig::start(ALONE).await;
    measure(
        "8,000 unfinished heads of 60 KiB",
        &rig,
        unfinished_heads(&rig),
    )
    .await;
    let rig = Rig::scripted(RunSpec::default()).await;
    measure(
        "10 uploads of 99 MiB",
        &rig,
        join_all((0..10).map(|_| upload(&rig))),
    )
    .await;
    for (name, count) in [
        ("1 webhook: 500 KB of text, 1,000 entries", 1),
        ("200 such webhooks", 200),
    ] {
        let rig = Rig::start(ALONE).await;
        measure(
            name,
            &rig,
            join_all((0..count).map(|it| send(large_webhook(&rig, it)))),
        )
        .await;
    }

    let mut rig = Rig::prepare(ALONE).await;
    rig.max_files = Some(1024);
    rig.serve().await;
    rig.deliver(Hook::life("run-1", 3)).await;
    measure(
        "1,060 waits with 1,024 descriptors",
        &rig,
        unread(&rig, "/v1/runs/run-1/wait?timeout=1h", 1060),
    )
    .await;

    let rig = Rig::start(&[]).await;
    for number in 0..WORKSPACES {
        rig.sim.add_workspace("acme", &format!("w-{number}"));
    }
    for (name, patterns) in [
        ("2 dry runs with 20,000 patterns", 20_000),
        ("2 dry runs with 2,000 patterns", 2000),
    ] {
        measure(
            name,
            &rig,
            join_all((0..2).map(|_| dry_run(&rig, patterns))),
        )
        .await;
    }

    let rig = with_history(&[]).await;
    measure(
        "16 filtered reads that match nothing",
        &rig,
        join_all((0..16).map(|_| scan(&rig))),
    )
    .await;
    let rig = with_history(&[]).await;
    measure(
        "2,000 streams that are never read",
        &rig,
        unread(&rig, "/v1/events/stream?after=0", 2000),
    )
    .await;
    let rig = with_history(&[]).await;
    measure(
        "2,000 pages that are never read",
        &rig,
        unread(&rig, "/v1/events?limit=1000", 2000),
    )
    .await;
}

/// Sends a webhook and a probe, each on a new connection, 20 times a second while `load` lasts.
async fn measure(name: &str, rig: &Rig, load: impl Future<Output = Vec<Option<u16>>>) {
    let (is_over, mut slowest) = (Cell::new(false), [Duration::ZERO; 2]);
    let probe = async {
        for number in 0.. {
            let hook = Hook::life(&format!("run-{}x{number}", name.len()), 1);
            let began = Instant::now();
            rig.deliver(hook).await;
            slowest[0] = slowest[0].max(began.elapsed());
            let began = Instant::now();
            assert_eq!(rig.get_as("", "/readyz").await.status, 200);
            slowest[1] = slowest[1].max(began.elapsed());
            if is_over.get() {
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let load = async {
        let mut answers = BTreeMap::<u16, usize>::new();
        for status in load.await {
            *answers.entry(status.unwrap_or(0)).or_default() += 1;
        }
        is_over.set(true);
        answers
    };
    let (answers, ()) = tokio::join!(load, probe);
    let [webhook, probe] = slowest.map(milliseconds);
    println!(
        "{name:44} {:5.0} MiB {webhook:7.0} ms {probe:7.0} ms  {answers:?}",
        peak_memory(rig)
    );
}

/// The connections stay open until all have had their time.
async fn statuses(mut connections: Vec<Raw>) -> Vec<Option<u16>> {
    let all = connections
        .iter_mut()
        .map(async |it| timeout(HOLD, it.status()).await.ok().flatten());
    tokio::join!(join_all(all), sleep(HOLD)).0
}

async fn unfinished_bodies(rig: &Rig) -> Vec<Option<u16>> {
    let (mut connections, body) = (Vec::new(), vec![b' '; MIB - 1]);
    for _ in 0..1500 {
        let mut raw = Raw::request(
            rig,
            "POST /hooks/tfe",
            &format!("Content-Length: {MIB}\r\n"),
        )
        .await;
        raw.send(&body).await;
        connections.push(raw);
    }
    statuses(connections).await
}

async fn unfinished_heads(rig: &Rig) -> Vec<Option<u16>> {
    let (mut connections, head) = (
        Vec::new(),
        format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(60 << 10)),
    );
    for _ in 0..8000 {
        let mut raw = Raw::open(&rig.url).await;
        raw.send(head.as_bytes()).await;
        connections.push(raw);
    }
    statuses(connections).await
}

async fn unread(rig: &Rig, path: &str, count: usize) -> Vec<Option<u16>> {
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(Raw::request(rig, &format!("GET {path}"), "").await);
    }
    sleep(3 * HOLD).await;
    statuses(connections).await
}

async fn upload(rig: &Rig) -> Option<u16> {
    let length = format!("Content-Length: {}\r\n", 99 * MIB);
    let mut raw = Raw::request(rig, "POST /v1/configurations?workspace=acme/web", &length).await;
    let piece = [0x1f, 0x8b].repeat(MIB / 2);
    for _ in 0..99 {
        raw.send(&piece).await;
    }
    raw.status().await
}

fn large_webhook(rig: &Rig, number: usize) -> reqwest::RequestBuilder {
    let hook = Hook::life(&format!("run-large{number}"), 10);
    let life = hook.0["notifications"].as_array().unwrap();
    let entries = Vec::from_iter(life.iter().cycle().take(1000).cloned());
    let body = hook
        .with("notifications", entries)
        .with("run_message", "m".repeat(500_000))
        .bytes();
    rig.webhook(Some(&sign(SECRET, &body)), &body)
}

async fn send(request: reqwest::RequestBuilder) -> Option<u16> {
    Some(request.send().await.ok()?.status().as_u16())
}

async fn dry_run(rig: &Rig, patterns: usize) -> Option<u16> {
    let after = Vec::from_iter((0..patterns).map(|it| format!("*/*-{it}")));
    let steps = json!([{"workspace": "acme/w-*"}, {"workspace": "acme/w-0", "after": after}]);
    let request = json!({"dry_run": true, "steps": steps});
    Some(rig.post_as(ADMIN, "/v1/rollouts", request).await.status)
}

/// Through the whole log, and returns the last page's status.
async fn scan(rig: &Rig) -> Option<u16> {
    let mut after = String::new();
    loop {
        let page = rig
            .get_as(
                ADMIN,
                &format!("/v1/events?workspace=acme/none-*&after={after}"),
            )
            .await;
        if page.json["more"] != true {
            return Some(page.status);
        }
        after = page.json["next"].as_str().unwrap().to_owned();
    }
}

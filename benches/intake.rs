//! Webhooks committed and acknowledged each second. Needs Debian's `webhook`, and PostgreSQL.
//!
//! `cargo bench --bench intake [-- sqlite history postgres]`; `WEBHOOKS` and `RUNS` set the sizes.

// The support code is the tests', and this uses a part of it.
#![allow(dead_code, unused_imports)]
#![cfg(test)]

mod common;

use std::{net::TcpListener, time::Duration};

use common::{
    support::{postgres::Postgres, *},
    traffic::Traffic,
    *,
};
use serde_json::json;
use tokio::{net::TcpStream, process::Command};

const CONNECTIONS: usize = 64;

/// The median of three rounds.
async fn measure(name: &str, urls: &[&str], webhooks: usize) -> f64 {
    let mut rates = Vec::new();
    for seed in 1..=3 {
        let time = Traffic::live(webhooks, seed).send(urls, CONNECTIONS).await;
        rates.push(webhooks as f64 / time.as_secs_f64());
    }
    rates.sort_by(f64::total_cmp);
    println!(
        "{name:28} {:6.0}/s  ({:.0} to {:.0})",
        rates[1], rates[0], rates[2]
    );
    rates[1]
}

async fn of_runbell(name: &str, rigs: &[Rig], webhooks: usize) -> f64 {
    let last_event = async || {
        rigs[0].get("/v1/events?after=now").await["next"]
            .as_str()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    let before = last_event().await;
    let rate = measure(
        name,
        &Vec::from_iter(rigs.iter().map(|it| it.url.as_str())),
        webhooks,
    )
    .await;
    assert_eq!(
        last_event().await - before,
        3 * webhooks,
        "each webhook makes one event"
    );
    rate
}

async fn of_the_baseline(webhooks: usize) -> f64 {
    let signature = json!({"source": "header", "name": "X-TFE-Notification-Signature"});
    // Without the output, it would answer first and leave the commands to pile up.
    let hooks = json!([{
        "id": "tfe", "execute-command": "/bin/true", "include-command-output-in-response": true,
        "trigger-rule-mismatch-http-response-code": 401,
        "trigger-rule": {"match": {"type": "payload-hmac-sha512", "secret": SECRET, "parameter": signature}},
    }]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, hooks.to_string()).unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut webhook = Command::new("webhook");
    webhook
        .args([
            "-ip",
            "127.0.0.1",
            "-port",
            &address.port().to_string(),
            "-hooks",
        ])
        .arg(file.path());
    let _process = webhook
        .kill_on_drop(true)
        .spawn()
        .expect("Debian's `webhook` on the PATH");
    eventually("webhook", async || {
        TcpStream::connect(address).await.is_ok()
    })
    .await;
    measure(
        "webhook, storing nothing",
        &[&address.to_string()],
        webhooks,
    )
    .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let webhooks = size("WEBHOOKS", 40_000);
    let asked = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let wants = |part: &str| asked.is_empty() || asked.iter().any(|it| it == part);
    let empty = of_runbell("SQLite", &[Rig::start(ALONE).await], webhooks).await;
    if wants("sqlite") {
        println!(
            "  SQLite takes {:.1} times as many",
            empty / of_the_baseline(webhooks / 5).await
        );
    }
    if wants("history") {
        let full = of_runbell(
            "SQLite, with a history",
            &[with_history(&[]).await],
            webhooks,
        )
        .await;
        println!("  {:.0}% of an empty database's", 100.0 * full / empty);
    }
    for replicas in [1, 3].into_iter().filter(|_| wants("postgres")) {
        let postgres = Postgres::start();
        let rigs = Rig::replicas(replicas, &[ALONE, &[("DATABASE", &postgres.url)]].concat()).await;
        of_runbell(
            &format!("PostgreSQL, replicas: {replicas}"),
            &rigs,
            webhooks / 2,
        )
        .await;
    }
}

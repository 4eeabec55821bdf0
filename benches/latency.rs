//! From sending a webhook to its event at a streaming client, at 200 webhooks a second.
//!
//! `cargo bench --bench latency`; `LENGTH` is in seconds.

// The support code is the tests', and this uses a part of it.
#![allow(dead_code, unused_imports)]
#![cfg(test)]

mod common;

use std::{collections::HashMap, os::unix::fs::FileExt, time::Duration};

use common::{support::*, traffic::*, *};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

const RATE: u32 = 200;
const POLL: Duration = Duration::from_secs(3);

/// How long the disk takes over a bare write and sync, which no commit can beat.
fn time_the_disk(times: u32, apart: Duration) -> Vec<Duration> {
    let file = tempfile::tempfile().unwrap();
    let sync = |_| {
        std::thread::sleep(apart);
        let began = Instant::now();
        file.write_all_at(&[0; 4096], 0).unwrap();
        file.sync_all().unwrap();
        began.elapsed()
    };
    (0..times).map(sync).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let count = size("LENGTH", 60) as u32 * RATE;
    let mut rig = Rig::start(ALONE).await;
    rig.http = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut stream = Stream::open(rig.request(ADMIN, "/v1/events/stream")).await;
    let (template, mut rng) = (Hook::life("run", 1), StdRng::seed_from_u64(1));
    let hooks =
        Vec::from_iter((0..count).map(|_| new_run(&template, &mut rng, jiff::Timestamp::now())));

    // Each is timed from when it was due, so a stall cannot hide the webhooks behind it.
    let (began, mut due, mut senders, mut pollers) = (
        Instant::now() + POLL,
        HashMap::new(),
        JoinSet::new(),
        JoinSet::new(),
    );
    for (hook, number) in hooks.into_iter().zip(0..) {
        let (id, at) = (
            hook.0["run_id"].as_str().unwrap().to_owned(),
            began + Duration::from_secs(1) * number / RATE,
        );
        let (url, request) = (rig.url.clone(), request(&hook));
        senders.spawn(async move {
            sleep_until(at).await;
            // TFE is not known to keep a connection.
            Connection::open(&url).await.exchange(&request).await;
        });
        if number % 20 == 0 {
            let (read, mut next) = (
                rig.request(ADMIN, &format!("/v1/runs/{id}")),
                at - POLL.mul_f64(rng.random()),
            );
            pollers.spawn(async move {
                loop {
                    sleep_until(next).await;
                    if Reply::to(read.try_clone().unwrap()).await.status == 200 {
                        return at.elapsed();
                    }
                    next += POLL;
                }
            });
        }
        due.insert(id, at);
    }
    let disk = tokio::task::spawn_blocking(move || {
        time_the_disk(count / 10, Duration::from_secs(10) / RATE)
    });
    let mut streamed = Vec::new();
    for _ in 0..count {
        let event = stream.next().await.unwrap();
        streamed.push(due[event["subject"].as_str().unwrap()].elapsed());
    }
    senders.join_all().await;

    for (name, mut times) in [
        ("event stream", streamed),
        ("3-second poller", pollers.join_all().await),
        ("a bare sync", disk.await.unwrap()),
    ] {
        let mean = times.iter().sum::<Duration>() / times.len() as u32;
        let [mean, median, p99, most] = [
            mean,
            percentile(&mut times, 50),
            percentile(&mut times, 99),
            percentile(&mut times, 100),
        ]
        .map(milliseconds);
        println!(
            "{name:16} mean {mean:7.1} ms  median {median:7.1}  p99 {p99:7.1}  most {most:7.1}  of {}",
            times.len()
        );
    }
}

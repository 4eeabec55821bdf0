//! Drains a backlog into a webhook sink, and reports the service's peak memory. For Linux.
//!
//! `cargo bench --bench backlog`; `EVENTS` sets the size.

// The support code is the tests', and this uses a part of it.
#![allow(dead_code, unused_imports)]
#![cfg(test)]

mod common;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{Router, body::Bytes};
use common::{support::*, *};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::net::TcpListener;

const EVENTS_PER_RUN: usize = 10;

#[tokio::main]
async fn main() {
    let events = size("EVENTS", 1_000_000);
    let received = Arc::new(AtomicUsize::new(0));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let counter = received.clone();
    let count = async move |_: Bytes| {
        counter.fetch_add(1, Ordering::Relaxed);
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(count)).into_future());

    let sinks = [sink(
        "audit",
        "webhook",
        &url,
        &format!("secret = '{SINK_SECRET}',"),
    )];
    let mut rig = Rig::with_sinks(&sinks, ALONE).await;
    rig.steer("audit", "pause", json!({})).await;
    rig.http = reqwest::Client::builder().no_proxy().build().unwrap();
    let deliver = |n| rig.deliver(Hook::life(&format!("run-{n}"), EVENTS_PER_RUN));
    stream::iter(0..events / EVENTS_PER_RUN)
        .for_each_concurrent(32, deliver)
        .await;

    // A new process, so that the peak is the drain's own.
    rig.stop(rustix::process::Signal::TERM).await;
    rig.serve().await;
    let began = Instant::now();
    assert_eq!(
        rig.steer("audit", "resume", json!({})).await.json["lag"],
        events
    );
    while rig.sink("audit").await["lag"] != 0 {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let seconds = began.elapsed().as_secs_f64();

    println!(
        "events received  {} of {events}",
        received.load(Ordering::Relaxed)
    );
    println!(
        "time             {seconds:.0} s ({:.0} events/s)",
        events as f64 / seconds
    );
    println!("peak memory      {:.1} MiB", peak_memory(&rig));
}

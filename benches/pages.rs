//! How long each page of the dashboard takes with a long history and a busy present.
//!
//! `cargo bench --bench pages`; `RUNS` sets the size.

// The support code is the tests', and this uses a part of it.
#![allow(dead_code, unused_imports)]
#![cfg(test)]

mod common;

use std::time::Instant;

use common::{support::*, traffic::*, *};
use futures_util::{StreamExt, stream};
use rand::{SeedableRng, rngs::StdRng};
use runbell::sim::RunSpec;
use serde_json::json;

const IN_FLIGHT: usize = 2000;

#[tokio::main]
async fn main() {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 400);
    let sinks = format!("[{}]", receiver.sink("audit", "retry = [],"));
    let rig = with_history(&[
        ("SINKS", &sinks),
        ("TFE__TOKEN", "sim-token"),
        ("RECONCILE__STALE_AFTER", "1h"),
    ])
    .await;
    let (template, mut rng) = (Hook::life("run", 1), StdRng::seed_from_u64(9));
    let steps = [("planning", "planning"), ("needs_attention", "planned")]
        .into_iter()
        .cycle()
        .take(IN_FLIGHT);
    let live =
        steps.map(|step| in_status(new_run(&template, &mut rng, jiff::Timestamp::now()), step));
    stream::iter(live)
        .for_each_concurrent(16, |hook| rig.deliver(hook))
        .await;
    (0..500).for_each(|n| rig.script(&format!("acme/step-{n:03}"), RunSpec::default()));
    let after =
        |wave: usize| Vec::from_iter(wave.checked_sub(1).map(|it| format!("acme/step-{it}00")));
    let steps = Vec::from_iter(
        (0..5).map(|wave| json!({"workspace": format!("acme/step-{wave}*"), "after": after(wave)})),
    );
    let rollout = rig
        .post_as(ADMIN, "/v1/rollouts", json!({"steps": steps}))
        .await
        .json["id"]
        .take();
    let rollout = rollout.as_str().unwrap();
    rig.get(&format!("/v1/rollouts/{rollout}/wait?until=decision"))
        .await;
    let run = rig.get("/v1/runs?phase=errored&limit=1").await["runs"][0]["id"].take();

    let fleet_wide = [
        "/",
        "/?window=30d&all=true",
        "/?q=nowhere&window=30d",
        "/?workspace=acme/prod-1*&window=30d",
        "/?workspace=acme/prod-4",
        "/runs",
        "/runs?q=nowhere",
        "/runs?phase=errored&q=prod-44",
        "/runs?workspace=acme/prod-4&phase=canceled",
        "/runs?workspace=acme/prod-44*",
        "/runs?workspace=prod-44",
        "/runs?author=nobody",
        "/runs?q=run-zzzz",
    ];
    let others = [
        &format!("/runs/{}", run.as_str().unwrap()),
        "/rollouts",
        &format!("/rollouts/{rollout}"),
        "/sinks",
        "/sinks/audit",
    ];
    println!(
        "{:46} {:8} {:>9} {:>9}",
        "page", "token", "median ms", "most ms"
    );
    for (token, paths) in [
        (ADMIN, [&fleet_wide[..], &others].concat()),
        ("prod-token", fleet_wide.into()),
    ] {
        let visitor = rig.sign_in(token).await;
        for path in paths {
            let mut times = Vec::new();
            for _ in 0..20 {
                let began = Instant::now();
                visitor.page(path).await;
                times.push(began.elapsed());
            }
            let [median, most] = [50, 100].map(|it| milliseconds(percentile(&mut times, it)));
            println!(
                "{path:46} {:8} {median:9.1} {most:9.1}",
                if token == ADMIN { "admin" } else { "limited" }
            );
        }
    }
}

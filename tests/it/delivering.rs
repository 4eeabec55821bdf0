//! The delivery engine, through webhook sinks.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use runbell::sim::RunSpec;
use serde_json::{Value, json};

use crate::support::{postgres::Postgres, tls::serve_tls, *};

/// With no token, no read adds an event.
const ALONE: &[(&str, &str)] = &[("TFE__TOKEN", "")];

async fn audit(more: &str) -> (Rig, Receiver) {
    let receiver = Receiver::start().await;
    (
        Rig::with_sinks(&[receiver.sink("audit", more)], ALONE).await,
        receiver,
    )
}

async fn deliver_runs(rig: &Rig, runs: std::ops::Range<usize>, steps: usize) {
    let deliver = |n| rig.deliver(Hook::life(&format!("run-{n}"), steps));
    stream::iter(runs).for_each_concurrent(16, deliver).await;
}

fn sequences(events: &[Value]) -> Vec<u32> {
    events
        .iter()
        .map(|it| it["sequence"].as_str().unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn an_event_arrives_as_the_log_has_it_with_the_extra_headers_over_private_tls() {
    let receiver = Receiver::start().await;
    let (url, authority) = serve_tls(receiver.url.split('/').nth(2).unwrap().to_owned()).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, authority).unwrap();
    let more = format!(
        "secret = ['{SINK_SECRET}', '{}'], ca_file = {:?}, headers = {{ X-Team = 'sre' }},",
        "A".repeat(32),
        file.path()
    );
    let rig = Rig::with_sinks(&[sink("audit", "webhook", &url, &more)], ALONE).await;
    rig.deliver(Hook::life("run-1", 1)).await;

    let Received { headers, json, .. } = receiver.until_requests(1).await.remove(0);
    assert_eq!(json, rig.events().await[0]);
    assert_eq!(
        (&headers["content-type"], &headers["x-team"]),
        (
            &"application/cloudevents+json".parse().unwrap(),
            &"sre".parse().unwrap()
        )
    );
    assert_eq!(headers["webhook-id"], json["id"].as_str().unwrap());
    assert_eq!(
        headers["webhook-signature"]
            .to_str()
            .unwrap()
            .matches("v1,")
            .count(),
        2
    );
}

async fn ten_thousand_events(settings: &[(&str, &str)]) {
    let receiver = Receiver::start().await;
    let mut rng = StdRng::seed_from_u64(4);
    receiver.answer(move |_| if rng.random_bool(0.3) { 500 } else { 200 });
    let retry = format!("retry = {:?},", ["10ms"; 30]);
    let mut rig = Rig::with_sinks(
        &[receiver.sink("audit", &retry)],
        &[ALONE, settings].concat(),
    )
    .await;
    deliver_runs(&rig, 0..500, 10).await;
    receiver.until_requests(3000).await;
    rig.restart().await;
    deliver_runs(&rig, 500..1000, 10).await;
    receiver.until_requests(10_000).await;
    assert_eq!(rig.until_sink("audit", "lag", 0).await["dead_letters"], 0);

    let (mut seen, mut last_of) = (HashSet::new(), HashMap::new());
    for event in receiver
        .taken()
        .into_iter()
        .filter(|event| seen.insert(event["id"].to_string()))
    {
        let before = last_of.insert(event["subject"].to_string(), event["sequence"].to_string());
        assert!(before < Some(event["sequence"].to_string()), "{event}");
    }
    assert_eq!(seen.len(), 10_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_events_arrive_in_order_per_run_through_failures_and_a_kill() {
    ten_thousand_events(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn and_so_on_postgres() {
    let postgres = Postgres::start();
    ten_thousand_events(&[("DATABASE", &postgres.url)]).await;
    let postgres = Postgres::start();
    dead_letters(&[("DATABASE", &postgres.url)]).await;
}

#[tokio::test]
async fn filters_choose_by_type_organization_workspace_and_project() {
    let filters = [
        ("types = 'runbell.run.plan*',", vec![3]),
        ("organizations = 'BETA',", vec![4]),
        (
            "workspaces = ['acme/prod-*'], types = 'runbell.run.queued',",
            vec![1],
        ),
        ("projects = 'billing',", vec![4]),
        // Only TFE can say, since this run's webhook names no project.
        ("projects = 'Default *',", vec![5]),
    ];
    let receivers = futures_util::future::join_all(filters.iter().map(|_| Receiver::start())).await;
    let sinks: Vec<_> = (0..filters.len())
        .map(|n| receivers[n].sink(&format!("s{n}"), filters[n].0))
        .collect();
    let rig = Rig::with_sinks(&sinks, &[]).await;
    rig.sim.add_workspace("acme", "old");
    rig.deliver(Hook::life("run-1", 3).within("acme/prod-db"))
        .await;
    rig.deliver(
        Hook::life("run-2", 1)
            .within("beta/prod-db")
            .with("project_name", "Billing"),
    )
    .await;
    rig.deliver(
        Hook::life("run-3", 1)
            .within("acme/old")
            .with("project_id", Value::Null)
            .with("project_name", Value::Null),
    )
    .await;
    for (n, (filter, expected)) in filters.iter().enumerate() {
        rig.until_sink(&format!("s{n}"), "lag", 0).await;
        assert_eq!(&sequences(&receivers[n].taken()), expected, "{filter}");
    }
}

#[tokio::test]
async fn a_new_sink_starts_from_now_unless_told_otherwise_and_an_old_one_where_it_was() {
    let (mut rig, old) = audit("").await;
    let (new, whole) = (Receiver::start().await, Receiver::start().await);
    rig.steer("audit", "pause", json!({})).await;
    rig.deliver(Hook::life("run-1", 1)).await;
    let sinks = [
        old.sink("audit", ""),
        new.sink("new", ""),
        whole.sink("whole", "start = 'beginning',"),
    ];
    rig.set(&[("SINKS", &format!("[{}]", sinks.join(",")))]);
    rig.stop(rustix::process::Signal::TERM).await;
    rig.serve().await;
    rig.deliver(Hook::life("run-1", 2)).await;

    assert_eq!(rig.sink("audit").await["paused_because"], "root paused it");
    rig.steer("audit", "resume", json!({})).await;
    for (name, receiver, expected) in [
        ("audit", old, &[1, 2][..]),
        ("new", new, &[2]),
        ("whole", whole, &[1, 2]),
    ] {
        rig.until_sink(name, "lag", 0).await;
        assert_eq!(sequences(&receiver.taken()), expected);
    }
}

#[tokio::test]
async fn a_failing_run_holds_back_its_own_later_events_and_no_others() {
    let (rig, receiver) = audit("retry = '1h',").await;
    receiver.answer(|event| {
        if event["subject"] == "run-0" {
            500
        } else {
            200
        }
    });
    deliver_runs(&rig, 0..1, 3).await;
    receiver.until_requests(1).await;
    deliver_runs(&rig, 1..30, 3).await;
    rig.until_sink("audit", "delivered", 87).await;
    assert_eq!(
        (receiver.requests().len(), &rig.sink("audit").await["lag"]),
        (88, &json!(3))
    );

    receiver.answer(|_| 200);
    rig.command(&["sinks", "resume", "audit"]).await;
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(sequences(&receiver.taken()[87..]), [1, 2, 3]);
}

async fn dead_letters(settings: &[(&str, &str)]) {
    let receiver = Receiver::start().await;
    let sinks = [receiver.sink("audit", "retry = ['10ms', '10ms'],")];
    let rig = Rig::with_sinks(&sinks, &[ALONE, &[("RETENTION", "3s")], settings].concat()).await;
    receiver.answer(|event| match event["data"]["phase"] == "queued" {
        true => Response {
            body: "cannot POST /in/path-that-is-secret\0".into(),
            ..400.into()
        },
        false => 200.into(),
    });
    deliver_runs(&rig, 0..1, 3).await;
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(
        sequences(&Vec::from_iter(
            receiver.requests().into_iter().map(|it| it.json)
        )),
        [1, 1, 1, 2, 2, 2, 3]
    );
    eventually("retention", async || rig.events().await.is_empty()).await;

    let dead = rig.get("/v1/sinks/audit/dead-letters?limit=1").await;
    let letter = &dead["dead_letters"][0];
    assert_eq!(
        (&letter["event"], &dead["next"]),
        (&receiver.requests()[0].json, &letter["event"]["sequence"])
    );
    assert_eq!(
        (&letter["attempts"], &letter["answer"]),
        (&json!(3), &json!("400 Bad Request: cannot POST /in/…"))
    );
    assert_eq!(rig.metric(r#"sink_dead_letters{sink="audit"}"#).await, 2.0);
    assert_eq!(
        rig.metric(r#"sink_attempts_total{sink="audit",result="rejected"}"#)
            .await,
        6.0
    );
    assert!(
        rig.command(&["sinks", "dead", "audit"])
            .await
            .stdout
            .contains("runbell.run.updated")
    );

    receiver.answer(|_| 200);
    assert_eq!(
        rig.command(&["sinks", "dismiss", "audit", "2"])
            .await
            .stdout,
        "1 dismissed\n"
    );
    assert_eq!(
        rig.command(&["sinks", "redrive", "audit"]).await.stdout,
        "1 to be sent again\n"
    );
    assert_eq!(receiver.until_requests(8).await[7].json, letter["event"]);
    assert_eq!(rig.until_sink("audit", "lag", 0).await["dead_letters"], 0);
}

#[tokio::test]
async fn a_dead_letter_releases_the_later_events_outlasts_retention_and_can_be_sent_again() {
    dead_letters(&[]).await;
}

#[tokio::test]
async fn retention_keeps_what_a_paused_sink_is_owed() {
    let receiver = Receiver::start().await;
    let rig = Rig::with_sinks(&[receiver.sink("audit", "")], &[("RETENTION", "2s")]).await;
    rig.steer("audit", "pause", json!({})).await;
    deliver_runs(&rig, 0..1, 10).await;
    eventually("the run to go", async || rig.runs("").await.is_empty()).await;
    assert_eq!(rig.metric(r#"sink_lag_events{sink="audit"}"#).await, 10.0);
    assert!(rig.metric(r#"sink_lag_seconds{sink="audit"}"#).await >= 2.0);

    rig.steer("audit", "resume", json!({})).await;
    eventually("the events to go", async || rig.events().await.is_empty()).await;
    assert_eq!(receiver.taken().len(), 10);
    rig.steer("audit", "replay", json!({"after": "3"}))
        .await
        .assert_problem(400, "retention has removed");
}

#[tokio::test]
async fn a_replay_sends_the_same_events_again() {
    let (rig, receiver) = audit("").await;
    deliver_runs(&rig, 0..1, 2).await;
    rig.until_sink("audit", "lag", 0).await;
    deliver_runs(&rig, 0..1, 4).await;
    let events = rig.events().await;
    let since = events[2]["time"].as_str().unwrap();
    for args in [["--after", "1"], ["--since", since], ["--since", "1h"]] {
        rig.until_sink("audit", "lag", 0).await;
        assert_eq!(
            rig.command(&[&["sinks", "replay", "audit"], &args[..]].concat())
                .await
                .code,
            Some(0)
        );
    }
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(
        receiver.taken(),
        [&events[..], &events[1..], &events[2..], &events[..]].concat()
    );
    rig.steer("audit", "replay", json!({}))
        .await
        .assert_problem(400, "either");
}

#[tokio::test]
async fn a_sink_that_is_down_gets_probes_and_slows_no_other() {
    let (dead, hung, well) = (
        Receiver::start().await,
        Receiver::start().await,
        Receiver::start().await,
    );
    dead.answer(|_| 503);
    hung.answer(|_| 0);
    let sinks = [
        dead.sink("dead", "retry = ['300ms', '300ms', '300ms'],"),
        hung.sink("hung", "timeout = '1h',"),
        well.sink("well", ""),
    ];
    let rig = Rig::with_sinks(&sinks, ALONE).await;
    rig.steer("dead", "pause", json!({})).await;
    deliver_runs(&rig, 0..300, 2).await;
    rig.until_sink("well", "delivered", 600).await;

    rig.steer("dead", "resume", json!({})).await;
    rig.until_sink("dead", "state", "down").await;
    let requests = dead.until_requests(28).await;
    assert!(
        requests[25..]
            .windows(2)
            .all(|pair| pair[1].at - pair[0].at >= Duration::from_millis(295))
    );
    assert_eq!(
        (
            hung.requests().len(),
            rig.metric(r#"sink_up{sink="dead"}"#).await
        ),
        (16, 0.0)
    );

    dead.answer(|_| 200);
    assert_eq!(rig.until_sink("dead", "lag", 0).await["delivered"], 600);
}

#[tokio::test]
async fn a_sink_that_is_down_is_probed_though_no_retry_is_due() {
    let (rig, receiver) = audit("retry = '1h',").await;
    receiver.answer(|_| 503);
    deliver_runs(&rig, 0..8, 1).await;
    receiver.until_requests(9).await;
    receiver.answer(|_| 200);
    assert_eq!(rig.until_sink("audit", "lag", 0).await["delivered"], 8);
}

#[tokio::test]
async fn a_replay_goes_before_a_later_event_that_was_due() {
    let (rig, receiver) = audit("retry = '1h',").await;
    receiver.answer(|event| {
        if event["data"]["status"] == "planning" {
            410
        } else {
            200
        }
    });
    deliver_runs(&rig, 0..1, 3).await;
    rig.until_sink("audit", "state", "paused").await;
    receiver.answer(|_| 200);
    rig.steer("audit", "replay", json!({"after": "0"})).await;
    rig.steer("audit", "resume", json!({})).await;
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(sequences(&receiver.taken()), [1, 2, 1, 2, 3]);
}

#[tokio::test]
async fn retry_after_is_heeded_a_redirect_is_not_and_410_pauses() {
    let (rig, receiver) = audit("retry = ['10ms', '10ms', '10ms'], timeout = '500ms',").await;
    let elsewhere = Receiver::start().await;
    let with = |status: u16, name, value: &str| Response {
        header: Some((name, value.into())),
        ..status.into()
    };
    let mut answers = [
        with(429, "retry-after", "1"),
        with(307, "location", &elsewhere.url),
        0.into(),
        410.into(),
    ]
    .into_iter();
    receiver.answer(move |_| answers.next().unwrap_or(200.into()));
    deliver_runs(&rig, 0..1, 2).await;

    let paused = rig.until_sink("audit", "state", "paused").await;
    let results: Vec<_> = paused["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["result"].clone())
        .collect();
    assert_eq!(results, ["gone", "unavailable", "rejected", "throttled"]);
    let requests = receiver.requests();
    assert!(
        requests[1].at - requests[0].at >= Duration::from_millis(995)
            && elsewhere.requests().is_empty()
    );
    assert_ne!(
        requests[0].headers["webhook-signature"],
        requests[1].headers["webhook-signature"]
    );
    let shown = rig.command(&["sinks", "show", "audit"]).await.stdout;
    assert!(
        shown.contains("paused, because it answered 410 Gone") && !shown.contains("path-that"),
        "{shown}"
    );

    rig.steer("audit", "resume", json!({})).await;
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(sequences(&receiver.taken()), [1, 2]);
}

#[tokio::test]
async fn a_test_event_says_how_it_went_and_only_an_unlimited_admin_may_steer() {
    let (rig, receiver) = audit("types = 'runbell.run.applied',").await;
    assert_eq!(
        rig.command(&["sinks", "test", "audit"]).await.stdout,
        "delivered: 200 OK\n"
    );
    assert_eq!(
        (&receiver.taken()[0]["type"], rig.events().await.len()),
        (&json!("runbell.test"), 0)
    );
    receiver.answer(|_| 401);
    assert_eq!(
        rig.command(&["sinks", "test", "audit", "--json"])
            .await
            .code,
        Some(1)
    );
    assert!(
        rig.command(&["sinks"])
            .await
            .stdout
            .contains("audit  webhook  active")
    );

    rig.steer("nowhere", "pause", json!({}))
        .await
        .assert_problem(404, "no sink called nowhere");
    rig.get_as("prod-token", "/v1/sinks")
        .await
        .assert_problem(403, "workspace limit");
    for token in ["prod-admin-token", "approver-token"] {
        assert_eq!(
            rig.post_as(token, "/v1/sinks/audit/pause", json!({}))
                .await
                .status,
            403
        );
    }
}

#[tokio::test]
async fn an_operation_and_its_action_reach_a_sink() {
    let receiver = Receiver::start().await;
    let rig = Rig::with_sinks(
        &[receiver.sink("audit", "projects = 'Default Project', concurrency = 1,")],
        &[],
    )
    .await;
    rig.script(WEB, RunSpec::default());
    rig.until_state(&rig.operate(WEB, json!({})).await, "succeeded")
        .await;
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(receiver.taken(), rig.events().await);
}

//! Webhooks in.

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

/// The examples' dates are fixed, so retention must reach back to them.
const KEEP_EVERYTHING: &[(&str, &str)] = &[("RETENTION", "90y")];

/// Holds SQLite's write lock until it is closed.
async fn block_commits(rig: &Rig) -> SqliteConnection {
    let url = format!("sqlite://{}", rig.home.path().join("runbell.db").display());
    let mut connection = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN IMMEDIATE")
        .execute(&mut connection)
        .await
        .unwrap();
    connection
}

#[tokio::test]
async fn repeats_give_one_event_each_even_across_a_restart() {
    let mut rig = Rig::start(&[]).await;
    let variant = |hook: &Hook, n: i64| {
        hook.clone()
            .seconds_on(n / 2)
            .with("notification_configuration_id", format!("nc-{}", n % 2))
    };
    let planning = Hook::new("run-1", "planning", "planning");
    let applied = Hook::new("run-1", "completed", "applied");
    for n in 0..4 {
        rig.deliver(variant(&planning, n)).await;
    }
    rig.restart().await;
    for (hook, n) in [
        (&planning, 4),
        (&applied, 0),
        (&applied, 9),
        (&planning, 20),
        (&applied, 0),
    ] {
        rig.deliver(variant(hook, n)).await;
    }
    assert_eq!(rig.events_of("run-1").await, ["planning", "applied"]);
}

#[tokio::test]
async fn the_status_decides_the_phase_and_not_the_trigger() {
    let rig = Rig::start(&[]).await;
    for (trigger, status, phase) in [
        ("errored", "discarded", "discarded"),
        ("errored", "canceled", "canceled"),
        ("errored", "errored", "errored"),
        ("completed", "planned_and_finished", "plan_finished"),
        ("run_canceled", "force_canceled", "canceled"),
        ("policy_soft_failed", "policy_soft_failed", "errored"),
        (
            "pending_apply_approval",
            "policy_checked",
            "needs_confirmation",
        ),
        (
            "policy_override_required",
            "policy_override",
            "needs_override",
        ),
        ("invented", "applied", "applied"),
    ] {
        rig.deliver(Hook::new(status, trigger, status)).await;
        let run = rig.run(status).await;
        assert_eq!(
            (&run["status"], &run["phase"]),
            (&json!(status), &json!(phase))
        );
        assert_eq!(rig.events_of(status).await, [phase]);
    }
}

#[tokio::test]
async fn a_verification_request_is_answered_and_leaves_nothing() {
    let rig = Rig::start(&[]).await;
    let reply = rig.post_signed(&example("verification.json")).await;
    assert_eq!(
        (reply.status, reply.json),
        (200, json!({ "outcome": "verified" }))
    );
    assert_eq!(rig.runs("").await.len() + rig.events().await.len(), 0);
}

#[tokio::test]
async fn a_wrong_empty_or_missing_signature_is_refused_and_explained() {
    let rig = Rig::start(&[]).await;
    let body = Hook::new("run-1", "created", "pending").bytes();
    let (wrong, right) = (sign("another", &body), sign(SECRET, &body));
    for signature in [
        Some(""),
        None,
        Some(&wrong),
        Some(&right[..64]),
        Some("not hex"),
    ] {
        let reply = Reply::to(rig.webhook(signature, &body)).await;
        assert_eq!(reply.status, 401, "{signature:?}");
        assert_eq!(reply.headers["content-type"], "application/problem+json");
    }
    rig.service()
        .until_logged("the notification configuration has no token")
        .await;
    assert_eq!(
        rig.metric(r#"webhooks_total{outcome="wrong_signature"}"#)
            .await,
        3.0
    );
    assert_eq!(rig.runs("").await.len(), 0);
}

#[tokio::test]
async fn every_secret_verifies_and_a_metric_shows_which() {
    let rig = Rig::start(&[("TFE__WEBHOOK_SECRETS", "['new', 'old', 'older']")]).await;
    let body = example("verification.json");
    for secret in ["old", "new", "old"] {
        assert_eq!(
            Reply::to(rig.webhook(Some(&sign(secret, &body)), &body))
                .await
                .status,
            200
        );
    }
    let metrics = rig.get_as("", "/metrics").await.text;
    for (secret, uses) in [(0, 1), (1, 2), (2, 0)] {
        let line = format!("runbell_webhook_secret_uses_total{{secret=\"{secret}\"}} {uses}\n");
        assert!(metrics.contains(&line), "{metrics}");
    }
}

#[tokio::test]
async fn the_raw_bytes_are_verified_and_the_text_is_kept() {
    let rig = Rig::start(KEEP_EVERYTHING).await;
    let body = "\n{ \"notifications\" :[ {\"run_updated_at\":\"2026-03-04T10:15:30.000Z\",\t\
        \"run_status\":\"pending\",\"trigger\":\"run:created\"} ],\r\n\"run_id\":\"run-1\",\
        \"run_message\":\"\\u003cb\\u003e Zürich 東京 \\u0000\\n\",\"workspace_name\":\"web\",\
        \"workspace_id\":\"ws-1\",\"organization_name\":\"acme\"}\n";
    assert_eq!(rig.post_signed(body.as_bytes()).await.status, 200);
    assert_eq!(rig.run("run-1").await["message"], "<b> Zürich 東京 \0\n");
}

#[tokio::test]
async fn every_entry_is_used_whatever_the_payload_version() {
    let rig = Rig::start(&[]).await;
    for (run, version) in [("run-1", json!(1)), ("run-2", json!("2"))] {
        let entry = |trigger, status| Hook::new(run, trigger, status).0["notifications"][0].clone();
        let entries = json!([entry("planning", "planning"), entry("applying", "applying")]);
        let hook = Hook::new(run, "", "").with("notifications", entries);
        rig.deliver(hook.with("payload_version", version)).await;
        assert_eq!(rig.events_of(run).await, ["planning", "applying"]);
    }
}

#[tokio::test]
async fn a_tie_in_time_ends_applied_in_either_order() {
    let rig = Rig::start(&[]).await;
    let now = jiff::Timestamp::now();
    for (run, order) in [
        ("run-1", ["applying", "applied"]),
        ("run-2", ["applied", "applying"]),
    ] {
        for status in order {
            rig.deliver(Hook::new(run, "applying", status).at(now))
                .await;
        }
        assert_eq!(rig.run(run).await["phase"], "applied");
    }
}

#[tokio::test]
async fn every_payload_shape_becomes_its_event_once() {
    let rig = Rig::start(KEEP_EVERYTHING).await;
    let retriggered = |trigger: &str| {
        let text = String::from_utf8(example("assessment-v2.json")).unwrap();
        text.replace("assessment:drifted", trigger).into_bytes()
    };
    let examples = [
        "run-v1-no-project-fields.json",
        "run-v1.json",
        "run-v1-escaped-text.json",
        "assessment-v2.json",
        "auto-destroy-reminder.json",
        "auto-destroy-results.json",
        "auto-destroy-no-run.json",
        "change-request.json",
    ];
    let others = [
        "assessment:check_failure",
        "assessment:failed",
        "workspace:deleted",
        "workspace:novel",
    ];
    for body in examples
        .map(example)
        .into_iter()
        .chain(others.map(retriggered))
    {
        let through_another = String::from_utf8_lossy(&body).replace("nc-Ex4mpLe", "nc-An0ther");
        for body in [&body, through_another.as_bytes()] {
            assert_eq!(rig.post_signed(body).await.json["outcome"], "accepted");
        }
    }

    let mut events = rig.events().await;
    let types: Vec<_> = events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect();
    assert_eq!(
        types[8..],
        [
            "check_failed",
            "assessment_failed",
            "deleted",
            "notification"
        ]
        .map(|name| format!("runbell.workspace.{name}"))
    );
    events.truncate(8);
    for event in &mut events {
        for varying in ["id", "source", "time"] {
            assert!(std::mem::replace(&mut event[varying], json!("…")).is_string());
        }
    }
    insta::assert_json_snapshot!(events);
}

#[tokio::test]
async fn a_signed_body_that_cannot_be_read_is_kept_counted_and_listed() {
    let mut rig = Rig::start(&[]).await;
    let deep = "{\"a\":".repeat(100_000);
    for body in [b"\xff\0 not JSON", deep.as_bytes(), b"{}", b"{}"] {
        let reply = rig.post_signed(body).await;
        assert_eq!(
            (reply.status, reply.json),
            (200, json!({ "outcome": "unreadable" }))
        );
    }
    assert_eq!(
        rig.metric(r#"webhooks_total{outcome="unreadable"}"#).await,
        4.0
    );

    rig.restart().await;
    let first = rig.get("/v1/webhooks/unreadable?limit=2").await;
    let rest = rig
        .get(&format!(
            "/v1/webhooks/unreadable?cursor={}",
            first["next"].as_str().unwrap()
        ))
        .await;
    let kept = [first, rest]
        .map(|page| page["webhooks"].as_array().unwrap().clone())
        .concat();
    let mut bodies: Vec<_> = kept.iter().map(|it| it["body"].as_str().unwrap()).collect();
    bodies.sort();
    assert_eq!(bodies, [deep.as_str(), "{}", "\u{fffd}\0 not JSON"]);
    assert!(
        rig.command(&["unreadable"])
            .await
            .stdout
            .contains("nests deeper than 32")
    );
    assert_eq!(
        rig.get_as("prod-token", "/v1/webhooks/unreadable")
            .await
            .status,
        403
    );
}

#[tokio::test]
async fn a_body_may_be_one_mebibyte_and_no_more() {
    let rig = Rig::start(&[]).await;
    let mut body = Hook::new("run-1", "created", "pending").bytes();
    for (size, status) in [(1 << 20, 200), ((1 << 20) + 1, 413), (5 << 20, 413)] {
        body.resize(size, b' ');
        assert_eq!(rig.post_signed(&body).await.status, status);
    }
}

#[tokio::test]
async fn a_client_that_stalls_is_hung_up_on() {
    let rig = Rig::start(&[("HTTP__READ_TIMEOUT", "200ms")]).await;
    let head = "POST /hooks/tfe HTTP/1.1\r\nHost: runbell\r\nContent-Length: 50\r\n";
    for (sent, expected) in [
        (head.to_owned(), ""),
        (format!("{head}\r\n{{"), "HTTP/1.1 408"),
    ] {
        let mut socket = TcpStream::connect(rig.url.trim_start_matches("http://"))
            .await
            .unwrap();
        socket.write_all(sent.as_bytes()).await.unwrap();
        let mut answer = String::new();
        in_time("the hang-up", socket.read_to_string(&mut answer))
            .await
            .unwrap();
        assert!(answer.starts_with(expected), "{answer}");
    }
}

#[tokio::test]
async fn waiting_webhooks_share_a_commit_and_those_beyond_the_queue_get_503() {
    let rig = Rig::start(&[("HTTP__QUEUE_SIZE", "20")]).await;
    let lock = block_commits(&rig).await;
    let send = async |n| {
        let run = format!("run-{n}");
        (
            rig.post_signed(&Hook::new(&run, "created", "pending").bytes())
                .await,
            run,
        )
    };
    let mut replies: FuturesUnordered<_> = (0..60).map(send).collect();

    // Nothing can be committed, so the first answer can only be a refusal.
    let (refusal, _) = replies.next().await.unwrap();
    assert_eq!(
        (refusal.status, &refusal.headers["retry-after"]),
        (503, &"1".parse().unwrap())
    );
    lock.close().await.unwrap();

    let accepted = replies.filter_map(async |(reply, run)| (reply.status == 200).then_some(run));
    let mut accepted: Vec<String> = accepted.collect().await;
    let stored = rig
        .runs("")
        .await
        .into_iter()
        .map(|run| run["id"].as_str().unwrap().to_owned());
    let mut stored: Vec<_> = stored.collect();
    accepted.sort();
    stored.sort();
    assert!(accepted.len() >= 20);
    assert_eq!(accepted, stored);
    assert!(rig.metric("commits_total").await <= (accepted.len() - 19) as f64);
}

#[tokio::test]
async fn a_database_that_takes_no_writes_means_503_until_it_recovers() {
    let rig = Rig::start(&[]).await;
    let hook = Hook::new("run-1", "created", "pending");
    let lock = block_commits(&rig).await;
    assert_eq!(rig.post_signed(&hook.bytes()).await.status, 503);
    assert_eq!(rig.get_as("", "/readyz").await.status, 503);
    assert_eq!(rig.get_as("", "/healthz").await.status, 200);

    lock.close().await.unwrap();
    rig.deliver(hook).await;
    assert_eq!(rig.get_as("", "/readyz").await.status, 200);
    assert_ne!(rig.run("run-1").await["id"], Value::Null);
}

#[tokio::test]
async fn a_run_follows_its_workspace_to_a_new_name() {
    let rig = Rig::start(&[]).await;
    rig.deliver(Hook::life("run-1", 1).within(WEB)).await;
    rig.deliver(Hook::life("run-1", 3).within("acme/prod-web"))
        .await;
    assert!(rig.runs("workspace=acme/web").await.is_empty());
    assert_eq!(rig.runs("workspace=acme/prod-web").await.len(), 1);
}

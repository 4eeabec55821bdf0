//! The PagerDuty sink.

use runbell::sim::{Commit, Failure, Fault, Requests, RunSpec};
use serde_json::{Value, json};

use crate::support::*;

const KEY: &str = "0123456789abcdef0123456789abcdef";

async fn paging(more: &str, settings: &[(&str, &str)]) -> (Rig, Receiver) {
    let pager = Receiver::start().await;
    let url = pager.url.replace("in/path-that-is-secret", "v2/enqueue");
    let entry = sink(
        "pager",
        "pagerduty",
        &url,
        &format!("{more} routing_key = '{KEY}',"),
    );
    (Rig::with_sinks(&[entry], settings).await, pager)
}

fn failed_apply() -> RunSpec {
    RunSpec {
        failure: Some(Failure::Apply),
        ..RunSpec::auto_apply()
    }
}

/// What PagerDuty took, once the sink has nothing left to do.
async fn told(rig: &Rig, pager: &Receiver) -> Vec<String> {
    rig.until_sink("pager", "lag", 0).await;
    let line = |it: &Value| {
        let kind = it["dedup_key"]
            .as_str()
            .and_then(|it| it.split('/').nth(2))
            .unwrap_or("-");
        format!("{} {kind}", it["event_action"].as_str().unwrap_or("change"))
    };
    pager.taken().iter().map(line).collect()
}

#[tokio::test]
async fn only_a_failed_apply_pages_and_the_next_apply_resolves_it() {
    let (rig, pager) = paging("workspaces = 'acme/web',", &[]).await;
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    rig.run_in(WEB, failing(Failure::Plan), "errored").await;
    rig.run_in("acme/other", failed_apply(), "errored").await;
    let discarded = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await;
    rig.act(discarded, "discard").await;
    rig.until_phase(discarded, "discarded").await;
    assert!(told(&rig, &pager).await.is_empty());

    let commit = Some(Commit {
        sha: "4be1c0d7".repeat(5),
        branch: "main".into(),
        ..Commit::default()
    });
    let run = rig
        .run_in(
            WEB,
            RunSpec {
                commit,
                ..failed_apply()
            },
            "errored",
        )
        .await;
    let trigger = pager.until_requests(1).await.remove(0).json;
    let (payload, link) = (
        &trigger["payload"],
        trigger["links"][0]["href"].as_str().unwrap(),
    );
    assert_eq!(
        [
            &trigger["routing_key"],
            &payload["source"],
            &payload["severity"]
        ],
        [KEY, WEB, "error"]
    );
    assert!(
        payload["summary"]
            .as_str()
            .unwrap()
            .contains("an apply failed: Error: Quota exceeded"),
        "{payload}"
    );
    assert_eq!(payload["custom_details"]["commit"], "4be1c0d7".repeat(5));
    assert!(link.ends_with(&run.to_string()));

    // It has left the selector, and is still owed its resolve.
    rig.sim.rename_workspace(WEB, "renamed").unwrap();
    for _ in 0..2 {
        rig.run_in("acme/renamed", RunSpec::auto_apply(), "applied")
            .await;
    }
    assert_eq!(
        told(&rig, &pager).await,
        ["trigger failed_apply", "resolve failed_apply"]
    );
    assert_eq!(
        pager.taken()[1],
        json!({"routing_key": KEY, "event_action": "resolve", "dedup_key": trigger["dedup_key"]})
    );
}

#[tokio::test]
async fn a_failure_at_an_unknown_stage_or_in_an_unknown_project_pages() {
    let (rig, pager) = paging("projects = 'Payments',", &[]).await;
    rig.sim
        .intercept(Requests::get("").always(), Fault::StatusBefore(404));
    let errored = Hook::new("run-1", "run:errored", "errored");
    rig.deliver(
        errored
            .with("project_id", Value::Null)
            .with("project_name", Value::Null),
    )
    .await;
    assert_eq!(told(&rig, &pager).await, ["trigger failed_apply"]);
}

#[tokio::test]
async fn a_trigger_never_lands_after_its_resolve() {
    let (rig, pager) = paging("retry = ['1h'],", &[]).await;
    pager.answer(|it: &Value| {
        if it["payload"]["source"] == WEB {
            500
        } else {
            200
        }
    });
    rig.run_in(WEB, failed_apply(), "errored").await;
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    // Another workspace does not wait for it.
    rig.run_in("acme/other", failed_apply(), "errored").await;
    rig.until_sink("pager", "delivered", 1).await;
    pager.answer(|_| 200);
    rig.steer("pager", "resume", json!({})).await;
    assert_eq!(
        told(&rig, &pager).await[1..],
        ["trigger failed_apply", "resolve failed_apply"]
    );

    pager.answer(|_| Response {
        body: format!("invalid routing key {KEY}"),
        ..400.into()
    });
    rig.run_in(WEB, failed_apply(), "errored").await;
    let shown = rig.until_sink("pager", "dead_letters", 1).await;
    assert!(!shown.to_string().contains(KEY));
    pager.answer(|_| 200);
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    let before = told(&rig, &pager).await;
    rig.steer("pager", "redrive", json!({})).await;
    assert_eq!(told(&rig, &pager).await, before);
}

#[tokio::test]
async fn drift_bypasses_stuck_runs_and_change_events_are_there_for_those_who_ask() {
    let policies = "[{ name = 'production', workspaces = 'acme/prod-*', approvals = 1 }]";
    let settings = [
        QUICK,
        &[("POLICIES", policies), ("RECONCILE__STUCK_AFTER", "2s")],
    ]
    .concat();
    let (rig, pager) = paging(
        "alerts = ['drift', 'bypass', 'stuck'], change_events = true,",
        &settings,
    )
    .await;
    rig.post_signed(&example("assessment-v2.json")).await;
    rig.run_in(WEB, failed_apply(), "errored").await;
    assert_eq!(told(&rig, &pager).await, ["trigger drift"]);

    let run = rig.sim.start_run(
        WEB,
        RunSpec::default().hold_at(runbell::sim::Status::Planning),
    );
    pager.until_requests(2).await;
    rig.sim.release(run).unwrap();
    pager.until_requests(3).await;
    rig.run_in("acme/prod-db", RunSpec::auto_apply(), "applied")
        .await;
    let change = pager
        .until_requests(5)
        .await
        .into_iter()
        .find(|it| it.path == "/v2/change/enqueue")
        .unwrap();
    assert_eq!(change.json["payload"]["summary"], "acme/prod-db: applied");
    let mut lines = told(&rig, &pager).await;
    lines[3..].sort();
    assert_eq!(
        lines[1..],
        [
            "trigger stuck",
            "resolve stuck",
            "change -",
            "trigger bypass"
        ]
    );
}

//! What hangs off a run: logs, cost, checks, comments and its place in the queue.

use reqwest::Method;
use runbell::sim::Status::*;
use runbell::sim::{Check, Cost, Failure, PolicyKind, RunSpec};
use serde_json::{Value, json};

use super::support::{Tfe, WORKSPACE};

#[tokio::test]
async fn a_log_only_grows_and_closes_with_its_diagnostic() {
    let tfe = Tfe::start().await;
    let spec = RunSpec {
        failure: Some(Failure::Plan),
        error: "Bad CIDR\nToo wide.".into(),
        ..RunSpec::default()
    };
    let run = tfe.start_run(WORKSPACE, spec.hold_at(PlanQueued).hold_at(Planning));
    let plan = tfe.get(&format!("/runs/{run}/plan")).await;
    let url = plan.attribute("log-read-url").as_str().unwrap();
    let read = async |query: &str| {
        tfe.follow(Method::GET, &format!("{url}{query}"), b"")
            .await
            .text
    };
    assert_eq!(read("").await, "");

    tfe.release(run).unwrap();
    tfe.reach(run, Planning).await;
    let start = read("").await;
    assert!(start.starts_with("\u{2}Terraform v") && !start.contains('\u{3}'));
    assert_eq!(read("?offset=1&limit=9").await, "Terraform");

    tfe.release(run).unwrap();
    tfe.finish(run).await;
    let rest = read(&format!("?offset={}", start.len())).await;
    assert_eq!(read("").await, start + &rest);
    let last = rest.strip_suffix('\u{3}').unwrap().lines().last().unwrap();
    let last: Value = serde_json::from_str(last).unwrap();
    assert_eq!(
        (&last["@level"], &last["diagnostic"]["detail"]),
        (&json!("error"), &json!("Too wide."))
    );

    let read = tfe.get(&format!("/runs/{run}?include=plan,apply")).await;
    assert_eq!(read.included("plans")["status"], "errored");
    assert_eq!(read.included("applies")["status"], "unreachable");
}

#[tokio::test]
async fn a_cost_estimate_has_a_signed_delta_unless_the_run_is_targeted() {
    let tfe = Tfe::start().await;
    let cost = Some(Cost::Finished {
        prior_cents: 1005,
        proposed_cents: 1000,
    });
    tfe.script_default(
        WORKSPACE,
        RunSpec {
            cost,
            ..RunSpec::default()
        },
    );
    for (targets, status, delta) in [
        (json!(null), "finished", json!("-0.05")),
        (json!(["a.b"]), "skipped_due_to_targeting", json!(null)),
    ] {
        let attributes = json!({"auto-apply": true, "target-addrs": targets});
        let run = tfe
            .create_run(tfe.workspace, attributes)
            .await
            .id()
            .parse()
            .unwrap();
        assert_eq!(tfe.finish(run).await.status(), Applied);
        let read = tfe.get(&format!("/runs/{run}?include=cost_estimate")).await;
        assert_eq!(read.included("cost-estimates")["status"], status);
        assert_eq!(read.included("cost-estimates")["delta-monthly-cost"], delta);
    }
}

#[tokio::test]
async fn each_kind_of_override_works_only_in_its_turn_and_does_not_confirm() {
    let tfe = Tfe::start().await;
    let spec = RunSpec {
        tf_policy: Some(Check::SoftFail),
        policy_evaluation: Some((PolicyKind::Opa, Check::SoftFail)),
        policy_check: Some(Check::SoftFail),
        ..RunSpec::default()
    };
    let run = tfe.start_run(WORKSPACE, spec);
    let turns = [
        (
            TfPolicyOverride,
            "tf-policy-evaluations",
            "awaiting_override",
            "overridden",
        ),
        (
            PostPlanAwaitingDecision,
            "task-stages",
            "awaiting_override",
            "running",
        ),
        (PolicyOverride, "policy-checks", "soft_failed", "overridden"),
    ];
    let path = async |kind| {
        format!(
            "/{kind}/{}",
            tfe.get(&format!("/runs/{run}/{kind}")).await.ids()[0]
        )
    };
    let overriding = async |kind| {
        tfe.post(
            &format!("{}/actions/override", path(kind).await),
            json!({"comment": kind}),
        )
        .await
    };
    for (status, kind, before, after) in turns {
        tfe.reach(run, status).await;
        for (_, other, ..) in turns.into_iter().filter(|turn| turn.1 != kind) {
            assert_eq!(overriding(other).await.status, 409);
        }
        let waiting = tfe.get(&path(kind).await).await;
        assert_eq!(waiting.attribute("status"), before);
        assert_eq!(waiting.attribute("actions")["is-overridable"], true);
        assert_eq!(overriding(kind).await.attribute("status"), after);
    }
    let overridden = tfe.reach(run, PolicyChecked).await;
    assert!(overridden.is_confirmable());
    assert_eq!(overridden.comments(), turns.map(|turn| turn.1));

    let stages = tfe
        .get(&format!(
            "/runs/{run}/task-stages?include=policy_evaluations"
        ))
        .await;
    assert_eq!(
        stages.included("policy-evaluations")["status"],
        "overridden"
    );
    let output = tfe
        .get(&format!("{}/output", path("policy-checks").await))
        .await;
    assert!(output.text.starts_with("Sentinel Result: false"));
}

#[tokio::test]
async fn events_say_who_confirmed_and_who_commented() {
    let tfe = Tfe::start().await;
    let run = tfe.start_run(WORKSPACE, RunSpec::default());
    tfe.reach(run, Planned).await;
    tfe.confirm(run).unwrap();
    let comment = json!({"data": {"type": "comments", "attributes": {"body": "Noted"}}});
    let created = tfe.post(&format!("/runs/{run}/comments"), comment).await;
    assert_eq!(
        tfe.get(&format!("/runs/{run}/comments")).await.ids(),
        [created.id()]
    );

    let events = tfe
        .get(&format!("/runs/{run}/run-events?include=actor,comment"))
        .await;
    assert_eq!(events.included("users")["username"], "reviewer-1");
    assert_eq!(events.included("comments")["body"], "Noted");
    assert_eq!(
        tfe.get(&format!("/runs/{run}")).await.json["data"]["relationships"]["confirmed-by"],
        events.json["data"][0]["relationships"]["actor"],
    );
}

#[tokio::test]
async fn the_queue_and_the_lock_say_why_a_run_waits() {
    let tfe = Tfe::start().await;
    tfe.configure(|options| options.run_slots = Some(1));
    tfe.start_run("acme/a", RunSpec::default().hold_at(Planning));
    let queued = tfe.start_run("acme/b", RunSpec::default());
    tfe.reach(queued, PlanQueued).await;
    let queue = tfe.get("/organizations/acme/runs/queue").await;
    assert_eq!(queue.ids()[1], queued.to_string());
    assert_eq!(queue.json["data"][1]["attributes"]["position-in-queue"], 2);
    let capacity = tfe.get("/organizations/acme/capacity").await;
    assert_eq!(
        capacity.json["data"]["attributes"],
        json!({"pending": 1, "running": 1})
    );

    tfe.lock(WORKSPACE).unwrap();
    tfe.start_run(WORKSPACE, RunSpec::default());
    let locked = tfe
        .get("/organizations/acme/workspaces/network?include=locked_by,current_run")
        .await;
    assert_eq!(locked.included("users")["username"], "operator-1");
    assert_eq!(locked.included("runs")["status"], "pending");
}

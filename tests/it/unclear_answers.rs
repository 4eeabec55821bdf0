//! An answer that proves nothing is never taken for a clear one.

use std::fs;

use runbell::sim::{Check, Commit, Fault, Output, Requests, RunSpec, Status, Token};
use serde_json::{Value, json};

use crate::support::*;

const SETTLING: &[(&str, &str)] = &[("OPERATIONS__SETTLE_TIME", "50ms")];

fn detail(it: &Value) -> &str {
    it["detail"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn an_upload_is_the_workspaces_configuration_only_once_it_is_applied() {
    let rig = Rig::scripted(RunSpec::default()).await;
    fs::create_dir(rig.home.path().join("code")).unwrap();
    fs::write(rig.home.path().join("code/main.tf"), "").unwrap();
    let plain_apply = async || {
        rig.until_state(&rig.operate(WEB, json!({})).await, "succeeded")
            .await;
        rig.sim.runs().pop().unwrap().version
    };

    let started = rig
        .command(&["apply", WEB, "--dir", "code", "--no-wait"])
        .await;
    rig.until_state(started.stdout.trim(), "waiting").await;
    rig.command(&["cancel", started.stdout.trim()]).await;
    let direct = rig
        .http
        .post(format!("{}/v1/configurations?workspace={WEB}", rig.url));
    assert_eq!(
        Reply::to(direct.bearer_auth(ADMIN).body(vec![0x1f, 0x8b]))
            .await
            .status,
        201
    );
    assert_eq!(plain_apply().await, rig.sim.versions_in(WEB)[0].id);

    let applied = rig
        .command(&["apply", WEB, "--dir", "code", "--auto-approve"])
        .await;
    assert_eq!(applied.code, Some(0), "{applied:?}");
    assert_eq!(plain_apply().await, rig.sim.versions_in(WEB)[3].id);
}

#[tokio::test]
async fn a_proxys_answer_does_not_prove_that_no_run_was_made() {
    let rig = Rig::start(SETTLING).await;
    for status in [302, 307, 400, 401, 403, 404, 408, 429, 499] {
        let workspace = format!("acme/after-{status}");
        rig.script(&workspace, RunSpec::default());
        rig.sim
            .intercept(Requests::post("/runs$"), Fault::StatusAfter(status));
        rig.until_state(&rig.operate(&workspace, json!({})).await, "succeeded")
            .await;
        assert_eq!(rig.sim.runs_in(&workspace).len(), 1, "{status}");
    }
}

#[tokio::test]
async fn a_proxys_answer_does_not_prove_that_an_action_was_refused() {
    let rig = Rig::start(&[]).await;
    for status in [302, 404, 408, 499] {
        let run = rig
            .run_in(WEB, RunSpec::default(), "needs_confirmation")
            .await;
        rig.sim
            .intercept(Requests::post("/actions/apply"), Fault::StatusAfter(status));
        assert_eq!(rig.act(run, "confirm").await.status, 202, "{status}");
        assert_eq!(
            rig.until_phase(run, "applied").await["decisions"][0]["by"],
            "root"
        );
    }
}

#[tokio::test]
async fn a_proxy_that_never_lets_the_request_through_fails_the_operation() {
    let rig = Rig::start(SETTLING).await;
    rig.script(WEB, RunSpec::default());
    rig.sim
        .intercept(Requests::post("/runs$").always(), Fault::StatusBefore(403));
    let failed = rig
        .until_state(&rig.operate(WEB, json!({})).await, "failed")
        .await;
    assert!(
        detail(&failed).contains("10 tries") && detail(&failed).contains("403"),
        "{failed:#}"
    );
}

#[tokio::test]
async fn a_workspace_that_is_deleted_after_an_unclear_answer_fails_the_operation() {
    let rig = Rig::scripted(RunSpec::default()).await;
    let held = rig
        .sim
        .intercept(Requests::post("/runs$"), Fault::HoldBefore);
    let id = rig.operate(WEB, json!({})).await;
    rig.sim.until_caught(held).await;
    rig.sim.delete_workspace(WEB).unwrap();
    let proxy = rig.sim.intercept(
        Requests::get("/workspaces/").always(),
        Fault::StatusBefore(404),
    );
    rig.sim.abort(held);

    assert_eq!(
        rig.until_detail(&id, "answered 404").await["state"],
        "pending"
    );
    rig.sim.clear(proxy);
    assert!(detail(&rig.until_state(&id, "failed").await).contains("has been deleted"));
}

#[tokio::test]
async fn a_list_without_end_outlasts_no_time_out_deadline_or_cancel() {
    let endless = |it: &mut Exchange| {
        if it.path.ends_with("/varsets") {
            it.json["meta"]["pagination"]["next-page"] = json!(it.page + 1);
        }
    };
    // Slow enough that the limit on pages cannot be what ends them.
    let rig = Rig::behind_proxy(&[("TFE__REQUESTS_PER_SECOND", "10")], endless).await;
    let start = async |workspace: &str, timeout: &str, deadline: Option<&str>| {
        rig.script(workspace, RunSpec::default());
        let require = json!({"variable_sets": ["aws"], "timeout": timeout});
        rig.operate(workspace, json!({"require": require, "deadline": deadline}))
            .await
    };
    let canceled = start("acme/c", "1h", None).await;
    rig.sim
        .until(|world| {
            world
                .requests()
                .iter()
                .any(|it| it.path.ends_with("/varsets"))
        })
        .await;
    let (timed, late) = (
        start("acme/a", "1s", None).await,
        start("acme/b", "1h", Some("1s")).await,
    );
    rig.post_as(
        ADMIN,
        &format!("/v1/operations/{canceled}/cancel"),
        json!({}),
    )
    .await;

    assert_eq!(
        rig.until_state(&timed, "failed").await["reason"],
        "requirements_missing"
    );
    assert_eq!(
        rig.until_state(&late, "failed").await["reason"],
        "deadline_passed"
    );
    rig.until_state(&canceled, "canceled").await;
}

#[tokio::test]
async fn a_list_that_is_not_whole_is_an_error() {
    type Damage = fn(&mut Exchange);
    let cases: [(Damage, &str); 6] = [
        (
            |it| it.json = json!({"data": [], "meta": {"pagination": {"next-page": it.page + 1}}}),
            "more than 500 pages",
        ),
        (
            |it| it.json["meta"]["pagination"]["next-page"] = json!(1),
            "goes back",
        ),
        (
            |it| it.json["meta"]["pagination"]["next-page"] = json!("two"),
            "not the expected JSON",
        ),
        (
            |it| it.json["data"][1]["attributes"]["name"] = Value::Null,
            "cannot be read",
        ),
        (
            |it| it.json["data"][1]["attributes"]["tag-names"] = json!(7),
            "cannot be read",
        ),
        (
            |it| it.json["data"][1]["relationships"] = Value::Null,
            "cannot be read",
        ),
    ];
    for (damage, words) in cases {
        let of_lists = move |it: &mut Exchange| {
            if it.path.ends_with("/workspaces") {
                damage(it)
            }
        };
        let rig = Rig::behind_proxy(&[], of_lists).await;
        for name in ["a", "b", "c"] {
            rig.sim.add_workspace("acme", name);
        }
        let request = json!({"dry_run": true, "steps": [{"workspace": "acme/*"}]});
        rig.post_as(ADMIN, "/v1/rollouts", request)
            .await
            .assert_problem(502, words);
    }
}

#[tokio::test]
async fn a_commits_runs_are_all_found_or_none() {
    let damage = |it: &mut Exchange| {
        if let Some(status) = it.json.pointer_mut("/data/0/attributes/status") {
            status.take();
        }
    };
    let rig = Rig::behind_proxy(&[], damage).await;
    let commit = Commit {
        sha: "4be1c0d7".repeat(5),
        branch: "main".into(),
        message: "Add a subnet".into(),
        pull_request: None,
    };
    rig.sim.start_run(
        WEB,
        RunSpec {
            commit: Some(commit),
            ..RunSpec::default()
        },
    );
    rig.get_as(ADMIN, "/v1/commits/4be1c0d7/runs")
        .await
        .assert_problem(502, "cannot be read");
}

#[tokio::test]
async fn what_tfe_leaves_unsaid_is_taken_for_a_destroy_and_for_sensitive() {
    let forgetful = |it: &mut Exchange| {
        for pointer in [
            "/data/attributes/is-destroy",
            "/data/0/attributes/sensitive",
        ] {
            it.json.pointer_mut(pointer).map(Value::take);
        }
    };
    let rig = Rig::behind_proxy(&[], forgetful).await;
    let run = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await;
    rig.act_as("approver-token", run, "confirm")
        .await
        .assert_problem(403, "`destroy` scope");
    assert_eq!(rig.run(run).await["destroy"], Value::Null);
    assert_eq!(rig.act(run, "confirm").await.status, 202);

    let outputs = vec![Output::new("a", 1), Output::new("b", 2)];
    rig.script(
        WEB,
        RunSpec {
            outputs,
            ..RunSpec::default()
        },
    );
    let own = rig
        .until_state(&rig.operate(WEB, json!({})).await, "succeeded")
        .await;
    assert_eq!(own["outputs"], json!({"b": 2}));
}

#[tokio::test]
async fn an_override_is_recorded_even_if_the_next_one_is_refused() {
    // TFE knows no check by the second id, and so refuses to override it.
    let second_check = |it: &mut Exchange| {
        if it.path.ends_with("/policy-checks") {
            let mut second = it.json["data"][0].clone();
            second["id"] = json!("polchk-second");
            it.json["data"].as_array_mut().unwrap().push(second);
        }
    };
    let rig = Rig::behind_proxy(&[], second_check).await;
    let spec = RunSpec {
        policy_check: Some(Check::SoftFail),
        ..RunSpec::default()
    };
    let run = rig.run_in(WEB, spec, "needs_override").await;

    rig.act(run, "override")
        .await
        .assert_problem(409, "was overridden, but the next was not");
    let decision = rig.run(run).await["decisions"][0].take();
    assert_eq!(
        (&decision["action"], &decision["by"]),
        (&json!("override"), &json!("root"))
    );
    assert!(rig.events_of(run).await.contains(&"action".to_owned()));
}

#[tokio::test]
async fn a_rollout_waits_while_tfes_token_has_expired_and_goes_on_after_a_reload() {
    let rig = Rig::with_file("tfe.token = 'sim-token'", &["TFE__TOKEN"]).await;
    for name in ["first", "confirming", "creating", "checking"] {
        rig.script(&format!("acme/{name}"), RunSpec::default());
    }
    rig.until_state(
        &rig.operate("acme/checking", json!({"revision": "r1"}))
            .await,
        "succeeded",
    )
    .await;
    rig.script(
        "acme/confirming",
        RunSpec::default().hold_at(Status::Planning),
    );
    let request = json!({"confirm": "auto", "steps": [
        {"workspace": "acme/first", "confirm": "manual"},
        {"workspace": "acme/confirming"},
        {"workspace": "acme/creating", "after": ["acme/first"]},
        {"workspace": "acme/checking", "after": ["acme/first"], "revision": "r1"},
    ]});
    let id = rig.start_rollout(ADMIN, request).await;
    let first = rig.until_step(&id, 0, |it| it["state"] == "waiting").await;
    let planning = rig
        .until_tfe_run("acme/confirming", 0, |run| run.status() == Status::Planning)
        .await;

    // The token expires between the first step's last call and the next steps' first.
    let last_call = rig
        .sim
        .intercept(Requests::get("state-version-outputs"), Fault::HoldAfter);
    rig.act(first["run"].as_str().unwrap(), "confirm").await;
    rig.sim.until_caught(last_call).await;
    rig.sim.expire_token("sim-token");
    rig.sim.clear(last_call);
    rig.sim.release(planning.id).unwrap();
    for number in 1..4 {
        let step = rig
            .until_step(&id, number, |it| detail(it).contains("has expired"))
            .await;
        assert_ne!(step["state"], "failed");
    }

    rig.sim.add_token(Token::new("renewed"));
    rig.reload("tfe.token = 'renewed'", "ok").await;
    let done = rig.get(&format!("/v1/rollouts/{id}/wait")).await;
    assert_eq!(done["rollout"]["counts"], json!({"succeeded": 4}));
}

#[tokio::test]
async fn a_proxys_refusal_of_a_read_leaves_no_run_behind() {
    let rig = Rig::scripted(RunSpec::default()).await;
    let id = rig.operate(WEB, json!({"confirm": "manual"})).await;
    rig.until_state(&id, "waiting").await;
    rig.sim.intercept(
        Requests::get("/runs/run-").times(4),
        Fault::StatusBefore(403),
    );
    rig.command(&["cancel", &id]).await;
    rig.until_state(&id, "canceled").await;
    assert_eq!(rig.sim.runs()[0].status(), Status::Discarded);
}

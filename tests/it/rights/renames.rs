//! A workspace that is renamed into or out of a token's reach.

use super::*;

#[tokio::test]
async fn the_first_request_after_a_rename_already_goes_by_the_new_name() {
    let rig = start(&[]).await;
    let routes = [
        "confirm",
        "discard",
        "cancel",
        "override",
        "details",
        "logs/plan",
    ];
    for (number, route) in routes.into_iter().enumerate() {
        let run = waiting_run(&rig, &format!("acme/dev-{number}")).await;
        let path = format!("/v1/runs/{run}/{route}");
        assert_eq!(
            rig.get_as(DEV, &format!("/v1/runs/{run}/details"))
                .await
                .status,
            200
        );
        rig.sim
            .rename_workspace(&format!("acme/dev-{number}"), &format!("prod-{number}"))
            .unwrap();
        let reply = match number {
            ..4 => rig.act_as(DEV, run, route).await,
            _ => rig.get_as(DEV, &path).await,
        };
        reply.assert_problem(404, "no run");
    }
    assert_eq!(rig.posts_to(""), 0);

    let run = waiting_run(&rig, "acme/staging").await;
    rig.sim
        .rename_workspace("acme/staging", "dev-staging")
        .unwrap();
    assert_eq!(rig.act_as(DEV, run, "confirm").await.status, 202);
}

#[tokio::test]
async fn outputs_and_cancels_go_by_the_new_name() {
    let rig = start(&[]).await;
    for (name, route) in [("a", ""), ("b", "/wait")] {
        let workspace = format!("acme/dev-{name}");
        rig.script(&workspace, with_outputs());
        let id = rig.operate(&workspace, json!({})).await;
        rig.until_state(&id, "succeeded").await;
        let path = format!("/v1/operations/{id}{route}");
        assert!(rig.get_as(DEV, &path).await.text.contains("hidden-output"));
        rig.sim
            .rename_workspace(&workspace, &format!("prod-{name}"))
            .unwrap();
        rig.get_as(DEV, &path)
            .await
            .assert_problem(404, "no operation");
    }

    rig.script("acme/dev-c", RunSpec::default());
    rig.script("acme/dev-d", RunSpec::default());
    let operation = rig
        .operate("acme/dev-c", json!({"confirm": "manual"}))
        .await;
    let rollout = rig
        .start_rollout(DEV, json!({"steps": [{"workspace": "acme/dev-d"}]}))
        .await;
    rig.until_state(&operation, "waiting").await;
    rig.until_step(&rollout, 0, |it| it["state"] == "waiting")
        .await;
    for (name, path) in [
        ("c", format!("operations/{operation}")),
        ("d", format!("rollouts/{rollout}")),
    ] {
        rig.sim
            .rename_workspace(&format!("acme/dev-{name}"), &format!("prod-{name}"))
            .unwrap();
        assert_eq!(
            rig.post_as(DEV, &format!("/v1/{path}/cancel"), json!({}))
                .await
                .status,
            404
        );
    }
}

#[tokio::test]
async fn an_operation_does_not_confirm_in_a_workspace_that_has_left_its_tokens() {
    let rig = start(&[]).await;
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Planning));
    let id = rig
        .post_as(DEV, "/v1/operations", apply("acme/dev-a", json!({})))
        .await
        .json["id"]
        .take();
    let run = rig
        .until_tfe_run("acme/dev-a", 0, |run| run.status() == Status::Planning)
        .await;
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    rig.sim.release(run.id).unwrap();

    let held = rig.until_state(id.as_str().unwrap(), "waiting").await;
    assert!(
        held["held_because"]
            .as_str()
            .unwrap()
            .contains("may no longer confirm it in acme/prod-a")
    );
    assert_eq!(rig.posts_to("/actions/"), 0);
}

#[tokio::test]
async fn a_quiet_workspaces_rename_is_found_and_a_replayed_webhook_does_not_undo_it() {
    let rig = start(&[("RECONCILE__NAMES_INTERVAL", "200ms")]).await;
    let run = rig
        .run_in("acme/dev-a", RunSpec::auto_apply(), "applied")
        .await;
    let path = format!("/v1/runs/{run}");
    let old = Hook::new(&run.to_string(), "planning", "planning")
        .within("acme/dev-a")
        .seconds_on(-60);
    assert_eq!(rig.get_as(DEV, &path).await.status, 200);
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    eventually("the rename", async || {
        rig.get_as(DEV, &path).await.status == 404
    })
    .await;

    rig.sim.set_outage(true);
    rig.deliver(old).await;
    assert_eq!(rig.get_as(DEV, &path).await.status, 404);
    assert_eq!(
        rig.runs("workspace=acme/prod-a").await[0]["workspace"],
        "acme/prod-a"
    );
}

#[tokio::test]
async fn names_are_not_listed_unless_some_right_depends_on_them() {
    let mut rig = Rig::prepare(&[
        ("CONFIG", "runbell.toml"),
        ("TOKENS", ""),
        ("RECONCILE__NAMES_INTERVAL", "1ms"),
    ])
    .await;
    rig.write_settings(&tokens(""));
    rig.serve().await;
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    assert_eq!(rig.sim.requests().len(), 0);
    rig.reload(&dev_token(DEV, "acme/dev-*"), "ok").await;
    eventually("a list", async || {
        rig.sim.count(&Requests::get("/acme/workspaces")) > 0
    })
    .await;
}

#[tokio::test]
async fn a_renamed_workspace_leaves_failed_when_it_succeeds() {
    let rig = start(&[]).await;
    let failing = RunSpec {
        failure: Some(Failure::Plan),
        ..RunSpec::default()
    };
    rig.run_in("acme/dev-a", failing, "errored").await;
    let admin = rig.sign_in(ADMIN).await;
    assert!(admin.page("/").await.contains("<strong>1</strong>failed"));
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    rig.run_in("acme/prod-a", RunSpec::auto_apply(), "applied")
        .await;
    assert!(admin.page("/").await.contains("<strong>0</strong>failed"));
}

#[tokio::test]
async fn a_step_starts_no_run_in_a_workspace_that_has_left_its_token() {
    let rig = start(&[]).await;
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Planning));
    rig.script("acme/dev-b", RunSpec::default());
    let steps =
        json!([{"workspace": "acme/dev-a"}, {"workspace": "acme/dev-b", "after": ["acme/dev-a"]}]);
    let request = json!({"confirm": "auto", "variables": {"v": 1}, "steps": steps});
    let rollout = rig.start_rollout(DEV, request).await;
    let first = rig
        .until_tfe_run("acme/dev-a", 0, |run| run.status() == Status::Planning)
        .await;
    rig.sim.rename_workspace("acme/dev-b", "prod-b").unwrap();
    rig.sim.release(first.id).unwrap();

    let step = rig
        .until_step(&rollout, 1, |it| it["state"] == "failed")
        .await;
    assert!(step["detail"].as_str().unwrap().contains("no longer among"));
    assert!(rig.sim.runs_in("acme/prod-b").is_empty());
}

#[tokio::test]
async fn the_answer_to_creating_a_run_does_not_undo_a_rename() {
    let rig = start(&[]).await;
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Pending));
    let before = rig
        .sim
        .intercept(Requests::post("/runs$"), Fault::HoldBefore);
    let id = rig.operate("acme/dev-a", json!({})).await;
    rig.sim.until_caught(before).await;
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    // No read can settle it.
    rig.sim.intercept(
        Requests::get("/workspaces/").always(),
        Fault::StatusBefore(503),
    );
    let workspace = rig.operation(&id).await["workspace_id"].take();
    let other = Hook::life("run-other", 1)
        .within("acme/prod-a")
        .seconds_on(2);
    rig.deliver(other.with("workspace_id", workspace)).await;
    rig.sim.unset_webhook();
    rig.sim.clear(before);

    assert_eq!(
        rig.until_state(&id, "running").await["workspace"],
        "acme/prod-a"
    );
}

#[tokio::test]
async fn a_rename_that_the_released_build_knew_of_outlasts_the_upgrade() {
    let mut rig = Rig::prepare(&[("TFE__TOKEN", ""), ("RETENTION", "36500d")]).await;
    std::fs::copy(released("format-1/runbell.db"), rig.sqlite_file()).unwrap();
    rig.execute(r#"UPDATE runs SET state = replace(state, '"acme/run-3"', '"acme/prod-3"')"#)
        .await;
    rig.serve().await;
    assert_eq!(
        rig.get_as("prod-token", "/v1/runs").await.json["runs"][0]["id"],
        "run-3"
    );
}

//! Rollouts in waves, and pausing one.

use std::time::Duration;

use runbell::sim::{Failure, Status};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::app::simulation::rig::*;

/// Over `acme/app-0` to `acme/app-7`.
async fn roll_out(rig: &Rig, mut request: Value) -> String {
    for number in 0..8 {
        rig.sim.add_workspace("acme", &format!("app-{number}"));
    }
    request["confirm"] = json!("auto");
    request["steps"] = json!([{"workspace": "acme/app-*"}]);
    rig.start_rollout(ADMIN, request).await
}

async fn until(rig: &Rig, id: &str, pointer: &str, value: impl Into<Value>) -> Value {
    let (path, value) = (format!("/v1/rollouts/{id}"), value.into());
    eventually(pointer, async || {
        rig.get(&path).await.pointer(pointer) == Some(&value)
    })
    .await;
    rig.get(&path).await
}

async fn steer(rig: &Rig, token: &str, id: &str, verb: &str, body: Value) -> Reply {
    rig.post_as(token, &format!("/v1/rollouts/{id}/{verb}"), body)
        .await
}

#[tokio::test(start_paused = true)]
async fn waves_grow_and_the_pause_between_them_outlasts_a_restart() {
    let mut rig = Rig::start(&[]).await;
    let waves = json!({"sizes": [1, "30%"], "pause": "10m"});
    let id = roll_out(&rig, json!({"waves": waves, "skip": ["acme/app-0"]})).await;
    let held = until(&rig, &id, "/hold/wave", 2).await;
    let waves = Vec::from_iter(
        held["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["wave"].clone()),
    );
    assert_eq!(waves, [1, 1, 2, 2, 2, 3, 3, 3]);
    assert_eq!(
        (&held["state"], &held["hold"]["reason"]),
        (&json!("running"), &json!("interval"))
    );

    sleep(Duration::from_mins(5)).await;
    rig.restart().await;
    sleep(Duration::from_mins(4)).await;
    assert_eq!(rig.sim.runs().len(), 1);
    sleep(Duration::from_mins(1)).await;
    until(&rig, &id, "/hold/wave", 3).await;
    assert_eq!(rig.sim.runs().len(), 4);
    sleep(Duration::from_mins(10)).await;
    let done = until(&rig, &id, "/state", "succeeded").await;
    assert_eq!(done["counts"], json!({"succeeded": 7, "skipped": 1}));
}

#[tokio::test(start_paused = true)]
async fn a_wave_is_approved_once_by_somebody_who_may_and_not_by_ending_a_pause() {
    let rig = Rig::start(&[]).await;
    let id = roll_out(&rig, json!({"waves": {"sizes": [1, 2], "approval": true}})).await;
    let held = until(&rig, &id, "/state", "waiting").await;
    assert_eq!(held["hold"]["detail"], "wave 2 waits for an approval");
    steer(&rig, "operator-token", &id, "pause", json!({})).await;
    assert_eq!(
        steer(&rig, ADMIN, &id, "resume", json!({})).await.status,
        202
    );
    let again = steer(&rig, ADMIN, &id, "resume", json!({})).await;
    again.assert_problem(409, "--wave 2");
    let refused = steer(&rig, "operator-token", &id, "resume", json!({"wave": 2})).await;
    refused.assert_problem(403, "`approve`");
    sleep(Duration::from_hours(1)).await;
    assert_eq!(rig.sim.runs().len(), 1);

    assert_eq!(
        steer(&rig, ADMIN, &id, "resume", json!({"wave": 2}))
            .await
            .status,
        202
    );
    until(&rig, &id, "/hold/wave", 3).await;
    let late = steer(&rig, ADMIN, &id, "resume", json!({"wave": 2})).await;
    late.assert_problem(409, "wave 3 waits");
    assert_eq!(rig.sim.runs().len(), 3);
    steer(&rig, ADMIN, &id, "cancel", json!({})).await;
    let ended = until(&rig, &id, "/state", "canceled").await;
    assert_eq!(ended["steps"][7]["detail"], "root canceled the rollout");
    assert_eq!(ended["hold"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_failed_canary_stops_everything_whatever_the_budget() {
    let rig = Rig::start(&[]).await;
    rig.sim.script_next("acme/app-0", failing(Failure::Apply));
    let id = roll_out(&rig, json!({"waves": {"sizes": [1]}, "max_failures": 5})).await;
    let failed = until(&rig, &id, "/state", "failed").await;
    assert_eq!(
        failed["steps"][7]["detail"],
        "the first wave has failed: acme/app-0"
    );
    assert_eq!(rig.sim.runs().len(), 1);
    steer(&rig, ADMIN, &id, "resume", json!({})).await;
    until(&rig, &id, "/state", "succeeded").await;
    let runs = rig.sim.runs();
    assert!(
        runs[2..]
            .iter()
            .all(|it| runs[1].ended_at().unwrap() <= it.created_at)
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_the_steps_in_flight_end_and_resuming_repeats_no_failure() {
    let rig = Rig::start(&[]).await;
    rig.sim.script_next(
        "acme/app-0",
        failing(Failure::Apply).hold_at(Status::Applying),
    );
    let id = roll_out(&rig, json!({"max_parallel": 1})).await;
    let run = rig
        .until_tfe_run("acme/app-0", 0, |it| it.status() == Status::Applying)
        .await;
    let paused = steer(&rig, ADMIN, &id, "pause", json!({"comment": "INC-7"}))
        .await
        .json;
    assert_eq!(paused["hold"]["detail"], "root paused the rollout: INC-7");
    for (skip, fault) in [
        ("acme/app-0", "under way"),
        ("acme/db", "not in the rollout"),
    ] {
        let refused = steer(&rig, ADMIN, &id, "resume", json!({"skip": [skip]})).await;
        refused.assert_problem(409, fault);
    }
    rig.sim.release(run.id).unwrap();
    until(&rig, &id, "/state", "waiting").await;
    sleep(Duration::from_hours(1)).await;
    assert_eq!(rig.sim.runs().len(), 1);

    steer(&rig, ADMIN, &id, "resume", json!({"skip": ["acme/app-7"]})).await;
    let ended = until(&rig, &id, "/state", "failed").await;
    assert_eq!(
        ended["counts"],
        json!({"succeeded": 6, "failed": 1, "skipped": 1})
    );
    let entries = rig.audit(&format!("subject={id}&result=ok")).await;
    assert_eq!(entries[1]["comment"], "INC-7");
    assert_eq!(
        entries[2]["detail"],
        "ended the pause, and left out acme/app-7"
    );
}

#[tokio::test(start_paused = true)]
async fn the_order_holds_through_a_step_that_is_left_out() {
    let rig = Rig::start(&[]).await;
    for name in ["network", "cluster", "app"] {
        rig.sim.add_workspace("acme", name);
    }
    rig.sim.script_next(
        "acme/network",
        failing(Failure::Apply).hold_at(Status::Applying),
    );
    let steps = json!([
        {"workspace": "acme/network"},
        {"workspace": "acme/cluster", "after": ["acme/network"]},
        {"workspace": "acme/app", "after": ["acme/cluster"]},
    ]);
    let request = json!({"confirm": "auto", "skip": ["acme/cluster"], "steps": steps});
    let id = rig.start_rollout(ADMIN, request).await;
    let run = rig
        .until_tfe_run("acme/network", 0, |it| it.status() == Status::Applying)
        .await;
    sleep(Duration::from_mins(1)).await;
    rig.sim.release(run.id).unwrap();
    let failed = until(&rig, &id, "/state", "failed").await;
    assert_eq!(failed["steps"][2]["detail"], "acme/network did not succeed");
    steer(&rig, ADMIN, &id, "resume", json!({})).await;
    until(&rig, &id, "/state", "succeeded").await;
    let runs = rig.sim.runs();
    assert!(runs.len() == 3 && runs[1].ended_at().unwrap() <= runs[2].created_at);
}

#[tokio::test(start_paused = true)]
async fn repeated_steps_keep_to_their_waves_and_approvals() {
    let rig = Rig::start(&[]).await;
    rig.sim.add_workspace("acme", "app-0");
    for workspace in ["acme/app-1", "acme/app-2"] {
        rig.sim.script_next(workspace, failing(Failure::Apply));
    }
    let waves = json!({"sizes": [1, 1], "approval": true});
    let id = roll_out(&rig, json!({"waves": waves, "max_failures": 5})).await;
    for wave in [2, 3] {
        until(&rig, &id, "/hold/wave", wave).await;
        steer(&rig, ADMIN, &id, "resume", json!({"wave": wave})).await;
    }
    until(&rig, &id, "/state", "failed").await;
    steer(&rig, ADMIN, &id, "resume", json!({})).await;
    let held = until(&rig, &id, "/hold/wave", 3).await;
    assert_eq!(held["counts"], json!({"succeeded": 7, "pending": 1}));
}

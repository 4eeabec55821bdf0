//! Freezes.

use std::time::Duration;

use runbell::sim::RunSpec;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    app::simulation::rig::{people::*, *},
    domain::time::Clock,
};

async fn freeze(rig: &Rig, request: Value) -> Value {
    let reply = rig.post_as(ADMIN, "/v1/freezes", request).await;
    assert_eq!(reply.status, 201, "{}", reply.text);
    reply.json
}

#[tokio::test(start_paused = true)]
async fn an_operation_waits_out_a_freeze_and_says_until_when() {
    let mut rig = Rig::under("").await;
    rig.script(PROD, RunSpec::default());
    rig.script(WEB, RunSpec::default());
    let set = freeze(
        &rig,
        json!({"reason": "INC-7", "workspaces": ["acme/prod-*"], "duration": "20m"}),
    )
    .await;
    let until = &set["ends_at"].as_str().unwrap()[..19];

    let operation = rig.operate(PROD, json!({})).await;
    let waiting = rig
        .until_detail(&operation, &format!("frozen until {until}Z"))
        .await;
    assert_eq!(
        (&waiting["state"], &waiting["run"]["freeze"]["reason"]),
        (&json!("waiting"), &json!("INC-7"))
    );
    assert!(
        waiting["detail"]
            .as_str()
            .unwrap()
            .ends_with("then confirmed by itself")
    );
    let refused = rig
        .act(waiting["run"]["id"].as_str().unwrap(), "confirm")
        .await;
    assert_eq!(
        (refused.status, &refused.json["type"]),
        (409, &json!("urn:runbell:problem:frozen"))
    );
    rig.until_state(&rig.operate(WEB, json!({})).await, "succeeded")
        .await;

    rig.restart().await;
    sleep(Duration::from_mins(19)).await;
    assert_eq!(rig.posts_to("/actions/apply"), 1);
    sleep(Duration::from_secs(30)).await;
    rig.until_state(&operation, "succeeded").await;
    assert_eq!(rig.get("/v1/freezes").await["freezes"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn no_approval_is_taken_in_a_freeze_and_none_fires_when_it_ends() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    rig.approve("two", run).await;
    let id = freeze(&rig, json!({"reason": "INC-7"})).await["id"].take();
    eventually("the freeze", async || {
        rig.run(run).await["freeze"]["policy"] == id
    })
    .await;
    rig.act_as("three", run, "confirm")
        .await
        .assert_problem(409, "until further notice");

    let lift = format!("/v1/freezes/{}/lift", id.as_str().unwrap());
    rig.post_as("three", &lift, json!({}))
        .await
        .assert_problem(403, "`admin` scope");
    for _ in 0..2 {
        assert_eq!(
            rig.post_as(ADMIN, &lift, json!({})).await.json["active"],
            false
        );
    }
    rig.until_run(run, "freeze", Value::Null).await;
    sleep(Duration::from_hours(1)).await;
    assert_eq!(rig.posts_to("/actions/apply"), 0);
    assert_eq!(rig.approve("three", run).await, "2 of 2");
    let lines = rig.audit_lines("action=freeze,lift_freeze").await;
    assert_eq!(
        lines,
        [
            "root freeze ok",
            "three lift_freeze refused",
            "root lift_freeze ok"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_recurring_freeze_comes_and_goes_on_a_waiting_run_and_only_an_apply_inside_it_is_a_bypass()
 {
    let rig = Rig::under(&production(
        "freezes = { from = '0 * * * *', until = '30 * * * *', zone = 'Asia/Kathmandu' }",
    ))
    .await;
    let until_minute = async |minute: i64| {
        // The zone is 45 minutes off the hour.
        let past = (rig.cluster.clock.now().as_second() + 45 * 60) % 3600;
        sleep(Duration::from_secs(
            (minute * 60 - past).rem_euclid(3600) as u64
        ))
        .await;
    };
    until_minute(40).await;
    let run = rig.waiting_in_prod().await;
    rig.run_in("acme/prod-outside", RunSpec::auto_apply(), "applied")
        .await;
    assert!(rig.run(run).await["freeze"].is_null());
    assert_eq!(rig.get("/v1/freezes").await["freezes"][0]["active"], false);

    until_minute(1).await;
    assert_eq!(rig.run(run).await["freeze"]["policy"], "production");
    rig.act(run, "confirm").await.assert_problem(409, ":45:00Z");
    let inside = rig
        .run_in("acme/prod-inside", RunSpec::auto_apply(), "applied")
        .await;
    until_minute(31).await;
    assert_eq!(rig.act(run, "confirm").await.status, 202);
    let bypasses = rig.audit("action=bypass").await;
    assert_eq!(
        (bypasses.len(), &bypasses[0]["subject"]),
        (1, &json!(inside.to_string()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_freeze_that_would_not_do_what_was_meant_is_refused() {
    let rig = Rig::under("").await;
    for (request, words) in [
        (json!({"reason": " "}), "reason: say why"),
        (
            json!({"reason": "r", "workspaces": []}),
            "workspaces: give a list",
        ),
        (
            json!({"reason": "r", "workspaces": ["acme/a,acme/b"]}),
            "without commas",
        ),
        (
            json!({"reason": "r", "workspaces": ["prod-*"]}),
            "would choose organizations",
        ),
        (
            json!({"reason": "r", "until": "2020-01-01T00:00Z"}),
            "until: make it later",
        ),
        (
            json!({"reason": "r", "from": "2020-01-01T00:00Z", "until": "2020-01-02T00:00Z"}),
            "has passed",
        ),
        (
            json!({"reason": "r", "until": "2999-01-01T00:00"}),
            "no time zone",
        ),
        (
            json!({"reason": "r", "until": "2999-01-01T00:00Z", "duration": "1h"}),
            "either this",
        ),
    ] {
        rig.post_as(ADMIN, "/v1/freezes", request)
            .await
            .assert_problem(400, words);
    }
}

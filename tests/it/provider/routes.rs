//! The routes that the provider stands on.

use super::*;

#[tokio::test]
async fn a_sensitive_value_takes_a_scope_and_leaves_a_record() {
    let outputs = [
        Output::new("zones", json!(["a"])),
        Output::new("key", "hunter2").sensitive(),
    ];
    let rig = Rig::scripted(giving(outputs)).await;
    rig.sim
        .set_output_type(WEB, "zones", json!(["set", "string"]));
    let path = "/v1/workspaces/outputs?workspace=acme/web";
    assert_eq!(rig.get(path).await["outputs"], json!([]));
    let done = rig
        .until_state(&rig.operate(WEB, json!({})).await, "succeeded")
        .await;

    let plain = rig.get_as("reader-token", path).await.json;
    let expected = json!([
        {"name": "zones", "sensitive": false, "type": ["set", "string"], "value": ["a"]},
        {"name": "key", "sensitive": true, "type": null, "value": null},
    ]);
    assert_eq!(
        (&plain["outputs"], &plain["written_by"]),
        (&expected, &done["runs"][0])
    );

    let revealing = format!("{path}&sensitive=true");
    rig.get_as("reader-token", &revealing)
        .await
        .assert_problem(403, "`secrets`");
    assert_eq!(rig.get(&revealing).await["outputs"][1]["value"], "hunter2");
    assert!(
        rig.audit_lines("")
            .await
            .contains(&"root read_secrets ok".to_owned())
    );
    assert!(!format!("{:?}{}", rig.events().await, rig.service().stderr()).contains("hunter2"));

    rig.sim.hold_outputs(WEB, true);
    let held = rig.get(path).await;
    assert_eq!(
        (&held["processing"], &held["outputs"]),
        (&json!(true), &Value::Null)
    );
}

#[tokio::test]
async fn a_released_revision_is_applied_again() {
    let rig = Rig::scripted(RunSpec::default()).await;
    let options = json!({"revision": "v1", "reference": "mine"});
    let first = rig.operate(WEB, options.clone()).await;
    assert_eq!(
        rig.until_state(&first, "succeeded").await["reference"],
        "mine"
    );
    assert_eq!(
        rig.ask_for(apply(WEB, options.clone())).await.json["id"],
        first
    );

    let path = format!("/v1/operations/{first}/release");
    assert_eq!(
        rig.post_as("reader-token", &path, json!({})).await.status,
        403
    );
    assert_eq!(rig.post_as(ADMIN, &path, json!({})).await.status, 200);
    rig.until_state(&rig.operate(WEB, options).await, "succeeded")
        .await;
    assert_eq!(rig.sim.runs().len(), 2);
}

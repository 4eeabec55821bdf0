//! The API against its own description, with requests that `schemathesis` generates.

use runbell::sim::RunSpec;
use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python with tests/python/requirements.txt"]
async fn schemathesis_finds_no_fault() {
    let receiver = Receiver::start().await;
    let rig = Rig::with_sinks(&[receiver.sink("audit", "")], &[]).await;
    rig.script(WEB, RunSpec::default());
    let operation = rig.operate(WEB, json!({"confirm": "manual"})).await;
    let run = rig.until_state(&operation, "waiting").await["runs"][0].take();
    let rollout = rig
        .post_as(
            ADMIN,
            "/v1/rollouts",
            json!({"steps": [{"workspace": WEB}]}),
        )
        .await
        .json["id"]
        .take();

    let project = env!("CARGO_MANIFEST_DIR");
    let mut schemathesis = python::interpreter();
    schemathesis
        .args([
            "-m",
            "schemathesis.cli",
            "--config-file",
            &format!("{project}/tests/python/schemathesis.toml"),
        ])
        .args([
            "run",
            &format!("{project}/openapi/runbell.json"),
            "--url",
            &rig.url,
        ])
        .envs([
            ("TOKEN", ADMIN),
            ("OPERATION", &operation),
            ("RUN", run.as_str().unwrap()),
            ("ROLLOUT", rollout.as_str().unwrap()),
        ])
        .env(
            "SCHEMATHESIS_HOOKS",
            format!("{project}/tests/python/schemathesis_hooks.py"),
        )
        .current_dir(rig.home.path());
    let output = schemathesis.output().await.unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{report}{errors}");
    println!("{report}");
    assert!(rig.metric(r#"http_responses_total{code="200"}"#).await > 200.0);
}

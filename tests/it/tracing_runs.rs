//! The OTLP sink.

use runbell::sim::{Check, Failure, RunSpec, Status};
use serde_json::{Value, json};

use crate::support::{python::python, *};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SPAN: &str = "00f067aa0ba902b7";

async fn tracing() -> (Rig, Receiver) {
    let collector = Receiver::start().await;
    let url = collector.url.replace("/in/path-that-is-secret", "");
    let entry = sink(
        "traces",
        "otlp",
        &url,
        "workspaces = 'acme/*', headers = { x-team = 'platform' },",
    );
    (Rig::with_sinks(&[entry], &[]).await, collector)
}

async fn spans(collector: &Receiver, requests: usize) -> Vec<Value> {
    let bodies = Vec::from_iter(
        collector
            .until_requests(requests)
            .await
            .iter()
            .map(|it| hex::encode(&it.bytes)),
    );
    serde_json::from_str(
        &python(
            "decode_otlp.py",
            &Vec::from_iter(bodies.iter().map(String::as_str)),
        )
        .await,
    )
    .unwrap()
}

#[tokio::test]
async fn a_run_that_is_sent_again_is_the_same_trace() {
    let (rig, collector) = tracing().await;
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    rig.until_sink("traces", "delivered", 1).await;
    rig.steer("traces", "replay", json!({"after": "0"})).await;
    let sent = collector.until_requests(2).await;
    assert_eq!(sent[0].bytes, sent[1].bytes);
    let headers = ["content-type", "x-team"].map(|it| sent[0].headers[it].to_str().unwrap());
    assert_eq!(
        (sent[0].path.as_str(), headers),
        ("/v1/traces", ["application/x-protobuf", "platform"])
    );
}

#[tokio::test]
#[ignore = "needs Python with opentelemetry-proto"]
async fn a_run_is_a_pipeline_whose_tasks_are_at_tfes_times() {
    let (rig, collector) = tracing().await;
    rig.sim.configure(|it| it.speed = 15.0);
    let spec = RunSpec {
        policy_check: Some(Check::Pass),
        ..failing(Failure::Apply)
    };
    let run = rig.run_in(WEB, spec, "needs_confirmation").await;
    rig.act(run, "confirm").await;
    let spans = spans(&collector, 1).await;

    assert_eq!(
        Vec::from_iter(spans.iter().map(|it| &it["name"])),
        ["RUN acme/web", "queue", "plan", "checks", "wait", "apply"]
    );
    let (root, tasks) = spans.split_first().unwrap();
    let shown = [
        "kind",
        "parent",
        "cicd.pipeline.result",
        "error.type",
        "status",
    ]
    .map(|key| &root[key]);
    assert_eq!(
        shown,
        [
            "SPAN_KIND_SERVER",
            "",
            "failure",
            "apply_failed",
            "STATUS_CODE_ERROR"
        ]
    );
    assert_eq!(root["runbell.plan.additions"], 1);
    for task in tasks {
        assert_eq!(
            (&task["trace"], &task["parent"]),
            (&root["trace"], &root["id"])
        );
        assert_eq!(
            task["cicd.pipeline.task.run.result"],
            if task["name"] == "apply" {
                "failure"
            } else {
                "success"
            }
        );
        assert!(
            ["name", "run.id", "run.url.full"]
                .iter()
                .all(|it| task[format!("cicd.pipeline.task.{it}")].is_string())
        );
    }
    assert!(tasks.windows(2).all(|it| it[0]["end"] == it[1]["start"]));
    let entered = |status| {
        rig.sim
            .run(run)
            .unwrap()
            .entered(status)
            .unwrap()
            .as_second()
    };
    assert_eq!(
        [&tasks[1]["start"], &tasks[4]["start"], &root["end"]],
        [Status::Planning, Status::Confirmed, Status::Errored]
            .map(entered)
            .each_ref()
    );
}

#[tokio::test]
#[ignore = "needs Python with opentelemetry-proto"]
async fn a_pipeline_is_the_parent_of_its_run_and_a_rollout_of_its_runs() {
    let (rig, collector) = tracing().await;
    for name in ["web", "db"] {
        rig.sim.add_workspace("acme", name);
    }
    std::fs::write(
        rig.home.path().join("all.toml"),
        "[[step]]\nworkspace = 'acme/*'\n",
    )
    .unwrap();
    let variables = [
        rig.client_variables(),
        vec![("TRACEPARENT".into(), format!("00-{TRACE}-{SPAN}-01"))],
    ]
    .concat();
    for args in [
        &["apply", WEB, "--auto-approve"][..],
        &["rollout", "apply", "all.toml", "--auto-approve"],
    ] {
        Process::start(rig.home.path(), args, &variables)
            .finish()
            .await;
    }
    let mut spans = spans(&collector, 4).await;
    assert!(spans.iter().all(|it| it["trace"] == TRACE));
    spans.retain(|it| it["kind"] == "SPAN_KIND_SERVER");
    let children = |parent: &Value| {
        let mut names = Vec::from_iter(
            spans
                .iter()
                .filter(|it| it["parent"] == *parent)
                .map(|it| it["name"].as_str().unwrap()),
        );
        names.sort();
        names
    };
    assert_eq!(
        children(&json!(SPAN)),
        ["RUN acme/web", "RUN rollout apply"]
    );
    let rollout = spans
        .iter()
        .find(|it| it["name"] == "RUN rollout apply")
        .unwrap();
    assert_eq!(children(&rollout["id"]), ["RUN acme/db", "RUN acme/web"]);
}

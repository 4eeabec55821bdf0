//! Teams, and Slack's incoming webhooks.

use std::time::Duration;

use runbell::sim::{Check, Cost, Failure, RunSpec};
use serde_json::{Value, json};

use crate::support::*;

async fn chat(kind: &str, more: &str) -> (Rig, Receiver) {
    let receiver = Receiver::start().await;
    let sinks = [sink("chat", kind, &receiver.url, more)];
    (
        Rig::with_sinks(&sinks, &[("RECONCILE__WATCH_INTERVAL", "100ms")]).await,
        receiver,
    )
}

fn titles(receiver: &Receiver) -> Vec<Value> {
    let title = |message: Value| {
        message["attachments"][0]["content"]["body"][0]["inlines"][0]["text"].clone()
    };
    receiver.taken().into_iter().map(title).collect()
}

#[tokio::test]
async fn by_default_only_what_a_person_needs_is_posted() {
    let (rig, receiver) = chat("teams", "").await;
    let failing = |spec| RunSpec {
        failure: Some(Failure::Plan),
        ..spec
    };
    let discarded = rig
        .run_in("acme/discarded", RunSpec::default(), "needs_confirmation")
        .await;
    rig.sim.discard(discarded).unwrap();
    rig.until_phase(discarded, "discarded").await;
    rig.run_in("acme/failed", failing(RunSpec::default()), "errored")
        .await;
    rig.run_in(
        "acme/held",
        RunSpec {
            policy_check: Some(Check::SoftFail),
            ..RunSpec::default()
        },
        "needs_override",
    )
    .await;
    for (name, spec, options, state) in [
        (
            "speculative",
            failing(RunSpec::default()),
            json!({"kind": "plan"}),
            "failed",
        ),
        ("auto", RunSpec::default(), json!({}), "succeeded"),
        (
            "guarded",
            RunSpec::default(),
            json!({"guards": {"max_cost_increase": 1}}),
            "waiting",
        ),
        (
            "manual",
            RunSpec::default(),
            json!({"confirm": "manual"}),
            "waiting",
        ),
    ] {
        let workspace = format!("acme/{name}");
        rig.script(&workspace, spec);
        rig.until_state(&rig.operate(&workspace, options).await, state)
            .await;
    }
    rig.post_signed(&example("assessment-v2.json")).await;

    rig.until_sink("chat", "lag", 0).await;
    insta::assert_json_snapshot!(titles(&receiver));
}

#[tokio::test]
async fn a_message_has_the_plan_the_cost_and_the_error_and_keeps_foreign_text_inert() {
    for kind in ["teams", "slack-webhook"] {
        let (rig, receiver) = chat(kind, "").await;
        let spec = RunSpec {
            message: "<!channel> @here [x](https://evil.example) <https://evil.example|y> **z**"
                .into(),
            destroy: true,
            cost: Some(Cost::Finished {
                prior_cents: 900,
                proposed_cents: 0,
            }),
            failure: Some(Failure::Apply),
            ..RunSpec::auto_apply()
        };
        rig.sim.start_run(WEB, spec);
        let message = receiver.until_requests(1).await.remove(0).json;
        let message = serde_json::to_string_pretty(&message)
            .unwrap()
            .replace(rig.sim.url(), "https://tfe.example.com");
        insta::assert_snapshot!(kind, message);
    }
}

#[tokio::test]
async fn with_tfe_down_it_still_posts_and_slack_gets_one_message_a_second() {
    let (rig, receiver) = chat("slack-webhook", "types = 'runbell.run.*',").await;
    rig.sim.set_outage(true);
    for run in ["run-1", "run-2"] {
        rig.deliver(Hook::new(run, "created", "pending")).await;
    }
    rig.deliver(
        Hook::new("run-3", "errored", "discarded").with("run_message", "x".repeat(100_000)),
    )
    .await;
    let requests = receiver.until_requests(3).await;
    assert!(
        requests
            .windows(2)
            .all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1))
    );
    assert!(
        requests[2].json["text"] == "acme/run-3: discarded"
            && requests[2].json.to_string().len() < 2000
    );
}

#[tokio::test]
async fn teams_gets_25_messages_in_five_minutes_even_across_a_restart() {
    let (mut rig, receiver) = chat("teams", "types = 'runbell.run.queued',").await;
    for n in 0..27 {
        rig.deliver(Hook::life(&format!("run-{n}"), 1)).await;
    }
    rig.until_sink("chat", "delivered", 25).await;
    rig.stop(rustix::process::Signal::TERM).await;
    rig.serve().await;
    // A test event goes past the queue, and so shows that the sink had its chance to send.
    rig.steer("chat", "test", json!({})).await;
    assert_eq!(
        (receiver.requests().len(), &rig.sink("chat").await["lag"]),
        (26, &json!(2))
    );
}

//! Which transitions notify, how they are signed, and seeded faults.

use std::time::Duration;

use axum::http::HeaderMap;
use hmac::{Hmac, KeyInit, Mac};
use runbell::sim::{
    Check, Cost, Faults, Fleet, Options, Outcome, Person, RunSpec, Status, Triggers,
};
use serde_json::Value;
use tokio::sync::mpsc;

use super::support::{Tfe, WORKSPACE, soon};

/// Points the simulator at a receiver that passes on what it gets.
async fn receive(tfe: &Tfe) -> mpsc::UnboundedReceiver<(HeaderMap, String)> {
    let (sender, received) = mpsc::unbounded_channel();
    let keep = async move |headers: HeaderMap, body: String| sender.send((headers, body)).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    tfe.set_webhook(
        format!("http://{}", listener.local_addr().unwrap()),
        "secret",
    );
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(keep)).into_future());
    received
}

#[tokio::test]
async fn webhooks_are_signed_over_their_exact_bytes_and_arrive_in_order() {
    let tfe = Tfe::start().await;
    let mut received = receive(&tfe).await;
    let spec = RunSpec {
        message: "Zürich <a & b>".into(),
        ..RunSpec::auto_apply()
    };
    let run = tfe.start_run(WORKSPACE, spec.lose(Status::Planning));
    for status in ["pending", "applying", "applied"] {
        let (headers, body) = soon(received.recv()).await.unwrap();
        let mac = Hmac::<sha2::Sha512>::new_from_slice(b"secret").unwrap();
        let signature = hex::encode(mac.chain_update(&body).finalize().into_bytes());
        assert_eq!(headers["x-tfe-notification-signature"], signature);
        assert!(body.contains(r"Zürich \u003ca \u0026 b\u003e"), "{body}");
        let payload: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(payload["run_id"], run.to_string());
        assert_eq!(payload["notifications"][0]["run_status"], status);
    }
    soon(tfe.until_idle()).await;
    let outcomes: Vec<_> = tfe.webhooks().into_iter().map(|w| w.outcome).collect();
    let ok = || Outcome::Answered(200);
    assert_eq!(outcomes, [ok(), Outcome::Lost, ok(), ok()]);
}

#[tokio::test]
async fn only_some_transitions_notify() {
    let checked = RunSpec {
        fetch: true,
        post_plan: Some(Check::SoftFail),
        cost: Some(Cost::Skipped),
        policy_check: Some(Check::SoftFail),
        person: Some(Person::Confirms(Duration::ZERO)),
        ..RunSpec::default()
    };
    let discarded = RunSpec {
        person: Some(Person::Discards(Duration::ZERO)),
        ..RunSpec::default()
    };
    #[rustfmt::skip]
    let cases = [
        (Triggers::Classic, RunSpec::plan_only(), ""),
        (Triggers::Classic, discarded, "created/pending planning/planning needs_attention/planned errored/discarded"),
        (Triggers::Classic, checked.clone(), "created/pending planning/planning needs_attention/policy_override \
            needs_attention/policy_checked applying/applying completed/applied"),
        (Triggers::Fine, checked, "created/pending planning/planning policy_override_required/policy_override \
            policies_checked/policy_checked applying/applying completed/applied"),
    ];
    for (triggers, spec, expected) in cases {
        let tfe = Tfe::start().await;
        tfe.configure(|options| options.dialect.triggers = triggers);
        tfe.finish(tfe.start_run(WORKSPACE, spec)).await;
        let sent = tfe.webhooks().into_iter();
        let sent: Vec<_> = sent
            .map(|w| format!("{}/{}", &w.trigger["run:".len()..], w.status))
            .collect();
        assert_eq!(sent.join(" "), expected);
    }
}

#[tokio::test]
async fn reordering_lets_webhooks_overtake_each_other() {
    let tfe = Tfe::start().await;
    let mut received = receive(&tfe).await;
    tfe.configure(|options| (options.speed, options.faults.reorder) = (f64::INFINITY, 1.0));
    tfe.start_run(WORKSPACE, RunSpec::auto_apply());
    soon(tfe.until_idle()).await;
    let mut sent: Vec<_> = tfe.webhooks().into_iter().map(|w| w.body).collect();
    let mut arrived: Vec<_> = std::iter::from_fn(|| Some(received.try_recv().ok()?.1)).collect();
    assert_ne!(arrived, sent);
    sent.sort();
    arrived.sort();
    assert_eq!(arrived, sent);
}

#[tokio::test]
async fn the_seed_decides_the_faults_whatever_the_speed() {
    let play = async |seed, speed| {
        let faults = Faults {
            lose: 0.1,
            repeat: 0.2,
            invent_status: 0.1,
            ..Faults::default()
        };
        let tfe = Tfe::with(Options {
            seed,
            speed,
            faults,
            ..Options::default()
        })
        .await;
        for (workspace, spec) in Fleet::new(1, 100).take(100) {
            tfe.start_run(&workspace, spec);
        }
        soon(tfe.until_idle()).await;
        let (runs, mut webhooks) = (tfe.runs(), tfe.webhooks());
        webhooks.sort_by_key(|w| runs.iter().position(|run| run.id == w.run));
        let fates = webhooks
            .into_iter()
            .map(|w| (w.status, w.is_repeat, w.outcome));
        fates.collect::<Vec<_>>()
    };
    let fates = play(1, 1e4).await;
    assert_eq!(fates, play(1, 1e6).await);
    assert_ne!(fates, play(2, 1e6).await);
    assert!(
        fates
            .iter()
            .any(|fate| matches!(fate.0, Status::Invented(_)))
    );
    assert!(fates.iter().any(|fate| fate.1));
    let lost = fates.iter().filter(|fate| fate.2 == Outcome::Lost).count();
    assert!((20..70).contains(&lost), "{lost} of {}", fates.len());
}

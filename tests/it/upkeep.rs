//! `doctor`, `backup`, and the address for hooks alone.

use std::fs;

use futures_util::{StreamExt, stream};
use runbell::sim::{Outcome, Subscription, Token, TokenKind, WorkspaceSpec};
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::Connection;

use crate::support::*;

/// The rig's own secrets are short enough to draw a warning.
const LONG_SECRET: &str = "a-secret-that-nobody-guesses";
const LONG_TOKENS: &str =
    r#"[{ name = "root", token = "a-token-that-nobody-guesses", scopes = ["admin"] }]"#;

async fn doctor(rig: &Rig) -> (Option<i32>, String) {
    let done = rig.administer(&["doctor"]).await;
    (
        done.code,
        done.stdout
            .replace(&rig.url, "RUNBELL")
            .replace(rig.sim.url(), "TFE"),
    )
}

#[tokio::test]
async fn doctor_passes_a_sound_installation_and_notices_when_tfe_cannot_reach_it() {
    let receiver = Receiver::start().await;
    let sinks = format!("[{}]", receiver.sink("audit", ""));
    let settings = [
        ("SINKS", &*sinks),
        ("TOKENS", LONG_TOKENS),
        ("TFE__WEBHOOK_SECRETS", LONG_SECRET),
    ];
    let mut rig = Rig::unconnected(&["web", "db"], &settings).await;
    rig.connect(&[]).await;
    let (code, report) = doctor(&rig).await;
    insta::assert_snapshot!(report);
    assert_eq!(code, Some(0));
    assert!(receiver.requests().iter().all(|it| it.json.is_null()));

    assert_eq!(
        rig.administer(&["doctor", "--tag=typo"]).await.code,
        Some(1)
    );
    rig.sim.subscribe(
        WEB,
        Subscription {
            enabled: false,
            ..rig.ours(None)
        },
    );
    assert!(doctor(&rig).await.1.contains("disabled: acme/web"));

    rig.stop(Signal::TERM).await;
    let (code, report) = doctor(&rig).await;
    assert!(
        code == Some(1) && report.contains("TFE's test of RUNBELL/hooks/tfe failed"),
        "{report}"
    );
}

#[tokio::test]
async fn doctor_names_each_fault_and_its_mend() {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 403);
    let sinks = format!(
        "[{}, {}]",
        receiver.sink("audit", ""),
        receiver.sink("idle", "")
    );
    let mut rig = Rig::unconnected(&["bare"], &[("SINKS", &sinks)]).await;
    let sound = rig.ours(Some(SECRET));
    let answered = |code| Subscription {
        response: Some((Outcome::Answered(code), jiff::Timestamp::now())),
        ..sound.clone()
    };
    rig.sim.subscribe("acme/failing", answered(502));
    rig.sim.subscribe("acme/unsigned", answered(401));
    rig.sim.subscribe(
        "acme/off",
        Subscription {
            enabled: false,
            ..sound.clone()
        },
    );
    rig.sim.subscribe(WEB, sound.clone());
    rig.sim.add_workspace_with(
        "acme",
        "laptop",
        WorkspaceSpec {
            local: true,
            ..WorkspaceSpec::default()
        },
    );
    rig.sim.add_token(Token {
        kind: TokenKind::Organization,
        organization: Some("acme".into()),
        can_apply: false,
        ..Token::new(rig.sim.token())
    });
    rig.steer("audit", "test", json!({})).await;
    rig.steer("idle", "pause", json!({})).await;
    rig.set(&[("TOKENS", LONG_TOKENS)]);
    let (code, report) = doctor(&rig).await;
    insta::assert_snapshot!(report);
    assert_eq!(code, Some(1));
    assert_eq!(
        rig.administer(&["doctor", "acme", "--workspace=b*", "--json"])
            .await
            .json()["findings"][7]["workspaces"],
        json!(["acme/bare"])
    );
}

#[tokio::test]
async fn doctor_says_what_stops_it_from_checking_further() {
    let receiver = Receiver::start().await;
    let nowhere = format!(
        "http://{}",
        std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
    );
    let sinks = format!("[{}]", sink("gone", "teams", &nowhere, ""));
    let slack = [
        ("SLACK__API_URL", receiver.url.as_str()),
        ("SLACK__BOT_TOKEN", "xoxb-1"),
        ("SLACK__SIGNING_SECRET", "s"),
    ];
    for (settings, words) in [
        (
            &[("RETENTION", "soon")][..],
            "fault    settings    retention",
        ),
        (
            &[("DATABASE", "sqlite://no/such/folder.db")],
            "cannot be created",
        ),
        (
            &[("TOKENS", ""), ("ADMIN_TOKEN_FILE", "/dev/null/token")],
            "admin_token_file",
        ),
        (
            &[("TFE__ADDRESS", &receiver.url)],
            "does not answer as TFE does",
        ),
        (&[("TFE__TOKEN", "expired")], "refused the API token"),
        (&[], "public_url is not set"),
        (&[("SINKS", &sinks)], "cannot be reached"),
        (&slack, "slack.bot_token"),
    ] {
        let rig = Rig::prepare(settings).await;
        let Finished {
            code,
            stdout: report,
            ..
        } = rig.administer(&["doctor"]).await;
        assert!(
            code == Some(1) && report.contains(words),
            "{words}: {report}"
        );
        assert_eq!(fs::read_dir(rig.home.path()).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn doctor_blames_a_bad_token_once_and_does_not_vouch_for_a_record_that_it_has_not_read() {
    let receiver = Receiver::start().await;
    let sinks = format!("[{}]", receiver.sink("audit", ""));
    let settings = [
        ("TFE__TOKEN", "expired"),
        ("PUBLIC_URL", &receiver.url),
        ("SINKS", &sinks),
    ];
    let report = Rig::prepare(&settings)
        .await
        .administer(&["doctor"])
        .await
        .stdout;
    assert_eq!(report.matches("fault ").count(), 1, "{report}");
    assert!(
        report.contains("what it has been sent was not checked"),
        "{report}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_restores_to_a_consistent_state() {
    let mut rig = Rig::start(&[("TFE__TOKEN", "")]).await;
    let deliver = |n| rig.deliver(Hook::life(&format!("run-{n}"), 3));
    stream::iter(0..50).for_each_concurrent(8, deliver).await;
    let done = tokio::select! {
        done = rig.administer(&["backup", "copy.db"]) => done,
        () = stream::iter(50..).for_each_concurrent(8, deliver) => unreachable!(),
    };
    assert_eq!(done.code, Some(0), "{done:?}");
    assert!(
        rig.administer(&["backup", "copy.db"])
            .await
            .stderr
            .contains("copy.db exists")
    );
    let live = rig.events().await;

    rig.set(&[("DATABASE", "sqlite://copy.db")]);
    rig.restart().await;
    let (runs, events) = (rig.runs("").await, rig.events().await);
    assert!(runs.len() >= 50 && events.len() == 3 * runs.len());
    assert_eq!(events, live[..events.len()]);

    rig.set(&[("DATABASE", "sqlite://typo.db")]);
    assert!(
        rig.administer(&["backup", "other.db"])
            .await
            .stderr
            .contains("there is no typo.db")
    );
}

#[tokio::test]
async fn a_database_from_a_newer_release_is_refused_untouched() {
    let mut rig = Rig::start(&[]).await;
    rig.stop(Signal::TERM).await;
    let file = rig.home.path().join("runbell.db");
    let mut database = sqlx::SqliteConnection::connect(file.to_str().unwrap())
        .await
        .unwrap();
    sqlx::query("INSERT INTO format_versions VALUES (999)")
        .execute(&mut database)
        .await
        .unwrap();
    database.close().await.unwrap();
    let before = fs::read(&file).unwrap();
    for args in [&["serve"][..], &["doctor"], &["backup", "copy.db"]] {
        let done = rig.administer(args).await;
        assert!(
            done.code == Some(1) && (done.stderr + &done.stdout).contains("newer release"),
            "{args:?}"
        );
    }
    assert!(fs::read(&file).unwrap() == before && !rig.home.path().join("copy.db").exists());
}

#[tokio::test]
async fn the_address_for_hooks_serves_nothing_else() {
    let mut rig = Rig::start(&[("HOOKS_LISTEN", "127.0.0.1:0")]).await;
    let line: Value = serde_json::from_str(&rig.service().until_logged("listening").await).unwrap();
    let private = std::mem::replace(
        &mut rig.url,
        format!("http://{}", line["hooks_address"].as_str().unwrap()),
    );
    rig.deliver(Hook::life("run-1", 1)).await;
    for (path, status) in [
        ("/readyz", 200),
        ("/hooks/tfe-task", 405),
        ("/v1/runs", 404),
        ("/metrics", 404),
        ("/openapi.json", 404),
        ("/login", 404),
    ] {
        assert_eq!(rig.get_as(ADMIN, path).await.status, status, "{path}");
    }
    rig.url = private;
    assert_eq!(rig.runs("").await.len(), 1);
}

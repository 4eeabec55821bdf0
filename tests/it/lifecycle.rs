//! Starting and stopping.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_bad_or_missing_setting_stops_the_start_with_code_2() {
    let mut rig = Rig::prepare(&[]).await;
    fs::write(
        rig.home.path().join("runbell.toml"),
        "[reconcile]\nstale_afer = \"1m\"\n",
    )
    .unwrap();
    let misspelt = rig
        .spawn_service(&["--config", "runbell.toml"])
        .finish()
        .await;
    assert_eq!(misspelt.code, Some(2));
    assert!(
        misspelt
            .stderr
            .contains("reconcile.stale_afer: there is no such setting; did you mean")
    );

    rig.set(&[("TFE__WEBHOOK_SECRETS", "")]);
    let open = rig.spawn_service(&[]).finish().await;
    assert_eq!(open.code, Some(2));
    assert!(open.stderr.contains("RUNBELL_WEBHOOK_SECRET"));
    assert!(!rig.home.path().join("runbell.db").exists());
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_and_left_alone() {
    let rig = Rig::prepare(&[]).await;
    let (path, text) = (rig.home.path().join("runbell.db"), "notes\n".repeat(100));
    fs::write(&path, &text).unwrap();
    let refused = rig.spawn_service(&[]).finish().await;
    assert_eq!(refused.code, Some(1));
    assert!(
        refused.stderr.contains("database: cannot open runbell.db"),
        "{refused:?}"
    );
    assert_eq!(fs::read_to_string(path).unwrap(), text);
}

#[tokio::test]
async fn with_no_token_configured_a_private_admin_token_is_made_and_found() {
    let mut rig = Rig::start(&[("TOKENS", "")]).await;
    let path = rig.home.path().join(".local/state/runbell/admin-token");
    let token = fs::read_to_string(&path).unwrap().trim().to_owned();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(!rig.service().stderr().contains(&token));
    assert_eq!(rig.get_as("", "/v1/runs").await.status, 401);

    rig.restart().await;
    let listed = Process::start(rig.home.path(), &["runs", "--url", &rig.url], &[])
        .finish()
        .await;
    assert_eq!(listed.code, Some(0), "{listed:?}");
    assert_eq!(rig.get_as(&token, "/v1/runs").await.status, 200);

    rig.set(&[(
        "TOKENS",
        "[{ name = 'ci', token = 'ci-token', scopes = 'read' }]",
    )]);
    rig.restart().await;
    assert_eq!(rig.get_as(&token, "/v1/runs").await.status, 401);
}

#[tokio::test]
async fn a_graceful_stop_answers_waits_and_ends_streams() {
    let mut rig = Rig::start(&[]).await;
    let id = rig
        .sim
        .start_run("acme/web", runbell::sim::RunSpec::default().lose_all());
    let mut stream = Stream::open(rig.request(ADMIN, "/v1/events/stream")).await;
    let waiting = tokio::spawn(Reply::to(
        rig.request(ADMIN, &format!("/v1/runs/{id}/wait?timeout=1h")),
    ));
    // Only the wait can have caused this event, so it is in flight.
    stream.next().await.unwrap();

    assert_eq!(rig.stop(Signal::TERM).await.code, Some(0));
    let reply = waiting.await.unwrap();
    assert_eq!((reply.status, &reply.json["reached"]), (200, &false.into()));
    while stream.next().await.is_some() {}
    assert!(!rig.home.path().join("runbell.db-wal").exists());
}

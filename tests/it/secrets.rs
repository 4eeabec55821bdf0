//! Variables leave the files when their work ends, and the files are their owner's alone.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use runbell::sim::{Failure, Fault, Requests, RunSpec};
use rustix::process::Signal;
use serde_json::json;

use crate::{released::released, support::*};

/// The service's files that hold this text.
fn files_with(rig: &Rig, text: &str) -> Vec<String> {
    let files = fs::read_dir(rig.home.path())
        .unwrap()
        .map(|it| it.unwrap().path());
    let holds = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(text);
    let found = files.filter(|file| fs::read(file).is_ok_and(holds));
    Vec::from_iter(found.map(|file| file.display().to_string()))
}

/// While the service runs, and after a kill, which gives it no chance to tidy up.
async fn assert_erased(rig: &mut Rig, text: &str) {
    eventually(&format!("{text} to leave the files"), async || {
        files_with(rig, text).is_empty()
    })
    .await;
    rig.kill().await;
    assert_eq!(files_with(rig, text), [""; 0]);
}

#[tokio::test]
async fn variables_of_every_size_leave_the_files_when_their_operations_end() {
    let mut rig = Rig::start(&[]).await;
    let mut ids = Vec::new();
    for (number, lines) in [1, 2, 5, 20, 100, 100, 100, 1000]
        .into_iter()
        .cycle()
        .take(24)
        .enumerate()
    {
        let workspace = format!("acme/w{number}");
        rig.script(&workspace, RunSpec::default());
        let variables = json!({"key": "a line of the secret\n".repeat(lines)});
        ids.push(
            rig.operate(
                &workspace,
                json!({"variables": variables, "confirm": "manual"}),
            )
            .await,
        );
    }
    assert_ne!(files_with(&rig, "the secret"), [""; 0]);
    for (number, id) in ids.iter().enumerate() {
        let run = rig.until_state(id, "waiting").await["runs"][0].take();
        rig.act(run.as_str().unwrap(), ["confirm", "discard"][number % 2])
            .await;
        rig.until_operation(id, |it| it["final"] == true).await;
    }
    assert_erased(&mut rig, "the secret").await;
}

#[tokio::test]
async fn a_stopped_rollout_keeps_only_what_resuming_needs_and_only_for_a_week() {
    let mut rig = Rig::start(&[]).await;
    rig.script("acme/good", RunSpec::default());
    rig.script(
        "acme/bad",
        RunSpec {
            failure: Some(Failure::Plan),
            ..RunSpec::default()
        },
    );
    let step = |name: &str| json!({"workspace": format!("acme/{name}"), "variables": {"key": format!("{name}-secret")}});
    let id = rig
        .start_rollout(
            ADMIN,
            json!({"confirm": "auto", "steps": [step("good"), step("bad")]}),
        )
        .await;
    assert_eq!(
        rig.get(&format!("/v1/rollouts/{id}/wait")).await["rollout"]["state"],
        "failed"
    );
    assert_erased(&mut rig, "good-secret").await;
    assert_ne!(files_with(&rig, "bad-secret"), [""; 0]);

    let eight_days = 8 * 24 * 3600 * 1000;
    rig.execute(&format!(
        "PRAGMA secure_delete = ON; UPDATE rollouts SET finished_at = finished_at - {eight_days}"
    ))
    .await;
    rig.serve().await;
    assert_erased(&mut rig, "bad-secret").await;
    rig.serve().await;
    let resumed = rig
        .post_as(ADMIN, &format!("/v1/rollouts/{id}/resume"), json!({}))
        .await;
    resumed.assert_problem(409, "variables have been erased");
}

#[tokio::test]
async fn what_the_released_build_left_in_free_space_goes_at_the_upgrade() {
    let mut rig = Rig::prepare(&[]).await;
    fs::copy(released("format-1/runbell.db"), rig.sqlite_file()).unwrap();
    rig.execute(&format!(
        "INSERT INTO memos VALUES ('old', 0, '{}'); DELETE FROM memos WHERE name = 'old'",
        "an old secret ".repeat(20_000)
    ))
    .await;
    assert_ne!(files_with(&rig, "an old secret"), [""; 0]);
    rig.serve().await;
    assert_erased(&mut rig, "an old secret").await;
}

#[tokio::test]
async fn an_error_that_quotes_a_variable_does_not_carry_it_on() {
    let mut rig = Rig::scripted(RunSpec::default()).await;
    let quoting = Fault::Error {
        status: 422,
        title: "invalid attribute".into(),
        detail: r#"Variable "password" has a bad value: "correct-horse-battery"."#.into(),
    };
    rig.sim.intercept(Requests::post("/runs$"), quoting);
    let id = rig
        .operate(
            WEB,
            json!({"variables": {"password": "correct-horse-battery"}}),
        )
        .await;
    let failed = rig.until_state(&id, "failed").await;
    assert!(
        failed["detail"]
            .as_str()
            .unwrap()
            .ends_with(r#""password" has a bad value: [variable]."#),
        "{failed:#}"
    );
    assert!(!rig.service().stderr().contains("horse"));
    assert_erased(&mut rig, "horse").await;
}

#[tokio::test]
async fn the_database_and_its_backup_are_for_their_owner_alone() {
    let mut rig = Rig::start(&[]).await;
    let files = [
        "runbell.db",
        "runbell.db-wal",
        "runbell.db-shm",
        "runbell.db.lock",
    ]
    .map(|it| rig.home.path().join(it));
    let mode = |file: &std::path::PathBuf| fs::metadata(file).unwrap().permissions().mode() & 0o777;
    assert_eq!(files.each_ref().map(mode), [0o600; 4]);

    rig.kill().await;
    for file in &files {
        fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
    }
    rig.serve().await;
    assert_eq!(files.each_ref().map(mode), [0o600; 4]);
    assert_eq!(rig.administer(&["backup", "copy.db"]).await.code, Some(0));
    assert_eq!(mode(&rig.home.path().join("copy.db")), 0o600);
    rig.stop(Signal::TERM).await;
}

//! The commands that follow runs.

use runbell::sim::{Failure, InventedKind, RunSpec, Status};
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn wait_exits_with_the_runs_outcome() {
    let rig = Rig::start(&[]).await;
    let failing = RunSpec {
        failure: Some(Failure::Apply),
        ..RunSpec::auto_apply()
    };
    let odd = RunSpec::auto_apply().invent("archived", Status::Planned, InventedKind::Final);
    let unwanted = RunSpec {
        person: Some(runbell::sim::Person::Discards(Default::default())),
        ..RunSpec::default()
    };
    for (spec, flags, code) in [
        (RunSpec::auto_apply(), &[][..], 0),
        (RunSpec::default(), &["--until", "needs_confirmation"], 0),
        (RunSpec::default(), &["--until", "finished"], 2),
        (failing, &[], 3),
        (unwanted, &[], 4),
        (RunSpec::default(), &["--until", "decision"], 5),
        (RunSpec::default(), &["--timeout", "300ms"], 6),
        (odd, &[], 7),
    ] {
        let workspace = format!("w{}", rig.sim.runs().len());
        let id = rig.sim.start_run(&format!("acme/{workspace}"), spec);
        let url = format!(
            "{}/app/acme/workspaces/{workspace}/runs/{id}",
            rig.sim.url()
        );
        let finished = rig
            .command(&[&["wait", &url, "--json"], flags].concat())
            .await;
        assert_eq!(finished.code, Some(code), "{finished:?}");
        if code != 2 {
            assert_eq!(finished.json()["run"]["id"], id.to_string());
        }
    }
    assert_eq!(
        rig.command(&["wait", "run-0000000000000000"]).await.code,
        Some(1)
    );
}

#[tokio::test]
async fn wait_and_follow_carry_on_across_a_restart() {
    let mut rig = Rig::start(&[]).await;
    rig.deliver(Hook::new("run-1", "planning", "planning"))
        .await;
    let mut wait = rig.spawn_command(&["wait", "run-1"]);
    let mut follow = rig.spawn_command(&["events", "--follow", "--json"]);
    wait.until_logged("planning").await;
    rig.deliver(Hook::new("run-1", "applying", "applying"))
        .await;
    wait.until_logged("applying").await;
    follow.until_printed("runbell.run.applying").await;

    rig.kill().await;
    wait.until_logged("trying again").await;
    rig.serve().await;
    rig.deliver(Hook::new("run-1", "completed", "applied"))
        .await;
    let waited = wait.finish().await;
    assert_eq!(
        (waited.code, waited.stdout.as_str()),
        (Some(0), "run-1 applied\n")
    );

    follow.until_printed("runbell.run.applied").await;
    follow.signal(Signal::INT);
    let printed = follow.finish().await.stdout;
    let printed = printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    assert_eq!(
        printed.collect::<Vec<serde_json::Value>>(),
        rig.events().await
    );
}

#[tokio::test]
async fn foreign_text_cannot_steer_the_terminal() {
    let rig = Rig::start(&[]).await;
    let hook =
        Hook::new("run-1", "needs_attention", "planned").with("run_created_by", "\u{9b}2J\rdev-1");
    rig.deliver(hook.with("run_message", "Fix \u{1b}[31mDNS\u{7}\u{202e}\nsecond line"))
        .await;
    for (args, expected) in [
        (
            &["runs", "--phase", "needs_confirmation"][..],
            "needs_confirmation (planned)",
        ),
        (&["show", "run-1"], "second line"),
        (
            &["events", "--workspace", "acme/*"],
            "runbell.run.needs_confirmation",
        ),
    ] {
        let printed = rig.command(args).await.stdout;
        assert!(printed.contains(expected), "{printed}");
        assert!(
            !printed.contains(|c: char| c == '\u{202e}' || (c.is_control() && c != '\n')),
            "{printed:?}"
        );
    }
    let mut shown = rig.command(&["show", "run-1", "--json"]).await.json();
    let details = shown.as_object_mut().unwrap().remove("details").unwrap();
    assert_eq!(details, rig.get("/v1/runs/run-1/details").await);
    assert_eq!(shown, rig.run("run-1").await);
    assert_eq!(
        rig.command(&["runs", "--json"]).await.json(),
        rig.get("/v1/runs").await
    );
}

#[tokio::test]
async fn a_command_says_what_it_lacks() {
    let mut rig = Rig::start(&[]).await;
    let tokenless = Process::start(rig.home.path(), &["runs", "--url", &rig.url], &[])
        .finish()
        .await;
    assert!(
        tokenless.code == Some(2) && tokenless.stderr.contains("RUNBELL_TOKEN"),
        "{tokenless:?}"
    );
    assert!(
        rig.command(&["completions", "bash"])
            .await
            .stdout
            .contains("--follow")
    );

    rig.kill().await;
    let alone = rig.command(&["wait", "run-1"]).await;
    assert!(
        alone.code == Some(1) && alone.stderr.contains("cannot reach runbell"),
        "{alone:?}"
    );
}

#[tokio::test]
async fn the_demo_shows_both_mishaps_and_ends_with_totals() {
    let home = tempfile::tempdir().unwrap();
    // It must ignore the settings around it, and leave nothing behind.
    let variables = [
        ("RUNBELL_DATABASE", "nonsense"),
        ("TMPDIR", home.path().to_str().unwrap()),
    ];
    let variables = variables.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let demo = Process::start(home.path(), &["demo", "--runs", "2"], &variables)
        .finish()
        .await;
    assert_eq!(demo.code, Some(0), "{demo:?}");
    assert!(demo.stdout.contains("webhook was lost") && demo.stdout.contains("unknown status"));

    let total = |label| -> u32 {
        let line = demo
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert_eq!(total("Runs"), 2);
    assert!(total("API calls by runbell") > 0);
    assert!(total("API calls by a poller") > total("API calls by runbell") * 5);

    let mut endless = Process::start(home.path(), &["demo"], &variables);
    endless.until_printed("planning").await;
    endless.signal(Signal::INT);
    let interrupted = endless.finish().await;
    assert!(interrupted.code == Some(0) && interrupted.stdout.contains("by a poller"));
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn wait_outlasts_an_outage_of_tfe_and_a_run_that_has_yet_to_notify() {
    let (down, tokenless) = (
        Rig::start(&[]).await,
        Rig::start(&[("TFE__TOKEN", "")]).await,
    );
    down.sim.set_outage(true);
    for rig in [down, tokenless] {
        let mut wait = rig.spawn_command(&["wait", "run-1"]);
        let mut impatient = rig.spawn_command(&["wait", "run-2", "--timeout", "1s"]);
        wait.until_logged("; waiting").await;
        rig.deliver(Hook::new("run-1", "completed", "applied"))
            .await;
        assert_eq!(wait.finish().await.code, Some(0));
        assert_eq!(impatient.finish().await.code, Some(6));
    }
}

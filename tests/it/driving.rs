//! `apply`, `plan`, `destroy` and the commands that decide.

use std::{fs, io::Write};

use runbell::sim::{
    Changes, Check, Commit, Cost, Failure, InventedKind, Output, Run, RunSpec, Status,
};
use rustix::process::Signal;

use crate::support::*;

fn operation_of(line: &str) -> &str {
    let mut words = line.split([' ', '.']);
    words.find(|word| word.starts_with("op-")).unwrap()
}

#[tokio::test]
async fn the_exit_code_is_the_outcome() {
    let rig = Rig::start(&[("RECONCILE__WATCH_INTERVAL", "100ms")]).await;
    let plain = RunSpec::default;
    let failing = RunSpec {
        failure: Some(Failure::Apply),
        ..plain()
    };
    let unknown = RunSpec::auto_apply().invent("vanished", Status::Planning, InventedKind::Final);
    let soft = RunSpec {
        policy_check: Some(Check::SoftFail),
        ..plain()
    };
    for (n, (args, spec, code, words)) in [
        ("apply --auto-approve", plain(), 0, "succeeded: applied"),
        (
            "apply --auto-approve",
            RunSpec {
                changes: Changes::NONE,
                ..plain()
            },
            0,
            "succeeded: no changes",
        ),
        ("destroy --auto-approve", plain(), 0, "succeeded: destroyed"),
        ("plan", plain(), 0, "1 to add, 0 to change"),
        ("apply --no-wait", plain(), 0, "op-"),
        ("apply --retries 99", plain(), 2, "at most 20"),
        ("apply --auto-approve", failing, 3, "Error: Quota exceeded"),
        ("plan", soft.clone(), 3, "soft_failed"),
        ("apply --until decision", plain(), 5, "runbell confirm run-"),
        (
            "apply --auto-approve --until decision",
            soft,
            5,
            "runbell override run-",
        ),
        (
            "apply --require-variable x --require-timeout 1ms",
            plain(),
            6,
            "gave up waiting for variable `x`",
        ),
        ("apply --auto-approve", unknown, 7, "`vanished`"),
    ]
    .into_iter()
    .enumerate()
    {
        let workspace = format!("acme/w{n}");
        rig.script(&workspace, spec);
        let finished = rig
            .command(&Vec::from_iter(args.split(' ').chain([&*workspace])))
            .await;
        assert_eq!(finished.code, Some(code), "{args}: {finished:?}");
        assert!(
            (finished.stdout.clone() + &finished.stderr).contains(words),
            "{args}: {finished:?}"
        );
    }
}

#[tokio::test]
async fn an_auto_apply_run_that_errors_fails_the_wait_and_asks_nobody() {
    let rig = Rig::start(QUICK).await;
    let spec = RunSpec {
        cost: Some(Cost::Skipped),
        failure: Some(Failure::Apply),
        ..RunSpec::auto_apply()
    };
    let run = rig.sim.start_run(WEB, spec.hold_at(Status::CostEstimated));
    let mut wait = rig.spawn_command(&["wait", &run.to_string(), "--until", "decision"]);
    wait.until_logged("cost_estimated").await;
    rig.sim.release(run).unwrap();
    assert_eq!(wait.finish().await.code, Some(3));
    assert!(
        !rig.events_of(run)
            .await
            .contains(&"needs_confirmation".to_owned())
    );
}

#[tokio::test]
async fn a_time_out_or_ctrl_c_leaves_the_run_alone_and_the_wait_can_be_resumed() {
    let mut rig = Rig::start(&[]).await;
    rig.script(WEB, RunSpec::default().hold_at(Status::PlanQueued));
    let args = ["apply", WEB, "--auto-approve", "--revision", "r1"];
    let timed_out = rig
        .command(&[&args[..], &["--timeout", "1s"]].concat())
        .await;
    let id = operation_of(&timed_out.stdout);
    assert!(
        timed_out.code == Some(6)
            && timed_out
                .stderr
                .contains(&format!("resume with `runbell wait {id}`"))
    );

    let mut interrupted = rig.spawn_command(&args);
    interrupted.until_logged(&format!("Joined {id}")).await;
    interrupted.signal(Signal::INT);
    interrupted.finish().await;

    let mut resumed = rig.spawn_command(&["wait", id]);
    resumed.until_logged("queued").await;
    rig.stop(Signal::TERM).await;
    resumed.until_logged("trying again").await;
    rig.serve().await;
    rig.sim.release(rig.sim.runs()[0].id).unwrap();
    assert_eq!(resumed.finish().await.code, Some(0));
    assert!(
        rig.command(&args)
            .await
            .stderr
            .contains("has applied this revision")
    );
    assert_eq!(rig.sim.runs().len(), 1);
    assert!(
        rig.command(&["operations", "--state", "succeeded"])
            .await
            .stdout
            .contains(id)
    );
    assert!(
        rig.command(&["show", id])
            .await
            .stdout
            .contains("Revision   r1")
    );
}

#[tokio::test]
async fn a_terminal_gets_the_plan_and_a_prompt_for_each_decision() {
    let rig = Rig::start(&[]).await;
    let cost = Some(Cost::Finished {
        prior_cents: 0,
        proposed_cents: 700,
    });
    rig.script(
        WEB,
        RunSpec {
            cost,
            policy_check: Some(Check::SoftFail),
            ..RunSpec::default()
        },
    );
    let (mut apply, mut keyboard) =
        Process::at_terminal(rig.home.path(), &["apply", WEB], &rig.client_variables());
    // Typed before there was anything to see.
    writeln!(keyboard, "no").unwrap();
    apply.until_asked("Type `override`").await;
    for words in [
        "terraform_data.create[0]: Plan to create",
        "+$7.00 a month",
        "restrict-instance-size",
    ] {
        assert!(apply.stderr().contains(words), "{}", apply.stderr());
    }
    for (typed, next) in [("override", "Reason"), ("CHG-7", "Type `yes`")] {
        writeln!(keyboard, "{typed}").unwrap();
        apply.until_asked(next).await;
    }
    writeln!(keyboard, "yes").unwrap();
    assert_eq!(apply.finish().await.code, Some(0));
    assert!(rig.sim.runs()[0].comments()[0].contains("CHG-7"));

    rig.script(WEB, RunSpec::default());
    let (mut destroy, mut keyboard) =
        Process::at_terminal(rig.home.path(), &["destroy", WEB], &rig.client_variables());
    destroy.until_asked("Type `yes`").await;
    writeln!(keyboard, "y\nno").unwrap();
    let refused = destroy.finish().await;
    assert!(
        refused.code == Some(4)
            && refused
                .stderr
                .contains("Destroy the resources of acme/web?")
    );
}

#[tokio::test]
async fn a_decision_made_elsewhere_ends_the_prompt() {
    let rig = Rig::start(&[]).await;
    rig.script(WEB, RunSpec::default());
    for (number, code, words) in [
        (0, 0, "was confirmed in TFE"),
        (1, 4, "was discarded by root through runbell"),
    ] {
        let (mut apply, _keyboard) =
            Process::at_terminal(rig.home.path(), &["apply", WEB], &rig.client_variables());
        apply.until_asked("Type `yes`").await;
        let run = rig.sim.runs()[number].id;
        match number {
            0 => rig.sim.confirm(run).unwrap(),
            _ => assert_eq!(
                rig.command(&["discard", &run.to_string()]).await.stdout,
                format!("{run} discarded\n")
            ),
        }
        let finished = apply.finish().await;
        assert!(
            finished.code == Some(code) && finished.stderr.contains(words),
            "{finished:?}"
        );
    }
}

#[tokio::test]
async fn a_folder_is_uploaded_without_starting_a_run_of_its_own() {
    let rig = Rig::start(&[("RECONCILE__WATCH_INTERVAL", "100ms")]).await;
    rig.script(WEB, RunSpec::default());
    let folder = rig.home.path().join("config");
    fs::create_dir(&folder).unwrap();
    for (name, text) in [
        ("main.tf", ""),
        ("key.pem", ""),
        (".terraformignore", "*.pem"),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    assert_eq!(
        rig.command(&["plan", WEB, "--dir", "config"]).await.code,
        Some(0)
    );
    let mut variables = rig.client_variables();
    variables.push(("RUNBELL_TOKEN".into(), "uploader-token".into()));
    let refused = Process::start(
        rig.home.path(),
        &["destroy", WEB, "--dir", "config"],
        &variables,
    )
    .finish()
    .await;
    assert!(refused.stderr.contains("`destroy` scope") && rig.sim.versions_in(WEB).len() == 2);

    let apply = [
        "apply",
        WEB,
        "--dir",
        "config",
        "--revision",
        "r1",
        "--until",
        "decision",
    ];
    assert_eq!(rig.command(&apply).await.code, Some(5));
    assert!(rig.command(&apply).await.stderr.contains("Joined"));
    fs::write(folder.join("main.tf"), "# changed").unwrap();
    assert!(
        rig.command(&apply)
            .await
            .stderr
            .contains("another `configuration_version`")
    );

    let (versions, runs) = (rig.sim.versions_in(WEB), rig.sim.runs());
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| run.version)),
        [versions[1].id, versions[2].id]
    );
    assert!(versions[1].speculative && !versions[2].speculative);
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(
        versions[2].archive.as_deref().unwrap(),
    ));
    let names = archive
        .entries()
        .unwrap()
        .map(|entry| entry.unwrap().path().unwrap().display().to_string());
    assert_eq!(Vec::from_iter(names), [".terraformignore", "main.tf"]);
    assert_eq!(
        rig.command(&["plan", WEB, "--dir", "nowhere"]).await.code,
        Some(2)
    );
}

#[tokio::test]
async fn an_empty_revision_is_refused() {
    let rig = Rig::start(&[]).await;
    let done = rig.command(&["apply", WEB, "--revision", ""]).await;
    assert!(
        done.code == Some(2) && done.stderr.contains("it is empty"),
        "{done:?}"
    );
}

#[tokio::test]
async fn outputs_go_to_github_and_none_can_forge_another() {
    let rig = Rig::start(&[]).await;
    let outputs = vec![
        Output::new("list", vec![1, 2]),
        Output::new("note", "a\nadmin=true"),
        Output::new("vpc", "vpc-1"),
    ];
    rig.script(
        WEB,
        RunSpec {
            outputs,
            ..RunSpec::default()
        },
    );
    let file = rig.home.path().join("github-output");
    fs::write(&file, "earlier=1\n").unwrap();
    let variables = [
        rig.client_variables(),
        vec![("GITHUB_OUTPUT".into(), file.display().to_string())],
    ]
    .concat();
    let finished = Process::start(
        rig.home.path(),
        &["apply", WEB, "--auto-approve"],
        &variables,
    )
    .finish()
    .await;
    assert!(
        finished.stdout.ends_with("vpc = \"vpc-1\"\n"),
        "{finished:?}"
    );

    let written = fs::read_to_string(file).unwrap();
    let end = written
        .split("note<<")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap();
    let expected = format!(
        "earlier=1\nlist=[1,2]\nnote<<{end}\na\nadmin=true\n{end}\nvpc=vpc-1\nrunbell_operation=op-"
    );
    assert!(written.starts_with(&expected), "{written}");
}

#[tokio::test]
async fn a_commit_is_waited_for_in_every_workspace_and_the_worst_outcome_counts() {
    let rig = Rig::start(&[("RECONCILE__WATCH_INTERVAL", "100ms")]).await;
    let of = |sha: &str, spec| RunSpec {
        commit: Some(Commit {
            sha: sha.repeat(5),
            ..Commit::default()
        }),
        ..spec
    };
    rig.sim
        .start_run("acme/other", of("00000000", RunSpec::default()));
    let held = rig.sim.start_run(
        WEB,
        of("4be1c0de", RunSpec::auto_apply().hold_at(Status::Applying)),
    );
    rig.sim
        .start_run("beta/db", of("4be1c0de", RunSpec::plan_only()));
    let mut wait = rig.spawn_command(&["wait", "--commit", "4be1c0de4b", "--json"]);
    wait.until_logged("applying").await;

    let late = RunSpec {
        failure: Some(Failure::Plan),
        ..RunSpec::default()
    };
    rig.sim.start_run("acme/late", of("4be1c0de", late));
    rig.until_tfe_run("acme/late", 0, Run::is_final).await;
    rig.sim.release(held).unwrap();
    let finished = wait.finish().await;
    assert_eq!(
        (
            finished.code,
            finished.json()["runs"].as_array().unwrap().len()
        ),
        (Some(3), 3)
    );
    let limited = rig.get_as("prod-token", "/v1/commits/4be1c0de/runs").await;
    assert_eq!(limited.json["runs"], serde_json::json!([]));
}

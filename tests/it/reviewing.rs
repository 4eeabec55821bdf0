//! Reviewing, approving and discarding many runs, and what a rollout says when it stops.

use std::io::Write;

use runbell::sim::{Effect, Failure, Fault, Requests, RunSpec, Status};
use serde_json::{Value, json};

use crate::support::{people::*, *};

fn changing(address: &str, effect: Effect) -> RunSpec {
    RunSpec::default().changing([(address, effect)])
}

/// Of `acme/app-0` to `acme/app-5`, the last replaces a database and the others update a bucket.
fn add_fleet(rig: &Rig) {
    for number in 0..5 {
        rig.script(
            &format!("acme/app-{number}"),
            changing("aws_s3_bucket.logs", Effect::Update),
        );
    }
    rig.script(
        "acme/app-5",
        changing("aws_db_instance.main", Effect::Replace),
    );
    std::fs::write(
        rig.home.path().join("r.toml"),
        "[[steps]]\nworkspace = 'acme/*'",
    )
    .unwrap();
}

fn id_in(finished: &Finished) -> String {
    let last = finished.stdout.lines().last().unwrap();
    last.split(' ').next().unwrap().to_owned()
}

async fn groups(rig: &Rig, id: &str) -> Vec<Value> {
    let groups = rig
        .command(&["rollout", "review", id, "--json"])
        .await
        .json()["groups"]
        .take();
    serde_json::from_value(groups).unwrap()
}

#[tokio::test]
async fn a_plan_over_the_fleet_ends_in_one_summary_with_what_destroys_first() {
    let rig = Rig::start(&[("RECONCILE__WATCH_INTERVAL", "100ms")]).await;
    add_fleet(&rig);
    let unchanged = RunSpec::default().changing([("", Effect::Create); 0]);
    rig.script("acme/same", unchanged);
    rig.script("acme/wrong", failing(Failure::Plan));
    let summary = "
1 workspace: 1 to add, 0 to change, 1 to destroy
  REPLACE  aws_db_instance.main
  in acme/app-5

5 workspaces: 0 to add, 1 to change, 0 to destroy
  update   aws_s3_bucket.logs
  in acme/app-0, acme/app-1, acme/app-2, acme/app-3 and acme/app-4

1 workspace: no changes
  in acme/same
";
    let planned = rig
        .command(&[
            "rollout",
            "plan",
            "r.toml",
            "--waves",
            "1",
            "--wave-approval",
        ])
        .await;
    planned.assert(3, &[summary, "failed: 7 succeeded, 1 failed"]);
    let approved = rig
        .command(&["rollout", "approve", &id_in(&planned), "any"])
        .await;
    approved.assert(1, &["only plans"]);
}

#[tokio::test]
async fn approving_a_group_confirms_the_runs_that_were_shown_each_under_its_policies() {
    let rig = Rig::under(&production("approvals = 2")).await;
    add_fleet(&rig);
    let bucket = changing("aws_s3_bucket.logs", Effect::Update);
    rig.script(PROD, bucket.clone());
    rig.script("acme/slow", bucket.hold_at(Status::Planning));
    let id = id_in(
        &rig.command(&["rollout", "apply", "r.toml", "--no-wait"])
            .await,
    );
    rig.until_rollout(&id, |it| it["counts"]["waiting"] == 7)
        .await;
    let shown = groups(&rig, &id).await;
    let [database, early] = [0, 1].map(|it| shown[it]["id"].as_str().unwrap());

    let slow = rig
        .until_tfe_run("acme/slow", 0, |it| it.status() == Status::Planning)
        .await;
    rig.sim.release(slow.id).unwrap();
    rig.until_rollout(&id, |it| it["state"] == "waiting").await;
    let stale = rig
        .command(&["rollout", "approve", &id, database, early])
        .await;
    stale.assert(1, &["nothing was confirmed"]);
    rig.command(&["rollout", "approve", &id])
        .await
        .assert(2, &["name a group"]);
    assert_eq!(rig.posts_to("/actions/apply"), 0);

    let current = groups(&rig, &id).await[1]["id"].take();
    let args = [
        "rollout",
        "approve",
        &id,
        current.as_str().unwrap(),
        "-m",
        "CHG-9",
    ];
    let words = [
        "acme/slow",
        "acme/prod-db",
        "is a machine",
        "1 of 7 requests refused",
    ];
    rig.command(&args).await.assert(1, &words);
    assert_eq!(rig.posts_to("/actions/apply"), 6);
    assert_eq!(
        rig.audit("action=confirm&result=ok").await[0]["comment"],
        "CHG-9"
    );

    rig.until_rollout(&id, |it| it["counts"]["waiting"] == 2)
        .await;
    let mut variables = rig.client_variables();
    variables.push(("RUNBELL_TOKEN".into(), "three".into()));
    let (mut asking, mut keyboard) =
        Process::at_terminal(rig.home.path(), &["rollout", "approve", &id], &variables);
    for (resource, answer) in [("REPLACE", "no"), ("aws_s3_bucket", "yes")] {
        asking.until_logged(resource).await;
        asking.until_asked("Type `yes`").await;
        writeln!(keyboard, "{answer}").unwrap();
    }
    asking.finish().await.assert(0, &["has 1 of 2 approvals"]);
    assert_eq!(rig.posts_to("/actions/apply"), 6);
}

#[tokio::test]
async fn plans_that_cannot_be_read_are_never_approved_as_a_group() {
    let rig = Rig::speaking(|it| it.console_logs = true, &[]).await;
    rig.sim.intercept(
        Requests::get("/json-output-redacted"),
        Fault::StatusBefore(404),
    );
    let id = rig
        .start_rollout(ADMIN, json!({"steps": [{"workspace": WEB}]}))
        .await;
    rig.until_rollout(&id, |it| it["state"] == "waiting").await;
    let review = rig.command(&["rollout", "review", &id]).await;
    review.assert(0, &["could not find out what changes", "runbell show run-"]);
    let group = groups(&rig, &id).await[0]["id"].take();
    let approved = rig
        .command(&["rollout", "approve", &id, group.as_str().unwrap()])
        .await;
    approved.assert(1, &["nothing was confirmed"]);
    let page = rig
        .sign_in(ADMIN)
        .await
        .page(&format!("/rollouts/{id}?read=true"))
        .await;
    assert!(page.contains("You cannot approve these at once") && !page.contains("Yes, approve"));
}

#[tokio::test]
async fn stale_plans_are_listed_first_and_only_those_of_the_selector_are_discarded() {
    let rig = Rig::start(&[]).await;
    let mut runs = Vec::new();
    for workspace in ["acme/dev-a", "acme/dev-b", PROD] {
        runs.push(
            rig.run_in(workspace, RunSpec::default(), "needs_confirmation")
                .await
                .to_string(),
        );
    }
    let discard = async |more: &[&str]| {
        rig.command(&[&["discard", "-w", "acme/dev-*"], more].concat())
            .await
    };
    discard(&["--yes"]).await.assert(2, &["<RUN>"]);
    discard(&["--yes", "--older-than", "7d"])
        .await
        .assert(0, &["No such run"]);
    let preview = discard(&["--older-than", "1ms"]).await;
    preview.assert(0, &[&runs[0], &runs[1], "Nothing was discarded", "2 runs"]);
    assert_eq!(rig.posts_to("/actions/discard"), 0);
    discard(&["--older-than", "1ms", "--yes"])
        .await
        .assert(0, &[&format!("{} discarded", runs[1])]);
    assert_eq!(rig.posts_to("/actions/discard"), 2);
    assert_eq!(rig.run(&runs[2]).await["needs_person"], true);
}

#[tokio::test]
async fn a_skipped_step_names_the_one_that_failed_and_the_advice_after_a_hotfix_works() {
    let rig = Rig::start(&[]).await;
    rig.sim.script_next("acme/a", failing(Failure::Apply));
    for name in ["b", "c"] {
        rig.sim.add_workspace("acme", name);
    }
    let steps = json!([{"workspace": "acme/a"}, {"workspace": "acme/b", "after": ["acme/a"]}, {"workspace": "acme/c", "after": ["acme/b"]}]);
    let id = rig.roll_out(json!({"steps": steps})).await;
    rig.until_rolled_out(&id).await;
    let page = rig
        .sign_in(ADMIN)
        .await
        .page(&format!("/rollouts/{id}"))
        .await;
    for text in [rig.command(&["show", &id]).await.stdout, page] {
        assert_eq!(text.matches("acme/a did not succeed").count(), 2, "{text}");
    }

    rig.until_state(&rig.operate("acme/b", json!({})).await, "succeeded")
        .await;
    let refused = rig.command(&["rollout", "resume", &id]).await;
    let advice = refused
        .assert(1, &["--skip acme/b"])
        .stderr
        .split('`')
        .nth(1)
        .unwrap();
    let followed = rig
        .command(&Vec::from_iter(advice.split(' ').skip(1)))
        .await;
    followed.assert(
        0,
        &[
            "skipped: root left it out",
            "succeeded: 2 succeeded, 1 skipped",
        ],
    );
    assert_eq!(rig.sim.runs_in("acme/b").len(), 1);
}

#[tokio::test]
async fn a_wait_for_a_decision_ends_at_a_run_ahead_that_comes_to_need_a_person() {
    let rig = Rig::start(&[]).await;
    let held = RunSpec::default().hold_at(Status::Planning);
    rig.sim.script_next(WEB, held.clone());
    rig.operate(WEB, json!({"confirm": "manual"})).await;
    rig.sim.start_run("acme/db", held);
    for workspace in [WEB, "acme/db"] {
        let ahead = rig
            .until_tfe_run(workspace, 0, |it| it.status() == Status::Planning)
            .await
            .id;
        let rollout = rig
            .roll_out(json!({"steps": [{"workspace": workspace}]}))
            .await;
        let step = rig
            .until_step(&rollout, 0, |it| it["state"] == "queued")
            .await;
        let mut waits = [&rollout, step["operation"].as_str().unwrap()]
            .map(|id| rig.spawn_command(&["wait", id, "--until", "decision"]));
        rig.until_waiting(2).await;
        rig.sim.release(ahead).unwrap();
        for wait in &mut waits {
            wait.finish()
                .await
                .assert(5, &[&format!("until somebody decides on {ahead}")]);
        }
    }
}

#[tokio::test]
async fn bad_waves_are_refused_with_their_cause() {
    let rig = Rig::start(&[]).await;
    add_fleet(&rig);
    let preview = async |more: &[&str]| {
        rig.command(&[&["rollout", "apply", "r.toml", "--dry-run"], more].concat())
            .await
    };
    let waves = "Wave 1\n  acme/app-0 (left out)\n  acme/app-1\nWave 2\n  acme/app-2\n  acme/app-3\nWave 3\n  acme/app-4\n";
    preview(&["--waves", "1, 40%", "--skip", "acme/app-0"])
        .await
        .assert(0, &[waves]);
    for (flag, gate) in [
        ("--wave-approval", "an approval"),
        ("--wave-pause=90s", "a pause of 1m 30s"),
    ] {
        let waves = format!("Wave 1\n  acme/app-0\nWave 2, after {gate}\n");
        preview(&["--waves", "1", flag]).await.assert(0, &[&waves]);
    }
    for (flags, words) in [
        (&["--waves", "0"][..], "waves.sizes"),
        (&["--waves", "150%"], "waves.sizes"),
        (&["--wave-pause", "1m"], "there are no waves"),
        (&["--skip", "acme/typo"], "acme/typo is not in the rollout"),
    ] {
        preview(flags).await.assert(2, &[words]);
    }
    let steps = "[[steps]]\nworkspace = 'acme/*'\n";
    for (file, words) in [
        (
            format!("waves = {{ sizes = [1], approval = true }}\n{steps}"),
            "not both",
        ),
        (
            format!("waves.sizes = [1]\n{steps}max_parallel = 2"),
            "above the first",
        ),
        (format!("{steps}after = 'acme/db'"), "in brackets"),
    ] {
        std::fs::write(rig.home.path().join("r.toml"), file).unwrap();
        preview(&["--wave-pause", "1m"]).await.assert(2, &[words]);
    }
}

//! What a person sees at a terminal.

use std::{fs, io::Write, os::unix::fs::PermissionsExt};

use runbell::sim::{Failure, RunSpec, Status};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn an_operations_run_has_one_author_everywhere_and_shows_no_marker() {
    let rig = Rig::scripted(RunSpec::default()).await;
    let request = json!({"workspace": WEB, "message": "Add a subnet"});
    let operation = rig
        .post_as("operator-token", "/v1/operations", request)
        .await
        .json["id"]
        .take();
    let run = rig
        .until_state(operation.as_str().unwrap(), "waiting")
        .await["run"]
        .take();
    let copied = RunSpec {
        message: run["message"].as_str().unwrap().into(),
        ..RunSpec::default()
    };
    let copy = rig.run_in(WEB, copied, "queued").await;
    assert_eq!(rig.run(copy).await["created_by"], "dev-1");

    let id = run["id"].as_str().unwrap();
    for event in rig.events().await.iter().filter(|it| it["subject"] == id) {
        assert_eq!(event["data"]["created_by"], "operator", "{event}");
    }
    let visitor = rig.sign_in(ADMIN).await;
    let texts = [
        rig.command(&["show", id]).await.stdout,
        rig.command(&["runs", "--author", "Operator"]).await.stdout,
        rig.command(&["status"]).await.stdout,
        visitor.page("/runs?q=operator").await,
    ];
    for text in &texts {
        assert!(
            text.contains(id) && text.contains("Add a subnet") && !text.contains("[runbell"),
            "{text}"
        );
    }
    assert!(texts[0].contains("by operator") && !texts[1].contains(&copy.to_string()));
    assert!(
        visitor
            .page("/runs?q=runbell")
            .await
            .contains("No run matches")
    );
}

#[tokio::test]
async fn a_workspace_stands_for_its_current_run_which_is_never_confirmed_unseen() {
    let rig = Rig::start(&[]).await;
    rig.sim.add_workspace("acme", "new");
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    let run = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await
        .to_string();
    rig.run_in(WEB, RunSpec::default(), "queued").await;
    for command in ["show", "logs"] {
        rig.command(&[command, "ACME/web"])
            .await
            .assert(0, &[&format!("is {run}.")]);
    }
    rig.command(&["wait", WEB, "--until", "decision"])
        .await
        .assert(5, &[&run]);
    rig.command(&["logs", "acme/new"])
        .await
        .assert(1, &["no run of acme/new"]);
    rig.command(&["logs", "acme/typo"])
        .await
        .assert(1, &["`runbell workspaces`"]);
    rig.command(&["confirm", WEB])
        .await
        .assert(2, &[&format!("`runbell confirm {run}`")]);

    for (answer, code) in [("y", 1), ("yes", 0)] {
        assert_eq!(rig.posts_to("/actions/apply"), 0);
        let args = ["confirm", WEB, "-m", "CHG-4"];
        let (mut asking, mut keyboard) =
            Process::at_terminal(rig.home.path(), &args, &rig.client_variables());
        asking.until_asked("Type `yes`").await;
        writeln!(keyboard, "{answer}").unwrap();
        asking.finish().await.assert(code, &["1 to add"]);
    }
    let actions = rig.command(&["events", "-t", "runbell.run.action"]).await;
    actions.assert(0, &[&format!("{run}  confirmed by root"), ": CHG-4"]);
}

#[tokio::test]
async fn a_wait_has_a_spinner_at_a_terminal_and_plain_lines_elsewhere() {
    let rig = Rig::start(&[]).await;
    let held = RunSpec::auto_apply().hold_at(Status::Planning);
    let run = rig.run_in(WEB, held, "planning").await;
    let mut variables = rig.client_variables();
    variables.push(("TERM".into(), "xterm".into()));
    let (mut shown, _keyboard) = Process::at_terminal(rig.home.path(), &["wait", WEB], &variables);
    let mut piped = Process::start(rig.home.path(), &["wait", WEB], &variables);
    eventually("the spinner", async || {
        shown.stderr().contains("1s  acme/web")
    })
    .await;
    rig.sim.release(run).unwrap();
    shown.finish().await.assert(0, &["applied"]);
    assert!(
        !piped
            .finish()
            .await
            .assert(0, &["planning"])
            .stderr
            .contains(['\x1b', '\r'])
    );
}

#[tokio::test]
async fn a_large_rollout_puts_only_what_needs_attention_on_the_screen() {
    let rig = Rig::start(&[]).await;
    (0..20).for_each(|n| rig.script(&format!("acme/app-{n}"), RunSpec::default()));
    rig.script("acme/broken", failing(Failure::Plan));
    let id = rig
        .roll_out(json!({"steps": [{"workspace": "acme/*"}]}))
        .await;
    let mut shown = Process::on_screen(rig.home.path(), &["wait", &id], &rig.client_variables());
    let shown = shown.finish().await;
    let words = [
        "acme/broken",
        "lists all 21 steps",
        "20 succeeded, 1 failed",
    ];
    assert!(!shown.assert(3, &words).stderr.contains("acme/app-"));

    let piped = rig.command(&["wait", &id]).await;
    for text in [&piped.stdout, &piped.stderr] {
        assert_eq!(text.matches("acme/app-").count(), 20, "{text}");
    }
}

#[tokio::test]
async fn the_log_has_colour_at_a_terminal_unless_no_color_is_set() {
    let home = tempfile::tempdir().unwrap();
    for no_color in ["1", ""] {
        let variables = [
            ("NO_COLOR", no_color),
            ("RUNBELL_LISTEN", "127.0.0.1:0"),
            ("RUNBELL_WEBHOOK_SECRET", SECRET),
            ("RUNBELL_DATABASE", &format!("sqlite://{no_color}a.db")),
            ("TFE_ADDRESS", "http://127.0.0.1:1"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let (service, _keyboard) = Process::at_terminal(home.path(), &["serve"], &variables);
        assert_eq!(
            service.until_logged("listening").await.contains('\x1b'),
            no_color.is_empty()
        );
    }
}

#[tokio::test]
async fn init_writes_private_settings_that_load_with_every_example_switched_on() {
    let home = tempfile::tempdir().unwrap();
    let variables = [("SINK_SECRET", SINK_SECRET), ("TFE_TOKEN", "token")];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let run = async |args: &[&str]| Process::start(home.path(), args, &variables).finish().await;
    let read = |name| fs::read_to_string(home.path().join(name)).unwrap();
    run(&["config", "check"])
        .await
        .assert(2, &["`runbell init`"]);
    run(&["init"]).await.assert(0, &["Wrote runbell.toml"]);
    let (first, path) = (read("runbell.toml"), home.path().join("runbell.toml"));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0);
    run(&["init"]).await.assert(2, &["it exists"]);
    run(&["init", "other.toml"]).await.assert(0, &[]);
    assert!(read("runbell.toml") == first && read("other.toml") != first && !first.contains('$'));
    run(&["config", "check"])
        .await
        .assert(0, &["runbell.toml is valid."]);

    let examples = regex::Regex::new(r"(?m)^#(\S)")
        .unwrap()
        .replace_all(&first, "$1");
    for (text, code, words) in [
        (examples.replace("read_only = true", ""), 0, "is valid."),
        (
            first.replace("listen =", "lisen ="),
            2,
            "did you mean `listen`?",
        ),
        (format!("{first}public_url = 'x'"), 2, "move the line above"),
        ("tfe.webhook_secrets = 'short'".into(), 0, "with 1 warning"),
    ] {
        fs::write(&path, text).unwrap();
        run(&["config", "check"]).await.assert(code, &[words]);
    }
    assert!(!home.path().join("runbell.db").exists());
}

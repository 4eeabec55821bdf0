//! The real Terraform and OpenTofu CLIs, with the simulator as their server.

use std::{collections::BTreeSet, fs};

use runbell::sim::{Changes, Check, Cost, Failure, Output, RunSpec, WorkspaceSpec};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

async fn plan_and_apply(program: &'static str, console_logs: bool) {
    let (rig, folder) = (Rig::start(&[]).await, TempDir::new().unwrap());
    rig.sim
        .configure(|it| it.dialect.console_logs = console_logs);
    let spec = RunSpec {
        changes: Changes {
            add: 2,
            change: 1,
            destroy: 1,
            import: 0,
        },
        cost: Some(Cost::Finished {
            prior_cents: 100,
            proposed_cents: 300,
        }),
        policy_check: Some(Check::Pass),
        outputs: vec![Output::new("endpoint", "example.test")],
        ..RunSpec::default()
    };
    rig.script(WEB, spec);
    let (cli, folder) = (
        Terraform::new(program, rig.sim.url(), rig.sim.token()),
        folder.path(),
    );
    Terraform::write_cloud_block(folder, "web");
    cli.succeed(folder, &["init"]).await;

    let planned = cli.succeed(folder, &["plan"]).await;
    assert!(
        planned.contains("delete[0]") && planned.contains("2 to add, 1 to change, 1 to destroy"),
        "{planned}"
    );
    let plan = rig
        .command(&["wait", &rig.sim.runs()[0].id.to_string(), "--json"])
        .await;
    assert_eq!(plan.json()["run"]["phase"], "plan_finished");

    let applied = cli.succeed(folder, &["apply", "-auto-approve"]).await;
    assert!(applied.contains("Apply complete!"), "{applied}");
    let run = rig.until_phase(rig.sim.runs()[1].id, "applied").await;
    assert_eq!(run["timeline"][0]["source"], "webhook");

    // Now there is a state to read.
    cli.succeed(folder, &["init"]).await;
    rig.sim.script_next(
        WEB,
        RunSpec {
            failure: Some(Failure::Plan),
            ..RunSpec::default()
        },
    );
    let (is_success, text) = cli.run(folder, &["apply", "-auto-approve"]).await;
    assert!(
        !is_success && text.contains("Error: Quota exceeded"),
        "{text}"
    );
    rig.until_phase(rig.sim.runs()[2].id, "errored").await;
}

#[tokio::test]
#[ignore = "needs Terraform and OpenTofu"]
async fn they_plan_and_apply_and_runbell_follows() {
    tokio::join!(
        plan_and_apply("terraform", false),
        plan_and_apply("terraform", true),
        plan_and_apply("tofu", false)
    );
}

#[tokio::test]
#[ignore = "needs Terraform"]
async fn terraform_creates_a_workspace_and_refuses_to_go_around_a_repository() {
    let (rig, folder) = (Rig::start(&[]).await, TempDir::new().unwrap());
    let connected = WorkspaceSpec {
        repository: Some("acme/infrastructure"),
        ..WorkspaceSpec::default()
    };
    rig.sim.add_workspace_with("acme", "web", connected);
    for (workspace, words) in [("new", "Apply complete!"), ("web", "VCS connection")] {
        let cli = Terraform::new("terraform", rig.sim.url(), rig.sim.token());
        Terraform::write_cloud_block(folder.path(), workspace);
        cli.succeed(folder.path(), &["init"]).await;
        let (_, text) = cli.run(folder.path(), &["apply", "-auto-approve"]).await;
        assert!(text.contains(words), "{text}");
    }
}

/// Each line's type, with the path of each of its fields.
fn shapes(log: &str) -> BTreeSet<String> {
    fn add(path: String, value: &Value, all: &mut BTreeSet<String>) {
        for (key, inner) in value.as_object().into_iter().flatten() {
            add(format!("{path}.{key}"), inner, all);
        }
        all.insert(path);
    }
    let mut all = BTreeSet::new();
    for line in log
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it).ok())
    {
        add(line["type"].as_str().unwrap().to_owned(), &line, &mut all);
    }
    all
}

#[tokio::test]
#[ignore = "needs Terraform"]
async fn the_simulators_plan_log_has_the_fields_of_a_real_one() {
    let (rig, folder) = (Rig::start(&[]).await, TempDir::new().unwrap());
    let (cli, mut real, mut simulated) = (
        Terraform::new("terraform", rig.sim.url(), ""),
        String::new(),
        String::new(),
    );
    for (body, failure) in [
        ("count = 1", None),
        ("input = var.absent", Some(Failure::Plan)),
    ] {
        fs::write(
            folder.path().join("main.tf"),
            format!("resource \"terraform_data\" \"a\" {{\n{body}\n}}"),
        )
        .unwrap();
        real += &cli.run(folder.path(), &["plan", "-json"]).await.1;

        let run = rig.sim.start_run(
            WEB,
            RunSpec {
                failure,
                ..RunSpec::plan_only()
            },
        );
        rig.sim.until_final(run).await.unwrap();
        let plan = rig
            .http
            .get(format!("{}/api/v2/runs/{run}/plan", rig.sim.url()));
        let plan = Reply::to(plan.bearer_auth(rig.sim.token())).await.json;
        simulated += &Reply::to(
            rig.http
                .get(plan["data"]["attributes"]["log-read-url"].as_str().unwrap()),
        )
        .await
        .text;
    }
    let (real, simulated) = (shapes(&real), shapes(&simulated));
    assert!(
        real.contains("planned_change.change.resource.addr")
            && real.contains("diagnostic.diagnostic.range")
    );
    // Terraform gives an address only with a provider's errors, and later releases count actions.
    let is_optional = |it: &&String| it.ends_with(".address") || it.contains(".action_invocation");
    let differences = Vec::from_iter(
        real.symmetric_difference(&simulated)
            .filter(|it| !is_optional(it)),
    );
    assert_eq!(differences, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Terraform"]
async fn terraform_takes_its_token_from_each_file_of_its_folder() {
    let (rig, folder) = (
        Rig::scripted(RunSpec::default()).await,
        TempDir::new().unwrap(),
    );
    let cli = Terraform::new("terraform", rig.sim.url(), "from-terraformrc");
    Terraform::write_cloud_block(folder.path(), "web");
    fs::create_dir(cli.home.path().join(".terraform.d")).unwrap();
    for (file, text) in [
        (
            "credentials.tfrc.json",
            r#"{"credentials": {"tfe.test": {"token": "credentials.tfrc.json"}}}"#,
        ),
        (
            "work.tfrc",
            r#"credentials "tfe.test" { token = "work.tfrc" }"#,
        ),
    ] {
        fs::write(cli.home.path().join(".terraform.d").join(file), text).unwrap();
        cli.run(folder.path(), &["init"]).await;
        assert_eq!(
            rig.sim.requests().pop().unwrap().token.as_deref(),
            Some(file)
        );
    }
}

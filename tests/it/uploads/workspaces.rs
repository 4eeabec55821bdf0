use runbell::sim::WorkspaceSpec;
use serde_json::json;

use super::*;

async fn with_workspace(spec: WorkspaceSpec, settings: &[(&str, &str)]) -> Rig {
    let rig = Rig::start(settings).await;
    rig.sim.add_workspace_with("acme", "web", spec);
    create(
        &rig.home.path().join("repo"),
        &[
            "envs/staging/main.tf",
            "envs/prod/main.tf",
            "modules/m/main.tf",
        ],
    );
    rig
}

fn connected() -> WorkspaceSpec {
    WorkspaceSpec {
        repository: Some("acme/infrastructure"),
        ..WorkspaceSpec::default()
    }
}

#[tokio::test]
async fn with_a_working_directory_the_upload_is_from_the_root() {
    for working_directory in ["envs/staging", "./envs/staging/", "/envs/staging"] {
        let rig = with_workspace(
            WorkspaceSpec {
                working_directory,
                ..WorkspaceSpec::default()
            },
            &[],
        )
        .await;
        let refused = upload(&rig, Path::new("repo/envs/prod")).await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains("working directory is envs/staging"),
            "{refused:?}"
        );
        assert_eq!(rig.posts_to(""), 0);

        for folder in ["repo/envs/staging", "repo/envs/prod/../staging/.", "repo"] {
            let contents = uploaded(&rig, Path::new(folder)).await;
            assert!(
                contents.contains_key("envs/staging/main.tf")
                    && contents.contains_key("modules/m/main.tf")
            );
        }
    }
}

#[tokio::test]
async fn an_upload_that_goes_around_the_repository_is_marked() {
    let rig = with_workspace(connected(), &[]).await;
    assert!(
        !upload(&rig, Path::new("repo"))
            .await
            .stderr
            .contains("Warning")
    );

    let started = rig
        .command(&["apply", WEB, "--dir=repo", "--no-wait", "-m", "Tidy up"])
        .await;
    assert!(
        started.stderr.contains("Warning: this uses local files"),
        "{started:?}"
    );
    let operation = rig.until_state(started.stdout.trim(), "waiting").await;
    assert!(
        operation["warnings"][0]
            .as_str()
            .unwrap()
            .contains("from acme/infrastructure")
    );
    // TFE, Slack, the dashboard and the prompt all show the run's message.
    let message = operation["run"]["message"].as_str().unwrap();
    assert!(message.starts_with("[LOCAL FILES, not from acme/infrastructure] Tidy up"));

    rig.act(operation["run"]["id"].as_str().unwrap(), "discard")
        .await;
    let plain = rig
        .until_state(&rig.operate(WEB, json!({})).await, "succeeded")
        .await;
    assert_eq!(plain["warnings"], json!([]));
}

#[tokio::test]
async fn a_setting_refuses_it_and_still_allows_a_plan() {
    let rig = with_workspace(
        connected(),
        &[("OPERATIONS__ALLOW_UPLOADS_TO_VCS", "false")],
    )
    .await;
    for args in [&["apply"][..], &["plan", "--save-plan"]] {
        let refused = rig.command(&[args, &[WEB, "--dir=repo"]].concat()).await;
        assert!(
            refused.code == Some(1) && refused.stderr.contains("allow_uploads_to_vcs"),
            "{refused:?}"
        );
    }
    let direct = rig
        .http
        .post(format!("{}/v1/configurations?workspace={WEB}", rig.url));
    let direct = Reply::to(direct.bearer_auth(ADMIN).body(vec![0x1f, 0x8b])).await;
    direct.assert_problem(409, "allow_uploads_to_vcs");
    assert_eq!(rig.posts_to(""), 0);
    uploaded(&rig, Path::new("repo")).await;
}

#[tokio::test]
async fn a_folder_that_both_is_and_holds_the_working_directory_goes_by_where_the_code_is() {
    let rig = with_workspace(
        WorkspaceSpec {
            working_directory: "infra",
            ..WorkspaceSpec::default()
        },
        &[],
    )
    .await;
    create(
        rig.home.path(),
        &[
            "a/infra/infra/main.tf",
            "b/infra/main.tf",
            "b/infra/infra/notes",
            "c/infra/main.tf",
            "c/infra/infra/main.tf",
        ],
    );
    for folder in ["a/infra", "b/infra", "c", "c/infra/infra"] {
        assert!(
            uploaded(&rig, Path::new(folder))
                .await
                .contains_key("infra/main.tf"),
            "{folder}"
        );
    }
    assert!(
        upload(&rig, Path::new("c/infra"))
            .await
            .stderr
            .contains("could be the working directory")
    );
}

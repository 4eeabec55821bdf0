//! What goes into a workspace and what comes out: configurations, sets and outputs.

use std::time::Duration;

use reqwest::Method;
use runbell::sim::{Commit, Output, RunSpec, Scope, Variable};
use serde_json::{Value, json};

use super::support::{Tfe, WORKSPACE, soon};

const ARCHIVE: &[u8] = b"\x1f\x8b and the rest";

async fn upload(tfe: &Tfe, attributes: Value) -> String {
    let body = json!({"data": {"type": "configuration-versions", "attributes": attributes}});
    let created = tfe
        .post(
            &format!("/workspaces/{}/configuration-versions", tfe.workspace),
            body,
        )
        .await;
    let url = created.attribute("upload-url").as_str().unwrap();
    assert_eq!(tfe.follow(Method::PUT, url, ARCHIVE).await.status, 200);
    created.id().into()
}

#[tokio::test]
async fn a_version_cannot_be_run_until_it_is_processed() {
    let tfe = Tfe::start().await;
    tfe.hold_uploads(WORKSPACE, true);
    let id = upload(&tfe, json!({"auto-queue-runs": false})).await;
    let refused = tfe.create_run(tfe.workspace, json!({})).await;
    assert!(refused.status == 422 && refused.text.contains("still being processed"));

    tfe.hold_uploads(WORKSPACE, false);
    let version = id.parse().unwrap();
    soon(tfe.until(|world| world.version(version).unwrap().uploaded_at.is_some())).await;
    assert!(tfe.runs().is_empty());
    assert_eq!(tfe.create_run(tfe.workspace, json!({})).await.status, 201);
    assert_eq!(tfe.runs()[0].version, version);
    assert_eq!(
        tfe.versions_in(WORKSPACE)[1].archive.as_deref(),
        Some(ARCHIVE)
    );
    let listed = tfe
        .get(&format!(
            "/workspaces/{}/configuration-versions",
            tfe.workspace
        ))
        .await;
    assert!(listed.ids()[0] == id && !listed.text.contains("upload-url"));
}

#[tokio::test]
async fn an_upload_starts_a_run_by_default() {
    let tfe = Tfe::start().await;
    upload(&tfe, json!({"speculative": true})).await;
    assert!(soon(tfe.find(|world| Some(world.runs().next()?.spec.plan_only))).await);
}

#[tokio::test]
async fn a_run_is_found_by_its_commit() {
    let tfe = Tfe::start().await;
    tfe.start_run(WORKSPACE, RunSpec::default());
    let commit = Some(Commit {
        sha: "5d41402a".into(),
        pull_request: Some(7),
        ..Commit::default()
    });
    let run = tfe.start_run(
        WORKSPACE,
        RunSpec {
            commit,
            ..RunSpec::default()
        },
    );
    let query = "search[commit]=5d41&include=configuration_version.ingress_attributes";
    let found = tfe.get(&format!("/organizations/acme/runs?{query}")).await;
    assert_eq!(found.ids(), [run.to_string()]);
    assert_eq!(
        found.included("ingress-attributes")["pull-request-number"],
        7
    );
}

#[tokio::test]
async fn a_workspace_inherits_the_variables_of_the_sets_that_cover_it() {
    let tfe = Tfe::start().await;
    tfe.set_variable(WORKSPACE, Variable::new("own", "1"));
    tfe.add_variable_set(
        "acme",
        "everywhere",
        Scope::Global,
        vec![Variable::new("a", "1")],
    );
    tfe.add_variable_set(
        "acme",
        "late",
        Scope::Attached,
        vec![Variable::new("b", "1")],
    );
    let counts = async || {
        let mut counts = Vec::new();
        for list in ["varsets", "applicable-varsets", "vars", "all-vars"] {
            counts.push(
                tfe.get(&format!("/workspaces/{}/{list}", tfe.workspace))
                    .await
                    .ids()
                    .len(),
            );
        }
        counts
    };
    assert_eq!(counts().await, [1, 1, 1, 2]);
    tfe.attach_variable_set(WORKSPACE, "late");
    assert_eq!(counts().await, [2, 0, 1, 3]);
}

#[tokio::test]
async fn outputs_come_later_than_applied_and_hide_sensitive_values() {
    let tfe = Tfe::start().await;
    let state = format!("/workspaces/{}/current-state-version", tfe.workspace);
    let outputs = format!("{state}-outputs");
    assert_eq!(tfe.get(&state).await.status, 404);

    let mut spec = RunSpec::auto_apply();
    spec.outputs = vec![
        Output::new("port", 443),
        Output::new("key", "k").sensitive(),
    ];
    spec.durations.check = Duration::ZERO;
    tfe.hold_outputs(WORKSPACE, true);
    let run = tfe.finish(tfe.start_run(WORKSPACE, spec)).await;
    let unprocessed = tfe.get(&state).await;
    assert_eq!(unprocessed.attribute("resources-processed"), false);
    assert_eq!(
        unprocessed.json["data"]["relationships"]["run"]["data"]["id"],
        run.id.to_string()
    );
    assert_eq!(tfe.get(&outputs).await.status, 503);

    tfe.hold_outputs(WORKSPACE, false);
    let listed = tfe.get(&outputs).await.json;
    let values = [0, 1].map(|index| &listed["data"][index]["attributes"]["value"]);
    assert_eq!(values, [&json!(443), &Value::Null]);
}

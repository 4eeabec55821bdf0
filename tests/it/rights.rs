//! Rights go by what a workspace is called now, and by what a token may do now.

use std::collections::BTreeSet;

use runbell::sim::{Commit, Failure, Fault, Output, Requests, RunId, RunSpec, Status};
use serde_json::{Value, json};

use crate::{
    released::released,
    support::{postgres::Postgres, *},
};

const DEV: &str = "dev-token";
const SHA: &str = "4be1c0d74be1c0d74be1c0d74be1c0d74be1c0d7";

/// Settings with the admin's token, and this one besides.
fn tokens(other: &str) -> String {
    format!("tokens = [{{ name = 'root', token = '{ADMIN}', scopes = 'admin' }}, {other}]")
}

fn dev_token(secret: &str, workspaces: &str) -> String {
    tokens(&format!(
        "{{ name = 'dev', token = '{secret}', scopes = 'admin', workspaces = '{workspaces}' }}"
    ))
}

async fn start(settings: &[(&str, &str)]) -> Rig {
    let mut rig =
        Rig::prepare(&[settings, &[("CONFIG", "runbell.toml"), ("TOKENS", "")]].concat()).await;
    rig.write_settings(&dev_token(DEV, "acme/dev-*"));
    rig.serve().await;
    rig
}

fn with_outputs() -> RunSpec {
    RunSpec {
        outputs: vec![Output::new("endpoint", "hidden-output")],
        ..RunSpec::default()
    }
}

async fn waiting_run(rig: &Rig, workspace: &str) -> RunId {
    rig.run_in(workspace, RunSpec::default(), "needs_confirmation")
        .await
}

#[tokio::test]
async fn the_first_request_after_a_rename_already_goes_by_the_new_name() {
    let rig = start(&[]).await;
    let routes = [
        "confirm",
        "discard",
        "cancel",
        "override",
        "details",
        "logs/plan",
    ];
    for (number, route) in routes.into_iter().enumerate() {
        let run = waiting_run(&rig, &format!("acme/dev-{number}")).await;
        let path = format!("/v1/runs/{run}/{route}");
        assert_eq!(
            rig.get_as(DEV, &format!("/v1/runs/{run}/details"))
                .await
                .status,
            200
        );
        rig.sim
            .rename_workspace(&format!("acme/dev-{number}"), &format!("prod-{number}"))
            .unwrap();
        let reply = match number {
            ..4 => rig.act_as(DEV, run, route).await,
            _ => rig.get_as(DEV, &path).await,
        };
        reply.assert_problem(404, "no run");
    }
    assert_eq!(rig.posts_to(""), 0);

    let run = waiting_run(&rig, "acme/staging").await;
    rig.sim
        .rename_workspace("acme/staging", "dev-staging")
        .unwrap();
    assert_eq!(rig.act_as(DEV, run, "confirm").await.status, 202);
}

#[tokio::test]
async fn outputs_and_cancels_go_by_the_new_name() {
    let rig = start(&[]).await;
    for (name, route) in [("a", ""), ("b", "/wait")] {
        let workspace = format!("acme/dev-{name}");
        rig.script(&workspace, with_outputs());
        let id = rig.operate(&workspace, json!({})).await;
        rig.until_state(&id, "succeeded").await;
        let path = format!("/v1/operations/{id}{route}");
        assert!(rig.get_as(DEV, &path).await.text.contains("hidden-output"));
        rig.sim
            .rename_workspace(&workspace, &format!("prod-{name}"))
            .unwrap();
        rig.get_as(DEV, &path)
            .await
            .assert_problem(404, "no operation");
    }

    rig.script("acme/dev-c", RunSpec::default());
    rig.script("acme/dev-d", RunSpec::default());
    let operation = rig
        .operate("acme/dev-c", json!({"confirm": "manual"}))
        .await;
    let rollout = rig
        .start_rollout(DEV, json!({"steps": [{"workspace": "acme/dev-d"}]}))
        .await;
    rig.until_state(&operation, "waiting").await;
    rig.until_step(&rollout, 0, |it| it["state"] == "waiting")
        .await;
    for (name, path) in [
        ("c", format!("operations/{operation}")),
        ("d", format!("rollouts/{rollout}")),
    ] {
        rig.sim
            .rename_workspace(&format!("acme/dev-{name}"), &format!("prod-{name}"))
            .unwrap();
        assert_eq!(
            rig.post_as(DEV, &format!("/v1/{path}/cancel"), json!({}))
                .await
                .status,
            404
        );
    }
}

#[tokio::test]
async fn an_operation_does_not_confirm_in_a_workspace_that_has_left_its_tokens() {
    let rig = start(&[]).await;
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Planning));
    let id = rig
        .post_as(DEV, "/v1/operations", apply("acme/dev-a", json!({})))
        .await
        .json["id"]
        .take();
    let run = rig
        .until_tfe_run("acme/dev-a", 0, |run| run.status() == Status::Planning)
        .await;
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    rig.sim.release(run.id).unwrap();

    let held = rig.until_state(id.as_str().unwrap(), "waiting").await;
    assert!(
        held["held_because"]
            .as_str()
            .unwrap()
            .contains("may no longer confirm it in acme/prod-a")
    );
    assert_eq!(rig.posts_to("/actions/"), 0);
}

#[tokio::test]
async fn a_quiet_workspaces_rename_is_found_and_a_replayed_webhook_does_not_undo_it() {
    let rig = start(&[("RECONCILE__NAMES_INTERVAL", "200ms")]).await;
    let run = rig
        .run_in("acme/dev-a", RunSpec::auto_apply(), "applied")
        .await;
    let path = format!("/v1/runs/{run}");
    let old = Hook::new(&run.to_string(), "planning", "planning")
        .within("acme/dev-a")
        .seconds_on(-60);
    assert_eq!(rig.get_as(DEV, &path).await.status, 200);
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    eventually("the rename", async || {
        rig.get_as(DEV, &path).await.status == 404
    })
    .await;

    rig.sim.set_outage(true);
    rig.deliver(old).await;
    assert_eq!(rig.get_as(DEV, &path).await.status, 404);
    assert_eq!(
        rig.runs("workspace=acme/prod-a").await[0]["workspace"],
        "acme/prod-a"
    );
}

#[tokio::test]
async fn names_are_not_listed_unless_some_right_depends_on_them() {
    let mut rig = Rig::prepare(&[
        ("CONFIG", "runbell.toml"),
        ("TOKENS", ""),
        ("RECONCILE__NAMES_INTERVAL", "1ms"),
    ])
    .await;
    rig.write_settings(&tokens(""));
    rig.serve().await;
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    assert_eq!(rig.sim.requests().len(), 0);
    rig.reload(&dev_token(DEV, "acme/dev-*"), "ok").await;
    eventually("a list", async || {
        rig.sim.count(&Requests::get("/acme/workspaces")) > 0
    })
    .await;
}

#[tokio::test]
async fn a_renamed_workspace_leaves_failed_when_it_succeeds() {
    let rig = start(&[]).await;
    let failing = RunSpec {
        failure: Some(Failure::Plan),
        ..RunSpec::default()
    };
    rig.run_in("acme/dev-a", failing, "errored").await;
    let admin = rig.sign_in(ADMIN).await;
    assert!(admin.page("/").await.contains("<strong>1</strong>failed"));
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    rig.run_in("acme/prod-a", RunSpec::auto_apply(), "applied")
        .await;
    assert!(admin.page("/").await.contains("<strong>0</strong>failed"));
}

/// What one workspace has, for a walk through the routes.
struct Belongings {
    workspace: String,
    run: String,
    operation: String,
    rollout: String,
}

impl Belongings {
    /// A failed run, an applied operation, drift, and a rollout that waits.
    async fn create(rig: &Rig, workspace: &str, message: &str) -> Self {
        let commit = Commit {
            sha: SHA.into(),
            branch: "main".into(),
            message: message.into(),
            pull_request: None,
        };
        let outputs = vec![Output::new("endpoint", message)];
        rig.script(
            workspace,
            RunSpec {
                outputs,
                ..RunSpec::default()
            },
        );
        let operation = rig.operate(workspace, json!({"message": message})).await;
        let id = rig.until_state(&operation, "succeeded").await["workspace_id"].take();
        let failing = RunSpec {
            message: message.into(),
            commit: Some(commit),
            failure: Some(Failure::Plan),
            ..RunSpec::default()
        };
        rig.run_in(workspace, failing, "errored").await;
        let mut drift: Value = serde_json::from_slice(&example("assessment-v2.json")).unwrap();
        drift["details"]["workspace_id"] = id;
        drift["details"]["organization_name"] = json!("acme");
        drift["details"]["workspace_name"] = json!(workspace.strip_prefix("acme/"));
        rig.deliver(Hook(drift)).await;
        let rollout = rig
            .start_rollout(
                ADMIN,
                json!({"message": message, "steps": [{"workspace": workspace}]}),
            )
            .await;
        let step = rig
            .until_step(&rollout, 0, |it| it["state"] == "waiting")
            .await;
        Self {
            workspace: workspace.into(),
            run: step["run"].as_str().unwrap().into(),
            operation,
            rollout,
        }
    }

    /// Fails on a parameter that it does not know, so that a new route has to be thought about.
    fn path(&self, template: &str) -> String {
        let id = match template.split('/').nth(2).unwrap_or_default() {
            "runs" => &self.run,
            "operations" => &self.operation,
            "rollouts" => &self.rollout,
            _ => "{id}",
        };
        let fillings = [
            ("{id}", id),
            ("{sha}", SHA),
            ("{log}", "plan"),
            ("{name}", "audit"),
        ];
        let path = fillings
            .iter()
            .fold(template.to_owned(), |path, (name, value)| {
                path.replace(name, value)
            });
        assert!(!path.contains('{'), "teach this test to fill in {template}");
        path
    }

    fn body(&self, schema: &str) -> Value {
        match schema {
            _ if schema.contains("/OperationRequest") => json!({"workspace": self.workspace}),
            _ if schema.contains("/RolloutRequest") => {
                json!({"steps": [{"workspace": self.workspace}]})
            }
            _ if schema.contains("/Remark") => json!({"comment": "CHG-1"}),
            _ if schema.contains("/Resume") => json!({"adopt": [self.run]}),
            _ => json!({}),
        }
    }
}

/// Every answer to the limited token on this route: for each page size, and through every cursor.
async fn answers(
    rig: &Rig,
    method: &str,
    template: &str,
    operation: &Value,
    of: &Belongings,
) -> Vec<Reply> {
    let parameters = Vec::from_iter(operation["parameters"].as_array().into_iter().flatten());
    let takes = |name: &str| parameters.iter().any(|it| it["name"] == name);
    let path = of.path(template);
    if method == "post" {
        let path = format!("{path}?workspace={}", of.workspace);
        let request = rig.posting(DEV, &path, &of.body(&operation["requestBody"].to_string()));
        let is_archive = operation["requestBody"]["content"]["application/gzip"].is_object();
        return vec![
            Reply::to(if is_archive {
                request.body(vec![0x1f, 0x8b])
            } else {
                request
            })
            .await,
        ];
    }
    if operation["responses"]["200"]["content"]["text/event-stream"].is_object() {
        return vec![whole_stream(rig, &path).await];
    }
    let mut replies = Vec::new();
    let by_name = takes("workspace").then(|| format!("workspace={}", of.workspace));
    let plain = if takes("timeout") { "timeout=0s" } else { "" };
    for query in [
        Some(plain.to_owned()),
        by_name,
        takes("limit").then(|| "limit=1".to_owned()),
    ]
    .into_iter()
    .flatten()
    {
        let mut next = String::new();
        loop {
            let reply = rig.get_as(DEV, &format!("{path}?{query}&{next}")).await;
            let key = if takes("cursor") { "cursor" } else { "after" };
            let cursor = reply.json["next"].as_str().map(|it| format!("{key}={it}"));
            replies.push(reply);
            match cursor.filter(|it| *it != next) {
                Some(cursor) => next = cursor,
                None => break,
            }
        }
    }
    replies
}

/// Up to an event that is sent after it was opened.
async fn whole_stream(rig: &Rig, path: &str) -> Reply {
    let mut stream = Stream::open(rig.request(DEV, path)).await;
    let last = format!("run-last{}", rig.events().await.len());
    rig.deliver(Hook::life(&last, 1).within("acme/dev-last"))
        .await;
    let mut text = String::new();
    while !text.contains(&last) {
        text += &stream.next().await.unwrap().to_string();
    }
    Reply {
        status: 200,
        headers: Default::default(),
        text,
        json: Value::Null,
    }
}

async fn walk(settings: &[(&str, &str)]) {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 500);
    let sinks = format!("[{}]", receiver.sink("audit", "retry = [],"));
    let rig = start(&[settings, &[("SINKS", &sinks)]].concat()).await;
    let visible = Belongings::create(&rig, "acme/dev-open", "open-text").await;
    let mut hidden = Vec::new();
    for workspace in ["acme/prod-closed", "acme/dev-moved"] {
        hidden.push(Belongings::create(&rig, workspace, "closed-text").await);
    }
    rig.post_signed(b"closed-text, and not JSON").await;
    rig.sim
        .rename_workspace("acme/dev-moved", "prod-moved")
        .unwrap();
    // Only this run's webhooks tell of the rename.
    rig.run_in("acme/prod-moved", RunSpec::default(), "queued")
        .await;

    let mut secrets = BTreeSet::from(["closed", "moved"].map(String::from));
    for event in rig.events().await {
        let text = event["data"].to_string();
        if text.contains("closed") || text.contains("moved") {
            let ids = [&event["subject"], &event["data"]["workspace_id"]];
            secrets.extend(
                ids.into_iter()
                    .filter_map(|it| Some(it.as_str()?.to_owned())),
            );
        }
    }
    // A refusal may repeat what the request itself said.
    let assert_tight = |what: &str, text: &str, said: &[&str]| {
        let text = said
            .iter()
            .fold(text.to_owned(), |text, said| text.replace(said, ""));
        let leak = secrets.iter().find(|secret| text.contains(*secret));
        assert_eq!(leak, None, "{what}: {text}");
    };

    let (description, writes) = (rig.get("/openapi.json").await, rig.posts_to(""));
    let mut seen = String::new();
    for (template, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let what = format!("{method} {template}");
            for it in &hidden {
                for reply in answers(&rig, method, template, operation, it).await {
                    let said =
                        [&it.workspace, &it.run, &it.operation, &it.rollout].map(String::as_str);
                    assert_tight(
                        &what,
                        &reply.text,
                        if reply.status < 400 { &[] } else { &said },
                    );
                    assert!(
                        reply.status == 404 || !template.contains("{id}"),
                        "{what}: {}",
                        reply.text
                    );
                    assert!(
                        reply.status >= 400 || method == "get",
                        "{what}: {}",
                        reply.text
                    );
                }
            }
            if method == "get" {
                for reply in answers(&rig, method, template, operation, &visible).await {
                    assert_tight(&what, &reply.text, &[]);
                    seen += &reply.text;
                }
            }
        }
    }
    assert_eq!(rig.posts_to(""), writes);
    for own in [
        &visible.run,
        &visible.operation,
        &visible.rollout,
        "open-text",
        "runbell.workspace.drifted",
    ] {
        assert!(seen.contains(own), "the walk never came to {own}");
    }

    let visitor = rig.sign_in(DEV).await;
    for path in [
        "/",
        "/?all=true",
        "/runs",
        "/runs?q=text",
        "/runs?q=acme",
        "/runs?workspace=*",
        "/rollouts",
        "/sinks",
        "/sinks/audit",
    ] {
        assert_tight(path, &visitor.get(path).await.text, &[]);
    }
    for it in &hidden {
        for path in [
            format!("/runs/{}?details=true", it.run),
            format!("/rollouts/{}", it.rollout),
        ] {
            assert_eq!(visitor.get(&path).await.status, 404, "{path}");
        }
    }
    let overview = visitor.page("/").await;
    for count in ["waiting", "failed", "drifted", " applied", " errored"] {
        assert!(
            overview.contains(&format!("<strong>1</strong>{count}")),
            "{count}: {overview}"
        );
    }
}

#[tokio::test]
async fn no_route_shows_a_limited_token_anything_of_a_hidden_workspace() {
    walk(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_route_shows_a_limited_token_anything_of_a_hidden_workspace_on_postgres() {
    let postgres = Postgres::start();
    walk(&[("DATABASE", &postgres.url)]).await;
}

#[tokio::test]
async fn rollouts_are_filtered_before_they_are_paged() {
    let rig = start(&[]).await;
    let mut ids = Vec::new();
    for workspaces in [
        &["dev-a"][..],
        &["prod-a"],
        &["dev-b"],
        &["dev-c", "prod-b"],
    ] {
        let steps = Vec::from_iter(
            workspaces
                .iter()
                .map(|it| json!({"workspace": rig.sim.add_workspace("acme", it).to_string()})),
        );
        ids.push(rig.start_rollout(ADMIN, json!({"steps": steps})).await);
    }
    let first = rig.get_as(DEV, "/v1/rollouts?limit=1").await.json;
    assert_eq!(first["rollouts"][0]["id"], ids[2]);
    let path = format!(
        "/v1/rollouts?limit=1&cursor={}",
        first["next"].as_str().unwrap()
    );
    let second = rig.get_as(DEV, &path).await.json;
    assert_eq!(
        (&second["rollouts"][0]["id"], &second["next"]),
        (&json!(ids[0]), &Value::Null)
    );
}

/// An auto-confirmed rollout of the limited token, whose first step is still planning.
async fn planning_rollout(rig: &Rig) -> (String, RunId) {
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Planning));
    rig.script("acme/dev-b", RunSpec::default());
    let steps =
        json!([{"workspace": "acme/dev-a"}, {"workspace": "acme/dev-b", "after": ["acme/dev-a"]}]);
    let id = rig
        .start_rollout(DEV, json!({"confirm": "auto", "steps": steps}))
        .await;
    let run = rig
        .until_tfe_run("acme/dev-a", 0, |run| run.status() == Status::Planning)
        .await;
    (id, run.id)
}

#[tokio::test]
async fn a_removed_tokens_polls_end_and_its_work_waits_for_a_person() {
    let rig = start(&[]).await;
    let (rollout, run) = planning_rollout(&rig).await;
    let operation = rig
        .until_step(&rollout, 0, |it| it["run"].is_string())
        .await["operation"]
        .take();
    let subjects = [
        format!("runs/{run}"),
        format!("operations/{}", operation.as_str().unwrap()),
        format!("rollouts/{rollout}"),
    ];
    let polls = subjects.map(|it| {
        tokio::spawn(Reply::to(
            rig.request(DEV, &format!("/v1/{it}/wait?timeout=1h")),
        ))
    });
    rig.until_waiting(3).await;

    rig.reload(&tokens(""), "ok").await;
    for poll in polls {
        poll.await
            .unwrap()
            .assert_problem(401, "does not know that token");
    }
    rig.sim.release(run).unwrap();
    for number in 0..2 {
        let step = rig
            .until_step(&rollout, number, |it| it["state"] == "waiting")
            .await;
        assert!(
            step["detail"]
                .as_str()
                .unwrap()
                .contains("the token `dev` that asked for it has been removed")
        );
        assert_eq!(rig.posts_to("/actions/apply"), number);
        assert_eq!(
            rig.act(step["run"].as_str().unwrap(), "confirm")
                .await
                .status,
            202
        );
    }
}

#[tokio::test]
async fn a_poll_goes_on_with_the_rights_that_its_token_has_now() {
    let rig = start(&[]).await;
    let runs = [
        waiting_run(&rig, "acme/dev-a").await,
        waiting_run(&rig, "acme/dev-b").await,
    ];
    let [kept, lost] = runs.map(|run| {
        tokio::spawn(Reply::to(
            rig.request(DEV, &format!("/v1/runs/{run}/wait?timeout=1h")),
        ))
    });
    rig.until_waiting(2).await;
    rig.reload(&dev_token(DEV, "acme/dev-a"), "ok").await;
    assert_eq!(lost.await.unwrap().status, 404);
    rig.sim.confirm(runs[0]).unwrap();
    assert_eq!(kept.await.unwrap().json["reached"], true);
}

#[tokio::test]
async fn a_new_secret_under_the_same_name_stops_no_work() {
    let rig = start(&[]).await;
    let (rollout, run) = planning_rollout(&rig).await;
    rig.reload(&dev_token("new-secret", "acme/dev-*"), "ok")
        .await;
    rig.sim.release(run).unwrap();
    rig.until_step(&rollout, 1, |it| it["state"] == "succeeded")
        .await;
}

#[tokio::test]
async fn a_step_starts_no_run_in_a_workspace_that_has_left_its_token() {
    let rig = start(&[]).await;
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Planning));
    rig.script("acme/dev-b", RunSpec::default());
    let steps =
        json!([{"workspace": "acme/dev-a"}, {"workspace": "acme/dev-b", "after": ["acme/dev-a"]}]);
    let request = json!({"confirm": "auto", "variables": {"v": 1}, "steps": steps});
    let rollout = rig.start_rollout(DEV, request).await;
    let first = rig
        .until_tfe_run("acme/dev-a", 0, |run| run.status() == Status::Planning)
        .await;
    rig.sim.rename_workspace("acme/dev-b", "prod-b").unwrap();
    rig.sim.release(first.id).unwrap();

    let step = rig
        .until_step(&rollout, 1, |it| it["state"] == "failed")
        .await;
    assert!(step["detail"].as_str().unwrap().contains("no longer among"));
    assert!(rig.sim.runs_in("acme/prod-b").is_empty());
}

#[tokio::test]
async fn the_answer_to_creating_a_run_does_not_undo_a_rename() {
    let rig = start(&[]).await;
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Pending));
    let before = rig
        .sim
        .intercept(Requests::post("/runs$"), Fault::HoldBefore);
    let id = rig.operate("acme/dev-a", json!({})).await;
    rig.sim.until_caught(before).await;
    rig.sim.rename_workspace("acme/dev-a", "prod-a").unwrap();
    // No read can settle it.
    rig.sim.intercept(
        Requests::get("/workspaces/").always(),
        Fault::StatusBefore(503),
    );
    let workspace = rig.operation(&id).await["workspace_id"].take();
    let other = Hook::life("run-other", 1)
        .within("acme/prod-a")
        .seconds_on(2);
    rig.deliver(other.with("workspace_id", workspace)).await;
    rig.sim.unset_webhook();
    rig.sim.clear(before);

    assert_eq!(
        rig.until_state(&id, "running").await["workspace"],
        "acme/prod-a"
    );
}

#[tokio::test]
async fn a_rename_that_the_released_build_knew_of_outlasts_the_upgrade() {
    let mut rig = Rig::prepare(&[("TFE__TOKEN", ""), ("RETENTION", "36500d")]).await;
    std::fs::copy(released("format-1/runbell.db"), rig.sqlite_file()).unwrap();
    rig.execute(r#"UPDATE runs SET state = replace(state, '"acme/run-3"', '"acme/prod-3"')"#)
        .await;
    rig.serve().await;
    assert_eq!(
        rig.get_as("prod-token", "/v1/runs").await.json["runs"][0]["id"],
        "run-3"
    );
}

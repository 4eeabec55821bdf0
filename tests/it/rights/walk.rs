//! Every route of the API description, as a limited token sees it.

use super::*;

const SHA: &str = "4be1c0d74be1c0d74be1c0d74be1c0d74be1c0d7";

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
            "freezes" => "fz-1",
            _ => "{id}",
        };
        let fillings = [
            ("{id}", id),
            ("{sha}", SHA),
            ("{log}", "plan"),
            ("{name}", "audit"),
            ("{organization}", "acme"),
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
            _ if schema.contains("/BackfillRequest") => json!({"organization": "acme"}),
            _ if schema.contains("/FreezeRequest") => json!({"reason": "INC-7"}),
            _ if schema.contains("/Withdrawal") => json!({"person": "dev-1"}),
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
        takes("tag").then(|| "tag=env:*&project=*".to_owned()),
        takes("by").then(|| "by=workspace".to_owned()),
        takes("by").then(|| "by=project".to_owned()),
        takes("by").then(|| "by=tag".to_owned()),
        takes("resource").then(|| "resource=*".to_owned()),
        takes("commit").then(|| format!("commit={SHA}")),
        takes("if").then(|| "if=workspace.name!=''".to_owned()),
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
    let id = rig.sim.add_workspace("acme", "dev-last").to_string();
    rig.deliver(
        Hook::life(&last, 1)
            .within("acme/dev-last")
            .with("workspace_id", id),
    )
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

/// `limit` is that of the token, and must choose the workspaces that are called and tagged `dev`.
async fn walk(limit: &str, settings: &[(&str, &str)]) {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 500);
    let sinks = format!("[{}]", receiver.sink("audit", "retry = [],"));
    let rig = start(&[settings, &[("SINKS", &sinks)]].concat()).await;
    for (workspace, stage) in [
        ("dev-open", "dev"),
        ("dev-last", "dev"),
        ("dev-moved", "dev"),
        ("prod-closed", "closed"),
    ] {
        rig.sim.bind_tag(&format!("acme/{workspace}"), "env", stage);
        rig.sim.move_to_project(&format!("acme/{workspace}"), stage);
    }
    rig.reload(
        &tokens(&format!(
            "{{ name = 'dev', token = '{DEV}', scopes = 'admin', {limit} }}"
        )),
        "ok",
    )
    .await;
    let visible = Belongings::create(&rig, "acme/dev-open", "open-text").await;
    let mut hidden = Vec::new();
    for workspace in ["acme/prod-closed", "acme/dev-moved"] {
        hidden.push(Belongings::create(&rig, workspace, "closed-text").await);
    }
    rig.post_signed(b"closed-text, and not JSON").await;
    rig.sim.bind_tag("acme/dev-moved", "env", "moved");
    rig.sim
        .rename_workspace("acme/dev-moved", "prod-moved")
        .unwrap();
    // Only this run's webhooks tell of the rename.
    rig.run_in("acme/prod-moved", RunSpec::default(), "queued")
        .await;

    let is_hidden = async || {
        rig.get_as(DEV, "/v1/runs?workspace=acme/prod-moved")
            .await
            .json["runs"]
            == json!([])
    };
    eventually("the rename to count", is_hidden).await;
    for it in hidden.iter().chain([&visible]) {
        rig.get(&format!("/v1/runs/{}/report", it.run)).await;
    }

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
                    // A freeze belongs to no one workspace, so it is refused before it is looked up.
                    let refusal = if template.starts_with("/v1/freezes") {
                        403
                    } else {
                        404
                    };
                    assert!(
                        reply.status == refusal || !template.contains("{id}"),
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
        "/runs?q=resource:*",
        "/workspaces",
        "/workspaces/acme/dev-open",
        "/stats",
        "/stats?by=tag",
        "/rollouts",
        "/rules",
        "/sinks",
        "/sinks/audit",
    ] {
        assert_tight(path, &visitor.get(path).await.text, &[]);
    }
    for it in &hidden {
        for path in [
            format!("/runs/{}?details=true", it.run),
            format!("/rollouts/{}", it.rollout),
            format!("/workspaces/{}", it.workspace),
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
    walk("workspaces = 'acme/dev-*'", &[]).await;
}

#[tokio::test]
async fn no_route_shows_a_token_that_is_limited_by_tag_anything_of_a_hidden_workspace() {
    walk("tags = 'env:dev', projects = 'dev'", &[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_route_shows_a_limited_token_anything_of_a_hidden_workspace_on_postgres() {
    let postgres = Postgres::start();
    walk(
        "workspaces = 'acme/dev-*', tags = 'env:dev'",
        &[("DATABASE", &postgres.url)],
    )
    .await;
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

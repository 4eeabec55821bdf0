//! The HTTP API, as a consumer sees it.

use runbell::sim::RunSpec;
use serde_json::{Value, json};

use crate::support::*;

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].as_str().unwrap())
        .collect()
}

async fn with_three_runs() -> Rig {
    let rig = Rig::start(&[]).await;
    rig.deliver(Hook::new("run-1", "completed", "applied").within("acme/prod-web"))
        .await;
    rig.deliver(Hook::new("run-2", "planning", "planning").within("acme/dev-web"))
        .await;
    rig.deliver(Hook::new("run-3", "errored", "errored").within("other/prod-web"))
        .await;
    rig
}

#[tokio::test]
async fn runs_are_filtered_and_paged() {
    let rig = with_three_runs().await;
    for (query, expected) in [
        (
            "organization=&workspace=&phase=&limit=&cursor=",
            &["run-3", "run-2", "run-1"][..],
        ),
        ("organization=acme", &["run-2", "run-1"]),
        ("workspace=acme/prod-web", &["run-1"]),
        (
            "workspace=*/prod-*&phase=errored&phase=planning",
            &["run-3"],
        ),
        ("final=false", &["run-2"]),
        ("limit=3", &["run-3", "run-2", "run-1"]),
    ] {
        let page = rig.get(&format!("/v1/runs?{query}")).await;
        assert_eq!(each(&page["runs"], "id"), expected, "{query}");
        assert_eq!(page["next"], Value::Null);
    }
    let first = rig.get("/v1/runs?limit=2").await;
    let rest = rig
        .get(&format!(
            "/v1/runs?cursor={}",
            first["next"].as_str().unwrap()
        ))
        .await;
    assert_eq!(each(&rest["runs"], "id"), ["run-1"]);
}

#[tokio::test]
async fn a_bad_request_gets_a_problem_that_names_the_cause() {
    let rig = with_three_runs().await;
    for (path, status, cause) in [
        ("/v1/runs?phase=done", 400, "phase: unknown variant `done`"),
        ("/v1/runs?workspace=web", 400, "organization/name"),
        ("/v1/runs?workspace=acme/%00", 400, "workspace"),
        ("/v1/runs?worksapce=acme/web", 400, "worksapce"),
        ("/v1/runs?limit=0", 400, "limit"),
        ("/v1/runs?limit=-1", 400, "limit"),
        ("/v1/runs?cursor=x", 400, "cursor"),
        ("/v1/runs/run-2/wait?timeout=5", 400, "with its unit"),
        ("/v1/runs/run-2/wait?until=over", 400, "until"),
        ("/v1/events?after=-1", 400, "after"),
        ("/v1/events?after=99", 400, "past the end"),
        ("/v1/events/stream?type=applied", 400, "runbell.run.*"),
        ("/v1/runs/run-9", 404, "run-9"),
        ("/v1/runs/run-9/wait", 404, "run-9"),
        ("/v1/runs/%00", 404, "not a run id"),
        ("/v1/nothing", 404, "no such route"),
        ("/hooks/tfe", 405, "GET"),
    ] {
        let reply = rig.get_as(ADMIN, path).await;
        assert_eq!(
            (reply.status, &reply.json["status"]),
            (status, &json!(status)),
            "{path}"
        );
        assert_eq!(reply.headers["content-type"], "application/problem+json");
        assert!(
            reply.json["detail"].as_str().unwrap().contains(cause),
            "{path}: {}",
            reply.text
        );
    }
}

#[tokio::test]
async fn every_v1_route_needs_a_token_and_a_scope() {
    let rig = with_three_runs().await;
    let description = rig.get("/openapi.json").await;
    let paths = description["paths"].as_object().unwrap();
    let mut checked = 0;
    for (path, methods) in paths.iter().filter(|(path, _)| path.starts_with("/v1")) {
        for method in methods.as_object().unwrap().keys() {
            let id = if path.contains("/operations") {
                "op-1"
            } else if path.contains("/rollouts") {
                "ro-1"
            } else {
                "run-1"
            };
            let filled = path
                .replace("{id}", id)
                .replace("{name}", "audit")
                .replace("{log}", "plan")
                .replace("{sha}", "abcdef0");
            let query = if path.contains("/configurations") {
                "?workspace=a/b"
            } else {
                ""
            };
            let url = format!("{}{filled}{query}", rig.url);
            let request = || {
                rig.http
                    .request(method.to_uppercase().parse().unwrap(), &url)
            };
            assert_eq!(Reply::to(request()).await.status, 401, "{path}");
            assert_eq!(
                Reply::to(request().bearer_auth(SECRET)).await.status,
                401,
                "{path}"
            );
            let token = if method == "get" {
                "blind-token"
            } else {
                "reader-token"
            };
            assert_eq!(
                Reply::to(request().bearer_auth(token)).await.status,
                403,
                "{path}"
            );
            checked += 1;
        }
    }
    assert!(checked >= 6);
}

#[tokio::test]
async fn a_tokens_workspace_limit_holds_on_every_route_and_stream() {
    let rig = with_three_runs().await;
    let get = async |path: &str| rig.get_as("prod-token", path).await;
    assert_eq!(each(&get("/v1/runs").await.json["runs"], "id"), ["run-1"]);
    assert_eq!(
        get("/v1/runs?workspace=acme/dev-web").await.json["runs"],
        json!([])
    );
    assert_eq!(
        each(
            &get("/v1/events?workspace=*").await.json["events"],
            "subject"
        ),
        ["run-1"]
    );
    assert_eq!(get("/v1/runs/run-1").await.status, 200);
    assert_eq!(
        get("/v1/runs/run-2").await.text,
        get("/v1/runs/run-9").await.text.replace("run-9", "run-2")
    );
    assert_eq!(get("/v1/runs/run-2/wait").await.status, 404);

    let untracked = rig.sim.start_run("acme/dev-db", RunSpec::plan_only());
    assert_eq!(get(&format!("/v1/runs/{untracked}/wait")).await.status, 404);
    assert_eq!(rig.runs("workspace=acme/dev-db").await.len(), 0);

    let mut stream = Stream::open(rig.request("prod-token", "/v1/events/stream")).await;
    assert_eq!(stream.next().await.unwrap()["subject"], "run-1");
    assert_eq!(
        rig.post_signed(&example("assessment-v2.json")).await.status,
        200
    );
    rig.deliver(Hook::new("run-4", "planning", "planning").within("acme/dev-web"))
        .await;
    rig.deliver(Hook::new("run-5", "planning", "planning").within("acme/prod-db"))
        .await;
    assert_eq!(stream.next().await.unwrap()["subject"], "run-5");
}

#[tokio::test]
async fn a_wait_ends_at_its_goal_or_its_time_or_the_runs_end() {
    let rig = Rig::start(&[]).await;
    let wait = async |query: &str| {
        let waited = rig.get(&format!("/v1/runs/run-1/wait?{query}")).await;
        (
            waited["reached"].as_bool().unwrap(),
            waited["run"]["phase"].as_str().unwrap().to_owned(),
        )
    };
    rig.deliver(Hook::new("run-1", "planning", "planning"))
        .await;
    assert_eq!(wait("timeout=50ms").await, (false, "planning".into()));

    let (at_end, at_applying, ()) = tokio::join!(
        wait("timeout=1h"),
        wait("until=applying&timeout=1h"),
        async {
            let decision = rig.deliver(Hook::new("run-1", "needs_attention", "planned"));
            let (waited, ()) = tokio::join!(wait("until=decision&timeout=1h"), decision);
            assert_eq!(waited, (true, "needs_confirmation".into()));
            rig.deliver(Hook::new("run-1", "errored", "discarded"))
                .await;
        }
    );
    assert_eq!(at_end, (true, "discarded".into()));
    assert_eq!(at_applying, (false, "discarded".into()));
    assert_eq!(wait("until=planning").await, (true, "discarded".into()));
    assert_eq!(rig.sim.requests().len(), 0);
}

#[tokio::test]
async fn without_an_api_token_a_wait_holds_on_for_the_first_webhook() {
    let rig = Rig::start(&[("TFE__TOKEN", "")]).await;
    let (waited, ()) = tokio::join!(rig.get("/v1/runs/run-1/wait"), async {
        assert_eq!(
            rig.get_as(ADMIN, "/v1/runs/run-1/wait?timeout=100ms")
                .await
                .status,
            404
        );
        rig.deliver(Hook::new("run-1", "completed", "applied"))
            .await;
    });
    assert_eq!(waited["reached"], true);
}

#[tokio::test]
async fn the_log_is_read_by_cursor_with_filters() {
    let rig = with_three_runs().await;
    let cursor = |n: u32| format!("{n:020}");
    for (query, subjects, next) in [
        (String::new(), &["run-1", "run-2", "run-3"][..], 3),
        ("limit=1".into(), &["run-1"], 1),
        (format!("after={}", cursor(1)), &["run-2", "run-3"], 3),
        (format!("after={}", cursor(3)), &[], 3),
        ("after=now".into(), &[], 3),
        (
            "type=runbell.run.applied,*.planning".into(),
            &["run-1", "run-2"],
            3,
        ),
        ("type=runbell.workspace.*".into(), &[], 3),
        ("workspace=acme/dev-web".into(), &["run-2"], 3),
        ("organization=other".into(), &["run-3"], 3),
    ] {
        let page = rig.get(&format!("/v1/events?{query}")).await;
        assert_eq!(each(&page["events"], "subject"), subjects, "{query}");
        assert_eq!(page["next"], cursor(next), "{query}");
    }
}

#[tokio::test]
async fn a_stream_resumes_after_a_crash_with_the_same_events() {
    let mut rig = with_three_runs().await;
    let before = rig.events().await;
    let mut stream = Stream::open(rig.request(ADMIN, "/v1/events/stream?after=1")).await;
    assert_eq!(stream.next().await.as_ref(), Some(&before[1]));

    rig.restart().await;
    let request = rig.request(ADMIN, "/v1/events/stream?after=1");
    let mut stream = Stream::open(request.header("Last-Event-ID", stream.last_id.unwrap())).await;
    let mut live =
        Stream::open(rig.request(ADMIN, "/v1/events/stream?after=now&type=*.applied")).await;
    assert_eq!(stream.next().await.as_ref(), Some(&before[2]));

    rig.deliver(Hook::new("run-2", "applying", "applying").within("acme/dev-web"))
        .await;
    rig.deliver(Hook::new("run-2", "completed", "applied").within("acme/dev-web"))
        .await;
    assert_eq!(stream.next().await.unwrap()["type"], "runbell.run.applying");
    assert_eq!(live.next().await.unwrap()["sequence"], format!("{:020}", 5));
}

#[tokio::test]
async fn retention_removes_finished_work_and_says_so_to_a_late_reader() {
    let mut rig = Rig::start(&[]).await;
    let applied = Hook::new("run-1", "completed", "applied");
    rig.deliver(applied.clone()).await;
    rig.deliver(Hook::new("run-2", "needs_attention", "planned"))
        .await;
    rig.set(&[("RETENTION", "500ms"), ("TFE__TOKEN", "")]);
    rig.restart().await;
    eventually("pruning", async || {
        rig.get("/v1/events").await["events"] == json!([])
    })
    .await;
    eventually("pruning", async || rig.runs("").await.len() == 1).await;
    assert_eq!(rig.run("run-2").await["phase"], "needs_confirmation");

    for path in ["/v1/events?after=1", "/v1/events/stream?after=0"] {
        let reply = rig.get_as(ADMIN, path).await;
        assert_eq!(
            (reply.status, &reply.json["type"]),
            (410, &json!("urn:runbell:problem:cursor-too-old"))
        );
    }
    assert_eq!(rig.get("/v1/events?after=2").await["events"], json!([]));

    let replay = rig.post_signed(&applied.bytes()).await;
    assert_eq!(
        (replay.status, replay.json),
        (200, json!({ "outcome": "too_old" }))
    );
    assert_eq!(rig.get_as(ADMIN, "/v1/runs/run-1").await.status, 404);
}

#[tokio::test]
async fn the_committed_api_description_is_the_served_one() {
    let served = Rig::start(&[]).await.get_as("", "/openapi.json").await.json;
    let text = format!("{served:#}\n");
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/runbell.json");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == text;
    assert!(
        is_current,
        "openapi/runbell.json has drifted; run the tests with UPDATE_GENERATED=1"
    );

    for reference in text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(
            served["components"]["schemas"][name].is_object(),
            "{name} is not defined"
        );
    }
}

#[tokio::test]
async fn a_late_webhook_ends_the_wait_for_its_phase() {
    let rig = Rig::start(&[]).await;
    let late = Hook::new("run-1", "planning", "planning");
    rig.deliver(Hook::new("run-1", "needs_attention", "planned"))
        .await;
    let mut wait = rig.spawn_command(&["wait", "run-1", "--until", "planning", "--timeout", "20s"]);
    wait.until_logged("needs_confirmation").await;
    rig.deliver(late).await;
    assert_eq!(wait.finish().await.code, Some(0));
}

#[tokio::test]
async fn streams_that_share_a_read_each_get_their_own_events_once_though_one_falls_behind() {
    let rig = Rig::start(&[("TFE__TOKEN", "")]).await;
    let open = async |token, query| {
        Stream::open(rig.request(token, &format!("/v1/events/stream?{query}"))).await
    };
    let queries = [
        (ADMIN, ""),
        (ADMIN, "type=*.applied"),
        ("prod-token", ""),
        (ADMIN, "workspace=acme/dev-1*"),
    ];
    let mut streams = Vec::new();
    for (token, query) in queries {
        streams.push(open(token, query).await);
    }
    // Nobody reads meanwhile, and this is more than the sockets and the shared pages hold.
    for number in 0..150 {
        let workspace = format!("acme/{}-{number}", ["prod", "dev"][number % 2]);
        let hook = Hook::life(&format!("run-{number}"), 10).within(&workspace);
        rig.deliver(hook.with("run_message", "x".repeat(8000)))
            .await;
    }
    for ((token, query), mut stream) in queries.into_iter().zip(streams) {
        let (mut after, mut count) = (json!("0"), 0);
        loop {
            let path = format!("/v1/events?after={}&{query}", after.as_str().unwrap());
            let mut page = rig.get_as(token, &path).await.json;
            for event in page["events"].as_array().unwrap() {
                assert_eq!(stream.next().await.as_ref(), Some(event));
                count += 1;
            }
            after = page["next"].take();
            if page["more"] == false {
                break;
            }
        }
        assert!(count >= 150, "{query}");
    }
}

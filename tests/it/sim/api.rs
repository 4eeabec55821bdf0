//! Runs through the HTTP API: actions, lists, tokens and rate limits.

use std::time::Duration;

use reqwest::Method;
use runbell::sim::Status::*;
use runbell::sim::{Check, Durations, Options, RunSpec, Token, WorkspaceSpec};
use serde_json::{Value, json};

use super::support::{Tfe, WORKSPACE};

#[tokio::test]
async fn only_the_last_check_is_confirmable_and_a_202_takes_effect_later() {
    let tfe = Tfe::start().await;
    let spec = RunSpec {
        post_plan: Some(Check::Pass),
        ..RunSpec::default()
    };
    let run = tfe.start_run(WORKSPACE, spec.hold_at(Planned).hold_at(PostPlanCompleted));
    let (read, apply) = (format!("/runs/{run}"), format!("/runs/{run}/actions/apply"));

    tfe.reach(run, Planned).await;
    assert_eq!(
        tfe.get(&read).await.attribute("actions")["is-confirmable"],
        false
    );
    let refused = tfe.post(&apply, Value::Null).await;
    assert_eq!(
        refused.json["errors"],
        json!([{"status": "409", "title": "transition not allowed"}])
    );

    tfe.release(run).unwrap();
    tfe.reach(run, PostPlanCompleted).await;
    assert_eq!(
        tfe.get(&read).await.attribute("actions")["is-confirmable"],
        true
    );
    assert_eq!(
        tfe.post(&apply, json!({"comment": "ship it"})).await.status,
        202
    );
    assert_eq!(
        tfe.get(&read).await.attribute("status"),
        "post_plan_completed"
    );
    assert_eq!(tfe.post(&apply, Value::Null).await.status, 409);

    tfe.release(run).unwrap();
    let run = tfe.finish(run).await;
    assert_eq!((run.status(), run.comments()), (Applied, vec!["ship it"]));
}

#[tokio::test]
async fn force_cancel_needs_a_cancel_and_a_cool_off() {
    let tfe = Tfe::start().await;
    for (cool_off, expected) in [(Duration::ZERO, 202), (Duration::MAX, 409)] {
        let durations = Durations {
            cool_off,
            ..Durations::default()
        };
        let spec = RunSpec {
            ignores_cancel: true,
            durations,
            ..RunSpec::default()
        };
        let run = tfe.start_run(WORKSPACE, spec.hold_at(Planning));
        tfe.reach(run, Planning).await;
        let act = async |action| {
            tfe.post(&format!("/runs/{run}/actions/{action}"), Value::Null)
                .await
                .status
        };
        assert_eq!(
            [act("discard").await, act("force-cancel").await],
            [409, 409]
        );
        assert_eq!(
            [act("cancel").await, act("force-cancel").await],
            [202, expected]
        );
    }
    assert_eq!(tfe.runs()[0].status(), Canceled);
}

#[tokio::test]
async fn a_created_run_follows_its_request_its_workspace_and_its_script() {
    let tfe = Tfe::start().await;
    let spec = WorkspaceSpec {
        auto_apply: true,
        ..WorkspaceSpec::default()
    };
    let workspace = tfe.add_workspace_with("acme", "auto", spec);
    tfe.script_next(
        "acme/auto",
        RunSpec {
            fetch: true,
            ..RunSpec::default()
        },
    );
    let first = tfe.create_run(workspace, json!({"message": "first"})).await;
    let second = tfe
        .create_run(workspace, json!({"auto-apply": false}))
        .await;
    assert_eq!(
        (first.status, first.attribute("status")),
        (201, &json!("pending"))
    );

    let first = tfe.finish(first.id().parse().unwrap()).await;
    assert!(first.message() == "first" && first.reached(Fetching) && first.reached(Applied));
    let second = tfe.reach(second.id().parse().unwrap(), Planned).await;
    assert!(second.is_confirmable() && !second.reached(Fetching));

    let spec = WorkspaceSpec {
        unconfigured: true,
        ..WorkspaceSpec::default()
    };
    let refused = tfe
        .create_run(tfe.add_workspace_with("acme", "new", spec), json!({}))
        .await;
    assert_eq!(refused.status, 422);
    assert_eq!(
        refused.json["errors"][0]["detail"],
        "Configuration version is missing"
    );
}

#[tokio::test]
async fn run_lists_page_filter_and_search() {
    let tfe = Tfe::start().await;
    let start = |message: &str, spec| {
        tfe.start_run(
            WORKSPACE,
            RunSpec {
                message: message.into(),
                ..spec
            },
        )
    };
    let done = start("one", RunSpec::auto_apply());
    let waiting = start("two [marker]", RunSpec::default());
    let speculative = start("three [marker]", RunSpec::plan_only().hold_at(Planning));
    tfe.reach(waiting, Planned).await;

    let own = format!("/workspaces/{}/runs", tfe.workspace);
    let all = "/organizations/acme/runs";
    for (path, expected) in [
        (own.clone(), vec![waiting, done]),
        (format!("{own}?search[basic]=[marker]"), vec![waiting]),
        (
            format!("{own}?filter[operation]=plan_only"),
            vec![speculative],
        ),
        (format!("{own}?filter[status]=applied,errored"), vec![done]),
        (
            format!("{all}?filter[status_group]=non_final"),
            vec![speculative, waiting],
        ),
        (format!("{all}?filter[workspace_names]=other"), vec![]),
        (
            format!("{all}?page%5Bsize%5D=2&page%5Bnumber%5D=2"),
            vec![done],
        ),
    ] {
        let expected: Vec<_> = expected.iter().map(ToString::to_string).collect();
        assert_eq!(tfe.get(&path).await.ids(), expected, "{path}");
    }
    assert_eq!(
        tfe.get(&own).await.json["meta"]["pagination"]["total-count"],
        2
    );
    let page = tfe
        .get(&format!("{all}?page[size]=2&include=workspace"))
        .await
        .json;
    let pagination = json!({"current-page": 1, "page-size": 2, "prev-page": null, "next-page": 2});
    assert_eq!(page["meta"]["pagination"], pagination);
    assert_eq!(page["included"].as_array().unwrap().len(), 1);
    assert_eq!(
        tfe.get(&format!("{all}?include=policy_checks"))
            .await
            .status,
        400
    );

    tfe.configure(|options| options.dialect.no_organization_run_list = true);
    assert_eq!(tfe.get(all).await.status, 404);
}

#[tokio::test]
async fn what_a_token_may_not_do_is_not_found() {
    let tfe = Tfe::start().await;
    tfe.add_token(Token {
        organization: Some("other".into()),
        ..Token::new("outsider")
    });
    tfe.add_token(Token {
        can_apply: false,
        ..Token::new("reader")
    });
    tfe.add_token(Token {
        hidden_paths: vec!["/runs/".into()],
        ..Token::new("blinkered")
    });
    let run = tfe.start_run(WORKSPACE, RunSpec::default());
    tfe.reach(run, Planned).await;
    for (token, method, suffix, expected) in [
        ("wrong", Method::GET, "", 401),
        ("outsider", Method::GET, "", 404),
        ("blinkered", Method::GET, "", 404),
        ("reader", Method::GET, "", 200),
        ("reader", Method::POST, "/actions/apply", 404),
    ] {
        let reply = tfe
            .send(token, method, &format!("/runs/{run}{suffix}"), Value::Null)
            .await;
        assert_eq!(reply.status, expected, "{token}");
    }
}

#[tokio::test]
async fn run_lists_are_limited_to_thirty_a_minute() {
    let tfe = Tfe::with(Options::default()).await;
    tfe.configure(|options| options.rate_limits.per_second = None);
    for left in (0..30).rev() {
        let reply = tfe.get("/organizations/acme/runs").await;
        assert_eq!(reply.headers["x-ratelimit-remaining"], left.to_string());
    }
    let refused = tfe
        .get(&format!("/workspaces/{}/runs", tfe.workspace))
        .await;
    assert_eq!(refused.json["errors"][0]["status"], 429);
    let reset: f64 = refused.headers["x-ratelimit-reset"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(reset > 1.0 && reset <= 60.0, "{reset}");
    assert_eq!(tfe.get("/organizations").await.status, 200);
}

#[tokio::test]
async fn a_burst_meets_the_limit_per_second_and_the_reset_is_long_enough() {
    let tfe = Tfe::with(Options::default()).await;
    assert_eq!(tfe.get("/ping").await.headers["x-ratelimit-limit"], "30");
    tfe.configure(|options| options.rate_limits.per_second = Some(2));
    let burst = futures_util::future::join_all((0..10).map(|_| tfe.get("/ping"))).await;
    let refused = burst.iter().find(|reply| reply.status == 429).unwrap();
    let reset = refused.headers["x-ratelimit-reset"].to_str().unwrap();
    tokio::time::sleep(Duration::from_secs_f64(reset.parse().unwrap())).await;
    assert_eq!(tfe.get("/ping").await.status, 204);
}

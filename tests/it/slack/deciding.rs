//! Buttons, and who may press them.

use runbell::sim::{Check, Commit, Fault, Requests, RunId, RunSpec, Status};
use serde_json::json;

use super::*;

async fn waiting(chat: &Chat, workspace: &str, spec: RunSpec) -> (RunId, Post) {
    let run = chat.rig.sim.start_run(workspace, spec);
    (
        run,
        chat.until_message(&format!("{workspace}: needs")).await,
    )
}

#[tokio::test]
async fn a_run_is_overridden_and_approved_over_either_transport() {
    for over in [Over::Http, Over::Socket] {
        let chat = Chat::over(over, &[]).await;
        let (run, held) = waiting(
            &chat,
            WEB,
            RunSpec {
                policy_check: Some(Check::SoftFail),
                ..RunSpec::default()
            },
        )
        .await;
        assert_eq!(labels(&held), ["Override", "Discard"]);
        chat.click("UBOSS", &held, "Override").await;
        let view = chat
            .slack
            .until("the modal", |state| state.views.first().cloned())
            .await;
        assert_eq!(
            chat.submit("UBOSS", &view, " ").await["response_action"],
            "errors"
        );
        assert_eq!(chat.submit("UBOSS", &view, "CHG-9").await, Value::Null);

        let asking = chat.until_message("needs confirmation").await;
        assert!(
            labels(&asking) == ["Approve", "Discard"] && buttons(&asking)[0]["confirm"].is_object()
        );
        chat.click("UGROUP", &asking, "Approve").await;
        let applied = chat.until_message("applied").await;

        assert_eq!((chat.posts().len(), labels(&applied).len()), (1, 0));
        let events = chat
            .rig
            .get("/v1/events?type=runbell.run.action")
            .await
            .to_string();
        let comments = chat.rig.sim.run(run).unwrap().comments().join("\n");
        for words in [
            "overridden by boss (UBOSS) in Slack: CHG-9",
            "confirmed by group (UGROUP) in Slack",
        ] {
            assert!(
                applied.body().to_string().contains(words) && comments.contains(words),
                "{comments}"
            );
        }
        assert!(events.contains(r#""by":"group (UGROUP)""#) && events.contains(r#""via":"slack""#));
        assert!(chat.slack.state.borrow().private.is_empty());
    }
}

#[tokio::test]
async fn a_refused_click_changes_nothing_and_says_why_privately() {
    let chat = Chat::start(&[]).await;
    let (_, web) = waiting(
        &chat,
        WEB,
        RunSpec {
            destroy: true,
            ..RunSpec::default()
        },
    )
    .await;
    let (_, db) = waiting(
        &chat,
        "acme/db",
        RunSpec {
            policy_check: Some(Check::SoftFail),
            ..RunSpec::default()
        },
    )
    .await;
    for (user, post, label, words) in [
        ("UNOBODY", &web, "Approve", "not one of runbell's approvers"),
        ("UDEV", &db, "Override", "not an approver for acme/db"),
        ("UDEV", &web, "Discard", "`operate` scope"),
        ("UDEV", &web, "Approve", "`destroy` scope"),
    ] {
        chat.click(user, post, label).await;
        chat.assert_told(user, words).await;
    }
    // Another team's installation; and a guest of a shared channel, with a reply URL that is not Slack's.
    let elsewhere = Receiver::start().await;
    for (pointer, response_url) in [("/team/id", None), ("/user/team_id", Some(&elsewhere.url))] {
        let mut foreign = chat.press("UBOSS", &web, "Approve");
        *foreign.pointer_mut(pointer).unwrap() = json!("T2");
        if let Some(url) = response_url {
            foreign["response_url"] = json!(url);
        }
        chat.send("interactive", foreign).await;
        chat.assert_told("UBOSS", "its own Slack workspace").await;
    }
    assert!(
        chat.rig.posts_to("") == 0
            && elsewhere.requests().is_empty()
            && chat.slack.state.borrow().views.is_empty()
    );
}

#[tokio::test]
async fn with_no_rule_nobody_may_and_a_read_only_service_shows_no_buttons() {
    let chat = Chat::start(&[("SLACK__APPROVERS", "")]).await;
    chat.click(
        "UBOSS",
        &waiting(&chat, WEB, RunSpec::default()).await.1,
        "Approve",
    )
    .await;
    chat.assert_told("UBOSS", "not one of runbell's approvers")
        .await;

    let chat = Chat::start(&[("READ_ONLY", "true")]).await;
    assert!(buttons(&waiting(&chat, WEB, RunSpec::default()).await.1).is_empty());
}

#[tokio::test]
async fn a_double_or_stale_click_changes_nothing() {
    let chat = Chat::start(&[]).await;
    let run = chat.rig.sim.start_run(
        WEB,
        RunSpec::default()
            .hold_at(Status::Planning)
            .hold_at(Status::Planned)
            .hold_at(Status::Applying),
    );
    let planning = chat.until_message("planning").await;
    chat.rig.sim.release(run).unwrap();
    let asking = chat.until_message("needs confirmation").await;

    let click = chat.press("UDEV", &asking, "Approve");
    chat.send("interactive", click.clone()).await;
    // TFE has yet to act, and the buttons go all the same.
    assert!(buttons(&chat.until_message("acme/web: confirmed").await).is_empty());
    chat.send("interactive", click).await;
    chat.click("UBOSS", &asking, "Discard").await;
    chat.assert_told("UBOSS", "already confirmed by dev (UDEV) in Slack")
        .await;

    chat.rig.sim.release(run).unwrap();
    let applying = chat.until_message("applying").await;
    chat.click("UBOSS", &planning, "Cancel").await;
    chat.assert_told("UBOSS", "has moved on to `applying`")
        .await;
    assert!(chat.rig.posts_to("/actions/") == 1 && chat.slack.state.borrow().private.is_empty());
    chat.click("UBOSS", &applying, "Cancel").await;
    chat.until_message("acme/web: canceled").await;
}

#[tokio::test]
async fn a_click_is_stale_even_if_only_tfe_knows_that_the_run_has_moved() {
    let chat = Chat::start(&[]).await;
    let spec = RunSpec::auto_apply()
        .hold_at(Status::Planning)
        .hold_at(Status::Applying);
    let run = chat.rig.sim.start_run(WEB, spec.lose(Status::Applying));
    let planning = chat.until_message("planning").await;
    chat.rig.sim.release(run).unwrap();
    in_time(
        "the apply",
        chat.rig.sim.until_status(run, Status::Applying),
    )
    .await
    .unwrap();
    chat.click("UBOSS", &planning, "Cancel").await;
    chat.assert_told("UBOSS", "has moved on to `applying`")
        .await;
    assert_eq!(chat.rig.posts_to("/actions/"), 0);
}

#[tokio::test]
async fn a_message_gets_its_plan_once_tfe_answers_again() {
    let chat = Chat::start(&[]).await;
    chat.rig.sim.set_outage(true);
    let (_, bare) = waiting(&chat, WEB, RunSpec::default()).await;
    assert!(!bare.body().to_string().contains("1 to add"));
    chat.rig.sim.set_outage(false);
    eventually("the plan", async || {
        chat.posts()[0].body().to_string().contains("1 to add")
    })
    .await;
}

#[tokio::test]
async fn a_group_that_cannot_be_listed_forbids_only_in_its_own_workspaces() {
    let rules = "[
        { groups = ['SGONE'], workspaces = ['acme/db'], scopes = ['approve'], forbid_own_runs = true },
        { users = ['UDEV'], scopes = ['approve'] },
    ]";
    let chat = Chat::start(&[("SLACK__APPROVERS", rules)]).await;
    for workspace in ["acme/db", WEB] {
        let (_, post) = waiting(&chat, workspace, RunSpec::default()).await;
        chat.click("UDEV", &post, "Approve").await;
    }
    chat.assert_told("UDEV", "cannot tell whose").await;
    chat.until_message("acme/web: applied").await;
}

#[tokio::test]
async fn a_rule_can_forbid_ones_own_run_and_then_refuses_an_unknown_author() {
    let rules = "[
        { users = ['UDEV', 'UOPS'], scopes = ['approve', 'operate'], forbid_own_runs = true },
        { users = ['UDEV'], scopes = ['approve'] },
    ]";
    let people = [
        ("SLACK__PEOPLE__UDEV", "dev-1"),
        ("SLACK__PEOPLE__UOPS", "ops-1"),
    ];
    let chat = Chat::start(&[&[("SLACK__APPROVERS", rules)], &people[..]].concat()).await;
    let by = |author: &str| RunSpec {
        author: author.into(),
        ..RunSpec::default()
    };
    // The simulator's commits are all by dev-1.
    let committed = RunSpec {
        commit: Some(Commit::default()),
        ..by("ops-1")
    };
    for (name, spec, words) in [
        ("own", by("dev-1"), "your own run"),
        ("commit", committed, "your own run"),
        ("unknown", by("Dev One"), "cannot tell whose"),
    ] {
        chat.click(
            "UDEV",
            &waiting(&chat, &format!("acme/{name}"), spec).await.1,
            "Approve",
        )
        .await;
        chat.assert_told("UDEV", words).await;
    }
    chat.rig.script(WEB, RunSpec::default());
    assert!(
        chat.command("UDEV", CHANNEL, "apply acme/web")
            .await
            .contains("Started run-")
    );
    let started = chat.until_message("acme/web: needs").await;
    chat.click("UDEV", &started, "Approve").await;
    chat.assert_told("UDEV", "your own run").await;
    assert_eq!(chat.rig.posts_to("/actions/"), 0);

    for (workspace, post) in [
        (WEB, started),
        ("acme/own", chat.until_message("acme/own").await),
    ] {
        chat.click("UOPS", &post, "Approve").await;
        chat.until_message(&format!("{workspace}: applied")).await;
    }
}

#[tokio::test]
async fn a_click_is_acknowledged_while_tfe_hangs_and_survives_a_crash() {
    for held_call in [
        Requests::get("/runs/run-"),
        Requests::post("/actions/apply"),
    ] {
        let mut chat = Chat::start(&[]).await;
        let (run, asking) = waiting(&chat, WEB, RunSpec::default()).await;
        chat.rig.until_sink("slack-C1", "lag", 0).await;
        let held = chat.rig.sim.intercept(held_call, Fault::HoldAfter);
        chat.click("UBOSS", &asking, "Approve").await;
        in_time("the call", chat.rig.sim.until_caught(held)).await;

        chat.rig.restart().await;
        eventually("the decision", async || {
            chat.rig.run(run).await["decisions"][0]["via"] == "slack"
        })
        .await;
        assert_eq!(chat.until_message("applied").await.ts, asking.ts);
        assert_eq!(chat.rig.posts_to("/actions/apply"), 1);
    }
}

#[tokio::test]
async fn a_click_goes_by_the_name_that_the_workspace_has_now() {
    let chat = Chat::start(&[(
        "SLACK__ROUTES",
        "[{ workspaces = ['acme/web'], channel = 'C1' }]",
    )])
    .await;
    let (run, post) = waiting(&chat, WEB, RunSpec::default()).await;
    chat.rig.sim.rename_workspace(WEB, "prod-web").unwrap();

    chat.click("UDEV", &post, "Approve").await;
    chat.assert_told("UDEV", "not an approver for that workspace")
        .await;
    assert_eq!(chat.rig.posts_to(""), 0);
    assert!(
        chat.command("UDEV", CHANNEL, &format!("why {run}"))
            .await
            .contains("There is no run")
    );
    assert!(
        chat.command("UDEV", CHANNEL, "pending")
            .await
            .contains("No runs")
    );
}

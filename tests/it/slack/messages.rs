//! One live message per run.

use runbell::sim::{Changes, Check, Commit, Cost, Failure, RunSpec, Status};

use super::*;
use crate::support::python::python;

/// Every kind of message, and the modal.
async fn gallery() -> Vec<Value> {
    let chat = Chat::start(&[("RETENTION", "50y")]).await;
    let spec = RunSpec {
        message: format!(
            "<!channel> @here <https://evil.example|click> {}",
            "long ".repeat(2000)
        ),
        destroy: true,
        commit: Some(Commit {
            sha: "4be1c0de".repeat(5),
            branch: "dns".into(),
            message: "Move DNS".into(),
            pull_request: Some(12),
        }),
        changes: Changes {
            destroy: 4,
            ..Changes::NONE
        },
        post_plan: Some(Check::Advisory),
        cost: Some(Cost::Finished {
            prior_cents: 11_250,
            proposed_cents: 0,
        }),
        policy_check: Some(Check::SoftFail),
        failure: Some(Failure::Apply),
        ..RunSpec::default()
    };
    let run = chat
        .rig
        .sim
        .start_run("acme/<!here>@channel", spec.hold_at(Status::Planning));
    let mut posts = vec![chat.until_message("planning").await];
    chat.rig.sim.release(run).unwrap();
    posts.push(chat.until_message("needs an override").await);
    chat.click("UBOSS", &posts[1], "Override").await;
    let mut view = chat
        .slack
        .until("the modal", |state| state.views.first().cloned())
        .await;
    chat.submit("UBOSS", &view, "<@U1> said so").await;
    posts.push(chat.until_message("needs confirmation").await);
    chat.click("UBOSS", &posts[2], "Approve").await;
    posts.push(chat.until_message("errored").await);
    posts.push(
        chat.slack
            .until("the thread", |state| state.posts.get(1).cloned())
            .await,
    );
    assert_eq!(posts[4].body()["thread_ts"], *posts[0].ts);
    let drift = String::from_utf8(example("assessment-v2.json"))
        .unwrap()
        .replace("harbor-works", "acme");
    chat.rig.post_signed(drift.as_bytes()).await;
    posts.push(chat.until_message("drifted").await);

    view["private_metadata"] = "…".into();
    let shown = |post: &Post| json!({"text": post.body()["text"], "blocks": post.body()["blocks"]});
    let all = json!(Vec::from_iter(posts.iter().map(shown).chain([view])));
    serde_json::from_str(
        &all.to_string()
            .replace(chat.rig.sim.url(), "https://tfe.example.com"),
    )
    .unwrap()
}

#[tokio::test]
async fn the_messages_say_what_the_plan_does_and_keep_foreign_text_inert() {
    let gallery = gallery().await;
    for text in gallery
        .iter()
        .filter_map(|message| message["text"].as_str())
    {
        assert!(!text.contains('<') && !text.contains("@channel"), "{text}");
    }
    insta::assert_json_snapshot!(gallery);
}

#[tokio::test]
#[ignore = "needs the Python package slack_sdk"]
async fn slacks_own_block_models_accept_every_message() {
    let gallery = gallery().await;
    let blocks: usize = gallery
        .iter()
        .map(|it| it["blocks"].as_array().unwrap().len())
        .sum();
    assert_eq!(
        python(
            "with_slack_sdk.py",
            &["validate", &json!(gallery).to_string()]
        )
        .await
        .trim(),
        blocks.to_string()
    );
}

#[tokio::test]
async fn a_burst_is_merged_within_the_rate_limits_and_the_last_state_lands() {
    let chat = Chat::start(&[("TFE__TOKEN", "")]).await;
    chat.slack.state.send_modify(|state| {
        state
            .faults
            .insert("chat.postMessage", ["ratelimited", "internal_error"].into());
        state.faults.insert("chat.update", ["ratelimited"].into());
    });
    for steps in 1..=10 {
        for run in 0..4 {
            chat.rig
                .deliver(Hook::life(&format!("run-{run}"), steps))
                .await;
        }
        if steps == 1 {
            chat.until_message("queued").await;
        }
    }
    chat.rig.until_sink("slack-C1", "lag", 0).await;
    let posts = chat.posts();
    assert!(
        posts.len() == 4
            && posts
                .iter()
                .all(|post| post.body()["text"].as_str().unwrap().ends_with("applied"))
    );
    assert!(posts.iter().map(|post| post.versions.len()).sum::<usize>() < 20);
}

#[tokio::test]
async fn routes_choose_by_workspace_project_and_event_and_a_lost_channel_holds_up_no_other() {
    let routes = "[
        { channel = 'CGONE' },
        { channel = 'CPROD', workspaces = ['acme/prod-*'] },
        { channel = 'CBILL', projects = ['billing'] },
        { channel = 'CASK', types = ['runbell.run.needs_*'] },
    ]";
    let chat = Chat::start(&[("SLACK__ROUTES", routes), ("TFE__TOKEN", "")]).await;
    let asking = |trigger, status| Hook::new("run-3", trigger, status).within("acme/asks");
    chat.rig
        .deliver(Hook::life("run-1", 10).within("acme/prod-db"))
        .await;
    chat.rig
        .deliver(
            Hook::life("run-2", 10)
                .within("acme/invoices")
                .with("project_name", "Billing"),
        )
        .await;
    chat.rig.deliver(asking("needs_attention", "planned")).await;
    chat.until_message("acme/asks: needs").await;
    // No route asks for this event, yet the message must not go on asking.
    chat.rig.deliver(asking("errored", "discarded")).await;
    for channel in ["CPROD", "CBILL", "CASK"] {
        chat.rig
            .until_sink(&format!("slack-{channel}"), "lag", 0)
            .await;
    }
    let mut posts = Vec::from_iter(
        chat.posts()
            .iter()
            .map(|post| format!("{} {}", post.body()["channel"], post.body()["text"])),
    );
    posts.sort();
    assert_eq!(
        posts,
        [
            r#""CASK" "acme/asks: discarded""#,
            r#""CBILL" "acme/invoices: applied""#,
            r#""CPROD" "acme/prod-db: applied""#
        ]
    );
    assert!(
        chat.rig.sink("slack-CGONE").await["last_failure"]["answer"]
            .to_string()
            .contains("invite the app")
    );
}

#[tokio::test]
async fn a_restart_edits_the_same_message_and_a_deleted_one_is_posted_again() {
    let mut chat = Chat::start(&[]).await;
    let run = chat
        .rig
        .sim
        .start_run(WEB, RunSpec::default().hold_at(Status::Applying));
    let asking = chat.until_message("needs confirmation").await;
    chat.rig.stop(rustix::process::Signal::TERM).await;
    chat.rig.serve().await;
    chat.rig.sim.confirm(run).unwrap();
    let applying = chat.until_message("applying").await;
    assert!(applying.ts == asking.ts && labels(&applying) == ["Cancel"]);
    assert!(
        ["confirmed in TFE", "1 to add"]
            .iter()
            .all(|words| applying.body().to_string().contains(words))
    );

    chat.slack.state.send_modify(|state| state.posts.clear());
    chat.rig.sim.release(run).unwrap();
    assert_ne!(chat.until_message("applied").await.ts, asking.ts);
}

#[tokio::test]
async fn only_a_plan_that_still_waits_gets_its_reminders() {
    let chat = Chat::start(&[("SLACK__REMIND_AFTER", r#"["5s", "7s"]"#)]).await;
    let decided = chat.rig.sim.start_run("acme/db", RunSpec::default());
    chat.until_message("acme/db: needs").await;
    chat.rig.sim.discard(decided).unwrap();
    chat.rig.sim.start_run(WEB, RunSpec::default());
    let asking = chat.until_message("acme/web: needs").await;

    let last = |post: &Post| post.body()["text"] == "acme/web has waited 7s for a confirmation.";
    chat.slack
        .until("reminders", |state| {
            state.posts.iter().find(|post| last(post)).map(drop)
        })
        .await;
    let threads = Vec::from_iter(
        chat.posts()
            .into_iter()
            .filter_map(|post| post.body().get("thread_ts").cloned()),
    );
    assert!(
        !threads.is_empty() && threads.iter().all(|ts| *ts == *asking.ts),
        "{threads:?}"
    );
}

//! `/runbell`.

use runbell::sim::{RunSpec, Status, WorkspaceSpec};

use super::*;

#[tokio::test]
async fn a_channel_sees_only_its_workspaces_and_a_person_only_theirs() {
    let chat = Chat::start(&[]).await;
    let rig = &chat.rig;
    let web = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await
        .to_string();
    let behind = rig.run_in(WEB, RunSpec::default(), "queued").await;
    let db = rig
        .run_in(
            "acme/db",
            RunSpec::default().hold_at(Status::Planning),
            "planning",
        )
        .await
        .to_string();
    let done = rig
        .run_in("acme/done", RunSpec::auto_apply(), "applied")
        .await
        .to_string();
    let other = rig
        .run_in("beta/web", RunSpec::default(), "needs_confirmation")
        .await
        .to_string();

    for (user, text, shown) in [
        ("UBOSS", "status", [true, true, true, false]),
        ("UBOSS", "STATUS `acme/db`", [false, true, false, false]),
        ("UBOSS", "pending", [true, false, false, false]),
        ("UDEV", "status", [true, false, false, false]),
    ] {
        let reply = chat.command(user, CHANNEL, text).await;
        assert_eq!(
            [&web, &db, &done, &other].map(|run| reply.contains(run)),
            shown,
            "{text}: {reply}"
        );
    }
    for (user, channel, text, words) in [
        (
            "UDEV",
            CHANNEL,
            format!("why <https://tfe.example.com/app/acme/web/runs/{behind}|this>"),
            "1 run is ahead of it",
        ),
        ("UDEV", CHANNEL, format!("why {db}"), "no run"),
        ("UBOSS", CHANNEL, format!("why {other}"), "no run"),
        (
            "UBOSS",
            "C2",
            "status".into(),
            "No workspace is routed to this channel",
        ),
        (
            "UNOBODY",
            CHANNEL,
            "pending".into(),
            "not one of runbell's approvers",
        ),
        ("UNOBODY", "C2", String::new(), "why RUN"),
        (
            "UBOSS",
            CHANNEL,
            "destroy acme/web".into(),
            "does not understand",
        ),
    ] {
        let reply = chat.command(user, channel, &text).await;
        assert!(reply.contains(words), "{text}: {reply}");
    }
}

#[tokio::test]
async fn plan_and_apply_start_a_run_that_nobody_confirms_by_itself() {
    let chat = Chat::over(Over::Socket, &[("RECONCILE__WATCH_INTERVAL", "100ms")]).await;
    chat.rig.script(WEB, RunSpec::default());
    chat.rig.sim.add_workspace("beta", "web");
    chat.rig.sim.add_workspace_with(
        "acme",
        "bare",
        WorkspaceSpec {
            unconfigured: true,
            ..WorkspaceSpec::default()
        },
    );
    for (user, text, words) in [
        ("UDEV", "apply acme/web", "`operate` scope"),
        (
            "UBOSS",
            "apply beta/web",
            "not a workspace that you can reach",
        ),
        ("UBOSS", "apply web", "organization/name"),
        (
            "UBOSS",
            "apply acme/bare",
            "failed: the workspace has no configuration",
        ),
        ("UBOSS", "plan acme/web", "a speculative plan"),
        ("UBOSS", "apply acme/web", "It will wait to be approved"),
    ] {
        let reply = chat.command(user, CHANNEL, text).await;
        assert!(reply.contains(words), "{text}: {reply}");
    }
    assert!(
        chat.until_message("plan finished")
            .await
            .body()
            .to_string()
            .contains("1 to add")
    );
    assert!(
        chat.until_message("needs confirmation")
            .await
            .body()
            .to_string()
            .contains("apply by boss (UBOSS)")
    );
    assert_eq!(
        (chat.rig.sim.runs().len(), chat.rig.posts_to("/actions/")),
        (2, 0)
    );
}

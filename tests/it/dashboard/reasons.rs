//! Whatever is missing, waiting or failing says why.

use super::*;
use crate::support::people::*;

#[tokio::test]
async fn a_missing_button_has_its_true_reason() {
    let mut rig = Rig::start(&[]).await;
    let destroying = RunSpec {
        destroy: true,
        ..RunSpec::default()
    };
    let run = rig.run_in(WEB, destroying, "needs_confirmation").await;
    let path = format!("/runs/{run}?details=true");
    let shown = async |rig: &Rig, token, path: &str, id| {
        section(&rig.sign_in(token).await.page(path).await, id)
    };
    assert!(
        shown(&rig, ADMIN, "/runs", "runs")
            .await
            .contains("plan unread")
    );
    let said = shown(&rig, "approver-token", &path, "actions").await;
    assert!(
        said.contains("You cannot approve: this needs the destroy scope"),
        "{said}"
    );
    let row = shown(&rig, ADMIN, "/runs", "runs").await;
    assert!(row.contains("destroy") && !row.contains("unread"), "{row}");

    rig.set(&[("READ_ONLY", "true")]);
    rig.restart().await;
    let said = shown(&rig, ADMIN, &path, "actions").await;
    assert!(
        said.contains("You cannot approve or discard: runbell is set to read_only"),
        "{said}"
    );

    rig.set(&[("READ_ONLY", "")]);
    rig.sim.unset_webhook();
    rig.sim.delete_workspace(WEB).unwrap();
    rig.restart().await;
    let said = shown(&rig, ADMIN, &path, "why").await;
    assert!(
        said.starts_with("runbell cannot read this run in TFE"),
        "{said}"
    );
    assert!(
        said.contains("You cannot approve: runbell cannot read the run"),
        "{said}"
    );
}

#[tokio::test]
async fn the_overview_begins_with_what_waits_for_the_visitor() {
    let rig = Rig::under(&production("approvals = 2, forbid_own_runs = true")).await;
    let run = rig.waiting_in_prod().await;
    rig.approve("two", run).await;
    let request = json!({"confirm": "auto", "waves": {"sizes": [1], "approval": true}, "steps": [{"workspace": "acme/app-*"}]});
    for name in ["app-1", "app-2"] {
        rig.sim.add_workspace("acme", name);
    }
    let rollout = rig.start_rollout(ADMIN, request).await;
    rig.until_rollout(&rollout, |it| it["state"] == "waiting")
        .await;
    for (token, has_run, has_rollout) in [
        ("one", false, true),
        ("two", false, true),
        ("three", true, false),
        ("reader", false, false),
    ] {
        let page = rig.sign_in(token).await.page("/").await;
        let (yours, others) = (section(&page, "yours"), section(&page, "waiting"));
        let found = (
            yours.contains(PROD),
            !others.contains(PROD),
            yours.contains("wave 2 waits"),
        );
        assert_eq!(found, (has_run, has_run, has_rollout), "{token}");
        assert!(page.find("id=\"yours\"") < page.find("id=\"tiles\""));
    }
    let page = rig
        .sign_in(ADMIN)
        .await
        .page(&format!("/rollouts/{rollout}"))
        .await;
    assert!(section(&page, "steps").contains("acme/app-2 wave 2 waits for an approval"));

    let (admin, path) = (rig.sign_in(ADMIN).await, format!("/rollouts/{rollout}"));
    let mistyped = [("action", "resume"), ("wave", "2"), ("skip", "acme/ap-2")];
    assert!(
        admin
            .refusal_of(&path, &mistyped)
            .await
            .unwrap()
            .contains("You wrote: acme/ap-2")
    );
    let stale = [("action", "resume"), ("wave", "2"), ("seen", "paused")];
    assert!(
        admin
            .refusal_of(&path, &stale)
            .await
            .unwrap()
            .contains("has moved on")
    );
    rig.command(&["status"])
        .await
        .assert(0, &["--wave 2`", &rollout]);
}

#[tokio::test]
async fn a_cancel_under_way_shows_and_a_steps_run_links_back() {
    let stubborn = RunSpec {
        ignores_cancel: true,
        ..RunSpec::default()
    };
    let rig = Rig::scripted(stubborn.hold_at(Status::Applying)).await;
    rig.sim.add_workspace("acme", "db");
    let id = rig
        .roll_out(json!({"steps": [{"workspace": WEB}, {"workspace": "acme/db", "after": [WEB]}]}))
        .await;
    let run = rig
        .until_tfe_run(WEB, 0, |it| it.status() == Status::Applying)
        .await
        .id;
    let (admin, path) = (rig.sign_in(ADMIN).await, format!("/rollouts/{id}"));
    assert!(section(&admin.page(&path).await, "steps").contains("acme/db waits for acme/web"));
    assert!(
        admin
            .page(&format!("/runs/{run}"))
            .await
            .contains(&format!("href=\"{path}\""))
    );

    assert_eq!(admin.refusal_of(&path, &[("action", "cancel")]).await, None);
    let page = admin.page(&path).await;
    assert!(
        section(&page, "title")
            .contains("canceling The rollout was canceled by root, and its runs are being stopped")
    );
    assert!(
        !page.contains("Cancel the rollout") && admin.page("/rollouts").await.contains("canceling")
    );
    rig.command(&["rollout", "list"])
        .await
        .assert(0, &["canceling"]);
}

#[tokio::test]
async fn a_failing_sink_stays_failing_after_a_test_and_can_be_retried_and_paged() {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 400);
    let sinks = [
        receiver.sink("slow", "retry = ['1h'],"),
        receiver.sink("dead", "retry = [],"),
    ];
    let rig = Rig::with_sinks(&sinks[..1], &[("TFE__TOKEN", "")]).await;
    rig.deliver(Hook::life("run-1", 1)).await;
    let admin = rig.sign_in(ADMIN).await;
    eventually("the failure", async || {
        rig.sink("slow").await["next_try_at"].is_string()
    })
    .await;
    receiver.answer(|_| 200);
    assert_eq!(
        admin.refusal_of("/sinks/slow", &[("action", "test")]).await,
        None
    );
    let said = section(&admin.page("/sinks/slow").await, "title");
    for words in [
        "failing",
        "The last try failed: 400",
        "The next is at",
        "Retry now",
    ] {
        assert!(said.contains(words), "{said}");
    }
    admin
        .refusal_of("/sinks/slow", &[("action", "resume")])
        .await;
    rig.until_sink("slow", "delivered", 1).await;

    receiver.answer(|it| {
        if it.to_string().contains("run-ok") {
            200
        } else {
            413
        }
    });
    let rig = Rig::with_sinks(&sinks[1..], &[("TFE__TOKEN", "")]).await;
    for number in 0..52 {
        rig.deliver(Hook::life(&format!("run-{number}"), 1)).await;
        rig.until_sink("dead", "dead_letters", number + 1).await;
        // Or the sink would count as down.
        rig.deliver(Hook::life(&format!("run-ok{number}"), 1)).await;
        rig.until_sink("dead", "delivered", number + 1).await;
    }
    let admin = rig.sign_in(ADMIN).await;
    let first = admin.page("/sinks/dead").await;
    let later = first
        .split_once(r#"class="more" href=""#)
        .unwrap()
        .1
        .split('#')
        .next()
        .unwrap();
    let second = admin.page(later).await;
    assert!(first.contains(r#"href="/runs/run-0""#) && !second.contains(r#"href="/runs/run-0""#));
    assert!(section(&second, "dead").contains("run-51"));
}

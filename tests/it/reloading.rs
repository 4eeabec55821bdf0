//! SIGHUP.

use runbell::sim::{RunSpec, Status, Token};
use serde_json::json;

use crate::support::*;

fn settings(secret: &str, token: &str, sinks: &[String]) -> String {
    format!(
        "sinks = [{}]\n\
         tokens = [{{ name = 'root', token = '{ADMIN}', scopes = 'admin' }}, {{ name = 'ci', token = '{token}', scopes = 'read' }}]\n\
         [tfe]\nwebhook_secrets = '{secret}'\ntoken = 'tfe-{token}'\n",
        sinks.join(",")
    )
}

#[tokio::test]
async fn sinks_tokens_and_secrets_change_together_or_not_at_all() {
    let (first, second) = (Receiver::start().await, Receiver::start().await);
    let from_file = ["TOKENS", "TFE__WEBHOOK_SECRETS", "TFE__TOKEN"];
    let rig = Rig::with_file(
        &settings(SECRET, "old", &[first.sink("audit", "")]),
        &from_file,
    )
    .await;
    let mut revoked = Stream::open(rig.request("old", "/v1/events/stream?after=now")).await;
    let mut kept = Stream::open(rig.request(ADMIN, "/v1/events/stream")).await;

    let sinks = [second.sink("audit", "")];
    let bad_credentials = sink(
        "bus",
        "nats",
        "nats://127.0.0.1:1",
        "credentials = 'hunter2',",
    );
    for bad in [
        "[[sinks".to_owned(),
        settings("new", "new", &[sinks[0].clone(), bad_credentials]),
    ] {
        rig.reload(&bad, "failed").await;
    }
    rig.service()
        .until_logged("not the text of a .creds file")
        .await;
    rig.deliver(Hook::life("run-1", 1)).await;
    first.until_requests(1).await;
    assert!(revoked.next().await.is_some() && rig.get_as("new", "/v1/runs").await.status == 401);

    first.answer(|_| 410);
    rig.deliver(Hook::life("run-1", 2)).await;
    rig.until_sink("audit", "state", "paused").await;
    revoked.next().await.unwrap();
    rig.reload(&settings("new", "new", &sinks), "ok").await;
    assert_eq!(revoked.next().await, None);
    assert_eq!(
        (
            rig.get_as("old", "/v1/runs").await.status,
            rig.get_as("new", "/v1/runs").await.status
        ),
        (401, 200)
    );
    assert_eq!(
        rig.post_signed(&Hook::life("run-2", 1).bytes())
            .await
            .status,
        401
    );

    // What the sink was owed goes to its new address.
    rig.steer("audit", "resume", json!({})).await;
    assert_eq!(
        second.until_requests(1).await[0].json["type"],
        "runbell.run.updated"
    );
    rig.sim.add_token(Token::new("tfe-new"));
    let run = rig.sim.start_run(WEB, RunSpec::plan_only());
    assert_eq!(
        rig.get(&format!("/v1/runs/{run}/details")).await["run"]["plan_only"],
        true
    );
    for _ in 0..3 {
        kept.next().await.unwrap();
    }

    rig.reload(&settings("new", "new", &[]), "ok").await;
    assert_eq!(rig.get_as(ADMIN, "/v1/sinks/audit").await.status, 404);
    assert!(!rig.service().stderr().contains("hunter2"));
}

#[tokio::test]
async fn read_only_reloads_and_a_key_that_takes_a_restart_is_named() {
    let rig = Rig::with_file("", &[]).await;
    rig.script(WEB, RunSpec::default().hold_at(Status::Planning));
    let under_way = rig.operate(WEB, json!({})).await;
    let run = rig
        .until_tfe_run(WEB, 0, |run| run.status() == Status::Planning)
        .await;

    rig.reload(
        "read_only = true\nretention = '1d'\nhttp.queue_size = 9",
        "ok",
    )
    .await;
    rig.ask_for(apply(WEB, json!({})))
        .await
        .assert_problem(403, "read_only");
    rig.sim.release(run.id).unwrap();
    rig.until_detail(&under_way, "read_only").await;
    assert_eq!(rig.posts_to("/actions/"), 0);
    let warning = rig.service().until_logged("take a restart").await;
    assert!(
        warning.contains(r#""retention, http.queue_size""#),
        "{warning}"
    );

    rig.reload("", "ok").await;
    rig.until_state(&under_way, "succeeded").await;
}

#[tokio::test]
async fn settings_that_look_like_mistakes_get_a_warning_at_load_and_from_doctor() {
    let receiver = Receiver::start().await;
    let settings = format!(
        "sinks = [{}]\n\
         tokens = [{{ name = 'a', token = 'a', scopes = 'read', workspaces = ['acme/*', '*-prod', 'dev-*'] }}]\n\
         tfe.webhook_secrets = ['long-enough-to-be-a-secret', 'short']",
        receiver.sink("audit", "workspaces = ['prod-*'],")
    );
    let rig = Rig::with_file(&settings, &["TOKENS", "TFE__WEBHOOK_SECRETS"]).await;
    let expected = [
        "tokens[0].token: it has fewer than 16 characters",
        "tfe.webhook_secrets[1]: it has fewer",
        "tokens[0].workspaces: `dev-*`",
        "sinks[0].workspaces: `prod-*`",
    ];
    for (text, mark) in [
        (rig.service().stderr(), "WARN"),
        (rig.administer(&["doctor"]).await.stdout, "warning"),
    ] {
        let warnings = Vec::from_iter(
            text.lines()
                .filter(|it| it.contains(mark) && it.contains("]")),
        );
        assert_eq!(warnings.len(), expected.len(), "{text}");
        assert!(
            warnings
                .iter()
                .zip(expected)
                .all(|(line, words)| line.contains(words)),
            "{text}"
        );
    }
}

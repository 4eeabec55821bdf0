//! Signed HTTP, and Socket Mode.

use super::*;
use crate::support::python::python;

#[tokio::test]
async fn a_request_needs_a_recent_signature() {
    let chat = Chat::start(&[]).await;
    let (body, now) = (
        form("slash_commands", &chat.typing("UBOSS", CHANNEL, "help")),
        jiff::Timestamp::now().as_second(),
    );
    for (timestamp, signature, words) in [
        (now, String::new(), "signature"),
        (now, signature("another", now, &body), "signature"),
        (now, signature(SIGNING_SECRET, now - 1, &body), "signature"),
        (
            now - 400,
            signature(SIGNING_SECRET, now - 400, &body),
            "five minutes",
        ),
    ] {
        chat.post(&body, timestamp, &signature)
            .await
            .assert_problem(401, words);
    }
    for odd in ["ssl_check=1&token=x", "payload=%7B", ""] {
        assert_eq!(
            chat.post(odd, now, &signature(SIGNING_SECRET, now, odd))
                .await
                .status,
            200
        );
    }
    assert_eq!(
        chat.post(&format!("ssl_check=1&{body}"), now, "")
            .await
            .status,
        200
    );
    assert_eq!(
        chat.rig
            .metric(r#"slack_requests_total{outcome="accepted"}"#)
            .await,
        0.0
    );
    assert!(chat.slack.state.borrow().private.is_empty());

    let secretless = Chat::over(Over::Socket, &[]).await;
    assert_eq!(
        secretless
            .post(&body, now, &signature("", now, &body))
            .await
            .status,
        401
    );
}

#[tokio::test]
#[ignore = "needs the Python package slack_sdk"]
async fn a_request_that_slacks_own_sdk_signed_is_accepted() {
    let chat = Chat::start(&[]).await;
    let (body, now) = (
        form(
            "slash_commands",
            &chat.typing("UBOSS", CHANNEL, "help für ☃"),
        ),
        jiff::Timestamp::now().as_second(),
    );
    let signature = python(
        "with_slack_sdk.py",
        &["sign", SIGNING_SECRET, &now.to_string(), &body],
    )
    .await;
    assert_eq!(chat.post(&body, now, signature.trim()).await.status, 200);
    chat.assert_told("UBOSS", "why RUN").await;
}

#[tokio::test]
async fn socket_mode_reconnects_and_opens_the_new_connection_before_the_old_one_closes() {
    let chat = Chat::over(Over::Socket, &[]).await;
    let old = chat
        .slack
        .until("a connection", |state| state.sockets.first().cloned())
        .await;
    old.send(Some(json!({"type": "disconnect", "reason": "warning"})))
        .unwrap();
    let new = chat
        .slack
        .until("a second connection", |state| state.sockets.get(1).cloned())
        .await;
    for socket in [&old, &new] {
        chat.send_on(
            socket,
            "slash_commands",
            chat.typing("UBOSS", CHANNEL, "help"),
        )
        .await;
        chat.assert_told("UBOSS", "why RUN").await;
    }

    chat.slack.state.send_modify(|state| {
        state
            .faults
            .insert("apps.connections.open", ["internal_error"].into());
        state
            .sockets
            .drain(..)
            .for_each(|socket| socket.send(None).unwrap());
    });
    assert!(
        chat.command("UBOSS", CHANNEL, "status")
            .await
            .contains("No runs")
    );
    assert!(!chat.rig.service().stderr().contains("ticket"));
}

#[tokio::test]
async fn socket_mode_that_slack_refuses_is_logged_and_counted_until_it_is_back() {
    let chat = Chat::over(Over::Socket, &[]).await;
    let is_down = async || chat.rig.metric("slack_socket_down").await == 1.0;
    for reason in ["too_many_websockets", "link_disabled"] {
        chat.slack
            .until("a connection", |state| state.sockets.last().cloned())
            .await;
        chat.slack.state.send_modify(|state| {
            state
                .faults
                .insert("apps.connections.open", ["internal_error"; 99].into());
            let frame = json!({"type": "disconnect", "reason": reason});
            state.sockets.pop().unwrap().send(Some(frame)).unwrap();
        });
        assert!(
            chat.rig
                .service()
                .until_logged(reason)
                .await
                .contains("WARN")
        );
        assert!(is_down().await);
        chat.slack.state.send_modify(|state| state.faults.clear());
        eventually("the connection", async || !is_down().await).await;
    }
}

//! Policies hold in Slack too.

use super::*;
use crate::support::people::{PROD, TEAM as COMPANY, production};

async fn under(keys: &str) -> Chat {
    let approvers = "[{ users = ['UBOSS', 'UDEV', 'UNEW'], scopes = ['approve'] }]";
    Chat::start(&[
        COMPANY[0],
        COMPANY[1],
        ("POLICIES", &production(keys)),
        ("SLACK__APPROVERS", approvers),
    ])
    .await
}

async fn until_shown(chat: &Chat, words: &str) -> Post {
    let shows = |post: &&Post| post.body().to_string().contains(words);
    chat.slack
        .until(words, |state| state.posts.iter().find(shows).cloned())
        .await
}

#[tokio::test]
async fn a_person_counts_once_in_slack_and_with_a_token_and_the_message_says_who() {
    let chat = under("approvals = 2, forbid_own_runs = true").await;
    let run = chat.rig.waiting_in_prod().await;
    let post = until_shown(&chat, "0 of 2").await;
    chat.click("UDEV", &post, "Approve").await;
    chat.assert_told("UDEV", "somebody else has to decide")
        .await;
    chat.click("UNEW", &post, "Approve").await;
    chat.assert_told("UNEW", "`slack` in [[people]]").await;

    chat.click("UBOSS", &post, "Approve").await;
    until_shown(&chat, "1 of 2 (dev-2)").await;
    assert_eq!(chat.rig.approve("two", run).await, "1 of 2");
    assert!(
        chat.command("UBOSS", CHANNEL, "pending")
            .await
            .contains("1 of 2 (dev-2)")
    );
    assert!(
        chat.command("UBOSS", CHANNEL, &format!("withdraw {run}"))
            .await
            .contains("is withdrawn")
    );
    assert_eq!(chat.rig.approve("three", run).await, "1 of 2");
    chat.click("UBOSS", &post, "Approve").await;
    chat.rig.until_phase(run, "applied").await;

    chat.click("UNOBODY", &post, "Approve").await;
    chat.assert_told("UNOBODY", "not one of runbell's approvers")
        .await;
    let entries = chat
        .rig
        .audit(&format!("workspace={PROD}&action=confirm"))
        .await;
    let line = |it: &Value| {
        ["person", "signed_in_with", "result"]
            .map(|key| it[key].as_str().unwrap())
            .join(" ")
    };
    let lines = [
        "dev-1 slack refused",
        "new (UNEW) slack refused",
        "dev-2 slack ok",
        "nobody (UNOBODY) slack refused",
    ];
    assert_eq!(Vec::from_iter(entries.iter().map(line)), lines);
}

#[tokio::test]
async fn a_freeze_takes_the_button_away_and_a_bypass_gets_a_message_of_its_own() {
    let chat = under("approvals = 2").await;
    let run = chat.rig.waiting_in_prod().await;
    let post = until_shown(&chat, "0 of 2").await;
    chat.click("UNEW", &post, "Approve").await;
    chat.assert_told("UNEW", "from the other approvers").await;
    chat.rig
        .post_as(ADMIN, "/v1/freezes", json!({"reason": "INC-7"}))
        .await;
    assert_eq!(labels(&until_shown(&chat, "INC-7").await), ["Discard"]);
    chat.click("UBOSS", &post, "Approve").await;
    chat.assert_told("UBOSS", "frozen until further notice")
        .await;

    chat.rig.sim.confirm(run).unwrap();
    chat.until_message("APPLIED AROUND RUNBELL").await;
    assert_eq!(chat.posts().len(), 2);
}

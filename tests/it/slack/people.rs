//! Enterprise Grid, guests, and many user groups.

use runbell::sim::{Check, RunSpec};

use super::*;

const HEARD: &str = "No runs";

fn member_of(team: &str, enterprise: &str) -> Value {
    json!({"team_id": team, "enterprise_user": {"enterprise_id": enterprise, "teams": [team]}})
}

async fn on_grid(installation: Value, approvers: &str) -> Chat {
    let chat = Chat::start(&[("SLACK__APPROVERS", approvers)]).await;
    let mut guest = member_of(TEAM, "E1");
    guest["is_restricted"] = json!(true);
    chat.slack.state.send_modify(|state| {
        state.installation = installation.as_object().unwrap().clone();
        state.accounts.extend([
            ("UHOME", member_of(TEAM, "E1")),
            ("UGUEST", guest),
            ("USIBLING", member_of("T2", "E1")),
            ("UGROUP", member_of("T2", "E1")),
            ("UOUTSIDER", member_of("T9", "E9")),
        ]);
    });
    chat
}

#[tokio::test]
async fn an_approver_from_elsewhere_in_the_enterprise_is_heard_and_an_outsider_is_not() {
    let approvers =
        "[{ users = ['USIBLING', 'UOUTSIDER'], groups = ['S1'], scopes = ['approve'] }]";
    for (installation, team) in [
        (json!({"enterprise_id": "E1"}), json!({"id": TEAM})),
        (
            json!({"team_id": "E1", "enterprise_id": "E1", "is_enterprise_install": true}),
            Value::Null,
        ),
    ] {
        let chat = on_grid(installation, approvers).await;
        for (user, own_team) in [("UOUTSIDER", "T9"), ("USIBLING", "T2"), ("UGROUP", "T2")] {
            let name = user.to_lowercase();
            let run = chat
                .rig
                .sim
                .start_run(&format!("acme/{name}"), RunSpec::default());
            let post = chat
                .until_message(&format!("{name}: needs confirmation"))
                .await;
            let mut click = chat.press(user, &post, "Approve");
            (click["team"], click["enterprise"]) = (team.clone(), json!({"id": "E1"}));
            click["user"]["team_id"] = json!(own_team);
            chat.send("interactive", click).await;
            match user {
                "UOUTSIDER" => chat.assert_told(user, "its own Slack organization").await,
                _ => drop(chat.rig.until_phase(run, "applied").await),
            }
        }
        assert_eq!(chat.rig.posts_to("/actions/apply"), 2);
    }
}

#[tokio::test]
async fn everybody_means_full_members() {
    let chat = on_grid(
        json!({"enterprise_id": "E1"}),
        "[{ users = ['*'], scopes = ['approve'] }]",
    )
    .await;
    // A command names the channel's team, whoever types it.
    assert!(
        chat.command("UHOME", CHANNEL, "status")
            .await
            .contains(HEARD)
    );
    for user in ["UGUEST", "USIBLING", "UOUTSIDER"] {
        assert!(
            chat.command(user, CHANNEL, "status")
                .await
                .contains("not one of"),
            "{user}"
        );
    }
    chat.slack
        .state
        .send_modify(|state| drop(state.faults.insert("users.info", ["missing_scope"].into())));
    assert!(
        chat.command("UNEW", CHANNEL, "status")
            .await
            .contains("give the app the scopes")
    );
}

async fn with_25_groups() -> Chat {
    let groups = Vec::from_iter((0..25).map(|number| format!("SG{number}")));
    let rules = groups
        .iter()
        .map(|it| format!("{{ groups = ['{it}'], scopes = ['approve', 'override'] }},"));
    let chat = Chat::start(&[(
        "SLACK__APPROVERS",
        &format!("[{}]", String::from_iter(rules)),
    )])
    .await;
    chat.slack.state.send_modify(|state| {
        state
            .groups
            .extend(groups.into_iter().map(|it| (it, vec![])));
        state.groups.insert("SG9".into(), vec!["ULAST"]);
    });
    chat
}

fn look_ups(chat: &Chat) -> Vec<Instant> {
    let log = chat.slack.state.borrow().log.clone();
    Vec::from_iter(
        log.into_iter()
            .filter(|(method, _)| method.starts_with("usergroups"))
            .map(|(_, at)| at),
    )
}

#[tokio::test]
async fn many_groups_cost_one_look_up() {
    let chat = with_25_groups().await;
    let (first, second) = tokio::join!(
        chat.command("ULAST", CHANNEL, "status"),
        chat.command("UOTHER", CHANNEL, "status")
    );
    assert!(first.contains(HEARD) && second.contains("not one of"));
    assert_eq!(look_ups(&chat).len(), 1);
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_and_does_not_keep_the_form_shut() {
    let chat = with_25_groups().await;
    chat.slack.state.send_modify(|state| {
        state
            .faults
            .insert("usergroups.list", ["ratelimited"].into());
        state
            .faults
            .insert("usergroups.users.list", ["ratelimited"; 10].into());
    });
    let spec = RunSpec {
        policy_check: Some(Check::SoftFail),
        ..RunSpec::auto_apply()
    };
    let run = chat.rig.sim.start_run(WEB, spec);
    chat.click("ULAST", &chat.until_message("override").await, "Override")
        .await;
    let view = chat
        .slack
        .until("the form", |state| state.views.first().cloned())
        .await;
    chat.submit("ULAST", &view, "CHG-1").await;

    chat.rig.until_phase(run, "applied").await;
    let times = look_ups(&chat);
    assert!(
        times.len() == 12 && (times[11] - times[0]).as_secs() >= 4,
        "{times:?}"
    );
}

#[tokio::test]
async fn what_everybody_is_forbidden_a_guest_is_too() {
    let rules = "[{ users = ['*'], scopes = ['read'], forbid_own_runs = true }, { users = ['UGUEST'], scopes = ['approve'] }]";
    let chat = on_grid(json!({}), rules).await;
    chat.rig.sim.start_run(WEB, RunSpec::default());
    chat.click(
        "UGUEST",
        &chat.until_message("needs confirmation").await,
        "Approve",
    )
    .await;
    chat.assert_told("UGUEST", "may not approve your own runs")
        .await;
}

//! Policies that need people.

use std::time::Duration;

use runbell::sim::{Check, Commit, Effect, Failure, Fault, Requests, RunSpec, Status};
use serde_json::json;
use tokio::time::sleep;

use crate::app::simulation::rig::{people::*, *};

const APPLY: &str = "/actions/apply";

#[tokio::test(start_paused = true)]
async fn two_distinct_people_confirm_a_run_and_tfe_is_asked_once() {
    let mut rig = Rig::under(&production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    eventually("the policy", async || {
        rig.run(run).await["approvals"]["need"] == 2
    })
    .await;

    let refused = rig.act(run, "confirm").await;
    refused.assert_problem(403, "`root` is a machine");
    assert_eq!(refused.json["type"], "urn:runbell:problem:policy-refused");
    let first = rig.act_as("two", run, "confirm").await;
    assert_eq!(
        (first.status, &first.json["approvals"]),
        (202, &json!({"have": 1, "need": 2}))
    );
    assert_eq!(rig.approve("two-again", run).await, "1 of 2");

    rig.restart().await;
    let waiting = rig.run(run).await;
    assert_eq!(waiting["approvals"]["given"][0]["person"], "dev-2");
    assert_eq!(
        (&waiting["needs_person"], rig.posts_to(APPLY)),
        (&json!(true), 0)
    );

    let (third, fourth) = tokio::join!(
        rig.act_as("three", run, "confirm"),
        rig.act_as("four", run, "confirm")
    );
    let (winner, loser) = if third.status == 202 {
        ("dev-3", fourth)
    } else {
        ("dev-4", third)
    };
    assert_eq!(loser.status, 409);
    let applied = rig.until_phase(run, "applied").await;
    assert_eq!(applied["approvals"]["have"], 2);
    assert_eq!(rig.posts_to(APPLY), 1);
    let comment = rig.confirmation_of(run);
    assert!(
        comment.contains(&format!("2 of 2 approvals (dev-2 and {winner})")),
        "{comment}"
    );
    let events = rig.events_of(run).await;
    let count = |kind| events.iter().filter(|it| *it == kind).count();
    assert_eq!(
        (count("given"), count("action"), count("bypassed")),
        (2, 1, 0)
    );

    // Approvals stay with their run, and other workspaces are as they were.
    assert_eq!(
        rig.approve("two", rig.waiting_in_prod().await).await,
        "1 of 2"
    );
    let elsewhere = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await;
    assert_eq!(rig.approve(ADMIN, elsewhere).await, "null of null");
}

#[tokio::test(start_paused = true)]
async fn an_approval_can_be_withdrawn_by_its_giver_or_an_admin() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    let withdraw = async |token, body| {
        rig.post_as(token, &format!("/v1/runs/{run}/withdraw"), body)
            .await
    };
    rig.approve("two", run).await;
    withdraw("three", json!({}))
        .await
        .assert_problem(409, "no approval from dev-3");
    withdraw("three", json!({"person": "dev-2"}))
        .await
        .assert_problem(403, "`admin` scope");
    assert_eq!(
        withdraw("two-again", json!({})).await.json["approvals"]["have"],
        0
    );
    assert_eq!(rig.approve("three", run).await, "1 of 2");
    assert_eq!(
        withdraw(ADMIN, json!({"person": "dev-3"})).await.status,
        200
    );

    assert_eq!(rig.approve("four", run).await, "1 of 2");
    assert_eq!(rig.approve("two", run).await, "2 of 2");
    withdraw("four", json!({}))
        .await
        .assert_problem(409, "does not wait");
    let events = rig.get("/v1/events?type=runbell.approval.withdrawn").await;
    assert_eq!(events["events"][1]["data"]["approval"]["person"], "dev-3");
}

#[tokio::test(start_paused = true)]
async fn a_last_approval_that_tfe_does_not_take_is_not_kept() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    rig.approve("two", run).await;
    let broken = rig
        .sim
        .intercept(Requests::post(APPLY).always(), Fault::StatusBefore(503));
    assert_eq!(rig.act_as("three", run, "confirm").await.status, 502);
    rig.sim.clear(broken);
    sleep(Duration::from_mins(30)).await;
    assert_eq!(rig.run(run).await["approvals"]["have"], 1);

    rig.sim
        .intercept(Requests::post(APPLY), Fault::StatusAfter(503));
    assert_eq!(rig.approve("four", run).await, "2 of 2");
    let applied = rig.until_phase(run, "applied").await;
    assert_eq!(
        (&applied["approvals"]["have"], &applied["bypassed"]),
        (&json!(2), &json!(null))
    );
}

#[tokio::test(start_paused = true)]
async fn nobody_approves_what_they_started_joined_or_wrote() {
    let rig = Rig::under(&production("forbid_own_runs = true")).await;
    let refuses = async |token, run: &str, words| {
        rig.act_as(token, run, "confirm")
            .await
            .assert_problem(403, words)
    };

    let run = rig.waiting_in_prod().await.to_string();
    refuses("one", &run, "dev-1 started this run").await;
    refuses("five", &run, "link the names with `tfe` in [[people]]").await;
    refuses(ADMIN, &run, "is a machine").await;
    assert_eq!(rig.approve("three", &run).await, "1 of 1");

    let commit = Commit {
        sha: "4be1c0d".repeat(5),
        branch: "main".into(),
        message: "Add a subnet".into(),
        pull_request: None,
    };
    let pushed = RunSpec {
        author: "dev-9".into(),
        commit: Some(commit),
        ..RunSpec::default()
    };
    let run = rig
        .run_in("acme/prod-vcs", pushed, "needs_confirmation")
        .await
        .to_string();
    refuses("one", &run, "wrote its code").await;
    refuses("three", &run, "link the names with `vcs` in [[people]]").await;
    assert_eq!(rig.approve("four", &run).await, "1 of 1");

    rig.script("acme/prod-op", RunSpec::default());
    let request = apply("acme/prod-op", json!({"revision": "r1"}));
    let operation = rig
        .post_as("two", "/v1/operations", request.clone())
        .await
        .json["id"]
        .take();
    assert_eq!(
        rig.post_as("one", "/v1/operations", request).await.json["id"],
        operation
    );
    let waiting = rig
        .until_state(operation.as_str().unwrap(), "waiting")
        .await;
    let run = waiting["run"]["id"].as_str().unwrap();
    refuses("two-again", run, "dev-2 started this run").await;
    refuses("one", run, "dev-1 started this run").await;
    assert_eq!(rig.approve("three", run).await, "1 of 1");
}

#[tokio::test(start_paused = true)]
async fn an_auto_approved_operation_or_rollout_waits_and_says_for_whom() {
    let rig = Rig::under(&production("approvals = 2")).await;
    rig.script(PROD, RunSpec::default());
    rig.script(WEB, RunSpec::default());
    let steps = json!([{"workspace": WEB}, {"workspace": PROD, "after": [WEB]}]);
    let rollout = rig
        .start_rollout("two", json!({"confirm": "auto", "steps": steps}))
        .await;
    let step = rig
        .until_step(&rollout, 1, |it| it["state"] == "waiting")
        .await;
    assert_eq!(
        step["detail"],
        "0 of 2 approvals; waiting for 2 approvals (policy `production`)"
    );

    let run = step["run"].as_str().unwrap();
    rig.approve("three", run).await;
    let operation = step["operation"].as_str().unwrap();
    rig.until_detail(
        operation,
        "1 of 2 approvals (dev-3); waiting for 1 more approval",
    )
    .await;
    sleep(Duration::from_hours(1)).await;
    assert_eq!(rig.posts_to(APPLY), 1);
    assert!(rig.audit("result=refused").await.is_empty());
    rig.approve("four", run).await;
    rig.until_step(&rollout, 1, |it| it["state"] == "succeeded")
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_relaxed_confirms_nothing_by_itself_until_it_is_gone() {
    let mut rig = Rig::under(&production("approvals = 2")).await;
    rig.script(PROD, RunSpec::default());
    let operation = rig.operate(PROD, json!({})).await;
    let run = rig.until_state(&operation, "waiting").await["run"]["id"].take();
    rig.approve("two", run.as_str().unwrap()).await;
    rig.set(&[("POLICIES", &production("approvals = 1"))]);
    rig.restart().await;
    rig.until_detail(&operation, "to confirm it again").await;
    assert_eq!(rig.posts_to(APPLY), 0);
    rig.set(&[("POLICIES", "")]);
    rig.restart().await;
    rig.until_state(&operation, "succeeded").await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_over_the_plan_applies_to_what_destroys_and_to_what_is_in_doubt() {
    let condition = "report.resources.exists(it, it.action == \"delete\")";
    let rig = Rig::under(&production(&format!(
        "groups = 'security', if = '{condition}'"
    )))
    .await;
    rig.script(PROD, RunSpec::default());
    rig.until_state(&rig.operate(PROD, json!({})).await, "succeeded")
        .await;

    let mut disagreeing = RunSpec::default().changing([("aws_instance.web", Effect::Update)]);
    disagreeing.changes.destroy += 1;
    for plan in [
        RunSpec::default().changing([("aws_instance.web", Effect::Delete)]),
        disagreeing,
    ] {
        rig.script(PROD, plan);
        let operation = rig.operate(PROD, json!({})).await;
        let waiting = rig
            .until_detail(&operation, "1 approval from security")
            .await;
        let run = waiting["run"]["id"].as_str().unwrap();
        rig.act_as("two", run, "confirm")
            .await
            .assert_problem(403, "only members of security");
        rig.approve("three", run).await;
        rig.until_state(&operation, "succeeded").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_goes_by_the_name_and_the_tags_that_the_workspace_has_now() {
    let policies = "[{ name = 'a', workspaces = 'acme/prod-*', approvals = 2 }, { name = 'b', tags = 'env:prod', approvals = 3 }]";
    let rig = Rig::under(policies).await;
    let renamed = rig
        .run_in("acme/new", RunSpec::default(), "needs_confirmation")
        .await;
    let tagged = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await;
    sleep(Duration::from_secs(5)).await;
    rig.sim.rename_workspace("acme/new", "prod-new").unwrap();
    rig.sim.bind_tag(WEB, "env", "prod");
    assert_eq!(rig.approve("two", renamed).await, "1 of 2");
    assert_eq!(rig.approve("two", tagged).await, "1 of 3");
}

#[tokio::test(start_paused = true)]
async fn an_override_is_no_way_around_the_approvals() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let held = |auto_apply| RunSpec {
        auto_apply: Some(auto_apply),
        policy_check: Some(Check::SoftFail),
        ..RunSpec::default()
    };
    let manual = rig.run_in(PROD, held(false), "needs_override").await;
    assert_eq!(rig.act_as("two", manual, "override").await.status, 202);
    let automatic = rig
        .run_in("acme/prod-auto", held(true), "needs_override")
        .await;
    rig.act_as("two", automatic, "override")
        .await
        .assert_problem(403, "without its approvals");

    let body = json!({"break_glass": true, "comment": "INC-7"});
    assert_eq!(
        rig.post_as("on-call", &format!("/v1/runs/{automatic}/override"), body)
            .await
            .status,
        202
    );
    rig.until_phase(automatic, "applied").await;
    sleep(Duration::from_mins(5)).await;
    assert_eq!(
        rig.audit_lines("action=break_glass,bypass").await,
        ["on-call break_glass ok"]
    );
}

#[tokio::test(start_paused = true)]
async fn breaking_glass_takes_its_own_scope_and_a_reason_and_is_announced() {
    let rig = Rig::under(&production(
        "approvals = 2, forbid_own_runs = true, freezes = { from = 2020-01-01T00:00:00Z }",
    ))
    .await;
    let run = rig.waiting_in_prod().await;
    let post = async |token, verb, comment| {
        rig.post_as(
            token,
            &format!("/v1/runs/{run}/{verb}"),
            json!({"break_glass": true, "comment": comment}),
        )
        .await
    };
    post("two", "confirm", "INC-7")
        .await
        .assert_problem(403, "`break_glass` scope");
    post("on-call", "confirm", " ")
        .await
        .assert_problem(400, "needs a reason");
    post("two", "discard", "INC-7")
        .await
        .assert_problem(400, "only a confirmation");
    rig.act_as("on-call", run, "confirm")
        .await
        .assert_problem(409, "frozen until further notice");
    assert_eq!(
        post("on-call", "confirm", "INC-7").await.json["break_glass"],
        true
    );

    rig.until_phase(run, "applied").await;
    let events = rig.get("/v1/events?type=runbell.policy.*").await["events"].take();
    assert_eq!(events.as_array().unwrap().len(), 1);
    assert_eq!(
        (&events[0]["type"], &events[0]["data"]["action"]["comment"]),
        (&json!("runbell.policy.break_glass"), &json!("INC-7"))
    );
    let comment = rig.confirmation_of(run);
    assert!(comment.contains("BREAKING GLASS: INC-7"), "{comment}");
}

#[tokio::test(start_paused = true)]
async fn an_apply_that_goes_around_runbell_is_recorded_once_and_history_is_not() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let before = jiff::Timestamp::now() - Duration::from_hours(2);
    let old = rig
        .sim
        .add_past_run("acme/prod-old", RunSpec::auto_apply(), before);
    assert_eq!(
        rig.get(&format!("/v1/runs/{old}/wait")).await["run"]["phase"],
        "applied"
    );
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    let clicked = rig.waiting_in_prod().await;
    rig.approve("two", clicked).await;
    rig.sim.confirm(clicked).unwrap();
    let automatic = rig
        .run_in("acme/prod-auto", RunSpec::auto_apply(), "applied")
        .await;
    sleep(Duration::from_mins(10)).await;

    let entries = rig.audit("action=bypass").await;
    let subjects = Vec::from_iter(entries.iter().map(|it| it["subject"].as_str().unwrap()));
    assert_eq!(subjects, [clicked.to_string(), automatic.to_string()]);
    assert!(
        entries[0]["by"].is_string() && entries[0]["via"] == "tfe",
        "{entries:?}"
    );
    assert_eq!(
        rig.run(automatic).await["bypassed"],
        "the policy `production`"
    );
    assert_eq!(
        rig.events_of(automatic)
            .await
            .iter()
            .filter(|it| *it == "bypassed")
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_policy_by_name_costs_no_call_until_somebody_confirms() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    eventually("the policy", async || {
        rig.run(run).await["approvals"]["need"] == 2
    })
    .await;
    assert_eq!(rig.reads_of(run), 0);
    rig.approve("two", run).await;
    assert_eq!(rig.reads_of(run), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_apply_is_a_bypass_even_without_its_webhook_and_a_failed_plan_is_none() {
    let rig = Rig::under(&production("approvals = 2")).await;
    let fails = |failure| {
        RunSpec {
            auto_apply: Some(true),
            ..failing(failure)
        }
        .lose(Status::Applying)
    };
    rig.run_in("acme/prod-plan", fails(Failure::Plan), "errored")
        .await;
    let run = rig.run_in(PROD, fails(Failure::Apply), "errored").await;
    sleep(Duration::from_mins(5)).await;
    let entries = rig.audit("action=bypass").await;
    assert_eq!(
        (entries.len(), &entries[0]["subject"]),
        (1, &json!(run.to_string()))
    );
}

#[tokio::test(start_paused = true)]
async fn under_forbid_own_runs_only_another_person_overrides_and_breaking_glass_there_excuses_no_later_bypass()
 {
    let rig = Rig::under(&production("forbid_own_runs = true")).await;
    let held = RunSpec {
        policy_check: Some(Check::SoftFail),
        ..RunSpec::default()
    };
    let run = rig.run_in(PROD, held, "needs_override").await;
    rig.act_as("one", run, "override")
        .await
        .assert_problem(403, "somebody else");
    rig.act(run, "override")
        .await
        .assert_problem(403, "is a machine");
    let body = json!({"break_glass": true, "comment": "INC-7"});
    rig.post_as("on-call", &format!("/v1/runs/{run}/override"), body)
        .await;
    rig.until_phase(run, "needs_confirmation").await;
    rig.sim.confirm(run).unwrap();
    rig.until_run(run, "bypassed", "the policy `production`")
        .await;
}

#[tokio::test(start_paused = true)]
async fn whoever_started_a_rollout_stays_an_author_when_somebody_else_resumes_it() {
    let rig = Rig::under(&production("forbid_own_runs = true")).await;
    rig.script(PROD, RunSpec::default());
    rig.sim.script_next(PROD, failing(Failure::Plan));
    let rollout = rig
        .start_rollout("two", json!({"steps": [{"workspace": PROD}]}))
        .await;
    rig.until_step(&rollout, 0, |it| it["state"] == "failed")
        .await;
    rig.post_as(ADMIN, &format!("/v1/rollouts/{rollout}/resume"), json!({}))
        .await;
    let step = rig
        .until_step(&rollout, 0, |it| it["state"] == "waiting")
        .await;
    let refused = rig
        .act_as("two", step["run"].as_str().unwrap(), "confirm")
        .await;
    refused.assert_problem(403, "dev-2 started this run");
}

#[tokio::test(start_paused = true)]
async fn an_expression_cannot_say_no_by_a_missing_list_or_by_old_tags() {
    let policies = "[
        { name = 'a', approvals = 2, if = 'has(report.resources) && report.resources.size() > 5' },
        { name = 'b', approvals = 3, if = 'has(report.tags.env)' },
    ]";
    let rig = Rig::under(policies).await;
    let mut disagreeing = RunSpec::default().changing([("aws_instance.web", Effect::Update)]);
    disagreeing.changes.destroy += 1;
    let doubtful = rig.run_in(PROD, disagreeing, "needs_confirmation").await;
    assert_eq!(rig.approve("two", doubtful).await, "1 of 2");

    let retagged = rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await;
    rig.until_report(retagged, "plan").await;
    rig.sim.bind_tag(WEB, "env", "prod");
    assert_eq!(rig.approve("two", retagged).await, "1 of 3");
}

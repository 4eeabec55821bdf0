//! Run tasks.

use std::time::Duration;

use axum::http::Request;
use runbell::sim::{
    Failure, Fault, Level, Requests, Run, RunId, RunSpec, Stage, Status, TaskResult, TaskStatus,
    Webhook,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::app::simulation::{
    log,
    rig::{people::*, *},
};

const CALLBACK: &str = "/callback$";

/// TFE takes as long as in life.
async fn with_task(level: Level, policies: &str) -> Rig {
    let settings = [
        TEAM[0],
        TEAM[1],
        ("POLICIES", policies),
        ("PUBLIC_URL", "https://runbell.test"),
    ];
    let rig = Rig::start(&settings).await;
    rig.sim.configure(|it| it.speed = 1.0);
    let target = Webhook {
        url: "/hooks/tfe-task".into(),
        secret: Some(SECRET.into()),
    };
    rig.sim.add_run_task(
        "acme",
        "runbell",
        target,
        level,
        &[Stage::PrePlan, Stage::PostPlan, Stage::PreApply],
    );
    rig
}

async fn end_of(rig: &Rig, run: RunId) -> Run {
    tokio::time::timeout(Duration::from_hours(2), rig.sim.until_final(run))
        .await
        .unwrap()
        .unwrap()
}

fn pre_apply(run: &Run) -> &TaskResult {
    run.task_results
        .iter()
        .find(|it| it.stage == Stage::PreApply)
        .unwrap()
}

fn task_request(changes: Value) -> Value {
    let mut body = json!({
        "payload_version": 1, "stage": "pre_plan", "access_token": "secret-task-token", "task_result_id": "taskrs-1",
        "task_result_callback_url": "https://elsewhere.test/api/v2/task-results/taskrs-1/callback",
        "run_id": "run-1", "organization_name": "acme", "workspace_name": "web", "workspace_id": "ws-1",
    });
    body.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    body
}

async fn post_task(rig: &Rig, secret: &str, body: &Value) -> Reply {
    let body = body.to_string();
    let request = Request::post("/hooks/tfe-task")
        .header("x-tfc-task-signature", sign(secret, body.as_bytes()));
    rig.send(request.body(body).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn a_speculative_plan_is_followed_with_few_reads_and_its_end_is_known_within_seconds() {
    let rig = with_task(Level::Advisory, "").await;
    for (plan_seconds, failure, phase, most_reads, most_delay) in [
        (20, None, "plan_finished", 2, 4),
        (120, None, "plan_finished", 6, 4),
        (5, Some(Failure::Plan), "errored", 1, 15),
        (300, Some(Failure::Plan), "errored", 13, 30),
    ] {
        let mut spec = RunSpec {
            failure,
            ..RunSpec::plan_only()
        };
        spec.durations.plan = Duration::from_secs(plan_seconds);
        let run = rig.sim.start_run(WEB, spec);
        assert_eq!(rig.until_phase(run, "queued").await["plan_only"], true);
        end_of(&rig, run).await;
        let ended = Instant::now();
        rig.until_phase(run, phase).await;
        let (reads, delay) = (rig.reads_of(run), ended.elapsed());
        println!("a plan of {plan_seconds} s: {reads} reads, and {phase} is known after {delay:?}");
        assert!(reads <= most_reads && delay <= Duration::from_secs(most_delay));
        assert_eq!(
            rig.events_of(run)
                .await
                .iter()
                .filter(|it| *it == phase)
                .count(),
            1
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_policies_a_run_costs_no_call_but_its_callbacks_and_is_not_held_up() {
    let rig = with_task(Level::Mandatory, "").await;
    let run = rig.sim.start_run(WEB, RunSpec::auto_apply());
    let ended = end_of(&rig, run).await;
    rig.until_phase(run, "applied").await;
    assert_eq!(
        rig.events_of(run).await.join(" "),
        "queued updated planning checking applying updated applied"
    );
    assert_eq!(
        Vec::from_iter(
            rig.api_calls()
                .iter()
                .map(|it| it.path.ends_with("/callback"))
        ),
        [true; 3]
    );
    let waited = |running, completed| {
        ended
            .entered(completed)
            .unwrap()
            .duration_since(ended.entered(running).unwrap())
    };
    assert!(waited(Status::PreApplyRunning, Status::PreApplyCompleted).as_millis() < 100);
}

#[tokio::test(start_paused = true)]
async fn a_mandatory_task_stops_a_confirmation_in_tfe_and_lets_runbells_own_through() {
    let rig = with_task(Level::Mandatory, &production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    rig.approve("two", run).await;
    rig.sim.confirm(run).unwrap();
    let stopped = end_of(&rig, run).await;
    assert!(stopped.status() == Status::Errored && !stopped.reached(Status::Applying));
    let result = pre_apply(&stopped);
    assert_eq!(
        result.message.as_deref().unwrap(),
        "runbell stopped this apply: it needs 1 more approval (policy `production`). Start a new run, and confirm it through runbell."
    );
    assert_eq!(result.url, Some(format!("https://runbell.test/runs/{run}")));
    assert_eq!(
        rig.get(&format!("/v1/runs/{run}/report")).await["failed_in"],
        "checks"
    );

    let automatic = rig.sim.start_run(PROD, RunSpec::auto_apply());
    assert_eq!(end_of(&rig, automatic).await.status(), Status::Errored);

    let approved = rig.waiting_in_prod().await;
    rig.approve("two", approved).await;
    rig.approve("three", approved).await;
    assert_eq!(end_of(&rig, approved).await.status(), Status::Applied);
    sleep(Duration::from_mins(5)).await;
    assert_eq!(
        rig.audit_lines("action=pre_apply,bypass").await,
        [
            "- pre_apply refused",
            "- pre_apply refused",
            "- pre_apply ok"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn an_advisory_task_warns_and_the_apply_counts_as_a_bypass() {
    let rig = with_task(Level::Advisory, &production("approvals = 1")).await;
    let run = rig.waiting_in_prod().await;
    rig.sim.confirm(run).unwrap();
    let ended = end_of(&rig, run).await;
    assert_eq!(
        (ended.status(), pre_apply(&ended).status),
        (Status::Applied, TaskStatus::Failed)
    );
    rig.until_run(run, "bypassed", "the policy `production`")
        .await;
    assert_eq!(
        rig.audit_lines("action=pre_apply,bypass").await,
        ["reviewer-1 bypass ok"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_freeze_holds_until_the_task_has_passed_and_only_broken_glass_gets_through() {
    let rig = with_task(Level::Mandatory, "").await;
    let confirmed = rig
        .run_in(
            PROD,
            RunSpec::default().hold_at(Status::Confirmed),
            "needs_confirmation",
        )
        .await;
    assert_eq!(rig.act(confirmed, "confirm").await.status, 202);
    let cleared = rig.sim.start_run(
        WEB,
        RunSpec::auto_apply().hold_at(Status::PreApplyCompleted),
    );
    rig.sim
        .until_status(cleared, Status::PreApplyCompleted)
        .await
        .unwrap();
    assert_eq!(
        rig.post_as(ADMIN, "/v1/freezes", json!({"reason": "INC-7"}))
            .await
            .status,
        201
    );
    sleep(Duration::from_secs(5)).await;
    for run in [confirmed, cleared] {
        rig.sim.release(run).unwrap();
    }
    let message = pre_apply(&end_of(&rig, confirmed).await)
        .message
        .clone()
        .unwrap();
    assert!(
        message.contains("the workspace is frozen until further notice")
            && message.contains("INC-7"),
        "{message}"
    );
    assert_eq!(end_of(&rig, cleared).await.status(), Status::Applied);

    let urgent = rig.waiting_in_prod().await;
    let body = json!({"break_glass": true, "comment": "INC-7"});
    assert_eq!(
        rig.post_as("on-call", &format!("/v1/runs/{urgent}/confirm"), body)
            .await
            .status,
        202
    );
    assert_eq!(end_of(&rig, urgent).await.status(), Status::Applied);
    assert_eq!(rig.audit_lines("action=bypass").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_confirmation_whose_answer_is_still_on_its_way_passes() {
    let rig = with_task(Level::Mandatory, &production("approvals = 1")).await;
    let run = rig.waiting_in_prod().await;
    let held = rig
        .sim
        .intercept(Requests::post("/actions/apply"), Fault::HoldAfter);
    let release = async {
        rig.sim
            .until_status(run, Status::PreApplyCompleted)
            .await
            .unwrap();
        rig.sim.clear(held);
    };
    assert_eq!(tokio::join!(rig.approve("two", run), release).0, "1 of 1");
}

#[tokio::test(start_paused = true)]
async fn a_policy_by_tags_applies_if_tfe_will_not_say_what_they_are() {
    let rig = with_task(
        Level::Mandatory,
        "[{ name = 'production', tags = 'env:prod', approvals = 1 }]",
    )
    .await;
    let untagged = rig.sim.start_run(WEB, RunSpec::auto_apply());
    assert_eq!(end_of(&rig, untagged).await.status(), Status::Applied);
    rig.sim.intercept(
        Requests::get("/workspaces").times(usize::MAX),
        Fault::StatusBefore(503),
    );
    let in_doubt = rig.sim.start_run(WEB, RunSpec::auto_apply());
    assert_eq!(
        pre_apply(&end_of(&rig, in_doubt).await).status,
        TaskStatus::Failed
    );
}

#[tokio::test(start_paused = true)]
async fn renaming_a_workspace_away_and_back_does_not_get_a_run_past_the_task() {
    let rig = with_task(Level::Mandatory, &production("approvals = 1")).await;
    let run = rig.waiting_in_prod().await;
    rig.sim.rename_workspace(PROD, "scratch").unwrap();
    rig.run_in("acme/scratch", RunSpec::plan_only(), "plan_finished")
        .await;
    rig.sim.rename_workspace("acme/scratch", "prod-db").unwrap();
    rig.sim.confirm(run).unwrap();
    assert_eq!(
        pre_apply(&end_of(&rig, run).await).status,
        TaskStatus::Failed
    );
}

#[tokio::test(start_paused = true)]
async fn a_callback_outlives_an_outage_and_a_crash_and_its_token_shows_nowhere() {
    let mut rig = with_task(Level::Mandatory, "").await;
    let outage = rig.sim.intercept(
        Requests::any(CALLBACK).times(usize::MAX),
        Fault::StatusBefore(502),
    );
    let run = rig.sim.start_run(WEB, RunSpec::auto_apply());
    eventually("retries", async || {
        rig.sim.count(&Requests::any(CALLBACK)) >= 3
    })
    .await;
    rig.kill().await;
    rig.sim.clear(outage);
    // The next is carried out, and its answer is lost.
    rig.sim
        .intercept(Requests::any(CALLBACK), Fault::StatusAfter(502));
    rig.serve().await;

    let ended = end_of(&rig, run).await;
    assert_eq!(ended.status(), Status::Applied);
    let calls = rig.sim.count(&Requests::any(CALLBACK));
    sleep(Duration::from_mins(5)).await;
    assert_eq!(rig.sim.count(&Requests::any(CALLBACK)), calls);
    let seen = format!(
        "{}{}{}",
        log::text(),
        json!(rig.events().await),
        rig.run(run).await
    );
    assert!(
        ended
            .task_results
            .iter()
            .all(|it| !seen.contains(&it.access_token))
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_runbell_fails_a_mandatory_tasks_runs_and_delays_an_advisory_ones() {
    for (level, end) in [
        (Level::Mandatory, Status::Errored),
        (Level::Advisory, Status::Applied),
    ] {
        let mut rig = with_task(level, "").await;
        rig.sim
            .intercept(Requests::any(CALLBACK), Fault::StatusBefore(502));
        let accepted = rig.sim.start_run(PROD, RunSpec::auto_apply());
        eventually("a callback", async || {
            rig.sim.count(&Requests::any(CALLBACK)) == 1
        })
        .await;
        rig.kill().await;
        let (began, refused) = (
            Instant::now(),
            rig.sim.start_run(WEB, RunSpec::auto_apply()),
        );

        let refused = end_of(&rig, refused).await;
        let first = &refused.task_results[0];
        assert_eq!(
            (refused.status(), first.status, first.tries),
            (end, TaskStatus::Unreachable, 7)
        );
        let accepted = end_of(&rig, accepted).await;
        assert_eq!(
            (accepted.status(), accepted.task_results[0].status),
            (end, TaskStatus::Errored)
        );
        assert!(began.elapsed() > Duration::from_secs(595));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_answered_once_at_the_configured_tfe_whatever_else_it_says() {
    let rig = Rig::start(&[("READ_ONLY", "true")]).await;
    let request = task_request(json!({}));
    assert_eq!(post_task(&rig, "wrong", &request).await.status, 401);
    assert_eq!(
        post_task(&rig, SECRET, &json!({"access_token": "test-token"}))
            .await
            .json["outcome"],
        "verified"
    );
    post_task(
        &rig,
        SECRET,
        &task_request(json!({"task_result_callback_url": "file:///x"})),
    )
    .await
    .assert_problem(400, "`task_result_callback_url`");
    rig.post_signed(request.to_string().as_bytes())
        .await
        .assert_problem(400, "/hooks/tfe-task");
    assert_eq!(
        rig.get("/v1/webhooks/unreadable").await["webhooks"],
        json!([])
    );

    let later = |id, stage, run: Value| {
        task_request(json!({"task_result_id": id, "stage": stage, "run_id": run}))
    };
    let requests = [
        later("taskrs-2", "post_plan", json!("run-1")),
        request.clone(),
        request,
        later("taskrs-3", "mid_plan", json!("run-1")),
        later("taskrs-4", "pre_apply", json!(7)),
    ];
    for request in &requests {
        assert_eq!(
            post_task(&rig, SECRET, request).await.json["outcome"],
            "accepted"
        );
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(rig.events_of("run-1").await, ["checking"]);
    let sent = rig
        .sim
        .requests()
        .into_iter()
        .filter(|it| it.token.as_deref() == Some("secret-task-token"));
    let status = |it: runbell::sim::Request| {
        serde_json::from_slice::<Value>(&it.body).unwrap()["data"]["attributes"]["status"].take()
    };
    assert_eq!(
        Vec::from_iter(sent.map(status)),
        ["passed", "passed", "passed", "failed"]
    );
    assert!(!log::text().contains("secret-task-token"));
}

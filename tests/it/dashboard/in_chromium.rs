//! In a real browser. Each script prints what it wants done, and waits for a line back.

use std::process::Stdio;

use runbell::sim::{Check, Effect};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

async fn drive(
    script: &str,
    url: &str,
    token: &str,
    mut serve: impl AsyncFnMut(&str, &str) -> String,
) {
    let mut script = python::command(&format!("tests/python/{script}"));
    let kept = ["NODE_PATH", "SCREENSHOTS"].map(|name| Some((name, std::env::var_os(name)?)));
    script.args([url, token]).envs(kept.into_iter().flatten());
    let mut browser = script
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut requests = BufReader::new(browser.stdout.take().unwrap()).lines();
    while let Some(request) = requests.next_line().await.unwrap() {
        let (verb, rest) = request.split_once(' ').unwrap_or((&request, ""));
        let answer = serve(verb, rest).await + "\n";
        let input = browser.stdin.as_mut().unwrap();
        input.write_all(answer.as_bytes()).await.unwrap();
    }
    assert!(browser.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs Chromium, and Python with tests/python/requirements.txt"]
async fn a_person_signs_in_follows_a_run_and_approves_it() {
    let (mut rig, mut run) = (Rig::start(&[]).await, None);
    drive(
        "in_chromium.py",
        &rig.url.clone(),
        "approver-token",
        async |verb, message| {
            match verb {
                "start" => {
                    let spec = RunSpec {
                        message: message.into(),
                        ..RunSpec::default()
                    };
                    run = Some(rig.sim.start_run(
                        WEB,
                        spec.hold_at(Status::Planning).hold_at(Status::Applying),
                    ));
                }
                "release" => rig.sim.release(run.unwrap()).unwrap(),
                "restart" => rig.restart().await,
                _ => {
                    rig.set(&[(
                        "TOKENS",
                        "[{ name = 'approver', token = 'new', scopes = 'read' }]",
                    )]);
                    rig.restart().await;
                }
            }
            String::new()
        },
    )
    .await;
    let comments = rig.sim.run(run.unwrap()).unwrap().comments().concat();
    assert!(comments.contains("by approver in runbell's dashboard: CHG-7"));
}

#[tokio::test]
#[ignore = "needs Chromium, and Python with tests/python/requirements.txt"]
async fn nothing_takes_away_text_focus_or_the_button_under_the_pointer() {
    let (mut rig, mut run) = (Rig::start(&[]).await, None);
    drive(
        "forms_in_chromium.py",
        &rig.url.clone(),
        ADMIN,
        async |verb, workspace| {
            match verb {
                "run" => {
                    let spec = RunSpec::default().hold_at(Status::Applying);
                    run = Some(rig.run_in(workspace, spec, "needs_confirmation").await);
                    return format!("/runs/{}", run.unwrap());
                }
                "rollout" => {
                    for name in ["app-1", "app-2"] {
                        rig.script(&format!("acme/{name}"), RunSpec::default());
                    }
                    rig.script(
                        "acme/app-late",
                        RunSpec::default().hold_at(Status::Planning),
                    );
                    let id = rig
                        .start_rollout(ADMIN, json!({"steps": [{"workspace": "acme/app-*"}]}))
                        .await;
                    let late =
                        rig.until_tfe_run("acme/app-late", 0, |it| it.status() == Status::Planning);
                    run = Some(late.await.id);
                    return format!("/rollouts/{id}");
                }
                "confirm" => rig.sim.confirm(run.unwrap()).unwrap(),
                "release" => rig.sim.release(run.unwrap()).unwrap(),
                "kill" => rig.kill().await,
                "serve" => rig.serve().await,
                "freeze" => rig.service().signal(Signal::STOP),
                _ => rig.service().signal(Signal::CONT),
            }
            String::new()
        },
    )
    .await;
    let confirmed = rig.audit("action=confirm&result=ok").await;
    let mut confirmed = Vec::from_iter(
        confirmed
            .iter()
            .map(|it| format!("{} {}", it["workspace"], it["comment"]).replace('"', "")),
    );
    confirmed.sort();
    assert_eq!(
        confirmed,
        ["acme/app-1 CHG-3", "acme/app-2 CHG-3", "acme/outage CHG-2"]
    );
}

/// With `SCREENSHOTS=FOLDER`, it saves a picture of each page.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium, axe-core, and Python with tests/python/requirements.txt"]
async fn every_page_is_accessible_and_fits_when_empty_and_with_2000_workspaces() {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 400);
    let rules = "[{ name = 'stale-plans', on = 'runbell.run.needs_confirmation', after = '7d', do = 'discard' }]";
    let policy = people::production("approvals = 2");
    let settings = [
        people::TEAM[0],
        people::TEAM[1],
        ("RULES", rules),
        ("POLICIES", &policy),
    ];
    let sink = receiver.sink("audit", "retry = [], types = 'runbell.run.errored',");
    let rig = Rig::with_sinks(&[sink], &settings).await;
    drive("tour_in_chromium.py", &rig.url, "two", async |_, _| {
        fill(&rig).await.join(" ")
    })
    .await;
}

/// Returns the pages of what it has made.
async fn fill(rig: &Rig) -> Vec<String> {
    let changing = |address, effect| RunSpec::default().changing([(address, effect)]);
    for number in 0..1996 {
        rig.script(
            &format!("acme/service-{number:04}"),
            changing("aws_s3_bucket.logs", Effect::Update),
        );
    }
    rig.script(
        "acme/service-0003",
        changing("module.data.aws_db_instance.main", Effect::Replace),
    );
    rig.script("acme/service-0004", failing(Failure::Plan));
    for name in ["network", "cluster", "dns", "edge"] {
        rig.sim.add_workspace("acme", name);
    }
    let first = |workspace, after: &[&str]| json!({"workspace": workspace, "after": after, "confirm": "auto"});
    let steps = json!([
        first("acme/network", &[]),
        first("acme/cluster", &["acme/network"]),
        first("acme/dns", &["acme/network"]),
        {"workspace": "acme/service-*", "after": ["acme/cluster"]},
        {"workspace": "acme/edge", "after": ["acme/service-*", "acme/network", "acme/dns"]},
    ]);
    let request = json!({"message": "Tag the buckets with their cost centre", "max_parallel": 20, "steps": steps});
    let large = rig.start_rollout(ADMIN, request).await;
    let steps = json!([{"workspace": "acme/service-19*"}]);
    let waves = rig
        .roll_out(json!({"waves": {"sizes": [1, 5, "25%"], "approval": true}, "steps": steps}))
        .await;
    let plans = rig
        .roll_out(json!({"kind": "plan", "steps": [{"workspace": "acme/service-000*"}]}))
        .await;

    let destroying = RunSpec {
        destroy: true,
        message: "Retire the cluster that nobody has used since the move to the new region".into(),
        policy_check: Some(Check::Advisory),
        ..changing(
            "module.cluster.aws_eks_node_group.workers[\"general-purpose\"]",
            Effect::Delete,
        )
    };
    let run = rig
        .run_in(
            "acme/prod-payments-kubernetes-eu-west-1",
            destroying,
            "needs_confirmation",
        )
        .await;
    let failed = rig.run_in(WEB, failing(Failure::Plan), "errored").await;
    for id in [&large, &waves] {
        rig.get(&format!(
            "/v1/rollouts/{id}/wait?until=decision&timeout=50s"
        ))
        .await;
    }
    rig.until_rolled_out(&plans).await;
    let rollouts = [large, waves, plans].map(|id| format!("/rollouts/{id}"));
    let others = [
        format!("/runs/{run}"),
        format!("/runs/{failed}"),
        "/workspaces/acme/network".into(),
    ];
    [rollouts, others].concat()
}

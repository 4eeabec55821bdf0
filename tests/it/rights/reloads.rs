//! A token that is removed or changed while its work goes on.

use super::*;

/// An auto-confirmed rollout of the limited token, whose first step is still planning.
async fn planning_rollout(rig: &Rig) -> (String, RunId) {
    rig.script("acme/dev-a", RunSpec::default().hold_at(Status::Planning));
    rig.script("acme/dev-b", RunSpec::default());
    let steps =
        json!([{"workspace": "acme/dev-a"}, {"workspace": "acme/dev-b", "after": ["acme/dev-a"]}]);
    let id = rig
        .start_rollout(DEV, json!({"confirm": "auto", "steps": steps}))
        .await;
    let run = rig
        .until_tfe_run("acme/dev-a", 0, |run| run.status() == Status::Planning)
        .await;
    (id, run.id)
}

#[tokio::test]
async fn a_removed_tokens_polls_end_and_its_work_waits_for_a_person() {
    let rig = start(&[]).await;
    let (rollout, run) = planning_rollout(&rig).await;
    let operation = rig
        .until_step(&rollout, 0, |it| it["run"].is_string())
        .await["operation"]
        .take();
    let subjects = [
        format!("runs/{run}"),
        format!("operations/{}", operation.as_str().unwrap()),
        format!("rollouts/{rollout}"),
    ];
    let polls = subjects.map(|it| {
        tokio::spawn(Reply::to(
            rig.request(DEV, &format!("/v1/{it}/wait?timeout=1h")),
        ))
    });
    rig.until_waiting(3).await;

    rig.reload(&tokens(""), "ok").await;
    for poll in polls {
        poll.await
            .unwrap()
            .assert_problem(401, "does not know that token");
    }
    rig.sim.release(run).unwrap();
    for number in 0..2 {
        let step = rig
            .until_step(&rollout, number, |it| it["state"] == "waiting")
            .await;
        assert!(
            step["detail"]
                .as_str()
                .unwrap()
                .contains("the token `dev` that asked for it has been removed")
        );
        assert_eq!(rig.posts_to("/actions/apply"), number);
        assert_eq!(
            rig.act(step["run"].as_str().unwrap(), "confirm")
                .await
                .status,
            202
        );
    }
}

#[tokio::test]
async fn a_poll_goes_on_with_the_rights_that_its_token_has_now() {
    let rig = start(&[]).await;
    let runs = [
        waiting_run(&rig, "acme/dev-a").await,
        waiting_run(&rig, "acme/dev-b").await,
    ];
    let [kept, lost] = runs.map(|run| {
        tokio::spawn(Reply::to(
            rig.request(DEV, &format!("/v1/runs/{run}/wait?timeout=1h")),
        ))
    });
    rig.until_waiting(2).await;
    rig.reload(&dev_token(DEV, "acme/dev-a"), "ok").await;
    assert_eq!(lost.await.unwrap().status, 404);
    rig.sim.confirm(runs[0]).unwrap();
    assert_eq!(kept.await.unwrap().json["reached"], true);
}

#[tokio::test]
async fn a_new_secret_under_the_same_name_stops_no_work() {
    let rig = start(&[]).await;
    let (rollout, run) = planning_rollout(&rig).await;
    rig.reload(&dev_token("new-secret", "acme/dev-*"), "ok")
        .await;
    rig.sim.release(run).unwrap();
    rig.until_step(&rollout, 1, |it| it["state"] == "succeeded")
        .await;
}

//! Run tasks that post to a real address.

use reqwest::Method;
use runbell::sim::{Level, RunSpec, Stage, Status, Webhook};
use serde_json::{Value, json};

use super::support::*;
use crate::support::{Receiver, sign};

async fn call_back(tfe: &Tfe, request: &Value, token: &str, status: &str) -> u16 {
    let path = request["task_result_callback_url"]
        .as_str()
        .unwrap()
        .split_once("/api/v2")
        .unwrap()
        .1;
    let body = json!({"data": {"type": "task-results", "attributes": {"status": status, "message": "Seen"}}});
    tfe.send(token, Method::PATCH, path, body).await.status
}

#[tokio::test]
async fn a_run_waits_at_each_stage_for_a_final_result_and_the_level_decides() {
    for (level, end) in [
        (Level::Mandatory, Status::Errored),
        (Level::Advisory, Status::PlannedAndFinished),
    ] {
        let (tfe, task) = (Tfe::start().await, Receiver::start().await);
        let target = Webhook {
            url: task.url.clone(),
            secret: None,
        };
        tfe.add_run_task("acme", "scan", target, level, &Stage::ALL);
        let run = tfe.start_run(WORKSPACE, RunSpec::plan_only());

        let first = task.until_requests(1).await.remove(0);
        assert_eq!(first.headers["x-tfc-task-signature"], "");
        let (first, token) = (&first.json, first.json["access_token"].as_str().unwrap());
        assert_eq!(
            (&first["stage"], &first["is_speculative"]),
            (&json!("pre_plan"), &json!(true))
        );
        assert!(first.get("plan_json_api_url").is_none());
        assert_eq!(call_back(&tfe, first, tfe.token(), "passed").await, 401);
        for (status, answer) in [("errored", 422), ("running", 200), ("running", 200)] {
            assert_eq!(call_back(&tfe, first, token, status).await, answer);
        }
        assert_eq!(tfe.run(run).unwrap().status(), Status::PrePlanRunning);
        assert_eq!(call_back(&tfe, first, token, "passed").await, 200);
        assert_eq!(call_back(&tfe, first, token, "failed").await, 422);

        let second = task.until_requests(2).await.remove(1).json;
        assert_eq!(
            call_back(
                &tfe,
                &second,
                second["access_token"].as_str().unwrap(),
                "failed"
            )
            .await,
            200
        );
        assert_eq!(
            (tfe.finish(run).await.status(), task.requests().len()),
            (end, 2)
        );
        let stages = tfe
            .get(&format!("/runs/{run}/task-stages?include=task_results"))
            .await;
        assert_eq!(stages.json["included"][1]["attributes"]["status"], "failed");
    }
}

#[tokio::test]
async fn a_task_is_saved_only_after_a_signed_test_and_deleted_only_when_detached() {
    let (tfe, task) = (Tfe::start().await, Receiver::start().await);
    let attributes =
        json!({"name": "scan", "url": task.url, "category": "task", "hmac-key": "key"});
    let create = async || {
        tfe.post(
            "/organizations/acme/tasks",
            json!({"data": {"type": "tasks", "attributes": attributes}}),
        )
        .await
    };
    task.answer(|_| 202);
    assert_eq!(create().await.status, 422);
    task.answer(|_| 200);
    let created = create().await;
    assert_eq!(
        (created.status, created.attribute("hmac-key")),
        (201, &Value::Null)
    );
    let test = task.requests().remove(1);
    assert_eq!(
        test.headers["x-tfc-task-signature"],
        sign("key", test.json.to_string().as_bytes())
    );

    let relationships = json!({"task": {"data": {"type": "tasks", "id": created.id()}}});
    let attach = json!({"data": {"attributes": {"enforcement-level": "advisory"}, "relationships": relationships}});
    let attached = tfe
        .post(&format!("/workspaces/{}/tasks", tfe.workspace), attach)
        .await;
    assert_eq!(attached.attribute("stages"), &json!(["post_plan"]));
    let delete = async |path: String| {
        tfe.send(tfe.token(), Method::DELETE, &path, Value::Null)
            .await
            .status
    };
    assert_eq!(delete(format!("/tasks/{}", created.id())).await, 422);
    assert_eq!(
        delete(format!(
            "/workspaces/{}/tasks/{}",
            tfe.workspace,
            attached.id()
        ))
        .await,
        204
    );
    assert_eq!(delete(format!("/tasks/{}", created.id())).await, 204);
}

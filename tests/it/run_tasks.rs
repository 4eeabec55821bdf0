//! Installing the run task, and checking it.

use runbell::sim::{
    Fault, Level, Requests, RunSpec, Status, TaskStatus, Token, Webhook, WorkspaceSpec,
};
use serde_json::json;

use crate::support::{people::*, *};

impl Rig {
    /// What `connect` did about the run task, each as "target: result".
    async fn connect_task(&self, args: &[&str]) -> Vec<String> {
        let done = self
            .administer(&[&["connect", "acme", "--json"], args].concat())
            .await
            .json();
        let all = done["results"].as_array().unwrap().iter();
        let lines = all.map(|it| {
            format!(
                "{}: {}",
                it["target"].as_str().unwrap(),
                it["result"].as_str().unwrap()
            )
        });
        lines.filter(|it| it.starts_with("run task")).collect()
    }

    async fn doctor_on(&self, check: &str) -> String {
        let report = self.administer(&["doctor", "--json"]).await.json();
        let all = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["check"] == check);
        Vec::from_iter(all.map(|it| {
            format!(
                "{} {}",
                it["level"].as_str().unwrap(),
                it["detail"].as_str().unwrap()
            )
        }))
        .join("\n")
    }

    /// How a speculative plan's tasks went.
    async fn tasks_in(&self, workspace: &str) -> Vec<TaskStatus> {
        let run = self.sim.start_run(workspace, RunSpec::plan_only());
        let ended = in_time("the plan", self.sim.until_final(run))
            .await
            .unwrap();
        ended.task_results.iter().map(|it| it.status).collect()
    }
}

#[tokio::test]
async fn a_global_task_is_installed_repaired_rotated_and_removed() {
    let policy = production("approvals = 1");
    let mut rig = Rig::unconnected(
        &["web", "prod-db"],
        &[TEAM[0], TEAM[1], ("POLICIES", &policy)],
    )
    .await;
    assert_eq!(
        rig.connect_task(&["--run-task", "advisory", "--dry-run"])
            .await,
        ["run task: created"]
    );
    assert_eq!(
        rig.doctor_on("run task").await,
        "ok acme has none that posts to runbell"
    );

    rig.sim
        .intercept(Requests::post("/tasks$"), Fault::StatusAfter(502));
    assert_eq!(
        rig.connect_task(&["--run-task", "advisory"]).await,
        ["run task: created"]
    );
    assert_eq!(
        rig.connect_task(&["--run-task", "advisory"]).await,
        ["run task: unchanged"]
    );
    assert_eq!(rig.connect_task(&[]).await, [""; 0]);
    assert_eq!(
        rig.tasks_in("acme/made-later").await,
        [TaskStatus::Passed; 2]
    );
    assert!(
        rig.doctor_on("policies")
            .await
            .contains("can go around them in acme/prod-db")
    );

    assert_eq!(
        rig.connect_task(&["--run-task", "mandatory", "--workspace", "web"])
            .await,
        ["run task: failed"]
    );
    assert_eq!(
        rig.connect_task(&["--run-task", "mandatory"]).await,
        ["run task: repaired"]
    );
    assert_eq!(
        rig.doctor_on("run task").await,
        "ok mandatory in 3 of acme's workspaces; if runbell is down, their runs fail"
    );
    assert_eq!(rig.doctor_on("policies").await, "");
    let run = rig.waiting_in_prod().await;
    rig.sim.confirm(run).unwrap();
    rig.until_phase(run, "errored").await;
    assert!(!rig.sim.run(run).unwrap().reached(Status::Applying));

    rig.set(&[("TFE__WEBHOOK_SECRETS", "a-new-secret")]);
    rig.kill().await;
    rig.listen().await;
    assert_eq!(rig.connect_task(&["--rotate"]).await, ["run task: rotated"]);
    assert_eq!(rig.tasks_in(WEB).await, [TaskStatus::Passed; 2]);

    assert_eq!(
        rig.connect_task(&["--remove", "--workspace", "web"]).await,
        ["run task: failed"]
    );
    assert_eq!(rig.connect_task(&["--remove"]).await, ["run task: removed"]);
    assert_eq!(rig.tasks_in(WEB).await, []);
}

#[tokio::test]
async fn without_global_tasks_each_workspace_that_has_runs_gets_its_own() {
    let rig = Rig::unconnected(&["web", "db"], &[]).await;
    rig.sim.add_workspace_with(
        "acme",
        "laptop",
        WorkspaceSpec {
            local: true,
            ..WorkspaceSpec::default()
        },
    );
    rig.sim.deny_global_run_tasks("acme");
    rig.sim.intercept(
        Requests::post("/workspaces/").times(3),
        Fault::StatusAfter(502),
    );
    assert_eq!(
        rig.connect_task(&["--run-task", "advisory", "--workspace", "web"])
            .await,
        ["run task: created", "run task in acme/web: created"]
    );
    assert_eq!(rig.tasks_in("acme/db").await, []);
    assert!(
        rig.doctor_on("run task")
            .await
            .starts_with("warning not attached to acme/db\nok advisory in 1 of")
    );

    assert_eq!(
        rig.connect_task(&["--run-task", "mandatory"]).await,
        [
            "run task: unchanged",
            "run task in acme/db: created",
            "run task in acme/laptop: unchanged",
            "run task in acme/web: repaired"
        ]
    );
    assert_eq!(rig.tasks_in("acme/db").await, [TaskStatus::Passed; 2]);
    assert_eq!(
        rig.connect_task(&["--run-task", "off", "--workspace", "db"])
            .await,
        ["run task in acme/db: removed"]
    );
    assert_eq!(
        rig.connect_task(&["--run-task", "off"])
            .await
            .last()
            .unwrap(),
        "run task: removed"
    );
    assert_eq!(
        (
            rig.tasks_in(WEB).await,
            rig.sim.subscriptions(WEB).is_empty()
        ),
        (vec![], false)
    );
}

#[tokio::test]
async fn a_task_gets_a_free_name_and_can_be_turned_off_while_the_service_is_down() {
    let mut rig = Rig::unconnected(&["web"], &[]).await;
    let other = Webhook {
        url: format!("{}/other", rig.url),
        secret: None,
    };
    rig.sim
        .add_run_task("acme", "runbell", other, Level::Advisory, &[]);
    assert_eq!(
        rig.connect_task(&["--run-task", "mandatory"]).await,
        ["run task: created"]
    );
    rig.kill().await;
    rig.sim.add_workspace("acme", "new");
    assert_eq!(
        rig.connect(&["--run-task", "off", "--per-workspace"]).await,
        json!({"removed": 1})
    );
    assert_eq!(rig.tasks_in(WEB).await, []);
}

#[tokio::test]
async fn a_task_that_cannot_be_installed_says_why() {
    let mut rig = Rig::unconnected(&["web"], &[]).await;
    rig.sim.add_token(Token {
        hidden_paths: vec!["/tasks".into()],
        ..Token::new("limited")
    });
    let full = rig.sim.token().to_owned();
    for (settings, words) in [
        (
            [("TFE__TOKEN", "limited"), ("TFE__WEBHOOK_SECRETS", SECRET)],
            "Manage Run Tasks",
        ),
        (
            [
                ("TFE__TOKEN", full.as_str()),
                ("TFE__WEBHOOK_SECRETS", "another"),
            ],
            "that TFE can reach public_url",
        ),
    ] {
        rig.set(&settings);
        let done = rig
            .administer(&["connect", "acme", "--run-task", "advisory", "--json"])
            .await;
        let last = done.json()["results"]
            .as_array()
            .unwrap()
            .last()
            .cloned()
            .unwrap();
        assert_eq!((done.code, &last["target"]), (Some(1), &json!("run task")));
        assert!(last["detail"].as_str().unwrap().contains(words), "{last}");
    }
}

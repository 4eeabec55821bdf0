//! Many workspaces in one configuration.

use super::*;

under_both!(
    outputs_flow_down_a_chain_and_destruction_goes_up,
    fifty_at_once_get_one_run_each,
    a_rollout_is_one_resource,
    a_step_that_somebody_left_out_is_neither_applied_nor_destroyed,
    the_data_source_starts_nothing,
);

/// As a user has it: installed, and found by `init`.
async fn outputs_flow_down_a_chain_and_destruction_goes_up(program: &'static str) {
    let root = Root::start(program).await;
    fs::remove_file(root.path(".terraformrc")).unwrap();
    printed(0, root.rig.command(&["provider", "install"]).await);
    for name in ["network", "cluster", "web"] {
        let output = Output::new("id", format!("{name}-7"));
        root.rig.script(&format!("acme/{name}"), giving([output]));
    }
    let after =
        |name| format!("destroy = true\nvariables = {{ on = runbell_run.{name}.outputs.id }}");
    let chain = [
        resource("web", &after("cluster")),
        resource("cluster", &after("network")),
        resource("network", "destroy = true"),
    ];
    root.write(&chain.concat()).succeed(&["init"]).await;

    let mut calls = Vec::new();
    for args in [
        &["apply"][..],
        &["plan", "-detailed-exitcode"],
        &["destroy"],
    ] {
        let before = root.rig.api_calls().len();
        root.succeed(args).await;
        calls.push(root.rig.api_calls().len() - before);
    }
    // A read is repeated if a webhook overtakes it, so only the plan's count is exact.
    eprintln!("calls to TFE for the apply, the empty plan and the destroy: {calls:?}");
    assert!(
        calls[0] <= 33 && calls[1] == 9 && calls[2] <= 27,
        "{calls:?}"
    );

    let up = ["apply acme/network", "apply acme/cluster", APPLY];
    let down = [DESTROY, "destroy acme/cluster", "destroy acme/network"];
    assert_eq!(root.runs(), [up, down].concat());
    let runs = root.rig.sim.runs();
    assert!(
        runs.windows(2)
            .all(|it| it[0].ended_at().unwrap() <= it[1].created_at)
    );
    for (number, given) in [
        (1, "network-7"),
        (2, "cluster-7"),
        (3, "cluster-7"),
        (4, "network-7"),
    ] {
        assert_says(&format!("{:?}", runs[number]), &[given]);
    }
}

async fn fifty_at_once_get_one_run_each(program: &'static str) {
    let root = Root::start(program).await;
    for number in 0..50 {
        let spec = giving([Output::new("number", number)]).hold_at(Status::Applying);
        root.rig.script(&format!("acme/app-{number}"), spec);
    }
    root.write(
        r#"
        resource "runbell_run" "app" {
          count        = 50
          workspace    = "acme/app-${count.index}"
          auto_approve = true
        }
        output "numbers" { value = runbell_run.app[*].outputs.number }"#,
    );
    let mut terraform = root.spawn(&["apply", "-parallelism=50"]);
    let applying = |run: &runbell::sim::Run| run.status() == Status::Applying;
    for number in 0..50 {
        root.rig
            .until_tfe_run(&format!("acme/app-{number}"), 0, applying)
            .await;
    }
    for run in root.rig.sim.runs() {
        root.rig.sim.release(run.id).unwrap();
    }
    printed(0, terraform.finish().await);
    assert_eq!(
        root.state()["outputs"]["numbers"]["value"],
        json!(Vec::from_iter(0..50))
    );
    root.assert_empty_plan().await;
    assert_eq!(root.runs().len(), 50);
}

async fn a_rollout_is_one_resource(program: &'static str) {
    let mut root = Root::start(program).await;
    root.rig.script("acme/db-1", RunSpec::default());
    let rollout = |more: &str| {
        format!(
            r#"
            resource "runbell_rollout" "all" {{
              auto_approve = true
              destroy      = true
              steps        = [{{ workspace = "acme/db-*" }}, {{ workspace = "acme/web", after = ["acme/db-*"] }}]
              {more}
            }}"#
        )
    };
    root.rig.sim.script_next(WEB, failing(Failure::Apply));
    let said = root.write(&rollout("")).fail(&["apply"]).await;
    assert_says(&said, &["acme/web:", "Quota exceeded"]);
    root.succeed(&["apply"]).await;
    root.assert_empty_plan().await;
    assert_eq!(root.runs(), ["apply acme/db-1", APPLY, APPLY]);
    let last = root.rig.sim.runs()[2].id.to_string();
    assert_eq!(root.recorded("all")["runs"][WEB], last);

    root.rig
        .sim
        .script_next(WEB, RunSpec::default().hold_at(Status::Applying));
    root.write(&rollout("triggers = 2"));
    let mut terraform = root.spawn(&["apply"]);
    let held = root
        .rig
        .until_tfe_run(WEB, 2, |it| it.status() == Status::Applying)
        .await;
    terraform.signal(Signal::INT);
    printed(1, terraform.finish().await);
    let mut terraform = root.spawn_logging(&["apply"]);
    terraform.until_logged("is running").await;
    root.rig.sim.release(held.id).unwrap();
    printed(0, terraform.finish().await);

    root.rig.script("acme/db-2", RunSpec::default());
    let said = root.fail(&["destroy"]).await;
    assert_says(
        &said,
        &[
            "This destroys the resources of 2 workspaces",
            "They are acme/db-2",
        ],
    );
    root.rig.sim.delete_workspace("acme/db-2").unwrap();
    root.succeed(&["destroy"]).await;
    assert_eq!(
        root.runs()[3..],
        ["apply acme/db-1", APPLY, DESTROY, "destroy acme/db-1"]
    );

    let said = root
        .write(&rollout("").replace("after", "afer"))
        .fail(&["validate"])
        .await;
    assert_says(&said, &["Invalid value for `steps`", "afer"]);
}

async fn the_data_source_starts_nothing(program: &'static str) {
    let root = Root::start(program).await;
    root.write("data \"runbell_workspace\" \"web\" { workspace = \"acme/web\" }");
    root.succeed(&["apply"]).await;
    let unused = root.recorded("web");
    assert_eq!(
        (&unused["state"], &unused["last_apply"]),
        (&json!("idle"), &Value::Null)
    );

    let applying = RunSpec {
        auto_apply: Some(true),
        ..giving([Output::new("port", 443)])
    };
    let applied = root.rig.run_in(WEB, applying, "applied").await;
    let waiting = root
        .rig
        .run_in(WEB, RunSpec::default(), "needs_confirmation")
        .await;
    root.succeed(&["apply"]).await;
    let read = root.recorded("web");
    assert_eq!(read["state"], "waiting");
    assert_eq!(read["last_apply"]["run_id"], applied.to_string());
    assert_eq!(read["current_run"]["run_id"], waiting.to_string());
    assert_eq!(read["outputs"]["value"], json!({"port": 443}));
    assert_eq!(root.rig.posts_to("/runs"), 0);
}

async fn a_step_that_somebody_left_out_is_neither_applied_nor_destroyed(program: &'static str) {
    let root = Root::start(program).await;
    root.rig.script("acme/db", RunSpec::default());
    let block = |triggers: u32| {
        let steps = "steps = [{ workspace = \"acme/*\" }]\nwaves = { sizes = [1] }";
        format!(
            "resource \"runbell_rollout\" \"all\" {{\nauto_approve = true\ndestroy = true\ntriggers = {triggers}\n{steps}\n}}"
        )
    };
    root.write(&block(1)).succeed(&["apply"]).await;
    root.rig.script(WEB, failing(Failure::Apply));
    root.write(&block(2)).fail(&["apply"]).await;
    let failed = root.rig.get("/v1/rollouts").await["rollouts"][0]["id"].take();
    let resume = ["rollout", "resume", failed.as_str().unwrap(), "--skip", WEB];
    printed(0, root.rig.command(&resume).await);

    let runs = root.runs();
    root.succeed(&["apply"]).await;
    assert_says(&root.fail(&["destroy"]).await, &["They are acme/web"]);
    assert_eq!(root.runs(), runs);
}

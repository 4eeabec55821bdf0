//! What can happen while the provider waits.

use runbell::sim::{Check, RunId};

use super::*;

under_both!(
    an_apply_that_is_cut_short_leaves_its_run_and_the_next_joins_it,
    a_run_that_ends_while_terraform_is_away_is_not_repeated,
    the_wait_outlasts_the_service_but_a_refresh_does_not,
    the_log_says_who_must_decide,
    a_run_that_was_not_waited_for_is_followed_and_repeated_if_it_fails,
);

impl Root {
    /// Returns when the provider waits for the run of that number, which TFE holds.
    async fn begin(&mut self, verb: &str, number: usize) -> (Process, RunId) {
        let held = RunSpec::default().hold_at(Status::Applying);
        self.rig.script(WEB, held);
        let terraform = self.spawn_logging(&[verb]);
        terraform.until_logged("acme/web: op-").await;
        let applying = |run: &runbell::sim::Run| run.status() == Status::Applying;
        let run = self.rig.until_tfe_run(WEB, number, applying).await;
        (terraform, run.id)
    }

    async fn join(&mut self, verb: &str, number: usize) {
        let (mut terraform, run) = self.begin(verb, number).await;
        self.rig.sim.release(run).unwrap();
        printed(0, terraform.finish().await);
        assert_eq!(self.runs().len(), number + 1);
    }

    /// The provider too has to go, although nobody tells it.
    async fn kill(&self, mut terraform: Process) {
        self.rig.until_waiting(1).await;
        terraform.signal(Signal::KILL);
        terraform.finish().await;
        let has_gone = async || self.rig.metric("waiting_clients").await == 0.0;
        eventually("the provider to exit", has_gone).await;
    }
}

async fn an_apply_that_is_cut_short_leaves_its_run_and_the_next_joins_it(program: &'static str) {
    let mut root = Root::start(program).await;
    root.write_web("destroy = true");
    let (mut terraform, _) = root.begin("apply", 0).await;
    terraform.signal(Signal::INT);
    let said = printed(1, terraform.finish().await);
    assert_says(&said, &["Interrupted", "Run Terraform again to join it"]);
    let (terraform, _) = root.begin("apply", 0).await;
    root.kill(terraform).await;
    root.join("apply", 0).await;

    root.write_web("destroy = true\ntriggers = 2\ntimeout = \"2s\"");
    let (mut terraform, _) = root.begin("apply", 1).await;
    assert_says(
        &printed(1, terraform.finish().await),
        &["Timed out after 2s"],
    );
    root.write_web("destroy = true\ntriggers = 2");
    root.join("apply", 1).await;

    let (terraform, _) = root.begin("destroy", 2).await;
    root.kill(terraform).await;
    root.join("destroy", 2).await;
    assert_eq!(root.runs(), [APPLY, APPLY, DESTROY]);
    assert_eq!(root.rig.posts_to("/actions/cancel"), 0);
}

async fn a_run_that_ends_while_terraform_is_away_is_not_repeated(program: &'static str) {
    let mut root = Root::start(program).await;
    let steps = [("apply", ""), ("apply", "always = true"), ("destroy", "")];
    for (number, (verb, more)) in steps.into_iter().enumerate() {
        root.write_web(&format!("destroy = true\n{more}"));
        let (terraform, run) = root.begin(verb, number).await;
        root.kill(terraform).await;
        root.rig.sim.release(run).unwrap();
        let newest = root.rig.get("/v1/operations").await["operations"][0]["id"].take();
        root.rig
            .until_state(newest.as_str().unwrap(), "succeeded")
            .await;
        root.succeed(&[verb]).await;
    }
    assert_eq!(root.runs(), [APPLY, APPLY, DESTROY]);
}

async fn the_wait_outlasts_the_service_but_a_refresh_does_not(program: &'static str) {
    let mut root = Root::start(program).await;
    root.write_web("");
    let (mut terraform, run) = root.begin("apply", 0).await;
    root.rig.restart().await;
    root.rig.until_waiting(1).await;
    root.rig.sim.release(run).unwrap();
    printed(0, terraform.finish().await);

    root.rig.kill().await;
    let recorded = root.recorded("web");
    assert_says(&root.fail(&["apply"]).await, &["cannot reach runbell"]);
    root.rig.serve().await;
    root.rig.sim.delete_workspace(WEB).unwrap();
    let said = root.succeed(&["apply"]).await;
    assert_says(&said, &["is left as it was recorded", "0 added, 0 changed"]);
    assert_eq!(root.recorded("web"), recorded);
}

async fn the_log_says_who_must_decide(program: &'static str) {
    let policy = "[{ name = 'web', workspaces = 'acme/web', approvals = 1, groups = 'security' }]";
    let mut root = Root::around(program, Rig::under(policy).await);
    let soft_failing = RunSpec {
        policy_check: Some(Check::SoftFail),
        ..RunSpec::default()
    };
    root.rig.script(WEB, soft_failing);
    root.write_web("");
    let mut terraform = root.spawn_logging(&["apply"]);
    let run = root.rig.until_tfe_run(WEB, 0, |_| true).await.id;
    let link = format!("/runs/{run}");
    assert_says(
        &terraform.until_logged("is waiting").await,
        &["overrid", &link],
    );
    root.rig.sim.override_check(run).unwrap();
    assert_says(
        &terraform.until_logged("security").await,
        &["is waiting", &link],
    );
    root.rig.approve("three", run).await;
    printed(0, terraform.finish().await);
}

async fn a_run_that_was_not_waited_for_is_followed_and_repeated_if_it_fails(program: &'static str) {
    let root = Root::start(program).await;
    let doomed = failing(Failure::Apply).hold_at(Status::Applying);
    root.rig.sim.script_next(WEB, doomed);
    for end in ["failed", "succeeded"] {
        root.apply("wait = false").await;
        if end == "failed" {
            let held = root
                .rig
                .until_tfe_run(WEB, 0, |it| it.status() == Status::Applying);
            let held = held.await.id;
            root.succeed(&["plan", "-detailed-exitcode"]).await;
            root.rig.sim.release(held).unwrap();
        }
        let recorded = root.recorded("web");
        root.rig
            .until_state(recorded["id"].as_str().unwrap(), end)
            .await;
    }
    assert_eq!(root.apply("wait = false").await, [APPLY; 2]);
    assert_eq!(root.recorded("web")["state"], "succeeded");
}

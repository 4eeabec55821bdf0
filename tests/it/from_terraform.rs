//! The `workspace-run` module, under a real OpenTofu.

use std::{fs, process::Stdio};

use runbell::sim::{Failure, RunSpec, Status};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::support::*;

struct Root(Rig);

impl Root {
    async fn start() -> Self {
        let rig = Rig::scripted(RunSpec::default()).await;
        rig.sim.add_workspace("acme", "db");
        fs::write(rig.home.path().join("empty.tfrc"), "").unwrap();
        Self(rig)
    }

    /// Each entry is the name of a workspace in acme, and its module's further arguments.
    async fn write(&self, modules: &[(&str, &str)]) -> &Self {
        let block = |(name, more): &(&str, &str)| {
            format!(
                "module {name:?} {{\nsource = \"{}/deploy/terraform/workspace-run\"\nrunbell = {:?}\n\
                 workspace = \"acme/{name}\"\nauto_approve = true\n{more}\n}}\n",
                env!("CARGO_MANIFEST_DIR"),
                env!("CARGO_BIN_EXE_runbell"),
            )
        };
        fs::write(
            self.0.home.path().join("main.tf"),
            String::from_iter(modules.iter().map(block)),
        )
        .unwrap();
        self.succeed(&["init"]).await;
        self
    }

    fn spawn(&self, args: &[&str]) -> Child {
        let home = self.0.home.path();
        Command::new("tofu")
            .args(args)
            .current_dir(home)
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", home)
            .env("TF_CLI_CONFIG_FILE", home.join("empty.tfrc"))
            .env("TF_CLI_ARGS_apply", "-auto-approve")
            .env("TF_CLI_ARGS_destroy", "-auto-approve")
            .envs(self.0.client_variables())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .expect("OpenTofu's `tofu` on the PATH")
    }

    async fn run(&self, args: &[&str]) -> std::process::Output {
        in_time("tofu", self.spawn(args).wait_with_output())
            .await
            .unwrap()
    }

    async fn succeed(&self, args: &[&str]) {
        let output = self.run(args).await;
        let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success(), "{out}{errors}");
    }

    async fn apply(&self, more: &str) -> Vec<String> {
        self.write(&[("web", more)]).await.succeed(&["apply"]).await;
        self.runs()
    }

    fn runs(&self) -> Vec<String> {
        let describe = |run: &runbell::sim::Run| {
            format!(
                "{} {}",
                if run.spec.destroy { "destroy" } else { "apply" },
                run.workspace()
            )
        };
        self.0.sim.runs().iter().map(describe).collect()
    }
}

const APPLY: &str = "apply acme/web";

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn it_applies_once_when_inputs_change_or_always_and_none_of_that_destroys() {
    let root = Root::start().await;
    for (more, runs) in [
        ("destroy = true", 1),
        ("destroy = true\nretries = 2", 1),
        ("destroy = true\ntriggers = { v = 2 }", 2),
        ("destroy = true\ntriggers = { v = 1 }", 3),
        ("destroy = true\ntriggers = { v = 2 }", 4),
        ("triggers = { v = 2 }", 4),
    ] {
        assert_eq!(root.apply(more).await, vec![APPLY; runs], "{more}");
    }
    root.succeed(&["apply", "-replace=module.web.terraform_data.apply"])
        .await;
    assert_eq!(root.runs().len(), 4);
    for runs in [5, 6] {
        assert_eq!(root.apply("always = true").await, vec![APPLY; runs]);
    }
    root.succeed(&["destroy"]).await;
    assert_eq!(root.runs(), [APPLY; 6]);
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn dependencies_order_applies_and_opted_in_destroys() {
    for link in ["depends_on = [module.db]", "triggers = module.db.id"] {
        ordered_by(link).await;
    }
}

async fn ordered_by(link: &str) {
    let root = Root::start().await;
    let web = format!("destroy = true\n{link}");
    let modules = [("web", web.as_str()), ("db", "destroy = true")];
    for verb in ["apply", "destroy", "apply"] {
        root.write(&modules).await.succeed(&[verb]).await;
    }
    let up = ["apply acme/db", APPLY];
    assert_eq!(
        root.runs(),
        [up, ["destroy acme/web", "destroy acme/db"], up].concat()
    );
    let runs = root.0.sim.runs();
    assert!(
        runs.windows(2)
            .all(|pair| pair[0].ended_at().unwrap() <= pair[1].created_at)
    );

    // A block that is removed takes its provisioner with it; a count that drops does not.
    root.write(&[("db", "destroy = true\ncount = 0")])
        .await
        .succeed(&["apply"])
        .await;
    assert_eq!(root.runs()[6..], ["destroy acme/db"]);
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn an_apply_that_is_killed_joins_its_run_and_one_that_does_not_wait_leaves_it() {
    let root = Root::start().await;
    let rig = &root.0;
    rig.script(WEB, RunSpec::default().hold_at(Status::Applying));
    let mut first = root
        .write(&[("web", "destroy = true")])
        .await
        .spawn(&["apply"]);
    let run = rig
        .until_tfe_run(WEB, 0, |run| run.status() == Status::Applying)
        .await;
    kill_process_group(
        Pid::from_raw(first.id().unwrap() as i32).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    first.wait().await.unwrap();

    let answers = async || rig.metric(r#"http_responses_total{code="201"}"#).await;
    let mut second = root.spawn(&["apply"]);
    let mut lines =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(second.stdout.take().unwrap()));
    while !in_time("the join", lines.next_line())
        .await
        .unwrap()
        .unwrap()
        .contains("op-")
    {}
    rig.sim.release(run.id).unwrap();
    while in_time("the end", lines.next_line())
        .await
        .unwrap()
        .is_some()
    {}
    assert!(second.wait().await.unwrap().success());
    assert_eq!(
        (root.runs(), answers().await),
        (vec![APPLY.to_owned()], 1.0)
    );

    root.apply("wait = false\ntriggers = 2").await;
    rig.until_tfe_run(WEB, 1, |run| run.status() == Status::Applying)
        .await;
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_failed_run_is_tried_again_and_inputs_stay_data() {
    let root = Root::start().await;
    let failing = RunSpec {
        failure: Some(Failure::Apply),
        ..RunSpec::default()
    };
    root.0.sim.script_next(WEB, failing);
    let text = "-x'; touch ran; $(touch ran) `touch ran`";
    let more = format!(
        "destroy = true\nmessage = {text:?}\nvariables = {{ note = {text:?}, sizes = [1] }}"
    );
    assert!(
        !root
            .write(&[("web", &more)])
            .await
            .run(&["apply"])
            .await
            .status
            .success()
    );
    assert_eq!(root.apply(&more).await, [APPLY; 2]);

    let (run, home) = (root.0.sim.runs().remove(1), root.0.home.path());
    assert!(run.message().starts_with(text) && run.status() == Status::Applied);
    assert!(format!("{run:?}").contains("sizes") && !home.join("ran").exists());
    assert!(
        !fs::read_to_string(home.join("terraform.tfstate"))
            .unwrap()
            .contains(ADMIN)
    );
}

//! The provider, under the real Terraform and the real OpenTofu.

/// Makes a test of each scenario for each program.
macro_rules! under_both {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            #[ignore = "needs Terraform"]
            async fn terraform() {
                Box::pin(super::$scenario("terraform")).await;
            }

            #[tokio::test]
            #[ignore = "needs OpenTofu"]
            async fn tofu() {
                Box::pin(super::$scenario("tofu")).await;
            }
        }
    )*};
}

mod graphs;
mod plugin;
mod routes;
mod runs;
mod taking_over;
mod waiting;

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use runbell::sim::{Failure, Output, RunSpec, Status};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const ADDRESS: &str = "runbell.local/runbell/runbell";
const APPLY: &str = "apply acme/web";
const DESTROY: &str = "destroy acme/web";

/// A root module, and the service that its provider finds.
struct Root {
    rig: Rig,
    program: &'static str,
    variables: Vec<(String, String)>,
}

impl Root {
    async fn start(program: &'static str) -> Self {
        Self::around(program, Rig::start(&[]).await)
    }

    /// The provider is run from where it was built, since hashing a debug build at each command is slow.
    fn around(program: &'static str, rig: Rig) -> Self {
        rig.script(WEB, RunSpec::default());
        let root = Self {
            variables: rig.client_variables(),
            rig,
            program,
        };
        root.stand_in_for(&[ADDRESS]);
        root
    }

    fn stand_in_for(&self, addresses: &[&str]) {
        let folder = self.path("built");
        fs::create_dir_all(&folder).unwrap();
        let mut overrides = String::new();
        for address in addresses {
            let name = format!("terraform-provider-{}", address.rsplit('/').next().unwrap());
            let _ = symlink(env!("CARGO_BIN_EXE_runbell"), folder.join(name));
            overrides += &format!("{address:?} = {folder:?}\n");
        }
        let settings = format!("provider_installation {{\ndev_overrides {{\n{overrides}}}\n}}\n");
        fs::write(self.path(".terraformrc"), settings).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.rig.home.path().join(name)
    }

    fn write(&self, blocks: &str) -> &Self {
        let required = format!("required_providers {{\nrunbell = {{ source = {ADDRESS:?} }}\n}}");
        let text = format!("terraform {{\n{required}\n}}\n{blocks}");
        fs::write(self.path("main.tf"), text).unwrap();
        self
    }

    /// One resource for [`WEB`], with these further arguments.
    fn write_web(&self, more: &str) -> &Self {
        self.write(&resource("web", more))
    }

    fn spawn(&self, args: &[&str]) -> Process {
        let own = [
            ("PATH", std::env::var("PATH").unwrap()),
            ("CHECKPOINT_DISABLE", "1".into()),
            ("TF_INPUT", "0".into()),
            ("TF_CLI_ARGS", "-no-color".into()),
            ("TF_CLI_ARGS_apply", "-auto-approve".into()),
            ("TF_CLI_ARGS_destroy", "-auto-approve".into()),
        ];
        let own = own.map(|(name, value)| (name.to_owned(), value));
        let variables = [&own[..], &self.variables].concat();
        Process::start_build(self.program, self.rig.home.path(), args, &variables)
    }

    /// Its log has what the provider says.
    fn spawn_logging(&mut self, args: &[&str]) -> Process {
        self.variables
            .push(("TF_LOG_PROVIDER".into(), "info".into()));
        let process = self.spawn(args);
        self.variables.pop();
        process
    }

    async fn ends_with(&self, code: i32, args: &[&str]) -> String {
        printed(code, self.spawn(args).finish().await)
    }

    async fn succeed(&self, args: &[&str]) -> String {
        self.ends_with(0, args).await
    }

    async fn fail(&self, args: &[&str]) -> String {
        self.ends_with(1, args).await
    }

    async fn assert_empty_plan(&self) {
        self.succeed(&["plan", "-detailed-exitcode"]).await;
    }

    /// Returns all the runs so far.
    async fn apply(&self, more: &str) -> Vec<String> {
        self.write_web(more).succeed(&["apply"]).await;
        self.runs()
    }

    fn runs(&self) -> Vec<String> {
        let describe = |run: &runbell::sim::Run| match run.spec.destroy {
            true => format!("destroy {}", run.workspace()),
            false => format!("apply {}", run.workspace()),
        };
        self.rig.sim.runs().iter().map(describe).collect()
    }

    fn state(&self) -> Value {
        let text = fs::read_to_string(self.path("terraform.tfstate")).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// The attributes in the state; null if it has no such resource.
    fn recorded(&self, name: &str) -> Value {
        let state = self.state();
        let mut resources = state["resources"].as_array().into_iter().flatten();
        let found = resources.find(|it| it["name"] == name);
        found.map_or(Value::Null, |it| it["instances"][0]["attributes"].clone())
    }
}

/// For the workspace of that name in acme.
fn resource(name: &str, more: &str) -> String {
    format!(
        "resource \"runbell_run\" {name:?} {{\nworkspace = \"acme/{name}\"\nauto_approve = true\n{more}\n}}\n"
    )
}

/// On one line, since Terraform wraps its messages.
#[track_caller]
fn printed(code: i32, finished: Finished) -> String {
    let text = finished.stdout + &finished.stderr;
    assert_eq!(finished.code, Some(code), "{text}");
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    for it in words {
        assert!(text.contains(it), "no {it:?} in: {text}");
    }
}

fn giving(outputs: impl IntoIterator<Item = Output>) -> RunSpec {
    RunSpec {
        outputs: outputs.into_iter().collect(),
        ..RunSpec::default()
    }
}

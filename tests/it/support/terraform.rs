//! The real Terraform CLI, which knows of no host but the simulator.

use std::{fs, path::Path, process::Stdio};

use tempfile::TempDir;
use tokio::process::Command;

use super::in_time;

pub struct Terraform {
    program: &'static str,
    pub home: TempDir,
}

impl Terraform {
    pub const HOST: &str = "tfe.test";

    /// `program` is `terraform` or `tofu`.
    pub fn new(program: &'static str, url: &str, token: &str) -> Self {
        let services =
            ["tfe.v2", "tfe.v2.1", "tfe.v2.2"].map(|it| format!("{it:?} = \"{url}/api/v2/\"\n"));
        let host_block = format!(
            "disable_checkpoint = true\nhost {:?} {{\nservices = {{\n{}}}\n}}\n",
            Self::HOST,
            services.concat()
        );
        let (home, credentials) = (
            TempDir::new().unwrap(),
            format!("credentials {:?} {{ token = {token:?} }}", Self::HOST),
        );
        fs::write(home.path().join(".terraformrc"), host_block + &credentials).unwrap();
        Self { program, home }
    }

    /// Makes the folder a configuration of this workspace in acme.
    pub fn write_cloud_block(folder: &Path, workspace: &str) {
        let settings = format!(
            "hostname = {:?}\norganization = \"acme\"\nworkspaces {{ name = {workspace:?} }}",
            Self::HOST
        );
        fs::create_dir_all(folder).unwrap();
        fs::write(
            folder.join("cloud.tf"),
            format!("terraform {{\ncloud {{\n{settings}\n}}\n}}\n"),
        )
        .unwrap();
    }

    /// Its own data is kept out of the folder.
    fn command(&self, folder: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(self.program);
        command
            .args(args)
            .arg("-no-color")
            .current_dir(folder)
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.home.path())
            .env("CHECKPOINT_DISABLE", "1")
            .env("TF_DATA_DIR", self.home.path().join("data"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    /// Returns whether it succeeded, and all that it printed.
    pub async fn run(&self, folder: &Path, args: &[&str]) -> (bool, String) {
        let output = in_time(self.program, self.command(folder, args).output()).await;
        let output =
            output.unwrap_or_else(|error| panic!("`{}` on the PATH: {error}", self.program));
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        )
    }

    pub async fn succeed(&self, folder: &Path, args: &[&str]) -> String {
        let (is_success, text) = self.run(folder, args).await;
        assert!(is_success, "{} {args:?}: {text}", self.program);
        text
    }
}

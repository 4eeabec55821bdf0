//! A real PostgreSQL of the test's own, on loopback.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub url: String,
    dir: TempDir,
    options: String,
}

impl Postgres {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        if is_root() {
            chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let options =
            format!("-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=");
        let postgres = Self {
            url: format!("postgres://runbell@127.0.0.1:{port}/postgres"),
            dir,
            options,
        };
        postgres.run(
            "initdb",
            &["-U", "runbell", "-A", "trust", "-E", "UTF8", "--no-sync"],
        );
        postgres.revive();
        postgres
    }

    /// With no checkpoint, so that the next start has to recover.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode", "immediate"]);
    }

    pub fn revive(&self) {
        self.run(
            "pg_ctl",
            &["start", "--wait", "--log", "log", "-o", &self.options],
        );
    }

    fn run(&self, program: &str, args: &[&str]) {
        let output = self.command(program).args(args).output();
        let output = output.unwrap_or_else(|error| panic!("PostgreSQL's {program}: {error}"));
        assert!(output.status.success(), "{program}: {output:?}");
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(debian_programs().unwrap_or_default().join(program));
        command
            .current_dir(self.dir.path())
            .env("PGDATA", "data")
            .env("LC_ALL", "C");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self
            .command("pg_ctl")
            .args(["stop", "--mode", "immediate"])
            .output();
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Debian keeps the server's programs off the PATH.
fn debian_programs() -> Option<PathBuf> {
    let versions = fs::read_dir(Path::new("/usr/lib/postgresql")).ok()?;
    let folders = versions.flatten().map(|version| version.path().join("bin"));
    folders
        .filter(|folder| folder.join("initdb").exists())
        .max()
}

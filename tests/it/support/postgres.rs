//! A real PostgreSQL of the test's own, on loopback.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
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
        let postgres = Self::empty();
        postgres.run(
            "initdb",
            &["-U", "runbell", "-A", "trust", "-E", "UTF8", "--no-sync"],
        );
        postgres.revive();
        postgres
    }

    /// A hot standby that follows it.
    pub fn standby(&self) -> Self {
        let standby = Self::empty();
        standby.run(
            "pg_basebackup",
            &[
                "-d",
                &self.url,
                "-D",
                "data",
                "-R",
                "--checkpoint=fast",
                "--no-sync",
            ],
        );
        standby.revive();
        standby
    }

    pub fn restart_with_tls(&mut self, certificate: &str, key: &str) {
        for (name, text) in [("server.crt", certificate), ("server.key", key)] {
            let path = self.dir.path().join("data").join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            hand_over(&path);
        }
        self.options += " -c ssl=on";
        self.crash();
        self.revive();
    }

    /// Debian's PgBouncer in front of it, with stock settings but for `pool_mode`. Returns its URL too.
    pub fn behind_pgbouncer(&self, pool_mode: &str) -> (tokio::process::Child, String) {
        let (own, port) = (
            self.url.parse::<url::Url>().unwrap().port().unwrap(),
            free_port(),
        );
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={own} user=runbell\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {pool_mode}\n"
        );
        fs::write(self.dir.path().join("pgbouncer.ini"), settings).unwrap();
        let mut command = tokio::process::Command::from(self.command("/usr/sbin/pgbouncer"));
        let child = command
            .args(["--quiet", "pgbouncer.ini"])
            .kill_on_drop(true)
            .spawn()
            .expect("pgbouncer");
        (
            child,
            format!("postgres://runbell@127.0.0.1:{port}/postgres"),
        )
    }

    fn empty() -> Self {
        let (dir, port) = (TempDir::new().unwrap(), free_port());
        hand_over(dir.path());
        Self {
            url: format!("postgres://runbell@127.0.0.1:{port}/postgres"),
            dir,
            options: format!("-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="),
        }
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

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn hand_over(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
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

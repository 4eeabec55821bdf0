//! The `runbell` binary as a child process that sees none of this machine's settings.

use std::{fs::File, path::Path, process::Stdio};

use rustix::{
    fs::{Mode, OFlags, open},
    process::{Pid, Signal, kill_process},
    pty::{self, OpenptFlags},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    sync::watch,
};

use super::in_time;

pub struct Process {
    child: Child,
    stdout: watch::Receiver<String>,
    stderr: watch::Receiver<String>,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(home: &Path, args: &[&str], variables: &[(String, String)]) -> Self {
        Self::start_build(&binary(), home, args, variables)
    }

    pub fn start_build(
        binary: &str,
        home: &Path,
        args: &[&str],
        variables: &[(String, String)],
    ) -> Self {
        Self::spawn(command(binary, home, args, variables))
    }

    /// Under a hard limit on its file descriptors.
    pub fn with_max_files(
        max: u32,
        home: &Path,
        args: &[&str],
        variables: &[(String, String)],
    ) -> Self {
        let script = format!(r#"ulimit -n {max} && exec "$0" "$@""#);
        Self::spawn(command(
            "/bin/sh",
            home,
            &[&["-c", &script, &binary()], args].concat(),
            variables,
        ))
    }

    fn spawn(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stderr = collect(child.stderr.take().unwrap());
        Self::of(child, stderr)
    }

    /// With a terminal as its standard input and error. Returns the keyboard too.
    pub fn at_terminal(home: &Path, args: &[&str], variables: &[(String, String)]) -> (Self, File) {
        Self::spawn_at_terminal(command(&binary(), home, args, variables))
    }

    /// With its standard output on the terminal too, so that `stderr` has all that it prints.
    pub fn on_screen(home: &Path, args: &[&str], variables: &[(String, String)]) -> Self {
        let binary = binary();
        let args = [&["-c", r#"exec "$0" "$@" >&2"#, &binary], args].concat();
        Self::spawn_at_terminal(command("/bin/sh", home, &args, variables)).0
    }

    fn spawn_at_terminal(mut command: Command) -> (Self, File) {
        let ours =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::grantpt(&ours)
            .and_then(|()| pty::unlockpt(&ours))
            .unwrap();
        let name = pty::ptsname(&ours, Vec::new()).unwrap();
        let theirs = || {
            open(
                &name,
                OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .unwrap()
        };
        let child = command.stdin(theirs()).stderr(theirs()).spawn().unwrap();
        let keyboard = File::from(ours);
        let screen = tokio::fs::File::from_std(keyboard.try_clone().unwrap());
        (Self::of(child, collect(screen)), keyboard)
    }

    fn of(mut child: Child, stderr: watch::Receiver<String>) -> Self {
        let stdout = collect(child.stdout.take().unwrap());
        Self {
            child,
            stdout,
            stderr,
        }
    }

    /// For a prompt, which ends in no line break.
    pub async fn until_asked(&self, text: &str) {
        let mut screen = self.stderr.clone();
        in_time(
            text,
            screen
                .wait_for(|all| all.ends_with(": ") && all.lines().last().unwrap().contains(text)),
        )
        .await
        .unwrap();
    }

    pub fn stderr(&self) -> String {
        self.stderr.borrow().clone()
    }

    /// Returns the first line of standard error that holds `text`.
    pub async fn until_logged(&self, text: &str) -> String {
        line_with(self.stderr.clone(), text).await
    }

    pub async fn until_printed(&self, text: &str) -> String {
        line_with(self.stdout.clone(), text).await
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        let id = self.id().try_into().unwrap();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
    }

    pub async fn finish(&mut self) -> Finished {
        let code = in_time("the process to end", self.child.wait())
            .await
            .unwrap()
            .code();
        let whole = async |text: &mut watch::Receiver<String>| {
            while text.changed().await.is_ok() {}
            text.borrow().clone()
        };
        Finished {
            code,
            stdout: whole(&mut self.stdout).await,
            stderr: whole(&mut self.stderr).await,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "runbell's last words:\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}

impl Finished {
    /// Checks its exit code, and that it has printed each of these on either stream.
    #[track_caller]
    pub fn assert(&self, code: i32, words: &[&str]) -> &Self {
        let has = |it: &&str| self.stdout.contains(it) || self.stderr.contains(it);
        assert!(
            self.code == Some(code) && words.iter().all(has),
            "{words:?}: {:?}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

fn binary() -> String {
    std::env::var("TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_runbell").to_owned())
}

fn command(program: &str, home: &Path, args: &[&str], variables: &[(String, String)]) -> Command {
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(home)
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
        .env_clear()
        .env("HOME", home)
        .envs(variables.iter().cloned());
    command
}

fn collect(mut pipe: impl AsyncRead + Unpin + Send + 'static) -> watch::Receiver<String> {
    let (text, receiver) = watch::channel(String::new());
    tokio::spawn(async move {
        let mut pending = Vec::new();
        while pipe.read_buf(&mut pending).await.is_ok_and(|size| size > 0) {
            // A read can end inside a character.
            if let Ok(whole) = str::from_utf8(&pending) {
                text.send_modify(|text| text.push_str(whole));
                pending.clear();
            }
        }
    });
    receiver
}

async fn line_with(mut output: watch::Receiver<String>, text: &str) -> String {
    let find = |all: &String| {
        let mut lines = all.split_inclusive('\n');
        lines
            .find(|line| line.contains(text) && line.ends_with('\n'))
            .map(str::to_owned)
    };
    let found = in_time(text, output.wait_for(|all| find(all).is_some())).await;
    find(&found.unwrap_or_else(|_| panic!("the process ended without {text:?}"))).unwrap()
}

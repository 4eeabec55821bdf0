//! Python scripts, run with the interpreter that `TEST_PYTHON` names.

use tokio::process::Command;

pub fn interpreter() -> Command {
    let mut command =
        Command::new(std::env::var("TEST_PYTHON").unwrap_or_else(|_| "python3".into()));
    let kept = ["PATH", "HOME"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    // Leaves out any proxy, and any real TFE's address and token.
    command.env_clear().envs(kept).kill_on_drop(true);
    command
}

/// `script` is relative to the project.
pub fn command(script: &str) -> Command {
    let mut command = interpreter();
    command.arg(format!("{}/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// Runs a script from `tests/python`, and returns what it printed.
pub async fn python(script: &str, arguments: &[&str]) -> String {
    let output = command(&format!("tests/python/{script}"))
        .args(arguments)
        .output()
        .await;
    let output = output.unwrap_or_else(|error| panic!("cannot run Python: {error}"));
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{script} failed");
    String::from_utf8(output.stdout).unwrap()
}

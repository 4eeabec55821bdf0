//! What the provider says while it waits. The protocol has no call for progress.

use std::{
    fs::File,
    io::{self, Write},
};

use serde::Serialize;

use crate::api::text::inert;

/// Terraform takes such lines on standard error into its log.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(rename = "@level")]
    level: &'a str,
    #[serde(rename = "@message")]
    message: &'a str,
}

pub fn info(message: &str) {
    write("info", message);
}

/// Terraform shows its log only with `TF_LOG`, so this also goes to the terminal, if there is one.
pub fn needs_somebody(message: &str) {
    write("warn", message);
    if let Ok(mut terminal) = File::options().write(true).open("/dev/tty") {
        let _ = writeln!(terminal, "runbell: {}", inert(message));
    }
}

fn write(level: &str, message: &str) {
    let message = &inert(message);
    if let Ok(line) = serde_json::to_string(&Line { level, message }) {
        let _ = writeln!(io::stderr(), "{line}");
    }
}

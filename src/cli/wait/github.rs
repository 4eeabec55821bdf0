//! Step outputs for GitHub Actions.

use std::{fs::OpenOptions, io::Write};

use anyhow::Context;
use serde_json::Value;

use crate::api::Operation;

pub fn write_outputs(operation: &Operation) -> anyhow::Result<()> {
    let Some(path) = std::env::var_os("GITHUB_OUTPUT").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let is_safe = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
    };
    let outputs = operation
        .outputs
        .iter()
        .flatten()
        .filter(|(name, _)| is_safe(name));
    let outputs = outputs.map(|(name, value)| match value {
        Value::String(text) => (name.as_str(), text.clone()),
        other => (name.as_str(), other.to_string()),
    });
    let own = [
        ("runbell_operation", operation.id.to_string()),
        ("runbell_state", operation.state.to_string()),
        (
            "runbell_run",
            operation
                .runs
                .last()
                .map(ToString::to_string)
                .unwrap_or_default(),
        ),
    ];
    // No value can hold the delimiter, and so none can start an output of its own.
    let end = uuid::Uuid::new_v4().simple();
    let entry = |(name, value): (&str, String)| match value.contains(['\n', '\r'])
        || value.contains("<<")
    {
        true => format!("{name}<<{end}\n{value}\n{end}\n"),
        false => format!("{name}={value}\n"),
    };
    let text: String = outputs.chain(own).map(entry).collect();
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .context("cannot write to $GITHUB_OUTPUT")
}

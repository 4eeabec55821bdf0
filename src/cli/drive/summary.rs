//! `--summary`: an operation's result in Markdown, for a CI job's page.

use std::{fs::OpenOptions, io::Write, path::Path};

use crate::{
    api::{
        Details, Excerpt, Operation, OperationId,
        markdown::{block, code, diagnostics, link},
    },
    cli::{client::Client, output::progress},
};

/// With addresses at their longest, this stays within GitHub's 1 MiB for a step.
const MAX_DESTROYED: usize = 500;
const MAX_RESOURCES: usize = 200;
const MAX_ERROR_LENGTH: usize = 2000;

/// The exit code is that of the operation, so a fault here only warns.
pub async fn append(file: &Path, client: &Client, id: &OperationId) {
    let append = async {
        let operation = client.operation(id).await?;
        let details = match &operation.run {
            Some(run) => Some(client.details(&run.id).await?),
            None => None,
        };
        let text = heading(&operation) + &details.as_ref().map(findings).unwrap_or_default();
        anyhow::Ok(writeln!(
            OpenOptions::new().append(true).create(true).open(file)?,
            "{text}"
        )?)
    };
    if let Err(error) = append.await {
        progress(format_args!(
            "warning: cannot add a summary to {}: {error}",
            file.display()
        ));
    }
}

fn heading(it: &Operation) -> String {
    let url = it.run.as_ref().and_then(|run| run.url.as_deref());
    let mut text = format!(
        "### Terraform {} in {}: {}\n",
        it.kind,
        link(&code(&it.workspace.to_string()), url),
        it.state
    );
    text.extend(
        it.detail
            .iter()
            .filter(|_| !it.is_final || it.run.is_none())
            .map(|it| format!("\n{}\n", code(it))),
    );
    text
}

fn findings(Details { run, findings, .. }: &Details) -> String {
    let Excerpt {
        shown,
        rest,
        warning,
    } = findings.excerpt(run, MAX_DESTROYED, MAX_RESOURCES);
    let facts = [
        findings.plan.as_ref().map(|it| ("Plan", it.to_string())),
        findings.cost.as_ref().map(|it| ("Cost", it.to_string())),
        warning.map(|it| ("Warning", it)),
    ];
    // A task's own message could quote a value.
    let checks = findings
        .checks
        .iter()
        .filter_map(|it| Some(("Check", it.lines().into_iter().next()?)));
    let facts = facts
        .into_iter()
        .flatten()
        .chain(checks)
        .map(|(name, text)| format!("- **{name}:** {}\n", code(&text)));
    let resources = shown
        .iter()
        .map(|it| (it.action.mark(), format!("{} {}", it.action, it.name())));
    let parts = [
        Some(String::from_iter(facts)),
        (!shown.is_empty()).then(|| block(resources.chain(rest.map(|it| ('…', it))))),
        findings
            .error
            .as_ref()
            .map(|it| diagnostics(it, MAX_ERROR_LENGTH)),
    ];
    String::from_iter(parts.into_iter().flatten().map(|it| format!("\n{it}")))
}

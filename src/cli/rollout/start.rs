//! `rollout apply`, `plan` and `destroy`: a file, with the flags laid over it.

use std::path::{Path, PathBuf};

use super::{Waiting, render};
use crate::{
    api::{Kind, RolloutRequest, Span, WaveSize, WorkspacePattern},
    app::read_toml,
    cli::{
        exit::{Exit, Usage},
        output, target,
    },
    client::Client,
};

#[derive(clap::Args)]
pub struct Start {
    /// A TOML file that names the steps
    file: PathBuf,
    /// Confirm each plan without asking, but for steps that say `confirm = "manual"`
    #[arg(long)]
    auto_approve: bool,
    /// What is being applied; a workspace that already has it needs no run
    #[arg(long, value_name = "TEXT", value_parser = target::revision)]
    revision: Option<String>,
    /// The runs' message
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// The most steps in flight [default: the file's, or 10]
    #[arg(long, value_name = "N")]
    max_parallel: Option<u32>,
    /// Start no more steps when more than this many have failed [default: the file's, or no limit]
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// The sizes of the first waves, such as 1,10,25%; the rest is one more [default: the file's]
    #[arg(long, value_delimiter = ',', value_name = "SIZES")]
    waves: Vec<String>,
    /// Wait this long between two waves
    #[arg(long, value_name = "DURATION", conflicts_with = "wave_approval")]
    wave_pause: Option<Span>,
    /// Start each further wave only after `runbell rollout resume --wave`
    #[arg(long)]
    wave_approval: bool,
    /// Leave this workspace or pattern out; what depends on it goes ahead
    #[arg(long, value_delimiter = ',', value_name = "WORKSPACE")]
    skip: Vec<WorkspacePattern>,
    /// Check the file and print the waves; start nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the graph as Mermaid
    #[arg(long, requires = "dry_run")]
    mermaid: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn start(client: &Client, kind: Kind, args: Start, json: bool) -> anyhow::Result<Exit> {
    let mut request = read(&args.file)?;
    (request.kind, request.dry_run) = (kind, request.dry_run || args.dry_run);
    request.max_parallel = args.max_parallel.or(request.max_parallel);
    request.max_failures = args.max_failures.or(request.max_failures);
    request.skip.extend(args.skip);
    if !args.waves.is_empty() {
        let sizes = args.waves.into_iter().map(WaveSize::Text);
        request.waves.get_or_insert_default().sizes = sizes.collect();
    }
    if args.wave_pause.is_some() || args.wave_approval {
        let fix = "there are no waves; give --waves, or [waves] in the file";
        let waves = request.waves.as_mut().ok_or(Usage(fix.to_owned()))?;
        // A pause must not quietly take the place of the file's approval; the service refuses both.
        (waves.pause, waves.approval) = (args.wave_pause, waves.approval || args.wave_approval);
    }
    if kind == Kind::Destroy && !args.auto_approve {
        // The file's `auto` was written with applies in mind.
        request.confirm_by_hand();
    }
    let flags = [
        ("confirm", args.auto_approve.then(|| "auto".to_owned())),
        ("revision", args.revision),
        ("message", args.message),
    ];
    request.options.extend(
        flags
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.into()))),
    );

    if !request.dry_run {
        return args
            .waiting
            .on(client, client.start_rollout(&request), json)
            .await;
    }
    let rollout = client.start_rollout(&request).await?;
    match (args.mermaid, json) {
        (true, _) => render::mermaid(&rollout),
        (_, true) => output::json(&rollout),
        _ => render::waves(&rollout, request.waves.as_ref()),
    }?;
    Ok(Exit::Success)
}

fn read(path: &Path) -> anyhow::Result<RolloutRequest> {
    let (table, file) = (read_toml(path)?, path.display());
    if table.contains_key("kind") {
        // `rollout apply` on a file that says "destroy" must do neither.
        return Err(Usage(format!(
            "{file}: the command decides the kind; remove `kind`"
        ))
        .into());
    }
    let fault = |error: serde_path_to_error::Error<toml::de::Error>| {
        let cause = match error.inner().message() {
            it if it.ends_with("expected a sequence") => {
                "write a list in brackets, as in [\"a\"], and each step as [[steps]]"
            }
            it => it,
        };
        Usage(format!("{file}: {}: {cause}", error.path()))
    };
    Ok(serde_path_to_error::deserialize(table).map_err(fault)?)
}

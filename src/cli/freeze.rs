//! `freeze`.

use super::{
    client::{Client, Options},
    listing::Format,
    output::{self, line, time},
};
use crate::api::{Freeze, FreezeId, FreezeRequest, NamePattern, Span, Tag, WorkspacePattern};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Set a freeze, for this reason; whoever is held up is shown it
    #[arg(long, short = 'm', value_name = "TEXT")]
    reason: Option<String>,
    /// Only ORG/NAME, or a pattern with * [default: every workspace]
    #[arg(
        long,
        short,
        requires = "reason",
        value_delimiter = ',',
        value_name = "PATTERN"
    )]
    workspace: Option<Vec<WorkspacePattern>>,
    /// Only those in this project, by name or id
    #[arg(long, requires = "reason", value_delimiter = ',', value_name = "NAME")]
    project: Option<Vec<NamePattern>>,
    /// Only those with this tag, as in env:prod
    #[arg(long, requires = "reason", value_delimiter = ',')]
    tag: Option<Vec<Tag>>,
    /// For this long from now, such as 2h
    #[arg(long = "for", requires = "reason", conflicts_with_all = ["from", "until"])]
    duration: Option<Span>,
    /// A time such as 2026-12-20T18:00Z, or a cron expression such as '0 17 * * FRI' [default: now]
    #[arg(long, requires = "reason", value_name = "WHEN")]
    from: Option<String>,
    /// The same [default: until it is lifted]
    #[arg(long, requires = "reason", value_name = "WHEN")]
    until: Option<String>,
    /// Such as Europe/Berlin: for cron expressions, and for times without an offset
    #[arg(long, requires = "reason")]
    zone: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the freezes that are under way or still to come (the default)
    List(Format),
    /// End a freeze that was set with this command
    Lift { id: FreezeId },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, json) = (Client::new(&args.options)?, args.options.json);
    let (verb, freeze) = match (args.command, args.reason) {
        (Some(Command::List(format)), _) => return list(&client, format, json).await,
        (None, None) => return list(&client, Format::default(), json).await,
        (Some(Command::Lift { id }), _) => ("lifted", client.lift(&id).await?),
        (None, Some(reason)) => {
            let request = FreezeRequest {
                reason,
                workspaces: args.workspace,
                projects: args.project,
                tags: args.tag,
                from: args.from,
                until: args.until,
                duration: args.duration,
                zone: args.zone,
            };
            ("set", client.freeze(&request).await?)
        }
    };
    Ok(match json {
        true => output::json(&freeze),
        false => line(format_args!(
            "{} {verb}: {}, {}",
            name(&freeze),
            freeze.scope(),
            freeze.times()
        )),
    }?)
}

fn name(freeze: &Freeze) -> String {
    let policy = freeze.policy.as_ref().map(|it| format!("policy {it}"));
    freeze
        .id
        .as_ref()
        .map(ToString::to_string)
        .or(policy)
        .unwrap_or_default()
}

async fn list(client: &Client, format: Format, json: bool) -> anyhow::Result<()> {
    let found = client.freezes().await?;
    if json {
        return Ok(output::json(&found)?);
    }
    let row = |it: &Freeze| {
        [
            name(it),
            if it.active { "active" } else { "coming" }.to_owned(),
            it.starts_at.map(time).unwrap_or_default(),
            it.ends_at.map_or("lifted".to_owned(), time),
            it.scope(),
            format.text(it.reason.as_deref()),
        ]
    };
    let heading = ["FREEZE", "STATE", "FROM", "UNTIL", "COVERS", "REASON"];
    format.print(
        "freezes",
        heading,
        found.freezes.iter().map(row).collect(),
        false,
    )
}

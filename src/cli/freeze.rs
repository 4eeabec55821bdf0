//! `freeze`.

use super::{
    client::{Client, Options},
    listing::Format,
    output::{self, line, progress, time},
};
use crate::api::{
    Freeze, FreezeId, FreezeRequest, Grant, NamePattern, Several, Span, Tag, WorkspacePattern,
    WorkspacesQuery,
};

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
    /// For this long, such as 2h
    #[arg(long = "for", requires = "reason", conflicts_with = "until")]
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
    /// End a freeze that was set with this command; one in the settings ends by a reload
    Lift {
        /// The freeze's id, from `runbell freeze list`
        id: FreezeId,
    },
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
            let freeze = client.freeze(&request).await?;
            warn_if_empty(&client, &freeze).await;
            ("set", freeze)
        }
    };
    Ok(match json {
        true => output::json(&freeze),
        false if verb == "lifted" => {
            line(format_args!("{} lifted: {}", name(&freeze), freeze.scope()))
        }
        false => line(format_args!(
            "{} {verb}: {}, {}",
            name(&freeze),
            freeze.scope(),
            freeze.times()
        )),
    }?)
}

/// A mistyped pattern freezes nothing, and looks the same.
async fn warn_if_empty(client: &Client, freeze: &Freeze) {
    let query = WorkspacesQuery {
        workspace: Several(freeze.workspaces.clone()),
        project: Several(freeze.projects.clone()),
        tag: Several(freeze.tags.clone()),
        limit: Some(1),
        ..WorkspacesQuery::default()
    };
    if client
        .workspaces(&query)
        .await
        .is_ok_and(|it| it.workspaces.is_empty() && it.next.is_none())
    {
        progress("warning: it covers no workspace that runbell knows");
    }
}

/// Those that are under way. A caller with a workspace limit may not list them, and finds them on the runs.
pub async fn print_active(client: &Client) -> std::io::Result<()> {
    let is_unlimited =
        |it: &Grant| it.workspaces.is_none() && it.projects.is_none() && it.tags.is_none();
    if !client
        .token()
        .await
        .is_ok_and(|it| it.grants.iter().any(is_unlimited))
    {
        return Ok(());
    }
    let freezes = client
        .freezes()
        .await
        .map(|it| it.freezes)
        .unwrap_or_default();
    freezes.iter().filter(|it| it.active).try_for_each(|it| {
        line(format_args!(
            "Frozen until {}: {}  {}",
            end(it),
            it.scope(),
            it.reason.as_deref().unwrap_or_default()
        ))
    })
}

fn end(freeze: &Freeze) -> String {
    freeze.ends_at.map_or("further notice".to_owned(), time)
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
            end(it),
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

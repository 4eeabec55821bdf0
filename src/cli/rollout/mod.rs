//! `rollout`.

pub mod render;

use std::path::{Path, PathBuf};

use super::{
    client::{Client, Options},
    exit::{Exit, Usage},
    listing::Format,
    output::{self, line, progress, time},
    target::run_id,
    wait::{self, Limit},
};
use crate::{
    api::{Goal, Kind, Resume, Rollout, RolloutId, RolloutRequest, RunId, Span, text::counted},
    app::read_toml,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Apply the file's workspaces, each as soon as those before it have succeeded
    Apply(Start),
    /// Plan them, and apply nothing
    Plan(Start),
    /// Destroy them, in reverse order
    Destroy(Start),
    /// List rollouts, newest first
    List(Format),
    /// Show a rollout's steps
    Show {
        id: RolloutId,
        /// Print the graph as Mermaid
        #[arg(long)]
        mermaid: bool,
    },
    /// Start no more steps, and cancel those in flight
    Cancel {
        id: RolloutId,
        /// Why
        #[arg(long, short = 'm', value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Repeat the steps that have not succeeded
    Resume {
        id: RolloutId,
        /// Take this run, which somebody started in TFE, as its workspace's step; may be repeated
        #[arg(long, value_name = "RUN", value_parser = run_id)]
        adopt: Vec<RunId>,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(clap::Args)]
struct Start {
    /// A TOML file that names the steps
    file: PathBuf,
    /// Confirm each plan without asking, but for steps that say `confirm = "manual"`
    #[arg(long)]
    auto_approve: bool,
    /// What is being applied; a workspace that already has it needs no run
    #[arg(long, value_name = "TEXT", value_parser = super::target::revision)]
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
    /// Check the file and print the waves; start nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the graph as Mermaid
    #[arg(long, requires = "dry_run")]
    mermaid: bool,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
struct Waiting {
    /// Print the rollout's id and exit; the service carries it on
    #[arg(long, conflicts_with_all = ["until", "timeout"])]
    no_wait: bool,
    /// `final`, or `decision` to stop with code 5 when nothing can move without a person
    #[arg(long, default_value_t, value_name = "GOAL")]
    until: Goal,
    /// Stop waiting after this long, and leave the rollout alone [default: never]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

pub async fn run(Args { command, options }: Args) -> anyhow::Result<Exit> {
    let (client, json) = (Client::new(&options)?, options.json);
    match command {
        Command::Apply(args) => return start(&client, Kind::Apply, args, json).await,
        Command::Plan(args) => return start(&client, Kind::Plan, args, json).await,
        Command::Destroy(args) => return start(&client, Kind::Destroy, args, json).await,
        Command::Resume { id, adopt, waiting } => {
            return waiting
                .on(&client, client.resume_rollout(&id, &Resume { adopt }), json)
                .await;
        }
        Command::Show { id, mermaid: true } => render::mermaid(&client.rollout(&id).await?)?,
        Command::Show { id, .. } => show(&client, &id, json).await?,
        Command::Cancel { id, comment } => cancel(&client, &id, comment, json).await?,
        Command::List(_) if json => output::json(&client.rollouts().await?)?,
        Command::List(format) => {
            let row = |it: &Rollout| {
                [
                    it.id.to_string(),
                    it.kind.to_string(),
                    it.state.to_string(),
                    time(it.created_at),
                    it.tally(),
                ]
            };
            let rows = client.rollouts().await?.rollouts.iter().map(row).collect();
            format.print(
                "rollouts",
                ["ROLLOUT", "KIND", "STATE", "CREATED", "STEPS"],
                rows,
                false,
            )?;
        }
    }
    Ok(Exit::Success)
}

pub async fn show(client: &Client, id: &RolloutId, json: bool) -> anyhow::Result<()> {
    let rollout = client.rollout(id).await?;
    Ok(if json {
        output::json(&rollout)
    } else {
        render::table(&rollout)
    }?)
}

pub async fn cancel(
    client: &Client,
    id: &RolloutId,
    comment: Option<String>,
    json: bool,
) -> anyhow::Result<()> {
    let rollout = client.cancel_rollout(id, comment).await?;
    Ok(if json {
        output::json(&rollout)
    } else {
        line(super::act::canceled(id, rollout.is_final))
    }?)
}

async fn start(client: &Client, kind: Kind, args: Start, json: bool) -> anyhow::Result<Exit> {
    let mut request = read(&args.file)?;
    (request.kind, request.dry_run) = (kind, request.dry_run || args.dry_run);
    request.max_parallel = args.max_parallel.or(request.max_parallel);
    request.max_failures = args.max_failures.or(request.max_failures);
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
        _ => render::waves(&rollout),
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
        Usage(format!(
            "{file}: {}: {}",
            error.path(),
            error.inner().message()
        ))
    };
    Ok(serde_path_to_error::deserialize(table).map_err(fault)?)
}

impl Waiting {
    async fn on(
        self,
        client: &Client,
        begin: impl Future<Output = super::client::Result<Rollout>>,
        json: bool,
    ) -> anyhow::Result<Exit> {
        let (until, limit) = (wait::until(self.until)?, Limit::from_now(self.timeout));
        let rollout = begin.await?;
        let id = &rollout.id;
        progress(format_args!(
            "{id} is under way, to {} {}. It goes on without this command; `runbell wait {id}` follows it again.",
            rollout.kind,
            counted(rollout.steps.len(), "workspace")
        ));
        if self.no_wait {
            if json {
                output::json(&rollout)
            } else {
                line(id)
            }?;
            return Ok(Exit::Success);
        }
        wait::rollout::wait(client, rollout, until, limit, json).await
    }
}

//! `rollout`.

pub mod plans;
pub mod render;
mod start;

use self::start::{Start, start};
use super::{
    client::{Client, Options},
    exit::Exit,
    listing::{Format, one_of},
    output::{self, line, progress},
    target::run_id,
    wait::{self, Limit},
};
use crate::api::{
    Goal, Kind, Resume, Rollout, RolloutId, RolloutsQuery, RunId, Several, Span, State,
    WorkspacePattern, text::counted,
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
    /// Plan them, apply nothing, and sum up what would change
    Plan(Start),
    /// Destroy them, in reverse order
    Destroy(Start),
    /// List rollouts, newest first
    List(List),
    /// Show a rollout's steps
    Show {
        /// The rollout's id
        id: RolloutId,
        /// Print the graph as Mermaid
        #[arg(long)]
        mermaid: bool,
    },
    /// Show the plans that wait, with those that make the same changes grouped
    Review {
        /// The rollout's id
        id: RolloutId,
    },
    /// Confirm every run of a group that `review` has shown
    Approve {
        /// The rollout's id
        id: RolloutId,
        /// Their ids [default: at a terminal, show each group and ask]
        #[arg(value_name = "GROUP")]
        groups: Vec<String>,
        /// Why; TFE shows it beside your token's name
        #[arg(long, short = 'm', value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Start no more steps until it is resumed; those in flight go on
    Pause {
        /// The rollout's id
        id: RolloutId,
        /// Why
        #[arg(long, short = 'm', value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Start no more steps, and cancel those in flight
    Cancel {
        /// The rollout's id
        id: RolloutId,
        /// Why
        #[arg(long, short = 'm', value_name = "TEXT")]
        comment: Option<String>,
    },
    /// End a pause or start the next wave; otherwise repeat the steps that have not succeeded
    Resume {
        /// The rollout's id
        id: RolloutId,
        /// Take this run, which somebody started in TFE, as its workspace's step; may be repeated
        #[arg(long, value_name = "RUN", value_parser = run_id)]
        adopt: Vec<RunId>,
        /// Leave this workspace or pattern out; what depends on it goes ahead
        #[arg(long, value_delimiter = ',', value_name = "WORKSPACE")]
        skip: Vec<WorkspacePattern>,
        /// Start this wave, as its approval; it is refused if another is next
        #[arg(long, value_name = "N")]
        wave: Option<u32>,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(clap::Args)]
struct List {
    /// Only those with a step in ORG/NAME, or in a pattern with *
    #[arg(long, short, value_delimiter = ',', value_name = "PATTERN")]
    workspace: Vec<WorkspacePattern>,
    /// Only those in this state
    #[arg(long, value_delimiter = ',', value_parser = one_of::<State>())]
    state: Vec<State>,
    /// How many at most
    #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    format: Format,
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
        Command::Resume {
            id,
            adopt,
            skip,
            wave,
            waiting,
        } => {
            let resume = Resume { adopt, skip, wave };
            return waiting
                .on(&client, client.resume_rollout(&id, &resume), json)
                .await;
        }
        Command::Approve {
            id,
            groups,
            comment,
        } => {
            return plans::approve(&client, &id, &groups, comment, json).await;
        }
        Command::Review { id } => plans::review(&client, &id, json).await?,
        Command::Pause { id, comment } => match client.pause_rollout(&id, comment).await? {
            rollout if json => output::json(&rollout)?,
            _ => line(format_args!(
                "{id} is paused, and the steps in flight go on. `runbell rollout resume {id}` ends the pause."
            ))?,
        },
        Command::Show { id, mermaid: true } => render::mermaid(&client.rollout(&id).await?)?,
        Command::Show { id, .. } => show(&client, &id, json).await?,
        Command::Cancel { id, comment } => cancel(&client, &id, comment, json).await?,
        Command::List(args) => list(&client, args, json).await?,
    }
    Ok(Exit::Success)
}

async fn list(client: &Client, args: List, json: bool) -> anyhow::Result<()> {
    let mut query = RolloutsQuery {
        workspace: Several(args.workspace),
        state: Several(args.state),
        limit: Some(args.limit),
        cursor: None,
    };
    let mut all = client.rollouts(&query).await?;
    while all.next.is_some() && all.rollouts.len() < args.limit as usize {
        (query.cursor, query.limit) = (all.next, Some(args.limit - all.rollouts.len() as u32));
        let page = client.rollouts(&query).await?;
        all.rollouts.extend(page.rollouts);
        all.next = page.next;
    }
    if json {
        return Ok(output::json(&all)?);
    }
    let row = |it: &Rollout| {
        [
            it.id.to_string(),
            it.kind.to_string(),
            it.standing(),
            args.format.time(it.created_at),
            it.tally(),
            it.named_workspaces(),
            args.format.text(it.message.as_deref()),
        ]
    };
    let heading = [
        "ROLLOUT",
        "KIND",
        "STATE",
        "CREATED",
        "STEPS",
        "WORKSPACES",
        "MESSAGE",
    ];
    let rows = all.rollouts.iter().map(row).collect();
    args.format
        .print("rollouts", heading, rows, all.next.is_some())
}

pub async fn show(client: &Client, id: &RolloutId, json: bool) -> anyhow::Result<()> {
    let rollout = client.rollout(id).await?;
    if json {
        return Ok(output::json(&rollout)?);
    }
    render::table(&rollout, |_| true)?;
    Ok(render::conclusion(&rollout)?)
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

//! `runs` and `operations`.

use super::{
    client::{Client, Options},
    listing::{Choice, Format, choosing, one_of},
    output::{self, progress},
    show::standing,
};
use crate::api::{
    AddressPattern, CommitSha, Condition, NamePattern, OperationsQuery, Phase, RunsQuery, Several,
    State,
};

#[derive(clap::Args)]
struct Filter {
    #[command(flatten)]
    choice: Choice,
    /// How many at most
    #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct RunsArgs {
    /// Only those in this phase
    #[arg(long, value_delimiter = ',', value_parser = one_of::<Phase>())]
    phase: Vec<Phase>,
    /// Only those that have not ended
    #[arg(long)]
    unfinished: bool,
    /// Only those whose plan changes this resource, type or module, or a pattern with *
    #[arg(long, value_name = "ADDRESS")]
    resource: Option<AddressPattern>,
    /// Only those that this person or token started
    #[arg(long, value_name = "NAME")]
    author: Option<NamePattern>,
    /// Only those of this commit
    #[arg(long, value_name = "SHA")]
    commit: Option<CommitSha>,
    /// Only those for which this CEL expression over `report` and `workspace` holds
    #[arg(long = "if", value_name = "EXPRESSION")]
    condition: Option<Condition>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
pub struct OperationsArgs {
    /// Only those in this state
    #[arg(long, value_delimiter = ',', value_parser = one_of::<State>())]
    state: Vec<State>,
    #[command(flatten)]
    filter: Filter,
}

pub async fn runs(args: RunsArgs) -> anyhow::Result<()> {
    let RunsArgs {
        phase,
        unfinished,
        resource,
        author,
        commit,
        condition,
        filter,
    } = args;
    let client = Client::new(&filter.options)?;
    let mut query = choosing!(
        filter.choice,
        RunsQuery {
            resource,
            author,
            commit,
            condition,
            phase: Several(phase),
            is_final: unfinished.then_some(false),
            limit: Some(filter.limit),
            cursor: None,
        }
    );
    let mut all = client.runs(&query).await?;
    while all.next.is_some() && all.runs.len() < filter.limit as usize {
        (query.cursor, query.limit) = (all.next, Some(filter.limit - all.runs.len() as u32));
        let page = client.runs(&query).await?;
        all.runs.extend(page.runs);
        all.warning = all.warning.or(page.warning);
        all.next = page.next;
    }

    if filter.options.json {
        return Ok(output::json(&all)?);
    }
    let rows = all.runs.iter().map(|run| {
        let message = filter.format.text(run.written_message());
        [
            run.id.to_string(),
            run.workspace.to_string(),
            standing(run),
            filter.format.time(run.updated_at),
            message,
        ]
    });
    all.warning
        .iter()
        .for_each(|it| progress(format_args!("warning: {it}")));
    if query.resource.is_some()
        || all.warning.is_some()
        || (query.commit.is_some() && all.runs.is_empty())
    {
        progress(
            "This finds only runs whose report has been read; see [reports] and `runbell backfill --reports`.",
        );
    }
    filter.format.print(
        "runs",
        ["RUN", "WORKSPACE", "PHASE", "UPDATED", "MESSAGE"],
        rows.collect(),
        all.next.is_some(),
    )
}

pub async fn operations(OperationsArgs { state, filter }: OperationsArgs) -> anyhow::Result<()> {
    let client = Client::new(&filter.options)?;
    let mut query = choosing!(
        filter.choice,
        OperationsQuery {
            state: Several(state),
            limit: Some(filter.limit),
            cursor: None,
        }
    );
    let mut page = client.operations(&query).await?;
    while page.next.is_some() && page.operations.len() < filter.limit as usize {
        (query.cursor, query.limit) =
            (page.next, Some(filter.limit - page.operations.len() as u32));
        let more = client.operations(&query).await?;
        page.operations.extend(more.operations);
        page.next = more.next;
    }
    if filter.options.json {
        return Ok(output::json(&page)?);
    }
    let rows = page.operations.iter().map(|it| {
        let detail = filter.format.text(it.detail.as_deref());
        [
            it.id.to_string(),
            it.workspace.to_string(),
            it.kind.to_string(),
            it.state.to_string(),
            filter.format.time(it.updated_at),
            detail,
        ]
    });
    let heading = [
        "OPERATION",
        "WORKSPACE",
        "KIND",
        "STATE",
        "UPDATED",
        "DETAIL",
    ];
    filter
        .format
        .print("operations", heading, rows.collect(), page.next.is_some())
}

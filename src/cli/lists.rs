//! `runs` and `operations`.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use super::{
    client::{Client, Options},
    output::{self, headline, progress, table, time},
    show::standing,
};
use crate::api::{
    OperationsQuery, Organization, Phase, RunsQuery, Several, State, WorkspacePattern,
};

#[derive(clap::Args)]
struct Filter {
    /// Only this organization's
    #[arg(long, value_name = "NAME")]
    organization: Option<Organization>,
    /// Only those of ORG/NAME, or of a pattern with *
    #[arg(long, short, value_delimiter = ',', value_name = "PATTERN")]
    workspace: Vec<WorkspacePattern>,
    /// How many at most
    #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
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

pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + FromStr<Err = strum::ParseError> + Into<&'static str> + Copy + Send + Sync,
{
    let names = T::VARIANTS.iter().map(|it| -> &str { (*it).into() });
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

pub async fn runs(args: RunsArgs) -> anyhow::Result<()> {
    let RunsArgs {
        phase,
        unfinished,
        filter,
    } = args;
    let client = Client::new(&filter.options)?;
    let mut query = RunsQuery {
        organization: filter.organization,
        workspace: Several(filter.workspace),
        phase: Several(phase),
        is_final: unfinished.then_some(false),
        limit: Some(filter.limit),
        cursor: None,
    };
    let mut all = client.runs(&query).await?;
    while all.next.is_some() && all.runs.len() < filter.limit as usize {
        (query.cursor, query.limit) = (all.next, Some(filter.limit - all.runs.len() as u32));
        let page = client.runs(&query).await?;
        all.runs.extend(page.runs);
        all.next = page.next;
    }

    if filter.options.json {
        return Ok(output::json(&all)?);
    }
    let rows = all.runs.iter().map(|run| {
        let message = headline(run.message.as_deref().unwrap_or_default());
        [
            run.id.to_string(),
            run.workspace.to_string(),
            standing(run),
            time(run.updated_at),
            message,
        ]
    });
    print(
        "runs",
        ["RUN", "WORKSPACE", "PHASE", "UPDATED", "MESSAGE"],
        rows.collect(),
        all.next.is_some(),
    )
}

pub async fn operations(OperationsArgs { state, filter }: OperationsArgs) -> anyhow::Result<()> {
    let client = Client::new(&filter.options)?;
    let mut query = OperationsQuery {
        organization: filter.organization,
        workspace: Several(filter.workspace),
        state: Several(state),
        limit: Some(filter.limit),
        cursor: None,
    };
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
        let detail = headline(it.detail.as_deref().unwrap_or_default());
        [
            it.id.to_string(),
            it.workspace.to_string(),
            it.kind.to_string(),
            it.state.to_string(),
            time(it.updated_at),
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
    print("operations", heading, rows.collect(), page.next.is_some())
}

pub fn print<const N: usize>(
    what: &str,
    heading: [&str; N],
    rows: Vec<[String; N]>,
    has_more: bool,
) -> anyhow::Result<()> {
    if rows.is_empty() {
        progress(format_args!("No {what}."));
        return Ok(());
    }
    table([heading.map(str::to_owned)].into_iter().chain(rows))?;
    if has_more {
        progress("There are more; raise --limit, or filter, to see them.");
    }
    Ok(())
}

//! `workspaces`, `status` and `stats`.

use super::{
    client::{Client, Options},
    listing::{self, Choice, Format, choosing, one_of},
    output::{self, headline, labelled, line, table, time},
    rollout::render::advice,
    show::standing,
};
use crate::api::{
    Condition, Figures, Grouping, OverviewQuery, RolloutsQuery, Several, Span, State, Stats,
    StatsQuery, WorkspaceState, WorkspacesQuery,
    text::{counted, percentage, seconds},
};

#[derive(clap::Args)]
pub struct WorkspacesArgs {
    /// Only those in this state
    #[arg(long, value_delimiter = ',', value_parser = one_of::<WorkspaceState>())]
    state: Vec<WorkspaceState>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct StatsArgs {
    /// How far back to go
    #[arg(long, default_value = "30d", value_name = "DURATION")]
    since: Span,
    /// Also give the figures of each of these
    #[arg(long, value_parser = one_of::<Grouping>())]
    by: Option<Grouping>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    choice: Choice,
    /// Only the workspaces for which this CEL expression over `workspace` holds
    #[arg(long = "if", value_name = "EXPRESSION")]
    condition: Option<Condition>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    choice: Choice,
    /// How many at most, in each list
    #[arg(long, short = 'n', default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100))]
    limit: u32,
    #[command(flatten)]
    options: Options,
}

pub async fn workspaces(WorkspacesArgs { state, common }: WorkspacesArgs) -> anyhow::Result<()> {
    let client = Client::new(&common.options)?;
    let mut query = choosing!(
        common.choice,
        WorkspacesQuery {
            condition: common.condition,
            state: Several(state),
            limit: Some(1000),
            cursor: None,
        }
    );
    let mut all = client.workspaces(&query).await?;
    while all.next.is_some() {
        query.cursor = all.next;
        let page = client.workspaces(&query).await?;
        all.workspaces.extend(page.workspaces);
        (all.next, all.warning) = (page.next, all.warning.or(page.warning));
    }
    match &all.warning {
        Some(why) if all.workspaces.is_empty() && all.listed_at.is_none() => anyhow::bail!("{why}"),
        Some(why) => output::progress(format_args!("warning: {why}")),
        None => {}
    }
    if common.options.json {
        return Ok(output::json(&all)?);
    }
    let answer = |known: Option<bool>| {
        known
            .map_or("?", |it| if it { "yes" } else { "no" })
            .to_owned()
    };
    let rows = all.workspaces.iter().map(|it| {
        [
            it.workspace.to_string(),
            it.project_name.clone().unwrap_or_default(),
            it.state.to_string(),
            it.last_apply
                .as_ref()
                .map(|run| common.format.time(run.updated_at))
                .unwrap_or_default(),
            answer(Some(it.drift.is_some())),
            answer(it.locked),
            answer(it.connected),
            it.written_tags().join(" "),
        ]
    });
    let heading = [
        "WORKSPACE",
        "PROJECT",
        "STATE",
        "LAST APPLY",
        "DRIFT",
        "LOCKED",
        "CONNECTED",
        "TAGS",
    ];
    common
        .format
        .print("workspaces", heading, rows.collect(), false)
}

pub async fn status(
    StatusArgs {
        choice,
        limit,
        options,
    }: StatusArgs,
) -> anyhow::Result<()> {
    let held = RolloutsQuery {
        workspace: Several(choice.workspace.clone()),
        state: Several(vec![State::Waiting]),
        ..RolloutsQuery::default()
    };
    let query = choosing!(choice, OverviewQuery { limit: Some(limit) });
    let client = Client::new(&options)?;
    let it = client.overview(&query).await?;
    if options.json {
        return Ok(output::json(&it)?);
    }
    super::freeze::print_active(&client).await?;
    let of_runs = [
        ("waiting", &it.waiting),
        ("stuck", &it.stuck),
        ("failed", &it.failed),
        ("at work", &it.at_work),
    ];
    let of_runs = of_runs.map(|(name, runs)| {
        let rows = runs.items.iter().map(|run| {
            let message = headline(run.written_message().unwrap_or_default());
            [
                run.workspace.to_string(),
                output::moment(run.updated_at),
                run.id.to_string(),
                standing(run),
                message,
            ]
        });
        (name, runs.total, Vec::from_iter(rows))
    });
    let drifted = it.drifted.items.iter().map(|it| {
        let resources = Some(it.resources as usize)
            .filter(|it| *it > 0)
            .map(|it| counted(it, "resource"));
        [
            it.workspace.to_string(),
            output::moment(it.found_at),
            resources.unwrap_or_default(),
            String::new(),
            String::new(),
        ]
    });
    let lists = Vec::from_iter(of_runs.into_iter().chain([(
        "drifted",
        it.drifted.total,
        drifted.collect(),
    )]));
    line(
        Vec::from_iter(
            lists
                .iter()
                .map(|(name, total, _)| format!("{total} {name}")),
        )
        .join(", "),
    )?;
    for (name, total, rows) in lists.into_iter().filter(|it| it.1 > 0) {
        let hidden = total.saturating_sub(rows.len());
        line("")?;
        line(name.to_uppercase())?;
        table(rows)?;
        if hidden > 0 {
            line(format_args!("and {hidden} more"))?;
        }
    }
    let held = client.rollouts(&held).await?.rollouts;
    let held = Vec::from_iter(
        held.iter()
            .filter(|it| it.hold.is_some())
            .filter_map(advice),
    );
    if !held.is_empty() {
        line("")?;
        line("ROLLOUTS")?;
        held.iter().try_for_each(line)?;
    }
    Ok(())
}

pub async fn stats(StatsArgs { since, by, common }: StatsArgs) -> anyhow::Result<()> {
    let query = choosing!(
        common.choice,
        StatsQuery {
            condition: common.condition,
            since: Some(since),
            by
        }
    );
    let stats = Client::new(&common.options)?.stats(&query).await?;
    Ok(match (common.options.json, common.format.csv) {
        (true, _) => output::json(&stats),
        (_, true) => stats_as_csv(&stats),
        _ => print_stats(&stats),
    }?)
}

fn print_stats(
    Stats {
        since,
        until,
        total,
        by,
        groups,
        ..
    }: &Stats,
) -> std::io::Result<()> {
    let it = total.outcomes;
    let runs = format!(
        "{}: {} applied, {} unchanged, {} errored, {} stopped",
        it.runs, it.applied, it.unchanged, it.errored, it.stopped
    );
    let fields = [
        ("Period", format!("{} to {}", time(*since), time(*until))),
        ("Runs", runs),
        ("Applies a day", format!("{:.1}", total.applies_per_day)),
        ("Failure rate", percentage(total.failure_rate)),
    ];
    labelled(fields).iter().try_for_each(line)?;
    line("")?;
    let times = total.times().map(|(name, it)| {
        [
            name.to_owned(),
            seconds(it.median),
            seconds(it.p95),
            it.count.to_string(),
        ]
    });
    table(
        [["TIME", "MEDIAN", "P95", "COUNT"].map(str::to_owned)]
            .into_iter()
            .chain(times),
    )?;

    let Some(by) = by.filter(|_| !groups.is_empty()) else {
        return Ok(());
    };
    let heading = [
        by.into(),
        "runs",
        "applies a day",
        "failure rate",
        "queued",
        "planning",
        "waiting",
        "applying",
        "recovering",
    ];
    let rows = groups.iter().map(|group| {
        let it = &group.figures;
        let [queued, planning, waiting, applying, recovering] =
            it.times().map(|(_, it)| match it.count {
                0 => "-".to_owned(),
                _ => format!("{} / {}", seconds(it.median), seconds(it.p95)),
            });
        let name = group.name.as_deref().unwrap_or("(none)").to_owned();
        let (runs, applies) = (
            it.outcomes.runs.to_string(),
            format!("{:.1}", it.applies_per_day),
        );
        [
            name,
            runs,
            applies,
            percentage(it.failure_rate),
            queued,
            planning,
            waiting,
            applying,
            recovering,
        ]
    });
    line("")?;
    table([heading.map(str::to_uppercase)].into_iter().chain(rows))?;
    line("Times are median / p95.")
}

/// A row for each group, or else one for the total. Times are in seconds.
fn stats_as_csv(stats: &Stats) -> std::io::Result<()> {
    let cells = |name: &str, figures: &Figures| {
        let it = figures.outcomes;
        let counts = [
            ("runs", it.runs),
            ("applied", it.applied),
            ("unchanged", it.unchanged),
            ("errored", it.errored),
            ("stopped", it.stopped),
        ];
        let rates = [
            ("applies_per_day", Some(figures.applies_per_day)),
            ("failure_rate", figures.failure_rate),
        ];
        let mut cells = vec![(
            stats.by.map_or("name", Into::into).to_owned(),
            Some(name.to_owned()),
        )];
        cells.extend(counts.map(|(column, it)| (column.to_owned(), Some(it.to_string()))));
        cells
            .extend(rates.map(|(column, it)| (column.to_owned(), it.map(|it| format!("{it:.4}")))));
        for (time, spread) in figures.times() {
            let both = [("median", spread.median), ("p95", spread.p95)];
            cells.extend(
                both.map(|(column, it)| (format!("{time}_{column}"), it.map(|it| it.to_string()))),
            );
        }
        cells
            .into_iter()
            .map(|(column, cell)| (column, cell.unwrap_or_default()))
            .unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let (heading, total) = cells("total", &stats.total);
    let groups = stats
        .groups
        .iter()
        .map(|it| cells(it.name.as_deref().unwrap_or_default(), &it.figures).1);
    listing::csv(
        [heading]
            .into_iter()
            .chain(stats.by.is_none().then_some(total))
            .chain(groups),
    )
}

//! `runs` and `show`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use super::{
    client::{Client, Options},
    output::{self, headline, line, progress, table, time},
};
use crate::api::{Organization, Phase, Run, RunId, RunsQuery, Several, WorkspacePattern};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this organization's
    #[arg(long, value_name = "NAME")]
    organization: Option<Organization>,
    /// Only those of ORG/NAME, or of a pattern with *
    #[arg(long, short, value_delimiter = ',', value_name = "PATTERN")]
    workspace: Vec<WorkspacePattern>,
    /// Only those in this phase
    #[arg(long, value_delimiter = ',', value_parser = phase_parser())]
    phase: Vec<Phase>,
    /// Only those that have not ended
    #[arg(long)]
    unfinished: bool,
    /// How many at most
    #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// A run's id, or its URL in TFE
    #[arg(value_parser = run_id)]
    run: RunId,
    #[command(flatten)]
    options: Options,
}

fn phase_parser() -> impl TypedValueParser<Value = Phase> {
    PossibleValuesParser::new(Phase::VARIANTS.iter().map(<&str>::from)).try_map(|name| name.parse())
}

/// Takes the id from whatever was pasted.
pub fn run_id(text: &str) -> Result<RunId, String> {
    let text = text.trim().split(['?', '#']).next().unwrap_or_default();
    // From the right, as a workspace may itself be called "runs".
    let in_url = text
        .rsplit_once("/runs/")
        .and_then(|(_, rest)| rest.split('/').next());
    let id = in_url.unwrap_or(text).parse();
    id.map_err(|_| "give a run's id (run-…) or its URL in TFE (https://…/runs/run-…)".to_owned())
}

pub async fn list(args: ListArgs) -> anyhow::Result<()> {
    let client = Client::new(&args.options)?;
    let mut query = RunsQuery {
        organization: args.organization,
        workspace: Several(args.workspace),
        phase: Several(args.phase),
        is_final: args.unfinished.then_some(false),
        limit: Some(args.limit),
        cursor: None,
    };
    let mut all = client.runs(&query).await?;
    while all.next.is_some() && all.runs.len() < args.limit as usize {
        query.cursor = all.next;
        query.limit = Some(args.limit - all.runs.len() as u32);
        let page = client.runs(&query).await?;
        all.runs.extend(page.runs);
        all.next = page.next;
    }

    if args.options.json {
        return Ok(output::json(&all)?);
    }
    if all.runs.is_empty() {
        progress("No runs.");
        return Ok(());
    }
    let heading = ["RUN", "WORKSPACE", "PHASE", "UPDATED", "MESSAGE"].map(str::to_owned);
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
    table([heading].into_iter().chain(rows))?;
    if all.next.is_some() {
        progress("There are more; raise --limit to see them.");
    }
    Ok(())
}

pub async fn show(args: ShowArgs) -> anyhow::Result<()> {
    let run = Client::new(&args.options)?.run(&args.run).await?;
    if args.options.json {
        return Ok(output::json(&run)?);
    }
    let by = run
        .created_by
        .as_ref()
        .map(|name| format!(" by {name}"))
        .unwrap_or_default();
    let mut rows = vec![
        ("Run", run.id.to_string()),
        ("Workspace", run.workspace.to_string()),
        ("Phase", standing(&run)),
        ("Created", format!("{}{by}", time(run.created_at))),
    ];
    rows.extend(run.url.clone().map(|url| ("URL", url)));
    let message = run
        .message
        .as_deref()
        .unwrap_or_default()
        .lines()
        .map(str::to_owned);
    rows.extend(
        std::iter::once("Message")
            .chain(std::iter::repeat(""))
            .zip(message),
    );
    table(
        rows.into_iter()
            .map(|(label, value)| [label.to_owned(), value]),
    )?;

    line("")?;
    let heading = ["TIME", "STATUS", "PHASE", "LEARNT FROM", "BY"].map(str::to_owned);
    let steps = run.timeline.into_iter().flatten().map(|step| {
        let (status, phase) = (step.status.to_string(), step.phase.to_string());
        [
            time(step.at),
            status,
            phase,
            step.source.to_string(),
            step.by.unwrap_or_default(),
        ]
    });
    Ok(table([heading].into_iter().chain(steps))?)
}

/// The phase, and whatever else there is to say about where the run stands.
pub fn standing(run: &Run) -> String {
    let phase = run.phase.to_string();
    let notes = [
        (run.status.as_str() != phase, run.status.as_str()),
        (run.is_final && !run.phase.is_final(), "final"),
        (run.stale, "stale"),
        (run.stuck, "stuck"),
    ];
    let notes: Vec<_> = notes
        .iter()
        .filter_map(|(holds, note)| holds.then_some(*note))
        .collect();
    if notes.is_empty() {
        phase
    } else {
        format!("{phase} ({})", notes.join(", "))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_run_is_found_in_whatever_is_pasted() {
        for text in [
            "run-1",
            " run-1\n",
            "https://tfe.example.com/app/acme/web/runs/run-1",
            "https://tfe.example.com/app/acme/workspaces/runs/runs/run-1/?tab=plan#top",
            "tfe.example.com/app/acme/web/runs/run-1/policies",
        ] {
            assert_eq!(super::run_id(text).unwrap().as_str(), "run-1", "{text}");
        }
        assert!(super::run_id("https://tfe.example.com/app/acme/web").is_err());
    }
}

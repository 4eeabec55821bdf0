//! `backfill`. The service does the work, so it goes on if this command is interrupted.

use std::time::Duration;

use anyhow::bail;

use super::{
    client::{Client, Options, patiently},
    meter,
    output::{self, line, progress, time},
};
use crate::api::{Backfill, BackfillRequest, BackfillState, Organization, Span, text::counted};

const INTERVAL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// The organization's name in TFE
    organization: Organization,
    /// How far back to go, at most the retention [default: 30d]
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Also read each run's report, so that it can be searched by resource. That costs calls for each run
    #[arg(long)]
    reports: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(
    Args {
        organization,
        since,
        reports,
        options,
    }: Args,
) -> anyhow::Result<()> {
    let client = Client::new(&options)?;
    let request = BackfillRequest {
        organization: Some(organization.clone()),
        since,
        reports,
    };
    let mut backfill = client.start_backfill(&request).await?;
    progress(format_args!(
        "Importing the runs of {organization} since {}. The service goes on if you leave.",
        time(backfill.since)
    ));

    while backfill.state == BackfillState::Running {
        let (percent, words) = standing(&backfill);
        meter::advance(percent, 100, &format!("{percent:>3}%  {words}"));
        tokio::time::sleep(INTERVAL).await;
        backfill = patiently(|| client.backfill(&organization)).await?;
    }

    let (imported, problem) = (
        counted(backfill.imported as usize, "run"),
        backfill.problem.as_deref(),
    );
    if options.json {
        output::json(&backfill)?;
    }
    if backfill.state == BackfillState::Failed {
        bail!(
            "the import stopped after {imported}: {}\nRun this again to go on from there.",
            problem.unwrap_or_default()
        );
    }
    problem.inspect(|problem| progress(format_args!("warning: {problem}")));
    if !options.json {
        line(format_args!("Imported {imported} of {organization}."))?;
    }
    Ok(())
}

/// TFE does not count an organization's runs, so progress is by time.
fn standing(it: &Backfill) -> (usize, String) {
    let back_to = |time| it.started_at.duration_since(time).as_secs_f64();
    let problem = it
        .problem
        .as_ref()
        .map(|problem| format!("; trying again: {problem}"));
    let runs = counted(it.imported as usize, "run");
    (
        (back_to(it.reached) / back_to(it.since) * 100.0).min(100.0) as usize,
        format!(
            "{runs}, back to {}{}",
            time(it.reached),
            problem.unwrap_or_default()
        ),
    )
}

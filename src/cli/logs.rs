//! `logs`.

use std::time::Duration;

use serde::Serialize;
use strum::VariantArray;

use super::{
    client::{self, Client, Options, patiently},
    listing::one_of,
    meter,
    output::{self, progress},
    target::{RunRef, run_ref},
    wait::ONE_REQUEST,
};
use crate::api::{LogKind, LogPart, Phase, Run, RunId, Span, WaitQuery};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// A run's id or its URL in TFE, or a workspace for its current run
    #[arg(value_parser = run_ref)]
    run: RunRef,
    /// Go on printing until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Only this log [default: all three]
    #[arg(long, value_delimiter = ',', value_name = "LOG", value_parser = one_of::<LogKind>())]
    only: Vec<LogKind>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Printed<'a> {
        log: LogKind,
        text: &'a str,
    }
    let client = Client::new(&args.options)?;
    let run = args.run.id(&client).await?;
    meter::note(&format!("waiting for more of the logs of {run}"));
    let mut is_first_request = true;
    for &log in LogKind::VARIANTS
        .iter()
        .filter(|it| args.only.is_empty() || args.only.contains(it))
    {
        let (mut offset, mut has_heading) = (0, false);
        loop {
            let ask = async || client.log(&run, log, offset).await;
            let is_patient = args.follow && !std::mem::take(&mut is_first_request);
            let LogPart { text, next, done } = if is_patient {
                patiently(ask).await
            } else {
                ask().await
            }?;
            if !text.is_empty() && args.options.json {
                output::json(&Printed { log, text: &text })?;
            } else if !text.is_empty() {
                if !std::mem::replace(&mut has_heading, true) {
                    progress(format_args!("── {log} ──"));
                }
                output::lines(&text)?;
            }
            match (done, next > offset) {
                (false, true) => offset = next,
                (false, false) if args.follow => until_worth_a_look(&client, &run, log).await?,
                _ => break,
            }
        }
    }
    Ok(())
}

/// A run that is queued or waits for a person writes no log, and asking would cost calls to TFE.
async fn until_worth_a_look(client: &Client, id: &RunId, log: LogKind) -> client::Result<()> {
    let is_idle =
        |run: &Run| (log == LogKind::Apply && run.needs_person) || run.phase == Phase::Queued;
    let mut query = WaitQuery {
        timeout: Some(Span(BETWEEN_LOOKS)),
        ..WaitQuery::default()
    };
    loop {
        let run = patiently(|| client.wait(id, &query)).await?.run;
        if !is_idle(&run) {
            return Ok(());
        }
        (query.timeout, query.after_version) = (Some(Span(ONE_REQUEST)), Some(run.version));
    }
}

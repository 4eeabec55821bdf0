//! `wait`.

use std::time::Duration;

use super::{
    client::{self, Client, Options, patiently},
    exit::Exit,
    output::{self, progress, time},
    runs::{run_id, standing},
};
use crate::api::{Goal, RunId, Span, WaitQuery, Waited};

/// Short enough for a proxy that cuts a connection after a minute of silence.
const ONE_REQUEST: Duration = Duration::from_secs(30);
/// A service without an API token learns of a new run only from its first webhook.
const FIRST_REQUEST: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, or its URL in TFE
    #[arg(value_parser = run_id)]
    run: RunId,
    /// `final`, `decision` (stop with code 5 when a person is needed), or a phase
    #[arg(long, default_value_t, value_name = "GOAL")]
    until: Goal,
    /// Give up after this long, such as 90s or 2h, and leave the run alone [default: never]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let client = Client::new(&args.options)?;
    let limit = args.timeout.map_or(Duration::MAX, |span| span.0);
    let began = tokio::time::Instant::now();

    // Only this request gives up when the service is away, since then the address may be wrong.
    let mut last = ask(&client, &args, 0, FIRST_REQUEST.min(limit)).await?;
    let left = limit.saturating_sub(began.elapsed());
    let finished = tokio::time::timeout(left, follow(&client, &args, &mut last)).await;

    let exit = match (finished, args.until) {
        (Err(_), _) => {
            progress(format_args!(
                "Timed out. The run goes on; resume with `runbell wait {}`.",
                args.run
            ));
            Exit::TimedOut
        }
        (Ok(Err(error)), _) => return Err(error.into()),
        (Ok(Ok(())), Goal::Phase(_)) if last.reached => Exit::Success,
        (Ok(Ok(())), _) => Exit::for_run(&last.run),
    };
    // The exit code is the result, whether or not anybody reads this.
    let _ = match args.options.json {
        true => output::json(&last),
        false => output::line(format_args!("{} {}", last.run.id, standing(&last.run))),
    };
    Ok(exit)
}

async fn follow(client: &Client, args: &Args, last: &mut Waited) -> client::Result<()> {
    let mut shown = String::new();
    loop {
        let (run, now) = (&last.run, standing(&last.run));
        if now != shown {
            progress(format_args!(
                "{}  {}  {now}",
                time(run.updated_at),
                run.workspace
            ));
            shown = now;
        }
        if last.reached || run.is_final {
            return Ok(());
        }
        let seen = run.version;
        *last = patiently(async || ask(client, args, seen, ONE_REQUEST).await).await?;
    }
}

async fn ask(client: &Client, args: &Args, seen: u32, timeout: Duration) -> client::Result<Waited> {
    let query = WaitQuery {
        until: Some(args.until),
        timeout: Some(Span(timeout)),
        after_version: Some(seen),
    };
    client.wait(&args.run, &query).await
}

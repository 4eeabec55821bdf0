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
/// For a run of which the service knows nothing yet.
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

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

    // Even the shortest limit leaves time to learn that the run has already ended.
    let first = tokio::time::timeout(limit.max(BETWEEN_LOOKS), first_sight(&client, &args));
    let Some(mut last) = first.await.ok().transpose()? else {
        return Ok(timed_out(&args.run));
    };
    let left = limit.saturating_sub(began.elapsed());
    let finished = tokio::time::timeout(left, follow(&client, &args, &mut last)).await;

    let exit = match (finished, args.until) {
        (Err(_), _) => timed_out(&args.run),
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

pub fn timed_out(id: &impl std::fmt::Display) -> Exit {
    progress(format_args!(
        "Timed out. The run goes on; resume with `runbell wait {id}`."
    ));
    Exit::TimedOut
}

/// Only this gives up when the service is away, since then the address may be wrong.
async fn first_sight(client: &Client, args: &Args) -> client::Result<Waited> {
    let mut answer = ask(client, args, 0, Duration::ZERO).await;
    if let Some(error) = answer.as_ref().err().filter(|error| error.is_early()) {
        progress(format_args!("{error}; waiting"));
        while answer
            .as_ref()
            .is_err_and(|it| it.is_early() || it.is_passing())
        {
            let ask = ask(client, args, 0, BETWEEN_LOOKS);
            (answer, _) = tokio::join!(ask, tokio::time::sleep(BETWEEN_LOOKS));
        }
    }
    answer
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

//! Waiting for one run.

use std::time::Duration;

use super::{FIRST_LOOK, Limit, Narrator, ONE_REQUEST, timed_out};
use crate::{
    api::{Goal, RunId, Span, WaitQuery, Waited},
    cli::{
        client::{self, Client, patiently},
        exit::Exit,
        output::{self, progress},
        show::standing,
    },
};

pub async fn wait(
    client: &Client,
    id: &RunId,
    goal: Goal,
    limit: Limit,
    json: bool,
) -> anyhow::Result<Exit> {
    let Some(mut last) = limit
        .for_a_first_look()
        .bound(first_sight(client, id, goal))
        .await
        .transpose()?
    else {
        return Ok(timed_out(id, goal));
    };
    let exit = match limit
        .bound(follow(client, goal, &mut last))
        .await
        .transpose()?
    {
        Some(()) => outcome(goal, &last),
        None => timed_out(id, goal),
    };
    // The exit code is the result, whether or not anybody reads this.
    let _ = match json {
        true => output::json(&last),
        false => output::line(format_args!("{id} {}", standing(&last.run))),
    };
    Ok(exit)
}

pub fn outcome(goal: Goal, Waited { reached, run }: &Waited) -> Exit {
    match goal {
        Goal::Phase(_) if *reached => return Exit::Success,
        _ if run.lost => progress(format_args!(
            "TFE no longer knows {}; its workspace may have been deleted.",
            run.id
        )),
        Goal::Phase(phase) => progress(format_args!("{} ended without reaching {phase}.", run.id)),
        _ => {}
    }
    Exit::for_run(run)
}

/// Only this gives up when the service is away, since then the address may be wrong.
async fn first_sight(client: &Client, id: &RunId, goal: Goal) -> client::Result<Waited> {
    let mut answer = ask(client, id, goal, 0, Duration::ZERO).await;
    if let Some(error) = answer.as_ref().err().filter(|error| error.is_early()) {
        progress(format_args!("{error}; waiting"));
        while answer
            .as_ref()
            .is_err_and(|it| it.is_early() || it.is_transient())
        {
            (answer, _) = tokio::join!(
                ask(client, id, goal, 0, FIRST_LOOK),
                tokio::time::sleep(FIRST_LOOK)
            );
        }
    }
    answer
}

/// Keeps `last` up to date, for a caller that may give up.
pub async fn follow(client: &Client, goal: Goal, last: &mut Waited) -> client::Result<()> {
    let mut narrator = Narrator::default();
    loop {
        narrator.tell(&last.run);
        if last.reached || last.run.is_final || last.run.lost {
            return Ok(());
        }
        let (id, seen) = (&last.run.id, last.run.version);
        *last = patiently(|| ask(client, id, goal, seen, ONE_REQUEST)).await?;
    }
}

pub async fn ask(
    client: &Client,
    id: &RunId,
    goal: Goal,
    seen: u32,
    timeout: Duration,
) -> client::Result<Waited> {
    let query = WaitQuery {
        until: Some(goal),
        timeout: Some(Span(timeout)),
        after_version: Some(seen),
    };
    client.wait(id, &query).await
}

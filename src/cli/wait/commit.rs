//! Waiting for every run of a commit.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::{Limit, run, timed_out};
use crate::{
    api::{CommitQuery, CommitRuns, CommitSha, Goal, Organization, Run, Waited},
    cli::{
        client::{Client, patiently},
        exit::Exit,
        output::{self, progress},
        show::standing,
    },
};

/// TFE hears of a push after CI does. A commit that touches no workspace never gets a run.
const TIME_TO_APPEAR: Duration = Duration::from_mins(1);
/// Each search spends the scarce budget of run lists.
const BETWEEN_SEARCHES: Duration = Duration::from_secs(5);

pub async fn wait(
    client: &Client,
    sha: &CommitSha,
    organization: Option<Organization>,
    goal: Goal,
    limit: Limit,
    json: bool,
) -> anyhow::Result<Exit> {
    let (query, mut waits) = (CommitQuery { organization }, Vec::new());
    let finished = limit
        .for_a_first_look()
        .bound(follow(client, sha, &query, goal, &mut waits));
    let exit = match finished.await.transpose()? {
        Some(()) => Exit::worst(waits.iter().map(|waited| run::outcome(goal, waited))),
        None => timed_out(format_args!("--commit {sha}"), goal),
    };
    let runs: Vec<_> = waits.into_iter().map(|waited| waited.run).collect();
    let row = |run: &Run| [run.id.to_string(), run.workspace.to_string(), standing(run)];
    let _ = if json {
        output::json(&CommitRuns { runs })
    } else {
        output::table(runs.iter().map(row))
    };
    Ok(exit)
}

/// Searches again once the known runs have ended, in case others began meanwhile.
async fn follow(
    client: &Client,
    sha: &CommitSha,
    query: &CommitQuery,
    goal: Goal,
    waits: &mut Vec<Waited>,
) -> anyhow::Result<()> {
    let began = Instant::now();
    let mut found = client.runs_of_commit(sha, query).await?.runs;
    if found.is_empty() {
        progress(format_args!("No run of {sha} yet; waiting."));
    }
    loop {
        found.retain(|run| waits.iter().all(|known| known.run.id != run.id));
        if found.is_empty() && !waits.is_empty() {
            return Ok(());
        }
        if found.is_empty() {
            anyhow::ensure!(
                began.elapsed() < TIME_TO_APPEAR,
                "no run of {sha} has appeared in a minute"
            );
            sleep(BETWEEN_SEARCHES).await;
        }
        let known = waits.len();
        let is_all_over = !found.is_empty() && found.iter().all(|run| run.is_final || run.lost);
        for new in &found {
            waits.push(patiently(|| run::ask(client, &new.id, goal, 0, Duration::ZERO)).await?);
        }
        try_join_all(
            waits
                .iter_mut()
                .skip(known)
                .map(|last| run::follow(client, goal, last)),
        )
        .await?;
        if is_all_over {
            return Ok(());
        }
        found = patiently(|| client.runs_of_commit(sha, query)).await?.runs;
    }
}

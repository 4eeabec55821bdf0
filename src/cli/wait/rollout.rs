//! Following a rollout, step by step.

use std::{collections::HashMap, time::Duration};

use super::{Limit, ONE_REQUEST, timed_out};
use crate::{
    api::{OperationWaitQuery, Rollout, Span, State, StepState, Until, Workspace},
    cli::{
        client::{self, Client, patiently},
        exit::Exit,
        output::{self, progress, time},
        rollout::render,
    },
};

/// Each answer has every step, so a large rollout is not asked for at each of its moves.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub async fn wait(
    client: &Client,
    mut rollout: Rollout,
    until: Until,
    limit: Limit,
    json: bool,
) -> anyhow::Result<Exit> {
    let exit = match limit
        .bound(follow(client, &mut rollout, until))
        .await
        .transpose()?
    {
        Some(()) => outcome(&rollout),
        None => timed_out(&rollout.id, until),
    };
    // The exit code is the result, whether or not anybody reads this.
    let _ = if json {
        output::json(&rollout)
    } else {
        render::table(&rollout)
    };
    if matches!(rollout.state, State::Failed | State::Canceled) {
        progress(format_args!(
            "`runbell rollout resume {}` repeats what has not succeeded.",
            rollout.id
        ));
    }
    Ok(exit)
}

fn outcome(rollout: &Rollout) -> Exit {
    let failed = rollout
        .steps
        .iter()
        .filter(|step| step.state == StepState::Failed);
    match rollout.state {
        State::Succeeded => Exit::Success,
        State::Canceled => Exit::Stopped,
        State::Failed => Exit::worst(failed.map(|step| {
            step.reason
                .map_or(Exit::Failure, |it| Exit::for_reason(Some(it)))
        })),
        _ => Exit::NeedsPerson,
    }
}

async fn follow(client: &Client, rollout: &mut Rollout, until: Until) -> client::Result<()> {
    let mut told = HashMap::<Workspace, String>::new();
    loop {
        let done = rollout
            .steps
            .iter()
            .filter(|it| it.state != StepState::Pending && !it.state.is_in_flight())
            .count();
        for step in rollout
            .steps
            .iter()
            .filter(|step| step.state != StepState::Pending)
        {
            let standing = render::standing(step);
            if told
                .insert(step.workspace.clone(), standing.clone())
                .as_ref()
                != Some(&standing)
            {
                let (at, all) = (time(rollout.updated_at), rollout.steps.len());
                progress(format_args!(
                    "{at}  [{done}/{all}]  {}  {standing}",
                    step.workspace
                ));
            }
        }
        if until.is_reached_in(rollout.state) {
            return Ok(());
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let query = OperationWaitQuery {
            until,
            timeout: Some(Span(ONE_REQUEST)),
            after_version: Some(rollout.version),
        };
        *rollout = patiently(async || client.wait_for_rollout(&rollout.id, &query).await)
            .await?
            .rollout;
    }
}

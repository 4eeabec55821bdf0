//! Following a rollout, step by step.

use std::collections::HashMap;

use super::{Limit, timed_out};
use crate::{
    api::{Rollout, State, StepState, Until, Workspace},
    cli::{
        client::{self, Client},
        exit::Exit,
        output::{self, progress, time},
        rollout::render,
    },
};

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
        *rollout = client.next_move(rollout, until).await?;
    }
}

//! Following a rollout, step by step.

use std::{collections::HashMap, io};

use super::{Limit, timed_out};
use crate::{
    api::{Kind, Rollout, State, StepState, Until, Workspace},
    cli::{
        client::{self, Client},
        exit::Exit,
        meter,
        output::{self, progress, time},
        rollout::{plans, render},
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
    if json {
        let _ = output::json(&rollout);
        render::advice(&rollout).inspect(|it| progress(it));
        return Ok(exit);
    }
    let _ = render::table(&rollout, |step| {
        render::is_worth_a_line(&rollout, step, &io::stdout())
    });
    if rollout.kind == Kind::Plan && rollout.is_final {
        match limit
            .for_a_first_look()
            .bound(plans::read(client, &rollout.id))
            .await
        {
            Some(Ok(plans)) => _ = output::line("").and_then(|()| plans::print(&plans, false)),
            Some(Err(error)) => progress(format_args!("warning: cannot sum up the plans: {error}")),
            None => progress(format_args!(
                "`runbell rollout review {}` sums up the plans.",
                rollout.id
            )),
        }
    }
    let _ = render::conclusion(&rollout);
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
    let (mut told, mut advised) = (HashMap::<Workspace, String>::new(), None);
    loop {
        let done = rollout
            .steps
            .iter()
            .filter(|it| it.state != StepState::Pending && !it.state.is_in_flight())
            .count();
        meter::advance(done, rollout.steps.len(), &rollout.tally());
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
                && render::is_worth_a_line(rollout, step, &io::stderr())
            {
                let (at, all) = (time(rollout.updated_at), rollout.steps.len());
                progress(format_args!(
                    "{at}  [{done}/{all}]  {}  {standing}",
                    step.workspace
                ));
            }
        }
        if rollout.has_reached(until) {
            return Ok(());
        }
        let advice = render::advice(rollout);
        if advice != advised {
            advised = advice.inspect(|it| progress(it));
        }
        *rollout = client.next_move(rollout, until).await?;
    }
}

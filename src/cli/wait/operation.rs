//! Following an operation to its end, asking the person at the terminal when it needs one.

use super::{Limit, Narrator, github, prompt::Prompt, timed_out};
use crate::{
    api::{Kind, Operation, OperationWaitQuery, Phase, Reason, Run, State, Until},
    cli::{
        client::{self, Client, patiently},
        exit::Exit,
        meter,
        output::{self, progress, time},
        show,
    },
};

#[derive(Clone, Copy)]
pub struct How {
    pub until: Until,
    pub limit: Limit,
    pub json: bool,
    pub may_prompt: bool,
}

pub async fn wait(client: &Client, mut operation: Operation, how: How) -> anyhow::Result<Exit> {
    let is_at_terminal = how.may_prompt && output::can_ask();
    let mut follower = Follower {
        client,
        narrator: Narrator::default(),
        detail: None,
        prompt: is_at_terminal.then(Prompt::default),
        asked_at: None,
    };
    let exit = match how
        .limit
        .bound(follower.follow(&mut operation, how.until))
        .await
        .transpose()?
    {
        Some(()) => Exit::for_reason(operation.reason),
        None => timed_out(&operation.id, how.until),
    };

    operation
        .blocked_by
        .iter()
        .for_each(|run| progress(super::blocked_by(run)));
    let has_shown_plan = follower.asked_at.is_some();
    let is_worth_explaining = operation.reason == Some(Reason::RunErrored)
        || (exit == Exit::Success
            && (operation.kind == Kind::Plan || (is_at_terminal && !has_shown_plan)));
    if let Some(run) = operation.run.as_ref().filter(|_| is_worth_explaining) {
        show::tell_findings(client, &run.id).await;
    }
    report(&operation, how.json)?;
    Ok(exit)
}

/// The result, on standard output and for GitHub Actions.
pub fn report(operation: &Operation, json: bool) -> anyhow::Result<()> {
    for warning in &operation.warnings {
        progress(format_args!("warning: {warning}"));
    }
    // The exit code is the result, whether or not anybody reads this.
    let _ = match json {
        true => output::json(operation),
        false => output::line(format_args!("{} {}", operation.id, show::state(operation)))
            .and_then(|()| output::lines(&show::outputs(operation))),
    };
    github::write_outputs(operation)
}

struct Follower<'a> {
    client: &'a Client,
    narrator: Narrator,
    detail: Option<String>,
    prompt: Option<Prompt>,
    /// Where the run stood when its plan was last shown.
    asked_at: Option<String>,
}

impl Follower<'_> {
    async fn follow(&mut self, operation: &mut Operation, until: Until) -> client::Result<()> {
        loop {
            self.tell(operation);
            let (client, question) = (self.client, question(operation));
            let is_reached = operation.has_reached(until);
            // The decision will be made elsewhere, perhaps from this output alone.
            if let Some(run) = operation
                .run
                .as_ref()
                .filter(|_| self.prompt.is_none() || is_reached)
                && question.is_some()
                && question != self.asked_at
            {
                self.asked_at.clone_from(&question);
                show::tell_findings(client, &run.id).await;
            }
            if is_reached {
                return Ok(());
            }
            if let (Some(prompt), Some(run)) = (&mut self.prompt, operation.run.clone())
                && question.is_some()
                && question != self.asked_at
            {
                self.asked_at.clone_from(&question);
                let moved_on = async {
                    while self::question(operation) == question {
                        *operation = next(client, operation, until).await?;
                    }
                    Ok(())
                };
                prompt.decide(client, &run, moved_on).await?;
            } else {
                *operation = next(client, operation, until).await?;
            }
        }
    }

    fn tell(&mut self, operation: &Operation) {
        if let Some(run) = &operation.run {
            self.narrator.tell(run);
        }
        if operation.is_final || operation.detail == self.detail {
            return;
        }
        self.detail.clone_from(&operation.detail);
        if let Some(detail) = &operation.detail {
            let run = (operation.run.as_ref()).filter(|run| {
                operation.state == State::Waiting && self.prompt.is_none() && run.freeze.is_none()
            });
            let hint = run
                .map(|run| format!(": `{}`", command_for(run)))
                .unwrap_or_default();
            meter::note(&format!("{}  {detail}", operation.workspace));
            progress(format_args!(
                "{}  {}  {detail}{hint}",
                time(operation.updated_at),
                operation.workspace
            ));
        }
    }
}

/// Tells one decision that is due from another.
fn question(operation: &Operation) -> Option<String> {
    let run = operation.run.as_ref().filter(|run| {
        operation.state == State::Waiting && run.needs_person && run.freeze.is_none()
    })?;
    Some(format!("{} {} {}", run.id, run.status, run.decisions.len()))
}

fn command_for(run: &Run) -> String {
    match run.phase {
        Phase::NeedsOverride => format!("runbell override {} --reason …", run.id),
        _ => format!("runbell confirm {}", run.id),
    }
}

async fn next(client: &Client, operation: &Operation, until: Until) -> client::Result<Operation> {
    let query = OperationWaitQuery {
        until,
        ..OperationWaitQuery::after(operation.version)
    };
    let waited = patiently(|| client.wait_for_operation(&operation.id, &query));
    Ok(waited.await?.operation)
}

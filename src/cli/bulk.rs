//! One action on many runs. Each is a request of its own, so each passes the gate and its policies.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    act::outcome,
    client::{Client, Options},
    exit::Exit,
    listing::{Choice, choosing},
    meter,
    output::{self, headline, line, moment, progress},
    show::standing,
};
use crate::api::{
    Action, Decision, Phase, PlannedRun, Remark, Run, RunId, RunsQuery, Several, Span, Workspace,
    text::counted,
};

const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Stale {
    /// Instead of one run: list those that have waited for a person this long, such as 7d, and ask
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Span>,
    #[command(flatten)]
    choice: Choice,
    /// With --older-than, discard them without asking
    #[arg(long)]
    yes: bool,
}

/// A line of `--json`.
#[derive(Serialize)]
struct Outcome<'a> {
    run: &'a RunId,
    workspace: &'a Workspace,
    decision: Option<&'a Decision>,
    error: Option<String>,
}

impl Stale {
    pub async fn discard(self, comment: Option<String>, options: &Options) -> anyhow::Result<Exit> {
        let (client, yes, json) = (Client::new(options)?, self.yes, options.json);
        let runs = self.find(&client).await?;
        if runs.is_empty() {
            progress("No such run has waited that long.");
            return Ok(Exit::Success);
        }
        let row = |run: &Run| {
            let message = headline(run.written_message().unwrap_or_default());
            [
                run.id.to_string(),
                run.workspace.to_string(),
                standing(run),
                moment(run.updated_at),
                message,
            ]
        };
        let heading = ["RUN", "WORKSPACE", "PHASE", "SINCE", "MESSAGE"].map(str::to_owned);
        match (json, yes) {
            (true, true) => {}
            (true, false) => runs.iter().try_for_each(output::json)?,
            (false, _) => output::table([heading].into_iter().chain(runs.iter().map(row)))?,
        }
        let count = counted(runs.len(), "run");
        if !yes && output::can_ask() {
            let is_agreed = output::is_agreed(format!("This discards {count}.")).await?;
            anyhow::ensure!(is_agreed, "nothing was done");
        } else if !yes {
            progress(format_args!(
                "Nothing was discarded. To discard {count}, repeat this with --yes."
            ));
            return Ok(Exit::Success);
        }
        let runs = Vec::from_iter(runs.into_iter().map(|it| PlannedRun {
            run: it.id,
            workspace: it.workspace,
        }));
        Ok(act(&client, &runs, Action::Discard, comment, json).await)
    }

    async fn find(self, client: &Client) -> anyhow::Result<Vec<Run>> {
        let mut query = choosing!(
            self.choice,
            RunsQuery {
                phase: Several(vec![Phase::NeedsConfirmation, Phase::NeedsOverride]),
                is_final: Some(false),
                limit: Some(1000),
                cursor: None,
                condition: None,
                resource: None,
                author: None,
                commit: None,
            }
        );
        let (now, age) = (
            Timestamp::now(),
            self.older_than.map(|it| it.0).unwrap_or_default(),
        );
        let is_stale = |run: &Run| {
            run.needs_person
                && now.duration_since(run.updated_at).as_secs_f64() >= age.as_secs_f64()
        };
        let mut runs = Vec::new();
        loop {
            let page = client.runs(&query).await?;
            runs.extend(page.runs.into_iter().filter(is_stale));
            query.cursor = page.next;
            if query.cursor.is_none() {
                return Ok(runs);
            }
        }
    }
}

/// A refusal stops none of the others.
pub async fn act(
    client: &Client,
    runs: &[PlannedRun],
    action: Action,
    comment: Option<String>,
    json: bool,
) -> Exit {
    let remark = &Remark::from(comment);
    let answers =
        stream::iter(runs).map(async |it| (it, client.act(&it.run, action, remark).await));
    let (mut answers, mut refused) = (answers.buffered(AT_ONCE).enumerate(), 0);
    while let Some((index, (PlannedRun { run, workspace }, answer))) = answers.next().await {
        meter::count_workspaces(index + 1, runs.len());
        refused += usize::from(answer.is_err());
        // A reader that has gone must not stop the work half way.
        let _ = match (&answer, json) {
            (_, true) => output::json(&Outcome {
                run,
                workspace,
                decision: answer.as_ref().ok(),
                error: answer.as_ref().err().map(ToString::to_string),
            }),
            (Ok(decision), _) => line(format_args!("{workspace}  {}", outcome(run, decision))),
            (Err(error), _) => line(format_args!("{workspace}  {run} refused: {error}")),
        };
    }
    if refused == 0 {
        return Exit::Success;
    }
    progress(format_args!(
        "{refused} of {} refused.",
        counted(runs.len(), "request")
    ));
    Exit::Failure
}

//! `wait`.

mod commit;
pub mod github;
pub mod operation;
mod prompt;
pub mod rollout;
mod run;

use std::time::Duration;

use tokio::time::Instant;

use super::{
    client::{Client, Options},
    exit::{Exit, Usage},
    meter,
    output::{progress, time},
    show::standing,
    target::{Target, target},
};
use crate::api::{CommitSha, Goal, Organization, Run, RunId, Span, Until};

/// Short enough for a proxy that cuts a connection after a minute of silence.
pub const ONE_REQUEST: Duration = Duration::from_secs(30);
/// Even the shortest limit leaves this long to learn that it is all over already.
const FIRST_LOOK: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// A run's id or its URL in TFE, a workspace for its current run, or the id of an operation or a rollout
    #[arg(value_parser = target, value_name = "ID", required_unless_present = "commit")]
    target: Option<Target>,
    /// Wait for every run of this commit
    #[arg(long, value_name = "SHA", conflicts_with = "target")]
    commit: Option<CommitSha>,
    /// Where to look for the commit's runs [default: every organization]
    #[arg(long, value_name = "NAME", requires = "commit")]
    organization: Option<Organization>,
    /// `final`, `decision` (stop with code 5 when a person is needed), or a run's phase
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
    let (limit, json) = (Limit::from_now(args.timeout), args.options.json);
    match (args.target, args.commit) {
        (Some(Target::Run(run)), _) => {
            let id = run.id(&client).await?;
            run::wait(&client, &id, args.until, limit, json).await
        }
        (Some(Target::Operation(id)), _) => {
            let how = operation::How {
                until: until(args.until)?,
                limit,
                json,
                may_prompt: false,
            };
            operation::wait(&client, client.operation(&id).await?, how).await
        }
        (Some(Target::Rollout(id)), _) => {
            rollout::wait(
                &client,
                client.rollout(&id).await?,
                until(args.until)?,
                limit,
                json,
            )
            .await
        }
        (None, Some(sha)) => {
            commit::wait(&client, &sha, args.organization, args.until, limit, json).await
        }
        (None, None) => Err(Usage("name a run, an operation or a --commit".to_owned()).into()),
    }
}

pub fn until(goal: Goal) -> Result<Until, Usage> {
    match goal {
        Goal::Final => Ok(Until::Final),
        Goal::Decision => Ok(Until::Decision),
        Goal::Phase(_) => Err(Usage(
            "--until: an operation takes `final` or `decision`".to_owned(),
        )),
    }
}

/// The `--timeout`.
#[derive(Clone, Copy)]
pub struct Limit(Option<Instant>);

impl Limit {
    pub fn from_now(timeout: Option<Span>) -> Self {
        Self(timeout.map(|span| Instant::now() + span.0))
    }

    /// `None` if the time ran out.
    pub async fn bound<T>(self, work: impl Future<Output = T>) -> Option<T> {
        match self.0 {
            Some(end) => tokio::time::timeout_at(end, work).await.ok(),
            None => Some(work.await),
        }
    }

    pub fn for_a_first_look(self) -> Self {
        Self(self.0.map(|end| end.max(Instant::now() + FIRST_LOOK)))
    }
}

pub fn blocked_by(run: &RunId) -> String {
    format!("Nothing moves until somebody decides on {run}; see `runbell show {run}`.")
}

fn timed_out(what: impl std::fmt::Display, goal: impl ToString) -> Exit {
    let goal = Some(goal.to_string()).filter(|goal| goal != "final");
    let flag = goal
        .map(|goal| format!(" --until {goal}"))
        .unwrap_or_default();
    progress(format_args!(
        "Timed out, and stopped nothing; resume with `runbell wait {what}{flag}`."
    ));
    Exit::TimedOut
}

/// Tells of each move of a run, and of each decision, once.
#[derive(Default)]
struct Narrator {
    told: Vec<String>,
    standing: String,
}

impl Narrator {
    fn tell(&mut self, run: &Run) {
        for decision in &run.decisions {
            let key = format!("{} {:?} {}", run.id, decision.action, decision.status);
            if !self.told.contains(&key) {
                progress(format_args!(
                    "{}  {}  {} was {decision}",
                    time(decision.at),
                    run.workspace,
                    run.id
                ));
                self.told.push(key);
            }
        }
        let now = format!("{}  {}  {}", run.workspace, run.id, standing(run));
        let is_between = run.phase.waits_for_a_person() && !run.needs_person;
        if now != self.standing && !is_between {
            progress(format_args!("{}  {now}", time(run.updated_at)));
            meter::note(&now);
            self.standing = now;
        }
    }
}

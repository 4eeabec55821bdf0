//! `confirm`, `withdraw`, `discard`, `cancel` and `override`.

use std::io::{self, IsTerminal};

use super::{
    bulk,
    client::{Client, Options},
    exit::{Exit, Usage},
    output::{self, line},
    show,
    target::{RunRef, Target, run_ref, target},
};
use crate::api::{Action, Decision, Remark, RunId, Withdrawal, text::listed};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id or its URL in TFE, or a workspace for its current run
    #[arg(value_parser = run_ref)]
    run: RunRef,
    /// Why; TFE shows it beside your token's name
    #[arg(long, short = 'm', value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct ConfirmArgs {
    #[command(flatten)]
    args: Args,
    /// Confirm in spite of every policy and freeze. Everybody is told
    #[arg(long, requires = "comment")]
    break_glass: bool,
}

#[derive(clap::Args)]
pub struct DiscardArgs {
    /// A run's id or its URL in TFE, or a workspace for its current run
    #[arg(value_parser = run_ref, required_unless_present = "older_than")]
    #[arg(conflicts_with_all = ["older_than", "yes", "organization", "workspace", "project", "tag"])]
    run: Option<RunRef>,
    #[command(flatten)]
    stale: bulk::Stale,
    /// Why; TFE shows it beside your token's name
    #[arg(long, short = 'm', value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct WithdrawArgs {
    /// A run's id or its URL in TFE, or a workspace for its current run
    #[arg(value_parser = run_ref)]
    run: RunRef,
    /// Somebody else's approval, which takes the admin scope
    #[arg(long, value_name = "NAME")]
    person: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    /// A run's id or its URL in TFE, a workspace for its current run, or the id of an operation or a rollout
    #[arg(value_parser = target, value_name = "ID")]
    target: Target,
    /// End a run that an earlier cancel did not stop. Its state may be left incomplete
    #[arg(long)]
    force: bool,
    /// Why; TFE shows it beside your token's name
    #[arg(long, short = 'm', value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct OverrideArgs {
    /// A run's id or its URL in TFE, or a workspace for its current run
    #[arg(value_parser = run_ref)]
    run: RunRef,
    /// Why the checks may be overridden
    #[arg(long, short = 'm', visible_alias = "comment", value_name = "TEXT")]
    reason: String,
    /// Override in spite of every policy and freeze. Everybody is told
    #[arg(long)]
    break_glass: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn confirm(ConfirmArgs { args, break_glass }: ConfirmArgs) -> anyhow::Result<()> {
    act(args, Action::Confirm, break_glass).await
}

pub async fn discard(
    DiscardArgs {
        run,
        stale,
        comment,
        options,
    }: DiscardArgs,
) -> anyhow::Result<Exit> {
    match run {
        Some(run) => {
            act(
                Args {
                    run,
                    comment,
                    options,
                },
                Action::Discard,
                false,
            )
            .await?
        }
        None => return stale.discard(comment, &options).await,
    }
    Ok(Exit::Success)
}

async fn act(
    Args {
        run,
        comment,
        options,
    }: Args,
    action: Action,
    break_glass: bool,
) -> anyhow::Result<()> {
    let client = Client::new(&options)?;
    let is_by_workspace = matches!(run, RunRef::Workspace(_));
    let run = run.id(&client).await?;
    if matches!(action, Action::Confirm | Action::Override) {
        if io::stderr().is_terminal() {
            show::tell_findings(&client, &run).await;
        }
        // Given a run it does not ask, since scripts run at terminals too.
        if is_by_workspace {
            agree_to(action, &run).await?;
        }
    }
    let decision = client
        .act(
            &run,
            action,
            &Remark {
                comment,
                break_glass,
            },
        )
        .await?;
    Ok(if options.json {
        output::json(&decision)
    } else {
        line(outcome(&run, &decision))
    }?)
}

/// A workspace's current run may not be the one that the person has seen.
async fn agree_to(action: Action, run: &RunId) -> anyhow::Result<()> {
    if !output::can_ask() {
        let fix = format!(
            "with no terminal to ask at, name the run that you have reviewed: `runbell {action} {run}`"
        );
        return Err(Usage(fix).into());
    }
    let is_agreed = output::is_agreed(format!("This will {action} {run}.")).await?;
    anyhow::ensure!(is_agreed, "nothing was done");
    Ok(())
}

pub fn outcome(run: &RunId, decision: &Decision) -> String {
    let (done, names) = (decision.action.done(), listed(&decision.approved_by, "and"));
    match &decision.approvals {
        _ if decision.break_glass => format!("{run} {done}, breaking glass"),
        Some(tally) if decision.is_only_an_approval() => {
            format!("{run} has {tally} approvals ({names}), and is not confirmed yet")
        }
        Some(tally) => format!("{run} {done}, with {tally} approvals ({names})"),
        None => format!("{run} {done}"),
    }
}

pub async fn override_checks(
    OverrideArgs {
        run,
        reason,
        break_glass,
        options,
    }: OverrideArgs,
) -> anyhow::Result<()> {
    let comment = Some(reason);
    act(
        Args {
            run,
            comment,
            options,
        },
        Action::Override,
        break_glass,
    )
    .await
}

pub async fn withdraw(
    WithdrawArgs {
        run,
        person,
        options,
    }: WithdrawArgs,
) -> anyhow::Result<()> {
    let client = Client::new(&options)?;
    let run = run.id(&client).await?;
    let run = client.withdraw(&run, &Withdrawal { person }).await?;
    let left = run.approvals.as_ref().map(|it| format!("; it has {it}"));
    Ok(match options.json {
        true => output::json(&run),
        false => line(format_args!(
            "Withdrew the approval of {}{}",
            run.id,
            left.unwrap_or_default()
        )),
    }?)
}

pub async fn cancel(
    CancelArgs {
        target,
        force,
        comment,
        options,
    }: CancelArgs,
) -> anyhow::Result<()> {
    match target {
        Target::Run(id) => {
            let action = if force {
                Action::ForceCancel
            } else {
                Action::Cancel
            };
            act(
                Args {
                    run: id,
                    comment,
                    options,
                },
                action,
                false,
            )
            .await
        }
        Target::Operation(_) | Target::Rollout(_) if force => {
            Err(Usage("--force takes a run's id".to_owned()).into())
        }
        Target::Rollout(id) => {
            super::rollout::cancel(&Client::new(&options)?, &id, comment, options.json).await
        }
        Target::Operation(id) => {
            let operation = Client::new(&options)?
                .cancel_operation(&id, comment)
                .await?;
            Ok(if options.json {
                output::json(&operation)
            } else {
                line(canceled(id, operation.is_final))
            }?)
        }
    }
}

pub fn canceled(id: impl std::fmt::Display, has_ended: bool) -> String {
    format!(
        "{id} {} canceled",
        if has_ended { "has been" } else { "is being" }
    )
}

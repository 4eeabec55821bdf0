//! `confirm`, `withdraw`, `discard`, `cancel` and `override`.

use std::io::{self, IsTerminal};

use super::{
    client::{Client, Options},
    exit::Usage,
    output::{self, line},
    show,
    target::{Target, run_id, target},
};
use crate::api::{Action, Decision, Remark, RunId, Withdrawal, text::listed};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, or its URL in TFE
    #[arg(value_parser = run_id)]
    run: RunId,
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
pub struct WithdrawArgs {
    /// A run's id, or its URL in TFE
    #[arg(value_parser = run_id)]
    run: RunId,
    /// Somebody else's approval, which takes the admin scope
    #[arg(long, value_name = "NAME")]
    person: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    /// A run's id or its URL in TFE, or the id of an operation or a rollout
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
    /// A run's id, or its URL in TFE
    #[arg(value_parser = run_id)]
    run: RunId,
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

pub async fn discard(args: Args) -> anyhow::Result<()> {
    act(args, Action::Discard, false).await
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
    // It does not ask, since scripts run at terminals too.
    if matches!(action, Action::Confirm | Action::Override) && io::stderr().is_terminal() {
        show::tell_findings(&client, &run).await;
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
    let run = Client::new(&options)?
        .withdraw(&run, &Withdrawal { person })
        .await?;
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

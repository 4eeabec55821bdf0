//! The commands. Results go to standard output, and progress to standard error.

mod act;
mod audit;
mod backfill;
mod bulk;
mod config;
mod connect;
mod doctor;
mod drive;
mod events;
mod exit;
mod fleet;
mod freeze;
mod listing;
mod lists;
mod login;
mod logs;
#[cfg(test)]
mod manual;
mod meter;
mod output;
mod provider;
mod rollout;
mod rules;
mod show;
mod sinks;
mod table;
mod target;
mod unreadable;
mod upload;
mod wait;
mod whoami;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use self::{exit::Exit, output::progress};
use crate::{app, client};

/// Follows HCP Terraform and Terraform Enterprise runs by webhook instead of polling.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented settings file, with fresh secrets
    Init(config::InitArgs),
    /// Check a settings file, or print a JSON Schema
    #[command(subcommand)]
    Config(config::Command),
    /// Run the service
    Serve(SettingsFile),
    /// Create or repair an organization's notification configurations
    Connect(connect::Args),
    /// Check the settings, the database, TFE, the workspaces, the sinks and Slack
    Doctor(doctor::Args),
    /// Copy the SQLite database, even while the service runs
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
        #[command(flatten)]
        settings: SettingsFile,
    },
    /// Move a SQLite database into the settings' PostgreSQL, keeping its cursors
    Import {
        /// The SQLite database, which no service may be using
        file: PathBuf,
        #[command(flatten)]
        settings: SettingsFile,
    },
    /// Watch runbell follow a simulated fleet; needs no TFE account
    Demo {
        /// End after this many runs [default: at Ctrl-C]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
        runs: Option<u32>,
    },
    /// Run a simulated TFE, to try runbell or a consumer against
    Sim(Box<app::SimArgs>),
    /// Import an organization's recent runs, for lists and statistics
    Backfill(backfill::Args),
    /// See what waits, what is stuck and what has failed
    Status(fleet::StatusArgs),
    /// List workspaces, each as it stands
    Workspaces(fleet::WorkspacesArgs),
    /// Count applies and failures, and see where runs spend their time
    Stats(fleet::StatsArgs),
    /// List runs, newest first
    Runs(lists::RunsArgs),
    /// List operations, newest first
    Operations(lists::OperationsArgs),
    /// Explain a run, an operation or a rollout
    Show(show::Args),
    /// Print a run's plan, policy and apply logs
    Logs(logs::Args),
    /// Print the event log, or follow it
    Events(events::Args),
    /// Wait for a run, an operation, a rollout or a commit's runs, and exit with the outcome
    #[command(after_help = exit::HELP)]
    Wait(wait::Args),
    /// Plan and apply a workspace
    #[command(after_help = exit::HELP)]
    Apply(Box<drive::ApplyArgs>),
    /// Plan a workspace, and apply nothing
    #[command(after_help = exit::HELP)]
    Plan(Box<drive::PlanArgs>),
    /// Destroy a workspace's resources
    #[command(after_help = exit::HELP)]
    Destroy(Box<drive::DestroyArgs>),
    /// Run workspaces in dependency order
    #[command(after_help = exit::HELP)]
    Rollout(Box<rollout::Args>),
    /// Confirm a run's plan, or under a policy approve it
    #[command(alias = "approve")]
    Confirm(act::ConfirmArgs),
    /// Take an approval back
    Withdraw(act::WithdrawArgs),
    /// Discard a run that has not begun applying, or all that have waited too long
    Discard(Box<act::DiscardArgs>),
    /// Interrupt a run, or cancel an operation or a rollout
    Cancel(act::CancelArgs),
    /// Override the failed checks that hold a run
    Override(act::OverrideArgs),
    /// List the freezes, or set or lift one
    Freeze(Box<freeze::Args>),
    /// See or export who did what, newest first
    Audit(Box<audit::Args>),
    /// See what the rules have done, or try one on past runs
    Rules(rules::Args),
    /// See how the sinks are doing, and steer them
    Sinks(sinks::Args),
    /// List the signed webhooks that could not be read
    Unreadable(unreadable::Args),
    /// Sign in through a browser, on this machine or another
    Login(login::LoginArgs),
    /// End your sign-in, or all of a person's
    Logout(login::LogoutArgs),
    /// Show who the service takes you for, and what you may do
    Whoami(client::Options),
    /// Install the Terraform provider
    #[command(subcommand)]
    Provider(provider::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// For the commands that work from the service's own settings, and not through its API.
#[derive(clap::Args)]
struct SettingsFile {
    /// The service's settings file; RUNBELL_ variables override it
    #[arg(long, short, env = "RUNBELL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl SettingsFile {
    fn path(&self) -> Option<&std::path::Path> {
        self.config.as_deref()
    }
}

/// Runs the command that the process's arguments name, or the provider if Terraform has started it.
pub fn main() -> ExitCode {
    let command = (!crate::provider::is_plugin()).then(|| Cli::parse().command);
    let work = async {
        match command {
            Some(command) => match command.long_work() {
                Some(note) => meter::during(note, Box::pin(command.run())).await,
                None => Box::pin(command.run()).await,
            },
            None => crate::provider::serve().await.map(|()| Exit::Success),
        }
    };
    let outcome = match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let outcome = runtime.block_on(work);
            // A name lookup that hangs must not keep the process alive.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(error.into()),
    };
    let exit = outcome.unwrap_or_else(|error| {
        let exit = Exit::for_error(&error);
        if exit != Exit::Success {
            format!("{error:#}")
                .lines()
                .for_each(|line| progress(format_args!("runbell: {line}")));
        }
        exit
    });
    ExitCode::from(exit as u8)
}

impl Command {
    /// What to say while it has nothing else to say, if it can take long.
    fn long_work(&self) -> Option<&'static str> {
        match self {
            Self::Connect(_) | Self::Doctor(_) | Self::Backfill(_) => Some("waiting for TFE"),
            Self::Backup { .. } | Self::Import { .. } => Some("copying the database"),
            Self::Wait(_)
            | Self::Logs(_)
            | Self::Apply(_)
            | Self::Plan(_)
            | Self::Destroy(_)
            | Self::Discard(_)
            | Self::Rollout(_) => Some("waiting for runbell"),
            _ => None,
        }
    }

    async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Init(args) => config::init(args)?,
            Self::Config(command) => config::run(command)?,
            Self::Serve(settings) => app::serve(settings.path()).await?,
            Self::Connect(args) => return connect::run(args).await,
            Self::Doctor(args) => return doctor::run(args).await,
            Self::Backup { file, settings } => {
                let size = app::backup(settings.path(), &file).await?;
                output::line(format_args!(
                    "Wrote {} ({} KiB)",
                    file.display(),
                    size >> 10
                ))?;
            }
            Self::Import { file, settings } => {
                let report = |table: &str, rows| {
                    if ["events", "operations", "rollouts", "runs"].contains(&table) {
                        progress(format_args!("{table}: {rows}"));
                    }
                };
                let last = app::import(settings.path(), &file, report).await?;
                output::line(format_args!(
                    "Imported {}, up to cursor {last}",
                    file.display()
                ))?;
            }
            Self::Demo { runs } => app::demo(runs).await?,
            Self::Sim(args) => app::simulate(*args).await?,
            Self::Backfill(args) => backfill::run(args).await?,
            Self::Status(args) => fleet::status(args).await?,
            Self::Workspaces(args) => fleet::workspaces(args).await?,
            Self::Stats(args) => fleet::stats(args).await?,
            Self::Runs(args) => lists::runs(args).await?,
            Self::Operations(args) => lists::operations(args).await?,
            Self::Show(args) => show::run(args).await?,
            Self::Logs(args) => logs::run(args).await?,
            Self::Apply(args) => return drive::apply(*args).await,
            Self::Plan(args) => return drive::plan(*args).await,
            Self::Destroy(args) => return drive::destroy(*args).await,
            Self::Rollout(args) => return rollout::run(*args).await,
            Self::Confirm(args) => act::confirm(args).await?,
            Self::Withdraw(args) => act::withdraw(args).await?,
            Self::Freeze(args) => freeze::run(*args).await?,
            Self::Audit(args) => audit::run(*args).await?,
            Self::Login(args) => login::login(args).await?,
            Self::Logout(args) => login::logout(args).await?,
            Self::Discard(args) => return act::discard(*args).await,
            Self::Cancel(args) => act::cancel(args).await?,
            Self::Override(args) => act::override_checks(args).await?,
            Self::Events(args) => events::run(args).await?,
            Self::Wait(args) => return wait::run(args).await,
            Self::Rules(args) => rules::run(args).await?,
            Self::Sinks(args) => sinks::run(args).await?,
            Self::Unreadable(args) => unreadable::run(args).await?,
            Self::Whoami(options) => whoami::run(options).await?,
            Self::Provider(command) => provider::run(command)?,
            Self::Completions { shell } => {
                // Into memory first: the generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "runbell", &mut script);
                io::Write::write_all(&mut io::stdout(), &script)?;
            }
        }
        Ok(Exit::Success)
    }
}

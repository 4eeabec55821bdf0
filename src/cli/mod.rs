//! The commands. Results go to standard output, and progress to standard error.

mod client;
mod events;
mod exit;
mod output;
mod runs;
mod unreadable;
mod wait;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use self::{exit::Exit, output::progress};
use crate::app;

/// Follows HCP Terraform and Terraform Enterprise runs by webhook instead of polling.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Serve {
        /// A settings file; RUNBELL_ variables override it
        #[arg(long, short, env = "RUNBELL_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Watch runbell follow a simulated fleet; needs no TFE account
    Demo {
        /// End after this many runs [default: at Ctrl-C]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
        runs: Option<u32>,
    },
    /// Run a simulated TFE, to try runbell or a consumer against
    Sim(app::SimArgs),
    /// List runs, newest first
    Runs(runs::ListArgs),
    /// Show a run and its timeline
    Show(runs::ShowArgs),
    /// Print the event log, or follow it
    Events(events::Args),
    /// Wait for a run, and exit with its outcome
    #[command(after_help = exit::HELP)]
    Wait(wait::Args),
    /// List the signed webhooks that could not be read
    Unreadable(unreadable::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let outcome = runtime.block_on(command.run());
            // A name lookup that hangs must not keep the process alive.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(error.into()),
    };
    let exit = outcome.unwrap_or_else(|error| {
        let exit = Exit::for_error(&error);
        if exit != Exit::Success {
            progress(format_args!("runbell: {error:#}"));
        }
        exit
    });
    ExitCode::from(exit as u8)
}

impl Command {
    async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Serve { config } => app::serve(config.as_deref()).await?,
            Self::Demo { runs } => app::demo(runs).await?,
            Self::Sim(args) => app::simulate(args).await?,
            Self::Runs(args) => runs::list(args).await?,
            Self::Show(args) => runs::show(args).await?,
            Self::Events(args) => events::run(args).await?,
            Self::Wait(args) => return wait::run(args).await,
            Self::Unreadable(args) => unreadable::run(args).await?,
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

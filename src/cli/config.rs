//! `init` and `config`.

use std::path::PathBuf;

use super::{
    SettingsFile,
    exit::Usage,
    output::{line, lines, progress},
};
use crate::{api::text::counted, app};

const DEFAULT_FILE: &str = "runbell.toml";

#[derive(clap::Args)]
pub struct InitArgs {
    /// A file that does not exist yet
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load the settings as `serve` would, and start nothing
    Check {
        /// The settings file [default: RUNBELL_CONFIG, or runbell.toml]
        file: Option<PathBuf>,
        #[command(flatten)]
        settings: SettingsFile,
    },
    /// Print a JSON Schema, for an editor
    Schema {
        #[arg(default_value = "settings")]
        of: Kind,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    Settings,
    Rollout,
}

pub fn init(InitArgs { file }: InitArgs) -> anyhow::Result<()> {
    app::init(&file)?;
    let file = file.display();
    Ok(lines(&format!(
        "Wrote {file}. It holds a secret, so only you can read it.
Next, set public_url and tfe.address in it, and run:

  runbell config check {file}
  runbell serve --config {file}"
    ))?)
}

pub fn run(command: Command) -> anyhow::Result<()> {
    Ok(match command {
        Command::Check { file, settings } => {
            let file = file
                .or(settings.config)
                .unwrap_or_else(|| DEFAULT_FILE.into());
            if !file.exists() {
                let fix = format!(
                    "there is no {}; name the file, or write one with `runbell init`",
                    file.display()
                );
                return Err(Usage(fix).into());
            }
            let warnings = app::check_settings(&file)?;
            for it in &warnings {
                progress(format_args!(
                    "warning: {}: {}; {}",
                    it.key, it.problem, it.fix
                ));
            }
            match warnings.len() {
                0 => line(format_args!("{} is valid.", file.display())),
                count => line(format_args!(
                    "{} is valid, with {}.",
                    file.display(),
                    counted(count, "warning")
                )),
            }
        }
        Command::Schema { of: Kind::Settings } => {
            lines(include_str!("../../schemas/settings.json"))
        }
        Command::Schema { of: Kind::Rollout } => lines(include_str!("../../schemas/rollout.json")),
    }?)
}

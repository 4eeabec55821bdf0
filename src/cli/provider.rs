//! `provider`.

use std::{env, path::PathBuf};

use super::{
    exit::Usage,
    output::{line, lines},
};
use crate::provider::{self, ADDRESS, Platform};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy this program into a filesystem mirror, so that `terraform init` needs no network
    Install {
        /// The mirror [default: ~/.terraform.d/plugins, where Terraform looks anyway]
        #[arg(long, value_name = "MIRROR")]
        dir: Option<PathBuf>,
        /// Install this release archive or build of the same version instead, as for HCP Terraform's workers
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        /// What that build is for [default: as the archive's name says]
        #[arg(long, requires = "from")]
        platform: Option<Platform>,
    },
}

pub fn run(
    Command::Install {
        dir,
        from,
        platform,
    }: Command,
) -> anyhow::Result<()> {
    let usage = |text: &str| Usage(text.to_owned());
    let mirror = (dir.or_else(provider::default_mirror))
        .ok_or_else(|| usage("there is no home folder; give --dir"))?;
    let platform = match &from {
        Some(file) => (platform.or_else(|| provider::platform_of(file))).ok_or_else(|| {
            let version = env!("CARGO_PKG_VERSION");
            usage(&format!("--from: give an archive such as runbell-{version}-linux_amd64.tar.gz, or add --platform"))
        }),
        None => Platform::current().ok_or_else(|| usage("the provider runs on Linux and macOS; give --from")),
    }?;
    let program = from.map_or_else(env::current_exe, Ok)?;
    let path = provider::install(&program, platform, &mirror)?;
    line(format_args!("Installed {}", path.display()))?;
    Ok(lines(&format!(
        "Add this to your configuration, and run `terraform init`:

terraform {{
  required_providers {{
    runbell = {{ source = \"{ADDRESS}\" }}
  }}
}}"
    ))?)
}

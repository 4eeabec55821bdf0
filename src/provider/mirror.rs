//! Lays the program out as a filesystem mirror, in which `terraform init` finds it.

use std::{
    env::{self, consts},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;

pub const ADDRESS: &str = "runbell.local/runbell/runbell";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// As Terraform names them.
#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Platform {
    LinuxAmd64,
    LinuxArm64,
    DarwinAmd64,
    DarwinArm64,
}

impl Platform {
    pub fn current() -> Option<Self> {
        match (consts::OS, consts::ARCH) {
            ("linux", "x86_64") => Some(Self::LinuxAmd64),
            ("linux", "aarch64") => Some(Self::LinuxArm64),
            ("macos", "x86_64") => Some(Self::DarwinAmd64),
            ("macos", "aarch64") => Some(Self::DarwinArm64),
            _ => None,
        }
    }
}

/// Terraform and OpenTofu look here unless their settings have a `provider_installation` block.
pub fn default_mirror() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".terraform.d/plugins"))
}

/// Returns the copy's path. It appears whole or not at all, even over one that is running.
pub fn install(program: &Path, platform: Platform, mirror: &Path) -> anyhow::Result<PathBuf> {
    let mut program =
        File::open(program).with_context(|| format!("cannot read {}", program.display()))?;
    let folder = mirror.join(format!("{ADDRESS}/{VERSION}/{platform}"));
    let path = folder.join(format!("terraform-provider-runbell_v{VERSION}"));
    let mut copy = || {
        fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        io::copy(&mut program, &mut file)?;
        #[cfg(unix)]
        (file.as_file()).set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        io::Result::Ok(file.persist(&path)?)
    };
    copy().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

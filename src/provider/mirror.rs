//! Lays the program out as a filesystem mirror, in which `terraform init` finds it.

use std::{
    env::{self, consts},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use flate2::read::GzDecoder;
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

/// The platform of a release's archive, which has to be of this version.
pub fn platform_of(archive: &Path) -> Option<Platform> {
    let name = archive.file_name()?.to_str()?.strip_suffix(".tar.gz")?;
    let platform = name.strip_prefix(&format!("runbell-{VERSION}-"))?;
    clap::ValueEnum::from_str(platform, false).ok()
}

/// From a program, or from a release's archive. Returns the copy's path.
pub fn install(source: &Path, platform: Platform, mirror: &Path) -> anyhow::Result<PathBuf> {
    let cannot_read = || format!("cannot read {}", source.display());
    let file = File::open(source).with_context(cannot_read)?;
    if source.extension().is_none_or(|it| it != "gz") {
        return lay_out(file, platform, mirror);
    }
    let mut archive = tar::Archive::new(GzDecoder::new(file));
    for entry in archive.entries().with_context(cannot_read)? {
        let entry = entry.with_context(cannot_read)?;
        if *entry.path_bytes() == *b"runbell" {
            return lay_out(entry, platform, mirror);
        }
    }
    anyhow::bail!("{} holds no program called runbell", source.display())
}

/// The copy appears whole or not at all, even over one that is running.
fn lay_out(mut program: impl Read, platform: Platform, mirror: &Path) -> anyhow::Result<PathBuf> {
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
    copy().with_context(|| format!("cannot copy the program to {}", path.display()))?;
    Ok(path)
}

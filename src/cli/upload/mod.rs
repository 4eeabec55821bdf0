//! `--dir`: uploads what the Terraform CLI would upload from a folder.

mod archive;
mod rules;
mod walk;

use std::path::{self, Path, PathBuf};

use anyhow::{bail, ensure};
use serde::Serialize;

use self::walk::{Entry, Kind, slashed, tidy};
use super::{
    client::{Client, Options},
    exit::{Exit, Usage},
    meter,
    output::{self, progress},
};
use crate::api::{ConfigurationId, Destination, UploadQuery, text::counted};

pub async fn send(
    client: &Client,
    query: &UploadQuery,
    folder: &Path,
) -> anyhow::Result<(ConfigurationId, Destination)> {
    let destination = match client.destination(query).await {
        // An older service has no such route. If it is the workspace that is missing, the upload says so.
        Err(error) if error.status() == Some(404) => Destination::default(),
        destination => destination?,
    };
    let packed = Packed::new(folder, &destination)?;
    progress(format_args!("Uploading {}.", packed.summary()));
    meter::note(&format!("uploading {}", packed.summary()));
    Ok((client.upload(query, packed.archive).await?.id, destination))
}

pub async fn dry_run(
    options: &Options,
    query: &UploadQuery,
    folder: &Path,
) -> anyhow::Result<Exit> {
    let destination = async { anyhow::Ok(Client::new(options)?.destination(query).await?) };
    let destination = match destination.await {
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(super::client::Error::is_unconnected) =>
        {
            progress(format_args!(
                "Warning: {error}. This takes the workspace to have no working directory."
            ));
            Destination::default()
        }
        destination => destination?,
    };
    let packed = Packed::new(folder, &destination)?;
    let listing = Listing {
        root: packed.root.to_string_lossy().into_owned(),
        entries: packed.entries.iter().map(Listed::from).collect(),
        archive_bytes: packed.archive.len(),
    };
    match options.json {
        true => output::json(&listing)?,
        false => listing
            .entries
            .iter()
            .try_for_each(|it| output::line(it.line()))?,
    }
    progress(format_args!("Would upload {}.", packed.summary()));
    Ok(Exit::Success)
}

struct Packed {
    root: PathBuf,
    entries: Vec<Entry>,
    archive: Vec<u8>,
    warnings: Vec<String>,
}

impl Packed {
    /// Prints its warnings.
    fn new(folder: &Path, destination: &Destination) -> Result<Self, Usage> {
        let working_directory = destination.working_directory.as_deref().unwrap_or_default();
        let packed = Self::from_root_of(
            folder,
            &tidy(Path::new(working_directory.trim_matches('/'))),
        );
        let packed = packed.map_err(|error| Usage(format!("--dir: {error:#}")))?;
        let states = packed.entries.iter().filter(|it| is_state(it)).map(|it| {
            format!("{} looks like a state file, which can hold secrets; delete it, or name it in .terraformignore", slashed(&it.name))
        });
        for warning in destination
            .warning
            .iter()
            .chain(&packed.warnings)
            .cloned()
            .chain(states)
        {
            progress(format_args!("Warning: {warning}."));
        }
        Ok(packed)
    }

    fn from_root_of(folder: &Path, working_directory: &Path) -> anyhow::Result<Self> {
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let root = root(folder, working_directory)?.canonicalize()?;
        let (entries, warnings) = walk::entries(&root)?;
        let is_code = |it: &Entry| match it.kind {
            Kind::File(_) => it.name.starts_with(working_directory),
            Kind::Link(_) => {
                it.name.starts_with(working_directory) || working_directory.starts_with(&it.name)
            }
            Kind::Folder => false,
        };
        ensure!(
            entries.iter().any(is_code),
            "{} has no file to upload",
            tidy(&root.join(working_directory)).display()
        );
        Ok(Self {
            archive: archive::pack(&entries)?,
            root,
            entries,
            warnings,
        })
    }

    fn summary(&self) -> String {
        let files = self
            .entries
            .iter()
            .filter(|it| !matches!(it.kind, Kind::Folder))
            .count();
        format!(
            "{} ({} KiB compressed) from {}",
            counted(files, "file"),
            self.archive.len().div_ceil(1024),
            self.root.display()
        )
    }
}

/// TFE looks for the working directory inside the upload. `folder` may be either of the two.
fn root(folder: &Path, working_directory: &Path) -> anyhow::Result<PathBuf> {
    let (within, depth) = (
        folder.join(working_directory),
        working_directory.components().count(),
    );
    let paths = [tidy(&path::absolute(folder)?), folder.canonicalize()?];
    let above = paths
        .iter()
        .find(|it| depth > 0 && it.ends_with(working_directory))
        .and_then(|it| it.ancestors().nth(depth));
    let (shown, wanted) = (folder.display(), working_directory.display());
    match (above, within.is_dir()) {
        (None, true) => Ok(folder.to_owned()),
        (None, false) => bail!(
            "the workspace's working directory is {wanted}, and {shown} neither is nor holds that folder"
        ),
        // It is both, as when a repository has the name of its working directory.
        (Some(_), true) if !has_configuration(folder) => Ok(folder.to_owned()),
        (Some(above), true) if has_configuration(&within) => {
            bail!(
                "both {shown} and {0} could be the working directory {wanted}; give {1} for the first, or {0}",
                within.display(),
                above.display()
            )
        }
        (Some(above), _) => Ok(above.to_owned()),
    }
}

fn has_configuration(folder: &Path) -> bool {
    let mut names = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.file_name());
    names.any(|name| {
        name.to_str()
            .is_some_and(|it| it.ends_with(".tf") || it.ends_with(".tf.json"))
    })
}

/// Such as `terraform.tfstate` and `terraform.tfstate.1767000000.backup`.
fn is_state(entry: &Entry) -> bool {
    let name = entry.name.file_name().unwrap_or_default().to_string_lossy();
    matches!(entry.kind, Kind::File(_))
        && (name.ends_with(".tfstate") || (name.contains(".tfstate.") && name.ends_with(".backup")))
}

#[derive(Serialize)]
struct Listing {
    root: String,
    entries: Vec<Listed>,
    archive_bytes: usize,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Listed {
    File { path: String, bytes: u64 },
    Folder { path: String },
    Link { path: String, target: String },
}

impl From<&Entry> for Listed {
    fn from(entry: &Entry) -> Self {
        let path = slashed(&entry.name);
        match &entry.kind {
            Kind::File(_) => Self::File {
                path,
                bytes: entry.metadata.len(),
            },
            Kind::Folder => Self::Folder { path },
            Kind::Link(target) => Self::Link {
                path,
                target: target.to_string_lossy().into_owned(),
            },
        }
    }
}

impl Listed {
    fn line(&self) -> String {
        match self {
            Self::File { path, bytes } => format!("{bytes:>10}  {path}"),
            Self::Folder { path } => format!("{:10}  {path}/", ""),
            Self::Link { path, target } => format!("{:10}  {path} -> {target}", ""),
        }
    }
}

//! The token that a service with none configured makes for itself, and that the commands find.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use secrecy::SecretString;
use tempfile::NamedTempFile;

use crate::{
    config::{Environment, Token},
    domain::access::{Principal, Scope, Via},
};

/// The token of a service on this machine, if there is one.
pub fn find() -> Option<SecretString> {
    read(&Environment::of_process().admin_token_file()).ok()
}

pub fn load_or_create(path: &Path) -> anyhow::Result<Token> {
    let load = || {
        if !path.exists() {
            create(path)?;
        }
        read(path)
    };
    let secret = load().with_context(|| cannot_use(path))?;
    Ok(Token {
        secret,
        principal: admin(),
    })
}

/// Whether [`load_or_create`] would work. It leaves nothing behind.
pub fn check(path: &Path) -> anyhow::Result<()> {
    let nearest = path
        .ancestors()
        .find(|it| it.exists())
        .unwrap_or(Path::new("."));
    let tried = if nearest == path {
        read(path).map(drop)
    } else {
        tempfile::tempfile_in(nearest).map(drop).map_err(Into::into)
    };
    tried.with_context(|| cannot_use(path))
}

fn cannot_use(path: &Path) -> String {
    format!(
        "admin_token_file: cannot use {} (name another file, or configure [[tokens]])",
        path.display()
    )
}

fn admin() -> Principal {
    Principal::new("admin", Via::Api, [Scope::Admin])
}

pub fn generate() -> String {
    format!("rb_{}", hex::encode(rand::random::<[u8; 32]>()))
}

fn create(path: &Path) -> io::Result<()> {
    match private_file(path, &generate())?.persist_noclobber(path) {
        // Another service that started at the same moment may have been first.
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// To be moved to `path`. A temporary file is private from its first byte, and appears whole or not at all.
pub(super) fn private_file(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let folder = super::outside::folder_of(path);
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all().map(|()| file)
}

pub(super) fn read(path: &Path) -> anyhow::Result<SecretString> {
    let text = fs::read_to_string(path)?;
    ensure!(
        !text.trim().is_empty(),
        "it is empty; delete it to get a new token"
    );
    #[cfg(unix)]
    {
        let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?);
        ensure!(
            mode & 0o077 == 0,
            "other users can read or change it; run chmod 600 on it"
        );
    }
    Ok(text.trim().into())
}

//! Writing a first settings file, and checking one.

use std::{io::ErrorKind, path::Path};

use anyhow::Context;

use super::{SettingsError, admin_token, load_settings};
use crate::config::Warning;

pub fn init(path: &Path) -> anyhow::Result<()> {
    let secret = || hex::encode(rand::random::<[u8; 32]>());
    let text = include_str!("runbell.toml")
        .replace("$WEBHOOK_SECRET", &secret())
        .replace("$ADMIN_TOKEN", &admin_token::generate())
        .replace("$CI_TOKEN", &admin_token::generate());
    let written = admin_token::private_file(path, text.trim_end())
        .and_then(|file| Ok(file.persist_noclobber(path)?));
    match written {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let fix = "it exists, and is left as it is; name another file";
            Err(SettingsError::new(path.display(), fix).into())
        }
        written => (written.map(drop)).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// It opens no database and calls nothing.
pub fn check_settings(path: &Path) -> Result<Vec<Warning>, SettingsError> {
    Ok(super::outside::warnings(&load_settings(Some(path))?))
}

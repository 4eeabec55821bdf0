//! The file in which `runbell login` keeps its credential.

use std::{fs, path::PathBuf};

use anyhow::Context;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::SecretString;
use url::Url;

use super::admin_token::{private_file, read};
use crate::config::Environment;

const UNFIT_FOR_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// One for each address, so that a credential goes only to the service that it is from.
pub struct SavedLogin(PathBuf);

impl SavedLogin {
    /// `None` if there is no home to keep it in.
    pub fn of(service: &Url) -> Option<Self> {
        let address = format!(
            "{}{}",
            service.origin().ascii_serialization(),
            service.path().trim_end_matches('/')
        );
        let name = utf8_percent_encode(&address, UNFIT_FOR_A_NAME).to_string();
        Some(Self(
            Environment::of_process()
                .state_folder()?
                .join("logins")
                .join(name),
        ))
    }

    pub fn read(&self) -> anyhow::Result<Option<SecretString>> {
        let token = self.0.exists().then(|| read(&self.0)).transpose();
        token.with_context(|| format!("cannot use {}", self.0.display()))
    }

    pub fn save(&self, token: &str) -> anyhow::Result<()> {
        let saved = private_file(&self.0, token).and_then(|file| Ok(file.persist(&self.0)?));
        saved
            .map(drop)
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    pub fn remove(&self) -> anyhow::Result<()> {
        fs::remove_file(&self.0).with_context(|| format!("cannot remove {}", self.0.display()))
    }
}

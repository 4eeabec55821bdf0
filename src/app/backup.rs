//! `backup`.

use std::{fs::File, path::Path};

use anyhow::{Context, ensure};

use super::{load_settings, outside};
use crate::store::{Existing, Location};

/// The file appears whole or not at all, and only its owner can read it. Returns its size.
pub async fn backup(settings_file: Option<&Path>, file: &Path) -> anyhow::Result<u64> {
    let location = outside::location(&load_settings(settings_file)?.database);
    let Location::Sqlite(source) = &location else {
        anyhow::bail!("the database is PostgreSQL; back it up with pg_dump");
    };
    ensure!(
        source.exists(),
        "database: there is no {location}; use the service's settings and working directory"
    );
    let name = file.display();
    ensure!(
        !file.exists(),
        "{name} exists; choose another name, or remove it"
    );
    let folder = outside::folder_of(file);
    let cannot_write = || format!("cannot write {name}");
    let copy = tempfile::NamedTempFile::new_in(folder).with_context(cannot_write)?;

    let database = Existing::open(&location)
        .await
        .map_err(|error| outside::cannot_open(&location, &error))?;
    let copied = database.copy_into(copy.path()).await;
    database.close().await;
    copied.map_err(|error| anyhow::anyhow!("{}: {error}", cannot_write()))?;

    copy.as_file().sync_all().with_context(cannot_write)?;
    let size = copy
        .persist_noclobber(file)
        .with_context(cannot_write)?
        .metadata()?
        .len();
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(size)
}

//! `import`.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{anyhow, ensure};
use jiff::Timestamp;

use super::{load_settings, outside};
use crate::{
    config,
    domain::{event::Cursor, time::TimeExt},
    store::{self, Location},
};

/// A replica says that it is alive three times as often.
const SILENCE: Duration = Duration::from_secs(30);

/// Copies a SQLite database into the settings' PostgreSQL, in one transaction. Returns its last cursor.
pub async fn import(
    settings_file: Option<&Path>,
    file: &Path,
    report: impl FnMut(&str, usize),
) -> anyhow::Result<Cursor> {
    let location = outside::location(&load_settings(settings_file)?.database);
    if !matches!(location, Location::Postgres(_)) {
        return Err(config::Error::new(
            "database",
            "set it to the PostgreSQL database to import into",
        )
        .into());
    }
    ensure!(file.is_file(), "there is no file {}", file.display());
    ensure!(
        is_sqlite(file),
        "{} cannot be read as a SQLite database",
        file.display()
    );
    let (source, _claim) = outside::open(&Location::Sqlite(file.to_owned())).await?;
    let (target, _) = outside::open(&location).await?;
    let failed = |error: store::Error| anyhow!("nothing was imported: {error}");

    let mut tx = target.write().await.map_err(failed)?;
    let is_empty = tx.log_bounds().await.map_err(failed)?.last == Cursor(0);
    ensure!(
        is_empty,
        "{location} has events of its own; import into an empty one"
    );
    let replicas = tx
        .replicas_alive_since(Timestamp::now().minus(SILENCE))
        .await
        .map_err(failed)?;
    ensure!(
        replicas == 0,
        "runbell is running on {location}, or was in the last 30 s; stop it first"
    );
    tx.import(&source, report).await.map_err(failed)?;
    let last = tx.log_bounds().await.map_err(failed)?.last;
    tx.commit().await.map_err(failed)?;
    tokio::join!(source.close(), target.close());
    Ok(last)
}

/// Asked first, since opening would leave a lock beside any file, and turn an empty one into a database.
fn is_sqlite(file: &Path) -> bool {
    let mut header = [0; 16];
    let read = File::open(file).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header == *b"SQLite format 3\0"
}

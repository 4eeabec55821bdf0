//! Keeps a second service off a SQLite file: their wake-ups would not reach each other.

use std::{
    fs::{File, TryLockError},
    path::Path,
    time::Duration,
};

use super::{Error, Result, secrets};

/// The system releases it when the process ends, however that happens.
pub struct Claim {
    _file: File,
}

impl Claim {
    /// The lock is on a file beside the database, where it cannot disturb SQLite's own locks.
    pub async fn take(database: &Path) -> Result<Self> {
        let mut name = database
            .canonicalize()
            .unwrap_or_else(|_| database.to_owned())
            .into_os_string();
        name.push(".lock");
        let file = secrets::open_private(name.as_ref()).map_err(Error::Lock)?;
        // A process that was killed a moment ago may still be on its way out.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => return Ok(Self { _file: file }),
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                Err(TryLockError::Error(error)) => return Err(Error::Lock(error)),
            }
        }
        Err(Error::InUse)
    }
}

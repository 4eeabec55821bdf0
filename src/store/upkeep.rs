//! Looking after a database that a running service may be using. Nothing here migrates it.

use std::path::Path;

use super::{Location, Reader, Result, Tx, dialect::Pools, migrate, sql::Sql};

pub struct Existing {
    pools: Pools,
    /// The next start will migrate it.
    pub is_outdated: bool,
}

impl Existing {
    /// It must not be from a newer release.
    pub async fn open(location: &Location) -> Result<Self> {
        let pools = Pools::connect(location, false).await?;
        // Dropped, and so rolled back.
        let mut tx = Tx(Reader::new(pools.begin().await?));
        let is_outdated = migrate::format(&mut tx).await? < migrate::FORMAT;
        Ok(Self { pools, is_outdated })
    }

    pub fn read(&self) -> Reader {
        Reader::new(self.pools.reader())
    }

    /// With a write that is rolled back.
    pub async fn check_writable(&self) -> Result<()> {
        let mut tx = Tx(Reader::new(self.pools.begin().await?));
        tx.execute(Sql::new("CREATE TABLE trial (one BIGINT)"))
            .await
    }

    /// SQLite's account of the first damage that it finds.
    pub async fn damage(&self) -> Result<Option<String>> {
        if matches!(self.pools, Pools::Postgres(_)) {
            return Ok(None);
        }
        let row = self
            .read()
            .fetch_one(Sql::new("PRAGMA quick_check(1)"))
            .await?;
        Ok(Some(row.get("quick_check")?).filter(|verdict| verdict != "ok"))
    }

    /// For SQLite: one consistent snapshot, into a file that is empty. Writers do not wait for it.
    pub async fn copy_into(&self, file: &Path) -> Result<()> {
        let sql = Sql::new("VACUUM INTO ?").bind(file.to_string_lossy().into_owned());
        self.read().fetch(sql).await.map(drop)
    }

    pub async fn close(self) {
        self.pools.close().await;
    }
}

//! The service's database, behind its back.

use std::path::PathBuf;

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use super::Rig;

impl Rig {
    pub fn sqlite_file(&self) -> PathBuf {
        self.home.path().join("runbell.db")
    }

    /// Runs statements on whichever database the settings name.
    pub async fn execute(&self, statements: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(statements));
        if let Some(url) = self.setting("DATABASE") {
            let mut connection = PgConnection::connect(url).await.unwrap();
            sql.execute(&mut connection).await.unwrap();
        } else {
            let url = format!("sqlite://{}", self.sqlite_file().display());
            let mut connection = SqliteConnection::connect(&url).await.unwrap();
            sql.execute(&mut connection).await.unwrap();
            connection.close().await.unwrap();
        }
    }
}

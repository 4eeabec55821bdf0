//! Sign-ins through the OpenID provider.

use jiff::Timestamp;

use super::{Reader, Result, Tx, expiring::document, sql::Sql};
use crate::domain::access::{Person, Profile};

/// Of one account. The oldest make room.
const MAX_SIGN_INS: usize = 50;

#[derive(Debug, Clone)]
pub struct SignIn {
    pub profile: Profile,
    /// When the provider vouched for the person.
    pub signed_in_at: Timestamp,
    pub expires_at: Timestamp,
}

fn of_person(sql: &'static str, person: &Person) -> Sql {
    let names = person.names().map(|it| it.to_lowercase());
    Sql::new(sql).push("WHERE name IN").tuple(names)
}

impl Reader {
    /// It may have expired.
    pub async fn sign_in(&mut self, id: &str) -> Result<Option<SignIn>> {
        self.first_sign_in(Sql::new("SELECT * FROM sign_ins WHERE id = ?").bind(id))
            .await
    }

    pub async fn latest_sign_in(&mut self, person: &Person) -> Result<Option<SignIn>> {
        let sql = of_person("SELECT * FROM sign_ins", person);
        self.first_sign_in(sql.push("ORDER BY signed_in_at DESC LIMIT 1"))
            .await
    }

    async fn first_sign_in(&mut self, sql: Sql) -> Result<Option<SignIn>> {
        let Some(row) = self.fetch(sql).await?.pop() else {
            return Ok(None);
        };
        let (signed_in_at, expires_at) = (row.time("signed_in_at")?, row.time("expires_at")?);
        Ok(document(&row, "state")?.map(|profile| SignIn {
            profile,
            signed_in_at,
            expires_at,
        }))
    }
}

impl Tx {
    pub async fn add_sign_in(&mut self, id: &str, sign_in: &SignIn) -> Result<()> {
        let profile = &sign_in.profile;
        let subject = profile.subject.as_str();
        let crowded = "DELETE FROM sign_ins WHERE subject = ? AND id NOT IN (
                           SELECT id FROM sign_ins WHERE subject = ? ORDER BY signed_in_at DESC LIMIT ?
                       )";
        self.execute(
            Sql::new(crowded)
                .bind(subject)
                .bind(subject)
                .bind(MAX_SIGN_INS - 1),
        )
        .await?;
        let row = [
            id.into(),
            sign_in.expires_at.into(),
            sign_in.signed_in_at.into(),
            profile.name.to_lowercase().into(),
            subject.into(),
            serde_json::to_string(profile)?.into(),
        ];
        self.execute(Sql::new("INSERT INTO sign_ins").values([row]))
            .await
    }

    /// Gives every sign-in of the account what the provider says of it now.
    pub async fn update_profile(&mut self, profile: &Profile) -> Result<()> {
        let sql = Sql::new("UPDATE sign_ins SET name = ?, state = ? WHERE subject = ?")
            .bind(profile.name.to_lowercase())
            .bind(serde_json::to_string(profile)?);
        self.execute(sql.bind(profile.subject.as_str())).await
    }

    pub async fn remove_sign_in(&mut self, id: &str) -> Result<()> {
        self.execute(Sql::new("DELETE FROM sign_ins WHERE id = ?").bind(id))
            .await
    }

    /// Counts those that had not expired.
    pub async fn remove_sign_ins_of(&mut self, person: &Person, now: Timestamp) -> Result<usize> {
        let sql = of_person("DELETE FROM sign_ins", person).push("AND expires_at > ? RETURNING 1");
        self.count(sql.bind(now)).await
    }
}

//! The rules' progress and their firings.

use jiff::Timestamp;

use super::{
    Reader, Result, Tx,
    expiring::document,
    sql::{Sql, Value},
};
use crate::domain::{
    names::RuleName,
    rule::{Firing, Progress, Stage},
};

/// The firings that have yet to be decided, but for those whose run no longer waits.
pub struct Pending {
    pub count: u64,
    pub first_at: Option<Timestamp>,
}

impl Reader {
    pub async fn rule_progress(
        &mut self,
        rule: &RuleName,
        now: Timestamp,
    ) -> Result<Option<Progress>> {
        self.state_of("rules", rule.as_str(), now).await
    }

    /// Each with its id. One that cannot be read is `None`.
    pub async fn due_firings(
        &mut self,
        rule: &RuleName,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<(String, Option<Firing>)>> {
        let sql = Sql::new(
            "SELECT id, state FROM firings WHERE rule = ? AND due_at <= ? ORDER BY due_at, id LIMIT ?",
        );
        let rows = self
            .fetch(sql.bind(rule.as_str()).bind(now).bind(limit))
            .await?;
        rows.iter()
            .map(|row| Ok((row.get("id")?, document(row, "state")?)))
            .collect()
    }

    pub async fn next_firing(&mut self, rule: &RuleName) -> Result<Option<Timestamp>> {
        let sql = Sql::new("SELECT MIN(due_at) AS due_at FROM firings WHERE rule = ?");
        self.fetch_one(sql.bind(rule.as_str()))
            .await?
            .optional_time("due_at")
    }

    pub async fn pending_firings(&mut self, rule: &RuleName) -> Result<Pending> {
        let sql = Sql::new(
            "SELECT COUNT(*) AS total, MIN(due_at) AS due_at FROM firings WHERE rule = ? AND decided_at IS NULL AND NOT EXISTS (
                 SELECT 1 FROM runs WHERE runs.id = firings.run_id AND phase NOT IN ('needs_confirmation', 'needs_override')
             )",
        );
        let row = self.fetch_one(sql.bind(rule.as_str())).await?;
        Ok(Pending {
            count: row.get::<i64>("total")?.unsigned_abs(),
            first_at: row.optional_time("due_at")?,
        })
    }

    pub async fn count_firings_begun(&mut self, rule: &RuleName, since: Timestamp) -> Result<u64> {
        let sql = Sql::new("SELECT COUNT(*) AS total FROM firings WHERE rule = ? AND began_at > ?");
        Ok(self
            .fetch_one(sql.bind(rule.as_str()).bind(since))
            .await?
            .get::<i64>("total")?
            .unsigned_abs())
    }

    /// Those that have been decided, newest first.
    pub async fn recent_firings(&mut self, rule: &RuleName, limit: usize) -> Result<Vec<Firing>> {
        self.firings_by("decided_at", rule, limit).await
    }

    /// Newest first.
    pub async fn begun_firings(&mut self, rule: &RuleName, limit: usize) -> Result<Vec<Firing>> {
        self.firings_by("began_at", rule, limit).await
    }

    async fn firings_by(
        &mut self,
        time: &'static str,
        rule: &RuleName,
        limit: usize,
    ) -> Result<Vec<Firing>> {
        let sql = Sql::new("SELECT state FROM firings WHERE rule = ? AND")
            .push(time)
            .push("IS NOT NULL ORDER BY");
        let sql = sql.push(time).push("DESC, id LIMIT ?");
        let rows = self.fetch(sql.bind(rule.as_str()).bind(limit)).await?;
        rows.iter()
            .filter_map(|row| document(row, "state").transpose())
            .collect()
    }
}

impl Tx {
    pub async fn save_rule_progress(
        &mut self,
        rule: &RuleName,
        progress: &Progress,
        until: Timestamp,
    ) -> Result<()> {
        self.replace(
            "rules",
            rule.as_str(),
            until,
            [Some(serde_json::to_string(progress)?)],
        )
        .await
    }

    /// With whatever it has not begun. What it has done stays.
    pub async fn forget_rule(&mut self, rule: &str) -> Result<()> {
        self.remove("rules", rule).await?;
        let sql = Sql::new(
            "DELETE FROM firings WHERE rule = ? AND decided_at IS NULL AND began_at IS NULL",
        );
        self.execute(sql.bind(rule)).await
    }

    pub async fn rule_names(&mut self) -> Result<Vec<String>> {
        let rows = self.fetch(Sql::new("SELECT id FROM rules")).await?;
        rows.iter().map(|row| row.get("id")).collect()
    }

    /// Returns whether it is new.
    pub async fn add_firing(&mut self, firing: &Firing, until: Timestamp) -> Result<bool> {
        let sql = Sql::new("INSERT INTO firings VALUES").tuple([
            Value::from(firing.id.as_str()),
            until.into(),
            firing.rule.as_str().into(),
            firing
                .run
                .as_ref()
                .filter(|_| firing.action.is_on_a_run())
                .map(|it| it.id.to_string())
                .into(),
            (firing.stage != Stage::Done)
                .then_some(firing.due_at)
                .into(),
            firing.began_at.into(),
            firing.outcome.as_ref().map(|it| it.at).into(),
            serde_json::to_string(firing)?.into(),
        ]);
        Ok(self
            .count(sql.push("ON CONFLICT DO NOTHING RETURNING 1"))
            .await?
            > 0)
    }

    pub async fn remove_firing(&mut self, id: &str) -> Result<()> {
        self.remove("firings", id).await
    }
}

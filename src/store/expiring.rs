//! The small records that expire, such as idempotency keys, sessions, uploads, and Slack's messages and tasks.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    Reader, Result, Tx,
    row::Row,
    sql::{Sql, Value},
};
use crate::domain::{
    access::Actor,
    names::{ConfigurationId, RunId, SlackId},
};

/// Each with its key. Only replicas of an older release write to `memos`.
const TABLES: &[(&str, &str)] = &[
    ("alerts", "id"),
    ("firings", "id"),
    ("rules", "id"),
    ("callbacks", "id"),
    ("commits", "id"),
    ("commit_runs", "id"),
    ("forge_posts", "id"),
    ("idempotency_keys", "id"),
    ("sessions", "id"),
    ("sign_ins", "id"),
    ("uploads", "id"),
    ("slack_messages", "id"),
    ("slack_tasks", "id"),
    ("memos", "name"),
];

pub struct FirstAnswer {
    /// A digest of what was asked.
    pub request: String,
    pub answer: Box<RawValue>,
}

#[derive(Default)]
pub struct Upload {
    /// Of the archive. The same files uploaded again get a new id, and must still join an operation.
    pub digest: Option<String>,
    /// The repository that applying this upload goes around.
    pub bypassed_repository: Option<String>,
    pub uploader: Option<Actor>,
}

impl Reader {
    pub async fn first_answer(&mut self, key: &str, now: Timestamp) -> Result<Option<FirstAnswer>> {
        // During a rolling upgrade, an older replica may have taken the first request.
        let sql = Sql::new(
            "SELECT request, answer FROM idempotency_keys WHERE id = ? AND expires_at > ? UNION ALL
             SELECT request, answer FROM idempotency_memos WHERE name = ? AND expires_at > ?",
        );
        let sql = sql.bind(key).bind(now).bind(format!("idempotency/{key}"));
        let Some(row) = self.fetch(sql.bind(now)).await?.pop() else {
            return Ok(None);
        };
        let request = row.get("request")?;
        Ok(document(&row, "answer")?.map(|answer| FirstAnswer { request, answer }))
    }

    /// What ties the session to its token.
    pub async fn session_seal(&mut self, id: &str, now: Timestamp) -> Result<Option<String>> {
        let row = self.unexpired("sessions", id, now).await?;
        row.map(|row| row.get("seal")).transpose()
    }

    pub async fn upload(&mut self, id: &ConfigurationId, now: Timestamp) -> Result<Upload> {
        let Some(row) = self.unexpired("uploads", id.as_str(), now).await? else {
            return Ok(Upload::default());
        };
        Ok(Upload {
            digest: row.get("digest")?,
            bypassed_repository: row.get("bypassed_repository")?,
            uploader: row
                .get::<Option<&str>>("uploader")?
                .map(serde_json::from_str)
                .transpose()?,
        })
    }

    pub async fn slack_message<T: DeserializeOwned>(
        &mut self,
        channel: &SlackId,
        run: &RunId,
        now: Timestamp,
    ) -> Result<Option<T>> {
        self.state_of("slack_messages", &format!("{channel}/{run}"), now)
            .await
    }

    pub async fn slack_task<T: DeserializeOwned>(
        &mut self,
        id: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        self.state_of("slack_tasks", id, now).await
    }

    pub async fn alerts<T: DeserializeOwned>(
        &mut self,
        id: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        self.state_of("alerts", id, now).await
    }

    pub(super) async fn state_of<T: DeserializeOwned>(
        &mut self,
        table: &'static str,
        id: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let row = self.unexpired(table, id, now).await?;
        row.map_or(Ok(None), |row| document(&row, "state"))
    }

    async fn unexpired(
        &mut self,
        table: &'static str,
        id: &str,
        now: Timestamp,
    ) -> Result<Option<Row>> {
        let sql = Sql::new("SELECT * FROM").push(table);
        let sql = sql.push("WHERE id = ? AND expires_at > ?");
        Ok(self.fetch(sql.bind(id).bind(now)).await?.pop())
    }
}

/// One that cannot be read would expire anyway, so it is ignored rather than set aside.
pub(super) fn document<T: DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>> {
    let warn = |_: &_| tracing::warn!("ignored a short-lived record that cannot be read");
    Ok(serde_json::from_slice(row.bytes(column)?)
        .inspect_err(warn)
        .ok())
}

impl Tx {
    pub async fn save_first_answer(
        &mut self,
        key: &str,
        first: FirstAnswer,
        until: Timestamp,
    ) -> Result<()> {
        let values = [Some(first.request), Some(first.answer.get().to_owned())];
        self.replace("idempotency_keys", key, until, values).await
    }

    pub async fn save_session(&mut self, id: &str, seal: String, until: Timestamp) -> Result<()> {
        self.replace("sessions", id, until, [Some(seal)]).await
    }

    pub async fn remove_session(&mut self, id: &str) -> Result<()> {
        self.remove("sessions", id).await
    }

    pub async fn save_upload(
        &mut self,
        id: &ConfigurationId,
        upload: Upload,
        until: Timestamp,
    ) -> Result<()> {
        let uploader = upload
            .uploader
            .as_ref()
            .map(serde_json::to_string)
            .transpose()?;
        let values = [upload.digest, upload.bypassed_repository, uploader];
        self.replace("uploads", id.as_str(), until, values).await
    }

    pub async fn save_slack_message(
        &mut self,
        channel: &SlackId,
        run: &RunId,
        message: &impl Serialize,
        until: Timestamp,
    ) -> Result<()> {
        let (id, state) = (format!("{channel}/{run}"), serde_json::to_string(message)?);
        self.replace("slack_messages", &id, until, [Some(state)])
            .await
    }

    pub async fn save_slack_task(
        &mut self,
        id: &str,
        task: &impl Serialize,
        until: Timestamp,
    ) -> Result<()> {
        let state = serde_json::to_string(task)?;
        self.replace("slack_tasks", id, until, [Some(state)]).await
    }

    pub async fn save_alerts(
        &mut self,
        id: &str,
        alerts: &impl Serialize,
        until: Timestamp,
    ) -> Result<()> {
        self.replace("alerts", id, until, [Some(serde_json::to_string(alerts)?)])
            .await
    }

    /// Removes up to `limit` expired records, and counts them.
    pub async fn prune_expired(&mut self, now: Timestamp, limit: usize) -> Result<usize> {
        let mut removed = 0;
        for (table, key) in TABLES {
            let expired = Sql::new("SELECT").push(key).push("FROM").push(table);
            let sql = Sql::new("DELETE FROM").push(table).push("WHERE").push(key);
            let sql = sql.push("IN (").append(expired);
            let sql = sql.push("WHERE expires_at <= ? LIMIT ?) RETURNING 1");
            removed += self.count(sql.bind(now).bind(limit - removed)).await?;
        }
        Ok(removed)
    }

    /// `rest` is the columns after `id` and `expires_at`.
    pub(super) async fn replace<const N: usize>(
        &mut self,
        table: &'static str,
        id: &str,
        until: Timestamp,
        rest: [Option<String>; N],
    ) -> Result<()> {
        self.remove(table, id).await?;
        let row = [id.into(), until.into()]
            .into_iter()
            .chain(rest.map(Value::from));
        let sql = Sql::new("INSERT INTO").push(table).push("VALUES");
        self.execute(sql.tuple(row)).await
    }

    pub(super) async fn remove(&mut self, table: &'static str, id: &str) -> Result<()> {
        let sql = Sql::new("DELETE FROM").push(table).push("WHERE id = ?");
        self.execute(sql.bind(id)).await
    }
}

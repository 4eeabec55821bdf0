//! The commits that forges hear of, their runs, and what the forges have been sent.

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Reader, Result, Tx, sql::Sql};
use crate::domain::vcs::{CommitId, CommitRecord, RunOutcome};

const PAGE: usize = 50;
/// Of all a commit's runs together. No comment has room for so many.
const MAX_DESTROYED: usize = 5000;
/// What each run keeps all the same.
const MIN_DESTROYED: usize = 10;

fn run_key(commit: &CommitId, it: &RunOutcome) -> String {
    let kind = match it.is_speculative {
        true => format!("plan/{}", it.pull_request.unwrap_or(0)),
        false => "run".to_owned(),
    };
    format!("{commit}/{}/{kind}", it.workspace_id)
}

impl Reader {
    pub async fn commit_record(
        &mut self,
        id: &CommitId,
        now: Timestamp,
    ) -> Result<Option<CommitRecord>> {
        self.state_of("commits", id.as_str(), now).await
    }

    /// The one whose place `new` would take.
    pub async fn commit_run_like(
        &mut self,
        commit: &CommitId,
        new: &RunOutcome,
        now: Timestamp,
    ) -> Result<Option<RunOutcome>> {
        self.state_of("commit_runs", &run_key(commit, new), now)
            .await
    }

    /// One that cannot be read is an error, since the others alone could look like a success.
    pub async fn commit_runs(&mut self, commit: &CommitId) -> Result<Vec<RunOutcome>> {
        let (mut all, mut after, mut room) = (Vec::new(), String::new(), MAX_DESTROYED);
        loop {
            let sql = Sql::new(
                "SELECT id, state FROM commit_runs WHERE commit_id = ? AND id > ? ORDER BY id LIMIT ?",
            );
            let rows = self
                .fetch(sql.bind(commit.as_str()).bind(after.as_str()).bind(PAGE))
                .await?;
            for row in &rows {
                after = row.get("id")?;
                let mut it: RunOutcome = serde_json::from_slice(row.bytes("state")?)?;
                it.destroyed.truncate(room.max(MIN_DESTROYED));
                it.destroyed.shrink_to_fit();
                room = room.saturating_sub(it.destroyed.len());
                all.push(it);
            }
            if rows.len() < PAGE {
                return Ok(all);
            }
        }
    }

    pub async fn forge_post<T: DeserializeOwned>(
        &mut self,
        id: &str,
        now: Timestamp,
    ) -> Result<Option<T>> {
        self.state_of("forge_posts", id, now).await
    }
}

impl Tx {
    pub async fn save_commit_record(
        &mut self,
        record: &CommitRecord,
        until: Timestamp,
    ) -> Result<()> {
        self.replace(
            "commits",
            record.id().as_str(),
            until,
            [Some(serde_json::to_string(record)?)],
        )
        .await
    }

    pub async fn save_commit_run(
        &mut self,
        commit: &CommitId,
        outcome: &RunOutcome,
        until: Timestamp,
    ) -> Result<()> {
        let values = [commit.to_string(), serde_json::to_string(outcome)?].map(Some);
        self.replace("commit_runs", &run_key(commit, outcome), until, values)
            .await
    }

    /// They expire together, or a failure could go before the rest.
    pub async fn keep_commit_runs(&mut self, commit: &CommitId, until: Timestamp) -> Result<()> {
        let sql = Sql::new("UPDATE commit_runs SET expires_at = ? WHERE commit_id = ?");
        self.execute(sql.bind(until).bind(commit.as_str())).await
    }

    pub async fn save_forge_post(
        &mut self,
        id: &str,
        post: &impl Serialize,
        until: Timestamp,
    ) -> Result<()> {
        self.replace(
            "forge_posts",
            id,
            until,
            [Some(serde_json::to_string(post)?)],
        )
        .await
    }
}

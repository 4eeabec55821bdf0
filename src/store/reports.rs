//! What has been found out about runs, and the terms that they can be searched by.

use std::collections::BTreeSet;

use super::{
    Reader, Result, Tx,
    packing::{Effort, pack},
    sql::{Sql, Value},
};
use crate::domain::{
    details::Commit,
    glob::NamePattern,
    names::{CommitSha, RunId},
    report::{Findings, Milestone},
    resources::AddressPattern,
    selector::Tags,
};

/// For one run. They are written in one transaction, behind which webhooks wait.
const MAX_TERMS: usize = 20_000;
/// No resource's name has a space outside its keys, so none begins like this.
const COMMIT: &str = "commit ";
const SHORT_SHA: usize = 7;

/// What is kept beside a run's findings.
#[derive(Default)]
pub struct ReportMarks {
    pub announced: Option<Milestone>,
    /// As they were at the run's first report.
    pub tags: Option<Tags>,
}

impl Reader {
    pub async fn findings(&mut self, id: &RunId) -> Result<Findings> {
        Ok(self.record(id.as_str()).await?.unwrap_or_default())
    }

    pub async fn report_marks(&mut self, id: &RunId) -> Result<ReportMarks> {
        let sql = Sql::new("SELECT announced, tags FROM reports WHERE id = ?");
        let Some(row) = self.fetch(sql.bind(id.as_str())).await?.pop() else {
            return Ok(ReportMarks::default());
        };
        let announced = row.get::<i64>("announced")?;
        Ok(ReportMarks {
            announced: [Milestone::Final, Milestone::Plan]
                .into_iter()
                .find(|it| *it as i64 <= announced),
            tags: row
                .get::<Option<&str>>("tags")?
                .and_then(|it| serde_json::from_str(it).ok()),
        })
    }
}

impl Tx {
    /// `before` is what the caller found stored.
    pub async fn save_findings(
        &mut self,
        id: &RunId,
        findings: &Findings,
        before: &Findings,
    ) -> Result<()> {
        let json = serde_json::to_string(findings)?;
        let state = match self.connection.packs() {
            true => pack(json.as_bytes(), Effort::Lasting)?.into(),
            false => json.into(),
        };
        self.set_in_report(id, "state", state).await?;
        let changes = findings
            .changes
            .iter()
            .filter(|_| findings.changes != before.changes);
        let mut terms = BTreeSet::from_iter(findings.commit.iter().flat_map(terms_of_commit));
        for resource in changes.flat_map(|it| &it.resources) {
            if terms.len() < MAX_TERMS {
                terms.extend(resource.names());
            }
        }
        self.add_terms(terms.into_iter().map(|term| (id, term)))
            .await
    }

    /// Lets runs that have no findings be searched by their commits.
    pub async fn add_commits(&mut self, runs: &[(RunId, Commit)]) -> Result<()> {
        let terms = runs
            .iter()
            .flat_map(|(id, commit)| terms_of_commit(commit).map(move |term| (id, term)));
        self.add_terms(Vec::from_iter(terms)).await
    }

    pub async fn save_report_tags(&mut self, id: &RunId, tags: &Tags) -> Result<()> {
        self.set_in_report(id, "tags", serde_json::to_string(tags)?.into())
            .await
    }

    pub async fn mark_announced(&mut self, id: &RunId, milestone: Milestone) -> Result<()> {
        self.set_in_report(id, "announced", (milestone as i64).into())
            .await
    }

    /// Does nothing if retention has removed the run meanwhile.
    async fn set_in_report(
        &mut self,
        id: &RunId,
        column: &'static str,
        value: Value,
    ) -> Result<()> {
        let add =
            "INSERT INTO reports (id) SELECT id FROM runs WHERE id = ? ON CONFLICT DO NOTHING";
        self.execute(Sql::new(add).bind(id.as_str())).await?;
        let set = Sql::new("UPDATE reports SET")
            .push(column)
            .push("= ? WHERE id = ?");
        self.execute(set.bind(value).bind(id.as_str())).await
    }

    async fn add_terms(&mut self, terms: impl IntoIterator<Item = (&RunId, String)>) -> Result<()> {
        let rows = Vec::from_iter(
            terms
                .into_iter()
                .map(|(id, term)| [term.into(), id.as_str().into()]),
        );
        self.execute_each("INSERT INTO run_terms", rows, "ON CONFLICT DO NOTHING")
            .await
    }

    pub(super) async fn remove_reports(&mut self, ids: &[&str]) -> Result<()> {
        for statement in [
            "DELETE FROM reports WHERE id IN (",
            "DELETE FROM run_terms WHERE run_id IN (",
        ] {
            let rows = ids.iter().map(|id| [(*id).into()]);
            self.execute_each(statement, rows.collect(), ")").await?;
        }
        Ok(())
    }
}

/// The short hash is for the index, and the whole one for a longer prefix.
fn terms_of_commit(commit: &Commit) -> impl Iterator<Item = String> + use<> {
    let sha = commit.sha.parse::<CommitSha>().ok();
    sha.into_iter()
        .flat_map(|sha| [SHORT_SHA, usize::MAX].map(|length| commit_term(&sha, length)))
}

fn commit_term(sha: &CommitSha, length: usize) -> String {
    let digits = sha.as_str().chars().take(length);
    COMMIT
        .chars()
        .chain(digits)
        .collect::<String>()
        .to_lowercase()
}

/// What a run must have been found to change, or to come from, and who must have started it.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    pub resource: Option<AddressPattern>,
    pub commit: Option<CommitSha>,
    pub author: Option<NamePattern>,
}

impl Terms {
    /// A run's words are its workspace, its author and its message, so this trims the first away.
    pub(super) fn and_author(&self, sql: Sql) -> Sql {
        const REST: &str = "ltrim(words, 'abcdefghijklmnopqrstuvwxyz0123456789-_./')";
        match &self.author {
            Some(author) => sql.and_matches(REST, &[format!(" {author} *")]),
            None => sql,
        }
    }

    /// Those that an index finds, and those that have to be tried on each run.
    pub(super) fn conditions(&self) -> (Sql, Sql) {
        let commit = self.commit.iter().flat_map(|sha| {
            [
                commit_term(sha, SHORT_SHA),
                commit_term(sha, usize::MAX) + "*",
            ]
        });
        let (mut indexed, mut scanned) = (Sql::default(), Sql::default());
        for term in commit.chain(self.resource.as_ref().map(ToString::to_string)) {
            if term.contains('*') {
                // A pattern over resources, such as `*`, must not find commits.
                let among = if term.starts_with(COMMIT) {
                    ""
                } else {
                    "AND term NOT LIKE 'commit %'"
                };
                scanned = scanned
                    .push("AND EXISTS (SELECT 1 FROM run_terms WHERE run_id = runs.id")
                    .push(among);
                scanned = scanned.and_matches("term || ''", &[term]).push(")");
            } else {
                indexed = indexed
                    .push("AND id IN (SELECT run_id FROM run_terms WHERE term = ?)")
                    .bind(term.to_lowercase());
            }
        }
        (indexed, scanned)
    }
}

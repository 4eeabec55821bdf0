//! Finding runs by their words, at a cost that does not grow with the history.

use super::{
    Reader, Result, RunFilter, Terms,
    paging::Conditions,
    records::Record,
    selection::UNINDEXED_WORKSPACE_ID,
    sql::{CHUNK, Sql, padded},
};
use crate::domain::{
    names::WorkspaceId,
    overview::Attention,
    page::{Page, PageStart},
    run::Run,
    selector::WorkspaceFilter,
    status::Phase,
};

/// How many runs one page of a search looks through.
const REACH: usize = 5000;

#[derive(Debug, Clone, Default)]
pub struct Search {
    pub workspaces: WorkspaceFilter,
    /// Every one must occur.
    pub words: Vec<String>,
    /// All but the author are only for a search of the history.
    pub terms: Terms,
}

impl Search {
    pub(super) fn and_words(&self, sql: Sql, column: &'static str) -> Sql {
        let holds = |sql: Sql, word: &String| sql.and_matches(column, &[format!("*{word}*")]);
        self.words.iter().fold(sql, holds)
    }

    /// A word that looks like the start of a run's id may also be that.
    fn and_run_words(&self, sql: Sql) -> Sql {
        self.words.iter().fold(sql, |sql, word| {
            let column = match word.starts_with("run-") {
                true => "words || ' ' || lower(id)",
                false => "words",
            };
            sql.and_matches(column, &[format!("*{word}*")])
        })
    }

    /// For a query of a few runs.
    pub(super) fn narrow(&self, sql: Sql) -> Sql {
        let sql = sql.and_within(UNINDEXED_WORKSPACE_ID, &self.workspaces);
        self.and_run_words(self.terms.and_author(sql))
    }
}

pub const COUNT_RUNS: &str = "SELECT COUNT(*) AS total FROM runs";

impl Reader {
    /// Those at work come newest first, and the others oldest first. Also says how many there are.
    pub async fn live_runs(
        &mut self,
        attention: Attention,
        search: &Search,
        limit: usize,
    ) -> Result<(Vec<Run>, usize)> {
        let select = |columns| {
            let sql = Sql::new(columns)
                .push("WHERE attention = ?")
                .bind(attention as i64);
            search.narrow(sql)
        };
        let order = match attention {
            Attention::AtWork => "ORDER BY updated_at DESC LIMIT ?",
            _ => "ORDER BY updated_at LIMIT ?",
        };
        let runs = self
            .records(select(Run::SELECT).push(order).bind(limit))
            .await?;
        let total = self.total(runs.len(), limit, select(COUNT_RUNS)).await?;
        Ok((runs, total))
    }

    /// Those of these workspaces' runs that wait for a person.
    pub async fn undecided_runs(&mut self, workspaces: &[&WorkspaceId]) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for ids in workspaces.chunks(CHUNK) {
            let sql = Sql::new(Run::SELECT).push("WHERE attention = ?");
            let sql = sql
                .bind(Attention::Person as i64)
                .push("AND workspace_id || '' IN");
            let sql = sql.tuple(padded(ids).map(|id| id.as_str()));
            runs.extend(self.records::<Run>(sql.push("LIMIT 1000")).await?);
        }
        Ok(runs)
    }

    /// Newest first. A page can be short, or empty, and still have a next.
    pub async fn search_runs(
        &mut self,
        search: &Search,
        phase: Option<Phase>,
        start: Option<&PageStart>,
        limit: usize,
    ) -> Result<Page<Run>> {
        let filter = RunFilter {
            workspaces: search.workspaces.clone(),
            phases: Vec::from_iter(phase),
            is_final: None,
            terms: search.terms.clone(),
        };
        let Conditions {
            indexed,
            scanned,
            reach,
        } = filter.conditions();
        let conditions = Conditions {
            indexed,
            scanned: search.and_run_words(scanned),
            reach: reach.min(REACH),
        };
        self.newest_first(conditions, start, limit).await
    }

    /// Counts only if the list was cut short.
    pub(super) async fn total(&mut self, listed: usize, limit: usize, count: Sql) -> Result<usize> {
        if listed < limit {
            return Ok(listed);
        }
        Ok(self
            .fetch_one(count)
            .await?
            .get::<i64>("total")?
            .unsigned_abs() as usize)
    }
}

//! Finding runs by their words, at a cost that does not grow with the history.

use super::{Reader, Result, sql::Sql};
use crate::domain::{
    glob::{WorkspaceFilter, WorkspacePattern},
    overview::Attention,
    page::{Page, PageStart},
    run::Run,
    status::Phase,
};

/// How many runs one page of a search looks through.
const REACH: usize = 5000;

#[derive(Debug, Clone, Default)]
pub struct Search {
    /// It must name no organization, for which the small tables have no column.
    pub workspaces: WorkspaceFilter,
    /// Every one must occur.
    pub words: Vec<String>,
}

impl Search {
    pub(super) fn narrow(&self, sql: Sql, column: &'static str) -> Sql {
        let holds = |sql: Sql, word: &String| sql.and_matches(column, &[format!("*{word}*")]);
        self.words
            .iter()
            .fold(sql.and_within(&self.workspaces), holds)
    }
}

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
                .push("FROM runs WHERE attention = ?")
                .bind(attention as i64);
            search.narrow(sql, "words")
        };
        let order = match attention {
            Attention::AtWork => "ORDER BY updated_at DESC LIMIT ?",
            _ => "ORDER BY updated_at LIMIT ?",
        };
        let runs = self
            .states(select("SELECT state").push(order).bind(limit))
            .await?;
        let total = self
            .total(runs.len(), limit, select("SELECT COUNT(*) AS total"))
            .await?;
        Ok((runs, total))
    }

    /// Newest first. A page can be short, or empty, and still have a next.
    pub async fn search_runs(
        &mut self,
        search: &Search,
        phase: Option<Phase>,
        start: Option<&PageStart>,
        limit: usize,
    ) -> Result<Page<Run>> {
        // Only what one index serves, so that finding the end of the reach reads no run.
        let workspace = match search.workspaces.asked.as_slice() {
            [only] if !only.as_str().contains('*') => Some(only.as_str().to_lowercase()),
            _ => None,
        };
        let is_allowed = |name: &String| {
            let allows = |all: &Vec<WorkspacePattern>| {
                name.parse()
                    .is_ok_and(|it| all.iter().any(|pattern| pattern.matches(&it)))
            };
            search.workspaces.allowed.as_ref().is_none_or(allows)
        };
        let workspace = workspace.filter(is_allowed);
        let phase = phase.map(<&str>::from);
        let indexed = |columns| {
            let sql = Sql::new(columns)
                .push("FROM runs WHERE 1 = 1")
                .push_some("AND workspace = ?", workspace.clone());
            sql.push_some("AND phase = ?", phase.filter(|_| workspace.is_none()))
        };
        let last = indexed("SELECT created_at")
            .newest_first(start, 1)
            .push("OFFSET ?")
            .bind(REACH);
        let end = match self.fetch(last).await?.pop() {
            Some(row) => Some(PageStart {
                time: row.time("created_at")?,
                // Sorts before every id. The run's own may be none of the caller's business.
                id: "-".to_owned(),
            }),
            None => None,
        };
        // Joined to nothing, the phase cannot draw the planner away from that index.
        let mut sql = search
            .narrow(indexed("SELECT state"), "words")
            .push_some("AND phase || '' = ?", phase);
        if let Some(end) = &end {
            sql = sql
                .push("AND (created_at, id) >= (?, ?)")
                .bind(end.time)
                .bind(end.id.as_str());
        }
        let runs: Vec<Run> = self.states(sql.newest_first(start, limit + 1)).await?;
        let page = Page::cut(runs, limit, |run| {
            (run.facts.created_at, run.id.to_string())
        });
        Ok(Page {
            next: page.next.or(end),
            ..page
        })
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

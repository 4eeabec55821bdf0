//! Listing and searching runs.

use super::{Overview, sieve::Sieve};
use crate::{
    api::{self, Convert, NamePattern, PageStart, Phase, Workspace, WorkspacePattern},
    domain::{
        access::{Permit, Principal, rights::Read},
        names::InvalidName,
        run::Run,
        selector::{Condition, Selector, Subject, Variable},
    },
    runtime::{Error, Result},
    services::serving::page_size,
    store::{RunFilter, Search, Terms},
};

const MAX_WORDS: usize = 8;
const PAGE: usize = 50;
/// An `if` has the reports of this many runs in memory at once.
const REPORTS_AT_ONCE: usize = 10;

#[derive(Default)]
pub struct Question {
    /// Words, or phrases in quotes, that a run's workspace, author or message must have. One that
    /// starts with `author:`, `project:`, `tag:`, `resource:` or `commit:` chooses by that.
    pub text: String,
    pub author: Option<NamePattern>,
    pub selector: Selector,
}

pub struct Found {
    pub runs: Vec<api::Run>,
    pub next: Option<PageStart>,
    /// Those whose names have the words, however long ago they ran.
    pub workspaces: Vec<Workspace>,
}

impl Question {
    fn for_principal(&self, principal: &Principal) -> std::result::Result<Search, InvalidName> {
        let mut search = Search {
            workspaces: principal.asking(self.selector.clone()),
            ..Search::default()
        };
        search.terms.author.clone_from(&self.author);
        for word in words_of(&self.text) {
            match word.split_once(':') {
                Some(("author" | "project" | "tag" | "resource" | "commit", "")) => {}
                Some(("author", name)) => search.terms.author = Some(name.parse()?),
                Some(("project", name)) => search.workspaces.asked.projects.push(name.parse()?),
                Some(("tag", tag)) => search.workspaces.asked.tags.push(tag.parse()?),
                Some(("resource", address)) => search.terms.resource = Some(address.parse()?),
                Some(("commit", sha)) => search.terms.commit = Some(sha.parse()?),
                _ => search.words.push(word.chars().take(100).collect()),
            }
        }
        Ok(search)
    }
}

/// Quotes keep a phrase together. Those within brackets belong to a resource's address.
pub fn words_of(text: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    let (mut in_quotes, mut in_brackets) = (false, false);
    for c in text.chars().map(|c| if c.is_control() { ' ' } else { c }) {
        in_brackets = (in_brackets || c == '[') && c != ']';
        match c {
            '"' | '“' | '”' | '„' if !in_brackets => in_quotes = !in_quotes,
            _ if c.is_whitespace() && !in_quotes => {
                in_brackets = false;
                words.push(std::mem::take(&mut word));
            }
            _ => word.push(c),
        }
    }
    let words = words.into_iter().chain([word]);
    (words.filter(|it| !it.trim().is_empty()).take(MAX_WORDS)).collect()
}

impl Overview {
    /// People type only the start of a name. A whole name still means that one workspace.
    pub async fn widened(
        &self,
        principal: &Permit<Read>,
        mut patterns: Vec<WorkspacePattern>,
    ) -> Result<Vec<WorkspacePattern>> {
        for pattern in patterns.iter_mut().filter(|it| !it.as_str().contains('*')) {
            let filter = principal.asking(Selector::of_workspaces(vec![pattern.clone()]));
            if !self.runtime.store.read().has_workspace(&filter).await?
                && let Ok(wider) = format!("{pattern}*").parse()
            {
                *pattern = wider;
            }
        }
        Ok(patterns)
    }

    pub(super) async fn search_for(
        &self,
        principal: &Principal,
        question: &Question,
    ) -> Result<Search> {
        let search = question
            .for_principal(principal)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        self.access.prepare_for(&search.workspaces.asked).await?;
        Ok(search)
    }

    pub async fn runs(
        &self,
        principal: &Permit<Read>,
        query: api::RunsQuery,
    ) -> Result<api::RunPage> {
        let (selector, limit) = (query.selector(), page_size(query.limit, 1000)?);
        let mut sieve = Sieve::new(
            &self.runtime,
            &selector,
            &[Variable::Report, Variable::Workspace],
        )?;
        self.access.prepare_for(&selector).await?;
        let filter = RunFilter {
            workspaces: principal.asking(selector),
            phases: query.phase.0.convert(),
            is_final: query.is_final,
            terms: Terms {
                resource: query.resource,
                commit: query.commit,
                author: query.author,
            },
        };
        let mut reader = self.runtime.store.scan().await?;
        let page = reader
            .list_runs(&filter, query.cursor.as_ref(), limit)
            .await?;
        // With the turn to scan, so that few are evaluated at once.
        let runs = match &query.condition {
            Some(condition) => self.matching(&page.items, condition, &mut sieve).await?,
            None => page.items.iter().map(api::Run::summary).collect(),
        };
        Ok(api::RunPage {
            runs,
            next: page.next,
            warning: sieve.warning("runs"),
        })
    }

    async fn matching(
        &self,
        runs: &[Run],
        condition: &Condition,
        sieve: &mut Sieve<'_>,
    ) -> Result<Vec<api::Run>> {
        let mut kept = Vec::new();
        for runs in runs.chunks(REPORTS_AT_ONCE) {
            let mut candidates = Vec::new();
            for run in runs {
                let report = match condition.uses(Variable::Report) {
                    true => Some(self.reports.stored_report(run).await?),
                    false => None,
                };
                let place = self.runtime.store.read().described(run.place()).await?;
                candidates.push((api::Run::summary(run), report, place));
            }
            let matching = sieve.keep(candidates, |(_, report, place)| Subject {
                report: report
                    .as_ref()
                    .and_then(|it| it.facts().ok())
                    .unwrap_or_default(),
                ..place.into()
            });
            kept.extend(matching.await?.into_iter().map(|it| it.0));
        }
        Ok(kept)
    }

    pub async fn search_runs(
        &self,
        principal: &Permit<Read>,
        question: &Question,
        phase: Option<Phase>,
        start: Option<&PageStart>,
    ) -> Result<Found> {
        let search = self.search_for(principal, question).await?;
        let mut reader = self.runtime.store.scan().await?;
        let page = reader
            .search_runs(&search, phase.convert(), start, PAGE)
            .await?;
        Ok(Found {
            runs: page.items.iter().map(api::Run::summary).collect(),
            next: page.next,
            workspaces: match search.words.is_empty() {
                true => Vec::new(),
                false => reader.workspaces_like(&search, 12).await?,
            },
        })
    }
}

//! Brings a commit's status, and the comments of its pull requests, up to date.
//!
//! An event only names the commit. What is sent comes from the runs as they are now, and from the
//! head that the forge reports now, so no late event can put an old result over a newer one.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{
    Forge, PullRequest, Status,
    client::Result,
    comment::{self, Subject},
};
use crate::{
    api::{CommitUpdate, Event},
    config,
    domain::{
        delivery::{Answer, AttemptResult},
        names::CommitSha,
        time::TimeExt,
        vcs::{
            CommitStatus, RepositoryUrl, RunOutcome, Site, State, Totals, best_by_workspace,
            deciding_runs,
        },
    },
    runtime::Runtime,
    services::delivery::{Context, Transport},
};

/// Of 100 comments each.
const MAX_COMMENT_PAGES: u32 = 100;
/// So many time-outs after a comment was sent with no clear answer, it is taken to have been lost.
const SETTLE_TIMEOUTS: u32 = 4;
/// GitLab's limit.
const MAX_LINK_LENGTH: usize = 255;

pub struct Publisher<F> {
    forge: F,
    site: Site,
    context: String,
    shows_errors_in_public: bool,
    settle_time: Duration,
    account: OnceCell<String>,
}

/// What we know of our comment in one pull request. Stored as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Posted {
    #[default]
    Unknown,
    /// It was sent at that time, and may or may not have been created.
    InDoubt(Timestamp),
    Comment(u64),
}

/// One delivery, in one repository.
struct Update<'a, F> {
    publisher: &'a Publisher<F>,
    forge: &'a F,
    runtime: &'a Runtime,
    url: &'a RepositoryUrl,
    repository: &'a str,
}

impl<F: Forge> Publisher<F> {
    pub fn new(forge: F, settings: &config::Forge) -> Self {
        Self {
            forge,
            site: settings.site.clone(),
            context: settings.context.clone(),
            shows_errors_in_public: settings.shows_errors_in_public,
            settle_time: settings.timeout.saturating_mul(SETTLE_TIMEOUTS),
            account: OnceCell::new(),
        }
    }

    async fn deliver(&self, runtime: &Runtime, event: &Event) -> Result<Answer> {
        let Some(commit) = event.data_as::<CommitUpdate>() else {
            let account = self.forge.account().await?;
            return Ok(AttemptResult::Delivered.saying(format_args!(
                "signed in as {account}; its rights were not tried"
            )));
        };
        let url = &commit.repository;
        let is_ours = runtime
            .interests()
            .forge_for(url)
            .is_some_and(|it| it.name == self.site.name);
        let record = runtime
            .store
            .read()
            .commit_record(&url.commit(&commit.sha), runtime.now())
            .await?;
        match self.site.name_of(url) {
            // A later event of the commit does the work of both.
            Some(repository)
                if is_ours && record.is_some_and(|it| it.version <= commit.version) =>
            {
                Update {
                    publisher: self,
                    forge: &self.forge,
                    runtime,
                    url,
                    repository,
                }
                .publish(&commit)
                .await
            }
            _ => Ok(AttemptResult::Skipped.saying("")),
        }
    }
}

impl<F: Forge> Transport for Publisher<F> {
    fn send<'a>(&'a self, context: &'a Context, event: &'a Event) -> BoxFuture<'a, Answer> {
        Box::pin(async {
            self.deliver(&context.runtime, event)
                .await
                .unwrap_or_else(|it| it.answer)
        })
    }

    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async {
            self.forge
                .account()
                .await
                .map(drop)
                .map_err(|it| anyhow::anyhow!(it.answer.text))
        })
    }
}

impl<F: Forge> Update<'_, F> {
    async fn publish(&self, commit: &CommitUpdate) -> Result<Answer> {
        let runs = self.runs_of(&commit.sha).await?;
        if runs.is_empty() {
            return Ok(AttemptResult::Skipped.saying(""));
        }
        let has_applies = runs.iter().any(|it| !it.is_speculative);
        let comments = match self.update_comments(commit, has_applies).await {
            Err(failure) if failure.is_throttled() => return Err(failure),
            comments => comments,
        };
        // A branch rule waits for the status, so it is sent even if a comment is refused.
        let status = self.update_status(&commit.sha, runs).await?;
        comments.map(|()| AttemptResult::Delivered.saying(status.description))
    }

    async fn update_status(&self, sha: &CommitSha, runs: Vec<RunOutcome>) -> Result<CommitStatus> {
        let runs = deciding_runs(runs);
        let (summary, context) = (Totals::of(&runs).status(), &self.publisher.context);
        let key = format!("status {context} {}", self.url.commit(sha));
        if self.recall(&key).await?.as_ref() != Some(&summary) {
            let dashboard = self
                .runtime
                .interests()
                .link(format_args!("runs?q=commit:{sha}"));
            let worst = runs
                .iter()
                .min_by_key(|it| !it.state.has_failed())
                .and_then(|it| it.url.clone());
            let link = dashboard
                .map(String::from)
                .or(worst)
                .filter(|it| it.len() <= MAX_LINK_LENGTH);
            // After an unclear answer, the forge may have either status.
            self.remember(&key, &None::<CommitStatus>).await?;
            self.forge
                .set_status(
                    self.repository,
                    sha,
                    Status {
                        context,
                        summary: &summary,
                        link: link.as_deref(),
                    },
                )
                .await?;
            self.remember(&key, &summary).await?;
        }
        Ok(summary)
    }

    async fn update_comments(&self, commit: &CommitUpdate, has_applies: bool) -> Result<()> {
        let mut pulls = Vec::new();
        // TFE does not say which pull request a merge came from.
        if has_applies {
            pulls = self
                .forge
                .pull_requests_of(self.repository, &commit.sha)
                .await?;
            pulls.retain(|it| {
                it.is_merged && (it.head == commit.sha || it.merge_commits.contains(&commit.sha))
            });
        }
        let mut missing = None;
        for number in &commit.pull_requests {
            if pulls.iter().all(|it| it.number != *number) {
                match self.forge.pull_request(self.repository, *number).await {
                    // A job can name one that does not exist, which must not silence the others.
                    Err(failure) if failure.is_refusal(&[404]) => missing = Some(failure),
                    pull => pulls.push(pull?),
                }
            }
        }
        for pull in &pulls {
            self.update_comment(pull).await?;
        }
        missing.filter(|_| pulls.is_empty()).map_or(Ok(()), Err)
    }

    async fn update_comment(&self, pull: &PullRequest) -> Result<()> {
        let mut runs = self.runs_of(&pull.head).await?;
        // Another pull request can have the same head, and other workspaces.
        runs.retain(|it| it.pull_request.is_none_or(|number| number == pull.number));
        for sha in pull.merge_commits.iter().filter(|it| **it != pull.head) {
            runs.extend(
                self.runs_of(sha)
                    .await?
                    .into_iter()
                    .filter(|it| !it.is_speculative),
            );
        }
        let mut runs = best_by_workspace(runs, |it| {
            (pull.is_merged && !it.is_speculative, it.order())
        });
        for it in runs
            .iter_mut()
            .filter(|it| pull.is_merged && it.is_speculative && it.state != State::NoChanges)
        {
            (it.state, it.error) = (State::NoRunYet, None);
        }
        let shows_errors = self.publisher.shows_errors_in_public
            || runs.iter().all(|it| it.error.is_none())
            || self.forge.is_private(self.repository).await?;
        let subject = Subject {
            context: &self.publisher.context,
            head: &pull.head,
            is_merged: pull.is_merged,
            shows_errors,
        };
        let has_runs = !runs.is_empty();
        self.put_comment(pull.number, &comment::render(&subject, runs), has_runs)
            .await
    }

    /// No forge can create a comment only if there is none, so we look first, and remember having asked.
    async fn put_comment(&self, number: u64, body: &str, may_add: bool) -> Result<()> {
        let (forge, repository) = (self.forge, self.repository);
        let key = format!("comment {} {}#{number}", self.publisher.context, self.url);
        let posted = self.recall(&key).await?.unwrap_or_default();
        if let Posted::Comment(id) = posted {
            match forge.edit_comment(repository, number, id, body).await {
                // It has been deleted, or is that of an account that we no longer use.
                Err(failure) if failure.is_refusal(&[403, 404]) => {}
                edited => return edited,
            }
        }
        if let Some(id) = self.find_comment(number).await? {
            self.remember(&key, &Posted::Comment(id)).await?;
            return forge.edit_comment(repository, number, id, body).await;
        }
        if let Posted::InDoubt(since) = posted
            && let Some(rest) = self
                .publisher
                .settle_time
                .checked_sub(self.runtime.now().elapsed_since(since))
        {
            let why =
                AttemptResult::Deferred.saying("a comment had no clear answer, and may yet appear");
            return Err(Answer {
                retry_after: Some(rest),
                ..why
            }
            .into());
        }
        if !may_add {
            return Ok(());
        }
        self.remember(&key, &Posted::InDoubt(self.runtime.now()))
            .await?;
        let added = forge.add_comment(repository, number, body).await;
        match &added {
            Ok(id) => self.remember(&key, &Posted::Comment(*id)).await?,
            Err(failure) if failure.is_unclear => {}
            Err(_) => self.remember(&key, &Posted::Unknown).await?,
        }
        added.map(drop)
    }

    /// Anybody can write the marker, so the author counts too.
    async fn find_comment(&self, number: u64) -> Result<Option<u64>> {
        let account = self
            .publisher
            .account
            .get_or_try_init(|| self.forge.account())
            .await?;
        let marker = comment::marker(&self.publisher.context);
        for page in 1..=MAX_COMMENT_PAGES {
            let (comments, has_more) = self.forge.comments(self.repository, number, page).await?;
            let ours = comments
                .iter()
                .find(|it| it.author.as_ref() == Some(account) && it.body.starts_with(&marker));
            if ours.is_some() || !has_more {
                return Ok(ours.map(|it| it.id));
            }
        }
        Err(AttemptResult::Undeliverable
            .saying(format_args!(
                "pull request {number} has too many comments to search"
            ))
            .into())
    }

    async fn runs_of(&self, sha: &CommitSha) -> Result<Vec<RunOutcome>> {
        Ok(self
            .runtime
            .store
            .read()
            .commit_runs(&self.url.commit(sha))
            .await?)
    }

    async fn recall<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self
            .runtime
            .store
            .read()
            .forge_post::<Option<T>>(key, self.runtime.now())
            .await?
            .flatten())
    }

    async fn remember(&self, key: &str, post: &(impl Serialize + Sync)) -> Result<()> {
        let mut tx = self.runtime.store.write().await?;
        tx.save_forge_post(key, post, self.runtime.after(self.runtime.rules.retention))
            .await?;
        Ok(tx.commit().await?)
    }
}

//! Forges: one living comment for each pull request, and one status for each commit.
//!
//! Each forge is a sink of `runbell.commit.updated`. `publisher` decides what to send, `comment` words it,
//! and `github` and `gitlab` know the routes. Gitea has GitHub's.

mod client;
mod comment;
mod github;
mod github_app;
mod gitlab;
mod publisher;

use std::time::Duration;

use self::{
    client::{Client, Result},
    github::GitHub,
    gitlab::GitLab,
    publisher::Publisher,
};
use crate::{
    config::{self, ForgeLogin, Start},
    domain::{
        delivery::{Filter, Policy},
        event::EventType,
        names::CommitSha,
        vcs::{CommitStatus, ForgeKind},
    },
    services::delivery::{Sink, Transport},
};

/// GitHub allows 80 writes a minute and 500 an hour, and an update makes about two.
const GITHUB_LIMITS: &[(usize, Duration)] =
    &[(40, Duration::from_mins(1)), (250, Duration::from_hours(1))];
/// GitLab allows 300 notes a minute by default.
const OTHER_LIMITS: &[(usize, Duration)] = &[(120, Duration::from_mins(1))];

struct PullRequest {
    number: u64,
    head: CommitSha,
    is_merged: bool,
    /// What the merge put on the base branch. A fast-forward puts the head there.
    merge_commits: Vec<CommitSha>,
}

struct Comment {
    id: u64,
    author: Option<String>,
    body: String,
}

/// `repository` is a name such as `acme/infra`.
trait Forge: Send + Sync + 'static {
    /// The name under which our comments appear.
    fn account(&self) -> impl Future<Output = Result<String>> + Send;
    fn is_private(&self, repository: &str) -> impl Future<Output = Result<bool>> + Send;
    fn pull_request(
        &self,
        repository: &str,
        number: u64,
    ) -> impl Future<Output = Result<PullRequest>> + Send;
    /// Those that the commit may have come from.
    fn pull_requests_of(
        &self,
        repository: &str,
        sha: &CommitSha,
    ) -> impl Future<Output = Result<Vec<PullRequest>>> + Send;
    /// Oldest first, from page 1. Also says whether another page follows.
    fn comments(
        &self,
        repository: &str,
        number: u64,
        page: u32,
    ) -> impl Future<Output = Result<(Vec<Comment>, bool)>> + Send;
    /// Returns its id.
    fn add_comment(
        &self,
        repository: &str,
        number: u64,
        body: &str,
    ) -> impl Future<Output = Result<u64>> + Send;
    fn edit_comment(
        &self,
        repository: &str,
        number: u64,
        id: u64,
        body: &str,
    ) -> impl Future<Output = Result<()>> + Send;
    fn set_status(
        &self,
        repository: &str,
        sha: &CommitSha,
        status: Status<'_>,
    ) -> impl Future<Output = Result<()>> + Send;
}

struct Status<'a> {
    context: &'a str,
    summary: &'a CommitStatus,
    link: Option<&'a str>,
}

/// Makes no call, so that a forge that is down stops no start.
pub fn sink(settings: config::Forge) -> anyhow::Result<Sink> {
    let (client, kind) = (Client::new(&settings)?, settings.site.kind);
    let transport: Box<dyn Transport> = match (kind, settings.login.clone()) {
        (ForgeKind::GitLab, ForgeLogin::Token(token)) => {
            Box::new(Publisher::new(GitLab { client, token }, &settings))
        }
        (_, login) => Box::new(Publisher::new(GitHub::new(client, kind, login), &settings)),
    };
    Ok(Sink {
        name: settings.site.name,
        kind: kind.into(),
        target: settings.api_url.origin().ascii_serialization(),
        filters: vec![Filter {
            types: vec![EventType::CommitUpdated.to_string().parse()?],
            ..Filter::default()
        }],
        start: Start::Now,
        policy: Policy {
            retry: settings.retry,
            // Two commits can share a comment.
            concurrency: 1,
            limits: if kind == ForgeKind::GitHub {
                GITHUB_LIMITS
            } else {
                OTHER_LIMITS
            },
        },
        transport,
    })
}

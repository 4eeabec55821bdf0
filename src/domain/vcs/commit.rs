//! Naming a commit on a forge.

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::domain::{
    details::Commit,
    names::{CommitSha, InvalidName, checked_string, is_word, travels_as_text},
    time::{TimeExt, doubled},
};

/// Of one commit.
const MAX_PULL_REQUESTS: usize = 10;
/// Between a commit's updates. It doubles, so that a few workspaces show at once and hundreds cost few requests.
const UPDATE_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

checked_string!(
    /// Such as `github.com/acme/infra@` and the hash.
    CommitId, "a commit's id", |text: &str| text.contains('@')
);

/// A repository's page, such as `https://github.com/acme/infra`. Forges ignore case, so it is kept in lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RepositoryUrl(Url);

travels_as_text!(RepositoryUrl);

impl RepositoryUrl {
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// Such as `acme/infra`.
    pub fn path(&self) -> &str {
        self.0.path().trim_start_matches('/')
    }

    pub fn commit(&self, sha: &CommitSha) -> CommitId {
        CommitId(format!("{}/{}@{sha}", self.0.authority(), self.path()))
    }

    /// Its name on the forge whose pages start at `root`, if it is there.
    pub fn name_below(&self, root: &Url) -> Option<&str> {
        let prefix = root.path().trim_end_matches('/').to_lowercase() + "/";
        let is_there = (root.host(), root.port()) == (self.0.host(), self.0.port());
        self.0.path().strip_prefix(&prefix).filter(|_| is_there)
    }
}

impl FromStr for RepositoryUrl {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let is_name = |segment: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
            !segment.is_empty() && segment.chars().all(allowed)
        };
        let is_plain = |url: &Url| {
            let segments = Vec::from_iter(url.path_segments().into_iter().flatten());
            matches!(url.scheme(), "https" | "http")
                && (url.username(), url.password(), url.query(), url.fragment())
                    == ("", None, None, None)
                && segments.len() >= 2
                && segments.into_iter().all(is_name)
        };
        let page = text.trim().trim_end_matches('/').to_lowercase();
        let url = page.trim_end_matches(".git").parse().ok();
        url.filter(|it| is_word(&page) && is_plain(it))
            .map(Self)
            .ok_or_else(|| {
                // Not the text itself: a URL to clone from can hold a token.
                InvalidName::new(
                    "that",
                    "a repository's page, such as https://github.com/acme/infra",
                )
            })
    }
}

impl fmt::Display for RepositoryUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommitRef {
    pub repository: RepositoryUrl,
    /// Whole, and in lower case.
    pub sha: CommitSha,
    pub pull_request: Option<u64>,
}

impl CommitRef {
    /// `None` unless the hash is whole.
    pub fn new(repository: RepositoryUrl, sha: &str, pull_request: Option<u64>) -> Option<Self> {
        Some(Self {
            repository,
            sha: sha
                .to_lowercase()
                .parse()
                .ok()
                .filter(CommitSha::is_whole)?,
            pull_request: pull_request.filter(|it| *it > 0),
        })
    }

    /// From the commit's page. GitLab has `/-/commit/` where the others have `/commit/`.
    pub fn at(page: &str, pull_request: Option<u64>) -> Option<Self> {
        let (repository, sha) = page.rsplit_once("/commit/")?;
        Self::new(
            repository.trim_end_matches("/-").parse().ok()?,
            sha,
            pull_request,
        )
    }

    pub fn of(commit: &Commit) -> Option<Self> {
        Self::at(
            commit.url.as_ref()?,
            commit.pull_request.as_ref().map(|it| it.number),
        )
    }
}

/// A commit that has runs. Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommitRecord {
    pub repository: RepositoryUrl,
    pub sha: CommitSha,
    pub pull_requests: BTreeSet<u64>,
    /// How often its changes have been announced.
    pub version: u32,
    pub announced_at: Timestamp,
}

impl CommitRecord {
    pub fn new(commit: &CommitRef) -> Self {
        Self {
            repository: commit.repository.clone(),
            sha: commit.sha.clone(),
            pull_requests: BTreeSet::new(),
            version: 0,
            announced_at: Timestamp::default(),
        }
    }

    pub fn id(&self) -> CommitId {
        self.repository.commit(&self.sha)
    }

    /// The oldest make room.
    pub fn add_pull_request(&mut self, number: Option<u64>) {
        self.pull_requests.extend(number);
        if self.pull_requests.len() > MAX_PULL_REQUESTS {
            self.pull_requests.pop_first();
        }
    }

    pub fn next_announcement(&self) -> Timestamp {
        let (first, longest) = UPDATE_PAUSES;
        self.announced_at
            .plus(doubled(first, self.version.saturating_sub(1), longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commits_page_names_its_repository_on_one_forge_alone() {
        let name = |page: &str, root: &str| {
            let commit = CommitRef::at(&format!("{page}/commit/{}", "A1".repeat(20)), None)?;
            assert_eq!(commit.sha.as_str(), "a1".repeat(20));
            commit
                .repository
                .name_below(&root.parse().unwrap())
                .map(str::to_owned)
        };
        let root = "https://git.test";
        for (page, root, expected) in [
            ("https://git.test/Acme/Infra", root, Some("acme/infra")),
            (
                "https://git.test/acme/commit/infra/-",
                root,
                Some("acme/commit/infra"),
            ),
            (
                "https://git.test/lab/acme/infra/-",
                "https://git.test/Lab/",
                Some("acme/infra"),
            ),
            (
                "https://git.test/labs/acme/infra",
                "https://git.test/lab",
                None,
            ),
            ("https://git.test:8443/acme/infra", root, None),
            ("https://git.test.example.com/acme/infra", root, None),
            ("https://git.test@example.com/acme/infra", root, None),
            ("https://git.test/acme/x%2f..%2fy", root, None),
            ("https://git.test/acme/../user", root, None),
            ("https://git.test/acme/infra?x=", root, None),
        ] {
            assert_eq!(name(page, root).as_deref(), expected, "{page}");
        }
        assert_eq!(
            CommitRef::at("https://git.test/acme/infra/commit/a1a1a1a", None),
            None
        );
    }
}

//! Commits on forges.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CommitSha, RepositoryUrl};
use crate::domain::vcs::CommitRecord;

/// The commit that a configuration was packed from. A CI job's JWT can name only the job's own repository.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceCommit {
    pub repository: RepositoryUrl,
    /// The whole hash. For a pull request, that of its head.
    pub sha: CommitSha,
    /// Its number.
    #[serde(default)]
    pub pull_request: Option<u64>,
}

/// The data of `runbell.commit.updated`: some runs of the commit have moved.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CommitUpdate {
    pub repository: RepositoryUrl,
    pub sha: CommitSha,
    /// The numbers of those that it was planned for.
    pub pull_requests: Vec<u64>,
    /// Rises with each of the commit's events.
    pub version: u32,
}

impl From<CommitRecord> for CommitUpdate {
    fn from(it: CommitRecord) -> Self {
        Self {
            repository: it.repository,
            sha: it.sha,
            pull_requests: it.pull_requests.into_iter().collect(),
            version: it.version,
        }
    }
}

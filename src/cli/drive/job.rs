//! The commit and the pull request of the CI job that we run in.

use std::{env, fs};

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::{api::SourceCommit, cli::output::progress};

/// `None` outside GitHub Actions, Gitea Actions and GitLab CI. The run matters more than its comment, so a fault only warns.
pub fn commit() -> Option<SourceCommit> {
    let found = match (variable("GITHUB_REPOSITORY"), variable("CI_PROJECT_URL")) {
        (Ok(repository), _) => in_actions(&repository),
        (_, Ok(project)) => in_gitlab(&project),
        _ => return None,
    };
    let whole = |it: SourceCommit| {
        ensure!(
            it.sha.is_whole(),
            "the job's variables have only {} of the commit's hash",
            it.sha
        );
        Ok(it)
    };
    found
        .and_then(whole)
        .inspect_err(|error| {
            progress(format_args!(
                "Warning: no pull request will show this run: {error:#}."
            ))
        })
        .ok()
}

fn variable(name: &str) -> anyhow::Result<String> {
    env::var(name)
        .ok()
        .filter(|it| !it.is_empty())
        .with_context(|| format!("${name} is not set"))
}

fn in_actions(repository: &str) -> anyhow::Result<SourceCommit> {
    #[derive(Deserialize)]
    struct Event {
        pull_request: Option<PullRequest>,
    }
    #[derive(Deserialize)]
    struct PullRequest {
        number: u64,
        head: Head,
    }
    #[derive(Deserialize)]
    struct Head {
        sha: String,
    }
    ensure!(
        !variable("GITHUB_EVENT_NAME").is_ok_and(|it| it == "pull_request_target"),
        "in a pull_request_target job, the folder may be the base branch's"
    );
    let read = |path| anyhow::Ok(serde_json::from_slice::<Event>(&fs::read(path)?)?.pull_request);
    let pull = variable("GITHUB_EVENT_PATH")
        .map_or(Ok(None), read)
        .context("cannot read $GITHUB_EVENT_PATH")?;
    // For a pull request, GITHUB_SHA is a trial merge, on which no status would show.
    let sha = pull
        .as_ref()
        .map_or_else(|| variable("GITHUB_SHA"), |it| Ok(it.head.sha.clone()))?;
    let server = variable("GITHUB_SERVER_URL")?;
    Ok(SourceCommit {
        repository: format!("{}/{repository}", server.trim_end_matches('/')).parse()?,
        sha: sha.parse()?,
        pull_request: pull.map(|it| it.number),
    })
}

fn in_gitlab(project: &str) -> anyhow::Result<SourceCommit> {
    // In a fork's pipeline, the number is that of another project's merge request.
    let is_own = variable("CI_MERGE_REQUEST_PROJECT_URL").map_or(true, |it| it == project);
    let number = variable("CI_MERGE_REQUEST_IID").ok().filter(|_| is_own);
    // Only a pipeline for merged results has this, and there CI_COMMIT_SHA is a trial merge.
    let sha =
        variable("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA").or_else(|_| variable("CI_COMMIT_SHA"))?;
    Ok(SourceCommit {
        repository: project.parse()?,
        sha: sha.parse()?,
        pull_request: number
            .map(|it| it.parse())
            .transpose()
            .context("$CI_MERGE_REQUEST_IID")?,
    })
}

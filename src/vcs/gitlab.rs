//! GitLab's API, in which a pull request is a merge request and a comment is a note.

use reqwest::{Method, RequestBuilder, header::HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Comment, Forge, PullRequest, Status,
    client::{Client, Result},
};
use crate::domain::{names::CommitSha, vcs::Verdict};

pub struct GitLab {
    pub client: Client,
    pub token: SecretString,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    sha: CommitSha,
    state: String,
    merge_commit_sha: Option<CommitSha>,
    squash_commit_sha: Option<CommitSha>,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    author: Option<User>,
    #[serde(default)]
    body: String,
}

#[derive(Serialize)]
struct Text<'a> {
    body: &'a str,
}

impl From<MergeRequest> for PullRequest {
    fn from(it: MergeRequest) -> Self {
        Self {
            number: it.iid,
            head: it.sha,
            is_merged: it.state == "merged",
            merge_commits: it
                .merge_commit_sha
                .into_iter()
                .chain(it.squash_commit_sha)
                .collect(),
        }
    }
}

impl GitLab {
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        // The settings take only tokens that fit in a header.
        let mut token = HeaderValue::try_from(self.token.expose_secret())
            .unwrap_or(HeaderValue::from_static(""));
        token.set_sensitive(true);
        self.client
            .request(method, path)
            .header("private-token", token)
    }

    /// A project's whole name is one segment.
    fn in_project(&self, method: Method, project: &str, path: &[&str]) -> RequestBuilder {
        self.request(method, &[&["projects", project], path].concat())
    }

    async fn get<T: DeserializeOwned>(&self, project: &str, path: &[&str]) -> Result<T> {
        self.client
            .send(self.in_project(Method::GET, project, path))
            .await?
            .json()
    }

    /// A status that names none starts a pipeline of its own, which then hides the real one.
    async fn last_pipeline(&self, project: &str, sha: &CommitSha) -> Result<Option<u64>> {
        #[derive(Deserialize)]
        struct Commit {
            last_pipeline: Option<Pipeline>,
        }
        #[derive(Deserialize)]
        struct Pipeline {
            id: u64,
        }
        let commit: Commit = self
            .get(project, &["repository", "commits", sha.as_str()])
            .await?;
        Ok(commit.last_pipeline.map(|it| it.id))
    }
}

impl Forge for GitLab {
    async fn account(&self) -> Result<String> {
        Ok(self
            .client
            .send(self.request(Method::GET, &["user"]))
            .await?
            .json::<User>()?
            .username)
    }

    async fn is_private(&self, project: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Project {
            visibility: Option<String>,
        }
        let project: Project = self.get(project, &[]).await?;
        Ok(matches!(
            project.visibility.as_deref(),
            Some("private" | "internal")
        ))
    }

    async fn pull_request(&self, project: &str, number: u64) -> Result<PullRequest> {
        Ok(self
            .get::<MergeRequest>(project, &["merge_requests", &number.to_string()])
            .await?
            .into())
    }

    async fn pull_requests_of(&self, project: &str, sha: &CommitSha) -> Result<Vec<PullRequest>> {
        let found: Vec<MergeRequest> = self
            .get(
                project,
                &["repository", "commits", sha.as_str(), "merge_requests"],
            )
            .await?;
        Ok(found.into_iter().map(Into::into).collect())
    }

    async fn comments(
        &self,
        project: &str,
        number: u64,
        page: u32,
    ) -> Result<(Vec<Comment>, bool)> {
        let request = self.in_project(
            Method::GET,
            project,
            &["merge_requests", &number.to_string(), "notes"],
        );
        let reply = self
            .client
            .send(
                request
                    .query(&[("sort", "asc")])
                    .query(&[("per_page", 100), ("page", page)]),
            )
            .await?;
        let comment = |it: Note| Comment {
            id: it.id,
            author: it.author.map(|it| it.username),
            body: it.body,
        };
        Ok((
            reply.json::<Vec<_>>()?.into_iter().map(comment).collect(),
            reply.has_next_page(),
        ))
    }

    async fn add_comment(&self, project: &str, number: u64, body: &str) -> Result<u64> {
        let request = self.in_project(
            Method::POST,
            project,
            &["merge_requests", &number.to_string(), "notes"],
        );
        Ok(self
            .client
            .send(request.json(&Text { body }))
            .await?
            .json::<Note>()?
            .id)
    }

    async fn edit_comment(&self, project: &str, number: u64, id: u64, body: &str) -> Result<()> {
        let path = [
            "merge_requests",
            &number.to_string(),
            "notes",
            &id.to_string(),
        ];
        self.client
            .send(
                self.in_project(Method::PUT, project, &path)
                    .json(&Text { body }),
            )
            .await
            .map(drop)
    }

    async fn set_status(&self, project: &str, sha: &CommitSha, status: Status<'_>) -> Result<()> {
        #[derive(Serialize)]
        struct Body<'a> {
            state: &'static str,
            name: &'a str,
            description: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            target_url: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pipeline_id: Option<u64>,
        }
        let body = Body {
            state: match status.summary.verdict {
                Verdict::Pending => "running",
                Verdict::Success => "success",
                Verdict::Failure => "failed",
            },
            name: status.context,
            description: &status.summary.description,
            target_url: status.link,
            pipeline_id: self.last_pipeline(project, sha).await?,
        };
        let request = self.in_project(Method::POST, project, &["statuses", sha.as_str()]);
        match self.client.send(request.json(&body)).await {
            // It refuses `running` after `running`.
            Err(it)
                if it.is_refusal(&[400])
                    && body.state == "running"
                    && it.answer.text.contains("Cannot transition") =>
            {
                Ok(())
            }
            reply => reply.map(drop),
        }
    }
}

//! GitHub's API, and Gitea's, which follows it.

use reqwest::{Method, RequestBuilder, header::ACCEPT};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{
    Comment, Forge, PullRequest, Status,
    client::{Client, Reply, Result},
    github_app::App,
};
use crate::{
    config::ForgeLogin,
    domain::{
        names::CommitSha,
        vcs::{ForgeKind, Verdict},
    },
};

const API_VERSION: &str = "2022-11-28";

pub struct GitHub {
    client: Client,
    kind: ForgeKind,
    login: Login,
}

enum Login {
    Token(SecretString),
    App(Box<App>),
}

#[derive(Deserialize)]
struct User {
    login: String,
}

#[derive(Deserialize)]
struct Pull {
    number: u64,
    head: Head,
    merged_at: Option<String>,
    /// Before the merge, it is that of a trial.
    merge_commit_sha: Option<String>,
}

#[derive(Deserialize)]
struct Head {
    sha: CommitSha,
}

#[derive(Deserialize)]
struct IssueComment {
    id: u64,
    user: Option<User>,
    #[serde(default)]
    body: String,
}

#[derive(Serialize)]
struct Text<'a> {
    body: &'a str,
}

impl From<Pull> for PullRequest {
    fn from(it: Pull) -> Self {
        let is_merged = it.merged_at.is_some();
        Self {
            number: it.number,
            head: it.head.sha,
            is_merged,
            merge_commits: Vec::from_iter(
                it.merge_commit_sha
                    .filter(|_| is_merged)
                    .and_then(|it| it.parse().ok()),
            ),
        }
    }
}

pub fn request(
    client: &Client,
    method: Method,
    path: &[&str],
    token: &SecretString,
) -> RequestBuilder {
    let request = client
        .request(method, path)
        .bearer_auth(token.expose_secret());
    request
        .header(ACCEPT, "application/vnd.github+json")
        .header("x-github-api-version", API_VERSION)
}

impl GitHub {
    pub fn new(client: Client, kind: ForgeKind, login: ForgeLogin) -> Self {
        let login = match login {
            ForgeLogin::Token(token) => Login::Token(token),
            ForgeLogin::App { id, key } => Login::App(Box::new(App::new(id, key))),
        };
        Self {
            client,
            kind,
            login,
        }
    }

    /// `path` is below the repository, and `finish` adds a query or a body.
    async fn call(
        &self,
        method: Method,
        repository: &str,
        path: &[&str],
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply> {
        let token = match &self.login {
            Login::Token(token) => token.clone(),
            Login::App(app) => app.token(&self.client, repository).await?,
        };
        let path = Vec::from_iter(
            ["repos"]
                .into_iter()
                .chain(repository.split('/'))
                .chain(path.iter().copied()),
        );
        let reply = self
            .client
            .send(finish(request(&self.client, method, &path, &token)))
            .await;
        if let (Err(failure), Login::App(app)) = (&reply, &self.login)
            && failure.is_refusal(&[401, 403])
        {
            app.forget_token(repository);
        }
        reply
    }

    async fn get(&self, repository: &str, path: &[&str]) -> Result<Reply> {
        self.call(Method::GET, repository, path, |it| it).await
    }
}

impl Forge for GitHub {
    async fn account(&self) -> Result<String> {
        match &self.login {
            Login::App(app) => app.account(&self.client).await,
            Login::Token(token) => {
                let reply = self
                    .client
                    .send(request(&self.client, Method::GET, &["user"], token))
                    .await?;
                Ok(reply.json::<User>()?.login)
            }
        }
    }

    async fn is_private(&self, repository: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Repository {
            #[serde(default)]
            private: bool,
        }
        Ok(self
            .get(repository, &[])
            .await?
            .json::<Repository>()?
            .private)
    }

    async fn pull_request(&self, repository: &str, number: u64) -> Result<PullRequest> {
        Ok(self
            .get(repository, &["pulls", &number.to_string()])
            .await?
            .json::<Pull>()?
            .into())
    }

    async fn pull_requests_of(
        &self,
        repository: &str,
        sha: &CommitSha,
    ) -> Result<Vec<PullRequest>> {
        let found: Vec<Pull> = match self.kind {
            ForgeKind::Gitea => match self
                .get(repository, &["commits", sha.as_str(), "pull"])
                .await
            {
                Err(failure) if failure.is_refusal(&[404]) => Vec::new(),
                reply => vec![reply?.json()?],
            },
            _ => self
                .get(repository, &["commits", sha.as_str(), "pulls"])
                .await?
                .json()?,
        };
        Ok(found.into_iter().map(Into::into).collect())
    }

    async fn comments(
        &self,
        repository: &str,
        number: u64,
        page: u32,
    ) -> Result<(Vec<Comment>, bool)> {
        let (number, query) = (number.to_string(), [("per_page", 100), ("page", page)]);
        let reply = self
            .call(
                Method::GET,
                repository,
                &["issues", &number, "comments"],
                |it| it.query(&query),
            )
            .await?;
        let comment = |it: IssueComment| Comment {
            id: it.id,
            author: it.user.map(|it| it.login),
            body: it.body,
        };
        Ok((
            reply.json::<Vec<_>>()?.into_iter().map(comment).collect(),
            reply.has_next_page(),
        ))
    }

    async fn add_comment(&self, repository: &str, number: u64, body: &str) -> Result<u64> {
        let path = ["issues", &number.to_string(), "comments"];
        let reply = self
            .call(Method::POST, repository, &path, |it| {
                it.json(&Text { body })
            })
            .await?;
        Ok(reply.json::<IssueComment>()?.id)
    }

    async fn edit_comment(&self, repository: &str, _: u64, id: u64, body: &str) -> Result<()> {
        let path = ["issues", "comments", &id.to_string()];
        self.call(Method::PATCH, repository, &path, |it| {
            it.json(&Text { body })
        })
        .await
        .map(drop)
    }

    async fn set_status(
        &self,
        repository: &str,
        sha: &CommitSha,
        status: Status<'_>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Body<'a> {
            state: &'static str,
            context: &'a str,
            description: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            target_url: Option<&'a str>,
        }
        let body = Body {
            state: match status.summary.verdict {
                Verdict::Pending => "pending",
                Verdict::Success => "success",
                Verdict::Failure => "failure",
            },
            context: status.context,
            description: &status.summary.description,
            target_url: status.link,
        };
        self.call(
            Method::POST,
            repository,
            &["statuses", sha.as_str()],
            |it| it.json(&body),
        )
        .await
        .map(drop)
    }
}

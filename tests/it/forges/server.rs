//! GitHub or GitLab, as far as runbell uses them. `outside` checks it against what they publish.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{AppendHeaders, IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::HEAD;
use crate::support::eventually;

const PAGE: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    GitHub,
    GitLab,
}

pub enum Trouble {
    /// This status and these headers, and no effect.
    Refuse(u16, Vec<(&'static str, String)>),
    /// 502, after the effect.
    LoseAnswer,
    /// 502, and the comment appears after the next listing.
    Delay,
}

pub struct Comment {
    pub id: usize,
    pub author: String,
    pub body: String,
}

#[derive(Default)]
pub struct State {
    /// Of pull request 1 in acme/infra, the only one.
    pub head: String,
    pub merge: Option<String>,
    pub is_public: bool,
    pub comments: Vec<Comment>,
    /// By commit, each as "state: description".
    pub statuses: BTreeMap<String, Vec<String>>,
    /// Each for the next request that has this in its method and path.
    pub troubles: Vec<(&'static str, Trouble)>,
    /// Each with its method, path, query, credential, body, status and answer.
    pub log: Vec<Value>,
    delayed: Option<Comment>,
    last_id: usize,
}

pub struct Forge {
    pub url: String,
    /// The page of acme/infra.
    pub repository: String,
    kind: Kind,
    state: Arc<Mutex<State>>,
}

impl State {
    pub fn add_comment(&mut self, author: &str, body: &str) {
        self.last_id += 1;
        self.comments.push(Comment {
            id: self.last_id,
            author: author.into(),
            body: body.into(),
        });
    }

    fn pull(&self, kind: Kind) -> Value {
        let is_merged = self.merge.is_some();
        match kind {
            Kind::GitHub => json!({
                "number": 1, "head": {"sha": self.head}, "merged_at": is_merged.then_some("2026-03-04T10:00:00Z"),
                "merge_commit_sha": self.merge.clone().unwrap_or("f".repeat(40)),
            }),
            Kind::GitLab => json!({
                "iid": 1, "sha": self.head, "state": if is_merged { "merged" } else { "opened" },
                "merge_commit_sha": null, "squash_commit_sha": self.merge,
            }),
        }
    }

    /// `None` for 404.
    fn answer(&mut self, kind: Kind, request: &Value, account: &str) -> Option<(u16, Value)> {
        let (method, path, body) = (
            request["method"].as_str()?,
            request["path"].as_str()?,
            &request["body"],
        );
        let shown = |it: &Comment| match kind {
            Kind::GitHub => json!({"id": it.id, "body": it.body, "user": {"login": it.author}}),
            Kind::GitLab => {
                json!({"id": it.id, "body": it.body, "author": {"username": it.author}})
            }
        };
        let own = path
            .replace("/repos/acme/infra", "/ours")
            .replace("/projects/acme%2Finfra", "/ours");
        let text = body["body"].as_str().unwrap_or_default();
        use Kind::{GitHub, GitLab};
        Some(
            match (kind, method, &Vec::from_iter(own.split('/').skip(1))[..]) {
                _ if text.chars().count() > 65_536 => (422, json!({"message": "Body is too long"})),
                (GitHub, "GET", ["user"]) => (200, json!({"login": account})),
                (GitLab, "GET", ["user"]) => (200, json!({"username": account})),
                (GitHub, "GET", ["app"]) => (200, json!({"slug": "runbell"})),
                (GitHub, "GET", ["ours", "installation"]) => (200, json!({"id": 42})),
                (GitHub, "POST", ["app", "installations", "42", "access_tokens"]) => {
                    (201, json!({"token": "installation-token"}))
                }
                (GitHub, "GET", ["ours"]) => (200, json!({"private": !self.is_public})),
                (GitLab, "GET", ["ours"]) => (
                    200,
                    json!({"visibility": if self.is_public { "public" } else { "private" }}),
                ),
                (GitHub, "GET", ["ours", "pulls", "1"])
                | (GitLab, "GET", ["ours", "merge_requests", "1"]) => (200, self.pull(kind)),
                (GitHub, "GET", ["ours", "commits", _, "pulls"])
                | (GitLab, "GET", ["ours", "repository", "commits", _, "merge_requests"]) => {
                    (200, json!([self.pull(kind)]))
                }
                (GitLab, "GET", ["ours", "repository", "commits", sha]) => {
                    (200, json!({"id": sha, "last_pipeline": {"id": 77}}))
                }
                (GitHub, "GET", ["ours", "issues", "1", "comments"])
                | (GitLab, "GET", ["ours", "merge_requests", "1", "notes"]) => {
                    let page = self
                        .comments
                        .iter()
                        .skip((page_of(request) - 1) * PAGE)
                        .take(PAGE)
                        .map(shown)
                        .collect();
                    self.comments.extend(self.delayed.take());
                    (200, page)
                }
                (GitHub, "POST", ["ours", "issues", "1", "comments"])
                | (GitLab, "POST", ["ours", "merge_requests", "1", "notes"]) => {
                    self.add_comment(account, text);
                    (201, shown(self.comments.last()?))
                }
                (GitHub, "PATCH", ["ours", "issues", "comments", id])
                | (GitLab, "PUT", ["ours", "merge_requests", "1", "notes", id]) => {
                    let comment = self
                        .comments
                        .iter_mut()
                        .find(|it| it.id.to_string() == *id && it.author == account)?;
                    comment.body = text.into();
                    (200, shown(comment))
                }
                (_, "POST", ["ours", "statuses", sha]) => {
                    let (all, state) = (
                        self.statuses.entry(sha.to_string()).or_default(),
                        body["state"].as_str()?,
                    );
                    if state == "running" && all.last().is_some_and(|it| it.starts_with("running"))
                    {
                        return Some((
                            400,
                            json!({"message": "Cannot transition status via :run from :running"}),
                        ));
                    }
                    all.push(format!("{state}: {}", body["description"].as_str()?));
                    (201, json!({"id": all.len()}))
                }
                _ => return None,
            },
        )
    }

    fn receive(&mut self, kind: Kind, mut request: Value) -> Response {
        let line = format!(
            "{} {}",
            request["method"].as_str().unwrap(),
            request["path"].as_str().unwrap()
        );
        let trouble = self
            .troubles
            .iter()
            .position(|it| it.0.split(' ').all(|word| line.contains(word)));
        let trouble = trouble.map(|index| self.troubles.remove(index).1);
        let account = if request["credential"] == "Bearer installation-token" {
            "runbell[bot]"
        } else {
            "runbell-bot"
        };
        let (mut status, mut answer, mut headers) = match &trouble {
            Some(Trouble::Refuse(status, headers)) => {
                (*status, json!({"message": "Not now"}), headers.clone())
            }
            _ => {
                let (status, answer) = self
                    .answer(kind, &request, account)
                    .unwrap_or((404, json!({"message": "Not Found"})));
                (status, answer, Vec::new())
            }
        };
        if answer.as_array().is_some_and(|it| it.len() == PAGE) {
            headers.push((
                "link",
                format!(r#"</next?page={}>; rel="next""#, page_of(&request) + 1),
            ));
        }
        if let Some(Trouble::Delay) = trouble {
            self.delayed = self.comments.pop();
        }
        if let Some(Trouble::Delay | Trouble::LoseAnswer) = trouble {
            (status, answer) = (502, Value::Null);
        }
        (request["status"], request["answer"]) = (status.into(), answer.clone());
        self.log.push(request);
        (
            StatusCode::from_u16(status).unwrap(),
            AppendHeaders(headers),
            Json(answer),
        )
            .into_response()
    }
}

fn page_of(request: &Value) -> usize {
    request["query"]["page"]
        .as_str()
        .map_or(1, |it| it.parse().unwrap())
}

impl Forge {
    pub async fn start(kind: Kind) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            head: HEAD.into(),
            ..State::default()
        }));
        let shared = state.clone();
        let receive = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let (prefix, header) = if kind == Kind::GitHub {
                ("/api/v3", "authorization")
            } else {
                ("/api/v4", "private-token")
            };
            let query: BTreeMap<String, String> =
                serde_urlencoded::from_str(uri.query().unwrap_or_default()).unwrap();
            let request = json!({
                "method": method.as_str(), "path": uri.path().strip_prefix(prefix).unwrap(), "query": query,
                "credential": headers[header].to_str().unwrap(), "body": serde_json::from_str::<Value>(&body).ok(),
                "at": jiff::Timestamp::now().as_millisecond(),
            });
            shared.lock().unwrap().receive(kind, request)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        Self {
            repository: format!("{url}/acme/infra"),
            url,
            kind,
            state,
        }
    }

    /// For `vcs`. `more` are further keys, each followed by a comma.
    pub fn entry(&self, more: &str) -> String {
        let (kind, api) = if self.kind == Kind::GitHub {
            ("github", "v3")
        } else {
            ("gitlab", "v4")
        };
        format!(
            "{more} name = 'forge', kind = '{kind}', api_url = '{}/api/{api}', repositories = 'acme/in*'",
            self.url
        )
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Ours, of which there must never be two.
    pub fn comment(&self) -> String {
        let state = self.state();
        let ours = Vec::from_iter(
            state
                .comments
                .iter()
                .filter(|it| it.author.starts_with("runbell")),
        );
        assert!(ours.len() <= 1, "there are {} comments", ours.len());
        ours.first().map(|it| it.body.clone()).unwrap_or_default()
    }

    pub async fn until_comment(&self, words: &str) -> String {
        eventually(words, async || self.comment().contains(words)).await;
        self.comment()
    }

    pub async fn until_status(&self, sha: &str, words: &str) {
        let last = || {
            self.state()
                .statuses
                .get(sha)
                .and_then(|it| it.last().cloned())
                .unwrap_or_default()
        };
        eventually(words, async || last().contains(words)).await;
    }

    pub fn writes(&self) -> Vec<Value> {
        Vec::from_iter(
            self.state()
                .log
                .iter()
                .filter(|it| it["method"] != "GET")
                .cloned(),
        )
    }
}

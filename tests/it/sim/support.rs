//! A simulator with a bare HTTP client beside it.

use std::ops::Deref;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method};
use runbell::sim::{Options, RateLimits, Run, RunId, Sim, Status, WorkspaceId};
use serde_json::{Value, json};

pub const WORKSPACE: &str = "acme/network";

pub struct Tfe {
    sim: Sim,
    client: Client,
    pub workspace: WorkspaceId,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Reply {
    pub fn attribute(&self, name: &str) -> &Value {
        &self.json["data"]["attributes"][name]
    }

    /// The attributes of the first included resource of a type.
    pub fn included(&self, kind: &str) -> &Value {
        let included = self.json["included"].as_array().expect(&self.text);
        &included
            .iter()
            .find(|r| r["type"] == kind)
            .expect(&self.text)["attributes"]
    }

    pub fn id(&self) -> &str {
        self.json["data"]["id"].as_str().expect(&self.text)
    }

    pub fn ids(&self) -> Vec<&str> {
        let items = self.json["data"].as_array().expect(&self.text);
        items
            .iter()
            .map(|item| item["id"].as_str().unwrap())
            .collect()
    }
}

impl Deref for Tfe {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

impl Tfe {
    pub async fn start() -> Self {
        Self::with(Options {
            rate_limits: RateLimits::NONE,
            ..Options::default()
        })
        .await
    }

    pub async fn with(options: Options) -> Self {
        let sim = Sim::start(options).await.unwrap();
        Self {
            workspace: sim.add_workspace("acme", "network"),
            client: Client::builder().no_proxy().build().unwrap(),
            sim,
        }
    }

    pub async fn send(&self, token: &str, method: Method, path: &str, body: Value) -> Reply {
        let url = format!("{}/api/v2{path}", self.url());
        let request = self.client.request(method, url).bearer_auth(token);
        let request = request.header(CONTENT_TYPE, "application/vnd.api+json");
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        reply(request.body(body)).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(self.token(), Method::GET, path, Value::Null)
            .await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(self.token(), Method::POST, path, body).await
    }

    /// A request to a URL that an answer gave, with no token.
    pub async fn follow(&self, method: Method, url: &str, body: &'static [u8]) -> Reply {
        reply(self.client.request(method, url).body(body)).await
    }

    pub async fn create_run(&self, workspace: WorkspaceId, attributes: Value) -> Reply {
        let workspace = json!({"data": {"type": "workspaces", "id": workspace.to_string()}});
        let data = json!({"type": "runs", "attributes": attributes, "relationships": {"workspace": workspace}});
        self.post("/runs", json!({"data": data})).await
    }

    pub async fn reach(&self, run: RunId, status: Status) -> Run {
        soon(self.until_status(run, status)).await.unwrap()
    }

    pub async fn finish(&self, run: RunId) -> Run {
        soon(self.until_final(run)).await.unwrap()
    }
}

async fn reply(request: reqwest::RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await.unwrap();
    let json = serde_json::from_str(&text).unwrap_or_default();
    Reply {
        status,
        headers,
        text,
        json,
    }
}

/// Turns a wait that would hang into a failure.
pub async fn soon<T>(wait: impl Future<Output = T>) -> T {
    let limited = tokio::time::timeout(Duration::from_secs(60), wait);
    limited.await.expect("the wait timed out")
}

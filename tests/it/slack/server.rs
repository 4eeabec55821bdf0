//! A Slack that keeps to its documentation: the Web API with its limits and errors, response
//! URLs, and Socket Mode.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
};
use tokio_tungstenite::tungstenite::Message;

use super::limits::{is_message, is_modal};
use crate::support::in_time;

pub const TEAM: &str = "T1";

#[derive(Debug, Clone)]
pub struct Post {
    pub ts: String,
    /// The first, and then each update.
    pub versions: Vec<Value>,
}

impl Post {
    pub fn body(&self) -> &Value {
        self.versions.last().unwrap()
    }
}

#[derive(Default)]
pub struct State {
    pub posts: Vec<Post>,
    /// With the user who alone saw each.
    pub private: Vec<(String, Value)>,
    pub views: Vec<Value>,
    pub acknowledgements: HashMap<String, Value>,
    /// The open connections, oldest first. A `None` sent to one cuts it.
    pub sockets: Vec<mpsc::UnboundedSender<Option<Value>>>,
    /// Every limit or rule that the app has broken.
    pub offences: Vec<String>,
    /// Errors for the next calls of a method.
    pub faults: HashMap<&'static str, VecDeque<&'static str>>,
    pub triggers: HashMap<String, Instant>,
    /// For each response URL, its user and how often it has been used.
    pub responses: HashMap<String, (String, usize)>,
    /// Laid over the answer of `auth.test`.
    pub installation: serde_json::Map<String, Value>,
    /// Those who are not plain members of [`TEAM`].
    pub accounts: HashMap<&'static str, Value>,
    /// Besides `S1`.
    pub groups: BTreeMap<String, Vec<&'static str>>,
    /// Every call's method.
    pub log: Vec<(String, Instant)>,
    calls: BTreeMap<String, Vec<Instant>>,
}

pub struct Server {
    pub url: String,
    pub state: watch::Sender<State>,
}

impl Server {
    pub async fn start() -> Self {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (api, sockets, state) = (
            bind().await,
            bind().await,
            watch::Sender::<State>::default(),
        );
        let (url, socket_url) = (
            format!("http://{}", api.local_addr().unwrap()),
            format!("ws://{}/?ticket=1", sockets.local_addr().unwrap()),
        );

        let shared = state.clone();
        let receive = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let mut response = None;
            shared.send_modify(|state| {
                response = Some(state.answer(uri.path(), &headers, &body, &socket_url))
            });
            response.unwrap()
        };
        tokio::spawn(axum::serve(api, Router::new().fallback(receive)).into_future());
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = sockets.accept().await {
                tokio::spawn(converse(stream, shared.clone()));
            }
        });
        Self { url, state }
    }

    pub async fn until<T>(&self, what: &str, find: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.state.subscribe();
        find(
            &in_time(what, state.wait_for(|state| find(state).is_some()))
                .await
                .unwrap(),
        )
        .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.state.borrow().offences.is_empty(),
            "{:?}",
            self.state.borrow().offences
        );
    }
}

async fn converse(stream: TcpStream, state: watch::Sender<State>) {
    let mut socket = tokio_tungstenite::accept_async(stream).await.unwrap();
    let (sender, mut outgoing) = mpsc::unbounded_channel();
    sender
        .send(Some(json!({"type": "hello", "num_connections": 1})))
        .unwrap();
    state.send_modify(|state| state.sockets.push(sender));
    loop {
        tokio::select! {
            Some(frame) = outgoing.recv() => match frame {
                Some(frame) => drop(socket.send(Message::text(frame.to_string())).await),
                None => break,
            },
            frame = socket.next() => match frame {
                Some(Ok(Message::Text(text))) => state.send_modify(|state| {
                    let ack: Value = serde_json::from_str(&text).unwrap();
                    state.acknowledgements.insert(ack["envelope_id"].as_str().unwrap().into(), ack["payload"].clone());
                }),
                Some(Ok(_)) => {}
                _ => break,
            },
        }
    }
    drop(outgoing);
    state.send_modify(|state| state.sockets.retain(|socket| !socket.is_closed()));
}

impl State {
    fn answer(
        &mut self,
        path: &str,
        headers: &HeaderMap,
        body: &[u8],
        socket_url: &str,
    ) -> Response {
        let header = |name| {
            headers
                .get(name)
                .map_or("", |value| value.to_str().unwrap())
        };
        let is_json = header("content-type").starts_with("application/json");
        let arguments: Value = match is_json {
            true => serde_json::from_slice(body).unwrap(),
            false => json!(serde_urlencoded::from_bytes::<HashMap<String, String>>(body).unwrap()),
        };
        let Some(method) = path.strip_prefix("/api/") else {
            return self
                .respond(path, arguments, header("authorization"))
                .into_response();
        };
        self.log.push((method.into(), Instant::now()));
        let token = if method == "apps.connections.open" {
            "Bearer xapp-1"
        } else {
            "Bearer xoxb-1"
        };
        let result = match self.faults.get_mut(method).and_then(VecDeque::pop_front) {
            Some(fault) => Err(fault),
            None if header("authorization") != token => Err(self.offence("invalid_auth")),
            None if method.starts_with("user") && is_json => Err(self.offence("invalid_arguments")),
            None if method == "apps.connections.open" => Ok(json!({"url": socket_url})),
            None => self.call(method, arguments),
        };
        match result {
            Ok(mut fields) => {
                fields["ok"] = json!(true);
                Json(fields).into_response()
            }
            Err("ratelimited") => (
                StatusCode::TOO_MANY_REQUESTS,
                [(
                    "retry-after",
                    if method.starts_with("user") { "4" } else { "1" },
                )],
            )
                .into_response(),
            Err(error) => Json(json!({"ok": false, "error": error})).into_response(),
        }
    }

    fn call(&mut self, method: &str, arguments: Value) -> Result<Value, &'static str> {
        let channel = arguments["channel"].as_str().unwrap_or_default().to_owned();
        if method.starts_with("chat.") && !is_message(&arguments) {
            return Err(self.offence("invalid_blocks"));
        }
        match method {
            "auth.test" => {
                let mut answer = json!({"team_id": TEAM, "user_id": "UBOT"});
                answer
                    .as_object_mut()
                    .unwrap()
                    .extend(self.installation.clone());
                Ok(answer)
            }
            "users.info" => {
                let account = self
                    .accounts
                    .get(arguments["user"].as_str().unwrap())
                    .cloned();
                Ok(json!({"user": account.unwrap_or(json!({"team_id": TEAM}))}))
            }
            "usergroups.list" | "usergroups.users.list"
                if self.installation.contains_key("is_enterprise_install")
                    && arguments["team_id"].is_null() =>
            {
                Err("missing_argument")
            }
            "usergroups.list" => {
                self.limit(method.into(), 20, 60)?;
                let groups = self
                    .groups
                    .iter()
                    .map(|(id, users)| json!({"id": id, "users": users}));
                Ok(json!({"usergroups": Vec::from_iter(groups)}))
            }
            "usergroups.users.list" if arguments["usergroup"] == "S1" => {
                Ok(json!({"users": ["UGROUP"]}))
            }
            "usergroups.users.list" => {
                let users = self.groups.get(arguments["usergroup"].as_str().unwrap());
                Ok(json!({"users": users.ok_or("no_such_subteam")?}))
            }
            "chat.postMessage" if channel == "CGONE" => Err("not_in_channel"),
            "chat.postMessage" => {
                self.limit(format!("{method} {channel}"), 1, 1)?;
                let ts = format!(
                    "1700000000.{:06}",
                    self.calls.values().map(Vec::len).sum::<usize>()
                );
                self.posts.push(Post {
                    ts: ts.clone(),
                    versions: vec![arguments],
                });
                Ok(json!({"channel": channel, "ts": ts}))
            }
            "chat.update" => {
                self.limit(method.into(), 50, 60)?;
                let is_it = |post: &&mut Post| {
                    arguments["ts"] == *post.ts && post.body()["channel"] == channel
                };
                self.posts
                    .iter_mut()
                    .find(is_it)
                    .ok_or("message_not_found")?
                    .versions
                    .push(arguments);
                Ok(json!({}))
            }
            "chat.postEphemeral" => {
                self.private
                    .push((arguments["user"].as_str().unwrap().into(), arguments));
                Ok(json!({}))
            }
            "views.open" if !is_modal(&arguments["view"]) => Err(self.offence("invalid_arguments")),
            "views.open" => {
                let issued = self
                    .triggers
                    .remove(arguments["trigger_id"].as_str().unwrap());
                issued
                    .filter(|at| at.elapsed() < Duration::from_secs(3))
                    .ok_or("expired_trigger_id")?;
                self.views.push(arguments["view"].clone());
                Ok(json!({}))
            }
            _ => Err(self.offence("unknown_method")),
        }
    }

    fn respond(&mut self, path: &str, message: Value, token: &str) -> StatusCode {
        let Some((user, uses @ ..5)) = self.responses.get_mut(path) else {
            return StatusCode::NOT_FOUND;
        };
        *uses += 1;
        let is_private =
            message["response_type"] != "in_channel" && message["replace_original"] == false;
        let is_sound = is_private && token.is_empty() && is_message(&message);
        self.private.push((user.clone(), message));
        if !is_sound {
            self.offence("a reply that is public, invalid or carries the token");
        }
        StatusCode::OK
    }

    fn limit(&mut self, bucket: String, most: usize, seconds: u64) -> Result<(), &'static str> {
        let calls = self.calls.entry(bucket).or_default();
        if calls
            .iter()
            .filter(|at| at.elapsed() < Duration::from_secs(seconds))
            .count()
            >= most
        {
            return Err(self.offence("ratelimited"));
        }
        calls.push(Instant::now());
        Ok(())
    }

    fn offence(&mut self, what: &'static str) -> &'static str {
        self.offences.push(what.into());
        what
    }
}

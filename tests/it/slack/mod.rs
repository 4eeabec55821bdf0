//! Chat-ops, and the people who use it.

mod commands;
mod deciding;
mod limits;
mod messages;
mod people;
mod policies;
pub mod server;
mod transport;

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use self::server::{Post, Server, TEAM};
use crate::support::*;

const SIGNING_SECRET: &str = "0123456789abcdef0123456789abcdef";
const CHANNEL: &str = "C1";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Over {
    Http,
    Socket,
}

struct Chat {
    rig: Rig,
    slack: Server,
    over: Over,
    sent: AtomicUsize,
}

impl Chat {
    async fn start(settings: &[(&str, &str)]) -> Self {
        Self::over(Over::Http, settings).await
    }

    async fn over(over: Over, settings: &[(&str, &str)]) -> Self {
        let slack = Server::start().await;
        let api_url = format!("{}/api", slack.url);
        let approvers = "[
            { users = ['UBOSS'], scopes = ['approve', 'operate', 'override', 'destroy'] },
            { users = ['UDEV'], groups = ['S1'], workspaces = ['acme/web'], scopes = ['approve'] },
        ]";
        let own = [
            ("SLACK__BOT_TOKEN", "xoxb-1"),
            ("SLACK__API_URL", &api_url),
            (
                "SLACK__ROUTES",
                "[{ workspaces = ['acme/*'], channel = 'C1' }]",
            ),
            ("SLACK__APPROVERS", approvers),
            match over {
                Over::Http => ("SLACK__SIGNING_SECRET", SIGNING_SECRET),
                Over::Socket => ("SLACK__APP_TOKEN", "xapp-1"),
            },
        ];
        let rig = Rig::start(&[&own, settings].concat()).await;
        Self {
            rig,
            slack,
            over,
            sent: AtomicUsize::new(0),
        }
    }

    /// The newest message, outside threads, whose title has these words.
    async fn until_message(&self, words: &str) -> Post {
        let has_them = |post: &&Post| {
            post.versions[0]["thread_ts"].is_null()
                && post.body()["text"].as_str().unwrap().contains(words)
        };
        self.slack
            .until(words, |state| state.posts.iter().rfind(has_them).cloned())
            .await
    }

    fn posts(&self) -> Vec<Post> {
        self.slack.state.borrow().posts.clone()
    }

    /// Takes the next thing that only this user was shown.
    async fn told(&self, user: &str) -> Value {
        let index = self
            .slack
            .until("a private reply", |state| {
                state.private.iter().position(|(to, _)| to == user)
            })
            .await;
        let mut message = Value::Null;
        self.slack
            .state
            .send_modify(|state| message = state.private.remove(index).1);
        message
    }

    async fn assert_told(&self, user: &str, words: &str) {
        let told = self.told(user).await.to_string();
        assert!(told.contains(words), "{told}");
    }

    /// A new trigger id and response URL.
    fn handles(&self, user: &str) -> (String, String) {
        let number = self.sent.fetch_add(1, Ordering::Relaxed);
        let (trigger, path) = (format!("trigger-{number}"), format!("/response/{number}"));
        self.slack.state.send_modify(|state| {
            state.triggers.insert(trigger.clone(), Instant::now());
            state.responses.insert(path.clone(), (user.into(), 0));
        });
        (trigger, format!("{}{path}", self.slack.url))
    }

    fn interaction(&self, kind: &str, user: &str) -> Value {
        let (trigger_id, response_url) = self.handles(user);
        json!({
            "type": kind, "trigger_id": trigger_id, "response_url": response_url, "team": {"id": TEAM},
            "user": {"id": user, "username": user[1..].to_lowercase(), "team_id": TEAM},
        })
    }

    fn press(&self, user: &str, post: &Post, label: &str) -> Value {
        let mut payload = self.interaction("block_actions", user);
        let button = buttons(post)
            .into_iter()
            .find(|button| button["text"]["text"] == label)
            .expect(label);
        payload["channel"] = json!({"id": post.body()["channel"]});
        payload["actions"] =
            json!([{"type": "button", "action_id": button["action_id"], "value": button["value"]}]);
        payload
    }

    async fn click(&self, user: &str, post: &Post, label: &str) {
        self.send("interactive", self.press(user, post, label))
            .await;
    }

    /// Returns the body of the acknowledgement.
    async fn submit(&self, user: &str, view: &Value, reason: &str) -> Value {
        let (mut payload, input) = (
            self.interaction("view_submission", user),
            &view["blocks"][1],
        );
        let (block, element) = (
            input["block_id"].as_str().unwrap(),
            input["element"]["action_id"].as_str().unwrap(),
        );
        payload["response_url"].take();
        payload["view"] = json!({"private_metadata": view["private_metadata"], "state": {"values": {block: {element: {"value": reason}}}}});
        self.send("interactive", payload).await
    }

    fn typing(&self, user: &str, channel: &str, text: &str) -> Value {
        let (trigger_id, response_url) = self.handles(user);
        json!({
            "command": "/runbell", "text": text, "user_id": user, "user_name": user[1..].to_lowercase(), "team_id": TEAM,
            "channel_id": channel, "trigger_id": trigger_id, "response_url": response_url,
        })
    }

    /// Returns the reply.
    async fn command(&self, user: &str, channel: &str, text: &str) -> String {
        self.send("slash_commands", self.typing(user, channel, text))
            .await;
        self.told(user).await.to_string()
    }

    async fn send(&self, kind: &str, payload: Value) -> Value {
        if self.over == Over::Socket {
            let socket = self
                .slack
                .until("a connection", |state| state.sockets.last().cloned())
                .await;
            return self.send_on(&socket, kind, payload).await;
        }
        let (body, now) = (form(kind, &payload), jiff::Timestamp::now().as_second());
        let reply = self
            .post(&body, now, &signature(SIGNING_SECRET, now, &body))
            .await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.json
    }

    async fn send_on(
        &self,
        socket: &tokio::sync::mpsc::UnboundedSender<Option<Value>>,
        kind: &str,
        payload: Value,
    ) -> Value {
        let id = format!("envelope-{}", self.sent.fetch_add(1, Ordering::Relaxed));
        socket
            .send(Some(
                json!({"envelope_id": id, "type": kind, "payload": payload}),
            ))
            .unwrap();
        self.slack
            .until("an acknowledgement", |state| {
                state.acknowledgements.get(&id).cloned()
            })
            .await
    }

    async fn post(&self, body: &str, timestamp: i64, signature: &str) -> Reply {
        let request = self
            .rig
            .http
            .post(format!("{}/hooks/slack", self.rig.url))
            .body(body.to_owned());
        Reply::to(
            request
                .header("X-Slack-Request-Timestamp", timestamp)
                .header("X-Slack-Signature", signature),
        )
        .await
    }
}

fn form(kind: &str, payload: &Value) -> String {
    let wrapped = json!({"payload": payload.to_string()});
    serde_urlencoded::to_string(if kind == "interactive" {
        &wrapped
    } else {
        payload
    })
    .unwrap()
}

fn signature(secret: &str, timestamp: i64, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    format!(
        "v0={}",
        hex::encode(
            mac.chain_update(format!("v0:{timestamp}:{body}"))
                .finalize()
                .into_bytes()
        )
    )
}

fn buttons(post: &Post) -> Vec<Value> {
    let actions = post.body()["blocks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|block| block["type"] == "actions");
    actions
        .flat_map(|block| block["elements"].as_array().unwrap().clone())
        .collect()
}

fn labels(post: &Post) -> Vec<Value> {
    buttons(post)
        .into_iter()
        .map(|button| button["text"]["text"].clone())
        .collect()
}

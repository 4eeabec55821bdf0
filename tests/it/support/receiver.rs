//! A consumer of webhooks that answers as the test says.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::AppendHeaders,
};
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};

use super::{ADMIN, Reply, Rig, eventually, in_time};

pub const SINK_SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

#[derive(Debug, Clone)]
pub struct Received {
    pub headers: HeaderMap,
    pub json: Value,
    pub path: String,
    pub bytes: Bytes,
    pub status: u16,
    pub at: Instant,
}

#[derive(Default)]
pub struct Response {
    /// 0 means that it never answers.
    pub status: u16,
    pub header: Option<(&'static str, String)>,
    pub body: String,
}

impl From<u16> for Response {
    fn from(status: u16) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }
}

type Behaviour = Box<dyn FnMut(&Value) -> Response + Send>;

pub struct Receiver {
    pub url: String,
    behaviour: Arc<Mutex<Behaviour>>,
    log: watch::Receiver<Vec<Received>>,
}

impl Receiver {
    /// It takes everything until it is told otherwise.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!(
            "http://{}/in/path-that-is-secret",
            listener.local_addr().unwrap()
        );
        let behaviour: Arc<Mutex<Behaviour>> = Arc::new(Mutex::new(Box::new(|_| 200.into())));
        let (record, log) = watch::channel(Vec::new());
        let asked = behaviour.clone();
        let receive = async move |uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let json = serde_json::from_slice(&bytes).unwrap_or_default();
            let Response {
                status,
                header,
                body,
            } = asked.lock().unwrap()(&json);
            record.send_modify(|log| {
                log.push(Received {
                    path: uri.path().to_owned(),
                    bytes,
                    headers,
                    json,
                    status,
                    at: Instant::now(),
                })
            });
            match StatusCode::from_u16(status) {
                Ok(status) => (status, AppendHeaders(header), body),
                Err(_) => std::future::pending().await,
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        Self {
            url,
            behaviour,
            log,
        }
    }

    pub fn answer<R: Into<Response>>(
        &self,
        mut behaviour: impl FnMut(&Value) -> R + Send + 'static,
    ) {
        *self.behaviour.lock().unwrap() = Box::new(move |body| behaviour(body).into());
    }

    pub fn requests(&self) -> Vec<Received> {
        self.log.borrow().clone()
    }

    pub async fn until_requests(&self, count: usize) -> Vec<Received> {
        in_time(
            "requests",
            self.log.clone().wait_for(|log| log.len() >= count),
        )
        .await
        .unwrap()
        .clone()
    }

    /// The bodies that it took, in order.
    pub fn taken(&self) -> Vec<Value> {
        let requests = self.requests().into_iter();
        requests
            .filter(|it| it.status == 200)
            .map(|it| it.json)
            .collect()
    }

    /// An entry of `sinks` that sends here. `more` are further keys, each followed by a comma.
    pub fn sink(&self, name: &str, more: &str) -> String {
        sink(
            name,
            "webhook",
            &self.url,
            &format!("{more} secret = '{SINK_SECRET}',"),
        )
    }
}

pub fn sink(name: &str, kind: &str, url: &str, more: &str) -> String {
    format!("{{ {more} name = '{name}', kind = '{kind}', url = '{url}' }}")
}

impl Rig {
    pub async fn with_sinks(sinks: &[String], settings: &[(&str, &str)]) -> Self {
        let sinks = format!("[{}]", sinks.join(", "));
        Self::start(&[settings, &[("SINKS", &sinks)]].concat()).await
    }

    pub async fn sink(&self, name: &str) -> Value {
        self.get(&format!("/v1/sinks/{name}")).await
    }

    pub async fn until_sink(&self, name: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{name} to have {field} = {value}"), async || {
            self.sink(name).await[field] == value
        })
        .await;
        self.sink(name).await
    }

    pub async fn steer(&self, name: &str, verb: &str, body: Value) -> Reply {
        self.post_as(ADMIN, &format!("/v1/sinks/{name}/{verb}"), body)
            .await
    }
}

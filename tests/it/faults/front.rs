//! A load balancer with no health checks and no retries, which notes the webhooks that got 200.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::Rig;

#[derive(Clone)]
pub struct Front {
    pub url: String,
    /// Each run's id with a status.
    pub acknowledged: Arc<Mutex<Vec<(String, String)>>>,
}

impl Front {
    pub async fn start(rigs: &[Rig], seed: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let front = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            acknowledged: Arc::default(),
        };
        let (http, acknowledged) = (rigs[0].http.clone(), front.acknowledged.clone());
        let (urls, rng) = (
            Vec::from_iter(rigs.iter().map(|it| it.url.clone())),
            Arc::new(Mutex::new(StdRng::seed_from_u64(seed))),
        );
        let forward = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let url = format!("{}{uri}", urls.choose(&mut *rng.lock().unwrap()).unwrap());
            let request = http
                .request(method, url)
                .headers(headers)
                .body(body.clone());
            let answer = async {
                let answer = request.timeout(Duration::from_secs(2)).send().await?;
                reqwest::Result::Ok((answer.status(), answer.bytes().await?))
            };
            let answer = answer
                .await
                .unwrap_or((StatusCode::BAD_GATEWAY, Bytes::new()));
            if uri.path() == "/hooks/tfe" && answer.0 == StatusCode::OK {
                let hook: Value = serde_json::from_slice(&body).unwrap();
                let [run, status] = [&hook["run_id"], &hook["notifications"][0]["run_status"]]
                    .map(|it| it.as_str().unwrap().to_owned());
                acknowledged.lock().unwrap().push((run, status));
            }
            answer
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
        front
    }
}

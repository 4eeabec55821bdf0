//! A proxy in front of the simulator, for the answers that a sound TFE would never give.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use serde_json::Value;
use tokio::net::TcpListener;

use super::Rig;

/// A request that has had its effect, and the answer that is about to go back.
pub struct Exchange {
    pub path: String,
    pub page: u32,
    pub status: u16,
    pub json: Value,
}

impl Rig {
    /// Starts a service whose every answer from TFE passes through `edit`.
    pub async fn behind_proxy(
        settings: &[(&str, &str)],
        edit: impl FnMut(&mut Exchange) + Send + 'static,
    ) -> Self {
        let mut rig = Self::prepare(settings).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        rig.set(&[(
            "TFE__ADDRESS",
            &format!("http://{}", listener.local_addr().unwrap()),
        )]);
        let (http, tfe, edit) = (
            rig.http.clone(),
            rig.sim.url().to_owned(),
            Arc::new(Mutex::new(edit)),
        );
        let forward = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let request = http.request(method, format!("{tfe}{uri}"));
            let answer = request.headers(headers).body(body).send().await.unwrap();
            let page = answer
                .url()
                .query_pairs()
                .find(|(key, _)| key == "page[number]");
            let mut exchange = Exchange {
                path: uri.path().to_owned(),
                page: page.map_or(1, |(_, number)| number.parse().unwrap()),
                status: answer.status().as_u16(),
                json: answer.json().await.unwrap_or_default(),
            };
            edit.lock().unwrap()(&mut exchange);
            (
                StatusCode::from_u16(exchange.status).unwrap(),
                Json(exchange.json),
            )
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
        rig.serve().await;
        rig
    }
}

//! Signs and posts notifications, once each, and run tasks' requests.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Request;
use futures_util::future::BoxFuture;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use sha2::Sha512;
use tokio::sync::Semaphore;

use super::shared::Shared;
use super::{Outcome, RunId, Webhook, api};

/// Keeps a burst of thousands of runs within the limit on open files.
const CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Carries a webhook to its receiver.
pub type Post = Box<dyn Fn(Request<String>) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub struct Courier {
    post: Post,
    connections: Semaphore,
}

pub fn over_http() -> reqwest::Result<Post> {
    let client = reqwest::Client::builder()
        .user_agent("TFE/1.0 (+https://app.terraform.io; TFE)")
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
        // A kept connection that the receiver has just closed would lose a webhook by chance.
        .pool_max_idle_per_host(0)
        .no_proxy()
        .build()?;
    Ok(Box::new(move |request| {
        let client = client.clone();
        Box::pin(async move {
            match async { client.execute(request.try_into()?).await }.await {
                Ok(response) => Outcome::Answered(response.status().as_u16()),
                Err(error) => {
                    Outcome::Failed(format!("{:#}", anyhow::Error::new(error.without_url())))
                }
            }
        })
    }))
}

impl Courier {
    pub fn new(post: Post) -> Arc<Self> {
        let connections = Semaphore::new(CONNECTIONS);
        Arc::new(Self { post, connections })
    }

    /// Sends a run's webhooks in order, until none is left.
    pub async fn serve_lane(self: Arc<Self>, shared: Arc<Shared>, run: RunId) {
        while let Some((index, body)) = shared.update(|world| world.outbox.take(run)) {
            let _connection = self.connections.acquire().await;
            let outcome = match shared.read(|world| world.target_of(index)) {
                Some(target) => self.post(&target, body).await,
                None => Outcome::NoTarget,
            };
            shared.update(|world| world.finish_delivery(index, outcome));
        }
    }

    /// One try, for the run's task result at `index`.
    pub async fn request_task(self: Arc<Self>, shared: Arc<Shared>, run: RunId, index: usize) {
        let _connection = self.connections.acquire().await;
        // The run may have been deleted, before or during the request.
        if let Some((target, body)) = shared.read(|world| api::task_request(world, run, index)) {
            let outcome = self.post_to_task(&target, body).await;
            let _ = shared.update(|world| world.finish_task_request(run, index, &outcome));
        }
    }

    pub async fn post(&self, target: &Webhook, body: String) -> Outcome {
        self.post_signed("X-TFE-Notification-Signature", target, body)
            .await
    }

    pub async fn post_to_task(&self, target: &Webhook, body: String) -> Outcome {
        self.post_signed("X-TFC-Task-Signature", target, body).await
    }

    async fn post_signed(&self, header: &str, target: &Webhook, body: String) -> Outcome {
        let signature = target
            .secret
            .as_ref()
            .and_then(|secret| sign(secret, &body));
        let request = Request::post(&target.url)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json")
            .header(header, signature.unwrap_or_default())
            .body(body);
        match request {
            Ok(request) => (self.post)(request).await,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }
}

fn sign(secret: &str, body: &str) -> Option<String> {
    let mac = Hmac::<Sha512>::new_from_slice(secret.as_bytes()).ok()?;
    Some(hex::encode(mac.chain_update(body).finalize().into_bytes()))
}

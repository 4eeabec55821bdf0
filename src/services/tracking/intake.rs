//! Webhooks: verify the raw bytes, parse, commit, and only then answer.

use std::{sync::atomic::Ordering, time::Duration};

use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

use super::{Tracking, queue::Input};
use crate::{
    api::{self, WebhookOutcome},
    domain::{
        access::{Permit, rights::ReadAll},
        run::{Notification, Observation},
        text::cut,
    },
    runtime::{Error, Result, Runtime, span},
    services::serving::page_size,
    store::UnreadableWebhook,
    tfe::{run_task, webhook},
};

/// A database that hangs must end in a 503, as one that fails does.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each entry gets a copy of the body's text, which has been cut to less than this.
const MAX_ENTRY_BYTES: usize = 24 << 10;
/// A parser's message can quote the body.
const MAX_REASON: usize = 500;

#[derive(Clone, Copy)]
pub enum Hook {
    Notification,
    RunTask,
}

impl Tracking {
    pub async fn receive(
        &self,
        hook: Hook,
        signature: Option<&[u8]>,
        body: Vec<u8>,
    ) -> Result<WebhookOutcome> {
        let Runtime {
            metrics, health, ..
        } = &*self.runtime;
        let secret = self.secrets.borrow().verify(signature, &body);
        metrics
            .webhook_secret_uses
            .count(secret.inspect_err(|refusal| {
                metrics.webhooks.count(<&str>::from(refusal));
                tracing::warn!("refused a webhook: {refusal}");
            })?);
        self.untallied_webhooks.fetch_add(1, Ordering::Relaxed);

        let began = Instant::now();
        let outcome = match hook {
            Hook::Notification => timeout(COMMIT_TIMEOUT, self.take_notification(body)).await,
            Hook::RunTask => timeout(COMMIT_TIMEOUT, self.take_task_request(body)).await,
        };
        let outcome = outcome.unwrap_or(Err(Error::NotCommitted));
        metrics
            .webhook_seconds
            .observe(began.elapsed().as_secs_f64());
        metrics.webhooks.count(match &outcome {
            Ok(outcome) => outcome.into(),
            Err(Error::Overloaded) => "overloaded",
            Err(Error::Invalid(_)) => "unanswerable",
            Err(_) => "not_committed",
        });
        // TFE repeats a run task's request, so none is missed.
        if let (Err(_), Hook::Notification) = (&outcome, hook) {
            health.mark_missed_webhooks();
        }
        outcome
    }

    /// The body holds a token, so it is never kept, not even if it cannot be read.
    async fn take_task_request(&self, body: Vec<u8>) -> Result<WebhookOutcome> {
        let request = self
            .runtime
            .tfe
            .parse_task_request(&body, self.runtime.now());
        let request = request.map_err(|fault| {
            tracing::warn!("{fault}");
            Error::Invalid(fault.to_string())
        })?;
        let Some(run_task::Request {
            callback,
            observation,
        }) = request
        else {
            tracing::info!("TFE verified a run task");
            return Ok(WebhookOutcome::Verified);
        };
        callback.run.iter().for_each(span::record);
        if observation.is_none() {
            tracing::warn!(
                "a run task's request names no run or stage that runbell can read; it is answered all the same"
            );
        }
        let input = Input {
            observations: Vec::from_iter(observation),
            callback: Some(callback),
            ..Input::default()
        };
        self.record_webhook(input, body.len().min(MAX_ENTRY_BYTES))
            .await?;
        Ok(WebhookOutcome::Accepted)
    }

    async fn take_notification(&self, body: Vec<u8>) -> Result<WebhookOutcome> {
        let webhook::Contents {
            notifications,
            notices,
            fault,
        } = webhook::parse(&body);
        // What cannot be read is kept, and this has a token in it.
        if fault.is_some() && run_task::is_request(&body) {
            let fix = "this is a run task's request; make the task's URL end in /hooks/tfe-task";
            return Err(Error::Invalid(fix.to_owned()));
        }
        if notifications.is_empty() && notices.is_empty() && fault.is_none() {
            tracing::info!("TFE verified a notification configuration");
            self.verified_at.send_replace(self.runtime.now());
            return Ok(WebhookOutcome::Verified);
        }
        let is_about_a_run = !notifications.is_empty();
        if let Some(first) = notifications.first() {
            span::record(&first.workspace);
            span::record(&first.run_id);
        }
        let observation =
            |it: Notification| (it.run_id.clone(), Observation::Webhook(Box::new(it)));
        let weight = (notifications.len() + notices.len()) * body.len().min(MAX_ENTRY_BYTES);
        let reason = fault.map(|fault| cut(&fault.to_string(), MAX_REASON));
        let unreadable = reason.clone().map(move |reason| UnreadableWebhook {
            digest: hex::encode(Sha256::digest(&body)),
            received_at: self.runtime.now(),
            reason,
            body,
        });
        let weight = weight + unreadable.as_ref().map_or(0, |it| it.body.len());
        let input = Input {
            observations: notifications.into_iter().map(observation).collect(),
            notices,
            unreadable,
            callback: None,
        };

        let tracked = self.record_webhook(input, weight).await?;
        Ok(if let Some(reason) = reason {
            tracing::warn!(%reason, "kept an unreadable webhook; see `runbell unreadable`");
            WebhookOutcome::Unreadable
        } else if is_about_a_run && tracked == 0 {
            tracing::warn!("ignored a webhook that is older than retention");
            WebhookOutcome::TooOld
        } else {
            WebhookOutcome::Accepted
        })
    }

    pub async fn unreadable_webhooks(
        &self,
        _: &Permit<ReadAll>,
        query: api::UnreadableQuery,
    ) -> Result<api::UnreadablePage> {
        let limit = page_size(query.limit, 100)?;
        let page = self
            .runtime
            .store
            .scan()
            .await?
            .unreadable_webhooks(query.cursor.as_ref(), limit)
            .await?;
        let webhooks = page.items.into_iter().map(|it| api::UnreadableWebhook {
            id: it.digest,
            received_at: it.received_at,
            reason: it.reason,
            body: String::from_utf8_lossy(&it.body).into_owned(),
        });
        Ok(api::UnreadablePage {
            webhooks: webhooks.collect(),
            next: page.next,
        })
    }
}

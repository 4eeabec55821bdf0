//! Finding the service, and one piece of work against it.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    diagnostic::{Diagnostic, Diagnostics, Result},
    log,
    object::Object,
    value::Value,
};
use crate::{
    api::Span,
    client::{self, Client},
};

/// How long a plan waits for a service that is away.
pub const PLAN_RETRY_TIME: Duration = Duration::from_secs(10);
/// The same for an apply that has yet to start its run. After that it waits as long as it takes.
pub const APPLY_RETRY_TIME: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Provider {
    /// Terraform has been interrupted.
    pub stopping: CancellationToken,
    url: OnceLock<Value>,
    /// Made when first needed, so that `terraform validate` takes no token.
    clients: Mutex<HashMap<Url, Arc<Client>>>,
}

pub struct Session<'a> {
    pub client: Arc<Client>,
    pub notes: &'a mut Diagnostics,
    /// How the work stands, once the service has taken it on.
    pub standing: Option<String>,
}

impl Provider {
    pub fn configure(&self, config: &Object) -> Result<()> {
        check_url(config)?;
        self.url.get_or_init(|| config.get("url").clone());
        Ok(())
    }

    pub fn session<'a>(&self, block: &Object, notes: &'a mut Diagnostics) -> Result<Session<'a>> {
        let given = [block.get("url")].into_iter().chain(self.url.get());
        let url = match given.into_iter().find(|it| **it != Value::Null) {
            Some(Value::String(url)) => url.clone(),
            Some(_) => {
                return Err(Diagnostic::error(
                    "The provider's `url` is not known yet",
                    "Set RUNBELL_URL instead, or first apply what it depends on with -target.",
                ));
            }
            None => std::env::var("RUNBELL_URL").unwrap_or_else(|_| client::default_url()),
        };
        Ok(Session {
            client: self.client(client::service_url(&url)?)?,
            notes,
            standing: None,
        })
    }

    fn client(&self, url: Url) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&url) {
            return Ok(client.clone());
        }
        let client = Client::at(url.clone()).map_err(|error| {
            Diagnostic::error("No credential for runbell", format_args!("{error:#}"))
        })?;
        Ok(clients.entry(url).or_insert(Arc::new(client)).clone())
    }

    /// The outer error says why Terraform has stopped waiting.
    pub async fn bound<T>(
        &self,
        timeout: Option<Span>,
        work: impl Future<Output = T>,
    ) -> std::result::Result<T, String> {
        let timed_out = async {
            let Some(limit) = timeout else {
                return pending().await;
            };
            tokio::time::sleep(limit.0).await;
            format!("Timed out after {limit}")
        };
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => Err("Interrupted".to_owned()),
            done = work => Ok(done),
            why = timed_out => Err(why),
        }
    }

    /// For work that starts nothing.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.bound(None, work).await;
        done.map_err(|why| Diagnostic::error(why, "Nothing has been changed."))?
    }
}

impl Session<'_> {
    /// Logs it, if it is news.
    pub fn tell(&mut self, standing: String, needs_somebody: bool) {
        if self.standing.as_ref() != Some(&standing) {
            match needs_somebody {
                true => log::needs_somebody(&standing),
                false => log::info(&standing),
            }
            self.standing = Some(standing);
        }
    }
}

pub fn check_url(block: &Object) -> Result<()> {
    let Value::String(url) = block.get("url") else {
        return Ok(());
    };
    let fault = match client::service_url(url) {
        Ok(url) if url.username().is_empty() && url.password().is_none() => return Ok(()),
        Ok(_) => "Leave the credentials out, since a plan would hold them; set RUNBELL_TOKEN.",
        Err(_) => "Write the service's address, such as https://runbell.example.com.",
    };
    Err(Diagnostic::invalid("url", fault))
}

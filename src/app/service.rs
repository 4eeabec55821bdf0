//! One running service.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, bail};
use reqwest::{Certificate, ClientBuilder, Proxy};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::{JoinHandle, JoinSet},
};

use super::reload;
use crate::{
    config::{self, Database, Settings},
    engine::{Engine, Parts},
    http, slack,
    store::{Location, Store},
    tfe,
};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);

pub struct Service {
    pub address: SocketAddr,
    pub app: http::App,
    store: Store,
    server: JoinHandle<()>,
    tasks: JoinSet<()>,
}

impl Service {
    /// Makes no call to TFE, so it starts while TFE is down.
    pub async fn start(mut settings: Settings) -> anyhow::Result<Self> {
        // Bound before any catch-up begins, so that no run falls between the two.
        let listener = listen(settings.listen).with_context(|| {
            format!(
                "listen: cannot use {} (free it, or choose another)",
                settings.listen
            )
        })?;
        let address = listener.local_addr()?;
        let tfe = tfe_client(&settings.tfe, settings.read_only)?;
        let webhook_secrets = settings.tfe.webhook_secrets.len();
        let (reloadable, slack) = reload::prepare(&mut settings)?;
        let store = open(settings.database).await?;

        let parts = Parts {
            store: store.clone(),
            tfe,
            reloadable,
            settle_time: settings.settle_time,
            rules: settings.rules,
            sweep: settings.sweep,
            queue_size: settings.queue_size,
        };
        let (engine, mut tasks) = Engine::start(parts).await?;
        let app = http::App {
            engine,
            slack: slack::Current::new(slack),
            read_timeout: settings.read_timeout,
        };
        slack::spawn(&app.engine, &app.slack, &mut tasks);
        let server = tokio::spawn(http::serve(listener, app.clone()));

        let public = settings
            .public_url
            .map_or_else(|| format!("http://{address}"), String::from);
        let webhook_url = format!("{}/hooks/tfe", public.trim_end_matches('/'));
        tracing::info!(%address, %webhook_url, webhook_secrets, "listening");
        Ok(Self {
            address,
            app,
            store,
            server,
            tasks,
        })
    }

    /// Shuts down in order: refuse new requests, answer those in flight, then stop the rest.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let crashed = tokio::select! {
            () = stop => false,
            _ = self.tasks.join_next() => true,
        };
        tracing::info!("stopping");
        self.app.engine.stopping.cancel();
        let _ = tokio::time::timeout(GRACE, async {
            tokio::join!(self.server, self.app.engine.drained())
        })
        .await;
        self.tasks.shutdown().await;
        let _ = tokio::time::timeout(GRACE, self.store.close()).await;
        if crashed {
            bail!("a background task ended, which is a bug; nothing committed is lost");
        }
        Ok(())
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    // The default of 128 is too short for a commit that starts runs in a whole fleet.
    socket.listen(4096)
}

async fn open(database: Database) -> anyhow::Result<Store> {
    let (name, location) = match database {
        Database::Sqlite(path) => (path.display().to_string(), Location::Sqlite(path)),
        Database::Postgres(url) => (
            "the PostgreSQL database".to_owned(),
            Location::Postgres(url),
        ),
    };
    let store = Store::open(&location).await;
    store.map_err(|error| anyhow::anyhow!("database: cannot open {name}: {error}"))
}

fn tfe_client(settings: &config::Tfe, read_only: bool) -> anyhow::Result<tfe::Client> {
    let address = &settings.address;
    match (&settings.token, settings.organization_tokens.len()) {
        (None, 0) => tracing::warn!(
            "no TFE API token: runs are followed by webhook alone, and silent ones are marked stale"
        ),
        (token, organization_tokens) => {
            let token_from = token.as_ref().map(|token| token.origin.as_str());
            tracing::info!(%address, token_from, organization_tokens, read_only, "following TFE");
        }
    }
    let client = http_client(settings).and_then(|http| {
        tfe::Client::new(tfe::Options {
            http,
            address: address.clone(),
            calls_per_second: settings.calls_per_second,
            run_lists_per_minute: settings.run_lists_per_minute,
            read_only,
        })
    });
    client.context(
        "tfe: cannot set up the client (check ca_file, proxy and the system's certificates)",
    )
}

fn http_client(settings: &config::Tfe) -> reqwest::Result<ClientBuilder> {
    let pem = settings.ca_certificates.as_deref().unwrap_or_default();
    let http = ClientBuilder::new()
        .timeout(settings.timeout)
        // Sooner, so that a write that never left is not mistaken for one with no answer.
        .connect_timeout(settings.timeout / 2)
        .tls_certs_merge(Certificate::from_pem_bundle(pem)?);
    Ok(match &settings.proxy {
        config::Proxy::FromEnvironment => http,
        config::Proxy::None => http.no_proxy(),
        config::Proxy::Url(url) => http.proxy(Proxy::all(url.as_str())?),
    })
}

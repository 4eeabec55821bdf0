//! One running service.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};

use super::{outside, reload, wiring::Replica};
use crate::{
    config::Settings,
    http,
    runtime::{Random, Runtime, SystemClock},
    store::Claim,
};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);

pub struct Service {
    pub address: SocketAddr,
    pub replica: Replica,
    _claim: Option<Claim>,
    servers: JoinSet<()>,
}

impl Service {
    /// Makes no call to TFE, so it starts while TFE is down.
    pub async fn start(mut settings: Settings) -> anyhow::Result<Self> {
        // Bound before any catch-up begins, so that no run falls between the two.
        let listener = listen("listen", settings.listen)?;
        let hooks = settings
            .hooks_listen
            .map(|it| listen("hooks_listen", it))
            .transpose()?;
        let address = listener.local_addr()?;
        let hooks_address = hooks.as_ref().map(TcpListener::local_addr).transpose()?;
        let webhook_url = settings.hook_url("tfe").map_or_else(
            |_| format!("http://{}/hooks/tfe", hooks_address.unwrap_or(address)),
            String::from,
        );
        log_tfe(&settings);
        let tfe = outside::tfe_client(&settings)?;
        let webhook_secrets = settings.tfe.webhook_secrets.len();
        let reloadable = reload::prepare(&mut settings)?;
        let (store, claim) = outside::open(&outside::location(&settings.database)).await?;
        settings.max_connections = max_connections(settings.max_connections);
        let (clock, rules) = (Arc::new(SystemClock), settings.rules.clone());
        let runtime = Runtime::new(clock, Random::from_system(), store, tfe, rules);
        let replica = Replica::start(runtime, &settings, reloadable).await?;
        let app = &replica.app;
        let mut servers = JoinSet::new();
        servers.spawn(http::serve(listener, http::whole(), app.clone()));
        if let Some(listener) = hooks {
            servers.spawn(http::serve(listener, http::hooks_alone(), app.clone()));
        }
        let hooks_address = hooks_address.map(tracing::field::display);
        tracing::info!(%address, hooks_address, %webhook_url, webhook_secrets, "listening");
        Ok(Self {
            address,
            replica,
            _claim: claim,
            servers,
        })
    }

    /// Shuts down in order: refuse new requests, answer those in flight, then stop the rest.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Replica {
            app,
            mut dispatcher,
            mut tasks,
        } = self.replica;
        let crashed = tokio::select! {
            () = stop => false,
            _ = tasks.join_next() => true,
            _ = dispatcher.join_next() => true,
        };
        tracing::info!("stopping");
        let runtime = &app.services.runtime;
        runtime.stopping.cancel();
        let drained = async { tokio::join!(self.servers.join_all(), dispatcher.join_next()) };
        let _ = tokio::time::timeout(GRACE, drained).await;
        tokio::join!(dispatcher.shutdown(), tasks.shutdown());
        let _ = tokio::time::timeout(GRACE, runtime.store.close()).await;
        if crashed {
            bail!("a background task ended, which is a bug; nothing committed is lost");
        }
        Ok(())
    }
}

/// A quarter of the file descriptors, up to 512, is kept for the database, TFE and the sinks.
fn max_connections(wanted: usize) -> usize {
    #[cfg(unix)]
    if let Some(descriptors) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current
    {
        let connections = (descriptors - (descriptors / 4).min(512)) as usize;
        if connections < wanted {
            tracing::warn!(
                descriptors,
                connections,
                "the limit on open files allows fewer connections than http.max_connections"
            );
            return connections;
        }
    }
    wanted
}

fn listen(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    bind(address)
        .with_context(|| format!("{key}: cannot use {address} (free it, or choose another)"))
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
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

fn log_tfe(Settings { tfe, read_only, .. }: &Settings) {
    match (&tfe.token, tfe.organization_tokens.len()) {
        (None, 0) => tracing::warn!(
            "no TFE API token: runs are followed by webhook alone, and silent ones are marked stale"
        ),
        (token, organization_tokens) => {
            let token_from = token.as_ref().map(|token| token.origin.as_str());
            tracing::info!(address = %tfe.address, token_from, organization_tokens, read_only, "following TFE");
        }
    }
}

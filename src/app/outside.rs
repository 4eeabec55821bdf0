//! From the settings to the database and to TFE.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use reqwest::{Certificate, ClientBuilder, Proxy};
use secrecy::ExposeSecret;

use crate::{
    config::{self, Database, Settings, Warning},
    domain::time::Clock,
    runtime::SystemClock,
    store::{self, Claim, Location, Store},
    tfe,
};

pub fn location(database: &Database) -> Location {
    match database {
        Database::Sqlite(path) => Location::Sqlite(path.clone()),
        Database::Postgres(url) => Location::Postgres(url.clone()),
    }
}

/// Those of the settings themselves, and of the database's URL.
pub fn warnings(settings: &Settings) -> Vec<Warning> {
    let ignored = match &settings.database {
        Database::Sqlite(_) => Vec::new(),
        Database::Postgres(url) => store::ignored_parameters(url.expose_secret()),
    };
    let ignored = ignored.into_iter().map(|name| Warning {
        key: "database".to_owned(),
        problem: format!("its parameter `{name}` has no effect"),
        fix: format!(
            "remove it; if it is a setting of the server, write `options=-c{name}%3DVALUE`"
        ),
    });
    settings.warnings().into_iter().chain(ignored).collect()
}

/// A SQLite database is this process's alone for as long as the claim is kept.
pub async fn open(location: &Location) -> anyhow::Result<(Store, Option<Claim>)> {
    let open = async {
        let claim = match location {
            Location::Sqlite(path) => Some(Claim::take(path).await?),
            Location::Postgres(_) => None,
        };
        Ok((Store::open(location).await?, claim))
    };
    open.await.map_err(|error| cannot_open(location, &error))
}

pub fn cannot_open(location: &Location, error: &store::Error) -> anyhow::Error {
    anyhow::anyhow!("database: cannot open {location}: {error}")
}

/// A bare file name's parent is empty, which cannot be opened.
pub fn folder_of(file: &Path) -> &Path {
    file.parent()
        .filter(|it| *it != Path::new(""))
        .unwrap_or(Path::new("."))
}

pub fn hook(settings: &Settings) -> Result<tfe::Hook, config::Error> {
    Ok(tfe::Hook {
        url: settings.hook_url("tfe")?,
        task_url: settings.hook_url("tfe-task")?,
        // The settings do not load without one.
        secret: settings
            .tfe
            .webhook_secrets
            .first()
            .cloned()
            .unwrap_or_default(),
    })
}

pub fn tfe_client(settings: &Settings) -> anyhow::Result<tfe::Client> {
    let http = http_client(&settings.tfe)
        .and_then(tfe::Http::new)
        .context(
            "tfe: cannot set up the client (check ca_file, proxy and the system's certificates)",
        )?;
    Ok(tfe_client_on(
        Box::new(http),
        Arc::new(SystemClock),
        settings,
    ))
}

pub fn tfe_client_on(
    transport: Box<dyn tfe::Transport>,
    clock: Arc<dyn Clock>,
    Settings { tfe, read_only, .. }: &Settings,
) -> tfe::Client {
    let client = tfe::Client::new(tfe::Options {
        transport,
        clock,
        address: tfe.address.clone(),
        calls_per_second: tfe.calls_per_second,
        run_lists_per_minute: tfe.run_lists_per_minute,
        read_only: *read_only,
    });
    client.tokens.replace(
        tfe.token.clone().map(|it| it.secret),
        tfe.organization_tokens.clone(),
    );
    client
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

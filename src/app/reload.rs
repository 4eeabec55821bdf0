//! The settings that SIGHUP replaces: sinks, tokens and secrets.

use std::{mem::take, path::Path};

use anyhow::ensure;
use url::Url;

use super::admin_token;
use crate::{
    config::{Environment, Settings},
    engine::{Engine, Keys, Reloadable},
    sinks,
};

/// Takes them out of the settings, and does everything with them that can fail.
pub fn prepare(settings: &mut Settings) -> anyhow::Result<Reloadable> {
    let sinks: Vec<_> = take(&mut settings.sinks)
        .into_iter()
        .map(sinks::build)
        .collect::<Result<_, _>>()?;
    if settings.tokens.is_empty() {
        settings
            .tokens
            .push(admin_token::load_or_create(&settings.admin_token_file)?);
        let file = settings.admin_token_file.display();
        tracing::info!(%file, "no tokens are configured, so the admin token is in use");
    }
    Ok(Reloadable {
        keys: Keys::new(&settings.tfe.webhook_secrets, take(&mut settings.tokens))?,
        tfe_token: settings.tfe.token.take().map(|token| token.secret),
        organization_tokens: take(&mut settings.tfe.organization_tokens),
        sinks,
    })
}

pub async fn reload(engine: &Engine, file: Option<&Path>, tfe_address: &Url) {
    let reload = async {
        let mut settings = Settings::load(file, &Environment::of_process())?;
        // The new host's token must not go to the old one.
        ensure!(
            settings.tfe.address == *tfe_address,
            "tfe.address: changing it takes a restart"
        );
        anyhow::Ok(engine.load(prepare(&mut settings)?).await?)
    };
    let outcome = reload.await;
    engine
        .metrics
        .reloads
        .count(if outcome.is_ok() { "ok" } else { "failed" });
    match outcome {
        Ok(()) => {
            tracing::info!("reloaded sinks, tokens and secrets; other settings take a restart")
        }
        Err(error) => tracing::error!(
            error = format!("{error:#}"),
            "cannot reload; the old settings stay"
        ),
    }
}

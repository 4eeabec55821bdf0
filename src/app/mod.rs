//! Wiring, start-up and shutdown.

mod admin_token;
mod backup;
mod connect;
mod demo;
mod doctor;
mod import;
mod init;
mod logging;
mod outside;
mod probe;
mod reload;
mod saved_login;
mod service;
#[cfg(test)]
#[path = "../../tests/simulation/mod.rs"]
pub mod simulation;
mod wiring;

use std::{path::Path, pin::pin};

use anyhow::Context;
use futures_util::{FutureExt, Stream, StreamExt, future::select, stream};

use self::service::Service;
pub use self::{
    admin_token::find as find_admin_token,
    backup::backup,
    connect::connect,
    demo::demo,
    doctor::{Finding, Level, Observer, doctor},
    import::import,
    init::{check_settings, init},
    probe::{Report as ProbeReport, probe},
    saved_login::SavedLogin,
};
use crate::config::{Environment, Settings};
pub use crate::{
    config::{DEFAULT_PORT, Error as SettingsError, read_rules, read_table as read_toml},
    domain::{coverage::Selection, glob::NamePattern, run_task::Enforcement},
    services::fleet::{Aim, Connected, Connection, TaskAim},
    sim::{Args as SimArgs, run as simulate},
};

/// Runs the service until a signal stops it.
pub async fn serve(settings_file: Option<&Path>) -> anyhow::Result<()> {
    let settings = load_settings(settings_file)?;
    logging::start(settings.log_format, settings.log_level);
    let stop = stop_signal().context("cannot listen for signals")?;
    let hangups = hangups().context("cannot listen for signals")?;
    make_room();
    let fixed = settings.fixed();
    let service = Service::start(settings).await?;

    let app = service.replica.app.clone();
    let reloads = hangups.for_each(|()| reload::reload(&app, settings_file, &fixed));
    service
        .run_until(select(pin!(stop), pin!(reloads)).map(drop))
        .await
}

fn load_settings(file: Option<&Path>) -> Result<Settings, SettingsError> {
    Settings::load(file, &Environment::of_process())
}

/// Each waiting client takes a file descriptor, and a limit on file size must fail a write, as a
/// full disk does, rather than kill the process.
fn make_room() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Signal, getrlimit, setrlimit};
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum.or(limit.current);
        let _ = setrlimit(Resource::Nofile, limit);
        let _ = tokio::signal::unix::signal(Signal::XFSZ.as_raw().into());
    }
}

/// Listens from now, not from the first poll, so that a signal during start-up is not fatal.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { drop(interrupt.recv().await) })
}

#[cfg(unix)]
fn hangups() -> std::io::Result<impl Stream<Item = ()>> {
    let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    Ok(stream::poll_fn(move |context| hangup.poll_recv(context)))
}

#[cfg(not(unix))]
fn hangups() -> std::io::Result<impl Stream<Item = ()>> {
    Ok(stream::pending())
}

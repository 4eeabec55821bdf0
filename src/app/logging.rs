//! Logs go to standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

use crate::config::{LogFormat, LogLevel};

pub fn start(format: LogFormat, level: LogLevel) {
    let no_color = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries log URLs and statements below this, and those can hold secrets.
    let filter = Targets::new()
        .with_default(Level::ERROR)
        .with_target("runbell", level);
    let lines = fmt::layer().with_writer(stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal() && !no_color).boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}

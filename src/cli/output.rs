//! Writing to the terminal. Every line passes through [`inert`], since most hold foreign text.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{meter, table::aligned};
pub use crate::api::text::inert;
use crate::api::text::length;

/// One line of the result.
pub fn line(text: impl Display) -> io::Result<()> {
    meter::around(|| writeln!(io::stdout(), "{}", inert(&text.to_string()).trim_end()))
}

/// One line about how things are going. It is no loss if nobody reads it.
pub fn progress(text: impl Display) {
    let _ = meter::around(|| writeln!(io::stderr(), "{}", inert(&text.to_string())));
}

/// Text of many lines, such as a log.
pub fn lines(text: &str) -> io::Result<()> {
    text.lines().try_for_each(line)
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string(value)?;
    meter::around(|| writeln!(io::stdout(), "{text}"))
}

/// At a terminal it fits the width. A pipe gets one line for each row.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let width = terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
    aligned(rows, width).iter().try_for_each(line)
}

/// Labels and their values, which may have several lines.
pub fn labelled(fields: impl IntoIterator<Item = (&'static str, String)>) -> Vec<String> {
    let rows = fields.into_iter().flat_map(|(label, value)| {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        Vec::from_iter(
            labels
                .zip(value.lines())
                .map(|(label, line)| [label.to_owned(), line.to_owned()]),
        )
    });
    aligned(rows, None)
}

/// The first line of a text, cut to fit a column.
pub fn headline(text: &str) -> String {
    crate::api::text::headline(text, 60)
}

pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// For a table. At a terminal, where room is short, it is "5m 2s ago".
pub fn moment(at: Timestamp) -> String {
    match Duration::try_from(Timestamp::now().duration_since(at)) {
        Ok(age) if io::stdout().is_terminal() => format!("{} ago", length(age)),
        _ => time(at),
    }
}

/// Asks at the terminal, and returns whether the answer was `yes`.
pub async fn is_agreed(question: impl Display) -> io::Result<bool> {
    let question = inert(&question.to_string());
    let ask = move || {
        // What was typed before the question is no answer to it.
        discard_typed_input();
        write!(io::stderr(), "{question} Type `yes` to go on: ")?;
        let answer = io::stdin().lines().next().transpose()?;
        Ok(answer.is_some_and(|it| it.trim() == "yes"))
    };
    meter::muted(tokio::task::spawn_blocking(ask)).await?
}

pub fn discard_typed_input() {
    #[cfg(unix)]
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

//! Writing to the terminal. Every line passes through [`inert`], since most hold foreign text.

use std::{
    fmt::Display,
    io::{self, Write},
};

use jiff::Timestamp;
use serde::Serialize;
use tabwriter::TabWriter;

pub use crate::api::text::inert;

/// One line of the result.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(&text.to_string()).trim_end())
}

/// One line about how things are going. It is no loss if nobody reads it.
pub fn progress(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert(&text.to_string()));
}

/// Text of many lines, such as a log.
pub fn lines(text: &str) -> io::Result<()> {
    text.lines().try_for_each(line)
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    aligned(rows).iter().try_for_each(line)
}

/// Labels and their values, which may have several lines.
pub fn labelled(fields: impl IntoIterator<Item = (&'static str, String)>) -> Vec<String> {
    aligned(fields.into_iter().flat_map(|(label, value)| {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        Vec::from_iter(
            labels
                .zip(value.lines())
                .map(|(label, line)| [label.to_owned(), line.to_owned()]),
        )
    }))
}

fn aligned<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in rows {
        // Writing to memory cannot fail.
        let _ = writeln!(table, "{}", row.map(|cell| inert(&cell)).join("\t"));
    }
    let text = table.into_inner().unwrap_or_default();
    Vec::from_iter(
        String::from_utf8_lossy(&text)
            .lines()
            .map(|it| it.trim_end().to_owned()),
    )
}

/// The first line of a text, cut to fit a column.
pub fn headline(text: &str) -> String {
    crate::api::text::headline(text, 60)
}

pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

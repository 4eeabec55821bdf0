//! Writing to the terminal. Every line passes through [`inert`], since most hold foreign text.

use std::{
    fmt::Display,
    io::{self, Write},
};

use jiff::Timestamp;
use serde::Serialize;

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
    let rows: Vec<_> = rows.into_iter().collect();
    let mut widths = [0; N];
    for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        if let Some(width) = widths.get_mut(width) {
            *width = cell.chars().count().clamp(*width, 200);
        }
    }
    let row = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(row).collect()
}

/// The first line of a text, cut to fit a column.
pub fn headline(text: &str) -> String {
    crate::api::text::headline(text, 60)
}

pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// Replaces whatever could move the cursor, restyle the terminal or reorder the text.
fn inert(text: &str) -> String {
    let replace = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ if c.is_control() => '\u{fffd}',
        _ => c,
    };
    text.chars().map(replace).collect()
}

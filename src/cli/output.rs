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

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

/// Rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    let mut widths = [0; N];
    for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        if let Some(width) = widths.get_mut(width) {
            *width = cell.chars().count().clamp(*width, 200);
        }
    }
    rows.iter().try_for_each(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        line(cells.collect::<Vec<_>>().join("  "))
    })
}

/// The first line of a text, cut to fit a column.
pub fn headline(text: &str) -> String {
    const LONGEST: usize = 60;
    let first = text.lines().next().unwrap_or_default();
    match first.char_indices().nth(LONGEST) {
        Some(_) => first.chars().take(LONGEST - 1).chain(['…']).collect(),
        None => first.to_owned(),
    }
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

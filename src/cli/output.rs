//! Writing to the terminal. Every line passes through [`inert`], since most hold foreign text.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use comfy_table::{ColumnConstraint, ContentArrangement, Table, Width, presets};
use jiff::Timestamp;
use serde::Serialize;

use super::meter;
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

/// At a terminal its cells wrap, so that it fits. A pipe gets one line for each row.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let width = terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0);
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

fn aligned<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
    width: Option<u16>,
) -> Vec<String> {
    const GAP: u16 = 2;
    let (mut table, mut longest_words) = (Table::new(), [0_u16; N]);
    for row in rows {
        let row = row.map(|cell| inert(&cell));
        for (longest, cell) in longest_words.iter_mut().zip(&row) {
            let word = cell.split(' ').map(|it| it.chars().count()).max();
            *longest = word.unwrap_or(0).min(100).max(*longest as usize) as u16;
        }
        table.add_row(row);
    }
    table.load_style(presets::NOTHING);
    table
        .column_iter_mut()
        .for_each(|it| _ = it.set_padding((0, GAP)));
    if let Some(width) = width {
        table.set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(width.saturating_add(GAP));
        // From the left, columns keep their ids and names whole, as long as the others have some room.
        let mut room = width.saturating_add(GAP);
        for (index, (column, word)) in table.column_iter_mut().zip(longest_words).enumerate() {
            let others = (N - index - 1) as u16 * (6 + GAP);
            let kept = (word + GAP).min(room.saturating_sub(others).max(1 + GAP));
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(kept)));
            room = room.saturating_sub(kept);
        }
    }
    Vec::from_iter(table.lines().map(|it| it.trim_end().to_owned()))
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_table_fits_the_width_and_loses_nothing() {
        let message = "Give the database a larger disk 数据库, before the one that it has is full";
        let row = [
            "run-CZcmD7eagjhyX0vN",
            "acme/network-prod",
            "needs_confirmation (planned)",
            "5m 2s ago",
            message,
        ];
        let row = row.map(str::to_owned);
        assert_eq!(super::aligned([row.clone()], None), [row.join("  ")]);
        let letters = |text: String| {
            let mut letters = Vec::from_iter(text.chars().filter(|it| *it != ' '));
            letters.sort_unstable();
            letters
        };
        for width in [60, 80, 100] {
            let lines = super::aligned([row.clone()], Some(width));
            assert!(
                lines.iter().all(|it| it.chars().count() <= width.into()),
                "{lines:#?}"
            );
            assert!(
                lines[0].starts_with("run-CZcmD7eagjhyX0vN  acme/netw"),
                "{lines:#?}"
            );
            assert_eq!(letters(lines.concat()), letters(row.concat()));
        }
    }
}

//! Lays rows out in columns.
//!
//! Columns that do not fit go on to a further line, so that no id or name is split or cut.

use textwrap::{Options, WordSplitter, core::display_width};

use crate::api::text::inert;

const GAP: usize = 2;
/// Text is not wrapped more narrowly than this.
const MIN_WIDTH: usize = 24;

pub fn aligned<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
    width: Option<usize>,
) -> Vec<String> {
    let rows = Vec::from_iter(rows.into_iter().map(|row| row.map(|cell| inert(&cell))));
    let (width, mut next) = (width.unwrap_or(usize::MAX), 0_usize);
    // Where each column starts, and whether on a further line.
    let starts: [(usize, bool); N] = std::array::from_fn(|column| {
        let cells = || rows.iter().filter_map(|row| row.get(column));
        let widest = cells().map(|it| display_width(it)).max().unwrap_or(0);
        let word = cells()
            .flat_map(|it| it.split(' '))
            .map(display_width)
            .max();
        let needed = widest.min(MIN_WIDTH).max(word.unwrap_or(0));
        let overflows = next > 0 && next + needed > width;
        let start = if overflows { GAP } else { next };
        next = start + widest + GAP;
        (start, overflows)
    });
    let mut lines = Vec::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, (start, overflows)) in row.iter().zip(starts) {
            let options = Options::new(width.saturating_sub(start).max(1));
            let options = options
                .break_words(false)
                .word_splitter(WordSplitter::NoHyphenation);
            for (number, piece) in textwrap::wrap(cell, options).iter().enumerate() {
                let begins_line = number > 0 || overflows;
                lines.extend(begins_line.then(|| std::mem::take(&mut line)));
                line += &" ".repeat(start.saturating_sub(display_width(&line)));
                line += piece;
            }
        }
        lines.push(line);
    }
    let lines = lines.iter().map(|it| it.trim_end().to_owned());
    lines
        .filter(|it| width == usize::MAX || !it.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_the_width_and_splits_no_word() {
        let rows = [
            ["RUN", "WORKSPACE", "PHASE", "UPDATED", "MESSAGE"],
            [
                "run-CZcmD7eagjhyX0vN",
                "acme/network-prod",
                "needs_confirmation (planned)",
                "5m 2s ago",
                "Give the 数据库 a larger disk, before the one that it has is full",
            ],
        ];
        let rows = rows.map(|row| row.map(str::to_owned));
        assert_eq!(aligned(rows.clone(), None)[1], rows[1].join("  "));
        let words = |text: String| Vec::from_iter(text.split_whitespace().map(str::to_owned));
        for width in 24..160 {
            let lines = aligned(rows.clone(), Some(width));
            assert!(
                lines.iter().all(|it| display_width(it) <= width),
                "{width}: {lines:#?}"
            );
            assert_eq!(words(lines.join(" ")), words(rows.concat().join(" ")));
        }
        let expected = [
            "RUN                   WORKSPACE          PHASE",
            "  UPDATED    MESSAGE",
            "run-CZcmD7eagjhyX0vN  acme/network-prod  needs_confirmation (planned)",
            "  5m 2s ago  Give the 数据库 a larger disk, before the one that it has",
            "             is full",
        ];
        assert_eq!(aligned(rows, Some(72)), expected);
    }
}

//! What the commands that list things share: the choice of workspaces, and tables or CSV.

use std::{io, str::FromStr};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantArray;

use super::output::{inert, progress, table};
use crate::api::{NamePattern, Organization, Several, Tag, WorkspacePattern};

#[derive(clap::Args)]
pub struct Choice {
    /// Only this organization's
    #[arg(long, value_name = "NAME")]
    pub organization: Option<Organization>,
    /// Only those of ORG/NAME, or of a pattern with *
    #[arg(long, short, value_delimiter = ',', value_name = "PATTERN")]
    pub workspace: Vec<WorkspacePattern>,
    /// Only those in this project, by name or id; if repeated, in any of them
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    pub project: Vec<NamePattern>,
    /// Only those with this tag, as in env:prod; if repeated, with any of them
    #[arg(long, value_delimiter = ',')]
    pub tag: Vec<Tag>,
}

/// A query of the API, with the parameters that a [`Choice`] gives it.
macro_rules! choosing {
    ($choice:expr, $query:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $query {
            organization: $choice.organization,
            workspace: $crate::cli::listing::checked($choice.workspace),
            project: $crate::api::Several($choice.project),
            tag: $crate::api::Several($choice.tag),
            $($field $(: $value)?),*
        }
    };
}
pub(super) use choosing;

/// `prod-*` is a pattern over organizations, and would silently match nothing.
pub fn checked(patterns: Vec<WorkspacePattern>) -> Several<WorkspacePattern> {
    for pattern in patterns.iter().filter(|it| it.lacks_organization()) {
        progress(format_args!(
            "warning: `{pattern}` names no organization; did you mean `*/{pattern}`?"
        ));
    }
    Several(patterns)
}

pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + FromStr<Err = strum::ParseError> + Into<&'static str> + Copy + Send + Sync,
{
    let names = T::VARIANTS.iter().map(|it| -> &str { (*it).into() });
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Format {
    /// Print CSV, unless --json is given
    #[arg(long)]
    pub csv: bool,
}

impl Format {
    pub fn print<const N: usize>(
        self,
        what: &str,
        heading: [&str; N],
        rows: Vec<[String; N]>,
        has_more: bool,
    ) -> anyhow::Result<()> {
        if self.csv {
            csv([heading.map(|it| it.to_lowercase().replace(' ', "_"))]
                .into_iter()
                .chain(rows))?;
        } else if rows.is_empty() {
            progress(format_args!("No {what}."));
        } else {
            table([heading.map(str::to_owned)].into_iter().chain(rows))?;
        }
        if has_more {
            progress("There are more; raise --limit, or filter, to see them.");
        }
        Ok(())
    }

    pub fn time(self, at: jiff::Timestamp) -> String {
        match self.csv {
            true => super::output::time(at),
            false => super::output::moment(at),
        }
    }

    /// A table has room for the first line alone.
    pub fn text(self, text: Option<&str>) -> String {
        match (text.unwrap_or_default(), self.csv) {
            (text, true) => text.to_owned(),
            (text, false) => super::output::headline(text),
        }
    }
}

pub fn csv(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| no_formula(&inert(&cell))))?;
    }
    io::Write::write_all(
        &mut io::stdout(),
        &writer.into_inner().map_err(|it| it.into_error())?,
    )
}

/// A spreadsheet takes what follows an apostrophe as text. In many countries it also splits cells at semicolons.
fn no_formula(cell: &str) -> String {
    let guarded = cell.split(';').map(|piece| {
        let start =
            piece.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}'));
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{piece}", if is_formula { "'" } else { "" })
    });
    Vec::from_iter(guarded).join(";")
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_is_a_formula() {
        for (cell, expected) in [
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "'  @SUM(A1)"),
            ("-2", "'-2"),
            ("＋1", "'＋1"),
            ("a;=1;\"+2", "a;'=1;'\"+2"),
            ("web-1; a = b", "web-1; a = b"),
        ] {
            assert_eq!(super::no_formula(cell), expected);
        }
    }
}

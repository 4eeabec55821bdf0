//! A statement and its arguments. Only literals can be SQL text, so no input ever becomes SQL.

use jiff::Timestamp;

use crate::domain::{glob::WorkspaceFilter, page::PageStart};

/// Rows per statement. It keeps the arguments under both databases' limits, and the number of
/// distinct prepared statements small.
pub const CHUNK: usize = 64;

pub enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

macro_rules! value_from {
    ($($type:ty => |$it:ident| $value:expr;)*) => {
        $(impl From<$type> for Value {
            fn from($it: $type) -> Self {
                $value
            }
        })*
    };
}

value_from! {
    i64 => |it| Self::Integer(Some(it));
    u32 => |it| i64::from(it).into();
    usize => |it| i64::try_from(it).unwrap_or(i64::MAX).into();
    bool => |it| i64::from(it).into();
    Timestamp => |it| Some(it).into();
    Option<Timestamp> => |it| Self::Integer(it.map(Timestamp::as_millisecond));
    String => |it| Self::Text(Some(it));
    Option<String> => |it| Self::Text(it);
    Option<i64> => |it| Self::Integer(it);
    &str => |it| it.to_owned().into();
    Vec<u8> => |it| Self::Bytes(it);
}

/// Arguments are written `?`.
pub struct Sql {
    pub text: String,
    pub values: Vec<Value>,
}

impl Sql {
    pub fn new(text: &'static str) -> Self {
        Self {
            text: text.to_owned(),
            values: Vec::new(),
        }
    }

    pub fn push(mut self, text: &'static str) -> Self {
        self.text.push(' ');
        self.text.push_str(text);
        self
    }

    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Appends a clause with one argument, if there is a value for it.
    pub fn push_some(self, text: &'static str, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.push(text).bind(value),
            None => self,
        }
    }

    /// Appends `(?, ?, …)`. There must be at least one value.
    pub fn tuple(mut self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        for (index, value) in values.into_iter().enumerate() {
            self = self.push(if index == 0 { "(?" } else { ", ?" }).bind(value);
        }
        self.push(")")
    }

    /// Appends `VALUES (…), (…)`. There must be at least one row.
    pub fn values<const N: usize>(mut self, rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        for (index, row) in rows.into_iter().enumerate() {
            self = self
                .push(if index == 0 { "VALUES" } else { "," })
                .tuple(row);
        }
        self
    }

    /// Appends a condition that `column` match one of the patterns, in which `*` is any text.
    pub fn and_matches(mut self, column: &'static str, patterns: &[impl AsRef<str>]) -> Self {
        self = self.push("AND (");
        for (index, pattern) in patterns.iter().enumerate() {
            let pattern = pattern.as_ref().to_lowercase();
            self = self.push(if index == 0 { "" } else { "OR" }).push(column);
            self = if pattern.contains('*') {
                let escaped = pattern
                    .replace('!', "!!")
                    .replace('%', "!%")
                    .replace('_', "!_");
                self.push("LIKE ? ESCAPE '!'")
                    .bind(escaped.replace('*', "%"))
            } else {
                // Unlike LIKE, this can use an index.
                self.push("= ?").bind(pattern)
            };
        }
        self.push(if patterns.is_empty() { "1 = 0)" } else { ")" })
    }

    /// Ends a query for one page of a newest-first list.
    pub fn newest_first(mut self, start: Option<&PageStart>, limit: usize) -> Self {
        if let Some(start) = start {
            self = self
                .push("AND (created_at, id) < (?, ?)")
                .bind(start.time)
                .bind(start.id.as_str());
        }
        self.push("ORDER BY created_at DESC, id DESC LIMIT ?")
            .bind(limit)
    }

    /// Appends the conditions on a table's `organization` and `workspace` columns.
    pub fn and_within(mut self, filter: &WorkspaceFilter) -> Self {
        let organization = filter.organization.as_ref().map(|name| name.key());
        self = self.push_some("AND organization = ?", organization);
        if !filter.asked.is_empty() {
            self = self.and_matches("workspace", &filter.asked);
        }
        match &filter.allowed {
            Some(allowed) => self.and_matches("workspace", allowed),
            None => self,
        }
    }
}

//! The errors and warnings that Terraform shows.

use std::fmt::Display;

use super::wire;
use crate::{api::text::inert, client};

#[derive(Debug)]
pub struct Diagnostic {
    severity: i32,
    summary: String,
    detail: String,
    attribute: Option<String>,
}

pub type Result<T> = std::result::Result<T, Diagnostic>;

impl Diagnostic {
    pub fn error(summary: impl Display, detail: impl Display) -> Self {
        Self {
            severity: wire::ERROR,
            summary: summary.to_string(),
            detail: detail.to_string(),
            attribute: None,
        }
    }

    pub fn warning(summary: impl Display, detail: impl Display) -> Self {
        Self {
            severity: wire::WARNING,
            ..Self::error(summary, detail)
        }
    }

    pub fn invalid(attribute: &str, why: impl Display) -> Self {
        Self::error(format_args!("Invalid value for `{attribute}`"), why).on(attribute)
    }

    /// Has Terraform point at the attribute's line.
    pub fn on(mut self, attribute: &str) -> Self {
        self.attribute = Some(attribute.to_owned());
        self
    }
}

impl From<client::Error> for Diagnostic {
    fn from(error: client::Error) -> Self {
        let summary = match error.status() {
            Some(400..500) => "runbell refused the request",
            _ => "runbell could not be asked",
        };
        Self::error(summary, error)
    }
}

#[derive(Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub fn unless_failed<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|it| it.severity == wire::ERROR)
    }
}

impl From<Diagnostics> for Vec<wire::Diagnostic> {
    fn from(all: Diagnostics) -> Self {
        let path = |attribute_name| wire::AttributePath {
            steps: vec![wire::Step { attribute_name }],
        };
        // A run's error is foreign text, and Terraform prints it as it is.
        let one = |it: Diagnostic| wire::Diagnostic {
            severity: it.severity,
            summary: inert(&it.summary),
            detail: Vec::from_iter(it.detail.lines().map(inert)).join("\n"),
            attribute: it.attribute.map(path),
        };
        all.0.into_iter().map(one).collect()
    }
}

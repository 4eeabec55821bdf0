//! `[reports]`.

use std::time::Duration;

use serde::Deserialize;

use super::{
    Environment, Error,
    selector::written,
    sinks::Entry,
    values::{Interval, List},
};
use crate::domain::{
    glob::{NamePattern, WorkspacePattern},
    selector::{Selector, Tag},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Reports {
    /// `None` means those runs whose reports something else in the settings needs.
    pub selector: Option<Selector>,
    pub timeout: Duration,
}

#[derive(Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Written {
    workspaces: Option<List<WorkspacePattern>>,
    projects: Option<List<NamePattern>>,
    tags: Option<List<Tag>>,
    #[serde(rename = "if")]
    condition: Option<String>,
    timeout: Option<Interval>,
}

pub(super) fn resolve(mut it: Written, environment: &Environment) -> Result<Reports, Error> {
    let place = "reports".to_owned();
    let selector = Entry { place, environment }.selector(written!(it))?;
    Ok(Reports {
        selector: Some(selector).filter(|it| *it != Selector::default()),
        timeout: it.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0),
    })
}

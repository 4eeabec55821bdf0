//! The settings as written, with their defaults.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use serde::Deserialize;

use super::values::{Interval, IntervalOrOff, List, Scalar, Secret};
use crate::domain::{
    access::Scope,
    glob::{NamePattern, WorkspacePattern},
    names::Organization,
    selector::Tag,
    status::{Phase, Status},
};

#[derive(Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub listen: Option<Listen>,
    pub hooks_listen: Option<Listen>,
    pub public_url: Option<String>,
    pub database: Option<Secret>,
    pub retention: Option<Interval>,
    pub admin_token_file: Option<PathBuf>,
    pub read_only: Option<Scalar<bool>>,
    pub log: Log,
    pub http: Http,
    pub tfe: Tfe,
    pub reconcile: Reconcile,
    pub operations: Operations,
    pub reports: super::reports::Written,
    pub statuses: BTreeMap<Status, Phase>,
    pub tokens: Vec<Token>,
    pub auth: super::auth::Written,
    pub grants: Vec<super::auth::WrittenGrant>,
    pub people: Vec<super::people::WrittenPerson>,
    pub policies: Vec<super::policies::Written>,
    pub rules: Vec<super::rules::Written>,
    pub audit: Audit,
    pub sinks: Vec<super::sinks::Written>,
    pub slack: Option<super::slack::Written>,
    pub vcs: Vec<super::vcs::Written>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = text.replace("localhost:", "127.0.0.1:").parse();
        let fix = "write an IP address and a port, such as \"127.0.0.1:8640\" or \"0.0.0.0:8640\"";
        address.map(Self).map_err(|_| fix)
    }
}

#[derive(Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Debug, Clone, Copy, Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub read_timeout: Interval,
    pub idle_timeout: Interval,
    pub write_timeout: Interval,
    pub queue_size: Scalar<u16>,
    pub max_connections: Scalar<u32>,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            read_timeout: Interval::seconds(10),
            // Google Cloud's load balancers keep an idle connection for 10 minutes.
            idle_timeout: Interval::seconds(11 * 60),
            write_timeout: Interval::seconds(30),
            queue_size: Scalar(1024),
            max_connections: Scalar(8192),
        }
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Tfe {
    pub address: Option<String>,
    pub token: Option<Secret>,
    pub organization_tokens: BTreeMap<Organization, Secret>,
    pub terraform_credentials: Scalar<bool>,
    pub webhook_secrets: List<Secret>,
    pub ca_file: Option<PathBuf>,
    pub proxy: Option<Secret>,
    pub timeout: Interval,
    pub requests_per_second: Scalar<u32>,
    pub run_lists_per_minute: Scalar<u32>,
    pub rate_share: Scalar<f64>,
}

impl Default for Tfe {
    fn default() -> Self {
        Self {
            address: None,
            token: None,
            organization_tokens: BTreeMap::new(),
            terraform_credentials: Scalar(true),
            webhook_secrets: List::default(),
            ca_file: None,
            proxy: None,
            timeout: Interval::seconds(20),
            requests_per_second: Scalar(30),
            run_lists_per_minute: Scalar(30),
            rate_share: Scalar(0.8),
        }
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Reconcile {
    pub notice_within: Option<IntervalOrOff>,
    pub stale_after: Option<Interval>,
    pub max_interval: Option<Interval>,
    pub waiting_stale_after: Option<Interval>,
    pub watch_interval: Interval,
    pub stuck_after: Option<Interval>,
    pub sweep_interval: IntervalOrOff,
    pub names_interval: IntervalOrOff,
    pub organizations: List<Organization>,
}

impl Default for Reconcile {
    fn default() -> Self {
        Self {
            notice_within: None,
            stale_after: None,
            max_interval: None,
            waiting_stale_after: None,
            watch_interval: Interval::seconds(3),
            stuck_after: None,
            sweep_interval: IntervalOrOff(None),
            names_interval: IntervalOrOff(Some(Interval::seconds(10 * 60).0)),
            organizations: List::default(),
        }
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Operations {
    pub settle_time: Interval,
    pub allow_uploads_to_vcs: Scalar<bool>,
}

impl Default for Operations {
    fn default() -> Self {
        Self {
            settle_time: Interval::seconds(30),
            allow_uploads_to_vcs: Scalar(true),
        }
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub token: Secret,
    pub scopes: List<Scope>,
    pub person: Option<String>,
    pub workspaces: Option<List<WorkspacePattern>>,
    pub projects: Option<List<NamePattern>>,
    pub tags: Option<List<Tag>>,
    /// Only so that it is refused with its reason.
    #[cfg_attr(test, schemars(skip))]
    #[serde(rename = "if")]
    pub condition: Option<String>,
}

#[derive(Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub retention: Option<Scalar<String>>,
}

//! Settings: a TOML file, overlaid by the environment, checked as a whole before anything starts.
//!
//! Every error names its key and says how to fix it, and none repeats a secret.

mod auth;
mod credentials;
mod file;
mod people;
mod policies;
mod reports;
mod resolve;
mod review;
mod rules;
#[cfg(test)]
mod schema_tests;
mod selector;
mod sinks;
mod slack;
mod source;
#[cfg(test)]
mod tests;
mod values;
mod vcs;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use secrecy::SecretString;
use url::Url;

pub use self::{
    auth::{Auth, GrantFor, Issuer},
    file::{LogFormat, LogLevel},
    people::Oidc,
    reports::Reports,
    review::{Fixed, Warning},
    rules::{read_rules, rule_on_trial},
    sinks::{Alert, Destination, Http, Nats, PagerDuty, Sink, Start},
    slack::{Route, Slack},
    source::{Environment, read_table},
    vcs::{Forge, ForgeLogin},
};
use crate::domain::{
    access::{Directory, Grant, Principal},
    delivery::Filter,
    names::Organization,
    policy::Policy,
    rule::Rule,
    run::Rules,
    selector::{Selector, Variable},
};

pub const DEFAULT_PORT: u16 = 8640;

#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Error {
    place: String,
    problem: String,
}

impl Error {
    pub fn new(place: impl ToString, problem: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            problem: problem.to_string(),
        }
    }
}

#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// A second address, for `/hooks` and the probes alone.
    pub hooks_listen: Option<SocketAddr>,
    pub public_url: Option<Url>,
    /// `public_url`, unless that serves the hooks alone.
    pub dashboard_url: Option<Url>,
    pub database: Database,
    pub log_format: LogFormat,
    pub log_level: LogLevel,
    /// How long a client may take over a request's headers, and again over its body.
    pub read_timeout: Duration,
    pub idle_timeout: Duration,
    /// How long a client may take no byte of an answer.
    pub write_timeout: Duration,
    pub max_connections: usize,
    /// Webhooks that may wait for a commit.
    pub queue_size: usize,
    pub tfe: Tfe,
    pub read_only: bool,
    pub rules: Rules,
    /// How long to search for a run whose creation had no clear answer.
    pub settle_time: Duration,
    pub allow_uploads_to_vcs: bool,
    pub sweep: Sweep,
    /// How often to check for workspaces that were renamed while they had no runs.
    pub names_interval: Option<Duration>,
    /// Empty means that the admin token in `admin_token_file` is the only one.
    pub tokens: Vec<Token>,
    pub admin_token_file: PathBuf,
    pub auth: Auth,
    pub people: Arc<Directory>,
    pub policies: Vec<Policy>,
    /// `[[rules]]`.
    pub automation: Vec<Rule>,
    pub audit_retention: Duration,
    pub reports: Reports,
    pub sinks: Vec<Sink>,
    pub slack: Option<Slack>,
    pub forges: Vec<Forge>,
    /// No file or variable sets it.
    pub is_demo: bool,
}

#[derive(Debug)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(SecretString),
}

#[derive(Debug)]
pub struct Tfe {
    pub address: Url,
    pub webhook_secrets: Vec<SecretString>,
    pub token: Option<ApiToken>,
    pub organization_tokens: BTreeMap<Organization, SecretString>,
    pub ca_certificates: Option<Vec<u8>>,
    pub proxy: Proxy,
    pub timeout: Duration,
    /// Our share of TFE's limits.
    pub calls_per_second: usize,
    pub run_lists_per_minute: usize,
}

#[derive(Debug)]
pub enum Proxy {
    /// Whatever `HTTPS_PROXY` and its kin name.
    FromEnvironment,
    None,
    Url(Url),
}

#[derive(Debug, Clone)]
pub struct ApiToken {
    pub secret: SecretString,
    /// Where it was found, for the log.
    pub origin: String,
}

#[derive(Debug, Clone)]
pub struct Sweep {
    pub interval: Option<Duration>,
    /// Followed from the start. Empty means that a sweep asks TFE which there are.
    pub organizations: Vec<Organization>,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub secret: SecretString,
    pub principal: Principal,
}

impl Settings {
    pub fn load(path: Option<&Path>, environment: &Environment) -> Result<Self, Error> {
        resolve::settings(source::read(path, environment)?, environment)
    }

    /// Whether anybody's rights depend on what a workspace is called.
    pub fn has_workspace_limits(&self) -> bool {
        let in_slack = |slack: &Slack| {
            let of_routes = slack.routes.iter().map(|it| &it.filter.selector.workspaces);
            slack
                .approvers
                .iter()
                .map(|it| &it.workspaces)
                .chain(of_routes)
                .any(|it| !it.is_empty())
        };
        self.grants().any(|it| !it.selector.covers_all())
            || self.automation.iter().any(|it| !it.reach().covers_all())
            || self.slack.as_ref().is_some_and(in_slack)
    }

    fn grants(&self) -> impl Iterator<Item = &Grant> {
        let of_tokens = self.tokens.iter().flat_map(|it| it.principal.grants());
        of_tokens.chain(self.auth.grants.iter().map(GrantFor::grant))
    }

    fn filters(&self) -> impl Iterator<Item = &Filter> {
        let routes = self
            .slack
            .iter()
            .flat_map(|it| &it.routes)
            .map(|it| &it.filter);
        self.sinks.iter().map(|it| &it.filter).chain(routes)
    }

    /// A message goes by the project that its webhook names, so a choice by project alone needs no index.
    pub fn needs_index(&self) -> bool {
        let mut selectors = self
            .filters()
            .map(|it| &it.selector)
            .chain(&self.reports.selector);
        selectors.any(|it| !it.tags.is_empty() || it.uses(Variable::Workspace))
            || self.grants().any(|it| it.selector.goes_by_labels())
            || self.automation.iter().any(Rule::needs_index)
    }

    /// The runs whose reports are announced: those that any of these covers.
    pub fn reported(&self) -> Vec<Selector> {
        let needed = self.filters().filter(|it| it.needs_reports()).map(|it| {
            // Any other `if` is about the sink's own event.
            let condition = it.selector.condition_on_workspace().cloned();
            Selector {
                condition,
                ..it.selector.clone()
            }
        });
        let of_policies = self
            .policies
            .iter()
            .map(|it| &it.selector)
            .filter(|it| it.uses(Variable::Report));
        let whole = |it: &Selector| Selector {
            condition: None,
            ..it.clone()
        };
        let needed = needed.chain(of_policies.map(whole));
        let mut reported = self
            .reports
            .selector
            .clone()
            .map_or_else(|| needed.collect(), |given| vec![given]);
        // Whatever `[reports]` says: a rule that heard of no report would do nothing, and not say why.
        reported.extend(
            self.automation
                .iter()
                .filter(|it| it.needs_reports())
                .map(|it| whole(&it.selector)),
        );
        reported
    }

    pub fn has_audit_sink(&self) -> bool {
        self.filters()
            .flat_map(|it| &it.types)
            .any(|it| it.names_audit())
    }

    /// Where TFE is to post, for a route below `/hooks`.
    pub fn hook_url(&self, route: &str) -> Result<Url, Error> {
        let fix = "set it to the address at which TFE reaches runbell, such as \"https://runbell.example.com\"";
        let public = self
            .public_url
            .as_ref()
            .map(|url| url.as_str().trim_end_matches('/'));
        let url = public.and_then(|url| format!("{url}/hooks/{route}").parse().ok());
        url.ok_or_else(|| Error::new("public_url", fix))
    }
}

//! Settings that load, and probably do not do what their author meant; and those that a reload leaves alone.

use std::{collections::BTreeSet, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::{Database, GrantFor, Settings};
use crate::domain::{glob::WorkspacePattern, rule::Action, text::counted};

const MIN_SECRET_LENGTH: usize = 16;
/// Below this, an awaited run is read more often than a poller would read it.
const MIN_NOTICE_TIME: Duration = Duration::from_secs(12);

pub struct Warning {
    pub key: String,
    pub problem: String,
    pub fix: String,
}

/// A digest of each setting that takes a restart, by its key.
pub struct Fixed(Vec<(&'static str, [u8; 32])>);

impl Fixed {
    pub fn changed_keys(&self, new: &Self) -> Vec<&'static str> {
        let changed = self.0.iter().zip(&new.0).filter(|(old, new)| old != new);
        changed.map(|((key, _), _)| *key).collect()
    }
}

impl Settings {
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (index, token) in self.tokens.iter().enumerate() {
            warnings.extend(short_secret(
                format!("tokens[{index}].token"),
                &token.secret,
            ));
        }
        for (index, secret) in self.tfe.webhook_secrets.iter().enumerate() {
            warnings.extend(short_secret(
                format!("tfe.webhook_secrets[{index}]"),
                secret,
            ));
        }

        let notice_within = self.rules.intervals.notice_within;
        if notice_within.is_some_and(|it| it < MIN_NOTICE_TIME) && !self.is_demo {
            warnings.push(Warning {
                key: "reconcile.notice_within".to_owned(),
                problem: "it is so short that early checks cost more calls than polling".to_owned(),
                fix: format!("make it at least {MIN_NOTICE_TIME:?}"),
            });
        }

        let (routes, approvers) = match &self.slack {
            Some(slack) => (&slack.routes[..], &slack.approvers[..]),
            None => Default::default(),
        };
        let tokens = self.tokens.iter().flat_map(|it| it.principal.grants());
        let selectors = numbered("tokens", tokens.map(|it| &it.selector))
            .chain(numbered(
                "grants",
                self.auth.grants.iter().map(|it| &it.grant().selector),
            ))
            .chain(numbered(
                "policies",
                self.policies.iter().map(|it| &it.selector),
            ))
            .chain(numbered(
                "rules",
                self.automation.iter().map(|it| &it.selector),
            ))
            .chain(numbered(
                "sinks",
                self.sinks.iter().map(|it| &it.filter.selector),
            ))
            .chain(numbered(
                "slack.routes",
                routes.iter().map(|it| &it.filter.selector),
            ))
            .chain(
                self.reports
                    .selector
                    .iter()
                    .map(|it| ("reports".to_owned(), it)),
            );
        let has_token = self.tfe.token.is_some() || !self.tfe.organization_tokens.is_empty();
        for (key, selector) in selectors {
            warnings.extend(lacking_organizations(&key, &selector.workspaces));
            warnings.extend((!has_token && !selector.tags.is_empty()).then(|| Warning {
                key: format!("{key}.tags"),
                problem: "only TFE's API tells a workspace's tags, and there is no token for it".to_owned(),
                fix: "set tfe.token; until then a sink or a policy takes every workspace, and a token or a route none".to_owned(),
            }));
        }
        for (key, rule) in numbered("slack.approvers", approvers.iter()) {
            warnings.extend(lacking_organizations(&key, &rule.workspaces));
        }
        warnings.extend((!has_token && !self.forges.is_empty()).then(|| Warning {
            key: "vcs".to_owned(),
            problem:
                "only TFE's API tells what a plan changes, and there is no token for it".to_owned(),
            fix: "set tfe.token".to_owned(),
        }));
        for (key, rule) in numbered("rules", self.automation.iter()) {
            warnings.extend(
                (!has_token && rule.action != Action::Remind).then(|| Warning {
                    key,
                    problem: "it acts through TFE's API, and there is no token for it".to_owned(),
                    fix: "set tfe.token".to_owned(),
                }),
            );
        }
        warnings.extend(self.warnings_about_people());
        warnings
    }

    fn warnings_about_people(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |key, problem: String, fix: &str| {
            warnings.push(Warning {
                key,
                problem,
                fix: fix.to_owned(),
            })
        };
        let has_sso = self.auth.oidc.is_some();
        if has_sso
            && !self
                .auth
                .grants
                .iter()
                .any(|it| matches!(it, GrantFor::People(_)))
        {
            warn(
                "auth.oidc".to_owned(),
                "no grant is for people, so nobody can sign in".to_owned(),
                "add [[grants]] with `groups`",
            );
        }
        let mut people = BTreeSet::from_iter(self.people.0.iter().map(|it| it.name.to_lowercase()));
        for (key, token) in numbered("tokens", self.tokens.iter()) {
            let Some(name) = token.principal.person.as_ref().map(|it| &it.name) else {
                continue;
            };
            people.insert(name.to_lowercase());
            if !self.people.0.is_empty() && self.people.find(name).is_none() {
                let problem =
                    format!("`{name}` is not in [[people]], and so counts as one more person");
                warn(
                    format!("{key}.person"),
                    problem,
                    "check the spelling, or add them",
                );
            }
        }
        for (key, policy) in numbered("policies", self.policies.iter()) {
            let need = policy.requirement.approvals as usize;
            let most = if has_sso {
                need
            } else {
                people.len().max(self.slack.is_some().into())
            };
            if need > most {
                let problem = format!(
                    "it needs {}, and runbell knows too few people",
                    counted(need, "approval")
                );
                warn(
                    key,
                    problem,
                    "give tokens a `person`, list Slack users in [[people]], or set up [auth.oidc]",
                );
            } else if need == 0 && policy.freezes.is_empty() {
                warn(
                    key,
                    "it asks for nothing".to_owned(),
                    "give it `approvals`, `forbid_own_runs`, `groups` or `freezes`",
                );
            }
        }
        warnings
    }

    pub fn fixed(&self) -> Fixed {
        // Named one by one, so that a new setting does not compile until it is put on one side.
        let Self {
            listen,
            hooks_listen,
            public_url,
            database,
            log_format,
            log_level,
            read_timeout,
            idle_timeout,
            write_timeout,
            max_connections,
            queue_size,
            tfe,
            rules,
            settle_time,
            allow_uploads_to_vcs,
            sweep,
            names_interval,
            reports,
            audit_retention,
            dashboard_url: _,
            people: _,
            policies: _,
            automation: _,
            read_only: _,
            tokens: _,
            auth: _,
            admin_token_file: _,
            sinks: _,
            slack: _,
            forges: _,
            is_demo: _,
        } = self;
        let database = match database {
            Database::Sqlite(path) => path.to_string_lossy(),
            Database::Postgres(url) => url.expose_secret().into(),
        };
        let values: [(_, &dyn std::fmt::Debug); _] = [
            ("listen", listen),
            ("hooks_listen", hooks_listen),
            ("public_url", public_url),
            ("database", &database),
            ("retention", &rules.retention),
            ("audit.retention", audit_retention),
            ("log.format", log_format),
            ("log.level", log_level),
            ("http.read_timeout", read_timeout),
            ("http.idle_timeout", idle_timeout),
            ("http.write_timeout", write_timeout),
            ("http.max_connections", max_connections),
            ("http.queue_size", queue_size),
            ("tfe.address", &tfe.address),
            ("tfe.ca_file", &tfe.ca_certificates),
            ("tfe.proxy", &tfe.proxy),
            ("tfe.timeout", &tfe.timeout),
            (
                "tfe.requests_per_second or tfe.rate_share",
                &tfe.calls_per_second,
            ),
            (
                "tfe.run_lists_per_minute or tfe.rate_share",
                &tfe.run_lists_per_minute,
            ),
            ("reconcile.notice_within", &rules.intervals.notice_within),
            ("reconcile.stale_after", &rules.intervals.stale_after),
            ("reconcile.max_interval", &rules.intervals.max_interval),
            (
                "reconcile.waiting_stale_after",
                &rules.intervals.waiting_stale_after,
            ),
            ("reconcile.watch_interval", &rules.intervals.watch_interval),
            ("reconcile.stuck_after", &rules.intervals.stuck_after),
            ("reconcile.sweep_interval", &sweep.interval),
            ("reconcile.organizations", &sweep.organizations),
            ("reconcile.names_interval", names_interval),
            ("operations.settle_time", settle_time),
            ("operations.allow_uploads_to_vcs", allow_uploads_to_vcs),
            ("reports.timeout", &reports.timeout),
            ("statuses", &rules.statuses),
        ];
        Fixed(
            values
                .map(|(key, value)| (key, Sha256::digest(format!("{value:?}")).into()))
                .into(),
        )
    }
}

fn short_secret(key: String, secret: &SecretString) -> Option<Warning> {
    (secret.expose_secret().chars().count() < MIN_SECRET_LENGTH).then(|| Warning {
        key,
        problem: format!("it has fewer than {MIN_SECRET_LENGTH} characters, so it can be guessed"),
        fix: "make a long random one: `openssl rand -hex 32`".to_owned(),
    })
}

fn numbered<T>(list: &str, entries: impl Iterator<Item = T>) -> impl Iterator<Item = (String, T)> {
    entries
        .enumerate()
        .map(move |(index, it)| (format!("{list}[{index}]"), it))
}

fn lacking_organizations(key: &str, patterns: &[WorkspacePattern]) -> Vec<Warning> {
    let warning = |pattern| Warning {
        key: format!("{key}.workspaces"),
        problem: format!(
            "`{pattern}` is matched against organization/name, so it chooses organizations"
        ),
        fix: format!(
            "for workspaces of that name, write `ORGANIZATION/{pattern}` or `*/{pattern}`"
        ),
    };
    patterns
        .iter()
        .filter(|it| it.lacks_organization())
        .map(warning)
        .collect()
}

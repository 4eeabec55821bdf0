//! The settings that SIGHUP replaces: sinks, Slack, forges, the reports' selector, tokens, people, grants, policies, rules, secrets and `read_only`.

use std::{collections::BTreeMap, mem::take, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use secrecy::SecretString;

use super::{admin_token, load_settings};
use crate::{
    config::{Database, Fixed, Settings, Warning},
    domain::{
        audit::{self, Entry},
        names::Organization,
        rule::Rule,
        text::counted,
    },
    http::App,
    runtime::{self, Interests},
    services::{
        access::{Accounts, Issuer},
        delivery::Sink,
        rules,
        sign_ins::Provider,
    },
    sinks,
    slack::Slack,
    tfe::signature::Verifier,
    vcs,
};

pub struct Reloadable {
    webhook_secrets: Verifier,
    accounts: Accounts,
    provider: Option<Provider>,
    interests: Interests,
    tfe_token: Option<SecretString>,
    organization_tokens: BTreeMap<Organization, SecretString>,
    pub sinks: Vec<Sink>,
    rules: Vec<Rule>,
    slack: Option<Arc<Slack>>,
    read_only: bool,
}

impl Reloadable {
    /// All or nothing: the one step that can fail comes first.
    pub async fn load(
        self,
        App {
            services, slack, ..
        }: &App,
        entry: Entry,
    ) -> runtime::Result<()> {
        let needs_index = self.interests.index;
        let mut work = services.runtime.begin().await?;
        work.audit(entry.saying(self.summary()));
        services.rules.prepare(&self.rules, &mut work).await?;
        services.delivery.load(self.sinks, work).await?;
        services.runtime.set_interests(self.interests);
        let tfe = &services.runtime.tfe;
        tfe.set_read_only(self.read_only);
        tfe.tokens.replace(self.tfe_token, self.organization_tokens);
        services.tracking.load(self.webhook_secrets);
        services.access.load(self.accounts);
        services.sign_ins.load(self.provider);
        services.rules.load(self.rules);
        slack.send_replace(self.slack);
        if needs_index {
            services.access.begin_listing().await;
        }
        if let Err(error) = services.policies.note_settings().await {
            tracing::warn!(error = %error.chain(), "the policies hold, but waiting runs may show the old ones for a while");
        }
        Ok(())
    }

    /// For the audit log, where it shows when a policy or a rule came, went or changed.
    fn summary(&self) -> String {
        let policies = self.interests.policies.iter().map(|it| format!("; {it}"));
        let rules = self.rules.iter().map(|it| {
            format!(
                "; rule `{}`{}: {it}",
                it.name,
                if it.dry_run { ", as a dry run" } else { "" }
            )
        });
        let (tokens, grants) = (self.accounts.tokens.len(), self.accounts.grants.len());
        let count = self.interests.policies.len();
        let noun = if count == 1 { "policy" } else { "policies" };
        format!(
            "{}, {}, {count} {noun}{}",
            counted(tokens, "token"),
            counted(grants, "grant"),
            String::from_iter(policies.chain(rules))
        )
    }
}

/// Takes them out of the settings. Each Slack channel and each forge is a sink too.
pub fn sinks(settings: &mut Settings) -> anyhow::Result<(Vec<Sink>, Option<Arc<Slack>>)> {
    let mut sinks: Vec<_> = take(&mut settings.sinks)
        .into_iter()
        .map(sinks::build)
        .collect::<Result<_, _>>()?;
    let slack = settings.slack.take().map(Slack::new).transpose()?;
    for channel in slack
        .as_ref()
        .map(Slack::sinks)
        .transpose()?
        .into_iter()
        .flatten()
    {
        let name = &channel.name;
        ensure!(
            sinks.iter().all(|it| it.name != *name),
            "sinks: {name} is the name of a Slack channel's sink; choose another"
        );
        sinks.push(channel);
    }
    for forge in &settings.forges {
        let name = &forge.site.name;
        ensure!(
            sinks.iter().all(|it| it.name != *name),
            "vcs: {name} is the name of a sink; give the forge another `name`"
        );
        sinks.push(vcs::sink(forge.clone()).with_context(|| format!("vcs: cannot set up {name}"))?);
    }
    Ok((sinks, slack))
}

pub fn check_rules(settings: &Settings) -> anyhow::Result<()> {
    for (index, rule) in settings.automation.iter().enumerate() {
        rules::check(rule).map_err(|fault| anyhow::anyhow!("rules[{index}].file: {fault}"))?;
    }
    Ok(())
}

pub fn issuers(settings: &Settings) -> anyhow::Result<Vec<Issuer>> {
    let issuers = settings.auth.issuers.iter().cloned().map(Issuer::new);
    issuers.collect::<Result<_, _>>().context(
        "auth.issuers: cannot set up a client (check ca_file and the system's certificates)",
    )
}

pub fn provider(settings: &Settings) -> anyhow::Result<Option<Provider>> {
    let provider = settings.auth.oidc.clone().map(Provider::new).transpose();
    provider
        .context("auth.oidc: cannot set up a client (check ca_file and the system's certificates)")
}

/// Takes them out of the settings, and does everything with them that can fail.
pub fn prepare(settings: &mut Settings) -> anyhow::Result<Reloadable> {
    for Warning { key, problem, fix } in super::outside::warnings(settings) {
        tracing::warn!("{key}: {problem}; {fix}");
    }
    let interests = Interests {
        names: settings.has_workspace_limits(),
        index: settings.needs_index(),
        reports: settings.reported(),
        audit_events: settings.has_audit_sink(),
        policies: take(&mut settings.policies),
        forges: settings.forges.iter().map(|it| it.site.clone()).collect(),
        dashboard_url: settings.dashboard_url.clone(),
    };
    check_rules(settings)?;
    let rules = take(&mut settings.automation);
    let (sinks, slack) = sinks(settings)?;
    if settings.tokens.is_empty() {
        settings
            .tokens
            .push(admin_token::load_or_create(&settings.admin_token_file)?);
        let file = settings.admin_token_file.display();
        tracing::info!(%file, "no tokens are configured, so the admin token is in use");
        if matches!(settings.database, Database::Postgres(_)) {
            tracing::warn!(
                "replicas would each have an admin token of their own; configure [[tokens]]"
            );
        }
    }
    Ok(Reloadable {
        webhook_secrets: Verifier::new(&settings.tfe.webhook_secrets)?,
        accounts: Accounts {
            tokens: take(&mut settings.tokens),
            issuers: issuers(settings)?,
            grants: take(&mut settings.auth.grants),
            rules: rules.iter().map(Rule::principal).collect(),
            people: settings.people.clone(),
            sso: settings
                .auth
                .oidc
                .as_ref()
                .map(|it| (it.issuer.url.clone(), it.session_lifetime)),
        },
        provider: provider(settings)?,
        interests,
        tfe_token: settings.tfe.token.take().map(|token| token.secret),
        organization_tokens: take(&mut settings.tfe.organization_tokens),
        sinks,
        rules,
        slack,
        read_only: settings.read_only,
    })
}

/// `running` is what the service was started with.
pub async fn reload(app: &App, file: Option<&Path>, running: &Fixed) {
    let reload = async {
        let mut settings = load_settings(file)?;
        let changed = running.changed_keys(&settings.fixed());
        // The new host's token must not go to the old one.
        ensure!(
            !changed.contains(&"tfe.address"),
            "tfe.address: changing it takes a restart"
        );
        prepare(&mut settings)?
            .load(app, Entry::new(audit::Action::Reload))
            .await?;
        if !changed.is_empty() {
            tracing::warn!(
                keys = changed.join(", "),
                "these settings have changed, and take a restart"
            );
        }
        anyhow::Ok(settings.read_only)
    };
    let outcome = reload.await;
    if let Err(error) = &outcome {
        let entry = Entry::new(audit::Action::Reload).failed(format_args!("{error:#}"));
        app.services.audit.record(entry).await;
    }
    app.services
        .runtime
        .metrics
        .reloads
        .count(if outcome.is_ok() { "ok" } else { "failed" });
    match outcome {
        Ok(read_only) => {
            tracing::info!(
                file = %file.map_or("none; start with --config to use one".into(), Path::to_string_lossy),
                read_only,
                "reloaded sinks, Slack, forges, tokens, people, grants, policies, rules, secrets and read_only"
            )
        }
        Err(error) => tracing::error!(
            error = format!("{error:#}"),
            "cannot reload; the old settings stay"
        ),
    }
}

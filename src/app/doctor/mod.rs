//! `doctor`: checks everything that the service depends on. It needs no running service, and
//! changes nothing.

mod policies;
mod run_task;
mod terraform;

use std::{fmt::Display, path::Path};

use serde::Serialize;

pub(super) use self::terraform::{TOLERATED_SKEW, describe_skew};
use super::{admin_token, load_settings, outside, reload};
use crate::{
    api::{self, SinkState},
    config::{Settings, Warning},
    domain::{coverage::Selection, names::Organization},
    runtime,
    services::{
        access::Issuer,
        delivery::{Sink, report_on_sink},
        sign_ins::Provider,
    },
    slack::Slack,
    store::{self, Existing, Location, UnreadableRecord},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub level: Level,
    pub check: &'static str,
    pub detail: String,
    #[serde(rename = "mend")]
    pub fix: Option<String>,
    /// Every one that it is about.
    pub workspaces: Vec<api::Workspace>,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Display) -> Self {
        Self {
            level: Level::Ok,
            check,
            detail: format!("{detail:#}"),
            fix: None,
            workspaces: Vec::new(),
        }
    }

    fn warning(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self {
            level: Level::Warning,
            ..Self::fault(check, detail, fix)
        }
    }

    fn fault(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self {
            level: Level::Fault,
            fix: Some(fix.to_string()),
            ..Self::ok(check, detail)
        }
    }
}

pub trait Observer {
    fn found(&mut self, finding: Finding);
    fn surveyed(&mut self, done: usize, all: usize);
}

/// With no `organizations`, it checks those of the settings, or else all that the tokens see.
pub async fn doctor(
    settings_file: Option<&Path>,
    organizations: &[Organization],
    selection: &Selection,
    observer: &mut impl Observer,
) {
    let mut warnings = Vec::new();
    let loaded = load_settings(settings_file)
        .map_err(anyhow::Error::new)
        .and_then(|mut settings| {
            warnings = outside::warnings(&settings);
            reload::check_rules(&settings)?;
            let (sinks, slack) = reload::sinks(&mut settings)?;
            if settings.tokens.is_empty() {
                admin_token::check(&settings.admin_token_file)?;
            }
            let issuers = (reload::issuers(&settings)?, reload::provider(&settings)?);
            Ok((
                outside::tfe_client(&settings)?,
                settings,
                issuers,
                sinks,
                slack,
            ))
        });
    let (client, settings, (issuers, provider), sinks, slack) = match loaded {
        Ok(loaded) => loaded,
        Err(error) => {
            return observer.found(Finding::fault(
                "settings",
                error,
                "put that right; the other checks depend on it",
            ));
        }
    };
    observer.found(Finding::ok("settings", "they load"));
    for Warning { key, problem, fix } in warnings {
        observer.found(Finding::warning(
            "settings",
            format!("{key}: {problem}"),
            fix,
        ));
    }
    let (finding, database) = database(&settings).await;
    observer.found(finding);
    if let Some(database) = database.as_ref().filter(|it| !it.is_outdated) {
        unreadable_records(database)
            .await
            .into_iter()
            .for_each(|it| observer.found(it));
    }
    terraform::check(&settings, &client, organizations, selection, observer).await;
    for it in &issuers {
        observer.found(issuer(it).await);
    }
    if let Some(provider) = provider {
        observer.found(sign_in(&provider).await);
    }
    if let Some(slack) = slack {
        observer.found(chat(&slack).await);
    }
    for it in &sinks {
        observer.found(sink(it, database.as_ref().filter(|it| !it.is_outdated)).await);
    }
    if let Some(database) = database {
        database.close().await;
    }
}

async fn issuer(issuer: &Issuer) -> Finding {
    let (check, name) = ("issuers", &issuer.settings.name);
    match issuer.fetch().await {
        Ok(_) => Finding::ok(check, format!("{name}: its keys can be read")),
        Err(error) => Finding::fault(
            check,
            format!("{name}: {error:#}"),
            "check its `issuer`, its `ca_file` and the network",
        ),
    }
}

async fn sign_in(provider: &Provider) -> Finding {
    let (check, issuer) = ("sign-in", &provider.settings.issuer.url);
    match provider.check().await {
        Ok(()) => Finding::ok(
            check,
            format!(
                "{issuer} answers; it has to allow the redirect to {}",
                provider.redirect_url()
            ),
        ),
        Err(error) => Finding::fault(
            check,
            error,
            "check auth.oidc.issuer, its `ca_file` and the network",
        ),
    }
}

async fn database(settings: &Settings) -> (Finding, Option<Existing>) {
    let (check, location) = ("database", outside::location(&settings.database));
    if let Location::Sqlite(path) = &location
        && !path.exists()
    {
        let finding = match tempfile::tempfile_in(outside::folder_of(path)) {
            Ok(_) => Finding::warning(
                check,
                format!("there is no {location} yet"),
                "start `runbell serve`; if it is running, use its working directory",
            ),
            Err(error) => Finding::fault(
                check,
                format!("{location} cannot be created: {error}"),
                "create its folder, and let runbell's user write there",
            ),
        };
        return (finding, None);
    }
    let examined = async {
        let database = Existing::open(&location).await?;
        database.check_writable().await?;
        store::Result::Ok((database.damage().await?, database))
    };
    match examined.await {
        Ok((Some(damage), database)) => (
            Finding::fault(
                check,
                format!("{location} is damaged: {damage}"),
                "restore a backup",
            ),
            Some(database),
        ),
        Ok((None, database)) if database.is_outdated => (
            Finding::ok(
                check,
                format!("{location} will be migrated at the next start"),
            ),
            Some(database),
        ),
        Ok((None, database)) => (
            Finding::ok(check, format!("{location} takes writes")),
            Some(database),
        ),
        Err(error) => {
            let fix = match error {
                store::Error::TooNew { .. } => "run the release that wrote it",
                _ => "check `database`, that it is up, and that runbell's user may write to it",
            };
            (
                Finding::fault(check, format!("{location}: {error}"), fix),
                None,
            )
        }
    }
}

async fn unreadable_records(database: &Existing) -> Vec<Finding> {
    const MAX_LISTED: usize = 20;
    let (check, mut reader) = ("database", database.read());
    let found = async {
        store::Result::Ok((
            reader.set_aside_records(MAX_LISTED).await?,
            reader.find_unreadable().await?,
        ))
    };
    let (set_aside, in_place) = match found.await {
        Ok(found) => found,
        Err(error) => {
            return vec![Finding::fault(
                check,
                format!("its records cannot be checked: {error}"),
                "check the database",
            )];
        }
    };
    let finding = |fix| {
        move |UnreadableRecord { table, id, reason }| {
            Finding::fault(
                check,
                format!("{id} in `{table}` cannot be read: {reason}"),
                fix,
            )
        }
    };
    let set_aside = set_aside.into_iter().map(finding(
        "it has been set aside; once you have looked at it, delete it from the table `unreadable_records`",
    ));
    let in_place = in_place
        .into_iter()
        .map(finding("runbell sets it aside when it next meets it"));
    set_aside.chain(in_place.take(MAX_LISTED)).collect()
}

async fn chat(slack: &Slack) -> Finding {
    match slack.check().await {
        Ok(team) => Finding::ok("slack", format!("the app is installed in {team}")),
        Err(error) => Finding::fault(
            "slack",
            error,
            "correct that setting, or the app; see docs/slack.md",
        ),
    }
}

async fn sink(sink: &Sink, database: Option<&Existing>) -> Finding {
    let (check, name) = ("sinks", &sink.name);
    if let Err(error) = sink.transport.reach().await {
        return Finding::fault(
            check,
            format!("{name}: {} cannot be reached: {error}", sink.target),
            "check its address, its credentials and the network",
        );
    }
    let report = match database {
        Some(database) => report_on_sink(&mut database.read(), sink, jiff::Timestamp::now()).await,
        None => {
            return Finding::ok(
                check,
                format!("{name} answers; what it has been sent was not checked"),
            );
        }
    };
    let report = match report {
        Ok(report) if !report.attempts.is_empty() || report.state == SinkState::Paused => report,
        Ok(_) | Err(runtime::Error::NotFound(_)) => {
            return Finding::ok(
                check,
                format!(
                    "{name} answers, and has been sent nothing yet; `runbell sinks test {name}` tries it"
                ),
            );
        }
        Err(error) => {
            let detail = format!(
                "{name} answers, but its record cannot be read: {}",
                error.chain()
            );
            return Finding::fault(check, detail, "check the database");
        }
    };

    match (&report.paused_because, report.failure()) {
        (Some(why), _) => Finding::fault(
            check,
            format!("{name} is paused, because {why}"),
            format!("runbell sinks resume {name}"),
        ),
        (_, Some(attempt)) => Finding::fault(
            check,
            format!("{name} is failing: {}", attempt.answer),
            format!("mend the receiver, then `runbell sinks test {name}`"),
        ),
        _ if report.dead_letters > 0 => Finding::fault(
            check,
            format!("{name} has {} dead letters", report.dead_letters),
            format!("`runbell sinks redrive {name}`, or `dismiss`"),
        ),
        _ => Finding::ok(
            check,
            format!(
                "{name} has taken {} events, and {} more are waiting",
                report.delivered, report.lag
            ),
        ),
    }
}

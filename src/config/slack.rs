//! `[slack]`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::{
    Environment, Error, Token,
    resolve::{require, web_address},
    selector::written,
    sinks::Entry,
    values::{Interval, List, Scalar, Secret},
};
use crate::domain::{
    access::{Directory, Scope},
    approvers::{People, Rule},
    delivery::Filter,
    glob::{NamePattern, TypePattern, WorkspacePattern},
    names::SlackId,
    selector::Tag,
};

#[derive(Debug)]
pub struct Slack {
    pub bot_token: SecretString,
    /// Any of them may sign a request.
    pub signing_secrets: Vec<SecretString>,
    pub app_token: Option<SecretString>,
    pub api_url: Url,
    pub routes: Vec<Route>,
    pub approvers: Vec<Rule>,
    /// `slack.people`, with the names that `[[people]]` and the tokens link.
    pub people: People,
    pub directory: Arc<Directory>,
    pub remind_after: Vec<Duration>,
}

#[derive(Debug, Clone)]
pub struct Route {
    pub channel: SlackId,
    pub filter: Filter,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Written {
    bot_token: Secret,
    #[serde(default)]
    signing_secret: List<Secret>,
    app_token: Option<Secret>,
    api_url: Option<String>,
    #[serde(default)]
    routes: Vec<WrittenRoute>,
    #[serde(default)]
    approvers: Vec<WrittenRule>,
    #[serde(default)]
    people: BTreeMap<String, List<String>>,
    #[serde(default)]
    remind_after: List<Interval>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct WrittenRoute {
    channel: SlackId,
    workspaces: Option<List<WorkspacePattern>>,
    projects: Option<List<NamePattern>>,
    tags: Option<List<Tag>>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(alias = "events")]
    types: Option<List<TypePattern>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    #[serde(default)]
    users: List<String>,
    #[serde(default)]
    groups: List<SlackId>,
    workspaces: Option<List<WorkspacePattern>>,
    scopes: List<Scope>,
    forbid_own_runs: Option<Scalar<bool>>,
}

pub(super) fn resolve(
    it: Written,
    directory: &Arc<Directory>,
    tokens: &[Token],
    environment: &Environment,
) -> Result<Slack, Error> {
    let token = |secret: Secret, key, other_kind| {
        let token = secret.resolve_token(key, environment)?;
        let fix = "the bot token starts with xoxb- and the app token with xapp-; swap them";
        require(!token.expose_secret().starts_with(other_kind), key, fix).map(|()| token)
    };
    let can_hear = !it.signing_secret.0.is_empty() || it.app_token.is_some();
    require(
        can_hear,
        "slack.signing_secret",
        "set it to take clicks over HTTP, or set slack.app_token for Socket Mode",
    )?;
    for owner in it.people.keys() {
        // A variable's name arrives in lower case.
        let is_user = owner.starts_with(['U', 'W', 'u', 'w'])
            && owner.to_uppercase().parse::<SlackId>().is_ok();
        let fix =
            "name a person by their Slack member id, such as U0123ABCD, or write `automation`";
        require(
            is_user || owner == "automation",
            &format!("slack.people.{owner}"),
            fix,
        )?;
    }
    let entry = |list: &str, index: usize| Entry {
        place: format!("slack.{list}[{index}]"),
        environment,
    };

    let secrets = it
        .signing_secret
        .0
        .into_iter()
        .map(|secret| secret.resolve_token("slack.signing_secret", environment));
    let routes = it
        .routes
        .into_iter()
        .enumerate()
        .map(|(index, it)| route(&entry("routes", index), it));
    let rules = it
        .approvers
        .into_iter()
        .enumerate()
        .map(|(index, it)| rule(&entry("approvers", index), it));
    Ok(Slack {
        bot_token: token(it.bot_token, "slack.bot_token", "xapp-")?,
        signing_secrets: secrets.collect::<Result<_, _>>()?,
        app_token: it
            .app_token
            .map(|it| token(it, "slack.app_token", "xoxb-"))
            .transpose()?,
        api_url: web_address(
            "slack.api_url",
            it.api_url.as_deref().unwrap_or("https://slack.com/api"),
        )?,
        routes: routes.collect::<Result<_, _>>()?,
        approvers: rules.collect::<Result<_, _>>()?,
        people: people(it.people, directory, tokens),
        directory: directory.clone(),
        remind_after: it.remind_after.0.iter().map(|it| it.0).collect(),
    })
}

fn people(
    written: BTreeMap<String, List<String>>,
    directory: &Directory,
    tokens: &[Token],
) -> People {
    let mut people =
        BTreeMap::from_iter(written.into_iter().map(|(owner, names)| (owner, names.0)));
    for person in &directory.0 {
        // Somebody without a Slack id may be any Slack user.
        let Some(id) = &person.slack else { continue };
        let principals = tokens.iter().map(|it| &it.principal);
        let theirs = principals
            .filter(|it| it.person.as_deref() == Some(person))
            .map(|it| &it.name);
        let elsewhere = person.tfe.iter().chain(&person.vcs).flatten();
        people
            .entry(id.to_string())
            .or_default()
            .extend(person.names().chain(elsewhere).chain(theirs).cloned());
    }
    People(people)
}

fn route(entry: &Entry, mut it: WrittenRoute) -> Result<Route, Error> {
    let filter = entry.filter(it.types, written!(it))?;
    Ok(Route {
        channel: it.channel,
        filter,
    })
}

fn rule(entry: &Entry, it: WrittenRule) -> Result<Rule, Error> {
    let names_somebody = !it.users.0.is_empty() || !it.groups.0.is_empty();
    require(
        names_somebody,
        &entry.key("users"),
        "name some `users` or `groups`",
    )?;
    require(
        !it.scopes.0.is_empty(),
        &entry.key("scopes"),
        "give it a scope, such as \"approve\"",
    )?;
    let (everybody, named): (Vec<_>, Vec<_>) = it.users.0.into_iter().partition(|user| user == "*");
    let named = named
        .into_iter()
        .map(SlackId::try_from)
        .collect::<Result<Vec<_>, _>>();
    let (groups, users): (Vec<_>, _) = (named
        .map_err(|error| Error::new(entry.key("users"), error))?)
    .into_iter()
    .partition(|id| id.as_str().starts_with('S'));
    Ok(Rule {
        is_for_everybody: !everybody.is_empty(),
        users,
        groups: [groups, it.groups.0].concat(),
        workspaces: entry.patterns("workspaces", it.workspaces)?,
        scopes: it.scopes.0,
        forbids_own_runs: it.forbid_own_runs.is_some_and(|it| it.0),
    })
}

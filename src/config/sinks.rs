//! `[[sinks]]`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;
use url::Url;

use super::{
    Environment, Error,
    resolve::{certificates, require},
    selector::written,
    values::{Interval, List, Scalar, Secret},
};
use crate::domain::{
    delivery::Filter,
    glob::{NamePattern, TypePattern, WorkspacePattern},
    names::{SinkName, is_id},
    selector::Tag,
};

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";
/// Standard Webhooks' schedule, in seconds: ten attempts in a little over three days.
const DEFAULT_RETRY: [u64; 9] = [5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];

#[derive(Debug)]
pub struct Sink {
    pub name: SinkName,
    pub filter: Filter,
    pub start: Start,
    pub retry: Vec<Duration>,
    pub timeout: Duration,
    pub concurrency: usize,
    pub destination: Destination,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Now,
    Beginning,
}

#[derive(Debug)]
pub enum Destination {
    Webhook {
        http: Http,
        keys: Vec<SecretSlice<u8>>,
    },
    Teams(Http),
    SlackWebhook(Http),
    Nats(Nats),
    PagerDuty(PagerDuty),
    Otlp(Http),
}

#[derive(Debug)]
pub struct Http {
    /// It can be the only secret there is.
    pub url: SecretString,
    pub headers: HeaderMap,
    pub ca_certificates: Vec<u8>,
}

#[derive(Debug)]
pub struct PagerDuty {
    pub http: Http,
    pub routing_key: SecretString,
    pub alerts: Vec<Alert>,
    pub change_events: bool,
}

/// What a person can be paged for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Alert {
    FailedApply,
    /// Also one that a check has stopped.
    FailedPlan,
    Stuck,
    Drift,
    /// Also broken glass.
    Bypass,
}

#[derive(Debug)]
pub struct Nats {
    /// At least one, with no credentials in them.
    pub servers: Vec<Url>,
    pub subject_prefix: String,
    pub login: Option<(SecretString, SecretString)>,
    pub token: Option<SecretString>,
    /// The text of a `.creds` file.
    pub credentials: Option<SecretString>,
    pub ca_file: Option<PathBuf>,
    /// The certificate's file and its key's.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Kind {
    Webhook,
    Nats,
    Teams,
    SlackWebhook,
    Pagerduty,
    Otlp,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Written {
    name: SinkName,
    kind: Kind,
    url: Option<List<Secret>>,
    types: Option<List<TypePattern>>,
    organizations: Option<List<NamePattern>>,
    workspaces: Option<List<WorkspacePattern>>,
    projects: Option<List<NamePattern>>,
    tags: Option<List<Tag>>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(default)]
    start: Start,
    retry: Option<List<Interval>>,
    timeout: Option<Interval>,
    concurrency: Option<Scalar<u8>>,
    ca_file: Option<PathBuf>,
    #[serde(alias = "secrets")]
    secret: Option<List<Secret>>,
    headers: Option<BTreeMap<String, Secret>>,
    subject_prefix: Option<String>,
    username: Option<Secret>,
    password: Option<Secret>,
    token: Option<Secret>,
    credentials: Option<Secret>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    routing_key: Option<Secret>,
    alerts: Option<List<Alert>>,
    change_events: Option<Scalar<bool>>,
}

pub(super) fn resolve(
    written: Vec<Written>,
    environment: &Environment,
) -> Result<Vec<Sink>, Error> {
    let mut sinks: Vec<Sink> = Vec::new();
    for (index, sink) in written.into_iter().enumerate() {
        let entry = Entry {
            place: format!("sinks[{index}]"),
            environment,
        };
        let is_unique = sinks.iter().all(|other| other.name != sink.name);
        require(
            is_unique,
            &entry.key("name"),
            "another sink has this name; choose a new one",
        )?;
        sinks.push(entry.sink(sink)?);
    }
    Ok(sinks)
}

fn default_retry() -> Vec<Duration> {
    DEFAULT_RETRY.map(Duration::from_secs).into()
}

/// One table of a list of them.
pub(super) struct Entry<'a> {
    pub place: String,
    pub environment: &'a Environment,
}

impl Entry<'_> {
    pub fn key(&self, field: &str) -> String {
        format!("{}.{field}", self.place)
    }

    /// Empty if it was left out.
    /// No name has a comma, so one separates patterns here as it does in a query.
    pub fn patterns<T>(&self, field: &str, written: Option<List<T>>) -> Result<Vec<T>, Error>
    where
        T: AsRef<str> + std::str::FromStr<Err: std::fmt::Display>,
    {
        let fix = "an empty list matches nothing; add to it, or remove it to match all";
        require(
            written.as_ref().is_none_or(|it| !it.0.is_empty()),
            &self.key(field),
            fix,
        )?;
        let written = written.unwrap_or_default().0;
        let pieces = written.iter().flat_map(|it| it.as_ref().split(','));
        pieces
            .map(|it| {
                it.trim()
                    .parse()
                    .map_err(|error| Error::new(self.key(field), error))
            })
            .collect()
    }

    pub fn secret(
        &self,
        field: &str,
        written: Option<Secret>,
    ) -> Result<Option<SecretString>, Error> {
        written
            .map(|secret| secret.resolve(&self.key(field), self.environment))
            .transpose()
    }

    fn sink(&self, mut it: Written) -> Result<Sink, Error> {
        self.refuse_other_kinds_keys(&it)?;
        let has_rate_limit = matches!(it.kind, Kind::Teams | Kind::SlackWebhook | Kind::Pagerduty);
        let concurrency = it
            .concurrency
            .map_or(if has_rate_limit { 1 } else { 16 }, |most| most.0);
        require(
            concurrency > 0,
            &self.key("concurrency"),
            "make it at least 1",
        )?;
        let organizations = self.patterns("organizations", it.organizations.take())?;
        let fix = "give organizations' names; patterns over org/name go in `workspaces`";
        require(
            organizations.iter().all(|it| !it.as_str().contains('/')),
            &self.key("organizations"),
            fix,
        )?;
        let mut filter = self.filter(it.types.take(), written!(it))?;
        filter.selector.organizations = organizations;
        Ok(Sink {
            name: it.name.clone(),
            filter,
            start: it.start,
            retry: it.retry.take().map_or_else(default_retry, |pauses| {
                pauses.0.iter().map(|it| it.0).collect()
            }),
            timeout: it.timeout.map_or(Duration::from_secs(15), |it| it.0),
            concurrency: concurrency.into(),
            destination: match it.kind {
                Kind::Webhook => Destination::Webhook {
                    keys: self.signing_keys(it.secret.take())?,
                    http: self.http(it)?,
                },
                Kind::Teams => Destination::Teams(self.http(it)?),
                Kind::SlackWebhook => Destination::SlackWebhook(self.http(it)?),
                Kind::Nats => Destination::Nats(self.nats(it)?),
                Kind::Pagerduty => Destination::PagerDuty(self.pagerduty(it)?),
                Kind::Otlp => Destination::Otlp(self.http(it)?),
            },
        })
    }

    fn refuse_other_kinds_keys(&self, it: &Written) -> Result<(), Error> {
        use Kind::{Nats, Otlp, Pagerduty, SlackWebhook, Teams, Webhook};
        let keys: [(_, _, &[_]); _] = [
            (
                "types",
                it.types.is_some(),
                &[Webhook, Nats, Teams, SlackWebhook],
            ),
            ("routing_key", it.routing_key.is_some(), &[Pagerduty]),
            ("alerts", it.alerts.is_some(), &[Pagerduty]),
            ("change_events", it.change_events.is_some(), &[Pagerduty]),
            (
                "concurrency",
                it.concurrency.is_some(),
                &[Webhook, Nats, Otlp],
            ),
            ("secret", it.secret.is_some(), &[Webhook]),
            ("headers", it.headers.is_some(), &[Webhook, Otlp]),
            ("subject_prefix", it.subject_prefix.is_some(), &[Nats]),
            ("username", it.username.is_some(), &[Nats]),
            ("password", it.password.is_some(), &[Nats]),
            ("token", it.token.is_some(), &[Nats]),
            ("credentials", it.credentials.is_some(), &[Nats]),
            ("cert_file", it.cert_file.is_some(), &[Nats]),
            ("key_file", it.key_file.is_some(), &[Nats]),
        ];
        let fix = format!("a `{}` sink has no such setting; remove it", it.kind);
        keys.iter().try_for_each(|(field, is_set, kinds)| {
            require(!is_set || kinds.contains(&it.kind), &self.key(field), &fix)
        })
    }

    /// The texts of its `url`.
    fn urls(&self, kind: Kind, written: Option<List<Secret>>) -> Result<Vec<SecretString>, Error> {
        match written {
            Some(urls) => urls
                .0
                .into_iter()
                .map(|it| it.resolve(&self.key("url"), self.environment))
                .collect(),
            None if kind == Kind::Pagerduty => Ok(vec![PAGERDUTY_URL.into()]),
            None => Err(Error::new(&self.place, "missing field `url`")),
        }
    }

    fn pagerduty(&self, mut it: Written) -> Result<PagerDuty, Error> {
        let routing_key = self.secret("routing_key", it.routing_key.take())?;
        let alerts = it.alerts.take().map_or(vec![Alert::FailedApply], |it| it.0);
        let change_events = it.change_events.is_some_and(|it| it.0);
        require(
            change_events || !alerts.is_empty(),
            &self.key("alerts"),
            "with none, and no `change_events`, the sink would send nothing",
        )?;
        let fix = "give the integration key of an Events API v2 integration";
        Ok(PagerDuty {
            routing_key: routing_key.ok_or_else(|| Error::new(self.key("routing_key"), fix))?,
            alerts,
            change_events,
            http: self.http(it)?,
        })
    }

    fn url(&self, text: &str, schemes: [&str; 2], example: &str) -> Result<Url, Error> {
        let url = text.parse::<Url>().ok();
        let url = url.filter(|url| schemes.contains(&url.scheme()) && url.has_host());
        url.ok_or_else(|| {
            Error::new(
                self.key("url"),
                format!("write a URL such as \"{example}\""),
            )
        })
    }

    fn http(&self, it: Written) -> Result<Http, Error> {
        let mut headers = HeaderMap::new();
        for (name, value) in it.headers.unwrap_or_default() {
            let key = self.key(&format!("headers.{name}"));
            let name = HeaderName::try_from(name)
                .map_err(|_| Error::new(&key, "that is no header's name"))?;
            let is_ours = name.as_str().starts_with("webhook-")
                || matches!(name.as_str(), "content-length" | "transfer-encoding");
            require(!is_ours, &key, "runbell sets this header itself; remove it")?;
            let value =
                HeaderValue::try_from(value.resolve(&key, self.environment)?.expose_secret());
            let mut value = value.map_err(|_| Error::new(&key, "keep the value to one line"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let ca_certificates = it
            .ca_file
            .map(|path| certificates(&self.key("ca_file"), &path));
        let [url] = <[_; 1]>::try_from(self.urls(it.kind, it.url)?)
            .map_err(|_| Error::new(self.key("url"), "give one URL"))?;
        Ok(Http {
            url: self
                .url(
                    url.expose_secret(),
                    ["https", "http"],
                    "https://host.example.com/path",
                )?
                .as_str()
                .into(),
            headers,
            ca_certificates: ca_certificates.transpose()?.unwrap_or_default(),
        })
    }

    fn signing_keys(&self, written: Option<List<Secret>>) -> Result<Vec<SecretSlice<u8>>, Error> {
        let key = self.key("secret");
        let fix = "write whsec_ and then at least 24 random bytes in base64: `echo whsec_$(openssl rand -base64 32)`";
        let decode = |secret: Secret| {
            let secret = secret.resolve(&key, self.environment)?;
            let text = secret.expose_secret().trim().trim_end_matches('=');
            let bytes = STANDARD_NO_PAD
                .decode(text.strip_prefix("whsec_").unwrap_or(text))
                .ok();
            bytes
                .filter(|bytes| bytes.len() >= 24)
                .map(Into::into)
                .ok_or_else(|| Error::new(&key, fix))
        };
        let written = written.unwrap_or_default().0;
        require(!written.is_empty(), &key, fix)?;
        written.into_iter().map(decode).collect()
    }

    fn nats(&self, it: Written) -> Result<Nats, Error> {
        let mut servers = Vec::new();
        for list in self.urls(it.kind, it.url)? {
            for text in nats_servers(list.expose_secret()) {
                servers.push(self.url(text, ["nats", "tls"], "nats://host.example.com:4222")?);
            }
        }
        require(
            !servers.is_empty(),
            &self.key("url"),
            "give at least one server",
        )?;
        let decoded = |text: &str| {
            SecretString::from(&*percent_encoding::percent_decode_str(text).decode_utf8_lossy())
        };
        let (mut username, mut password) = (
            self.secret("username", it.username)?,
            self.secret("password", it.password)?,
        );
        let mut token = self.secret("token", it.token)?;
        let logins = servers.iter().map(|url| (url.username(), url.password()));
        let mut logins = BTreeSet::from_iter(logins.filter(|it| *it != ("", None)));
        match logins.pop_first() {
            None => {}
            Some((alone, None)) => token = Some(decoded(alone)),
            Some((name, Some(word))) => {
                (username, password) = (Some(decoded(name)), Some(decoded(word)))
            }
        }
        require(
            logins.is_empty(),
            &self.key("url"),
            "give every server the same credentials",
        )?;
        for url in &mut servers {
            let _ = (url.set_username(""), url.set_password(None));
        }

        let subject_prefix = it.subject_prefix.unwrap_or_else(|| "runbell".to_owned());
        let fix = "write words of letters, digits, - and _, joined by dots";
        require(
            subject_prefix.split('.').all(is_id),
            &self.key("subject_prefix"),
            fix,
        )?;
        require(
            username.is_some() == password.is_some(),
            &self.key("password"),
            "give both `username` and `password`",
        )?;
        require(
            it.cert_file.is_some() == it.key_file.is_some(),
            &self.key("key_file"),
            "give both `cert_file` and `key_file`",
        )?;
        for (field, path) in [("ca_file", &it.ca_file), ("cert_file", &it.cert_file)] {
            path.as_ref()
                .map(|path| certificates(&self.key(field), path))
                .transpose()?;
        }
        let key = self.secret(
            "key_file",
            it.key_file.clone().map(|file| Secret::File { file }),
        )?;
        let is_key = key.is_none_or(|text| text.expose_secret().contains("PRIVATE KEY-----"));
        require(
            is_key,
            &self.key("key_file"),
            "it holds no private key in PEM",
        )?;
        Ok(Nats {
            servers,
            subject_prefix,
            login: username.zip(password),
            token,
            credentials: self.secret("credentials", it.credentials)?,
            ca_file: it.ca_file,
            identity: it.cert_file.zip(it.key_file),
        })
    }
}

/// NATS's own tools take several, with commas between them. A password can have a comma too.
fn nats_servers(list: &str) -> Vec<&str> {
    let starts_url = |text: &str| {
        text.split_once("://")
            .is_some_and(|(scheme, _)| is_id(scheme.trim()))
    };
    let (list, mut servers, mut start) = (list.trim().trim_end_matches(','), Vec::new(), 0);
    for (comma, _) in list
        .match_indices(',')
        .filter(|(comma, _)| starts_url(&list[comma + 1..]))
    {
        servers.push(list[start..comma].trim());
        start = comma + 1;
    }
    servers.push(list[start..].trim());
    servers
}

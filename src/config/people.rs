//! `[auth.oidc]` and `[[people]]`.

use std::{path::PathBuf, time::Duration};

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use super::{
    Environment, Error, Issuer,
    resolve::{certificates, require, web_address},
    sinks::Entry,
    values::{Interval, List, Scalar, Secret},
};
use crate::domain::{
    access::{Directory, Person, is_among},
    names::{SlackId, is_word, keeps_secrets},
};

const DEFAULT_LIFETIME: Duration = Duration::from_hours(4);
const MAX_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Clone)]
pub struct Oidc {
    /// Its audience is the client's id.
    pub issuer: Issuer,
    pub client_secret: Option<SecretString>,
    /// Without a slash at its end.
    pub dashboard_url: String,
    pub scopes: Option<Vec<String>>,
    pub name_claim: Option<String>,
    pub groups_claim: String,
    pub tfe_claim: Option<String>,
    pub vcs_claim: Option<String>,
    pub session_lifetime: Duration,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WrittenOidc {
    issuer: String,
    client_id: Scalar<String>,
    client_secret: Option<Secret>,
    dashboard_url: Option<String>,
    scopes: Option<List<String>>,
    name_claim: Option<String>,
    groups_claim: Option<String>,
    tfe_claim: Option<String>,
    vcs_claim: Option<String>,
    session_lifetime: Option<Interval>,
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WrittenPerson {
    name: String,
    #[serde(default)]
    sso: List<String>,
    tfe: Option<List<String>>,
    vcs: Option<List<String>>,
    slack: Option<SlackId>,
    #[serde(default)]
    groups: List<String>,
}

/// `public_url` is given only if the dashboard is served there.
pub(super) fn oidc(
    it: WrittenOidc,
    public_url: Option<&Url>,
    environment: &Environment,
) -> Result<Oidc, Error> {
    let entry = Entry {
        place: "auth.oidc".to_owned(),
        environment,
    };
    let key = entry.key("dashboard_url");
    let written = it.dashboard_url.map(|it| web_address(&key, it.trim()));
    let fix = "set it to the address at which people open the dashboard, such as \"https://runbell.example.com\"";
    let dashboard = written
        .transpose()?
        .or(public_url.cloned())
        .ok_or_else(|| Error::new(&key, fix))?;
    require(
        keeps_secrets(&dashboard),
        &key,
        "the dashboard needs https; plain HTTP is allowed on loopback alone",
    )?;

    let session_lifetime = it.session_lifetime.map_or(DEFAULT_LIFETIME, |it| it.0);
    require(
        session_lifetime <= MAX_LIFETIME,
        &entry.key("session_lifetime"),
        "make it at most \"7d\"",
    )?;
    let certificates = it
        .ca_file
        .map(|path| certificates(&entry.key("ca_file"), &path));
    let secret = it
        .client_secret
        .map(|it| it.resolve_token(&entry.key("client_secret"), environment));
    let claim = |field, name: Option<String>| name.map(|it| entry.name(field, &it)).transpose();
    Ok(Oidc {
        issuer: Issuer {
            name: "auth.oidc".to_owned(),
            url: entry.issuer_url(&it.issuer)?,
            audience: entry.name("client_id", &it.client_id.0)?,
            ca_certificates: certificates.transpose()?,
        },
        client_secret: secret.transpose()?,
        dashboard_url: dashboard
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/login/callback")
            .to_owned(),
        scopes: it.scopes.map(|it| {
            it.0.iter()
                .flat_map(|it| it.split_whitespace())
                .map(str::to_owned)
                .collect()
        }),
        name_claim: claim("name_claim", it.name_claim)?,
        groups_claim: claim("groups_claim", it.groups_claim)?
            .unwrap_or_else(|| "groups".to_owned()),
        tfe_claim: claim("tfe_claim", it.tfe_claim)?,
        vcs_claim: claim("vcs_claim", it.vcs_claim)?,
        session_lifetime,
    })
}

pub(super) fn directory(
    written: Vec<WrittenPerson>,
    environment: &Environment,
) -> Result<Directory, Error> {
    let mut people: Vec<Person> = Vec::new();
    for (index, it) in written.into_iter().enumerate() {
        let entry = Entry {
            place: format!("people[{index}]"),
            environment,
        };
        // People write `@name`, and no name in TFE or on a forge starts so.
        let handles = |field, names: Option<List<String>>| {
            let bare = names.map(|it| {
                List(Vec::from_iter(
                    it.0.iter()
                        .map(|it| it.trim().trim_start_matches('@').to_owned()),
                ))
            });
            bare.map(|it| entry.names(field, it)).transpose()
        };
        let person = Person {
            name: entry.name("name", &it.name)?,
            sso: entry.names("sso", it.sso)?,
            tfe: handles("tfe", it.tfe)?,
            vcs: handles("vcs", it.vcs)?,
            slack: it.slack,
            groups: entry.names("groups", it.groups)?,
            ..Person::default()
        };
        let is_member = person
            .slack
            .as_ref()
            .is_none_or(|it| it.as_str().starts_with(['U', 'W']));
        require(
            is_member,
            &entry.key("slack"),
            "write their Slack member id, such as U0123ABCD",
        )?;
        if let Some((field, other)) = people
            .iter()
            .find_map(|other| Some((shared_name(&person, other)?, other)))
        {
            let fix = format!(
                "`{}` has this name too; a name belongs to one person",
                other.name
            );
            return Err(Error::new(entry.key(field), fix));
        }
        people.push(person);
    }
    Ok(Directory(people))
}

/// The key under which two people have the same name, if there is one.
fn shared_name(new: &Person, other: &Person) -> Option<&'static str> {
    let overlap = |ours: &Option<Vec<String>>, theirs: &Option<Vec<String>>| {
        ours.iter()
            .flatten()
            .any(|it| is_among(it, theirs.iter().flatten()))
    };
    let clashes = [
        ("name", other.is_called(&new.name)),
        ("sso", new.sso.iter().any(|it| other.is_called(it))),
        ("tfe", overlap(&new.tfe, &other.tfe)),
        ("vcs", overlap(&new.vcs, &other.vcs)),
        ("slack", new.slack.is_some() && new.slack == other.slack),
    ];
    clashes
        .into_iter()
        .find_map(|(field, clashes)| clashes.then_some(field))
}

impl Entry<'_> {
    pub fn name(&self, field: &str, written: &str) -> Result<String, Error> {
        require(
            is_word(written.trim()),
            &self.key(field),
            "write a name on one line",
        )?;
        Ok(written.trim().to_owned())
    }

    pub fn names(&self, field: &str, written: List<String>) -> Result<Vec<String>, Error> {
        written.0.iter().map(|it| self.name(field, it)).collect()
    }

    /// Empty if they were left out.
    pub fn groups(&self, written: Option<List<String>>) -> Result<Vec<String>, Error> {
        let has_one = written.as_ref().is_none_or(|it| !it.0.is_empty());
        require(
            has_one,
            &self.key("groups"),
            "an empty list is for nobody; name a group",
        )?;
        let groups = self.names("groups", written.unwrap_or_default())?;
        let is_exact = groups.iter().all(|it| !it.contains('*'));
        require(
            is_exact,
            &self.key("groups"),
            "name each group in full; there are no patterns here",
        )?;
        Ok(groups)
    }
}

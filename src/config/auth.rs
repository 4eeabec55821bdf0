//! `[auth]` and `[[grants]]`.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use url::Url;

use super::{
    Environment, Error,
    people::{self, Oidc, WrittenOidc},
    resolve::{certificates, require, web_address},
    selector::written,
    sinks::Entry,
    values::{List, Scalar},
};
use crate::domain::{
    access::{Claims, Grant, GroupGrant, MachineGrant, Scope, missing_owner},
    glob::{NamePattern, WorkspacePattern},
    names::{is_word, keeps_secrets},
    selector::Tag,
};

const MAX_NAME_LENGTH: usize = 40;

#[derive(Debug, Default)]
pub struct Auth {
    pub oidc: Option<Oidc>,
    pub issuers: Vec<Issuer>,
    pub grants: Vec<GrantFor>,
}

#[derive(Debug)]
pub enum GrantFor {
    People(GroupGrant),
    Machines(MachineGrant),
}

impl GrantFor {
    pub fn grant(&self) -> &Grant {
        match self {
            Self::People(it) => &it.grant,
            Self::Machines(it) => &it.grant,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Issuer {
    pub name: String,
    pub url: Url,
    pub audience: String,
    pub ca_certificates: Option<Vec<u8>>,
}

#[derive(Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Written {
    oidc: Option<WrittenOidc>,
    issuers: Vec<WrittenIssuer>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct WrittenIssuer {
    name: String,
    issuer: String,
    audience: String,
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WrittenGrant {
    groups: Option<List<String>>,
    issuer: Option<String>,
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "BTreeMap<String, serde_json::Value>"))]
    claims: BTreeMap<String, toml::Value>,
    scopes: List<Scope>,
    workspaces: Option<List<WorkspacePattern>>,
    projects: Option<List<NamePattern>>,
    tags: Option<List<Tag>>,
    /// Only so that it is refused with its reason.
    #[cfg_attr(test, schemars(skip))]
    #[serde(rename = "if")]
    condition: Option<String>,
}

pub(super) fn resolve(
    written: Written,
    grants: Vec<WrittenGrant>,
    public_url: Option<&Url>,
    environment: &Environment,
) -> Result<Auth, Error> {
    let entry = |place| Entry { place, environment };
    let oidc = written
        .oidc
        .map(|it| people::oidc(it, public_url, environment));
    let mut auth = Auth {
        oidc: oidc.transpose()?,
        ..Auth::default()
    };
    for (index, it) in written.issuers.into_iter().enumerate() {
        let issuer = entry(format!("auth.issuers[{index}]")).issuer(it, &auth.issuers)?;
        auth.issuers.push(issuer);
    }
    for (index, it) in grants.into_iter().enumerate() {
        let grant = entry(format!("grants[{index}]")).grant(it, &auth)?;
        auth.grants.push(grant);
    }
    Ok(auth)
}

impl Entry<'_> {
    fn issuer(&self, it: WrittenIssuer, others: &[Issuer]) -> Result<Issuer, Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let is_name =
            (1..=MAX_NAME_LENGTH).contains(&it.name.len()) && it.name.chars().all(is_plain);
        require(
            is_name,
            &self.key("name"),
            &format!("write up to {MAX_NAME_LENGTH} letters, digits, `-` and `_`"),
        )?;
        let is_new = others.iter().all(|other| other.name != it.name);
        require(
            is_new,
            &self.key("name"),
            "another issuer has this name; choose a new one",
        )?;

        let url = self.issuer_url(&it.issuer)?;
        require(
            others.iter().all(|other| other.url != url),
            &self.key("issuer"),
            "another issuer has this URL; remove one",
        )?;

        let fix = "write the audience that the tokens are asked for, such as \"runbell\"";
        require(is_word(it.audience.trim()), &self.key("audience"), fix)?;
        let certificates = it
            .ca_file
            .map(|path| certificates(&self.key("ca_file"), &path));
        Ok(Issuer {
            name: it.name,
            url,
            audience: it.audience.trim().to_owned(),
            ca_certificates: certificates.transpose()?,
        })
    }

    pub fn issuer_url(&self, written: &str) -> Result<Url, Error> {
        let key = self.key("issuer");
        let url = web_address(&key, written.trim().trim_end_matches('/'))?;
        require(
            keeps_secrets(&url),
            &key,
            "use https; plain HTTP is allowed on loopback alone",
        )?;
        let is_base = !url.path().contains("/.well-known");
        require(
            is_base,
            &key,
            "write it as in the tokens' `iss`, without /.well-known",
        )?;
        Ok(url)
    }

    fn grant(&self, mut it: WrittenGrant, auth: &Auth) -> Result<GrantFor, Error> {
        require(
            !it.scopes.0.is_empty(),
            &self.key("scopes"),
            "give it a scope, such as \"read\"",
        )?;
        let fix = "a grant takes no `if`; limit it by `workspaces`, `projects` or `tags`";
        require(it.condition.is_none(), &self.key("if"), fix)?;
        let grant = Grant {
            selector: self.selector(written!(it))?,
            scopes: it.scopes.0,
        };
        match (it.groups, it.issuer) {
            (groups @ Some(_), None) if it.claims.is_empty() => {
                let fix = "these are the groups of an OpenID provider; set up [auth.oidc]";
                require(auth.oidc.is_some(), &self.key("groups"), fix)?;
                Ok(GrantFor::People(GroupGrant {
                    groups: self.groups(groups)?,
                    grant,
                }))
            }
            (None, Some(name)) => {
                let fix = "write the `name` of one of [[auth.issuers]]";
                let issuer = auth.issuers.iter().find(|issuer| issuer.name == name);
                let issuer = issuer.ok_or_else(|| Error::new(self.key("issuer"), fix))?;
                let claims = self.claims(it.claims, issuer)?;
                Ok(GrantFor::Machines(MachineGrant {
                    issuer: issuer.url.to_string(),
                    claims,
                    grant,
                }))
            }
            _ => Err(Error::new(
                &self.place,
                "give it either `groups`, for people, or `issuer` and `claims`, for machines",
            )),
        }
    }

    fn claims(
        &self,
        written: BTreeMap<String, toml::Value>,
        issuer: &Issuer,
    ) -> Result<Claims, Error> {
        let (key, mut claims) = (self.key("claims"), Claims::new());
        for (name, value) in written {
            let is_single = !value.is_array() && !value.is_table();
            let pattern = Scalar::<String>::deserialize(value)
                .ok()
                .filter(|it| is_single && !it.0.is_empty());
            let fix = "write one value or pattern; for several, write a grant for each";
            claims.insert(
                name.clone(),
                pattern
                    .ok_or_else(|| Error::new(format!("{key}.{name}"), fix))?
                    .0,
            );
        }
        if let Some(claim) = missing_owner(&issuer.url, &claims) {
            let fix = format!(
                "anybody can get such a token from `{}`; name its owner, as with `{claim}` and no `*`",
                issuer.name
            );
            return Err(Error::new(key, fix));
        }
        let chooses = claims.values().any(|it| !it.trim_matches('*').is_empty());
        require(
            chooses,
            &key,
            "this would be for every token of the issuer; name a claim, such as `sub`",
        )?;
        Ok(claims)
    }
}

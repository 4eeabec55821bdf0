//! `[[vcs]]`: the forges whose pull requests get comments.

use std::{path::PathBuf, time::Duration};

use jsonwebtoken::EncodingKey;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::{
    Environment, Error,
    resolve::{certificates, require, web_address},
    sinks::Entry,
    values::{Interval, List, Scalar, Secret},
};
use crate::domain::{
    glob::NamePattern,
    names::{SinkName, is_id},
    vcs::{ForgeKind, Site},
};

/// In seconds. They start short, since a reviewer may be waiting, and add up to about a day.
const DEFAULT_RETRY: [u64; 11] = [2, 5, 15, 30, 60, 300, 900, 3600, 10_800, 21_600, 43_200];
const MAX_CONTEXT_LENGTH: usize = 100;

#[derive(Debug, Clone)]
pub struct Forge {
    pub site: Site,
    pub api_url: Url,
    pub login: ForgeLogin,
    /// The commit status's name. It also marks the comment.
    pub context: String,
    pub shows_errors_in_public: bool,
    pub retry: Vec<Duration>,
    pub timeout: Duration,
    pub ca_certificates: Vec<u8>,
}

#[derive(Debug, Clone)]
pub enum ForgeLogin {
    Token(SecretString),
    /// GitHub's alone.
    App {
        id: String,
        key: EncodingKey,
    },
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Written {
    kind: ForgeKind,
    name: Option<SinkName>,
    api_url: Option<String>,
    url: Option<String>,
    token: Option<Secret>,
    app_id: Option<Scalar<String>>,
    private_key: Option<Secret>,
    repositories: Option<List<NamePattern>>,
    context: Option<String>,
    public_errors: Option<Scalar<bool>>,
    retry: Option<List<Interval>>,
    timeout: Option<Interval>,
    ca_file: Option<PathBuf>,
}

pub(super) fn resolve(
    written: Vec<Written>,
    environment: &Environment,
) -> Result<Vec<Forge>, Error> {
    let mut forges: Vec<Forge> = Vec::new();
    for (index, it) in written.into_iter().enumerate() {
        let entry = Entry {
            place: format!("vcs[{index}]"),
            environment,
        };
        let forge = entry.forge(it)?;
        let is_unique = forges
            .iter()
            .all(|other| other.site.name != forge.site.name);
        require(
            is_unique,
            &entry.key("name"),
            "another forge has this name; give each its own `name`",
        )?;
        forges.push(forge);
    }
    Ok(forges)
}

impl Entry<'_> {
    fn forge(&self, mut it: Written) -> Result<Forge, Error> {
        let (api_url, root) = self.forge_urls(&it)?;
        let repositories = self.patterns(
            "repositories",
            it.repositories.take().filter(|it| !it.0.is_empty()),
        )?;
        let is_name = |it: &NamePattern| {
            let text = it.as_str();
            text.contains(['/', '*'])
                && !text.contains([':', ' '])
                && !text.starts_with('/')
                && !text.ends_with('/')
                && !text.ends_with(".git")
        };
        require(
            !repositories.is_empty() && repositories.iter().all(is_name),
            &self.key("repositories"),
            "list those that may get comments, by owner and name, such as [\"acme/infra\"] or [\"acme/*\"]",
        )?;
        let context = it.context.take().unwrap_or_else(|| "runbell".to_owned());
        require(
            context.len() <= MAX_CONTEXT_LENGTH
                && context.split(['/', ' ', '.']).all(is_id)
                && !context.contains("--"),
            &self.key("context"),
            "write a short name of letters, digits, - and _, such as \"runbell/production\"",
        )?;
        let name = it
            .name
            .take()
            .map_or_else(|| format!("vcs-{}", it.kind).parse(), Ok);
        let ca_certificates = it
            .ca_file
            .take()
            .map(|path| certificates(&self.key("ca_file"), &path));
        Ok(Forge {
            site: Site {
                name: name.map_err(|error| Error::new(self.key("name"), error))?,
                kind: it.kind,
                root,
                repositories,
            },
            api_url,
            context,
            shows_errors_in_public: it.public_errors.is_some_and(|it| it.0),
            retry: match it.retry.take() {
                Some(pauses) => pauses.0.iter().map(|it| it.0).collect(),
                None => DEFAULT_RETRY.map(Duration::from_secs).into(),
            },
            timeout: it.timeout.map_or(Duration::from_secs(15), |it| it.0),
            ca_certificates: ca_certificates.transpose()?.unwrap_or_default(),
            login: self.forge_login(it)?,
        })
    }

    /// The API's address, and that of the pages.
    fn forge_urls(&self, it: &Written) -> Result<(Url, Url), Error> {
        let (default, suffix) = match it.kind {
            ForgeKind::GitHub => (Some("https://api.github.com"), "/api/v3"),
            ForgeKind::GitLab => (Some("https://gitlab.com/api/v4"), "/api/v4"),
            ForgeKind::Gitea => (None, "/api/v1"),
        };
        let key = self.key("api_url");
        let fix =
            format!("write the address of its API, such as \"https://git.example.com{suffix}\"");
        // A default would send the token of one's own server to a public one.
        let text = it
            .api_url
            .as_deref()
            .or(default.filter(|_| it.url.is_none()));
        let text = text
            .ok_or_else(|| Error::new(&key, &fix))?
            .trim()
            .trim_end_matches('/');
        let mut api_url = web_address(&key, text)?;
        let mut root = web_address(&key, text.trim_end_matches(suffix))?;
        let host = root.host_str().unwrap_or_default().to_owned();
        let is_hosted = |host: &str| {
            it.kind == ForgeKind::GitHub && (host == "github.com" || host.ends_with(".ghe.com"))
        };
        match host.strip_prefix("api.").filter(|it| is_hosted(it)) {
            Some(pages) => root = web_address(&key, &format!("https://{pages}"))?,
            None if is_hosted(&host) => {
                return Err(Error::new(key, format!("write \"https://api.{host}\"")));
            }
            // People write the server's own address, and its API has only one place below that.
            None if it.kind != ForgeKind::GitHub => {
                api_url = web_address(&key, &format!("{}{suffix}", text.trim_end_matches(suffix)))?;
            }
            None => {}
        }
        let pages = it
            .url
            .as_ref()
            .map(|url| web_address(&self.key("url"), url));
        Ok((api_url, pages.transpose()?.unwrap_or(root)))
    }

    fn forge_login(&self, it: Written) -> Result<ForgeLogin, Error> {
        match (
            it.token,
            it.app_id,
            self.secret("private_key", it.private_key)?,
        ) {
            (Some(token), None, None) => Ok(ForgeLogin::Token(
                token.resolve_token(&self.key("token"), self.environment)?,
            )),
            (None, Some(Scalar(id)), Some(pem)) if it.kind == ForgeKind::GitHub => {
                // CI systems and .env files often keep a key on one line, with `\n` for its line breaks.
                let key =
                    EncodingKey::from_rsa_pem(pem.expose_secret().replace("\\n", "\n").as_bytes())
                        .ok();
                let key = key.filter(|_| pem.expose_secret().contains("PRIVATE KEY-----"));
                let fix = "give the App's private key in PEM, as GitHub made it: { file = \"app.private-key.pem\" }";
                Ok(ForgeLogin::App {
                    id: id.trim().to_owned(),
                    key: key.ok_or_else(|| Error::new(self.key("private_key"), fix))?,
                })
            }
            _ if it.kind == ForgeKind::GitHub => Err(Error::new(
                self.key("token"),
                "give either `token`, or `app_id` and `private_key`",
            )),
            _ => Err(Error::new(
                self.key("token"),
                "give `token`; only GitHub takes `app_id` and `private_key`",
            )),
        }
    }
}

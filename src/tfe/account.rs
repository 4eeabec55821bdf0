//! What the server is, and whose the token is.

use serde::Deserialize;

use super::{
    client::Session,
    document::{Document, Resource},
    error::Result,
};

pub struct Server {
    pub name: Option<String>,
    /// Such as `v202507-1`. HCP Terraform has none.
    pub release: Option<String>,
    pub api_version: Option<String>,
    pub has_rate_limit_headers: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum TokenKind {
    #[strum(to_string = "a user token")]
    User,
    #[strum(to_string = "a team token")]
    Team,
    #[strum(to_string = "an organization token")]
    Organization,
    #[strum(to_string = "a token of an unknown kind")]
    Unknown,
}

impl Server {
    /// Releases are dated until 1.0.0.
    pub fn lacks_organization_run_list(&self) -> bool {
        self.release
            .as_deref()
            .is_some_and(|it| it.starts_with("v20") && it < "v202409")
    }
}

impl Session<'_> {
    pub async fn server(&self) -> Result<Server> {
        let headers = self.headers(self.get("ping", &["ping"])).await?;
        let header =
            |name| Some(headers.get(name)?.to_str().ok()?.to_owned()).filter(|it| !it.is_empty());
        Ok(Server {
            name: header("tfp-appname"),
            release: header("x-tfe-current-version").or(header("x-tfe-version")),
            api_version: header("tfp-api-version"),
            has_rate_limit_headers: header("x-ratelimit-limit")
                .and(header("x-ratelimit-reset"))
                .is_some(),
        })
    }

    /// With the account's name.
    pub async fn token_kind(&self) -> Result<(TokenKind, String)> {
        #[derive(Deserialize)]
        struct Account {
            username: String,
        }
        let call = self.get("read_account", &["account", "details"]);
        let Document::<Resource<Account>> { data, .. } = self.json(call).await?;
        let link = data
            .relationships
            .links("authenticated-resource")
            .and_then(<[_]>::first);
        let kind = match link.map(|it| it.kind.as_str()) {
            Some("users") => TokenKind::User,
            Some("teams" | "groups") => TokenKind::Team,
            Some("organizations") => TokenKind::Organization,
            _ => TokenKind::Unknown,
        };
        Ok((kind, data.attributes.username))
    }
}

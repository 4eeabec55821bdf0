//! Signing in as a GitHub App. Its tokens are each for one repository, and have only the rights that we use.

use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use quick_cache::sync::Cache;
use reqwest::{Method, RequestBuilder};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    client::{Client, Result},
    github::request,
};
use crate::domain::delivery::AttemptResult;

/// An installation's token lasts an hour.
const RENEW_AFTER: Duration = Duration::from_mins(50);
const MAX_TOKENS: usize = 1000;

pub struct App {
    id: String,
    key: EncodingKey,
    /// By repository, with when each was asked for.
    tokens: Cache<String, (SecretString, Instant)>,
}

impl App {
    pub fn new(id: String, key: EncodingKey) -> Self {
        Self {
            id,
            key,
            tokens: Cache::new(MAX_TOKENS),
        }
    }

    /// The name under which its comments appear.
    pub async fn account(&self, client: &Client) -> Result<String> {
        #[derive(Deserialize)]
        struct Named {
            slug: String,
        }
        let app: Named = client
            .send(self.request(client, Method::GET, &["app"])?)
            .await?
            .json()?;
        Ok(format!("{}[bot]", app.slug))
    }

    pub async fn token(&self, client: &Client, repository: &str) -> Result<SecretString> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
        }
        #[derive(Serialize)]
        struct Asked<'a> {
            repositories: [&'a str; 1],
            permissions: Permissions,
        }
        #[derive(Serialize)]
        struct Permissions {
            pull_requests: &'static str,
            statuses: &'static str,
        }
        #[derive(Deserialize)]
        struct Granted {
            token: String,
        }
        if let Some((token, _)) = self
            .tokens
            .get(repository)
            .filter(|it| it.1.elapsed() < RENEW_AFTER)
        {
            return Ok(token);
        }
        let ((owner, name), asked_at) = (
            repository.split_once('/').unwrap_or_default(),
            Instant::now(),
        );
        let find = self.request(client, Method::GET, &["repos", owner, name, "installation"])?;
        let id = client
            .send(find)
            .await?
            .json::<Installation>()?
            .id
            .to_string();
        let ask = self.request(
            client,
            Method::POST,
            &["app", "installations", &id, "access_tokens"],
        )?;
        let asked = Asked {
            repositories: [name],
            permissions: Permissions {
                pull_requests: "write",
                statuses: "write",
            },
        };
        let token = SecretString::from(
            client
                .send(ask.json(&asked))
                .await?
                .json::<Granted>()?
                .token,
        );
        self.tokens
            .insert(repository.to_owned(), (token.clone(), asked_at));
        Ok(token)
    }

    pub fn forget_token(&self, repository: &str) {
        self.tokens.remove(repository);
    }

    fn request(&self, client: &Client, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        #[derive(Serialize)]
        struct Claims<'a> {
            iss: &'a str,
            iat: i64,
            exp: i64,
        }
        // A minute back and well short of GitHub's ten, in case our clock is off.
        let now = Timestamp::now().as_second();
        let claims = Claims {
            iss: &self.id,
            iat: now - 60,
            exp: now + 300,
        };
        let jwt = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key);
        let jwt = jwt.map_err(|_| {
            AttemptResult::Unavailable
                .saying("cannot sign with `private_key`; give the key as GitHub made it")
        })?;
        Ok(request(client, method, path, &jwt.into()))
    }
}

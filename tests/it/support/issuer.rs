//! An issuer of JWTs for machines, which is also GitHub Actions' token service, and an OpenID provider that can be made to lie.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::tls::serve_tls;

pub struct Issuer {
    pub url: String,
    /// In PEM, if it speaks TLS.
    pub authority: String,
    state: Arc<Mutex<State>>,
}

pub struct State {
    pub is_down: bool,
    pub fetches: usize,
    /// What a job's tokens have, besides or in place of the usual claims.
    pub job: Box<dyn Fn() -> Value + Send>,
    pub job_tokens: usize,
    /// The claims of the next ID token, and the PKCE challenge that its code was given for.
    pub id_token: (Value, String),
    pub user_info: Value,
    url: String,
    key: (usize, KeyPair),
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl State {
    /// It signs by itself, so that the service's library is not tested against itself.
    fn sign(&self, header: Value, claims: Value) -> String {
        let part = |mut usual: Value, more: Value| {
            let fields = usual.as_object_mut().unwrap();
            fields.extend(more.as_object().unwrap().clone());
            fields.retain(|_, it| !it.is_null());
            BASE64.encode(usual.to_string())
        };
        let usual = json!({"iss": self.url, "aud": "runbell", "sub": "repo:acme/infra", "exp": now() + 300, "repository_id": "123"});
        let message = format!(
            "{}.{}",
            part(
                json!({"alg": "RS256", "kid": self.key.0.to_string()}),
                header
            ),
            part(usual, claims)
        );
        let mut signature = vec![0; self.key.1.public_modulus_len()];
        self.key
            .1
            .sign(
                &RSA_PKCS1_SHA256,
                &SystemRandom::new(),
                message.as_bytes(),
                &mut signature,
            )
            .unwrap();
        format!("{message}.{}", BASE64.encode(signature))
    }

    fn answer(&mut self, uri: &Uri, headers: &HeaderMap, body: &str) -> Result<Value, StatusCode> {
        match uri.path() {
            _ if self.is_down => Err(StatusCode::BAD_GATEWAY),
            "/.well-known/openid-configuration" if !self.user_info.is_null() => {
                let at = |path| format!("{}/{path}", self.url);
                Ok(json!({
                    "issuer": self.url, "jwks_uri": at("keys"), "authorization_endpoint": at("authorize"),
                    "token_endpoint": at("token"), "userinfo_endpoint": at("user"),
                }))
            }
            "/token" => {
                let form: HashMap<String, String> = serde_urlencoded::from_str(body).unwrap();
                match BASE64.encode(Sha256::digest(&form["code_verifier"])) == self.id_token.1 {
                    true => Ok(
                        json!({"id_token": self.sign(json!({}), self.id_token.0.clone()), "access_token": "a"}),
                    ),
                    false => Err(StatusCode::BAD_REQUEST),
                }
            }
            "/user" => Ok(self.user_info.clone()),
            "/.well-known/openid-configuration" => {
                Ok(json!({"issuer": self.url, "jwks_uri": format!("{}/keys", self.url)}))
            }
            "/keys" => {
                self.fetches += 1;
                let public = self.key.1.public_key();
                let (n, e) = (public.modulus(), public.exponent());
                let [n, e] = [
                    n.big_endian_without_leading_zero(),
                    e.big_endian_without_leading_zero(),
                ]
                .map(|it| BASE64.encode(it));
                let key = json!({"kty": "RSA", "use": "sig", "alg": "RS256", "kid": self.key.0.to_string(), "n": n, "e": e});
                Ok(json!({"keys": [{"kty": 7}, key]}))
            }
            "/job" if headers["authorization"] == "Bearer job-secret" => {
                self.job_tokens += 1;
                let mut claims = (self.job)();
                claims["aud"] = uri
                    .query()
                    .unwrap()
                    .strip_prefix("api-version=2&audience=")
                    .into();
                Ok(json!({"value": self.sign(json!({}), claims)}))
            }
            _ => Err(StatusCode::FORBIDDEN),
        }
    }
}

impl Issuer {
    pub async fn start(has_tls: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (url, authority) = match has_tls {
            true => serve_tls(address).await,
            false => (format!("http://{address}"), String::new()),
        };
        let state = Arc::new(Mutex::new(State {
            is_down: false,
            fetches: 0,
            job: Box::new(|| json!({})),
            job_tokens: 0,
            id_token: Default::default(),
            user_info: Value::Null,
            url: url.clone(),
            key: (0, KeyPair::generate(KeySize::Rsa2048).unwrap()),
        }));
        let shared = state.clone();
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            shared
                .lock()
                .unwrap()
                .answer(&uri, &headers, &body)
                .map(Json)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self {
            url,
            authority,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// These are laid over the usual claims, and a null removes one.
    pub fn token(&self, claims: Value) -> String {
        self.token_with(json!({}), claims)
    }

    pub fn token_with(&self, header: Value, claims: Value) -> String {
        self.state().sign(header, claims)
    }

    pub fn rotate(&self) {
        let key = &mut self.state().key;
        *key = (key.0 + 1, KeyPair::generate(KeySize::Rsa2048).unwrap());
    }

    pub fn job_variables(&self) -> [(String, String); 2] {
        [
            (
                "ACTIONS_ID_TOKEN_REQUEST_URL".into(),
                format!("{}/job?api-version=2", self.url),
            ),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN".into(), "job-secret".into()),
        ]
    }
}

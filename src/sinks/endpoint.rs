//! Posting to a sink's URL, and what its answer means.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::{
    Certificate, Client, RequestBuilder, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect,
};
use secrecy::ExposeSecret;
use url::Url;

use crate::{
    config,
    domain::delivery::{Answer, AttemptResult},
};

const MAX_ANSWER_LENGTH: usize = 4096;
/// Shorter pieces of a URL or a header are ordinary words.
const SHORTEST_SECRET: usize = 8;

pub struct Endpoint {
    http: Client,
    pub url: Url,
    headers: HeaderMap,
    /// What a 400 means. Some services say that it must not be retried.
    pub bad_request: AttemptResult,
}

impl Endpoint {
    pub fn new(settings: config::Http, timeout: Duration) -> anyhow::Result<Self> {
        let url: Url = settings.url.expose_secret().parse()?;
        let http = http_client(&url, &settings.ca_certificates, timeout)?;
        Ok(Self {
            http,
            url,
            headers: settings.headers,
            bad_request: AttemptResult::Rejected,
        })
    }

    pub fn target(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn post(&self, content_type: &'static str, body: Vec<u8>) -> RequestBuilder {
        self.post_to(self.url.clone(), content_type, body)
    }

    /// For another route of the same service.
    pub fn post_to(&self, url: Url, content_type: &'static str, body: Vec<u8>) -> RequestBuilder {
        let mut headers = self.headers.clone();
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(content_type));
        self.http.post(url).headers(headers).body(body)
    }

    pub async fn send(&self, request: RequestBuilder) -> Answer {
        let response = match request.send().await {
            Ok(response) => response,
            Err(error) => return unanswered(error),
        };
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let result = match status {
            _ if status.is_success() => AttemptResult::Delivered,
            StatusCode::BAD_REQUEST => self.bad_request,
            StatusCode::GONE => AttemptResult::Gone,
            StatusCode::TOO_MANY_REQUESTS => AttemptResult::Throttled,
            StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => AttemptResult::Unavailable,
            _ => AttemptResult::Rejected,
        };
        let body = self.without_secrets(start_of(response).await);
        let text = if body.trim().is_empty() {
            status.to_string()
        } else {
            format!("{status}: {body}")
        };
        Answer {
            result,
            text,
            retry_after,
        }
    }

    /// Any answer from the host will do. It is sent neither the path nor the headers.
    pub async fn reach(&self) -> anyhow::Result<()> {
        let answer = self.http.head(self.target()).send().await;
        answer
            .map(drop)
            .map_err(|error| anyhow::anyhow!(unanswered(error).text))
    }

    /// An error page often repeats the URL or the headers that it was sent.
    fn without_secrets(&self, text: String) -> String {
        let values = self
            .headers
            .values()
            .filter_map(|value| value.to_str().ok());
        let in_url = self
            .url
            .path()
            .split('/')
            .chain(self.url.query().unwrap_or_default().split(['&', '=']));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = self.url.password().map(|word| {
            BASE64_STANDARD.encode(format!(
                "{}:{}",
                decoded(self.url.username()),
                decoded(word)
            ))
        });
        let in_url = in_url
            .chain(self.url.password())
            .flat_map(|it| [it.to_owned(), decoded(it)]);
        let secrets = values
            .flat_map(|value| value.split(' '))
            .map(str::to_owned)
            .chain(in_url)
            .chain(login);
        secrets
            .filter(|piece| piece.len() >= SHORTEST_SECRET)
            .fold(text, |text, secret| text.replace(&secret, "…"))
    }
}

/// For the host of `url`. It follows no redirect.
pub fn http_client(
    url: &Url,
    ca_certificates: &[u8],
    timeout: Duration,
) -> reqwest::Result<Client> {
    let http = Client::builder()
        .user_agent(concat!("runbell/", env!("CARGO_PKG_VERSION")))
        .timeout(timeout)
        .redirect(redirect::Policy::none());
    match url.scheme() {
        "https" => http.tls_certs_merge(Certificate::from_pem_bundle(ca_certificates)?),
        // Loading the system's certificates is slow, and fails where there are none.
        _ => http.tls_certs_only([]),
    }
    .build()
}

pub fn unanswered(error: reqwest::Error) -> Answer {
    if error.is_timeout() {
        return AttemptResult::Unavailable.saying("no answer within the time-out");
    }
    AttemptResult::Unavailable.saying(anyhow::Error::new(error.without_url()).root_cause())
}

async fn start_of(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_LENGTH
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

/// Seconds, or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_loses_the_urls_secrets_in_whatever_form_it_repeats_them() {
        let settings = config::Http {
            url: "http://me:pass%20word@127.0.0.1/in?sig=secret%2Fpart".into(),
            headers: HeaderMap::new(),
            ca_certificates: Vec::new(),
        };
        let endpoint = Endpoint::new(settings, Duration::ZERO).unwrap();
        let answer = "/in secret%2Fpart secret/part Basic bWU6cGFzcyB3b3Jk";
        assert_eq!(endpoint.without_secrets(answer.into()), "/in … … Basic …");
    }
}

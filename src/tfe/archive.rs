//! TFE's signed URLs, for logs and uploads. They are secrets themselves, and get no token.

use std::time::Duration;

use reqwest::{
    Response,
    header::{CONTENT_TYPE, LOCATION},
};
use url::Url;

use super::{
    client::{Client, read_body},
    error::{Error, Result},
};

const MOST_REDIRECTS: usize = 3;
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);

impl Client {
    pub(super) async fn download(&self, mut url: Url) -> Result<Vec<u8>> {
        for _ in 0..=MOST_REDIRECTS {
            let answer = self
                .http
                .get(url)
                .send()
                .await
                .map_err(Error::from_transport)?;
            match redirect_of(&answer) {
                Some(next) => url = next,
                None => return body_of(answer).await,
            }
        }
        Err(Error::Unavailable("it redirects without end".to_owned()))
    }

    pub(super) async fn upload(&self, url: Url, archive: Vec<u8>) -> Result<()> {
        let request = self
            .http
            .put(url)
            .header(CONTENT_TYPE, "application/octet-stream");
        let answer = request.timeout(UPLOAD_TIMEOUT).body(archive).send().await;
        body_of(answer.map_err(Error::from_transport)?)
            .await
            .map(drop)
    }
}

async fn body_of(answer: Response) -> Result<Vec<u8>> {
    let status = answer.status();
    let body = read_body(answer).await?;
    match status.is_success() {
        true => Ok(body),
        false => Err(Error::from_answer(status, &body)),
    }
}

pub(super) fn redirect_of(answer: &Response) -> Option<Url> {
    let location = answer
        .headers()
        .get(LOCATION)
        .filter(|_| answer.status().is_redirection())?;
    answer.url().join(location.to_str().ok()?).ok()
}

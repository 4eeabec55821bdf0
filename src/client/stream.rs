//! Reads Server-Sent Events.

use reqwest::Response;

use super::{Client, Error, Result, SILENCE};
use crate::api;

pub struct EventStream<'a> {
    pub(super) client: &'a Client,
    pub(super) response: Response,
    pub(super) buffer: Vec<u8>,
}

impl EventStream<'_> {
    /// `None` when the service ends the stream, or falls silent.
    pub async fn next(&mut self) -> Result<Option<api::Event>> {
        loop {
            while let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    let foreign = |_| Error::Foreign {
                        url: self.client.origin(),
                        status: 200,
                    };
                    return serde_json::from_slice(data).map(Some).map_err(foreign);
                }
            }
            let Ok(chunk) = tokio::time::timeout(SILENCE, self.response.chunk()).await else {
                return Ok(None);
            };
            match chunk.map_err(|error| self.client.unreachable(error))? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

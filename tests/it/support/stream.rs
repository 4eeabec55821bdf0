//! A Server-Sent Events reader.

use serde_json::Value;

use super::in_time;

pub struct Stream {
    response: reqwest::Response,
    buffer: String,
    pub last_id: Option<String>,
}

impl Stream {
    pub async fn open(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self {
            response,
            buffer: String::new(),
            last_id: None,
        }
    }

    /// `None` when the service ends the stream in good order.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.buffer.find('\n') {
                let line: String = self.buffer.drain(..=end).collect();
                match line.trim_end().split_once(": ") {
                    Some(("id", id)) => self.last_id = Some(id.to_owned()),
                    Some(("data", data)) => return Some(serde_json::from_str(data).unwrap()),
                    _ => {}
                }
            }
            let chunk = in_time("an event", self.response.chunk()).await.unwrap()?;
            self.buffer.push_str(str::from_utf8(&chunk).unwrap());
        }
    }
}

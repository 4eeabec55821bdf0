//! The bodies of PagerDuty's Events API v2.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::text::cut;

const MAX_SUMMARY_BYTES: usize = 1024;
const MAX_DETAIL_LENGTH: usize = 4000;

/// A trigger, a resolve, or a change event, which has neither an action nor a key.
#[derive(Serialize)]
pub struct Body<'a> {
    pub routing_key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_action: Option<EventAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedup_key: Option<&'a str>,
    #[serde(flatten)]
    pub content: Option<Content>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EventAction {
    Trigger,
    Resolve,
}

#[derive(Serialize)]
pub struct Content {
    pub payload: Payload,
    pub links: Vec<Link>,
}

#[derive(Serialize)]
pub struct Payload {
    summary: String,
    source: String,
    timestamp: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    custom_details: BTreeMap<&'static str, String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Critical,
    Error,
    Warning,
    Info,
}

#[derive(Serialize)]
pub struct Link {
    href: String,
    text: &'static str,
}

impl Content {
    pub fn new(source: impl ToString, summary: &str, timestamp: Timestamp) -> Self {
        let mut summary = summary.replace(char::is_control, " ");
        summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_BYTES));
        let payload = Payload {
            summary,
            source: source.to_string(),
            timestamp,
            severity: None,
            class: None,
            custom_details: Default::default(),
        };
        Self {
            payload,
            links: Vec::new(),
        }
    }

    pub fn detail(&mut self, name: &'static str, value: Option<impl ToString>) {
        self.payload
            .custom_details
            .extend(value.map(|it| (name, cut(&it.to_string(), MAX_DETAIL_LENGTH))));
    }

    pub fn link(&mut self, text: &'static str, url: Option<impl AsRef<str>>) {
        let url = url.and_then(|it| it.as_ref().parse::<url::Url>().ok());
        let url = url.filter(|it| {
            matches!(it.scheme(), "https" | "http") && it.as_str().len() <= MAX_DETAIL_LENGTH
        });
        self.links.extend(url.map(|it| Link {
            href: it.into(),
            text,
        }));
    }
}

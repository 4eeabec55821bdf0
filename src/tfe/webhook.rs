//! Notification payloads. They are told apart by their fields, not by `payload_version`, which
//! is a number in one shape and a string in another.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::lenient::{Lenient, Message, Name};
use crate::domain::{
    names::{InvalidName, RunId, Workspace, WorkspaceId},
    notice::{Assessment, AutoDestroy, ChangeRequest, Notice},
    run::{Facts, Notification},
    status::{Status, Statuses},
    text::cut,
    trigger::Trigger,
};

/// TFE's own payloads nest three deep.
const DEEPEST: usize = 32;
/// TFE sends one. Of more than this about a run, those that take it furthest are kept.
const MAX_ENTRIES: usize = 50;
/// Of more than this, none is read.
const MAX_READ_ENTRIES: usize = 10_000;
const MAX_URL_BYTES: usize = 2048;

/// What a body said. A verification request says nothing.
#[derive(Debug, Default)]
pub struct Contents {
    pub notifications: Vec<Notification>,
    pub notices: Vec<Notice>,
    /// Why all or part of the body could not be read.
    pub fault: Option<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it nests deeper than {DEEPEST} levels")]
    TooDeep,
    #[error("it has {0} entries in `notifications`, which is too many")]
    TooManyEntries(usize),
    #[error("it is not a JSON object")]
    NotAnObject,
    #[error("its JSON cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error("`{0}` is missing or malformed")]
    Field(&'static str),
    #[error(transparent)]
    Name(#[from] InvalidName),
}

pub fn parse(body: &[u8]) -> Contents {
    let mut contents = Contents::default();
    if let Err(fault) = Payload::parse(body).and_then(|payload| payload.add_to(&mut contents)) {
        contents.fault = Some(fault);
    }
    contents
}

/// The union of every shape's fields.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Payload {
    organization_name: Lenient<String>,
    workspace_name: Lenient<String>,
    workspace_id: Lenient<WorkspaceId>,
    project_id: Name,
    project_name: Name,

    #[serde(deserialize_with = "unless_blank")]
    run_id: Option<String>,
    run_url: Lenient<Url>,
    run_message: Message,
    run_created_at: Lenient<Timestamp>,
    run_created_by: Name,
    notifications: Option<Box<RawValue>>,

    trigger: Lenient<Trigger>,
    message: Message,
    details: Lenient<Details>,

    change_request_url: Lenient<Url>,
    change_request_subject: Message,
    change_request_message: Message,
    change_request_created_at: Lenient<Timestamp>,
    change_request_created_by: Name,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Entry {
    message: Message,
    trigger: Lenient<Trigger>,
    run_status: Lenient<Status>,
    run_updated_at: Lenient<Timestamp>,
    run_updated_by: Name,
}

impl Entry {
    /// In the order in which the state machine ranks them.
    fn progress(&self, statuses: &Statuses) -> Option<(bool, Option<Timestamp>, usize)> {
        let status = self.run_status.0.as_ref()?;
        Some((
            statuses.phase(status, false).is_final(),
            self.run_updated_at.0,
            statuses.stage(status),
        ))
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Details {
    organization_name: Lenient<String>,
    workspace_name: Lenient<String>,
    workspace_id: Lenient<WorkspaceId>,
    new_assessment_result: Lenient<Assessment>,
    auto_destroy_at: Lenient<Timestamp>,
    run_external_id: Lenient<RunId>,
    run_status: Lenient<Status>,
    run_create_error_message: Message,
}

/// Not lenient: a run's webhook must not pass for another kind.
fn unless_blank<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.filter(|it| !it.trim().is_empty()))
}

impl Payload {
    fn parse(body: &[u8]) -> Result<Self, Fault> {
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Fault::NotAnObject);
        }
        if nesting(body) > DEEPEST {
            return Err(Fault::TooDeep);
        }
        Ok(serde_json::from_slice(body)?)
    }

    fn add_to(self, contents: &mut Contents) -> Result<(), Fault> {
        let mut entries = self.entries()?;
        if entries.is_empty() {
            contents.notices.extend(self.envelope()?);
            return Ok(());
        }
        if entries.len() > MAX_ENTRIES {
            // A run ends where its furthest entry takes it, but each notice is news of its own.
            contents.fault = self
                .run_id
                .is_none()
                .then_some(Fault::TooManyEntries(entries.len()));
            let statuses = Statuses::default();
            entries.sort_by_cached_key(|it| it.progress(&statuses));
            entries.drain(..entries.len() - MAX_ENTRIES);
        }
        for entry in entries {
            // One bad entry does not spoil the others.
            if let Err(fault) = self.add_entry(entry, contents) {
                contents.fault = Some(fault);
            }
        }
        Ok(())
    }

    fn entries(&self) -> Result<Vec<Entry>, Fault> {
        let list = self.notifications.as_deref().map_or("[]", RawValue::get);
        let raw: Vec<&RawValue> = serde_json::from_str(list).unwrap_or_default();
        if raw.len() > MAX_READ_ENTRIES {
            return Err(Fault::TooManyEntries(raw.len()));
        }
        Ok(Vec::from_iter(raw.iter().map(|it| {
            serde_json::from_str(it.get()).unwrap_or_default()
        })))
    }

    fn add_entry(&self, entry: Entry, contents: &mut Contents) -> Result<(), Fault> {
        match (&self.run_id, &entry.trigger.0) {
            (_, Some(trigger)) if is_verification(trigger) => {}
            (Some(id), _) => contents
                .notifications
                .push(self.notification(id.parse()?, entry)?),
            (None, Some(trigger)) if !trigger.as_str().starts_with("run:") => {
                contents
                    .notices
                    .push(self.notice(trigger.clone(), entry.message.0)?);
            }
            (None, _) => return Err(Fault::Field("run_id")),
        }
        Ok(())
    }

    fn notification(&self, run_id: RunId, entry: Entry) -> Result<Notification, Fault> {
        let at = entry.run_updated_at.0.or(self.run_created_at.0);
        let at = at.ok_or(Fault::Field("run_updated_at"))?;
        Ok(Notification {
            run_id,
            workspace: self.workspace()?,
            facts: Facts {
                workspace_id: self
                    .workspace_id
                    .0
                    .clone()
                    .ok_or(Fault::Field("workspace_id"))?,
                created_at: self.run_created_at.0.unwrap_or(at),
                created_by: self.run_created_by.0.clone(),
                message: self.run_message.0.clone(),
                url: web_link(&self.run_url),
                project_id: self.project_id.0.clone(),
                project_name: self.project_name.0.clone(),
                kind: None,
            },
            status: entry.run_status.0.ok_or(Fault::Field("run_status"))?,
            trigger: entry.trigger.0,
            at,
            by: entry.run_updated_by.0,
        })
    }

    /// The shapes without `notifications`: the version 2 envelope and change requests.
    fn envelope(mut self) -> Result<Option<Notice>, Fault> {
        if self.change_request_url.0.is_some() || self.change_request_subject.0.is_some() {
            let trigger = "change_request:created".parse()?;
            let notice = self.notice(trigger, self.change_request_message.0.clone())?;
            let change_request = Some(ChangeRequest {
                url: web_link(&self.change_request_url),
                subject: self.change_request_subject.0,
                created_by: self.change_request_created_by.0,
                created_at: self.change_request_created_at.0,
            });
            return Ok(Some(Notice {
                change_request,
                ..notice
            }));
        }

        let trigger = self.trigger.0.take().ok_or(Fault::Field("notifications"))?;
        if is_verification(&trigger) {
            return Ok(None);
        }
        let details = self.details.0.take().unwrap_or_default();
        self.organization_name.0 = details.organization_name.0.or(self.organization_name.0);
        self.workspace_name.0 = details.workspace_name.0.or(self.workspace_name.0);
        self.workspace_id.0 = details.workspace_id.0.or(self.workspace_id.0);
        let auto_destroy = trigger
            .as_str()
            .contains("auto_destroy")
            .then_some(AutoDestroy {
                due_at: details.auto_destroy_at.0,
                run_id: details.run_external_id.0,
                run_status: details.run_status.0,
                error: details.run_create_error_message.0,
            });
        Ok(Some(Notice {
            assessment: details.new_assessment_result.0.map(|it| Assessment {
                id: it.id.as_deref().map(|id| cut(id, 255)),
                ..it
            }),
            auto_destroy,
            ..self.notice(trigger, self.message.0.clone())?
        }))
    }

    fn notice(&self, trigger: Trigger, message: Option<String>) -> Result<Notice, Fault> {
        Ok(Notice {
            workspace: self.workspace()?,
            workspace_id: self.workspace_id.0.clone(),
            project_id: self.project_id.0.clone(),
            project_name: self.project_name.0.clone(),
            trigger,
            message,
            assessment: None,
            auto_destroy: None,
            change_request: None,
        })
    }

    fn workspace(&self) -> Result<Workspace, Fault> {
        let organization = self.organization_name.0.as_deref();
        let name = self.workspace_name.0.as_deref();
        Ok(Workspace::new(
            organization.ok_or(Fault::Field("organization_name"))?,
            name.ok_or(Fault::Field("workspace_name"))?,
        )?)
    }
}

fn is_verification(trigger: &Trigger) -> bool {
    trigger.as_str() == "verification"
}

/// Consumers will show this as a link, so it must not be `javascript:` or the like.
pub(super) fn web_link(url: &Lenient<Url>) -> Option<String> {
    let url = url.0.as_ref().filter(|url| {
        matches!(url.scheme(), "https" | "http") && url.as_str().len() <= MAX_URL_BYTES
    });
    url.map(Url::to_string)
}

/// The parser skips unknown fields at any depth, so the limit needs a pass of its own.
fn nesting(json: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    let (mut in_string, mut escaped) = (false, false);
    for byte in json {
        match (in_string, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

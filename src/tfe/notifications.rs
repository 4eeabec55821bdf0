//! Notification configurations. Only those that post to us ever leave this module.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    client::Session,
    document::{Data, Resource},
    error::{Result, optional},
    lenient::Lenient,
};
use crate::domain::{
    coverage::{Delivery, NotificationId, Subscription},
    names::WorkspaceId,
};

const KIND: &str = "notification-configurations";

/// What a configuration belongs to.
#[derive(Debug, Clone, Copy)]
pub enum Owner<'a> {
    Workspace(&'a WorkspaceId),
    Project(&'a str),
}

/// Where TFE is to post, and what it is to sign with.
pub struct Hook {
    pub url: Url,
    /// For run tasks.
    pub task_url: Url,
    pub secret: SecretString,
}

impl<'a> Owner<'a> {
    fn path(self) -> [&'a str; 3] {
        match self {
            Self::Workspace(id) => ["workspaces", id.as_str(), KIND],
            Self::Project(id) => ["projects", id, KIND],
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes {
    #[serde(default)]
    name: Lenient<String>,
    destination_type: String,
    /// One that sends email has none.
    #[serde(default)]
    url: Lenient<Url>,
    #[serde(default)]
    enabled: Lenient<bool>,
    #[serde(default)]
    triggers: Lenient<Vec<String>>,
    #[serde(default)]
    delivery_responses: Lenient<Vec<Response>>,
}

#[derive(Deserialize)]
struct Response {
    #[serde(default)]
    code: Lenient<Loose<u16>>,
    #[serde(default)]
    successful: Lenient<Loose<bool>>,
}

/// HashiCorp's tables have these as a number and a boolean, and its samples as strings.
#[derive(Deserialize)]
#[serde(untagged)]
enum Loose<T> {
    Plain(T),
    Quoted(String),
}

impl<T: std::str::FromStr> Loose<T> {
    fn value(self) -> Option<T> {
        match self {
            Self::Plain(value) => Some(value),
            Self::Quoted(text) => text.parse().ok(),
        }
    }
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a NotificationId>,
    attributes: Written<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Written<'a> {
    name: &'a str,
    destination_type: &'static str,
    url: &'a Url,
    token: &'a str,
    enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    triggers: Option<Vec<&'a str>>,
}

impl Hook {
    fn body<'a>(
        &'a self,
        old: Option<&'a Subscription>,
        triggers: Option<Vec<&'a str>>,
    ) -> Data<Body<'a>> {
        let attributes = Written {
            name: old
                .map(|it| it.name.as_str())
                .filter(|it| !it.is_empty())
                .unwrap_or("runbell"),
            destination_type: "generic",
            url: &self.url,
            token: self.secret.expose_secret(),
            enabled: true,
            triggers,
        };
        Data {
            data: Body {
                kind: KIND,
                id: old.map(|it| &it.id),
                attributes,
            },
        }
    }

    fn own(
        &self,
        Resource {
            id, attributes: it, ..
        }: Resource<Attributes>,
    ) -> Option<Subscription> {
        let last = it.delivery_responses.or_default().pop();
        let last_delivery =
            last.map_or(
                Delivery::Fine,
                |Response { code, successful }| match successful.0.and_then(Loose::value) {
                    Some(false) => Delivery::Failed(code.0.and_then(Loose::value)),
                    _ => Delivery::Fine,
                },
            );
        (it.destination_type == "generic" && it.url.0.as_ref() == Some(&self.url)).then_some(
            Subscription {
                id: id.parse().ok()?,
                name: it.name.or_default(),
                is_enabled: it.enabled.or_default(),
                triggers: it.triggers.or_default(),
                last_delivery,
            },
        )
    }
}

impl Session<'_> {
    pub async fn subscriptions(&self, owner: Owner<'_>, hook: &Hook) -> Result<Vec<Subscription>> {
        let (all, _) = self
            .all_pages(self.get("list_notifications", &owner.path()))
            .await?;
        Ok(all.into_iter().filter_map(|it| hook.own(it)).collect())
    }

    /// TFE saves it only if a test webhook gets through.
    pub async fn subscribe(
        &self,
        owner: Owner<'_>,
        hook: &Hook,
        triggers: Vec<&str>,
    ) -> Result<()> {
        let call = self.post(
            "create_notification",
            &owner.path(),
            &hook.body(None, Some(triggers)),
        )?;
        self.send(&call, |_| Ok(())).await
    }

    /// Enables it, signs it with the hook's secret, and adds the triggers that it lacks.
    pub async fn update_subscription(&self, it: &Subscription, hook: &Hook) -> Result<()> {
        let body = hook.body(Some(it), it.completed_triggers());
        let call = self.post("update_notification", &[KIND, it.id.as_str()], &body)?;
        self.send(&call.patch(), |_| Ok(())).await
    }

    pub async fn unsubscribe(&self, id: &NotificationId) -> Result<()> {
        let call = self.post("delete_notification", &[KIND, id.as_str()], &())?;
        optional(self.send(&call.delete(), |_| Ok(())).await).map(drop)
    }

    /// Has TFE send a test webhook. It allows ten a minute.
    pub async fn verify_subscription(&self, id: &NotificationId) -> Result<()> {
        let call = self.post(
            "verify_notification",
            &[KIND, id.as_str(), "actions", "verify"],
            &(),
        )?;
        self.send(&call.bodiless(), |_| Ok(())).await
    }
}

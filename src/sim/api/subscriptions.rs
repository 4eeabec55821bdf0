//! Projects and notification configurations.

use std::collections::BTreeSet;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::document::{Answer, Data, Document, New, Resource};
use super::workspaces;
use crate::sim::model::{Subscribable, SubscriptionId};
use crate::sim::{Error, Outcome, Subscription, Webhook, World};

/// In place of an answer: that depends on a webhook, which cannot be sent under the world's lock.
#[derive(Clone)]
pub struct Verification {
    id: SubscriptionId,
    owner: Subscribable,
    draft: Subscription,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Create,
    Update,
    Verify,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    name: Option<String>,
    destination_type: Option<String>,
    url: Option<String>,
    token: Option<String>,
    enabled: Option<bool>,
    triggers: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes<'a> {
    name: &'a str,
    destination_type: &'a str,
    url: &'a str,
    token: (),
    enabled: bool,
    triggers: &'a [String],
    delivery_responses: Vec<DeliveryResponse<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct DeliveryResponse<'a> {
    url: &'a str,
    body: &'a str,
    code: Option<String>,
    sent_at: String,
    successful: String,
}

fn resource(id: SubscriptionId, owner: &Subscribable, it: &Subscription) -> Resource {
    let responses = it.response.iter().map(|(outcome, at)| DeliveryResponse {
        url: &it.url,
        body: if let Outcome::Failed(why) = outcome {
            why
        } else {
            ""
        },
        code: if let Outcome::Answered(code) = outcome {
            Some(code.to_string())
        } else {
            None
        },
        sent_at: at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string(),
        successful: outcome.is_success().to_string(),
    });
    let attributes = Attributes {
        name: &it.name,
        destination_type: &it.destination,
        url: &it.url,
        token: (),
        enabled: it.enabled,
        triggers: &it.triggers,
        delivery_responses: responses.collect(),
    };
    let resource = Resource::new("notification-configurations", id, attributes);
    match owner {
        Subscribable::Workspace(id) => resource.one("subscribable", "workspaces", id),
        Subscribable::Project(id) => resource.one("subscribable", "projects", id),
    }
}

pub fn projects(world: &World, call: Call, organization: &str) -> Answer {
    let ids = call.organization(world, organization)?.workspaces.values();
    let names = ids.filter_map(|id| Some(world.workspace(*id).ok()?.project.as_str()));
    call.list(world, BTreeSet::from_iter(names), |name| {
        workspaces::project(organization, name)
    })
}

fn owner(world: &World, call: Call, kind: &str, id: &str) -> Result<Subscribable, Error> {
    if kind == "workspaces" {
        return Ok(Subscribable::Workspace(call.workspace(world, id)?.id));
    }
    let member = world.workspaces.values().find(|it| it.project_id() == id);
    call.require(
        !world.options.dialect.no_project_notifications
            && member.is_some_and(|it| call.token.sees(&it.organization)),
    )?;
    Ok(Subscribable::Project(id.into()))
}

fn find(
    world: &World,
    call: Call,
    id: &str,
) -> Result<(SubscriptionId, Subscribable, Subscription), Error> {
    let id = id.parse()?;
    let (found, it) = world.subscriptions.get(&id).ok_or(Error::NotFound)?;
    let owner = match found {
        Subscribable::Workspace(id) => owner(world, call, "workspaces", &id.to_string()),
        Subscribable::Project(id) => owner(world, call, "projects", id),
    }?;
    Ok((id, owner, it.clone()))
}

pub fn list(world: &World, call: Call, kind: &str, id: &str) -> Answer {
    let owner = owner(world, call, kind, id)?;
    let all = world
        .subscriptions_of(&owner)
        .map(|(id, it)| resource(id, &owner, it));
    match call
        .parameter("page[number]")
        .filter(|_| kind == "workspaces")
    {
        Some(_) => call.list(world, all, |it| it),
        None => Document::new(Vec::from_iter(all)).ok(),
    }
}

pub fn read(world: &World, call: Call, id: &str) -> Answer {
    let (id, owner, it) = find(world, call, id)?;
    Document::new(resource(id, &owner, &it)).ok()
}

pub fn create(world: &mut World, call: Call, kind: &str, id: &str) -> Answer {
    let owner = owner(world, call, kind, id)?;
    let blank = Subscription {
        name: String::new(),
        destination: String::new(),
        enabled: false,
        triggers: Vec::new(),
        ..Subscription::new("", None)
    };
    let id = world.new_subscription_id();
    write(world, call, (id, owner, blank), Purpose::Create)
}

pub fn update(world: &mut World, call: Call, id: &str) -> Answer {
    write(world, call, find(world, call, id)?, Purpose::Update)
}

pub fn verify(world: &World, call: Call, id: &str) -> Answer {
    let (id, owner, draft) = find(world, call, id)?;
    Ok(Extension(Verification {
        id,
        owner,
        draft,
        purpose: Purpose::Verify,
    })
    .into_response())
}

pub fn delete(world: &mut World, call: Call, id: &str) -> Answer {
    let (id, ..) = find(world, call, id)?;
    world.subscriptions.remove(&id);
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn write(
    world: &mut World,
    call: Call,
    (id, owner, old): (SubscriptionId, Subscribable, Subscription),
    purpose: Purpose,
) -> Answer {
    let new = call.body::<Data<New<Written>>>()?.data.attributes;
    let mut draft = Subscription {
        name: new.name.unwrap_or(old.name),
        destination: new.destination_type.unwrap_or(old.destination),
        url: new.url.unwrap_or(old.url),
        token: new.token.or(old.token),
        enabled: new.enabled.unwrap_or(old.enabled),
        triggers: new.triggers.unwrap_or(old.triggers),
        response: old.response,
    };
    if draft.name.is_empty() || draft.destination.is_empty() {
        return Err(Error::Invalid(
            "Name and destination type can't be blank".into(),
        ));
    }
    world.vet(id, &owner, &mut draft)?;
    let verification = Verification {
        id,
        owner,
        draft,
        purpose,
    };
    match verification.draft.is_live() {
        true => Ok(Extension(verification).into_response()),
        false => verification.save(world),
    }
}

impl Verification {
    /// Where to send what.
    pub fn webhook(&self) -> (Webhook, String) {
        let body = serde_json::json!({
            "payload_version": 1, "notification_configuration_id": self.id.to_string(),
            "run_url": null, "run_id": null, "run_message": null, "run_created_at": null,
            "run_created_by": null, "workspace_id": null, "workspace_name": null, "organization_name": null,
            "notifications": [{
                "message": format!("Verification of {}", self.draft.name), "trigger": "verification",
                "run_status": null, "run_updated_at": null, "run_updated_by": null,
            }],
        });
        (self.draft.target(), body.to_string())
    }

    pub fn finish(mut self, world: &mut World, outcome: Outcome) -> Answer {
        if self.purpose == Purpose::Verify {
            world.note_response(self.id, outcome.clone());
        }
        match &outcome {
            Outcome::Answered(code) if !outcome.is_success() => Err(Error::BadRequest(format!(
                "Verification failed with the status {code}"
            ))),
            Outcome::Failed(why) => Err(Error::BadRequest(format!("Verification failed: {why}"))),
            _ => {
                self.draft.response = Some((outcome, world.now()));
                self.save(world)
            }
        }
    }

    fn save(self, world: &mut World) -> Answer {
        let document = Document::new(resource(self.id, &self.owner, &self.draft));
        if self.purpose != Purpose::Verify {
            world.save_subscription(self.id, self.owner, self.draft);
        }
        if self.purpose == Purpose::Create {
            document.created()
        } else {
            document.ok()
        }
    }
}

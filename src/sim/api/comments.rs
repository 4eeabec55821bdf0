//! A run's events and comments.

use serde::{Deserialize, Serialize};

use super::account;
use super::call::Call;
use super::document::{Answer, Data, Document, New, Resource, millis};
use super::parts::{Part, View};
use crate::sim::{Action, RunEvent, World};

#[derive(Serialize, Deserialize)]
struct Comment {
    body: String,
}

pub fn comment(view: View, number: usize) -> Option<Resource> {
    let body = view.run.events.get(number)?.comment.clone()?;
    let resource = view.resource(Part::Comments, number, Comment { body });
    Some(resource.one(
        "run-event",
        "run-events",
        Part::RunEvents.id(view.run, number),
    ))
}

pub fn event(view: View, number: usize) -> Option<Resource> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        action: &'static str,
        description: Option<String>,
        created_at: String,
    }
    let event = view.run.events.get(number)?;
    let attributes = Attributes {
        action: match event.action {
            Some(Action::Confirm) => "confirmed",
            Some(Action::Discard) => "discarded",
            Some(Action::Cancel) => "canceled",
            Some(Action::ForceCancel) => "force_canceled",
            Some(Action::Override) => "overridden",
            None => "commented",
        },
        description: None,
        created_at: millis(event.at),
    };
    let comment = event
        .comment
        .as_ref()
        .map(|_| Part::Comments.id(view.run, number));
    let resource = view
        .resource(Part::RunEvents, number, attributes)
        .one("actor", "users", account::user_id(&event.actor))
        .maybe("comment", "comments", comment);
    Some(resource)
}

pub fn create(world: &mut World, call: Call, run: &str) -> Answer {
    let id = call.run(world, run)?.id;
    let Comment { body } = call.body::<Data<New<Comment>>>()?.data.attributes;
    let at = world.now();
    let events = &mut world.run_mut(id)?.events;
    let number = events.len();
    events.push(RunEvent {
        action: None,
        actor: call.token.user.clone(),
        comment: Some(body),
        at,
    });
    Document::new(comment(
        View::new(world, world.run(id)?, call.token),
        number,
    ))
    .created()
}

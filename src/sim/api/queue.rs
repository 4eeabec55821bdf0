//! An organization's queue for run slots.

use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Document, Resource};
use super::parts::View;
use super::runs;
use crate::sim::World;

/// Runs that have a slot are at position 0. The rest count on from the number that have one.
pub fn list(world: &World, call: Call, name: &str) -> Answer {
    let organization = call.organization(world, name)?;
    let running = organization.running.iter().map(|id| (id, 0));
    let waiting = organization
        .queue
        .iter()
        .zip(organization.running.len() + 1..);
    let all = running
        .chain(waiting)
        .filter_map(|(&id, place)| Some((world.run(id).ok()?, place)));
    call.list(world, all, |(run, place)| {
        runs::at_position(View::new(world, run, call.token), Some(place))
    })
}

pub fn capacity(world: &World, call: Call, name: &str) -> Answer {
    #[derive(Serialize)]
    struct Attributes {
        pending: usize,
        running: usize,
    }
    let organization = call.organization(world, name)?;
    let attributes = Attributes {
        pending: organization.queue.len(),
        running: organization.running.len(),
    };
    Document::new(Resource::new("organization-capacity", name, attributes)).ok()
}

//! Every route that the simulator serves.

use super::call::Call;
use super::document::Answer;
use super::{Request, account, run_lists, runs, workspaces};
use crate::sim::{Error, World};

/// The routes under `/api/v2`.
#[rustfmt::skip]
pub fn api(world: &mut World, call: Call, path: &[&str]) -> Answer {
    match (call.request.method.as_str(), path) {
        ("GET", ["account", "details"]) => account::details(call),
        ("GET", ["organizations"]) => account::organizations(world, call),

        ("GET", ["organizations", name, "workspaces"]) => workspaces::list(world, call, name),
        ("GET", ["organizations", org, "workspaces", name]) => workspaces::named(world, call, org, name),
        ("GET", ["workspaces", id]) => workspaces::read(world, call, id),
        ("POST", ["workspaces", id, "actions", action]) => workspaces::act(world, call, id, action),

        ("GET", ["organizations", name, "runs"]) => run_lists::of_organization(world, call, name),
        ("GET", ["workspaces", id, "runs"]) => run_lists::of_workspace(world, call, id),
        ("POST", ["runs"]) => runs::create(world, call),
        ("GET", ["runs", id]) => runs::read(world, call, id),
        ("POST", ["runs", id, "actions", action]) => runs::act(world, call, id, action),

        _ => Err(Error::NotFound),
    }
}

/// The routes that take no token.
pub fn public(_world: &mut World, request: &Request, path: &[&str]) -> Answer {
    match (request.method.as_str(), path) {
        ("GET", [".well-known", "terraform.json"]) => Ok(account::discovery()),
        _ => Err(Error::NotFound),
    }
}

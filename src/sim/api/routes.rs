//! Every route that the simulator serves.

use super::call::Call;
use super::document::Answer;
use super::{
    Request, account, checks, comments, logs, parts, plan_json, queue, run_lists, runs, sets,
    state, subscriptions, tags, tasks, versions, workspaces,
};
use crate::sim::model::SetKind::{Policies, Variables};
use crate::sim::{Error, World};

/// The routes under `/api/v2`.
#[rustfmt::skip]
pub fn api(world: &mut World, call: Call, path: &[&str]) -> Answer {
    match (call.request.method.as_str(), path) {
        ("GET", ["account", "details"]) => account::details(call),
        ("GET", ["organizations"]) => account::organizations(world, call),
        ("GET", ["organizations", org, "entitlement-set"]) => account::entitlements(world, call, org),
        ("GET", ["organizations", org, "stacks"]) => account::stacks(world, call, org),
        ("GET", ["organizations", org, "runs", "queue"]) => queue::list(world, call, org),
        ("GET", ["organizations", org, "capacity"]) => queue::capacity(world, call, org),

        ("GET", ["organizations", org, "workspaces"]) => workspaces::list(world, call, org),
        ("GET", ["organizations", org, "workspaces", name]) => workspaces::named(world, call, org, name),
        ("POST", ["organizations", org, "workspaces"]) => workspaces::create(world, call, org),
        ("GET", ["workspaces", id, "effective-tag-bindings"]) => tags::list(world, call, id),
        ("GET", ["workspaces", id]) => workspaces::read(world, call, id),
        ("POST", ["workspaces", id, "actions", action]) => workspaces::act(world, call, id, action),
        ("GET", ["workspaces", id, "current-state-version"]) => state::version(world, call, id),
        ("GET", ["workspaces", id, "current-state-version-outputs"]) => state::outputs(world, call, id),
        ("GET", ["state-version-outputs", id]) => state::output(world, call, id),

        ("GET", ["workspaces", id, "configuration-versions"]) => versions::list(world, call, id),
        ("POST", ["workspaces", id, "configuration-versions"]) => versions::create(world, call, id),
        ("GET", ["configuration-versions", id]) => versions::read(world, call, id),
        ("GET", ["configuration-versions", id, "ingress-attributes"]) => versions::read_ingress(world, call, id),

        ("GET", ["organizations", org, "projects"]) => subscriptions::projects(world, call, org),
        ("GET", [kind @ ("workspaces" | "projects"), id, "notification-configurations"]) => subscriptions::list(world, call, kind, id),
        ("POST", [kind @ ("workspaces" | "projects"), id, "notification-configurations"]) => subscriptions::create(world, call, kind, id),
        ("GET", ["notification-configurations", id]) => subscriptions::read(world, call, id),
        ("PATCH", ["notification-configurations", id]) => subscriptions::update(world, call, id),
        ("DELETE", ["notification-configurations", id]) => subscriptions::delete(world, call, id),
        ("POST", ["notification-configurations", id, "actions", "verify"]) => subscriptions::verify(world, call, id),

        ("GET", ["organizations", org, "tasks"]) => tasks::list(world, call, org),
        ("POST", ["organizations", org, "tasks"]) => tasks::create(world, call, org),
        ("GET", ["tasks", id]) => tasks::read(world, call, id),
        ("PATCH", ["tasks", id]) => tasks::update(world, call, id),
        ("DELETE", ["tasks", id]) => tasks::delete(world, call, id),
        ("GET", ["workspaces", id, "tasks"]) => tasks::list_attached(world, call, id),
        ("POST", ["workspaces", id, "tasks"]) => tasks::attach(world, call, id),
        ("PATCH", ["workspaces", id, "tasks", attachment]) => tasks::update_attached(world, call, id, attachment),
        ("DELETE", ["workspaces", id, "tasks", attachment]) => tasks::detach(world, call, id, attachment),

        ("GET", ["workspaces", id, "vars"]) => sets::variables(world, call, id),
        ("GET", ["workspaces", id, "all-vars"]) => sets::all_variables(world, call, id),
        ("GET", ["workspaces", id, "varsets"]) => sets::of_workspace(world, call, id),
        ("GET", ["workspaces", id, "applicable-varsets"]) => sets::applicable(world, call, id),
        ("GET", ["organizations", org, "varsets"]) => sets::of_organization(world, call, Variables, org),
        ("GET", ["organizations", org, "policy-sets"]) => sets::of_organization(world, call, Policies, org),
        ("GET", ["varsets", id]) => sets::read(world, call, Variables, id),
        ("GET", ["policy-sets", id]) => sets::read(world, call, Policies, id),

        ("GET", ["organizations", org, "runs"]) => run_lists::of_organization(world, call, org),
        ("GET", ["workspaces", id, "runs"]) => run_lists::of_workspace(world, call, id),
        ("POST", ["runs"]) => runs::create(world, call),
        ("GET", ["runs", id]) => runs::read(world, call, id),
        ("POST", ["runs", id, "actions", action]) => runs::act(world, call, id, action),
        ("POST", ["runs", id, "comments"]) => comments::create(world, call, id),

        ("GET", ["task-stages", id, "policy-evaluations"]) => checks::evaluations_of_stage(world, call, id),
        ("GET", ["policy-evaluations", id, "policy-set-outcomes"]) => checks::policy_set_outcomes(world, call, id),
        ("GET", ["policy-checks", id, "output"]) => checks::policy_check_output(world, call, id),
        ("GET", ["plans", id, "json-output-redacted"]) => plan_json::redacted(world, call, id),
        ("GET", ["runs", id, "plan"]) => parts::plan_of_run(world, call, id),
        ("GET", ["runs", id, kind]) => parts::list(world, call, id, kind),
        ("GET", [kind, id]) => parts::read(world, call, kind, id),
        ("POST", [kind, id, "actions", "override"]) => parts::override_check(world, call, kind, id),

        _ => Err(Error::NotFound),
    }
}

/// The routes that take no token.
pub fn public(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    match (request.method.as_str(), path) {
        ("GET", [".well-known", "terraform.json"]) => Ok(account::discovery(world)),
        ("PUT", ["_archivist", "configurations", id]) => versions::upload(world, request, id),
        ("GET", ["_archivist", "states", id]) => state::download(world, id),
        ("GET", ["_archivist", kind, id]) => logs::read(world, request, kind, id),
        _ => Err(Error::NotFound),
    }
}

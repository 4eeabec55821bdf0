//! Reading, listing, locking and unlocking workspaces.

use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Document, Resource};
use super::parts::View;
use super::{account, runs};
use crate::sim::model::{Lock, Workspace, project_id};
use crate::sim::{Error, Token, World};

const INCLUDES: &[&str] = &["current_run", "locked_by", "project"];

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes<'a> {
    name: &'a str,
    locked: bool,
    auto_apply: bool,
    auto_apply_run_trigger: bool,
    execution_mode: &'a str,
    tag_names: &'a [String],
    permissions: Permissions,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Permissions {
    can_queue_run: bool,
    can_queue_apply: bool,
    can_queue_destroy: bool,
}

pub fn resource(workspace: &Workspace, token: &Token) -> Resource {
    let attributes = Attributes {
        name: &workspace.name,
        locked: workspace.lock.is_some(),
        auto_apply: workspace.auto_apply,
        auto_apply_run_trigger: false,
        execution_mode: if workspace.is_local {
            "local"
        } else {
            "remote"
        },
        tag_names: &workspace.tags,
        permissions: Permissions {
            can_queue_run: true,
            can_queue_apply: token.can_apply,
            can_queue_destroy: token.can_apply,
        },
    };
    let resource = Resource::new("workspaces", workspace.id, attributes)
        .one("organization", "organizations", &workspace.organization)
        .one("project", "projects", workspace.project_id())
        .maybe("current-run", "runs", workspace.current_run);
    match &workspace.lock {
        Some(Lock::User(name)) => resource.one("locked-by", "users", account::user_id(name)),
        Some(Lock::Run(run)) => resource.one("locked-by", "runs", run),
        None => resource,
    }
}

pub fn project(organization: &str, name: &str) -> Resource {
    #[derive(Serialize)]
    struct Project<'a> {
        name: &'a str,
    }
    Resource::new("projects", project_id(organization, name), Project { name })
}

fn included(world: &World, call: Call, workspaces: &[&Workspace]) -> Result<Vec<Resource>, Error> {
    let run = |id| {
        Some(runs::resource(View::new(
            world,
            world.run(id).ok()?,
            call.token,
        )))
    };
    let related = |workspace: &Workspace, name| match name {
        "current_run" => run(workspace.current_run?),
        "locked_by" => match workspace.lock.as_ref()? {
            Lock::User(name) => Some(account::user(name)),
            Lock::Run(id) => run(*id),
        },
        _ => Some(project(&workspace.organization, &workspace.project)),
    };
    let mut found = Vec::new();
    for name in call.includes(INCLUDES)? {
        found.extend(workspaces.iter().filter_map(|w| related(w, name)));
    }
    Ok(found)
}

pub fn read(world: &World, call: Call, id: &str) -> Answer {
    let workspace = call.workspace(world, id)?;
    Document::new(resource(workspace, call.token))
        .include(included(world, call, &[workspace])?)
        .ok()
}

pub fn named(world: &World, call: Call, organization: &str, name: &str) -> Answer {
    let workspace = world.workspace_at(&format!("{organization}/{name}"))?;
    read(world, call, &workspace.id.to_string())
}

pub fn list(world: &World, call: Call, organization: &str) -> Answer {
    let search = call.parameter("search[name]").unwrap_or_default();
    let all = call.organization(world, organization)?.workspaces.iter();
    let found = all
        .filter(|(name, _)| name.contains(search))
        .filter_map(|(_, &id)| world.workspace(id).ok());
    let (page, paging) = call.page(world, found);
    let data: Vec<_> = page.iter().map(|w| resource(w, call.token)).collect();
    Document::new(data)
        .include(included(world, call, &page)?)
        .paged(paging)
        .ok()
}

pub fn act(world: &mut World, call: Call, id: &str, action: &str) -> Answer {
    let workspace = call.workspace(world, id)?.id;
    let user = &call.token.user;
    match action {
        "lock" => world.lock(workspace, user)?,
        "unlock" => world.unlock(workspace, &Lock::User(user.clone()))?,
        _ => return Err(Error::NotFound),
    }
    read(world, call, id)
}

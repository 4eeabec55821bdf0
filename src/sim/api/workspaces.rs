//! Creating, reading, listing, locking and unlocking workspaces.

use serde::{Deserialize, Serialize};

use super::call::Call;
use super::document::{Answer, Data, Document, New, Resource};
use super::parts::View;
use super::{account, runs, tags, terraform};
use crate::sim::model::{Lock, Workspace, project_id};
use crate::sim::{Error, Token, WorkspaceSpec, World};

const INCLUDES: &[&str] = &["current_run", "locked_by", "project"];
const TAGS: &str = "effective_tag_bindings";

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes<'a> {
    name: &'a str,
    locked: bool,
    auto_apply: bool,
    auto_apply_run_trigger: bool,
    execution_mode: &'a str,
    operations: bool,
    structured_run_output_enabled: bool,
    terraform_version: &'a str,
    working_directory: &'a str,
    vcs_repo: Option<Repository>,
    tag_names: &'a [String],
    permissions: Permissions,
}

#[derive(Serialize, Deserialize)]
struct Repository {
    identifier: String,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Permissions {
    can_queue_run: bool,
    can_queue_apply: bool,
    can_queue_destroy: bool,
}

pub fn resource(world: &World, workspace: &Workspace, token: &Token) -> Resource {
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
        operations: !workspace.is_local,
        structured_run_output_enabled: !world.options.dialect.console_logs,
        terraform_version: terraform::VERSION,
        working_directory: &workspace.working_directory,
        vcs_repo: workspace
            .repository
            .clone()
            .map(|identifier| Repository { identifier }),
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
    for name in includes(world, call)? {
        match name {
            TAGS => found.extend(workspaces.iter().flat_map(|w| tags::of(world, w))),
            _ => found.extend(workspaces.iter().filter_map(|w| related(w, name))),
        }
    }
    Ok(found)
}

fn includes<'a>(world: &World, call: Call<'a>) -> Result<Vec<&'a str>, Error> {
    match world.options.dialect.no_tag_bindings {
        true => call.includes(INCLUDES),
        false => call.includes(&[INCLUDES, &[TAGS]].concat()),
    }
}

/// It names its tags only if they are included.
fn as_asked(world: &World, call: Call, workspace: &Workspace) -> Resource {
    let resource = resource(world, workspace, call.token);
    match includes(world, call).is_ok_and(|names| names.contains(&TAGS)) {
        true => resource.many(
            tags::KIND,
            tags::KIND,
            tags::of(world, workspace).map(|it| it.id().to_owned()),
        ),
        false => resource,
    }
}

pub fn read(world: &World, call: Call, id: &str) -> Answer {
    let workspace = call.workspace(world, id)?;
    Document::new(as_asked(world, call, workspace))
        .include(included(world, call, &[workspace])?)
        .ok()
}

pub fn create(world: &mut World, call: Call, organization: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Asked {
        name: String,
        working_directory: Option<String>,
        vcs_repo: Option<Repository>,
    }
    let Asked {
        name,
        working_directory,
        vcs_repo,
    } = call.body::<Data<New<Asked>>>()?.data.attributes;
    if call
        .organization(world, organization)?
        .workspaces
        .contains_key(&name)
    {
        return Err(Error::Invalid("Name has already been taken".into()));
    }
    let spec = WorkspaceSpec {
        unconfigured: true,
        ..WorkspaceSpec::default()
    };
    let workspace = world.add_workspace(&format!("{organization}/{name}"), spec);
    workspace.working_directory = working_directory.unwrap_or_default();
    workspace.repository = vcs_repo.map(|it| it.identifier);
    let id = workspace.id;
    Document::new(resource(world, world.workspace(id)?, call.token)).created()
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
    let data: Vec<_> = page.iter().map(|w| as_asked(world, call, w)).collect();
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

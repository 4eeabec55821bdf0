//! An organization's run tasks, and their attachments to workspaces.

use std::collections::BTreeSet;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::document::{Answer, Data, Document, Identifier, New, Resource};
use crate::sim::model::{Attachment, Level, Stage, Task, named_id};
use crate::sim::{Error, Outcome, Webhook, WorkspaceId, World};

/// In place of an answer: that depends on a test request, which cannot be sent under the world's lock.
#[derive(Clone)]
pub struct Draft {
    pub task: Task,
    id: String,
    organization: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    name: Option<String>,
    url: Option<String>,
    category: Option<String>,
    hmac_key: Option<String>,
    enabled: Option<bool>,
    global_configuration: Option<WrittenScope>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct WrittenScope {
    #[serde(default)]
    enabled: bool,
    enforcement_level: Level,
    stages: Option<BTreeSet<Stage>>,
}

impl From<WrittenScope> for Attachment {
    fn from(it: WrittenScope) -> Self {
        Self {
            enforcement_level: it.enforcement_level,
            stages: it.stages.unwrap_or_else(|| [Stage::PostPlan].into()),
        }
    }
}

fn attachment_id(task: &str, workspace: WorkspaceId) -> String {
    named_id("wstask", &format!("{task}/{workspace}"))
}

fn resource(organization: &str, id: &str, task: &Task) -> Resource {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes<'a> {
        name: &'a str,
        url: &'a str,
        category: &'static str,
        enabled: bool,
        hmac_key: (),
        global_configuration: Global<'a>,
    }
    #[derive(Serialize)]
    struct Global<'a> {
        enabled: bool,
        #[serde(flatten)]
        how: Option<&'a Attachment>,
    }
    let attributes = Attributes {
        name: &task.name,
        url: &task.target.url,
        category: "task",
        enabled: task.enabled,
        hmac_key: (),
        global_configuration: Global {
            enabled: task.global.is_some(),
            how: task.global.as_ref(),
        },
    };
    let attachments = task.attached.keys().map(|it| attachment_id(id, *it));
    Resource::new("tasks", id, attributes)
        .one("organization", "organizations", organization)
        .many("workspace-tasks", "workspace-tasks", attachments)
}

fn attached(task: &str, workspace: WorkspaceId, how: &Attachment) -> Resource {
    Resource::new("workspace-tasks", attachment_id(task, workspace), how)
        .one("task", "tasks", task)
        .one("workspace", "workspaces", workspace)
}

fn find(world: &World, call: Call, id: &str) -> Result<Draft, Error> {
    let mut visible = world
        .organizations
        .iter()
        .filter(|(name, _)| call.token.sees(name));
    let found = visible.find_map(|(name, it)| {
        Some(Draft {
            task: it.tasks.get(id)?.clone(),
            id: id.into(),
            organization: name.clone(),
        })
    });
    found.ok_or(Error::NotFound)
}

pub fn list(world: &World, call: Call, organization: &str) -> Answer {
    let tasks = &call.organization(world, organization)?.tasks;
    call.list(world, tasks, |(id, task)| resource(organization, id, task))
}

pub fn read(world: &World, call: Call, id: &str) -> Answer {
    let Draft {
        task, organization, ..
    } = find(world, call, id)?;
    Document::new(resource(&organization, id, &task)).ok()
}

pub fn create(world: &mut World, call: Call, organization: &str) -> Answer {
    call.organization(world, organization)?;
    let written = call.body::<Data<New<Written>>>()?.data.attributes;
    let (Some(name), Some(url), Some("task")) = (
        written.name.clone(),
        written.url.clone(),
        written.category.as_deref(),
    ) else {
        return Err(Error::Invalid(
            "A task needs a name, a URL and the category task".into(),
        ));
    };
    let task = Task {
        name,
        target: Webhook { url, secret: None },
        enabled: true,
        global: None,
        attached: [].into(),
    };
    Draft {
        task,
        id: world.new_task_id(),
        organization: organization.into(),
    }
    .write(world, written)
}

pub fn update(world: &World, call: Call, id: &str) -> Answer {
    find(world, call, id)?.write(world, call.body::<Data<New<Written>>>()?.data.attributes)
}

pub fn delete(world: &mut World, call: Call, id: &str) -> Answer {
    let Draft {
        task, organization, ..
    } = find(world, call, id)?;
    if task.attached.keys().any(|it| world.workspace(*it).is_ok()) {
        return Err(Error::Invalid("The task is attached to a workspace".into()));
    }
    world.organization_entry(&organization).tasks.remove(id);
    Ok(StatusCode::NO_CONTENT.into_response())
}

impl Draft {
    fn write(mut self, world: &World, new: Written) -> Answer {
        let (task, organization) = (&mut self.task, world.organization(&self.organization)?);
        task.name = new.name.unwrap_or(task.name.clone());
        task.target.url = new.url.unwrap_or(task.target.url.clone());
        task.target.secret = new.hmac_key.or(task.target.secret.take());
        task.enabled = new.enabled.unwrap_or(task.enabled);
        if let Some(global) = new.global_configuration {
            task.global = global.enabled.then(|| global.into());
        }
        if task.global.is_some() && organization.lacks_global_tasks {
            return Err(Error::Invalid(
                "The organization has no global run tasks".into(),
            ));
        }
        if organization
            .tasks
            .iter()
            .any(|(id, it)| *id != self.id && it.name == task.name)
        {
            return Err(Error::Invalid("Name has already been taken".into()));
        }
        Ok(Extension(self).into_response())
    }

    pub fn finish(self, world: &mut World, outcome: &Outcome) -> Answer {
        if *outcome != Outcome::Answered(200) {
            return Err(Error::Invalid("The task's URL did not answer 200".into()));
        }
        let document = Document::new(resource(&self.organization, &self.id, &self.task));
        match world
            .organization_entry(&self.organization)
            .tasks
            .insert(self.id, self.task)
        {
            None => document.created(),
            Some(_) => document.ok(),
        }
    }
}

pub fn list_attached(world: &World, call: Call, workspace: &str) -> Answer {
    let workspace = call.workspace(world, workspace)?;
    let tasks = world.organization(&workspace.organization)?.tasks.iter();
    let all = tasks
        .filter_map(|(id, it)| Some(attached(id, workspace.id, it.attached.get(&workspace.id)?)));
    call.list(world, all, |it| it)
}

/// The workspace's id, and the task of its organization that `is_it` picks by its id.
fn task_for<'w>(
    world: &'w mut World,
    call: Call,
    workspace: &str,
    is_it: impl Fn(&str, WorkspaceId) -> bool,
) -> Result<(WorkspaceId, &'w String, &'w mut Task), Error> {
    let workspace = call.workspace(world, workspace)?;
    let (workspace, organization) = (workspace.id, workspace.organization.clone());
    let mut tasks = world.organization_entry(&organization).tasks.iter_mut();
    let (id, task) = tasks
        .find(|(id, _)| is_it(id, workspace))
        .ok_or(Error::NotFound)?;
    Ok((workspace, id, task))
}

pub fn attach(world: &mut World, call: Call, workspace: &str) -> Answer {
    #[derive(Deserialize)]
    struct Asked {
        attributes: WrittenScope,
        relationships: Relationships,
    }
    #[derive(Deserialize)]
    struct Relationships {
        task: Data<Identifier>,
    }
    let Asked {
        attributes,
        relationships,
    } = call.body::<Data<_>>()?.data;
    let (workspace, id, task) = task_for(world, call, workspace, |id, _| {
        id == relationships.task.data.id
    })?;
    if task.attached.contains_key(&workspace) {
        return Err(Error::Invalid("Task has already been taken".into()));
    }
    let how = task.attached.entry(workspace).or_insert(attributes.into());
    Document::new(attached(id, workspace, how)).created()
}

pub fn update_attached(world: &mut World, call: Call, workspace: &str, attachment: &str) -> Answer {
    let (workspace, id, task) = task_for(world, call, workspace, |id, it| {
        attachment_id(id, it) == attachment
    })?;
    let how = task.attached.get_mut(&workspace).ok_or(Error::NotFound)?;
    *how = call
        .body::<Data<New<WrittenScope>>>()?
        .data
        .attributes
        .into();
    Document::new(attached(id, workspace, how)).ok()
}

pub fn detach(world: &mut World, call: Call, workspace: &str, attachment: &str) -> Answer {
    let (workspace, _, task) = task_for(world, call, workspace, |id, it| {
        attachment_id(id, it) == attachment
    })?;
    task.attached.remove(&workspace).ok_or(Error::NotFound)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

//! Run tasks and their attachments to workspaces. Only those that post to us ever leave this module.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    client::Session,
    document::{Data, Document, Link, Resource},
    error::{Result, optional},
    lenient::{Lenient, or_default},
    notifications::Hook,
};
use crate::domain::{
    names::{Organization, WorkspaceId},
    run_task::{Attachment, Enforcement, Stage, TASK_NAME, TaskId},
};

#[derive(Debug, Clone)]
pub struct Task {
    pub id: TaskId,
    pub is_enabled: bool,
    /// If it applies to every workspace.
    pub global: Option<Attachment>,
    /// False only if TFE says that no workspace has it attached.
    pub may_be_attached: bool,
}

#[derive(Debug, Clone)]
pub struct Attached {
    pub id: TaskId,
    pub how: Attachment,
}

/// What the organization's edition has. `None` where TFE does not say.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Entitlements {
    pub run_tasks: Option<bool>,
    pub global_run_tasks: Option<bool>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct TaskAttributes {
    name: Lenient<String>,
    url: Lenient<Url>,
    enabled: Lenient<bool>,
    global_configuration: Lenient<Scope>,
}

/// The attributes of an attachment, and of a task's global configuration.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct Scope {
    #[serde(deserialize_with = "or_default")]
    enabled: bool,
    enforcement_level: Lenient<Enforcement>,
    #[serde(deserialize_with = "or_default")]
    stages: Vec<Lenient<Stage>>,
}

impl From<Scope> for Attachment {
    fn from(it: Scope) -> Self {
        Self {
            enforcement: it.enforcement_level.0.unwrap_or(Enforcement::Advisory),
            stages: it.stages.into_iter().filter_map(|it| it.0).collect(),
        }
    }
}

#[derive(Serialize)]
struct Body<A> {
    #[serde(rename = "type")]
    kind: &'static str,
    attributes: A,
    #[serde(skip_serializing_if = "Option::is_none")]
    relationships: Option<ToTask>,
}

#[derive(Serialize)]
struct ToTask {
    task: Data<Link>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct WrittenTask<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    url: &'a Url,
    category: &'static str,
    hmac_key: &'a str,
    enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    global_configuration: Option<WrittenScope<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct WrittenScope<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    enforcement_level: Enforcement,
    stages: &'a BTreeSet<Stage>,
}

impl<'a> WrittenScope<'a> {
    fn of(it: &'a Attachment, enabled: Option<bool>) -> Self {
        Self {
            enabled,
            enforcement_level: it.enforcement,
            stages: &it.stages,
        }
    }
}

impl Session<'_> {
    pub async fn entitlements(&self, organization: &Organization) -> Result<Entitlements> {
        let call = self.get(
            "read_entitlements",
            &["organizations", organization.as_str(), "entitlement-set"],
        );
        let found = optional(self.json::<Document<Resource<Entitlements>>>(call).await)?;
        Ok(found.map(|it| it.data.attributes).unwrap_or_default())
    }

    async fn tasks(&self, organization: &Organization) -> Result<Vec<Resource<TaskAttributes>>> {
        let call = self.get(
            "list_tasks",
            &["organizations", organization.as_str(), "tasks"],
        );
        Ok(self.all_pages(call).await?.0)
    }

    /// Another installation's task may have the plain one.
    async fn free_task_name(&self, organization: &Organization) -> Result<Option<String>> {
        let taken = Vec::from_iter(
            self.tasks(organization)
                .await?
                .into_iter()
                .flat_map(|it| it.attributes.name.0),
        );
        let mut names = std::iter::once(TASK_NAME.to_owned())
            .chain((2..).map(|it| format!("{TASK_NAME}-{it}")));
        Ok(names.find(|it| !taken.contains(it)))
    }

    /// The first that posts to `hook`.
    pub async fn task(&self, organization: &Organization, hook: &Hook) -> Result<Option<Task>> {
        let all = self.tasks(organization).await?;
        let mut ours = all
            .into_iter()
            .filter(|it| it.attributes.url.0.as_ref() == Some(&hook.task_url));
        Ok(ours.find_map(|it| {
            Some(Task {
                id: it.id.parse().ok()?,
                is_enabled: it.attributes.enabled.0 != Some(false),
                global: it
                    .attributes
                    .global_configuration
                    .0
                    .filter(|it| it.enabled)
                    .map(Into::into),
                may_be_attached: it
                    .relationships
                    .links("workspace-tasks")
                    .is_none_or(|it| !it.is_empty()),
            })
        }))
    }

    /// Creates the task or replaces `old`, with the hook's secret. TFE saves it only if a test request gets through.
    /// Without `global`, whether it is global stays as it is.
    pub async fn save_task(
        &self,
        organization: &Organization,
        hook: &Hook,
        old: Option<&TaskId>,
        is_enabled: bool,
        global: Option<&Attachment>,
    ) -> Result<()> {
        let attributes = WrittenTask {
            name: match old {
                None => self.free_task_name(organization).await?,
                Some(_) => None,
            },
            url: &hook.task_url,
            category: "task",
            hmac_key: hook.secret.expose_secret(),
            enabled: is_enabled,
            global_configuration: global.map(|it| WrittenScope::of(it, Some(true))),
        };
        let body = Data {
            data: Body {
                kind: "tasks",
                attributes,
                relationships: None,
            },
        };
        let call = match old {
            None => self.post(
                "create_task",
                &["organizations", organization.as_str(), "tasks"],
                &body,
            )?,
            Some(id) => self
                .post("update_task", &["tasks", id.as_str()], &body)?
                .patch(),
        };
        self.send(&call, |_| Ok(())).await
    }

    /// TFE refuses while it is attached to a workspace.
    pub async fn delete_task(&self, id: &TaskId) -> Result<()> {
        let call = self.get("delete_task", &["tasks", id.as_str()]).delete();
        self.send(&call, |_| Ok(())).await
    }

    pub async fn attachment(
        &self,
        workspace: &WorkspaceId,
        task: &TaskId,
    ) -> Result<Option<Attached>> {
        let call = self.get(
            "list_workspace_tasks",
            &["workspaces", workspace.as_str(), "tasks"],
        );
        let (all, _) = self.all_pages::<Scope>(call).await?;
        let mut ours = all
            .into_iter()
            .filter(|it| it.relationships.id("task") == Some(task.as_str()));
        Ok(ours.find_map(|it| {
            Some(Attached {
                id: it.id.parse().ok()?,
                how: it.attributes.into(),
            })
        }))
    }

    /// Attaches the task, or changes the `old` attachment.
    pub async fn attach(
        &self,
        workspace: &WorkspaceId,
        task: &TaskId,
        old: Option<&TaskId>,
        how: &Attachment,
    ) -> Result<()> {
        let body = Data {
            data: Body {
                kind: "workspace-tasks",
                attributes: WrittenScope::of(how, None),
                relationships: old.is_none().then(|| ToTask {
                    task: Link::to("tasks", task),
                }),
            },
        };
        let mut path = vec!["workspaces", workspace.as_str(), "tasks"];
        path.extend(old.map(TaskId::as_str));
        let call = match old {
            None => self.post("attach_task", &path, &body)?,
            Some(_) => self.post("update_workspace_task", &path, &body)?.patch(),
        };
        self.send(&call, |_| Ok(())).await
    }

    pub async fn detach(&self, workspace: &WorkspaceId, attachment: &TaskId) -> Result<()> {
        let call = self.get(
            "detach_task",
            &[
                "workspaces",
                workspace.as_str(),
                "tasks",
                attachment.as_str(),
            ],
        );
        self.send(&call.delete(), |_| Ok(())).await
    }
}

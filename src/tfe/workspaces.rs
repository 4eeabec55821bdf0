//! Finding workspaces.

use serde::Deserialize;

use super::{
    client::{Call, Session},
    document::{Document, Included, Resource},
    error::{Error, Result, optional},
    lenient::Lenient,
};
use crate::domain::{
    names::{Organization, Place, Workspace, WorkspaceRef},
    operation::{Kind, Spec},
};

#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes {
    name: String,
    /// Not lenient: a workspace must not drop out of a selection by tag in silence.
    tag_names: Option<Vec<String>>,
    #[serde(default)]
    execution_mode: Lenient<String>,
    #[serde(default)]
    permissions: Lenient<Permissions>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Permissions {
    can_queue_run: Option<bool>,
    can_queue_apply: Option<bool>,
    can_queue_destroy: Option<bool>,
}

#[derive(Debug, Clone)]
pub struct Found {
    pub place: Place,
    pub tags: Vec<String>,
    /// Terraform runs on people's machines, so TFE has no runs to tell of.
    pub is_local: bool,
    permissions: Permissions,
}

#[derive(Debug, Clone)]
pub struct Project {
    pub id: String,
    pub name: String,
}

impl Found {
    /// Whether TFE says that our token may not do this there.
    pub fn forbids(&self, spec: &Spec) -> bool {
        let it = self.permissions;
        let needs = [
            (true, it.can_queue_run),
            (spec.confirms_itself(), it.can_queue_apply),
            (spec.kind == Kind::Destroy, it.can_queue_destroy),
        ];
        needs.contains(&(true, Some(false)))
    }
}

impl Session<'_> {
    pub async fn workspace(&self, workspace: &WorkspaceRef) -> Result<Found> {
        let path = match workspace {
            WorkspaceRef::Id(id) => vec!["workspaces", id.as_str()],
            WorkspaceRef::Name(it) => vec![
                "organizations",
                it.organization().as_str(),
                "workspaces",
                it.name(),
            ],
        };
        let call = self.get("read_workspace", &path).decisive();
        let Document { data, included, .. } = with_projects(call, |call| self.json(call)).await?;
        found(data, &included).ok_or_else(|| {
            Error::Unavailable("the answer does not describe a workspace".to_owned())
        })
    }

    /// None on a server from before projects.
    pub async fn projects(&self, organization: &Organization) -> Result<Vec<Project>> {
        let call = self.get(
            "list_projects",
            &["organizations", organization.as_str(), "projects"],
        );
        let (all, _) = optional(self.all_pages::<Named>(call).await)?.unwrap_or_default();
        Ok(Vec::from_iter(all.into_iter().map(|it| Project {
            id: it.id,
            name: it.attributes.name,
        })))
    }

    /// Every one that the token can see.
    pub async fn workspaces(&self, organization: &Organization) -> Result<Vec<Found>> {
        let call = self.get(
            "list_workspaces",
            &["organizations", organization.as_str(), "workspaces"],
        );
        let (all, included) = with_projects(call, |call| self.all_pages(call)).await?;
        let found = |it| found(it, &included).ok_or_else(Error::unreadable_entry);
        all.into_iter().map(found).collect()
    }
}

async fn with_projects<T, F: Future<Output = Result<T>>>(
    call: Call,
    send: impl Fn(Call) -> F,
) -> Result<T> {
    match send(call.clone().query("include", "project")).await {
        // A server from before projects refuses the parameter.
        Err(Error::Refused { .. }) => send(call).await,
        answer => answer,
    }
}

fn found(workspace: Resource<Attributes>, included: &Included) -> Option<Found> {
    let Resource {
        id,
        attributes,
        relationships,
    } = workspace;
    let project_id = relationships.id("project");
    let place = Place {
        workspace: Workspace::new(relationships.id("organization")?, &attributes.name).ok()?,
        id: id.parse().ok()?,
        project_id: project_id.map(str::to_owned),
        project_name: included
            .get::<Named>(project_id)
            .map(|it| it.attributes.name),
    };
    Some(Found {
        place,
        tags: attributes.tag_names.unwrap_or_default(),
        is_local: attributes.execution_mode.or_default() == "local",
        permissions: attributes.permissions.or_default(),
    })
}

pub(super) fn workspace_name(workspace: &Resource<Named>) -> Option<Workspace> {
    let organization = workspace.relationships.id("organization")?;
    Workspace::new(organization, &workspace.attributes.name).ok()
}

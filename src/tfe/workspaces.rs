//! Finding a workspace.

use serde::Deserialize;

use super::{
    client::Session,
    document::{Document, Resource},
    error::{Error, Result},
};
use crate::domain::names::{Place, Workspace, WorkspaceRef};

#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
}

impl Session<'_> {
    pub async fn workspace(&self, workspace: &WorkspaceRef) -> Result<Place> {
        let path = match workspace {
            WorkspaceRef::Id(id) => vec!["workspaces", id.as_str()],
            WorkspaceRef::Name(it) => vec![
                "organizations",
                it.organization().as_str(),
                "workspaces",
                it.name(),
            ],
        };
        let call = || self.get("read_workspace", &path);
        let Document::<Resource<Named>> { data, included, .. } =
            match self.json(call().query("include", "project")).await {
                // A server from before projects refuses the parameter.
                Err(Error::Refused { .. }) => self.json(call()).await?,
                answer => answer?,
            };
        let project_id = data.relationships.id("project");
        let place = || {
            Some(Place {
                workspace: workspace_name(&data)?,
                id: data.id.parse().ok()?,
                project_id: project_id.map(str::to_owned),
                project_name: included
                    .get::<Named>(project_id)
                    .map(|it| it.attributes.name),
            })
        };
        place().ok_or_else(|| {
            Error::Unavailable("the answer does not describe a workspace".to_owned())
        })
    }
}

pub(super) fn workspace_name(workspace: &Resource<Named>) -> Option<Workspace> {
    let organization = workspace.relationships.id("organization")?;
    Workspace::new(organization, &workspace.attributes.name).ok()
}

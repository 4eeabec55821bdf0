//! Finding workspaces.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    client::{Call, Session},
    document::{Document, Included, Resource},
    error::{Error, Result, optional},
    lenient::{Lenient, Name},
    paging::List,
};
use crate::domain::{
    names::{Organization, Workspace, WorkspaceIdentity, WorkspaceRef},
    operation::{Kind, Spec},
    run_task::skips_tasks,
    selector::{Description, Place, Tags},
    text::cut,
};

/// From the most that a server may know to the least.
const WITH_TAGS: &[&str] = &["project,effective_tag_bindings", "project"];
const WITHOUT_TAGS: &[&str] = &["project"];
/// Of one workspace.
const MAX_TAGS: usize = 200;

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
    #[serde(default)]
    locked: Lenient<bool>,
    #[serde(default)]
    auto_apply: Lenient<bool>,
    #[serde(default)]
    auto_apply_run_trigger: Lenient<bool>,
    #[serde(default)]
    working_directory: Lenient<String>,
    #[serde(default)]
    terraform_version: Lenient<String>,
    #[serde(default)]
    vcs_repo: Lenient<Repository>,
}

#[derive(Deserialize)]
struct Repository {
    #[serde(default)]
    identifier: Name,
}

#[derive(Deserialize)]
struct TagBinding {
    key: String,
    #[serde(default)]
    value: Lenient<String>,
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
    pub place: WorkspaceIdentity,
    /// `None` unless they were asked for.
    tags: Option<Tags>,
    pub working_directory: Option<String>,
    /// That it takes its configuration from.
    pub repository: Option<String>,
    pub is_locked: bool,
    /// TFE applies some or all of its runs without a confirmation.
    pub auto_applies: bool,
    /// Terraform runs on people's machines, so TFE has no runs to tell of.
    pub is_local: bool,
    /// Its Terraform is too old for run tasks.
    pub skips_tasks: bool,
    permissions: Permissions,
}

#[derive(Debug, Clone)]
pub struct Project {
    pub id: String,
    pub name: String,
}

impl Found {
    /// `None` unless its tags were asked for.
    pub fn description(&self) -> Option<Description> {
        Some(Description {
            identity: self.place.clone(),
            tags: self.tags.clone()?,
            is_locked: self.is_locked,
            is_local: self.is_local,
        })
    }

    pub fn to_place(&self) -> Place {
        self.description()
            .map_or_else(|| self.place.clone().into(), Into::into)
    }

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
        self.workspace_with(workspace, false).await
    }

    pub async fn workspace_with(&self, workspace: &WorkspaceRef, with_tags: bool) -> Result<Found> {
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
        let Document { data, included, .. } =
            including(call, with_tags, |call| self.json(call)).await?;
        found(data, &included, with_tags).ok_or_else(|| {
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
    pub async fn workspaces(
        &self,
        organization: &Organization,
        with_tags: bool,
    ) -> Result<Vec<Found>> {
        let call = self.get(
            "list_workspaces",
            &["organizations", organization.as_str(), "workspaces"],
        );
        let (all, included) = including(call, with_tags, |call| self.all_pages(call)).await?;
        let found = |it| found(it, &included, with_tags).ok_or_else(Error::unreadable_entry);
        all.into_iter().map(found).collect()
    }

    /// Fails with [`Error::NotFound`] unless the token sees it.
    pub async fn has_organization(&self, organization: &Organization) -> Result<()> {
        let call = self.get(
            "list_workspaces",
            &["organizations", organization.as_str(), "workspaces"],
        );
        self.send(&call.query("page[size]", "1"), |_| Ok(())).await
    }

    /// False on a server that has none, and for a token that may not see them.
    pub async fn has_stacks(&self, organization: &Organization) -> Result<bool> {
        let call = self.get(
            "list_stacks",
            &["organizations", organization.as_str(), "stacks"],
        );
        let page: Option<List<IgnoredAny>> = optional(self.json(call.page(1)).await)?;
        Ok(page.is_some_and(|it| !it.data.is_empty()))
    }
}

/// An older server refuses to include what it does not have.
async fn including<T, F: Future<Output = Result<T>>>(
    call: Call,
    with_tags: bool,
    send: impl Fn(Call) -> F,
) -> Result<T> {
    for names in if with_tags { WITH_TAGS } else { WITHOUT_TAGS } {
        match send(call.clone().query("include", names)).await {
            Err(error) if error.has_status(400) || error.has_status(422) => {}
            answer => return answer,
        }
    }
    send(call).await
}

fn found(workspace: Resource<Attributes>, included: &Included, with_tags: bool) -> Option<Found> {
    let Resource {
        id,
        attributes,
        relationships,
    } = workspace;
    let project_id = relationships.id("project");
    let place = WorkspaceIdentity {
        workspace: Workspace::new(relationships.id("organization")?, &attributes.name).ok()?,
        id: id.parse().ok()?,
        project_id: project_id.map(str::to_owned),
        project_name: included
            .get::<Named>(project_id)
            .map(|it| it.attributes.name),
    };
    let pair = |id| {
        included
            .get::<TagBinding>(Some(id))
            .map(|it| (it.attributes.key, it.attributes.value.or_default()))
    };
    let plain = attributes
        .tag_names
        .into_iter()
        .flatten()
        .map(|key| (key, String::new()));
    let tags = relationships
        .ids("effective-tag-bindings")
        .filter_map(pair)
        .chain(plain);
    let tags = tags
        .take(MAX_TAGS)
        .map(|(key, value)| (cut(&key, 255), cut(&value, 256)));
    let repository = attributes.vcs_repo.0.map(|it| {
        it.identifier
            .0
            .unwrap_or_else(|| "its repository".to_owned())
    });
    Some(Found {
        place,
        tags: with_tags.then(|| Tags(tags.collect())),
        working_directory: attributes.working_directory.0,
        repository,
        is_locked: attributes.locked.or_default(),
        auto_applies: attributes.auto_apply.or_default()
            || attributes.auto_apply_run_trigger.or_default(),
        is_local: attributes.execution_mode.or_default() == "local",
        skips_tasks: skips_tasks(&attributes.terraform_version.or_default()),
        permissions: attributes.permissions.or_default(),
    })
}

pub(super) fn workspace_name(workspace: &Resource<Named>) -> Option<Workspace> {
    let organization = workspace.relationships.id("organization")?;
    Workspace::new(organization, &workspace.attributes.name).ok()
}

//! Listing variables, variable sets and policy sets.

use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Document, Resource};
use crate::sim::model::{DEFAULT_PROJECT, Set, SetKind, named_id, project_id};
use crate::sim::{Error, Scope, Variable, World};

#[derive(Clone, Copy)]
struct Named<'w> {
    organization: &'w str,
    kind: SetKind,
    name: &'w str,
    set: &'w Set,
}

impl Named<'_> {
    fn id(self) -> String {
        let prefix = match self.kind {
            SetKind::Variables => "varset",
            SetKind::Policies => "polset",
        };
        named_id(prefix, &format!("{}/{}", self.organization, self.name))
    }

    /// Without its relationships.
    fn summary(self) -> Resource {
        #[derive(Serialize)]
        #[serde(rename_all = "kebab-case")]
        struct Attributes<'a> {
            name: &'a str,
            global: bool,
            workspace_count: usize,
        }
        let attributes = Attributes {
            name: self.name,
            global: self.set.scope == Scope::Global,
            workspace_count: self.set.workspaces.len(),
        };
        let kind = match self.kind {
            SetKind::Variables => "varsets",
            SetKind::Policies => "policy-sets",
        };
        Resource::new(kind, self.id(), attributes)
    }

    fn resource(self) -> Resource {
        let Self {
            organization, set, ..
        } = self;
        let mut resource = self.summary();
        if self.kind == SetKind::Variables {
            let variables = set.variables.iter().map(|v| variable_id(&self.id(), v));
            resource = resource.many("vars", "vars", variables);
        }
        let project =
            (set.scope == Scope::Project).then(|| project_id(organization, DEFAULT_PROJECT));
        resource
            .one("organization", "organizations", organization)
            .many("workspaces", "workspaces", &set.workspaces)
            .many("projects", "projects", project)
    }
}

/// The sets of one kind that the caller sees.
fn visible<'w>(world: &'w World, call: Call<'w>, kind: SetKind) -> impl Iterator<Item = Named<'w>> {
    let organizations = world
        .organizations
        .iter()
        .filter(move |(name, _)| call.token.sees(name));
    let sets = organizations.flat_map(|(organization, found)| {
        found.sets.iter().map(|((kind, name), set)| Named {
            organization,
            kind: *kind,
            name,
            set,
        })
    });
    sets.filter(move |named| named.kind == kind)
}

pub fn read(world: &World, call: Call, kind: SetKind, id: &str) -> Answer {
    let found = visible(world, call, kind).find(|named| named.id() == id);
    Document::new(found.ok_or(Error::NotFound)?.resource()).ok()
}

pub fn of_organization(world: &World, call: Call, kind: SetKind, name: &str) -> Answer {
    call.organization(world, name)?;
    let search = call
        .parameter("search[name]")
        .or(call.parameter("q"))
        .unwrap_or_default();
    let sets =
        visible(world, call, kind).filter(|s| s.organization == name && s.name.contains(search));
    call.list(world, sets, Named::resource)
}

/// The variable sets of the workspace's organization that cover it, or those that do not.
fn variable_sets<'w>(
    world: &'w World,
    call: Call<'w>,
    id: &str,
    covering: bool,
) -> Result<Vec<Named<'w>>, Error> {
    let workspace = call.workspace(world, id)?;
    let sets = visible(world, call, SetKind::Variables)
        .filter(|s| s.organization == workspace.organization);
    Ok(sets
        .filter(|named| named.set.covers(workspace.id) == covering)
        .collect())
}

pub fn of_workspace(world: &World, call: Call, id: &str) -> Answer {
    call.list(
        world,
        variable_sets(world, call, id, true)?,
        Named::resource,
    )
}

/// Despite its name, TFE's `applicable-varsets` lists the sets that do not apply yet.
pub fn applicable(world: &World, call: Call, id: &str) -> Answer {
    call.list(
        world,
        variable_sets(world, call, id, false)?,
        Named::summary,
    )
}

pub fn variables(world: &World, call: Call, id: &str) -> Answer {
    Document::new(own_variables(world, call, id)?).ok()
}

pub fn all_variables(world: &World, call: Call, id: &str) -> Answer {
    let mut all = own_variables(world, call, id)?;
    for named in variable_sets(world, call, id, true)? {
        let set = named.id();
        all.extend(
            named
                .set
                .variables
                .iter()
                .map(|v| variable(&set, v).one("varset", "varsets", &set)),
        );
    }
    Document::new(all).ok()
}

fn own_variables(world: &World, call: Call, id: &str) -> Result<Vec<Resource>, Error> {
    let own = call.workspace(world, id)?.variables.iter();
    Ok(own
        .map(|v| variable(id, v).one("configurable", "workspaces", id))
        .collect())
}

fn variable_id(owner: &str, variable: &Variable) -> String {
    named_id("var", &format!("{owner}/{}", variable.key))
}

fn variable(owner: &str, variable: &Variable) -> Resource {
    #[derive(Serialize)]
    struct Attributes<'a> {
        key: &'a str,
        value: Option<&'a str>,
        sensitive: bool,
        category: &'a str,
        hcl: bool,
    }
    let attributes = Attributes {
        key: &variable.key,
        value: (!variable.sensitive).then_some(&variable.value),
        sensitive: variable.sensitive,
        category: "terraform",
        hcl: false,
    };
    Resource::new("vars", variable_id(owner, variable), attributes)
}

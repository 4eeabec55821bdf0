//! Listing variables, variable sets and policy sets.

use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Document, Resource};
use crate::sim::model::{Set, SetKind, named_id};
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

    fn resource(self) -> Resource {
        #[derive(Serialize)]
        #[serde(rename_all = "kebab-case")]
        struct Attributes<'a> {
            name: &'a str,
            global: bool,
            workspace_count: usize,
        }
        let Self {
            organization,
            name,
            set,
            ..
        } = self;
        let attributes = Attributes {
            name,
            global: set.scope == Scope::Global,
            workspace_count: set.workspaces.len(),
        };
        let id = self.id();
        let variables = set.variables.iter().map(|v| variable_id(&id, v));
        let resource = match self.kind {
            SetKind::Variables => {
                Resource::new("varsets", &id, attributes).many("vars", "vars", variables)
            }
            SetKind::Policies => Resource::new("policy-sets", &id, attributes),
        };
        let project = (set.scope == Scope::Project).then(|| named_id("prj", organization));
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
        Named::resource,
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

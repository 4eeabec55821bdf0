//! Key-value tags: a workspace's own, and those that it inherits from its project.

use std::collections::BTreeMap;

use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Document, Resource};
use crate::sim::World;
use crate::sim::model::{Workspace, named_id};

pub const KIND: &str = "effective-tag-bindings";

pub fn of<'a>(world: &'a World, workspace: &'a Workspace) -> impl Iterator<Item = Resource> {
    #[derive(Serialize)]
    struct Attributes<'a> {
        key: &'a str,
        value: &'a str,
    }
    let organization = world.organization(&workspace.organization).ok();
    let inherited = organization.and_then(|it| it.project_tags.get(&workspace.project));
    // The workspace's own value comes last, and so wins.
    let effective = BTreeMap::from_iter(
        inherited
            .into_iter()
            .flatten()
            .chain(&workspace.tag_bindings),
    );
    effective.into_iter().map(|(key, value)| {
        Resource::new(
            KIND,
            named_id("tb", &format!("{key}={value}")),
            Attributes { key, value },
        )
    })
}

pub fn list(world: &World, call: Call, workspace: &str) -> Answer {
    call.require(!world.options.dialect.no_tag_bindings)?;
    Document::new(Vec::from_iter(of(world, call.workspace(world, workspace)?))).ok()
}

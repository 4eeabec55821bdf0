//! A finished plan as JSON, from which the Terraform CLI draws its diff.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Serialize;

use super::call::Call;
use super::document::Answer;
use super::parts::{Part, View};
use super::terraform::{self, Action, RESOURCE_TYPE};
use crate::sim::{Status, World};

const PROVIDER: &str = "terraform.io/builtin/terraform";

type One<T> = BTreeMap<&'static str, T>;

#[derive(Serialize)]
struct Plan {
    plan_format_version: &'static str,
    resource_changes: Vec<ResourceChange>,
    provider_format_version: &'static str,
    provider_schemas: One<Provider>,
}

#[derive(Serialize)]
struct ResourceChange {
    address: String,
    mode: &'static str,
    #[serde(rename = "type")]
    kind: &'static str,
    name: String,
    index: u32,
    provider_name: &'static str,
    change: Change,
}

#[derive(Serialize)]
struct Change {
    actions: [&'static str; 1],
    before: Option<One<&'static str>>,
    after: Option<One<&'static str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    importing: Option<One<&'static str>>,
}

#[derive(Serialize)]
struct Provider {
    resource_schemas: One<Schema>,
}

#[derive(Serialize)]
struct Schema {
    version: u32,
    block: Block,
}

#[derive(Serialize)]
struct Block {
    attributes: One<Attribute>,
}

#[derive(Serialize)]
struct Attribute {
    #[serde(rename = "type")]
    kind: &'static str,
    optional: bool,
}

pub fn redacted(world: &World, call: Call, plan: &str) -> Answer {
    let (View { run, .. }, _) = View::of_part(world, call, Part::Plans, plan)?;
    if !run.reached(Status::Planned) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let attributes = [(
        "input",
        Attribute {
            kind: "string",
            optional: true,
        },
    )]
    .into();
    let schema = Schema {
        version: 0,
        block: Block { attributes },
    };
    let provider = Provider {
        resource_schemas: [(RESOURCE_TYPE, schema)].into(),
    };
    Ok(Json(Plan {
        plan_format_version: "1.2",
        resource_changes: terraform::changes(run.spec.changes)
            .map(resource_change)
            .collect(),
        provider_format_version: "1.0",
        provider_schemas: [(PROVIDER, provider)].into(),
    })
    .into_response())
}

fn resource_change(terraform::Change { resource, action }: terraform::Change) -> ResourceChange {
    let (name, before, after) = match action {
        Action::Import => ("no-op", Some("old"), Some("old")),
        Action::Create => ("create", None, Some("new")),
        Action::Update => ("update", Some("old"), Some("new")),
        Action::Delete => ("delete", Some("old"), None),
    };
    let object = |input| [("input", input)].into();
    ResourceChange {
        address: resource.addr,
        mode: "managed",
        kind: RESOURCE_TYPE,
        name: resource.resource_name,
        index: resource.resource_key,
        provider_name: PROVIDER,
        change: Change {
            actions: [name],
            before: before.map(object),
            after: after.map(object),
            importing: (action == Action::Import).then(|| [("id", "existing")].into()),
        },
    }
}

//! Who the server is, who the caller is, and which organizations the caller sees.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Document, Resource};
use crate::sim::model::named_id;
use crate::sim::{TokenKind, World};

pub fn ping() -> Response {
    let headers = [
        ("tfp-api-version", "2.6"),
        ("tfp-appname", "Terraform Enterprise"),
        ("x-tfe-version", "v202507-1"),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

pub fn discovery(world: &World) -> Response {
    let path = world.options.dialect.api_path();
    let services = ["tfe.v2", "tfe.v2.1", "tfe.v2.2"].map(|service| (service, path));
    Json(BTreeMap::from(services)).into_response()
}

pub fn details(call: Call) -> Answer {
    let name = &call.token.user;
    let (kind, id) = match call.token.kind {
        TokenKind::User => ("users", user_id(name)),
        TokenKind::Team => ("teams", named_id("team", name)),
        TokenKind::Organization => (
            "organizations",
            call.token.organization.clone().unwrap_or_default(),
        ),
    };
    Document::new(user(name).one("authenticated-resource", kind, id)).ok()
}

pub fn organizations(world: &World, call: Call) -> Answer {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes<'a> {
        name: &'a str,
        external_id: String,
    }
    let names = world
        .organizations
        .keys()
        .filter(|name| call.token.sees(name));
    call.list(world, names, |name| {
        let external_id = named_id("org", name);
        Resource::new("organizations", name, Attributes { name, external_id })
    })
}

pub fn entitlements(world: &World, call: Call, organization: &str) -> Answer {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        operations: bool,
        state_storage: bool,
        run_tasks: bool,
        global_run_tasks: bool,
    }
    let attributes = Attributes {
        run_tasks: true,
        global_run_tasks: !call.organization(world, organization)?.lacks_global_tasks,
        operations: true,
        state_storage: true,
    };
    Document::new(Resource::new(
        "entitlement-sets",
        named_id("org", organization),
        attributes,
    ))
    .ok()
}

/// Their deployment runs are not modelled.
pub fn stacks(world: &World, call: Call, organization: &str) -> Answer {
    #[derive(Serialize)]
    struct Attributes<'a> {
        name: &'a str,
    }
    call.list(
        world,
        &call.organization(world, organization)?.stacks,
        |name| Resource::new("stacks", named_id("st", name), Attributes { name }),
    )
}

pub fn user_id(username: &str) -> String {
    named_id("user", username)
}

pub fn user(username: &str) -> Resource {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes<'a> {
        username: &'a str,
        email: String,
        is_service_account: bool,
    }
    let attributes = Attributes {
        username,
        email: format!("{username}@example.com"),
        is_service_account: false,
    };
    Resource::new("users", user_id(username), attributes)
}

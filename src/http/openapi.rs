//! The parts of the API description that hold for every route.

use utoipa::openapi::{
    self, Components, Content, Ref, RefOr, Response, Schema,
    path::Operation,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};

use crate::api;

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(
    api::Problem,
    api::WorkspaceNotice,
    api::CommitUpdate,
    api::After,
    api::Goal,
    api::Until,
    api::LogKind,
    api::CommitSha,
    api::Span,
    api::Grouping,
    api::AuditAction
)))]
struct Preamble;

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
pub struct IdempotencyHeader {
    /// A repeat within 24 hours gets the first outcome
    #[param(
        rename = "Idempotency-Key",
        nullable = false,
        pattern = "^[!#-~]([ -~]{0,253}[!#-~])?$"
    )]
    _key: Option<String>,
}

pub fn preamble() -> openapi::OpenApi {
    <Preamble as utoipa::OpenApi>::openapi()
}

pub fn finish(mut description: openapi::OpenApi) -> openapi::OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = description.components.get_or_insert_default();
    components.add_security_scheme("token", bearer);
    for name in ["Details", "Report"] {
        write_out_findings(components, name);
    }
    components.schemas.remove("Findings");
    for (path, item) in &mut description.paths.paths {
        for operation in [&mut item.get, &mut item.post].into_iter().flatten() {
            if path.starts_with("/v1") {
                needs_token(operation, path.contains('{'));
            }
            may_need_the_index(operation);
            fails_with_problems(operation);
        }
    }
    description
}

/// Clients that are generated from an `allOf` get other types than those from one plain object.
fn write_out_findings(components: &mut Components, name: &str) -> Option<()> {
    let schemas = &mut components.schemas;
    let (RefOr::T(Schema::Object(findings)), RefOr::T(Schema::AllOf(whole))) =
        (schemas.get("Findings")?, schemas.get(name)?)
    else {
        return None;
    };
    let mut merged = findings.clone();
    merged.description = whole.description.clone().or(merged.description);
    for part in &whole.items {
        if let RefOr::T(Schema::Object(own)) = part {
            merged.properties.extend(own.properties.clone());
            merged.required.extend(own.required.clone());
        }
    }
    schemas.insert(name.to_owned(), merged.into()).map(drop)
}

fn needs_token(operation: &mut Operation, names_a_resource: bool) {
    operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    let failures = [
        ("400", "The request is malformed"),
        ("401", "The token is missing or unknown"),
        ("403", "The token may not do this"),
        ("503", "The service cannot answer now"),
    ];
    let not_found = (
        "404",
        "It does not exist, or lies outside the token's workspaces",
    );
    for (status, meaning) in failures
        .into_iter()
        .chain(names_a_resource.then_some(not_found))
    {
        let responses = &mut operation.responses.responses;
        responses
            .entry(status.to_owned())
            .or_insert_with(|| Response::new(meaning).into());
    }
}

fn may_need_the_index(operation: &mut Operation) {
    if operation
        .parameters
        .iter()
        .flatten()
        .any(|it| matches!(it, RefOr::T(it) if it.name == "tag"))
    {
        for (status, cause) in [
            ("409", "runbell has no TFE token"),
            ("502", "TFE has not listed the workspaces"),
        ] {
            let meaning = Response::new(format!("It goes by projects or tags, and {cause}"));
            operation
                .responses
                .responses
                .entry(status.to_owned())
                .or_insert(meaning.into());
        }
    }
}

fn fails_with_problems(operation: &mut Operation) {
    for (status, response) in &mut operation.responses.responses {
        if let RefOr::T(response) = response
            && !status.starts_with('2')
        {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            response
                .content
                .insert("application/problem+json".to_owned(), problem.into());
        }
    }
}

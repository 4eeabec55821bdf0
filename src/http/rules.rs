//! Rules. Reading needs the `read` scope and testing `admin`, with no workspace limit.

use axum::{Json, extract::State};

use super::{
    App,
    extract::JsonBody,
    problem::{Kind, Result},
};
use crate::{
    api, config,
    domain::access::{
        Permit,
        rights::{Administer, ReadAll},
    },
};

/// List the rules
#[utoipa::path(
    get, path = "/v1/rules", tag = "rules",
    responses((status = 200, description = "Each rule, with what it last did and when it fires next", body = api::Rules)),
)]
pub async fn list_rules(
    State(app): State<App>,
    permit: Permit<ReadAll>,
) -> Result<Json<api::Rules>> {
    Ok(Json(app.services.rules.list(&permit).await?))
}

/// Try a rule on stored history
///
/// Nothing is done to any run. Reports that the rule needs are read from TFE, once.
#[utoipa::path(
    post, path = "/v1/rules/test", tag = "rules",
    request_body = api::RuleTestRequest,
    responses(
        (status = 200, description = "What the rule would have done", body = api::RuleTest),
        (status = 409, description = "Another rule is being tested"),
    ),
)]
pub async fn test_rule(
    State(app): State<App>,
    permit: Permit<Administer>,
    JsonBody(request): JsonBody<api::RuleTestRequest>,
) -> Result<Json<api::RuleTest>> {
    let rule =
        config::rule_on_trial(request.rule).map_err(|error| Kind::InvalidRequest.because(error))?;
    Ok(Json(
        app.services
            .rules
            .test(&permit, &rule, request.since.map(|it| it.0))
            .await?,
    ))
}

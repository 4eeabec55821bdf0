//! The caller's own token, and ending sign-ins.

use axum::{Json, extract::State, http::HeaderMap};

use super::{
    App,
    extract::{JsonBody, bearer},
    problem::Result,
};
use crate::{
    api,
    domain::access::{
        Permit, Principal, authorize,
        rights::{Administer, Read},
    },
};

/// Read what this token may do
#[utoipa::path(
    get, path = "/v1/token", tag = "tokens",
    responses((status = 200, description = "Its name and rights", body = api::Token)),
)]
pub async fn read_token(permit: Permit<Read>) -> Json<api::Token> {
    Json((&*permit).into())
}

/// End this sign-in, or all of a person's
#[utoipa::path(
    post, path = "/v1/logout", tag = "tokens",
    request_body = Option<api::Logout>,
    responses((status = 200, description = "They have ended", body = api::LoggedOut)),
)]
pub async fn log_out(
    State(app): State<App>,
    principal: Principal,
    headers: HeaderMap,
    JsonBody(logout): JsonBody<api::Logout>,
) -> Result<Json<api::LoggedOut>> {
    let sign_ins = &app.services.sign_ins;
    let ended = match logout.person {
        Some(person) => {
            sign_ins
                .end_all(&authorize(&principal, Administer)?, &person)
                .await? as u32
        }
        None => sign_ins
            .end_terminal(&principal, bearer(&headers)?)
            .await
            .map(|()| 1)?,
    };
    Ok(Json(api::LoggedOut { ended }))
}

//! Acting on a run.

use axum::{Json, extract::State, http::StatusCode};

use super::{
    App,
    extract::{Id, JsonBody},
    openapi::IdempotencyHeader,
    problem::Result,
};
use crate::{
    api::{self, RunId},
    domain::{
        access::{
            Permit, Principal, authorize,
            rights::{Ask, Withdraw},
        },
        action::Action,
    },
    runtime::IdempotencyKey,
};

macro_rules! action_routes {
    ($($(#[$doc:meta])* $name:ident, $path:literal, $action:ident;)*) => {$(
        $(#[$doc])*
        #[utoipa::path(
            post, path = $path, tag = "actions",
            params(
                ("id" = RunId, Path),
                IdempotencyHeader,
            ),
            request_body = Option<api::Remark>,
            responses(
                (status = 202, description = "TFE has accepted it, and it takes effect later; or, if `approvals.have` is below `need`, the approval is recorded", body = api::Decision),
                (status = 409, description = "The run does not allow it, somebody else was first, or a freeze holds"),
                (status = 422, description = "The idempotency key belongs to another request"),
                (status = 502, description = "TFE could not be asked, or gave no clear answer"),
            ),
        )]
        pub async fn $name(
            State(app): State<App>,
            principal: Principal,
            Id(id): Id<RunId>,
            key: IdempotencyKey,
            JsonBody(remark): JsonBody<api::Remark>,
        ) -> Result<(StatusCode, Json<api::Decision>)> {
            let permit = authorize(&principal, Ask::from(Action::$action))?;
            let decision = app.services.actions.act(&permit, &id, remark, None, &key).await?;
            Ok((StatusCode::ACCEPTED, Json(decision.into())))
        }
    )*};
}

action_routes! {
    /// Confirm a run
    ///
    /// Needs the `approve` scope, and `destroy` as well for a destroy run. Under a policy this gives
    /// an approval, and TFE is asked once every policy is met.
    confirm_run, "/v1/runs/{id}/confirm", Confirm;
    /// Discard a run
    discard_run, "/v1/runs/{id}/discard", Discard;
    /// Cancel a run
    cancel_run, "/v1/runs/{id}/cancel", Cancel;
    /// Force-cancel a run that a cancel did not stop
    force_cancel_run, "/v1/runs/{id}/force-cancel", ForceCancel;
    /// Override the checks that hold a run
    ///
    /// Needs the `override` scope, and a comment.
    override_run, "/v1/runs/{id}/override", Override;
}

/// Withdraw an approval
#[utoipa::path(
    post, path = "/v1/runs/{id}/withdraw", tag = "actions",
    params(("id" = RunId, Path), IdempotencyHeader),
    request_body = Option<api::Withdrawal>,
    responses(
        (status = 200, description = "The run, without that approval", body = api::Run),
        (status = 409, description = "There is no such approval, or the run no longer waits"),
        (status = 422, description = "The idempotency key belongs to another request"),
    ),
)]
pub async fn withdraw_approval(
    State(app): State<App>,
    permit: Permit<Withdraw>,
    Id(id): Id<RunId>,
    key: IdempotencyKey,
    JsonBody(withdrawal): JsonBody<api::Withdrawal>,
) -> Result<Json<api::Run>> {
    Ok(Json(
        app.services
            .policies
            .withdraw(&permit, &id, withdrawal, &key)
            .await?,
    ))
}

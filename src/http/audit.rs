//! The audit log, and its entries for the requests that no service took up.

use axum::{Json, extract::State, http::Method};

use super::{
    App,
    extract::Query,
    problem::{Failure, Kind, Result},
};
use crate::{
    api,
    domain::{
        access::{Actor, Permit, rights::ReadAudit},
        audit::{Action, Entry},
        names::is_id,
        text::cut,
    },
};

const MAX_PATH_LENGTH: usize = 120;

/// Read the audit log
///
/// Needs the `audit` scope.
#[utoipa::path(
    get, path = "/v1/audit", tag = "audit",
    params(api::AuditQuery),
    responses((status = 200, description = "A page of entries", body = api::AuditPage)),
)]
pub async fn list_audit(
    State(app): State<App>,
    permit: Permit<ReadAudit>,
    Query(query): Query<api::AuditQuery>,
) -> Result<Json<api::AuditPage>> {
    Ok(Json(app.services.audit.list(&permit, query).await?))
}

/// `None` for a mistake or an outage, and for what has been recorded already.
pub fn refusal(
    method: &Method,
    path: &str,
    caller: Option<Actor>,
    failure: &Failure,
) -> Option<Entry> {
    let is_refusal = match failure.kind {
        Kind::BadToken | Kind::Forbidden | Kind::ReadOnly => true,
        // What is outside the caller's workspaces is not found. Any other detail may quote a variable.
        Kind::NotFound | Kind::Conflict => method == Method::POST && caller.is_some(),
        _ => false,
    };
    // Nothing may delay a webhook, and sign-ins record their own.
    if !is_refusal
        || failure.is_audited
        || path.starts_with("/hooks/")
        || matches!(path, "/login" | "/login/callback")
    {
        return None;
    }
    let mut segments = path.trim_start_matches("/v1").split('/').skip(1);
    let (collection, id, verb) = (segments.next()?, segments.next(), segments.next());
    let action = match (collection, id, verb) {
        _ if method != Method::POST => Action::Request,
        ("operations" | "rollouts", None, _) => Action::Start,
        ("freezes", None, _) => Action::Freeze,
        ("freezes", ..) => Action::LiftFreeze,
        ("sinks", ..) => Action::SteerSink,
        ("configurations", ..) => Action::Upload,
        ("backfills", ..) => Action::Backfill,
        ("logout", ..) => Action::SignOut,
        (.., Some("confirm")) => Action::Confirm,
        (.., Some("withdraw")) => Action::Withdraw,
        (.., Some("discard")) => Action::Discard,
        (.., Some("cancel")) => Action::Cancel,
        (.., Some("force-cancel")) => Action::ForceCancel,
        (.., Some("override")) => Action::Override,
        ("rollouts", _, Some("pause")) => Action::Pause,
        (.., Some("release")) => Action::Release,
        (.., Some("resume")) => Action::Resume,
        _ => Action::Request,
    };
    let mut entry = Entry::new(action).refused(format_args!(
        "{method} {}: {}",
        cut(path, MAX_PATH_LENGTH),
        failure.detail
    ));
    if let Some(id) = id.filter(|it| is_id(it)) {
        entry = entry.on(id);
    }
    Some(match caller {
        Some(caller) => entry.by(caller),
        None => entry,
    })
}

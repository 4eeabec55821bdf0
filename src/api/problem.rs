//! Errors, as RFC 9457 describes them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const NO_SUCH_ROUTE: &str =
    "no such route; webhooks go to /hooks/tfe, and /openapi.json lists the rest";

/// An error, sent as `application/problem+json`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// Names the kind of problem, for programs.
    #[serde(rename = "type")]
    #[schema(examples("urn:runbell:problem:not-found"))]
    pub kind: String,
    pub title: String,
    pub status: u16,
    /// The cause, and the fix where there is one.
    pub detail: String,
}

//! The caller's own token.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Scope, WorkspacePattern};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub scopes: Vec<Scope>,
    /// Null means all.
    pub workspaces: Option<Vec<WorkspacePattern>>,
}

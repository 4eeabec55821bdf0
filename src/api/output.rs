//! A workspace's outputs, as TFE has them now.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{RunId, Type, WorkspaceRef, WorkspaceSummary};
use crate::domain::output;

#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OutputsQuery {
    pub workspace: WorkspaceRef,
    /// Give the values of sensitive outputs too. Needs the `secrets` scope.
    #[serde(default)]
    pub sensitive: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WorkspaceOutputs {
    pub workspace: WorkspaceSummary,
    /// The run that wrote the state.
    pub written_by: Option<RunId>,
    /// Empty if there is no state, or runbell's TFE token may not read it. Null with `processing` or a `warning`.
    pub outputs: Option<Vec<Output>>,
    /// TFE has yet to take the outputs from a new state.
    pub processing: bool,
    /// Why they cannot be given.
    pub warning: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Output {
    pub name: String,
    pub sensitive: bool,
    /// As Terraform writes it, such as `["list", "string"]`. Null if TFE does not say.
    #[serde(rename = "type")]
    #[schema(value_type = Value)]
    pub of_type: Option<Type>,
    /// Null for a sensitive one, unless those were asked for.
    #[schema(value_type = Value)]
    pub value: Option<Box<RawValue>>,
}

impl From<output::Output> for Output {
    fn from(it: output::Output) -> Self {
        Self {
            name: it.name,
            sensitive: it.is_sensitive,
            of_type: it.of_type,
            value: it.value,
        }
    }
}

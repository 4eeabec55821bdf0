//! `moved` blocks from other providers' resources.

use serde::Deserialize;

use super::{
    diagnostic::{Diagnostic, Result},
    lifecycle::Resource,
    object::Object,
    run,
};

#[derive(Deserialize)]
#[serde(untagged)]
enum Source {
    ById {
        workspace_id: String,
    },
    ByName {
        organization: String,
        workspace: String,
    },
}

/// It takes the workspace alone, so that nothing is destroyed unless the new block says so.
pub fn take_over(
    target: Resource,
    source_type: &str,
    json: &[u8],
    state: &mut Object,
) -> Result<()> {
    let fault = |detail| Diagnostic::error(format_args!("Cannot move from {source_type}"), detail);
    if target != Resource::Run || !["tfe_workspace_run", "multispace_run"].contains(&source_type) {
        return Err(fault(
            "Only tfe_workspace_run and multispace_run can be moved, and only to runbell_run.",
        ));
    }
    let workspace = match serde_json::from_slice(json) {
        Ok(Source::ById { workspace_id }) => workspace_id,
        Ok(Source::ByName {
            organization,
            workspace,
        }) => format!("{organization}/{workspace}"),
        Err(_) => return Err(fault("Its state names no workspace.")),
    };
    run::import(state, &workspace)
}

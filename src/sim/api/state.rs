//! A workspace's current state version and its outputs, which TFE extracts some time after an apply.

use axum::Json;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::Value;

use super::call::Call;
use super::document::{self, Answer, Document, Resource, millis};
use super::terraform;
use crate::sim::{Error, Output, RunId, World, model::Workspace};

pub fn version(world: &World, call: Call, id: &str) -> Answer {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        serial: u32,
        status: &'static str,
        resources_processed: bool,
        created_at: String,
        hosted_state_download_url: String,
    }
    let workspace = call.workspace(world, id)?;
    let state = workspace.state.as_ref().ok_or(Error::NotFound)?;
    let attributes = Attributes {
        serial: state.serial,
        status: "finalized",
        resources_processed: workspace.state_is_processed(),
        created_at: millis(state.created_at),
        hosted_state_download_url: format!("{}/_archivist/states/{id}", world.url),
    };
    let resource = Resource::new("state-versions", state.run.part("sv", 0), attributes);
    Document::new(
        resource
            .one("run", "runs", state.run)
            .one("workspace", "workspaces", id),
    )
    .ok()
}

/// A state file that has no resources and no outputs.
pub fn download(world: &World, workspace: &str) -> Answer {
    #[derive(Serialize)]
    struct File<'a> {
        version: u8,
        terraform_version: &'a str,
        serial: u32,
        lineage: &'a str,
    }
    let state = world
        .workspace(workspace.parse()?)?
        .state
        .as_ref()
        .ok_or(Error::NotFound)?;
    Ok(Json(File {
        version: 4,
        terraform_version: terraform::VERSION,
        serial: state.serial,
        lineage: workspace,
    })
    .into_response())
}

pub fn outputs(world: &World, call: Call, id: &str) -> Answer {
    let workspace = call.workspace(world, id)?;
    let state = workspace.state.as_ref().ok_or(Error::NotFound)?;
    let processed = workspace.state_is_processed();
    if !processed && !world.options.dialect.empty_outputs_while_processing {
        let detail = "State version outputs are being processed";
        return Ok(document::error(503, "service unavailable", Some(detail)));
    }
    let outputs = state.outputs.iter().filter(|_| processed).enumerate();
    let outputs =
        outputs.map(|(number, it)| resource(workspace, state.run, number, it, !it.sensitive));
    Document::new(outputs.collect::<Vec<_>>()).ok()
}

/// Read alone, a sensitive output has its value.
pub fn output(world: &World, call: Call, id: &str) -> Answer {
    let (run, number) = world.owner("wsout", id)?;
    let workspace = call.workspace(world, &run.workspace_id.to_string())?;
    let state = workspace.state.as_ref().filter(|it| it.run == run.id);
    let output = (state.and_then(|it| it.outputs.get(number))).ok_or(Error::NotFound)?;
    Document::new(resource(workspace, run.id, number, output, true)).ok()
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct OutputAttributes<'a> {
    name: &'a str,
    sensitive: bool,
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    detailed_type: Option<&'a Value>,
    value: Option<&'a Value>,
}

fn resource(
    workspace: &Workspace,
    run: RunId,
    number: usize,
    output: &Output,
    shows_value: bool,
) -> Resource {
    let attributes = OutputAttributes {
        name: &output.name,
        sensitive: output.sensitive,
        kind: match output.value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        },
        detailed_type: workspace.output_types.get(&output.name),
        value: shows_value.then_some(&output.value),
    };
    let id = run.part("wsout", number);
    Resource::new("state-version-outputs", id, attributes)
}

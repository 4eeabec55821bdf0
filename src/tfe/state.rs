//! A workspace's current state, and its outputs.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    client::Session,
    document::{Document, Resource},
    error::{Result, optional},
    lenient::Lenient,
};
use crate::domain::{
    json,
    names::{RunId, WorkspaceId},
    operation::Outputs,
    text::cut,
};

/// Of all the outputs of one workspace.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub struct State {
    pub written_by: Option<RunId>,
    pub written_at: Option<Timestamp>,
    /// Until it is, the outputs are unavailable or, on older servers, wrongly empty.
    pub is_processed: bool,
}

/// Each gives `None` if there is no state, or the token may not read it.
impl Session<'_> {
    pub async fn state(&self, workspace: &WorkspaceId) -> Result<Option<State>> {
        #[derive(Deserialize, Default)]
        #[serde(default, rename_all = "kebab-case")]
        struct Attributes {
            resources_processed: Lenient<bool>,
            created_at: Lenient<Timestamp>,
        }
        let call = self.get(
            "read_state",
            &["workspaces", workspace.as_str(), "current-state-version"],
        );
        let state = optional(
            self.json::<Document<Resource<Attributes>>>(call.decisive())
                .await,
        )?;
        Ok(state.map(|Document { data, .. }| State {
            written_by: data.relationships.id("run").and_then(|id| id.parse().ok()),
            written_at: data.attributes.created_at.0,
            is_processed: data.attributes.resources_processed.0 != Some(false),
        }))
    }

    /// Only those that TFE says are not sensitive. The inner error says why they cannot be stored.
    pub async fn outputs(
        &self,
        workspace: &WorkspaceId,
    ) -> Result<Option<std::result::Result<Outputs, String>>> {
        let path = [
            "workspaces",
            workspace.as_str(),
            "current-state-version-outputs",
        ];
        let call = self.get("read_outputs", &path).decisive();
        let listed = optional(self.all_pages::<Output>(call).await)?;
        Ok(listed.map(|(outputs, _)| public_values(outputs.into_iter().map(|it| it.attributes))))
    }
}

#[derive(Deserialize)]
struct Output {
    name: String,
    sensitive: Option<bool>,
    value: Option<Box<RawValue>>,
}

fn public_values(outputs: impl Iterator<Item = Output>) -> std::result::Result<Outputs, String> {
    let (mut public, mut bytes, mut values) = (Outputs::new(), 0, 0);
    for Output { name, value, .. } in outputs.filter(|it| it.sensitive == Some(false)) {
        let text = value.as_deref().map_or("null", RawValue::get);
        let unstorable = |error| format!("`{}` cannot be stored: {error}", cut(&name, 100));
        bytes += name.len() + text.len();
        values += json::count_values(text.as_bytes()).map_err(unstorable)?;
        if bytes > MAX_OUTPUT_BYTES || values > json::MAX_VALUES {
            return Err(format!(
                "they are over {} MiB, or {} values",
                MAX_OUTPUT_BYTES >> 20,
                json::MAX_VALUES
            ));
        }
        let value = serde_json::from_str(text).map_err(unstorable)?;
        public.insert(name, value);
    }
    Ok(public)
}

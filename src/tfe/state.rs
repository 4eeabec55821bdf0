//! A workspace's current state, and its outputs.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    client::Session,
    document::{Document, Resource},
    error::{Result, optional},
    lenient::Lenient,
};
use crate::domain::{
    names::{RunId, WorkspaceId},
    operation::Outputs,
};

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

    /// Only those that TFE says are not sensitive.
    pub async fn outputs(&self, workspace: &WorkspaceId) -> Result<Option<Outputs>> {
        #[derive(Deserialize)]
        struct Output {
            name: String,
            sensitive: Option<bool>,
            #[serde(default)]
            value: serde_json::Value,
        }
        let call = self.get(
            "read_outputs",
            &[
                "workspaces",
                workspace.as_str(),
                "current-state-version-outputs",
            ],
        );
        let listed = optional(self.all_pages::<Output>(call.decisive()).await)?;
        Ok(listed.map(|(outputs, _)| {
            let outputs = outputs.into_iter().map(|output| output.attributes);
            let public = outputs.filter(|output| output.sensitive == Some(false));
            public.map(|output| (output.name, output.value)).collect()
        }))
    }
}

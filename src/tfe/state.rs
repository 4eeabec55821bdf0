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
    output::Output,
    text::cut,
};

/// Of all the outputs of one workspace, and again of their types.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const MAX_REVEALED: usize = 50;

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
    pub async fn outputs(&self, workspace: &WorkspaceId) -> Result<Option<Checked<Outputs>>> {
        let listed = self.list_outputs(workspace).await?;
        Ok(listed.map(|listed| {
            let outputs = listed.into_iter().map(|it| it.attributes);
            let public = checked(outputs.filter(|it| !it.is_sensitive()))?;
            let value = |it: &Output| serde_json::from_str(text_of(it.value.as_deref()));
            let entries = public.iter().map(|it| Ok((it.name.clone(), value(it)?)));
            (entries.collect::<serde_json::Result<_>>()).map_err(|error| error.to_string())
        }))
    }

    /// All of them. With `reveal`, each sensitive one costs a further call for its value.
    pub async fn typed_outputs(
        &self,
        workspace: &WorkspaceId,
        reveal: bool,
    ) -> Result<Option<Checked<Vec<Output>>>> {
        let Some(mut listed) = self.list_outputs(workspace).await? else {
            return Ok(None);
        };
        let sensitive = Vec::from_iter(listed.iter_mut().filter(|it| it.attributes.is_sensitive()));
        if reveal && sensitive.len() > MAX_REVEALED {
            return Ok(Some(Err(format!("more than {MAX_REVEALED} are sensitive"))));
        }
        for output in sensitive {
            output.attributes.value = None;
            if reveal {
                let call = self.get("read_outputs", &["state-version-outputs", &output.id]);
                let whole: Document<Resource<Attributes>> = self.json(call.decisive()).await?;
                output.attributes.value = whole.data.attributes.value;
            }
        }
        Ok(Some(checked(listed.into_iter().map(|it| it.attributes))))
    }

    async fn list_outputs(
        &self,
        workspace: &WorkspaceId,
    ) -> Result<Option<Vec<Resource<Attributes>>>> {
        let path = [
            "workspaces",
            workspace.as_str(),
            "current-state-version-outputs",
        ];
        let call = self.get("read_outputs", &path).decisive();
        Ok(optional(self.all_pages(call).await)?.map(|(outputs, _)| outputs))
    }
}

/// The error says why the outputs cannot be kept.
type Checked<T> = std::result::Result<T, String>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes {
    name: String,
    sensitive: Option<bool>,
    detailed_type: Option<Box<RawValue>>,
    value: Option<Box<RawValue>>,
}

impl Attributes {
    fn is_sensitive(&self) -> bool {
        self.sensitive != Some(false)
    }
}

fn text_of(value: Option<&RawValue>) -> &str {
    value.map_or("null", RawValue::get)
}

fn checked(outputs: impl Iterator<Item = Attributes>) -> Checked<Vec<Output>> {
    let (mut checked, mut bytes, mut values) = (Vec::new(), 0, 0);
    let mut bytes_of_types = 0;
    for it in outputs {
        let text = text_of(it.value.as_deref());
        let unstorable = |error| format!("`{}` cannot be stored: {error}", cut(&it.name, 100));
        bytes += it.name.len() + text.len();
        values += json::count_values(text.as_bytes()).map_err(unstorable)?;
        if bytes > MAX_OUTPUT_BYTES || values > json::MAX_VALUES {
            return Err(format!(
                "they are over {} MiB, or {} values",
                MAX_OUTPUT_BYTES >> 20,
                json::MAX_VALUES
            ));
        }
        let of_type = text_of(it.detailed_type.as_deref());
        bytes_of_types += of_type.len();
        let of_type = (bytes_of_types <= MAX_OUTPUT_BYTES).then(|| serde_json::from_str(of_type));
        checked.push(Output {
            is_sensitive: it.is_sensitive(),
            of_type: of_type.and_then(std::result::Result::ok),
            name: it.name,
            value: it.value,
        });
    }
    Ok(checked)
}

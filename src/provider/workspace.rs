//! The data source `runbell_workspace`, and the outputs that it shares with `runbell_run`.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};

use super::{
    diagnostic::{Diagnostic, Diagnostics, Result},
    object::Object,
    schema::{
        Attribute,
        Role::{Computed, Optional, Required, Secret},
        Schema,
    },
    session::{PLAN_RETRY_TIME, Provider, Session},
    value::Value,
};
use crate::{
    api::{Output, OutputsQuery, Run, Type, WorkspaceOutputs, WorkspaceRef},
    client::{self, retry_for},
};

pub const NAME: &str = "runbell_workspace";
/// For TFE to take the outputs from a new state, which sends no webhook.
const MAX_PROCESSING: Duration = Duration::from_mins(5);
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub workspace: Option<WorkspaceRef>,
    pub read_sensitive_outputs: bool,
}

impl Choice {
    pub fn workspace(&self) -> Result<WorkspaceRef> {
        let missing = || Diagnostic::invalid("workspace", "Write organization/name, or the id.");
        self.workspace.clone().ok_or_else(missing)
    }
}

#[rustfmt::skip]
pub fn attributes() -> Vec<Attribute> {
    vec![
        Required.of("workspace", Type::STRING, "organization/name, or the workspace's id."),
        Optional.of("read_sensitive_outputs", Type::BOOL, "Fill in `sensitive_outputs`, which puts them in the state. Needs the `secrets` scope."),
        Computed.of("workspace_id", Type::STRING, "The workspace's id."),
        Computed.of("workspace_name", Type::STRING, "organization/name, as it is now."),
        Computed.of("outputs", Type::DYNAMIC, "The workspace's outputs that are not sensitive, with their types."),
        Secret.of("sensitive_outputs", Type::DYNAMIC, "The sensitive ones, with `read_sensitive_outputs`."),
    ]
}

#[rustfmt::skip]
pub fn schema() -> Schema {
    let run = Type::object(RUN_FIELDS.map(|name| (name.to_owned(), Type::STRING)));
    let mut attributes = attributes();
    attributes.extend([
        Computed.of("id", Type::STRING, "The workspace's id."),
        Computed.of("state", Type::STRING, "idle, running, waiting, stuck or failed."),
        Computed.of("last_apply", run.clone(), "The last run that runbell knows to have applied."),
        Computed.of("current_run", run, "The run that `state` is about, or else the latest."),
    ]);
    Schema { description: "A workspace as it stands, and its outputs.", attributes }
}

const RUN_FIELDS: [&str; 5] = ["run_id", "run_url", "phase", "message", "at"];

fn described(run: Option<&Run>) -> Value {
    run.map_or(Value::Null, |run| {
        let fields: [Value; RUN_FIELDS.len()] = [
            Some(&run.id).into(),
            run.url.as_ref().into(),
            Some(run.phase).into(),
            run.written_message().into(),
            Some(format!("{:.0}", run.updated_at)).into(),
        ];
        Value::Entries(
            RUN_FIELDS
                .map(str::to_owned)
                .into_iter()
                .zip(fields)
                .collect(),
        )
    })
}

pub async fn read(
    provider: &Provider,
    mut block: Object,
    notes: &mut Diagnostics,
) -> Result<Object> {
    let mut session = provider.session(&block, notes)?;
    let workspace = block.read::<Choice>()?.workspace()?;
    let read = read_processed(&mut session, &mut block, workspace, PLAN_RETRY_TIME);
    let it = provider.unless_stopped(read).await?.workspace;
    block.set("id", Some(&it.id));
    block.set("state", Some(it.state));
    block.set("last_apply", described(it.last_apply.as_ref()));
    block.set("current_run", described(it.current_run.as_ref()));
    Ok(block)
}

pub async fn ask(
    session: &Session<'_>,
    workspace: WorkspaceRef,
    choice: &Choice,
    retry_time: Duration,
) -> client::Result<WorkspaceOutputs> {
    let query = OutputsQuery {
        workspace,
        sensitive: choice.read_sensitive_outputs,
    };
    retry_for(retry_time, || session.client.outputs(&query)).await
}

/// Sets the outputs, once TFE has them.
pub async fn read_processed(
    session: &mut Session<'_>,
    block: &mut Object,
    workspace: WorkspaceRef,
    retry_time: Duration,
) -> Result<WorkspaceOutputs> {
    let (choice, began) = (block.read::<Choice>()?, Instant::now());
    loop {
        let answer = ask(session, workspace.clone(), &choice, retry_time).await?;
        if !answer.processing {
            record(session, block, &answer)?;
            return Ok(answer);
        }
        if began.elapsed() > MAX_PROCESSING {
            return Err(Diagnostic::error(
                format_args!("The outputs of {workspace} are not ready"),
                "TFE is still processing the state. Try again later.",
            ));
        }
        sleep(BETWEEN_LOOKS).await;
    }
}

/// While TFE processes a new state, the outputs stay as they were.
pub fn record(
    session: &mut Session<'_>,
    block: &mut Object,
    answer: &WorkspaceOutputs,
) -> Result<()> {
    let name = &answer.workspace.workspace;
    block.set("workspace_id", Some(&answer.workspace.id));
    block.set("workspace_name", Some(name));
    if let Some(why) = &answer.warning {
        let summary = format_args!("The outputs of {name} are left out");
        session.notes.push(Diagnostic::warning(summary, why));
    }
    if !answer.processing {
        let has_secrets = block.read::<Choice>()?.read_sensitive_outputs;
        let outputs = answer.outputs.as_deref();
        block.set("outputs", object_of(outputs, false));
        let secrets = outputs.filter(|_| has_secrets);
        block.set("sensitive_outputs", object_of(secrets, true));
    }
    Ok(())
}

fn object_of(outputs: Option<&[Output]>, sensitive: bool) -> Value {
    let Some(outputs) = outputs else {
        return Value::Null;
    };
    let (mut types, mut values) = (Vec::new(), BTreeMap::new());
    for output in outputs.iter().filter(|it| it.sensitive == sensitive) {
        let (of_type, value) = typed(output).unwrap_or((Type::DYNAMIC, Value::Null));
        types.push((output.name.clone(), of_type));
        values.insert(output.name.clone(), value);
    }
    Value::Typed(Type::object(types), Box::new(Value::Entries(values)))
}

/// Where TFE gives no type, or one that does not fit, lists become tuples and maps objects.
fn typed(output: &Output) -> Option<(Type, Value)> {
    let json = output.value.as_deref().unwrap_or(RawValue::NULL);
    let implied = || Some(Type::implied_by(&serde_json::from_str(json.get()).ok()?));
    let read = |of_type: Type| Value::from_json(&of_type, json).map(|value| (of_type, value));
    (output.of_type.clone().and_then(read)).or_else(|| implied().and_then(read))
}

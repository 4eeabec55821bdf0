//! Creating runs and configuration versions.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{
    client::Session,
    document::{Data, Document, Link, Resource},
    error::{Error, Result},
};
use crate::domain::{
    names::{ConfigurationId, WorkspaceId},
    operation::{Kind, Marker, Operation},
    run::Snapshot,
};

pub enum NotCreated {
    NoConfiguration,
    ConfigurationProcessing,
    Other(Error),
}

impl From<Error> for NotCreated {
    fn from(error: Error) -> Self {
        // TFE tells these apart by their words alone.
        let says = |words| matches!(&error, Error::Refused { detail, .. } if detail.to_lowercase().contains(words));
        if says("configuration version is missing") {
            Self::NoConfiguration
        } else if says("still being processed") {
            Self::ConfigurationProcessing
        } else {
            Self::Other(error)
        }
    }
}

#[derive(Serialize)]
struct New<A, R> {
    #[serde(rename = "type")]
    kind: &'static str,
    attributes: A,
    #[serde(skip_serializing_if = "Option::is_none")]
    relationships: Option<R>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct RunAttributes<'a> {
    message: &'a str,
    /// Always false: left out, it would follow the workspace.
    auto_apply: bool,
    plan_only: bool,
    is_destroy: bool,
    refresh_only: bool,
    save_plan: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    target_addrs: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    replace_addrs: &'a [String],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variables: Vec<Variable<'a>>,
}

#[derive(Serialize)]
struct Variable<'a> {
    key: &'a str,
    value: String,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct RunRelationships {
    workspace: Data<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    configuration_version: Option<Data<Link>>,
}

impl Session<'_> {
    pub async fn create_run(
        &self,
        operation: &Operation,
        marker: &Marker,
    ) -> std::result::Result<Snapshot, NotCreated> {
        let (spec, message) = (&operation.spec, operation.run_message(marker));
        let variables = spec.variables.iter().map(|(key, value)| Variable {
            key,
            value: hcl(value),
        });
        let data = New {
            kind: "runs",
            attributes: RunAttributes {
                message: &message,
                auto_apply: false,
                plan_only: spec.is_plan_only(),
                is_destroy: spec.kind == Kind::Destroy,
                refresh_only: spec.kind == Kind::Refresh,
                save_plan: spec.save_plan,
                target_addrs: &spec.targets,
                replace_addrs: &spec.replace,
                variables: variables.collect(),
            },
            relationships: Some(RunRelationships {
                workspace: Link::to("workspaces", &operation.place.id),
                configuration_version: (spec.configuration.as_ref())
                    .map(|id| Link::to("configuration-versions", id)),
            }),
        };
        let call = self.post("create_run", &["runs"], &Data { data })?;
        let Document { data, included, .. } = self.json(call).await?;
        let mut run = (self.snapshot(data, &included))
            .ok_or_else(|| Error::Unclear("the answer does not describe a run".to_owned()))?;
        self.place_run(&mut run, &operation.place);
        run.facts.message = Some(message);
        Ok(run)
    }

    /// The runs that bear the marker, from a list that came whole.
    pub async fn marked_runs(
        &self,
        operation: &Operation,
        marker: &Marker,
    ) -> Result<Vec<Snapshot>> {
        let mut call =
            (self.workspace_runs(&operation.place.id)).query("search[basic]", &marker.nonce);
        if operation.spec.is_plan_only() {
            call = call.query("filter[operation]", "plan_only");
        }
        let page = self.run_page(call, 1).await?;
        if !page.is_whole {
            return Err(Error::Unavailable(
                "it listed a run that cannot be read".to_owned(),
            ));
        }
        let mut runs = page.runs;
        runs.retain(|run| {
            run.facts.message.as_deref().and_then(Marker::find).as_ref() == Some(marker)
        });
        runs.iter_mut()
            .for_each(|run| self.place_run(run, &operation.place));
        Ok(runs)
    }

    /// The upload starts no run.
    pub async fn upload_configuration(
        &self,
        workspace: &WorkspaceId,
        speculative: bool,
        provisional: bool,
        archive: Vec<u8>,
    ) -> Result<ConfigurationId> {
        #[derive(Serialize)]
        #[serde(rename_all = "kebab-case")]
        struct Attributes {
            auto_queue_runs: bool,
            speculative: bool,
            provisional: bool,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Created {
            upload_url: Url,
        }
        let data = New::<_, ()> {
            kind: "configuration-versions",
            attributes: Attributes {
                auto_queue_runs: false,
                speculative,
                provisional,
            },
            relationships: None,
        };
        let path = ["workspaces", workspace.as_str(), "configuration-versions"];
        let call = self.post("create_configuration", &path, &Data { data })?;
        let created: Resource<Created> = self.json::<Document<_>>(call).await?.data;
        self.client
            .upload(created.attributes.upload_url, archive)
            .await?;
        (created.id.parse())
            .map_err(|_| Error::Unclear("the configuration version has no id".to_owned()))
    }
}

/// TFE reads a run variable as HCL. That is JSON, but for templates and two of the escapes.
fn hcl(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(hcl)).join(", ")),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, value)| format!("{} = {}", quoted(key), hcl(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let escaped: String = text.chars().map(escape).collect();
    format!("\"{}\"", escaped.replace("${", "$${").replace("%{", "%%{"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn variables_are_hcl_literals_that_interpolate_nothing() {
        for (value, literal) in [
            (json!("eu-west-1"), r#""eu-west-1""#),
            (json!("a\"b\\c\n\u{8}é"), r#""a\"b\\c\n\u0008é""#),
            (
                json!("${file(\"x\")} %{if} $5"),
                r#""$${file(\"x\")} %%{if} $5""#,
            ),
            (json!([1, -2.5, true, null]), "[1, -2.5, true, null]"),
            (json!({"a b": {"${k}": []}}), r#"{"a b" = {"$${k}" = []}}"#),
        ] {
            assert_eq!(super::hcl(&value), literal);
            hcl_edit::parser::parse_expr(literal).unwrap();
        }
    }
}

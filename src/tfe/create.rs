//! Creating runs and configuration versions.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    archive::Upload,
    client::Session,
    document::{Data, Document, Link, Resource},
    error::{Error, Result},
    variables::{hcl, redact},
};
use crate::domain::{
    access::{Permit, rights::CreateRun},
    names::WorkspaceId,
    operation::{Kind, Marker, Operation},
    run::Snapshot,
    time::TimeExt,
};

/// The clock that dates an answer may not be the one that dates a run.
const CLOCK_MARGIN: Duration = Duration::from_mins(15);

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
pub(super) struct New<A, R> {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub attributes: A,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relationships: Option<R>,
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
        _: &Permit<CreateRun>,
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
                refresh_only: spec.kind == Kind::Refresh || spec.refresh_only,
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
        let answer = self.json(call).await.map_err(|error| match error.into() {
            NotCreated::Other(Error::Refused { status, detail }) => {
                let detail = redact(&detail, &spec.variables);
                NotCreated::Other(Error::Refused { status, detail })
            }
            other => other,
        });
        let Document { data, included } = answer?;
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
        let mut call = self.workspace_runs(&operation.place.id);
        if operation.spec.is_plan_only() {
            call = call.query("filter[operation]", "plan_only");
        }
        // Asked after each page, since the first may be what tells TFE's time.
        let since = || {
            self.client
                .clock
                .theirs(operation.created_at)
                .minus(CLOCK_MARGIN)
        };
        let bears_it = |run: &Snapshot| {
            run.facts.message.as_deref().and_then(Marker::find).as_ref() == Some(marker)
        };
        let mut runs = self.find_runs(call.decisive(), since, bears_it).await?;
        runs.iter_mut()
            .for_each(|run| self.place_run(run, &operation.place));
        Ok(runs)
    }

    /// The upload starts no run, and becomes the workspace's configuration only if one applies it.
    pub async fn begin_upload(
        &self,
        workspace: &WorkspaceId,
        speculative: bool,
    ) -> Result<Upload<'_>> {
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
                provisional: !speculative,
            },
            relationships: None,
        };
        let path = ["workspaces", workspace.as_str(), "configuration-versions"];
        let call = self.post("create_configuration", &path, &Data { data })?;
        let created: Resource<Created> = self.json::<Document<_>>(call).await?.data;
        let unnamed = |_| Error::Unclear("the configuration version has no id".to_owned());
        Ok(Upload {
            id: created.id.parse().map_err(unnamed)?,
            client: self.client,
            url: created.attributes.upload_url,
        })
    }
}

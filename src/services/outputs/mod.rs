//! A workspace's outputs. They are read from TFE for each request, and never stored.

use std::sync::Arc;

use super::{operations::Operations, overview::Overview, serving::with_tfe_timeout};
use crate::{
    api,
    domain::{
        access::{Permit, Scope, rights::Read},
        audit::{self, Entry},
        text::counted,
    },
    runtime::{Result, Runtime},
    tfe::Priority,
};

pub struct Outputs {
    pub runtime: Arc<Runtime>,
    pub operations: Arc<Operations>,
    pub overview: Arc<Overview>,
}

impl Outputs {
    pub async fn get(
        &self,
        principal: &Permit<Read>,
        query: api::OutputsQuery,
    ) -> Result<api::WorkspaceOutputs> {
        with_tfe_timeout(self.read(principal, query)).await
    }

    async fn read(
        &self,
        principal: &Permit<Read>,
        query: api::OutputsQuery,
    ) -> Result<api::WorkspaceOutputs> {
        let found = (self.operations)
            .find_workspace(principal, &query.workspace)
            .await?;
        if query.sensitive {
            principal.check_in(&found.to_place(), Scope::Secrets)?;
        }
        let place = &found.place;
        let session = (self.runtime).session(place.workspace.organization(), Priority::Person)?;
        let state = session.state(&place.id).await?;
        let processing = state.as_ref().is_some_and(|it| !it.is_processed);
        // A token may be allowed the outputs and not the state.
        let outputs = match processing {
            true => None,
            false => {
                let read = session.typed_outputs(&place.id, query.sensitive).await?;
                Some(read.unwrap_or(Ok(Vec::new())))
            }
        };
        let warning = outputs.as_ref().and_then(|it| it.as_ref().err().cloned());
        let outputs = outputs.and_then(std::result::Result::ok);

        let sensitive = outputs.iter().flatten().filter(|it| it.is_sensitive);
        if let revealed @ 1.. = sensitive.filter(|_| query.sensitive).count() {
            let entry = Entry::new(audit::Action::ReadSecrets).by(principal.actor());
            let entry = entry.on(&place.id).within(place);
            let mut work = self.runtime.begin().await?;
            work.audit(entry.saying(counted(revealed, "sensitive output")));
            work.commit().await?;
        }
        Ok(api::WorkspaceOutputs {
            workspace: self.overview.workspace(place).await?,
            written_by: state.and_then(|it| it.written_by),
            outputs: outputs.map(|it| it.into_iter().map(Into::into).collect()),
            processing,
            warning,
        })
    }
}

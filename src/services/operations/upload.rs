//! Passing a configuration on to TFE, so that the caller needs no TFE token.

use futures_util::{Stream, TryStreamExt};
use hyper::body::Bytes;
use sha2::{Digest, Sha256};

use super::Operations;
use crate::{
    api,
    domain::{
        access::{Permit, rights},
        audit::{self, Entry},
        names::ConfigurationId,
        operation::bypass_warning,
    },
    runtime::{Error, REPLAY_TIME, Result, UnitOfWork},
    services::serving::with_tfe_timeout,
    store::Upload,
    tfe::{Found, Priority},
};

impl Operations {
    pub async fn destination(
        &self,
        principal: &Permit<rights::Upload>,
        query: &api::UploadQuery,
    ) -> Result<api::Destination> {
        let (found, bypassed) = self.find_destination(principal, query).await?;
        Ok(api::Destination {
            working_directory: found.working_directory,
            warning: bypassed.as_deref().map(bypass_warning),
            takes_commit: !self.runtime.interests().forges.is_empty(),
        })
    }

    /// With the repository that applying the upload would go around. The Terraform CLI refuses that; TFE's API does not.
    async fn find_destination(
        &self,
        principal: &Permit<rights::Upload>,
        query: &api::UploadQuery,
    ) -> Result<(Found, Option<String>)> {
        let found = with_tfe_timeout(self.find_workspace(principal, &query.workspace)).await?;
        if !query.speculative {
            principal.check_in(&found.to_place(), rights::Operate)?;
        }
        match found.repository.clone().filter(|_| !query.speculative) {
            Some(repository) if !self.allow_uploads_to_vcs => Err(Error::Conflict(format!(
                "{} takes its configuration from {repository}, and `operations.allow_uploads_to_vcs` is false; push the change there, or only plan it",
                found.place.workspace
            ))),
            bypassed => Ok((found, bypassed)),
        }
    }

    /// `length` is the archive's, if that is known. If `pieces` fails, TFE gets no whole archive.
    pub async fn upload<E: From<Error>>(
        &self,
        principal: &Permit<rights::Upload>,
        query: api::UploadQuery,
        length: Option<u64>,
        pieces: impl Stream<Item = std::result::Result<Bytes, E>>,
    ) -> std::result::Result<api::Uploaded, E> {
        self.runtime.require_writes()?;
        let (Found { place, .. }, bypassed) = self.find_destination(principal, &query).await?;
        let session = self
            .runtime
            .session(place.workspace.organization(), Priority::Person)?;
        let upload = session
            .begin_upload(&place.id, query.speculative)
            .await
            .map_err(Error::from)?;
        let (id, mut hasher) = (upload.id.clone(), Sha256::new());
        // First, so that no archive can be applied without the warning.
        if bypassed.is_some() {
            self.save_upload(principal, &id, None, &bypassed)
                .await?
                .commit()
                .await?;
        }
        upload
            .send(length, pieces.inspect_ok(|piece| hasher.update(piece)))
            .await?
            .map_err(Error::from)?;
        let digest = hex::encode(hasher.finalize());
        let entry = Entry::new(audit::Action::Upload)
            .by(principal.actor())
            .on(&id)
            .within(&place);
        let mut work = self
            .save_upload(principal, &id, Some(digest.clone()), &bypassed)
            .await?;
        work.audit(entry.saying(format_args!("an archive with the SHA-256 {digest}")));
        work.commit().await?;
        tracing::info!(workspace = %place.workspace, configuration = %id, "uploaded a configuration");
        Ok(api::Uploaded { id })
    }

    /// Returns the transaction for the caller to commit.
    async fn save_upload(
        &self,
        principal: &Permit<rights::Upload>,
        id: &ConfigurationId,
        digest: Option<String>,
        bypassed: &Option<String>,
    ) -> Result<UnitOfWork<'_>> {
        let until = self
            .runtime
            .after(self.runtime.rules.retention.max(REPLAY_TIME));
        let upload = Upload {
            digest,
            bypassed_repository: bypassed.clone(),
            uploader: Some(principal.actor()),
        };
        let mut work = self.runtime.begin().await?;
        work.tx.save_upload(id, upload, until).await?;
        Ok(work)
    }
}

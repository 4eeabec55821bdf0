//! Passing a configuration on to TFE, so that the caller needs no TFE token.

use sha2::{Digest, Sha256};

use crate::{
    api,
    domain::{
        access::{Caller, Scope},
        names::ConfigurationId,
    },
    engine::{Engine, Error, Result, idempotency::REPLAY_TIME, keys::require, promptly},
    tfe::Priority,
};

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// The same files uploaded again get a new id, and must still join the operation under way.
pub(super) fn digest_memo(id: &ConfigurationId) -> String {
    format!("upload/{id}")
}

impl Engine {
    /// To be asked before a large body is read.
    pub fn may_upload(&self, caller: &Caller) -> Result<()> {
        require(caller, Scope::Operate)?;
        require(caller, Scope::Configure)?;
        self.require_writes()
    }

    pub async fn upload(
        &self,
        caller: &Caller,
        query: api::UploadQuery,
        archive: Vec<u8>,
    ) -> Result<api::Uploaded> {
        self.may_upload(caller)?;
        if !archive.starts_with(&GZIP) {
            return Err(Error::Invalid(
                "send the configuration as a gzipped tar file".to_owned(),
            ));
        }
        let place = promptly(self.find_workspace(caller, &query.workspace))
            .await?
            .place;
        let session = self.session(place.workspace.organization(), Priority::Person)?;
        let digest = hex::encode(Sha256::digest(&archive));
        let id = session
            .upload_configuration(&place.id, query.speculative, archive)
            .await?;

        self.remember(&digest_memo(&id), &digest, REPLAY_TIME)
            .await?;
        tracing::info!(workspace = %place.workspace, by = %caller.name, configuration = %id, "uploaded a configuration");
        Ok(api::Uploaded { id })
    }
}

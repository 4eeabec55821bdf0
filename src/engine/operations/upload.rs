//! Passing a configuration on to TFE, so that the caller needs no TFE token.

use futures_util::{Stream, TryStreamExt};
use hyper::body::Bytes;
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

    /// `length` is the archive's, if that is known. If `pieces` fails, TFE gets no whole archive.
    pub async fn upload<E: From<Error>>(
        &self,
        caller: &Caller,
        query: api::UploadQuery,
        length: Option<u64>,
        pieces: impl Stream<Item = std::result::Result<Bytes, E>>,
    ) -> std::result::Result<api::Uploaded, E> {
        self.may_upload(caller)?;
        let place = promptly(self.find_workspace(caller, &query.workspace))
            .await?
            .place;
        let session = self.session(place.workspace.organization(), Priority::Person)?;
        let upload = session
            .begin_upload(&place.id, query.speculative)
            .await
            .map_err(Error::from)?;
        let (id, mut hasher) = (upload.id.clone(), Sha256::new());
        upload
            .send(length, pieces.inspect_ok(|piece| hasher.update(piece)))
            .await?
            .map_err(Error::from)?;
        let digest = hex::encode(hasher.finalize());
        self.remember(&digest_memo(&id), &digest, REPLAY_TIME)
            .await?;
        tracing::info!(workspace = %place.workspace, by = %caller.name, configuration = %id, "uploaded a configuration");
        Ok(api::Uploaded { id })
    }
}

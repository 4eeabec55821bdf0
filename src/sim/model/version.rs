//! Configuration versions.

use jiff::Timestamp;
use rand::RngExt;

use super::{Error, VersionId, WorkspaceId, World};
use crate::sim::Commit;

#[derive(Clone, Debug)]
pub struct Version {
    pub id: VersionId,
    pub workspace_id: WorkspaceId,
    pub commit: Option<Commit>,
    pub speculative: bool,
    /// When it became usable.
    pub uploaded_at: Option<Timestamp>,
}

impl World {
    /// A usable version, which the caller adds to its workspace's list.
    pub(super) fn new_version(&mut self, workspace_id: WorkspaceId) -> &mut Version {
        let id = VersionId(self.ids.random());
        self.versions.entry(id).or_insert(Version {
            id,
            workspace_id,
            commit: None,
            speculative: false,
            uploaded_at: Some(Timestamp::now()),
        })
    }

    /// The version that a run gets when it names none.
    pub(in crate::sim) fn latest_version(&self, workspace: WorkspaceId) -> Result<&Version, Error> {
        let versions = self.workspace(workspace)?.versions.iter();
        versions
            .filter_map(|id| self.versions.get(id))
            .rfind(|version| !version.speculative)
            .ok_or_else(|| Error::Invalid("Configuration version is missing".into()))
    }
}

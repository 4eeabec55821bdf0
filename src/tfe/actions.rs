//! Acting on a run, and finding out later whether that happened.

use serde::{Deserialize, Serialize};

use super::{
    checks::collection,
    client::Session,
    error::{Error, Result},
};
use crate::domain::{
    action::Action,
    details::Check,
    names::{RequestId, RunId},
};

#[derive(Serialize)]
struct Remark<'a> {
    comment: &'a str,
}

#[derive(Deserialize)]
struct Comment {
    body: Option<String>,
}

pub struct NotActed {
    /// The checks that TFE had already overridden when it failed.
    pub overridden: usize,
    pub error: Error,
}

impl Session<'_> {
    /// An override goes to each of `checks` that waits for one.
    pub async fn act(
        &self,
        run: &RunId,
        action: Action,
        checks: &[Check],
        comment: &str,
    ) -> std::result::Result<(), NotActed> {
        let on_run = |name| vec![["runs", run.as_str(), "actions", name]];
        let paths = match action {
            Action::Confirm => on_run("apply"),
            Action::Discard => on_run("discard"),
            Action::Cancel => on_run("cancel"),
            Action::ForceCancel => on_run("force-cancel"),
            Action::Override => (checks.iter().filter(|check| check.overridable))
                .map(|check| [collection(check.kind), &check.id, "actions", "override"])
                .collect(),
        };
        for (overridden, path) in paths.iter().enumerate() {
            let failed = |error| NotActed { overridden, error };
            let call = self.post(action.into(), path, &Remark { comment });
            self.send(&call.map_err(failed)?, |_| Ok(()))
                .await
                .map_err(failed)?;
        }
        Ok(())
    }

    /// Whether one of the run's comments is the one that the request sent.
    pub async fn has_comment_of(&self, run: &RunId, request: &RequestId) -> Result<bool> {
        let call = self.get("list_comments", &["runs", run.as_str(), "comments"]);
        let (comments, _) = self.all_pages::<Comment>(call.decisive()).await?;
        let mut bodies = comments.iter().flat_map(|it| &it.attributes.body);
        Ok(bodies.any(|body| body.contains(request.as_str())))
    }
}

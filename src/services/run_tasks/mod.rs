//! Answers TFE's run tasks. Every stage passes at once but `pre_apply`, which is held to the policies.

use std::{sync::Arc, time::Duration};

use super::policies::Policies;
use crate::{
    domain::run_task::{Callback, Stage, TaskResult, TaskResultId},
    runtime::{Result, Runtime, jobs::Done, span},
    store::Lease,
};

const REASSESS_DELAY: Duration = Duration::from_secs(5);
const FOLLOWED: &str = "runbell follows this run.";

pub struct RunTasks {
    pub runtime: Arc<Runtime>,
    pub policies: Arc<Policies>,
}

impl RunTasks {
    /// The job for one request. TFE refuses a second answer, so sending one twice does no harm.
    pub async fn call_back(&self, id: &TaskResultId, lease: &Lease) -> Done {
        let runtime = &self.runtime;
        let Some(callback) = runtime.store.read().callback(id, runtime.now()).await? else {
            return Ok(None);
        };
        callback.run.iter().for_each(span::record);
        let result = match (&callback.result, callback.stage) {
            (Some(result), _) => Some(result.clone()),
            // A stage that cannot be read may be that one.
            (None, Some(Stage::PreApply) | None) => self.judge_apply(&callback, lease).await?,
            (None, _) => Some(TaskResult::passed(FOLLOWED)),
        };
        let Some(result) = result else {
            return Ok(Some(runtime.after(REASSESS_DELAY)));
        };

        let link = callback
            .run
            .as_ref()
            .and_then(|run| runtime.interests().link(format_args!("runs/{run}")));
        match runtime.tfe.call_back(&callback, &result, link).await {
            Ok(()) => {}
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(_) => tracing::warn!(
                "TFE refused the answer to a run task: it has one already, has stopped waiting, or is not the one at tfe.address"
            ),
        }
        let mut work = runtime.begin_holding(lease).await?;
        work.tx.close_callback(id).await?;
        work.commit().await.map(|()| None)
    }

    /// `None` if it is too soon to tell.
    async fn judge_apply(&self, callback: &Callback, lease: &Lease) -> Result<Option<TaskResult>> {
        let run = match &callback.run {
            Some(id) => self.runtime.store.read().run(id).await?,
            None => None,
        };
        let Some(run) = run else {
            return Ok(Some(TaskResult::failed(
                "runbell does not know this run, and so cannot check it. Start a new run.",
            )));
        };
        if callback.stage.is_none() && run.is_speculative() {
            return Ok(Some(TaskResult::passed(FOLLOWED)));
        }
        let assessment = self.policies.assess_apply(&run, callback).await?;

        let mut work = self.runtime.begin_holding(lease).await?;
        let run = work.run(&run.id).await?.cloned().unwrap_or(run);
        let result = assessment.judge_apply(&mut work, &run, callback).await?;
        work.tx
            .update_callback(&Callback {
                result: result.clone(),
                ..callback.clone()
            })
            .await?;
        work.commit().await?;
        Ok(result)
    }
}

//! Announces what a rule's plan has found, as TFE's own health assessments do.

use std::time::Duration;

use super::{Rules, is_internal, update};
use crate::{
    domain::{
        notice::{Assessment, Notice, RULE_DRIFT_CLEARED, RULE_DRIFTED},
        operation::{Operation, State},
        rule::{Firing, MAX_DELAY, Stage},
        time::TimeExt,
    },
    runtime::{Error, Result},
    services::tracking::announce_once,
    store::Lease,
    tfe::Priority,
};

/// Between two looks at the stored operation. Each is a write, so they grow rarer.
const MIN_INTERVAL: Duration = Duration::from_secs(10);
const MAX_INTERVAL: Duration = Duration::from_mins(10);

enum Finding {
    /// With how many resources, if the plan counts them.
    Drift(Option<u32>),
    Clean,
    Unknown(String),
}

impl Rules {
    pub(super) async fn check_for_drift(&self, mut firing: Firing, lease: &Lease) -> Result<()> {
        let operation = match firing.outcome.as_ref().and_then(|it| it.operation.as_ref()) {
            Some(id) => self.runtime.store.read().operation(id).await?,
            None => None,
        };
        let finding = match &operation {
            Some(operation) => self.finding_of(operation).await?,
            None => None,
        };
        let mut work = self.runtime.begin_holding(lease).await?;
        let age = work.now.elapsed_since(firing.began_at.unwrap_or(work.now));
        firing.due_at = work.now.plus((age / 4).clamp(MIN_INTERVAL, MAX_INTERVAL));
        if operation.is_none() || finding.is_some() {
            firing.stage = Stage::Done;
        }
        if let Some((operation, finding)) = operation.zip(finding) {
            let (trigger, words) = match &finding {
                Finding::Drift(_) => (Some(RULE_DRIFTED), "found drift".to_owned()),
                Finding::Clean => (
                    work.tx
                        .has_drift(&operation.place.id)
                        .await?
                        .then_some(RULE_DRIFT_CLEARED),
                    "found no drift".to_owned(),
                ),
                Finding::Unknown(why) => (
                    Some("assessment:failed"),
                    format!("could not check for drift: {why}"),
                ),
            };
            if let Some(trigger) = trigger {
                let message = format!("The rule {} {words}", firing.rule);
                announce_once(&mut work, notice(operation, &finding, trigger, message)?).await?;
            }
            if let Some(outcome) = &mut firing.outcome {
                outcome.detail = format!("{}, and {words}", outcome.detail);
            }
        }
        update(&mut work, &firing).await?;
        work.commit().await
    }

    /// `None` while it cannot be told yet.
    async fn finding_of(&self, operation: &Operation) -> Result<Option<Finding>> {
        let run = match (operation.state, operation.runs().next_back()) {
            (State::Succeeded, Some(run)) => run,
            (state, _) => {
                return Ok(state.is_final().then(|| {
                    Finding::Unknown(
                        operation
                            .detail
                            .clone()
                            .unwrap_or_else(|| state.to_string()),
                    )
                }));
            }
        };
        let read = async {
            Ok(self
                .runtime
                .session(operation.place.workspace.organization(), Priority::Idle)?
                .plan_of(run)
                .await?)
        };
        let (plan, has_changes) = match read.await {
            Ok(found) => found,
            Err(Error::Tfe(error))
                if error.is_transient()
                    && self.runtime.now().elapsed_since(operation.updated_at) < MAX_DELAY =>
            {
                return Ok(None);
            }
            Err(error) if is_internal(&error) => return Err(error),
            Err(error) => return Ok(Some(Finding::Unknown(error.to_string()))),
        };
        let counts = [plan.additions, plan.changes, plan.destructions]
            .into_iter()
            .flatten();
        let count = Some(counts.fold(0, u32::saturating_add)).filter(|it| *it > 0);
        Ok(Some(match (has_changes, count) {
            (Some(true), _) | (_, Some(_)) => Finding::Drift(count),
            (Some(false), None) => Finding::Clean,
            (None, None) => {
                Finding::Unknown("TFE does not say whether the plan has changes".to_owned())
            }
        }))
    }
}

fn notice(
    operation: Operation,
    finding: &Finding,
    trigger: &str,
    message: String,
) -> Result<Notice> {
    let (drifted, resources_drifted) = match finding {
        Finding::Drift(count) => (Some(true), *count),
        Finding::Clean => (Some(false), Some(0)),
        Finding::Unknown(_) => (None, None),
    };
    let assessment = Assessment {
        id: Some(
            operation
                .runs()
                .next_back()
                .map_or_else(|| operation.id.to_string(), ToString::to_string),
        ),
        succeeded: Some(drifted.is_some()),
        drifted,
        resources_drifted,
        ..Assessment::default()
    };
    Ok(Notice {
        workspace: operation.place.workspace,
        workspace_id: Some(operation.place.id),
        project_id: operation.place.project_id,
        project_name: operation.place.project_name,
        trigger: trigger.parse()?,
        message: Some(message),
        assessment: Some(assessment),
        auto_destroy: None,
        change_request: None,
    })
}

//! One method for each route.

use std::time::Duration;

use super::{Client, Result, patiently, stream::EventStream};
use crate::api;

/// The service passes an archive on to TFE before it answers.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(20);

impl Client {
    pub async fn runs(&self, query: &api::RunsQuery) -> Result<api::RunPage> {
        self.json(self.get(&["runs"], query)).await
    }

    pub async fn run(&self, id: &api::RunId) -> Result<api::Run> {
        self.json(self.get(&["runs", id.as_str()], &())).await
    }

    pub async fn wait(&self, id: &api::RunId, query: &api::WaitQuery) -> Result<api::Waited> {
        self.json(self.get(&["runs", id.as_str(), "wait"], query))
            .await
    }

    pub async fn workspaces(&self, query: &api::WorkspacesQuery) -> Result<api::WorkspacePage> {
        self.json(self.get(&["workspaces"], query)).await
    }

    pub async fn outputs(&self, query: &api::OutputsQuery) -> Result<api::WorkspaceOutputs> {
        self.json(self.get(&["workspaces", "outputs"], query)).await
    }

    pub async fn overview(&self, query: &api::OverviewQuery) -> Result<api::Overview> {
        self.json(self.get(&["overview"], query)).await
    }

    pub async fn stats(&self, query: &api::StatsQuery) -> Result<api::Stats> {
        self.json(self.get(&["stats"], query)).await
    }

    pub async fn start_backfill(&self, request: &api::BackfillRequest) -> Result<api::Backfill> {
        self.post(&["backfills"], request).await
    }

    pub async fn backfill(&self, organization: &api::Organization) -> Result<api::Backfill> {
        self.json(self.get(&["backfills", organization.as_str()], &()))
            .await
    }

    pub async fn events(&self, query: &api::EventsQuery) -> Result<api::EventPage> {
        self.json(self.get(&["events"], query)).await
    }

    pub async fn stream_events(&self, query: &api::EventsQuery) -> Result<EventStream<'_>> {
        let response = self.send(self.get(&["events", "stream"], query)).await?;
        Ok(EventStream {
            client: self,
            response,
            buffer: Vec::new(),
        })
    }

    pub async fn unreadable(&self, query: &api::UnreadableQuery) -> Result<api::UnreadablePage> {
        self.json(self.get(&["webhooks", "unreadable"], query))
            .await
    }

    pub async fn details(&self, id: &api::RunId) -> Result<api::Details> {
        self.json(self.get(&["runs", id.as_str(), "details"], &()))
            .await
    }

    pub async fn log(
        &self,
        id: &api::RunId,
        kind: api::LogKind,
        offset: u64,
    ) -> Result<api::LogPart> {
        self.json(self.get(
            &["runs", id.as_str(), "logs", kind.into()],
            &api::LogQuery { offset },
        ))
        .await
    }

    pub async fn runs_of_commit(
        &self,
        sha: &api::CommitSha,
        query: &api::CommitQuery,
    ) -> Result<api::CommitRuns> {
        self.json(self.get(&["commits", sha.as_str(), "runs"], query))
            .await
    }

    pub async fn act(
        &self,
        id: &api::RunId,
        action: api::Action,
        remark: &api::Remark,
    ) -> Result<api::Decision> {
        self.post(&["runs", id.as_str(), action.into()], remark)
            .await
    }

    pub async fn withdraw(
        &self,
        id: &api::RunId,
        withdrawal: &api::Withdrawal,
    ) -> Result<api::Run> {
        self.post(&["runs", id.as_str(), "withdraw"], withdrawal)
            .await
    }

    pub async fn rules(&self) -> Result<api::Rules> {
        self.json(self.get(&["rules"], &())).await
    }

    pub async fn test_rule(&self, request: &api::RuleTestRequest) -> Result<api::RuleTest> {
        self.post(&["rules", "test"], request).await
    }

    pub async fn freezes(&self) -> Result<api::Freezes> {
        self.json(self.get(&["freezes"], &())).await
    }

    pub async fn freeze(&self, request: &api::FreezeRequest) -> Result<api::Freeze> {
        self.post(&["freezes"], request).await
    }

    pub async fn lift(&self, id: &api::FreezeId) -> Result<api::Freeze> {
        self.post(&["freezes", id.as_str(), "lift"], &()).await
    }

    pub async fn audit(&self, query: &api::AuditQuery) -> Result<api::AuditPage> {
        self.json(self.get(&["audit"], query)).await
    }

    pub async fn log_out(&self, logout: &api::Logout) -> Result<api::LoggedOut> {
        self.post(&["logout"], logout).await
    }

    pub async fn start_operation(&self, request: &api::OperationRequest) -> Result<api::Operation> {
        self.post(&["operations"], request).await
    }

    pub async fn operations(&self, query: &api::OperationsQuery) -> Result<api::OperationPage> {
        self.json(self.get(&["operations"], query)).await
    }

    pub async fn operation(&self, id: &api::OperationId) -> Result<api::Operation> {
        self.json(self.get(&["operations", id.as_str()], &())).await
    }

    pub async fn wait_for_operation(
        &self,
        id: &api::OperationId,
        query: &api::OperationWaitQuery,
    ) -> Result<api::WaitedOperation> {
        self.json(self.get(&["operations", id.as_str(), "wait"], query))
            .await
    }

    pub async fn cancel_operation(
        &self,
        id: &api::OperationId,
        comment: Option<String>,
    ) -> Result<api::Operation> {
        self.post(
            &["operations", id.as_str(), "cancel"],
            &api::Remark::from(comment),
        )
        .await
    }

    pub async fn release_revision(&self, id: &api::OperationId) -> Result<api::Operation> {
        self.post(&["operations", id.as_str(), "release"], &())
            .await
    }

    pub async fn start_rollout(&self, request: &api::RolloutRequest) -> Result<api::Rollout> {
        self.post(&["rollouts"], request).await
    }

    pub async fn rollouts(&self, query: &api::RolloutsQuery) -> Result<api::RolloutPage> {
        self.json(self.get(&["rollouts"], query)).await
    }

    pub async fn plan_groups(&self, id: &api::RolloutId) -> Result<api::PlanGroups> {
        self.json(self.get(&["rollouts", id.as_str(), "plans"], &()))
            .await
    }

    pub async fn pause_rollout(
        &self,
        id: &api::RolloutId,
        comment: Option<String>,
    ) -> Result<api::Rollout> {
        let remark = api::Remark::from(comment);
        self.post(&["rollouts", id.as_str(), "pause"], &remark)
            .await
    }

    pub async fn rollout(&self, id: &api::RolloutId) -> Result<api::Rollout> {
        self.json(self.get(&["rollouts", id.as_str()], &())).await
    }

    /// The rollout once it has moved, or after a while. It outlasts the service's absence.
    pub async fn next_move(&self, it: &api::Rollout, until: api::Until) -> Result<api::Rollout> {
        // Each answer has every step, so a large rollout is not asked for at each of its moves.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let query = api::OperationWaitQuery {
            until,
            ..api::OperationWaitQuery::after(it.version)
        };
        let ask = || self.json(self.get(&["rollouts", it.id.as_str(), "wait"], &query));
        let waited: api::WaitedRollout = patiently(ask).await?;
        Ok(waited.rollout)
    }

    pub async fn cancel_rollout(
        &self,
        id: &api::RolloutId,
        comment: Option<String>,
    ) -> Result<api::Rollout> {
        self.post(
            &["rollouts", id.as_str(), "cancel"],
            &api::Remark::from(comment),
        )
        .await
    }

    pub async fn resume_rollout(
        &self,
        id: &api::RolloutId,
        resume: &api::Resume,
    ) -> Result<api::Rollout> {
        self.post(&["rollouts", id.as_str(), "resume"], resume)
            .await
    }

    pub async fn token(&self) -> Result<api::Token> {
        self.json(self.get(&["token"], &())).await
    }

    pub async fn sinks(&self) -> Result<api::Sinks> {
        self.json(self.get(&["sinks"], &())).await
    }

    pub async fn sink(&self, name: &api::SinkName) -> Result<api::Sink> {
        self.json(self.get(&["sinks", name.as_str()], &())).await
    }

    pub async fn dead_letters(
        &self,
        name: &api::SinkName,
        query: &api::DeadLettersQuery,
    ) -> Result<api::DeadLetterPage> {
        self.json(self.get(&["sinks", name.as_str(), "dead-letters"], query))
            .await
    }

    pub async fn test_sink(&self, name: &api::SinkName) -> Result<api::Attempt> {
        self.json(
            self.http
                .post(self.route(&["sinks", name.as_str(), "test"])),
        )
        .await
    }

    pub async fn set_paused(&self, name: &api::SinkName, is_paused: bool) -> Result<api::Sink> {
        self.post(
            &[
                "sinks",
                name.as_str(),
                if is_paused { "pause" } else { "resume" },
            ],
            &(),
        )
        .await
    }

    pub async fn redrive(
        &self,
        name: &api::SinkName,
        letters: &api::Letters,
    ) -> Result<api::Counted> {
        self.post(&["sinks", name.as_str(), "redrive"], letters)
            .await
    }

    pub async fn dismiss(
        &self,
        name: &api::SinkName,
        letters: &api::Letters,
    ) -> Result<api::Counted> {
        self.post(&["sinks", name.as_str(), "dismiss"], letters)
            .await
    }

    pub async fn replay(&self, name: &api::SinkName, replay: &api::Replay) -> Result<api::Sink> {
        self.post(&["sinks", name.as_str(), "replay"], replay).await
    }

    pub async fn destination(&self, query: &api::UploadQuery) -> Result<api::Destination> {
        self.json(self.get(&["configurations", "destination"], query))
            .await
    }

    pub async fn upload(
        &self,
        query: &api::UploadQuery,
        archive: Vec<u8>,
    ) -> Result<api::Uploaded> {
        let request = self.http.post(self.route(&["configurations"])).query(query);
        let request = request
            .header("content-type", "application/gzip")
            .timeout(UPLOAD_TIMEOUT);
        self.parse(self.send(request.body(archive)).await?).await
    }
}

//! A run task's request, and the callback that answers it. The request holds a token, so no error quotes it.

use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    client::{Client, json_api_request},
    document::Data,
    error::{Error, Result},
    lenient::{Lenient, Message, Name},
    webhook::web_link,
};
use crate::domain::{
    names::{RunId, Workspace, WorkspaceId},
    run::{Facts, Kind, Notification, Observation},
    run_task::{Callback, Enforcement, Stage, TaskResult, TaskResultId},
    text::cut,
    vcs::CommitRef,
};

/// In the request with which TFE tests a task before it saves it.
const TEST_TOKEN: &str = "test-token";
const MAX_TOKEN_BYTES: usize = 8192;
/// TFE states no limit. It shows the message on one line.
const MAX_MESSAGE_LENGTH: usize = 500;

pub struct Request {
    pub callback: Callback,
    /// `None` if the run or the stage cannot be read. TFE waits for its answer all the same.
    pub observation: Option<(RunId, Observation)>,
}

#[derive(Debug, thiserror::Error)]
#[error("this is not a run task's request: {0} is missing or malformed")]
pub struct Unanswerable(&'static str);

#[derive(Deserialize, Default)]
#[serde(default)]
struct Payload {
    access_token: Lenient<String>,
    task_result_id: Lenient<TaskResultId>,
    task_result_callback_url: Lenient<Url>,
    task_result_enforcement_level: Lenient<Enforcement>,
    stage: Lenient<Stage>,
    is_speculative: Lenient<bool>,

    organization_name: Lenient<String>,
    workspace_name: Lenient<String>,
    workspace_id: Lenient<WorkspaceId>,
    run_id: Lenient<RunId>,
    run_app_url: Lenient<Url>,
    run_message: Message,
    run_created_at: Lenient<Timestamp>,
    run_created_by: Name,
    vcs_commit_url: Message,
    vcs_pull_request_url: Message,
}

pub fn is_request(body: &[u8]) -> bool {
    serde_json::from_slice(body).is_ok_and(|it: Payload| it.access_token.0.is_some())
}

impl Client {
    /// `None` for TFE's test of the task.
    pub fn parse_task_request(
        &self,
        body: &[u8],
        now: Timestamp,
    ) -> std::result::Result<Option<Request>, Unanswerable> {
        let it: Payload =
            serde_json::from_slice(body).map_err(|_| Unanswerable("its JSON object"))?;
        let is_token =
            |it: &String| it.len() <= MAX_TOKEN_BYTES && it.chars().all(|c| c.is_ascii_graphic());
        let token = it
            .access_token
            .0
            .clone()
            .filter(is_token)
            .ok_or(Unanswerable("`access_token`"))?;
        if token == TEST_TOKEN {
            return Ok(None);
        }
        let url =
            web_link(&it.task_result_callback_url).and(it.task_result_callback_url.0.as_ref());
        let callback = Callback {
            id: it
                .task_result_id
                .0
                .clone()
                .ok_or(Unanswerable("`task_result_id`"))?,
            path: url
                .ok_or(Unanswerable("`task_result_callback_url`"))?
                .path()
                .to_owned(),
            token,
            run: it.run_id.0.clone(),
            workspace: it.workspace(),
            stage: it.stage.0,
            is_advisory: it.task_result_enforcement_level.0 == Some(Enforcement::Advisory),
            received_at: now,
            result: None,
        };
        Ok(Some(Request {
            callback,
            observation: it.observation(self.clock.theirs(now)),
        }))
    }

    /// It has a token of its own, so it spends none of our budget. A run would hang without it, so `read_only` does not stop it.
    pub async fn call_back(
        &self,
        callback: &Callback,
        result: &TaskResult,
        link: Option<Url>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Body {
            #[serde(rename = "type")]
            kind: &'static str,
            attributes: Attributes,
        }
        #[derive(Serialize)]
        struct Attributes {
            status: &'static str,
            message: String,
            #[serde(skip_serializing_if = "Option::is_none")]
            url: Option<Url>,
        }
        let attributes = Attributes {
            status: if result.has_passed {
                "passed"
            } else {
                "failed"
            },
            message: cut(&result.message, MAX_MESSAGE_LENGTH),
            url: link,
        };
        let body = serde_json::to_vec(&Data {
            data: Body {
                kind: "task-results",
                attributes,
            },
        });
        let mut url = self.url([]);
        url.set_path(&callback.path);
        let request = json_api_request(Method::PATCH, url, &callback.token, body.ok())?;
        match self.send_counted("task_callback", request).await?.status() {
            status if status.is_success() => Ok(()),
            status if status == 429 => Err(Error::RateLimited),
            // Without the body, which could repeat the token.
            status => Err(Error::from_answer(status, &[])),
        }
    }
}

impl Payload {
    fn workspace(&self) -> Option<Workspace> {
        Workspace::new(
            self.organization_name.0.as_ref()?,
            self.workspace_name.0.as_ref()?,
        )
        .ok()
    }

    fn observation(self, now: Timestamp) -> Option<(RunId, Observation)> {
        let workspace = self.workspace()?;
        let pull_request = self
            .vcs_pull_request_url
            .0
            .and_then(|it| it.rsplit('/').next()?.parse().ok());
        let commit = self
            .vcs_commit_url
            .0
            .and_then(|it| CommitRef::at(&it, pull_request));
        let speculative = Kind {
            plan_only: true,
            is_destroy_unknown: true,
            ..Kind::default()
        };
        let request = Notification {
            run_id: self.run_id.0?,
            workspace,
            facts: Facts {
                workspace_id: self.workspace_id.0?,
                created_at: self.run_created_at.0.unwrap_or(now),
                created_by: self.run_created_by.0,
                message: self.run_message.0,
                url: web_link(&self.run_app_url),
                project_id: None,
                project_name: None,
                kind: self.is_speculative.or_default().then_some(speculative),
            },
            status: format!("{}_running", self.stage.0?).parse().ok()?,
            trigger: None,
            at: now,
            by: None,
        };
        Some((
            request.run_id.clone(),
            Observation::Task(Box::new(request), commit.map(Box::new)),
        ))
    }
}

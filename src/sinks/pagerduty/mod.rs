//! PagerDuty: an alert for each workspace and kind of trouble, which the workspace's next success resolves.
//!
//! The selector says who is paged. A resolve goes by what is open, so that it follows a workspace that has left the selector.

mod wire;

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};
use url::Url;

use self::wire::{Body, Content, EventAction, Severity};
use super::{endpoint::Endpoint, types};
use crate::{
    api::{Cursor, Event, Findings, Run, Stage, WorkspaceNotice},
    config::{self, Alert},
    domain::{
        delivery::{Answer, AttemptResult, Filter, place_of},
        names::SinkName,
        selector::{Place, Selector, Verdict},
        text::headline,
    },
    runtime::Result,
    services::{
        access::MAX_INDEX_AGE,
        delivery::{Context, Transport},
    },
    tfe::Priority,
};

/// PagerDuty takes about 120 events a minute for a key. One of ours can make several, so the limit is kept here.
const GAP: Duration = Duration::from_millis(550);
const MEMORY: Duration = Duration::from_hours(400 * 24);

pub struct PagerDuty {
    pub endpoint: Endpoint,
    name: SinkName,
    change_url: Url,
    routing_key: SecretString,
    selector: Selector,
    alerts: Vec<Alert>,
    change_events: bool,
    last_sent: Mutex<Option<Instant>>,
}

/// By TFE's clock, and within one second of it by the log.
type Moment = (Timestamp, Cursor);

/// Of one workspace, by dedup key. Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    /// Noted before the trigger is sent, since one with no clear answer may have opened it.
    open: BTreeMap<String, Moment>,
    /// When all was last well. A trigger from before then is history, as when it is redriven.
    well: BTreeMap<String, Moment>,
}

/// An event, as this sink reads it.
struct News<'a> {
    event: &'a Event,
    place: Place,
    run: Option<Run>,
    moment: Moment,
}

impl News<'_> {
    fn key(&self, alert: Alert) -> String {
        let run = self
            .run
            .as_ref()
            .filter(|_| matches!(alert, Alert::Stuck | Alert::Bypass));
        let run = run.map(|it| format!("/{}", it.id)).unwrap_or_default();
        format!("runbell/{}/{alert}{run}", self.place.key())
    }

    /// What it shows to be over.
    fn ends(&self) -> &'static [Alert] {
        match self.event.kind.as_str() {
            "runbell.run.applied" => &[
                Alert::FailedApply,
                Alert::FailedPlan,
                Alert::Drift,
                Alert::Stuck,
            ],
            "runbell.run.plan_finished"
                if self
                    .run
                    .as_ref()
                    .is_some_and(|it| it.plan_only != Some(true)) =>
            {
                &[Alert::FailedPlan, Alert::Drift, Alert::Stuck]
            }
            "runbell.workspace.drift_cleared" => &[Alert::Drift],
            _ if self
                .run
                .as_ref()
                .is_some_and(|it| !it.stuck || it.is_final || it.lost) =>
            {
                &[Alert::Stuck]
            }
            _ => &[],
        }
    }
}

impl PagerDuty {
    pub fn new(
        name: SinkName,
        selector: Selector,
        settings: config::PagerDuty,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let mut endpoint = Endpoint::new(settings.http, timeout)?;
        endpoint.bad_request = AttemptResult::Undeliverable;
        Ok(Self {
            change_url: endpoint.url.join("change/enqueue")?,
            endpoint,
            name,
            routing_key: settings.routing_key,
            selector,
            alerts: settings.alerts,
            change_events: settings.change_events,
            last_sent: Mutex::default(),
        })
    }

    pub fn filter(&self) -> Filter {
        let of_alerts = self.alerts.iter().flat_map(|it| match it {
            Alert::FailedApply => &["run.errored"][..],
            Alert::FailedPlan => &["run.errored", "run.plan_finished"],
            Alert::Stuck => &["run.*"],
            Alert::Drift => &[
                "workspace.drifted",
                "workspace.drift_cleared",
                "run.plan_finished",
            ],
            Alert::Bypass => &["policy.*"],
        });
        Filter {
            types: types(&Vec::from_iter(of_alerts.copied().chain(["run.applied"]))),
            selector: Selector::default(),
        }
    }

    async fn tell(&self, context: &Context, news: &News<'_>) -> Result<Answer> {
        let (runtime, id) = (
            &context.runtime,
            format!("{}/{}", self.name, news.place.key()),
        );
        let mut memory: Memory = runtime
            .store
            .read()
            .alerts(&id, runtime.now())
            .await?
            .unwrap_or_default();
        let mut stored = memory.clone();
        let mut answer = AttemptResult::Skipped.saying("");

        for alert in news.ends() {
            let key = news.key(*alert);
            if memory
                .open
                .get(&key)
                .is_some_and(|since| *since <= news.moment)
            {
                answer = self.post(Some((EventAction::Resolve, &key)), None).await;
                if answer.result != AttemptResult::Delivered {
                    return Ok(answer);
                }
                memory.open.remove(&key);
            }
            if *alert != Alert::Stuck && self.alerts.contains(alert) {
                memory
                    .well
                    .entry(key)
                    .and_modify(|it| *it = news.moment.max(*it))
                    .or_insert(news.moment);
            }
        }
        save(context, &id, &memory, &mut stored).await?;

        if let Some((alert, content)) = self.trouble(context, news).await {
            let key = news.key(alert);
            if memory
                .well
                .get(&key)
                .is_some_and(|since| *since > news.moment)
            {
                return Ok(answer);
            }
            // Only a person can close a bypass.
            if alert != Alert::Bypass {
                memory
                    .open
                    .entry(key.clone())
                    .and_modify(|it| *it = news.moment.max(*it))
                    .or_insert(news.moment);
            }
            save(context, &id, &memory, &mut stored).await?;
            return Ok(self
                .post(Some((EventAction::Trigger, &key)), Some(content))
                .await);
        }
        if self.change_events
            && news.event.kind == "runbell.run.applied"
            && self.is_chosen(context, news).await
        {
            let content = describe(
                context,
                news,
                "applied",
                findings(context, news).await.map(|it| it.1).as_ref(),
            );
            answer = self.post(None, Some(content)).await;
        }
        Ok(answer)
    }

    /// In doubt it is.
    async fn is_chosen(&self, context: &Context, news: &News<'_>) -> bool {
        let (reports, selector) = (&context.reports, &self.selector);
        let place = reports
            .place_for(
                [selector],
                news.place.clone(),
                MAX_INDEX_AGE,
                Priority::Active,
            )
            .await;
        let place = place.unwrap_or_else(|_| news.place.clone());
        selector.covers(&place) != Verdict::No
            && reports
                .passes(
                    selector,
                    news.event,
                    Some(&place),
                    format!("sink {}", self.name),
                )
                .await
                .unwrap_or(true)
    }

    async fn trouble(&self, context: &Context, news: &News<'_>) -> Option<(Alert, Content)> {
        let (mut alert, mut what, mut severity) = match news.event.kind.as_str() {
            "runbell.run.errored" => (
                Alert::FailedApply,
                "a run failed, and may have been applying",
                Severity::Error,
            ),
            "runbell.run.stuck" => (Alert::Stuck, "a run is stuck", Severity::Warning),
            "runbell.workspace.drifted" => (Alert::Drift, "has drifted", Severity::Warning),
            "runbell.policy.bypassed" => (
                Alert::Bypass,
                "an apply went around runbell's policies",
                Severity::Critical,
            ),
            "runbell.policy.break_glass" => {
                (Alert::Bypass, "somebody broke glass", Severity::Critical)
            }
            _ => return None,
        };
        if !self.is_chosen(context, news).await {
            return None;
        }
        let (run, found) = findings(context, news).await.unzip();
        if run
            .iter()
            .chain(&news.run)
            .any(|it| it.plan_only == Some(true))
        {
            return None;
        }
        match found
            .as_ref()
            .and_then(|it| it.failed_in)
            .filter(|_| alert == Alert::FailedApply)
        {
            Some(Stage::Apply) => what = "an apply failed",
            Some(Stage::Plan) => {
                (alert, what, severity) = (Alert::FailedPlan, "a plan failed", Severity::Warning)
            }
            Some(Stage::Checks) => {
                (alert, what, severity) = (Alert::FailedPlan, "a check failed", Severity::Warning)
            }
            None => {}
        }
        let is_over = alert == Alert::Stuck && run.is_some_and(|it| !it.stuck || it.is_final);
        if is_over || !self.alerts.contains(&alert) {
            return None;
        }
        let mut content = describe(context, news, what, found.as_ref());
        (content.payload.severity, content.payload.class) =
            (Some(severity), Some(alert.to_string()));
        Some((alert, content))
    }

    /// Pages for real, and resolves at once.
    async fn test(&self, event: &Event) -> Answer {
        let (key, mut content) = (
            format!("runbell/test/{}", event.id),
            Content::new("runbell", "runbell is testing this integration", event.time),
        );
        content.payload.severity = Some(Severity::Info);
        match self
            .post(Some((EventAction::Trigger, &key)), Some(content))
            .await
        {
            answer if answer.result == AttemptResult::Delivered => {
                self.post(Some((EventAction::Resolve, &key)), None).await
            }
            failure => failure,
        }
    }

    /// With no action, it is a change event.
    async fn post(&self, action: Option<(EventAction, &str)>, content: Option<Content>) -> Answer {
        let (routing_key, (event_action, dedup_key)) =
            (self.routing_key.expose_secret(), action.unzip());
        let body = match serde_json::to_vec(&Body {
            routing_key,
            event_action,
            dedup_key,
            content,
        }) {
            Ok(body) => body,
            Err(error) => return AttemptResult::Undeliverable.saying(error),
        };
        {
            let mut last_sent = self.last_sent.lock().await;
            sleep_until(last_sent.map_or_else(Instant::now, |it| it + GAP)).await;
            *last_sent = Some(Instant::now());
        }
        let url = if action.is_some() {
            &self.endpoint.url
        } else {
            &self.change_url
        };
        let mut answer = self
            .endpoint
            .send(self.endpoint.post_to(url.clone(), "application/json", body))
            .await;
        answer.text = answer.text.replace(routing_key, "…");
        if answer.result == AttemptResult::Throttled {
            // It sends no `Retry-After`, and advises at least this.
            answer.retry_after.get_or_insert(Duration::from_secs(30));
        }
        answer
    }
}

impl Transport for PagerDuty {
    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(self.endpoint.reach())
    }

    fn is_ordered_by_workspace(&self) -> bool {
        true
    }

    fn send<'a>(&'a self, context: &'a Context, event: &'a Event) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let Some(place) = place_of(&event.data) else {
                return match event.kind.as_str() {
                    "runbell.test" => self.test(event).await,
                    _ => AttemptResult::Skipped.saying(""),
                };
            };
            let run = event.run();
            let moment = (
                run.as_ref().map_or(event.time, |it| it.updated_at),
                event.sequence,
            );
            let told = self
                .tell(
                    context,
                    &News {
                        event,
                        place,
                        run,
                        moment,
                    },
                )
                .await;
            told.unwrap_or_else(|error| AttemptResult::Deferred.saying(error))
        })
    }
}

async fn save(context: &Context, id: &str, memory: &Memory, stored: &mut Memory) -> Result<()> {
    if memory != stored {
        let mut tx = context.runtime.store.write().await?;
        tx.save_alerts(id, memory, context.runtime.after(MEMORY))
            .await?;
        tx.commit().await?;
        stored.clone_from(memory);
    }
    Ok(())
}

/// With the run as it is now.
async fn findings(context: &Context, news: &News<'_>) -> Option<(Run, Findings)> {
    context
        .try_details(&news.run.as_ref()?.id)
        .await
        .map(|it| (it.run, it.findings))
}

fn describe(context: &Context, news: &News<'_>, what: &str, found: Option<&Findings>) -> Content {
    let (workspace, error) = (
        &news.place.workspace,
        found.and_then(|it| it.error.as_deref()),
    );
    let first_line = error
        .map(|it| format!(": {}", headline(it, 300)))
        .unwrap_or_default();
    let mut content = Content::new(
        workspace,
        &format!("{workspace}: {what}{first_line}"),
        news.moment.0,
    );
    let commit = found.and_then(|it| it.commit.as_ref());
    content.detail("error", error);
    content.detail("plan", found.and_then(|it| it.plan.as_ref()));
    content.detail("commit", commit.map(|it| &it.sha));
    content.detail("commit_author", commit.and_then(|it| it.author.as_ref()));
    content.detail("project", news.place.project_name.as_ref());
    if let Some(run) = &news.run {
        content.detail("run", Some(&run.id));
        content.detail("message", run.written_message());
        content.detail("bypassed", run.bypassed.as_ref());
        content.detail("decision", run.action.as_ref());
        content.link("The run in Terraform", run.url.as_ref());
        content.link(
            "The run in runbell",
            context
                .runtime
                .interests()
                .link(format_args!("runs/{}", run.id)),
        );
    } else if let Some(notice) = news.event.data_as::<WorkspaceNotice>() {
        content.detail("message", notice.message);
        content.link(
            "The workspace in runbell",
            context
                .runtime
                .interests()
                .link(format_args!("workspaces/{workspace}")),
        );
        content.detail(
            "assessment",
            notice.assessment.as_ref().and_then(|it| it.id.as_ref()),
        );
        content.detail(
            "resources_drifted",
            notice.assessment.and_then(|it| it.resources_drifted),
        );
    }
    content.link("The commit", commit.and_then(|it| it.url.as_ref()));
    content
}

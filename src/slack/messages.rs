//! One message per run and channel, kept up to date.
//!
//! An event is only the cue: what is rendered is the run as it stands. So a burst of events comes
//! to one update, and whichever event is last shows the last state.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Slack, buttons, client, place_of,
    tasks::{self, Task},
};
use crate::{
    api::{Details, Event, Phase, Run, RunId, TypePattern},
    domain::{
        access::Permit,
        delivery::{Answer, AttemptResult, Filter},
        names::SlackId,
        selector::Selector,
        time::TimeExt,
    },
    runtime::{self, Runtime},
    services::{
        actions::cannot_act_in,
        delivery::{Context, Transport},
    },
    sinks::{Card, block_kit::Message},
};

/// From its last update. After that, a run that moves gets a new message.
const LIFETIME: Duration = Duration::from_hours(90 * 24);
/// For details that TFE did not give. The run's later events wait meanwhile.
const MAX_REREADS: u32 = 4;

pub struct Channel {
    pub slack: Arc<Slack>,
    pub id: SlackId,
}

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Posted {
    pub ts: Option<String>,
    /// Of what the message shows.
    digest: String,
    has_error_in_thread: bool,
    rereads: u32,
    /// The last that were read. They are read again only when they matter.
    details: Option<Details>,
}

impl Posted {
    pub async fn load(runtime: &Runtime, channel: &SlackId, run: &RunId) -> runtime::Result<Self> {
        let posted = runtime
            .store
            .read()
            .slack_message(channel, run, runtime.now())
            .await?;
        Ok(posted.unwrap_or_default())
    }

    async fn save(&self, runtime: &Runtime, channel: &SlackId, run: &RunId) -> runtime::Result<()> {
        let mut tx = runtime.store.write().await?;
        tx.save_slack_message(channel, run, self, runtime.after(LIFETIME))
            .await?;
        Ok(tx.commit().await?)
    }
}

fn patterns(names: &[&str]) -> impl Iterator<Item = TypePattern> {
    names.iter().filter_map(|name| name.parse().ok())
}

/// A route's types and its `if` say which events start a message. Every event of a run may have to update one.
pub fn filter(route: &Filter) -> Filter {
    let always: &[_] = match route.types.is_empty() {
        true => &[
            "runbell.run.*",
            "runbell.approval.*",
            "runbell.policy.*",
            "runbell.rule.reminded",
            "runbell.workspace.*",
        ],
        false => &["runbell.run.*", "runbell.approval.*"],
    };
    Filter {
        types: route
            .types
            .iter()
            .cloned()
            .chain(patterns(always))
            .collect(),
        selector: Selector {
            condition: None,
            ..route.selector.clone()
        },
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Slack(#[from] client::Error),
    #[error(transparent)]
    Service(#[from] runtime::Error),
}

impl Transport for Channel {
    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async { Ok(self.slack.client.installation().await.map(drop)?) })
    }

    fn send<'a>(&'a self, context: &'a Context, event: &'a Event) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let sent = match event
                .run()
                .filter(|it| event.subject == it.id.as_str() && !event.needs_own_message())
            {
                Some(run) => self.show_run(context, event, run).await,
                None => self.announce(context, event).await,
            };
            match sent {
                Ok(answer) => answer,
                Err(Error::Slack(error)) => error.into(),
                Err(Error::Service(error)) => AttemptResult::Unavailable.saying(error),
            }
        })
    }
}

type Sent = Result<Answer, Error>;

impl Channel {
    async fn announce(&self, context: &Context, event: &Event) -> Sent {
        if !self
            .slack
            .is_routed(&context.reports, &self.id, event)
            .await?
        {
            return Ok(AttemptResult::Skipped.saying(""));
        }
        let details = match event.run() {
            Some(run) => context.try_details(&run.id).await,
            None => None,
        };
        let message = Card::of_event(event, details.as_ref()).for_slack([]);
        self.slack.client.post(&self.id, None, &message).await?;
        Ok(AttemptResult::Delivered.saying("posted"))
    }

    async fn show_run(&self, context: &Context, event: &Event, then: Run) -> Sent {
        let (client, runtime) = (&self.slack.client, &context.runtime);
        let mut posted = Posted::load(runtime, &self.id, &then.id).await?;
        if posted.ts.is_some() {
            client.until_free_to_update().await;
        } else if !self
            .slack
            .is_routed(&context.reports, &self.id, event)
            .await?
        {
            return Ok(AttemptResult::Skipped.saying(""));
        }

        let run = current(context, then, &mut posted.details).await?;
        // Its workspace may have been renamed or retagged since the event, or since the message was posted.
        if self
            .slack
            .has_left(&context.reports, &self.id, place_of(&run))
            .await
        {
            return Ok(AttemptResult::Skipped.saying(""));
        }
        let mut card = Card::of_run(&run, posted.details.as_ref());
        let error = card.error.take().filter(|_| !posted.has_error_in_thread);
        let buttons = buttons::for_run(&run, posted.details.as_ref())
            .filter(|_| cannot_act_in(runtime, &run.workspace).is_none());
        let message = card.for_slack(buttons);
        let digest = hex::encode(Sha256::digest(
            serde_json::to_vec(&message).map_err(runtime::Error::from)?,
        ));

        let mut sent = None;
        if digest != posted.digest {
            sent = Some(self.put(&mut posted, &message).await?);
            posted.digest = digest;
            posted.save(runtime, &self.id, &run.id).await?;
        }
        if let Some(error) = error {
            client
                .post(&self.id, posted.ts.as_deref(), &Message::saying(&error))
                .await?;
            posted.has_error_in_thread = true;
            posted.save(runtime, &self.id, &run.id).await?;
            sent = sent.or(Some("posted in the thread"));
        }
        self.plan_reminders(runtime, &run).await?;
        let is_read = |it: &Details| {
            it.run.version == run.version && it.findings.unreadable.iter().all(|it| !it.may_pass)
        };
        let is_lacking =
            (run.needs_person || run.is_final) && !posted.details.as_ref().is_some_and(is_read);
        let rereads = is_lacking && posted.rereads < MAX_REREADS;
        if rereads || posted.rereads > 0 {
            posted.rereads = if rereads { posted.rereads + 1 } else { 0 };
            posted.save(runtime, &self.id, &run.id).await?;
        }
        Ok(match (sent, rereads) {
            (Some(what), false) => AttemptResult::Delivered.saying(what),
            (None, false) => AttemptResult::Skipped.saying(""),
            (Some(what), true) => {
                AttemptResult::Partial.saying(format_args!("{what}, without the run's details"))
            }
            (None, true) => AttemptResult::Deferred.saying("TFE did not give the run's details"),
        })
    }

    async fn put(&self, posted: &mut Posted, message: &Message) -> client::Result<&'static str> {
        let is_out_of_reach = |code: &str| {
            matches!(
                code,
                "message_not_found" | "cant_update_message" | "edit_window_closed"
            )
        };
        if let Some(ts) = &posted.ts {
            match self.slack.client.update(&self.id, ts, message).await {
                Err(client::Error::Refused(code)) if is_out_of_reach(&code) => {}
                updated => return updated.map(|()| "updated"),
            }
        }
        posted.ts = Some(self.slack.client.post(&self.id, None, message).await?);
        Ok("posted")
    }

    async fn plan_reminders(&self, runtime: &Runtime, run: &Run) -> runtime::Result<()> {
        let (now, since) = (runtime.now(), runtime.tfe.clock.ours(run.updated_at));
        let delays = self
            .slack
            .settings
            .remind_after
            .iter()
            .filter(|_| run.needs_person);
        // Of those that are overdue already, one is enough.
        let overdue = delays
            .clone()
            .filter(|delay| since.plus(**delay) <= now)
            .max();
        for delay in delays.filter(|delay| Some(*delay) >= overdue) {
            let name = format!(
                "remind/{}/{}/{}/{}",
                self.id,
                run.id,
                run.status,
                delay.as_millis()
            );
            let task = Task::Remind {
                channel: self.id.clone(),
                run: run.id.clone(),
                status: run.status.clone(),
                after: *delay,
            };
            tasks::enqueue(runtime, &name, &task, since.plus(*delay)).await?;
        }
        Ok(())
    }
}

/// Reads the details when a person has to decide, at the end, and once for an apply that nobody
/// had to confirm. Each read costs calls to TFE.
async fn current(
    context: &Context,
    then: Run,
    details: &mut Option<Details>,
) -> runtime::Result<Run> {
    let run = match context
        .tracking
        .run(&Permit::for_messages(), &then.id)
        .await
    {
        Err(runtime::Error::NotFound(_)) => return Ok(then),
        run => run?,
    };
    let is_known = details
        .as_ref()
        .is_some_and(|it| it.run.version == run.version && it.findings.unreadable.is_empty());
    let is_wanted =
        run.needs_person || run.is_final || (run.phase == Phase::Applying && details.is_none());
    if is_known || !is_wanted {
        return Ok(run);
    }
    let Some(mut fresh) = context.try_details(&run.id).await else {
        return Ok(run);
    };
    fresh.run.timeline = None;
    // The read may have moved the run.
    let run = fresh.run.clone();
    if details.is_none() || fresh.findings.unreadable.iter().all(|it| !it.may_pass) {
        *details = Some(fresh);
    }
    Ok(run)
}

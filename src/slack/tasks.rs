//! The stored work: clicks, commands and reminders. Any of it may be done twice after a crash,
//! so its id is the idempotency key of whatever it asks a service for.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    Current, Slack,
    buttons::{self, Seen},
    client,
    inbound::ModalContext,
    messages::Posted,
    place_of,
    rights::{Denial, Person},
};
use crate::{
    api::{Phase, Remark, RunId, Span, Status},
    domain::{
        access::Permit,
        action::{Action, refuse_if_stale},
        audit::{self, Entry},
        names::SlackId,
        time::TimeExt,
    },
    runtime::{self, IdempotencyKey, Runtime, jobs::Done},
    services::Services,
    sinks::block_kit::Message,
    store::Job,
};

/// For how long after it was due a task is kept, so that a repeat of it is recognized.
const KEPT_FOR: Duration = Duration::from_hours(24);
/// After an outage this long, the person may no longer want what they asked for.
const LIFETIME: Duration = Duration::from_mins(15);
/// For how long a transient failure is retried before the person is told of it.
const RETRY_TIME: Duration = Duration::from_mins(1);
/// Slack's limits are by the minute.
const RATE_LIMIT_RETRY_TIME: Duration = Duration::from_secs(150);
/// A click's trigger opens a form for three seconds.
const FORM_CHECK_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_DELAY: Duration = Duration::from_secs(3);

/// Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Click(Click),
    Command {
        person: Person,
        text: String,
        at: Timestamp,
    },
    Remind {
        channel: SlackId,
        run: RunId,
        status: Status,
        after: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Click {
    pub person: Person,
    pub action: Action,
    pub seen: Seen,
    pub comment: Option<String>,
    pub at: Timestamp,
}

/// Returns once the task is on disk. An id that has been used is ignored.
pub async fn enqueue(
    runtime: &Runtime,
    id: &str,
    task: &Task,
    due: Timestamp,
) -> runtime::Result<()> {
    let mut work = runtime.begin().await?;
    if work.tx.slack_task::<Task>(id, work.now).await?.is_some() {
        return Ok(());
    }
    work.tx
        .save_slack_task(id, task, due.max(work.now).plus(KEPT_FOR))
        .await?;
    work.schedule_at(Job::Slack(id.to_owned()), due);
    work.commit().await
}

/// A task's job.
pub async fn work(services: &Services, current: &Current, id: &str) -> Done {
    let (runtime, slack) = (&services.runtime, current.borrow().clone());
    let task = runtime.store.read().slack_task(id, runtime.now()).await?;
    let Some((slack, task)) = slack.zip(task) else {
        return Ok(None);
    };
    let pause = slack.work(services, id.to_owned(), task).await;
    Ok(pause.map(|pause| runtime.after(pause)))
}

impl Slack {
    /// Returns how soon to try again.
    async fn work(&self, services: &Services, name: String, task: Task) -> Option<Duration> {
        let key = IdempotencyKey(Some(name));
        let (person, at) = match &task {
            Task::Click(Click { person, at, .. }) | Task::Command { person, at, .. } => {
                (person, *at)
            }
            Task::Remind {
                channel,
                run,
                status,
                after,
            } => return self.remind(services, channel, run, status, *after).await,
        };
        let waited = services.runtime.now().elapsed_since(at);
        let reply = match &task {
            _ if waited > LIFETIME => Err(Denial::Because(
                "runbell was down for too long to act on that. Check the run, and ask again."
                    .to_owned(),
            )),
            Task::Click(click) => self.click(services, click, &key).await.map(|()| None),
            Task::Command { text, .. } => {
                self.command(services, person, text, &key).await.map(Some)
            }
            Task::Remind { .. } => Ok(None),
        };
        let message = match reply {
            Ok(message) => message?,
            Err(Denial::Slack(client::Error::RateLimited(pause)))
                if waited.saturating_add(pause) < RATE_LIMIT_RETRY_TIME =>
            {
                return Some(pause.max(Duration::from_secs(1)));
            }
            Err(
                Denial::Slack(client::Error::Unreachable(_))
                | Denial::Service(runtime::Error::Store(_)),
            ) if waited < RETRY_TIME => {
                return Some(RETRY_DELAY);
            }
            Err(denial) => {
                tracing::info!(user = %person.id, %denial, "refused a request from Slack");
                let entry = match &task {
                    Task::Click(click) => Entry::new(click.action.into()).on(&click.seen.run),
                    _ => Entry::new(audit::Action::Request),
                };
                self.record_refusal(services, person, entry, &denial).await;
                Message::saying(&denial.to_string())
            }
        };
        self.tell(person, &message).await;
        None
    }

    /// The shared message shows that it worked, so only a refusal needs a reply.
    async fn click(
        &self,
        services: &Services,
        click: &Click,
        key: &IdempotencyKey,
    ) -> Result<(), Denial> {
        let rights = self.rights_of(&click.person).await?;
        rights.refresh_name_of(services, &click.seen.run).await?;
        let Seen { run, status } = &click.seen;
        let permit = rights.permit(services, run, click.action, key).await?;
        let remark = Remark::from(click.comment.clone());
        services
            .actions
            .act(&permit, run, remark, Some(status.clone()), key)
            .await?;
        Ok(())
    }

    /// Everything is checked again when the modal is submitted.
    pub(super) async fn ask_for_reason(
        &self,
        services: &Services,
        person: Person,
        seen: Seen,
        trigger_id: &str,
    ) {
        let open = async {
            let run = match timeout(FORM_CHECK_TIMEOUT, self.rights_of(&person)).await {
                // The form shows no more than the message that was clicked, if the run still belongs there.
                Err(_) | Ok(Err(Denial::Slack(client::Error::RateLimited(_)))) => {
                    let run = services
                        .tracking
                        .run(&Permit::for_messages(), &seen.run)
                        .await?;
                    if !self
                        .reaches(&services.reports, &person.channel, place_of(&run))
                        .await
                    {
                        return Err(Denial::Because(
                            "That run no longer belongs in this channel.".to_owned(),
                        ));
                    }
                    run
                }
                Ok(rights) => {
                    rights?
                        .admit(services, &seen.run, Action::Override)
                        .await?
                        .1
                }
            };
            refuse_if_stale(
                Action::Override,
                &seen.status,
                &run.id,
                &run.status,
                run.decisions.last().cloned().map(Into::into).as_ref(),
            )
            .map_err(runtime::Error::from)?;
            let context = ModalContext {
                seen: seen.clone(),
                channel: person.channel.clone(),
                response_url: person.response_url.clone(),
            };
            let modal = buttons::override_modal(
                &run,
                serde_json::to_string(&context).map_err(runtime::Error::from)?,
            );
            let opened = self.client.open(trigger_id, &modal).await;
            opened.map_err(|error| {
                Denial::Because(format!("The form did not open; click again. {error}."))
            })
        };
        if let Err(denial) = open.await {
            let entry = Entry::new(audit::Action::Override).on(&seen.run);
            self.record_refusal(services, &person, entry, &denial).await;
            self.tell(&person, &Message::saying(&denial.to_string()))
                .await;
        }
    }

    /// An action that got as far as its request has its entry already.
    async fn record_refusal(
        &self,
        services: &Services,
        person: &Person,
        entry: Entry,
        denial: &Denial,
    ) {
        if !matches!(denial, Denial::Service(runtime::Error::Refused(_))) {
            services
                .audit
                .record_refusal(entry.by(self.actor(person)).refused(denial))
                .await;
        }
    }

    async fn remind(
        &self,
        services: &Services,
        channel: &SlackId,
        id: &RunId,
        status: &Status,
        after: Duration,
    ) -> Option<Duration> {
        let anybody = Permit::for_messages();
        let (run, posted) = match tokio::try_join!(
            services.tracking.run(&anybody, id),
            Posted::load(&services.runtime, channel, id)
        ) {
            Err(runtime::Error::NotFound(_)) => return None,
            Err(_) => return Some(RETRY_DELAY),
            Ok(found) => found,
        };
        let is_routed = self
            .reaches(&services.reports, channel, place_of(&run))
            .await;
        let ts = posted
            .ts
            .filter(|_| run.needs_person && run.status == *status && is_routed)?;
        let what = if run.phase == Phase::NeedsOverride {
            "an override"
        } else {
            "a confirmation"
        };
        let text = format!("{} has waited {} for {what}.", run.workspace, Span(after));
        match self
            .client
            .post(channel, Some(&ts), &Message::saying(&text))
            .await
        {
            Ok(_) => None,
            Err(client::Error::RateLimited(pause)) => Some(pause),
            Err(error) => {
                tracing::warn!(run_id = %id, %error, "cannot post a reminder");
                matches!(error, client::Error::Unreachable(_)).then_some(RETRY_TIME)
            }
        }
    }

    async fn tell(&self, person: &Person, message: &Message) {
        for pause in [1, 3, 0].map(Duration::from_secs) {
            match self
                .client
                .whisper(
                    &person.channel,
                    &person.id,
                    person.response_url.as_deref(),
                    message,
                )
                .await
            {
                Ok(()) => return,
                Err(error) => tracing::warn!(user = %person.id, %error, "cannot reply in Slack"),
            }
            tokio::time::sleep(pause).await;
        }
    }
}

//! `/runbell`. Every reply is private, and covers only the workspaces that are routed to the
//! channel and that a rule lets the person see.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Slack, place_of,
    rights::{Denial, Person, Rights},
};
use crate::{
    api::{
        Kind, OperationRequest, OperationWaitQuery, Phase, Run, RunId, RunsQuery, Several, Span,
        State, Withdrawal, Workspace, WorkspaceRef,
    },
    domain::{
        access::{
            Permit, authorize,
            rights::{Read, Start, Withdraw},
        },
        selector::{Place, Selector},
        text::headline,
        time::TimeExt,
    },
    runtime::{self, IdempotencyKey},
    services::Services,
    sinks::{
        Card,
        block_kit::{Block, Message, Text},
    },
};

const HELP: &str = "\
status [WORKSPACE]: the runs under way, then the latest that ended
pending: the runs that wait for a person, oldest first
why RUN: what a run waits for, would do, or failed with
plan WORKSPACE: start a speculative plan
apply WORKSPACE: start a run, which then waits to be approved
withdraw RUN: take your approval back
A workspace is organization/name. A run is its id or its URL.";

const MAX_LISTED: usize = 15;
const MAX_ENDED: usize = 5;
/// Enough to learn that TFE has refused the run.
const START_TIMEOUT: Duration = Duration::from_secs(10);

impl Slack {
    pub(super) async fn command(
        &self,
        services: &Services,
        person: &Person,
        text: &str,
        key: &IdempotencyKey,
    ) -> Result<Message, Denial> {
        let mut words = text.split_whitespace().map(unwrapped);
        let (verb, argument, rest) = (
            words.next().unwrap_or("help").to_lowercase(),
            words.next(),
            words.next(),
        );
        if verb == "help" {
            return Ok(Message::saying(HELP));
        }
        let session = Session {
            slack: self,
            services,
            person,
            rights: self.rights_of(person).await?,
        };
        if self.routes_to(&person.channel).next().is_none() {
            let channel = &person.channel;
            return Err(Denial::Because(format!(
                "No workspace is routed to this channel. An operator can add {channel} to slack.routes."
            )));
        }
        let workspace = |text: &str| {
            text.parse::<Workspace>()
                .map_err(|error| Denial::Because(format!("{error}.")))
        };
        match (verb.as_str(), argument, rest) {
            ("status", only, None) => session.status(only.map(workspace).transpose()?).await,
            ("pending", None, _) => session.pending().await,
            ("why", Some(run), None) => session.why(run).await,
            ("withdraw", Some(run), None) => session.withdraw(run, key).await,
            ("plan", Some(name), None) => session.start(Kind::Plan, workspace(name)?, key).await,
            ("apply", Some(name), None) => session.start(Kind::Apply, workspace(name)?, key).await,
            _ => Err(Denial::Because(format!(
                "runbell does not understand that. It knows:\n{HELP}"
            ))),
        }
    }
}

/// Slack wraps a URL as `<url|label>`, and people paste names in backticks.
fn unwrapped(word: &str) -> &str {
    word.trim_matches(['<', '>', '`'])
        .split('|')
        .next()
        .unwrap_or_default()
}

struct Session<'a> {
    slack: &'a Slack,
    services: &'a Services,
    person: &'a Person,
    rights: Rights<'a>,
}

impl Session<'_> {
    async fn status(&self, only: Option<Workspace>) -> Result<Message, Denial> {
        let workspace = Several(Vec::from_iter(
            only.and_then(|it| it.to_string().parse().ok()),
        ));
        let query = |is_final| RunsQuery {
            is_final: Some(is_final),
            workspace: workspace.clone(),
            ..RunsQuery::default()
        };
        let (live, mut ended) = (
            self.runs(query(false)).await?,
            self.runs(query(true)).await?,
        );
        ended.truncate(MAX_ENDED);
        let title = format!("{} under way", counted(live.len()));
        let history = Some(Block::header("Ended lately")).filter(|_| !ended.is_empty());
        Ok(Message::new(
            &title,
            [Block::header(&title)]
                .into_iter()
                .chain(listing(&live, self.services.runtime.now()))
                .chain(history)
                .chain(listing(&ended, self.services.runtime.now())),
        ))
    }

    async fn pending(&self) -> Result<Message, Denial> {
        let phase = Several(vec![Phase::NeedsConfirmation, Phase::NeedsOverride]);
        let mut runs = self
            .runs(RunsQuery {
                phase,
                ..RunsQuery::default()
            })
            .await?;
        runs.retain(|run| run.needs_person);
        runs.sort_by_key(|run| run.updated_at);
        let title = format!("{} waiting for a person", counted(runs.len()));
        Ok(Message::new(
            &title,
            [Block::header(&title)]
                .into_iter()
                .chain(listing(&runs, self.services.runtime.now())),
        ))
    }

    async fn find_run(&self, text: &str) -> Result<Run, Denial> {
        let id = RunId::from_pasted(text)
            .ok_or_else(|| Denial::Because("Give a run's id (run-…) or its URL.".to_owned()))?;
        self.rights.refresh_name_of(self.services, &id).await?;
        // From the store first: a refused question must not have the run tracked and announced.
        match self.services.tracking.run(&self.reader(), &id).await {
            Ok(run) if self.sees_run(&run).await => Ok(run),
            Ok(_) | Err(runtime::Error::NotFound(_)) => Err(hidden(&id)),
            Err(error) => Err(error.into()),
        }
    }

    async fn withdraw(&self, text: &str, key: &IdempotencyKey) -> Result<Message, Denial> {
        let run = self.find_run(text).await?;
        let permit = authorize(&self.rights.principal_in(&run.workspace)?, Withdraw)?;
        self.services
            .policies
            .withdraw(&permit, &run.id, Withdrawal::default(), key)
            .await?;
        Ok(Message::saying(&format!(
            "Your approval of {} is withdrawn.",
            run.id
        )))
    }

    async fn why(&self, text: &str) -> Result<Message, Denial> {
        let id = self.find_run(text).await?.id;
        let details = self.services.reports.details(&self.reader(), &id).await?;
        // The read may have shown a rename.
        if !self.sees_run(&details.run).await {
            return Err(hidden(&id));
        }
        let mut card = Card::of_run(&details.run, Some(&details));
        card.fact("Waiting", details.waiting.as_ref());
        card.fact(
            "Not shown",
            details
                .findings
                .unreadable
                .first()
                .map(|it| format!("{}: {}", it.part, it.reason)),
        );
        Ok(card.for_slack([]))
    }

    async fn start(
        &self,
        kind: Kind,
        workspace: Workspace,
        key: &IdempotencyKey,
    ) -> Result<Message, Denial> {
        let (reports, channel) = (&self.services.reports, &self.person.channel);
        let afresh =
            self.slack
                .described_within(Duration::ZERO, reports, channel, workspace.clone().into());
        if self.rights.principal_in(&workspace).is_err() || !self.sees(afresh.await).await {
            return Err(Denial::Because(format!(
                "{workspace} is not a workspace that you can reach from this channel."
            )));
        }
        let principal = self.rights.principal_in(&workspace)?;
        let request = OperationRequest {
            workspace: Some(WorkspaceRef::Name(workspace.clone())),
            kind,
            ..OperationRequest::default()
        };
        let mut operation = self
            .services
            .operations
            .start(&authorize(&principal, Start)?, request, key)
            .await?;
        let deadline = Instant::now() + START_TIMEOUT;
        while operation.state == State::Pending
            && Instant::now() < deadline
            && !self.services.runtime.stopping.is_cancelled()
        {
            let query = OperationWaitQuery {
                after_version: Some(operation.version),
                ..OperationWaitQuery::default()
            };
            operation = self
                .services
                .operations
                .wait(
                    &authorize(&principal, Read)?,
                    &operation.id,
                    &query,
                    deadline,
                )
                .await?
                .operation;
        }
        let (id, detail) = (
            &operation.id,
            operation.detail.as_deref().unwrap_or("no run yet"),
        );
        Ok(Message::saying(&match operation.runs.last() {
            Some(run) if kind == Kind::Plan => {
                format!("Started {run}, a speculative plan of {workspace}.")
            }
            Some(run) => format!("Started {run} in {workspace}. It will wait to be approved."),
            None => format!(
                "The {kind} of {workspace} ({id}) is {}: {detail}.",
                operation.state
            ),
        }))
    }

    /// Those that the person may see, in the first `MAX_PAGES` of the channel's.
    async fn runs(&self, mut query: RunsQuery) -> Result<Vec<Run>, Denial> {
        const MAX_PAGES: usize = 10;
        query.limit = Some(1000);
        let mut seen = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self
                .services
                .overview
                .runs(&self.reader(), query.clone())
                .await?;
            for run in page.runs {
                if seen.len() >= MAX_ENDED && run.is_final {
                    return Ok(seen);
                }
                if self.sees_run(&run).await {
                    seen.push(run);
                }
            }
            query.cursor = page.next;
            if query.cursor.is_none() {
                break;
            }
        }
        Ok(seen)
    }

    /// Limited as far as the channel's routes can be without knowing projects and tags.
    fn reader(&self) -> Permit<Read> {
        let patterns = self
            .slack
            .routes_to(&self.person.channel)
            .map(|route| &route.filter.selector.workspaces);
        let limited: Option<Vec<_>> = patterns
            .map(|it| Some(it.clone()).filter(|it| !it.is_empty()))
            .collect();
        Permit::for_messages_about(Selector::of_workspaces(
            limited.unwrap_or_default().concat(),
        ))
    }

    async fn sees_run(&self, run: &Run) -> bool {
        self.sees(place_of(run)).await
    }

    async fn sees(&self, place: Place) -> bool {
        self.rights.principal_in(&place.workspace).is_ok()
            && self
                .slack
                .reaches(&self.services.reports, &self.person.channel, place)
                .await
    }
}

fn hidden(id: &RunId) -> Denial {
    Denial::Because(format!(
        "There is no run {id} that you can see from this channel."
    ))
}

fn counted(runs: usize) -> String {
    match runs {
        0 => "No runs".to_owned(),
        1 => "1 run".to_owned(),
        many => format!("{many} runs"),
    }
}

fn listing(runs: &[Run], now: Timestamp) -> impl Iterator<Item = Block> {
    let entry = move |run: &Run| {
        let minutes = now.elapsed_since(run.updated_at).as_secs() / 60;
        let age = if minutes == 0 {
            "just now".to_owned()
        } else {
            format!("{} ago", Span(Duration::from_mins(minutes)))
        };
        let card = Card::of_run(run, None);
        let words = format!(
            "{}{}, {age} · {} · {}",
            card.title,
            run.approvals
                .as_ref()
                .filter(|_| run.needs_person)
                .map(|it| format!(", {it}"))
                .unwrap_or_default(),
            run.id,
            headline(&card.message.unwrap_or_default(), 60)
        );
        Block::context(
            [Text::plain(&words, 2000)]
                .into_iter()
                .chain(run.url.as_deref().and_then(|url| Text::link(url, "Open"))),
        )
    };
    let more = runs.len().checked_sub(MAX_LISTED).filter(|more| *more > 0);
    runs.iter()
        .take(MAX_LISTED)
        .filter_map(entry)
        .chain(more.map(|more| Block::text(&format!("… and {more} more"))))
}

//! Incoming webhooks of chat services: one message for each event that a person needs.

use futures_util::future::BoxFuture;

use super::{
    block_kit::{Block, Message, Text},
    card::{Card, Tone},
    endpoint::Endpoint,
};
use crate::{
    api::{Confirm, Event, Operation, Phase, Run, TypePattern},
    domain::delivery::{Answer, AttemptResult},
    services::delivery::{Context, Transport},
};

pub type Render = fn(&Card) -> serde_json::Result<Vec<u8>>;

pub struct Chat {
    pub endpoint: Endpoint,
    pub render: Render,
    /// The operator has not chosen the types, so it is for us to spare people the noise.
    pub is_selective: bool,
}

pub fn default_types() -> Vec<TypePattern> {
    super::types(&[
        "run.needs_confirmation",
        "run.needs_override",
        "operation.waiting",
        "run.errored",
        "run.applied",
        "workspace.drifted",
        "policy.*",
        "rule.reminded",
    ])
}

impl Transport for Chat {
    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(self.endpoint.reach())
    }

    fn send<'a>(&'a self, context: &'a Context, event: &'a Event) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let operation = event.data_as::<Operation>();
            let run = event.run();
            let needs_nobody = match (&operation, &run) {
                // Unless a guard or a policy has held it, the run's own event has said so.
                (Some(operation), run) => {
                    (operation.held_because.is_none() && operation.confirm != Confirm::Auto)
                        || run
                            .as_ref()
                            .is_some_and(|run| run.phase != Phase::NeedsConfirmation)
                }
                _ if event.needs_own_message() => false,
                (None, Some(run)) if run.phase == Phase::NeedsConfirmation => {
                    context.reports.confirms_itself(run).await
                }
                (None, run) => run.as_ref().is_some_and(|run| run.plan_only == Some(true)),
            };
            if self.is_selective && needs_nobody {
                return AttemptResult::Skipped.saying("");
            }
            let has_more = |run: &Run| {
                !event.is_report() && !matches!(run.phase, Phase::Queued | Phase::Planning)
            };
            let details = match run.filter(has_more) {
                Some(run) => context.try_details(&run.id).await,
                None => None,
            };
            if self.is_selective
                && details
                    .as_ref()
                    .is_some_and(|it| it.run.plan_only == Some(true))
            {
                return AttemptResult::Skipped.saying("");
            }
            match (self.render)(&Card::of_event(event, details.as_ref())) {
                Ok(body) => {
                    self.endpoint
                        .send(self.endpoint.post("application/json", body))
                        .await
                }
                Err(error) => AttemptResult::Undeliverable.saying(error),
            }
        })
    }
}

pub fn render_for_slack(card: &Card) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&card.for_slack([]))
}

impl Card {
    /// `more` goes before the link.
    pub fn for_slack(&self, more: impl IntoIterator<Item = Block>) -> Message {
        let sign = match self.tone {
            Tone::Neutral => "⚪",
            Tone::Good => "🟢",
            Tone::NeedsPerson => "🟡",
            Tone::Bad => "🔴",
        };
        let blocks = [
            Some(Block::header(&format!("{sign} {}", self.title))),
            self.is_destroy.then(|| Block::header("🚨 DESTROY RUN 🚨")),
            self.message.as_deref().map(Block::text),
            self.resources.as_deref().map(Block::text),
            Block::facts(&self.facts),
            self.checks.as_deref().map(Block::text),
            self.error.as_deref().map(Block::text),
        ];
        let link = Block::context(
            self.url
                .as_deref()
                .and_then(|url| Text::link(url, "Open in Terraform")),
        );
        let mark = if self.is_destroy { "DESTROY " } else { "" };
        Message::new(
            &format!("{mark}{}", self.title),
            blocks.into_iter().flatten().chain(more).chain(link),
        )
    }
}

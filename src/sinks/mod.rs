//! The kinds of sink. Each only renders and sends; the delivery service orders, retries and rate-limits.

pub mod block_kit;
mod card;
mod chat;
mod endpoint;
mod nats;
mod otlp;
mod pagerduty;
mod teams;
mod webhook;

use std::time::Duration;

use anyhow::Context;

pub use self::{
    card::Card,
    endpoint::{http_client, retry_after, unanswered},
};
use self::{chat::Chat, endpoint::Endpoint};
use crate::{
    config::{self, Destination},
    domain::{delivery::Policy, glob::TypePattern},
    services::delivery::{Sink, Transport},
};

pub const ONE_A_SECOND: &[(usize, Duration)] = &[(1, Duration::from_secs(1))];
const TEAMS_LIMITS: &[(usize, Duration)] =
    &[(4, Duration::from_secs(1)), (25, Duration::from_secs(300))];

/// `names` come without the `runbell.`.
fn types(names: &[&str]) -> Vec<TypePattern> {
    names
        .iter()
        .filter_map(|name| format!("runbell.{name}").parse().ok())
        .collect()
}

/// Makes no connection, so a sink that is down stops no start and no reload.
pub fn build(settings: config::Sink) -> anyhow::Result<Sink> {
    let config::Sink {
        name,
        mut filter,
        start,
        retry,
        timeout,
        concurrency,
        destination,
    } = settings;
    let (mut own_filters, selector) = (None, filter.selector.clone());
    let context = || format!("sinks: cannot set up {name}");
    let endpoint = |http| Endpoint::new(http, timeout).with_context(context);
    let mut chat = |endpoint: Endpoint, render| {
        let is_selective = filter.types.is_empty();
        if is_selective {
            filter.types = chat::default_types();
        }
        (
            endpoint.target(),
            Box::new(Chat {
                endpoint,
                render,
                is_selective,
            }) as Box<dyn Transport>,
        )
    };
    let (kind, limits, (target, transport)): (_, &[_], (_, Box<dyn Transport>)) = match destination
    {
        Destination::Webhook { http, keys } => {
            let endpoint = endpoint(http)?;
            (
                "webhook",
                &[],
                (
                    endpoint.target(),
                    Box::new(webhook::Webhook { endpoint, keys }),
                ),
            )
        }
        Destination::Teams(http) => ("teams", TEAMS_LIMITS, chat(endpoint(http)?, teams::render)),
        Destination::SlackWebhook(http) => (
            "slack-webhook",
            ONE_A_SECOND,
            chat(endpoint(http)?, chat::render_for_slack),
        ),
        Destination::PagerDuty(settings) => {
            let sink = pagerduty::PagerDuty::new(name.clone(), selector, settings, timeout)
                .with_context(context)?;
            own_filters = Some(vec![sink.filter()]);
            ("pagerduty", &[], (sink.endpoint.target(), Box::new(sink)))
        }
        Destination::Otlp(http) => {
            let sink = otlp::Otlp::new(endpoint(http)?, selector);
            own_filters = Some(sink.filters());
            ("otlp", &[], (sink.endpoint.target(), Box::new(sink)))
        }
        Destination::Nats(settings) => {
            let target = Vec::from_iter(settings.servers.iter().map(|it| it.as_str())).join(",");
            (
                "nats",
                &[],
                (
                    target,
                    Box::new(nats::Nats::new(settings, timeout).with_context(context)?),
                ),
            )
        }
    };
    Ok(Sink {
        name,
        kind,
        target,
        filters: own_filters.unwrap_or_else(|| vec![filter]),
        start,
        policy: Policy {
            retry,
            concurrency,
            limits,
        },
        transport,
    })
}

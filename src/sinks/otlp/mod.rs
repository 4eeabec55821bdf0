//! OTLP over HTTP: a trace for each run that has ended, under its rollout or its caller's pipeline.

mod spans;
mod wire;

use futures_util::future::BoxFuture;

use self::wire::Span;
use super::{endpoint::Endpoint, types};
use crate::{
    api::{self, Event},
    domain::{
        delivery::{Answer, AttemptResult, Filter},
        names::RolloutId,
        selector::{Selector, Verdict},
        trace::SpanContext,
    },
    runtime::Result,
    services::delivery::{Context, Transport},
};

pub struct Otlp {
    pub endpoint: Endpoint,
    selector: Selector,
}

impl Otlp {
    pub fn new(mut endpoint: Endpoint, selector: Selector) -> Self {
        // People write the collector's address, as its own exporters take it.
        if endpoint.url.path() == "/" {
            endpoint.url.set_path("v1/traces");
        }
        endpoint.bad_request = AttemptResult::Undeliverable;
        Self { endpoint, selector }
    }

    pub fn filters(&self) -> Vec<Filter> {
        let runs = [
            "run.applied",
            "run.plan_finished",
            "run.errored",
            "run.discarded",
            "run.canceled",
            "run.unknown",
        ];
        vec![
            Filter {
                types: types(&runs),
                selector: self.selector.clone(),
            },
            // A rollout is in no one workspace, and its runs need their parent.
            Filter {
                types: types(&["rollout.succeeded", "rollout.failed", "rollout.canceled"]),
                selector: Selector::default(),
            },
        ]
    }

    async fn spans(&self, context: &Context, event: &Event) -> Result<Vec<Span>> {
        if let Some(run) = event.run() {
            if !run.is_final {
                return Ok(Vec::new());
            }
            let history = context.tracking.history(&run.id).await?;
            return Ok(spans::of_run(
                &run,
                &history,
                parent_of(context, &run).await?,
            ));
        }
        let Some(rollout) = event.data_as::<api::Rollout>() else {
            return Ok(vec![spans::of_test(event)]);
        };
        if rollout
            .steps
            .iter()
            .all(|it| self.selector.covers(&it.workspace.clone().into()) == Verdict::No)
        {
            return Ok(Vec::new());
        }
        let url = context
            .runtime
            .interests()
            .link(format_args!("rollouts/{}", rollout.id));
        Ok(vec![spans::of_rollout(
            &rollout,
            caller_of(context, &rollout.id).await?,
            url,
        )])
    }
}

async fn parent_of(context: &Context, run: &api::Run) -> Result<Option<SpanContext>> {
    let operation = match &run.operation {
        Some(id) => context.runtime.store.read().operation(id).await?,
        None => None,
    };
    let Some(operation) = operation.filter(|it| it.runs().any(|id| *id == run.id)) else {
        return Ok(None);
    };
    Ok(
        match (&operation.spec.trace_parent, operation.rollouts.first()) {
            (Some(caller), _) => caller.span(),
            (None, Some(rollout)) => Some(spans::ids_of(
                rollout.as_str(),
                caller_of(context, rollout).await?,
            )),
            (None, None) => None,
        },
    )
}

async fn caller_of(context: &Context, rollout: &RolloutId) -> Result<Option<SpanContext>> {
    let head = context.runtime.store.read().rollout_head(rollout).await?;
    Ok(head.and_then(|it| it.trace_parent?.span()))
}

impl Transport for Otlp {
    fn reach(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(self.endpoint.reach())
    }

    fn send<'a>(&'a self, context: &'a Context, event: &'a Event) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            match self.spans(context, event).await {
                Ok(spans) if spans.is_empty() => AttemptResult::Skipped.saying(""),
                Ok(spans) => {
                    self.endpoint
                        .send(
                            self.endpoint
                                .post("application/x-protobuf", wire::encode(spans)),
                        )
                        .await
                }
                Err(error) => AttemptResult::Deferred.saying(error),
            }
        })
    }
}

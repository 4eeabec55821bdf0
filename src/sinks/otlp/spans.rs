//! Runs and rollouts as spans, in OpenTelemetry's conventions for CI/CD.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::wire::{self, KeyValue, Span};
use crate::{
    api::{self, Phase, State},
    domain::{
        run::{Step, Stretch},
        text::cut,
        trace::SpanContext,
    },
    services::tracking::History,
};

const MAX_VALUE_LENGTH: usize = 500;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Outcome {
    Success,
    Failure,
    Cancellation,
    /// Nobody knows how it ended.
    Error,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Task {
    Queue,
    Plan,
    Checks,
    Wait,
    Apply,
}

/// The ids of whatever is called `name`. They are derived from it, so that a repeat makes no second trace.
pub fn ids_of(name: &str, parent: Option<SpanContext>) -> SpanContext {
    let mut digest = Sha256::digest(name).into_iter();
    let trace = std::array::from_fn(|_| digest.next().unwrap_or_default());
    SpanContext {
        trace: parent.map_or(trace, |it| it.trace),
        span: std::array::from_fn(|_| digest.next().unwrap_or_default()),
    }
}

impl Span {
    fn new(
        id: &str,
        parent: Option<SpanContext>,
        name: String,
        (start, end): (Timestamp, Timestamp),
    ) -> Self {
        let (ids, nanoseconds) = (ids_of(id, parent), |it: Timestamp| {
            it.as_nanosecond().try_into().unwrap_or(0)
        });
        Self {
            trace_id: ids.trace.into(),
            span_id: ids.span.into(),
            parent_span_id: parent.map(|it| it.span.into()).unwrap_or_default(),
            name,
            kind: wire::INTERNAL,
            start_time_unix_nano: nanoseconds(start),
            end_time_unix_nano: nanoseconds(end.max(start)),
            ..Self::default()
        }
    }

    fn pipeline(
        id: &str,
        parent: Option<SpanContext>,
        name: &str,
        times: (Timestamp, Timestamp),
    ) -> Self {
        let mut span = Self {
            kind: wire::SERVER,
            ..Self::new(id, parent, format!("RUN {name}"), times)
        };
        span.set("cicd.pipeline.name", Some(name));
        span.set("cicd.pipeline.action.name", Some("RUN"));
        span.set("cicd.pipeline.run.id", Some(id));
        span
    }

    fn set(&mut self, key: &str, value: Option<impl ToString>) {
        self.attributes
            .extend(value.map(|it| KeyValue::text(key, cut(&it.to_string(), MAX_VALUE_LENGTH))));
    }

    /// `error` is the `error.type` of a failure.
    fn end(&mut self, key: &str, outcome: Outcome, error: impl ToString) {
        self.set(key, Some(outcome));
        if matches!(outcome, Outcome::Failure | Outcome::Error) {
            self.set("error.type", Some(error));
            self.status = Some(wire::Status {
                code: wire::STATUS_ERROR,
            });
        }
    }
}

pub fn of_test(event: &api::Event) -> Span {
    let mut span = Span::pipeline(&event.id, None, "runbell test", (event.time, event.time));
    span.end("cicd.pipeline.result", Outcome::Success, "");
    span
}

pub fn of_rollout(
    rollout: &api::Rollout,
    parent: Option<SpanContext>,
    url: Option<url::Url>,
) -> Span {
    let times = (
        rollout.created_at,
        rollout.finished_at.unwrap_or(rollout.updated_at),
    );
    let mut span = Span::pipeline(
        rollout.id.as_str(),
        parent,
        &format!("rollout {}", rollout.kind),
        times,
    );
    let outcome = match rollout.state {
        State::Succeeded => Outcome::Success,
        State::Canceled => Outcome::Cancellation,
        _ => Outcome::Failure,
    };
    span.end("cicd.pipeline.result", outcome, "step_failed");
    span.set("cicd.pipeline.run.url.full", url);
    span.set("runbell.created_by", Some(&rollout.created_by));
    span.attributes.push(KeyValue::number(
        "runbell.rollout.steps",
        rollout.steps.len() as i64,
    ));
    span
}

/// The run's own span comes first.
pub fn of_run(run: &api::Run, history: &History, parent: Option<SpanContext>) -> Vec<Span> {
    let outcome = match run.phase {
        Phase::Applied | Phase::PlanFinished => Outcome::Success,
        Phase::Errored => Outcome::Failure,
        Phase::Discarded | Phase::Canceled => Outcome::Cancellation,
        _ => Outcome::Error,
    };
    let tasks = tasks_of(&history.stretches, run.created_at);
    let error = match tasks.last() {
        Some((task, ..)) if outcome == Outcome::Failure => format!("{task}_failed"),
        _ => run.status.to_string(),
    };
    let mut root = Span::pipeline(
        run.id.as_str(),
        parent,
        &run.workspace.to_string(),
        (run.created_at, run.updated_at),
    );
    root.end("cicd.pipeline.result", outcome, &error);
    root.set("cicd.pipeline.run.url.full", run.url.as_ref());
    root.set("runbell.status", Some(&run.status));
    root.set("runbell.project", run.project_name.as_ref());
    root.set("runbell.message", run.written_message());
    root.set("runbell.created_by", run.created_by.as_ref());
    root.set("runbell.operation", run.operation.as_ref());
    if let Some(commit) = &history.commit {
        root.set(
            "vcs.repository.name",
            commit
                .repository
                .as_ref()
                .and_then(|it| it.rsplit('/').next()),
        );
        root.set("vcs.ref.head.name", commit.branch.as_ref());
        root.set("vcs.ref.head.revision", Some(&commit.sha));
        root.set(
            "vcs.change.id",
            commit.pull_request.as_ref().map(|it| it.number),
        );
    }
    if let Some(plan) = &history.plan {
        let counts = [
            ("additions", plan.additions),
            ("changes", plan.changes),
            ("destructions", plan.destructions),
        ];
        let count = |(name, count): (&str, Option<u32>)| {
            Some(KeyValue::number(
                &format!("runbell.plan.{name}"),
                count?.into(),
            ))
        };
        root.attributes.extend(counts.into_iter().filter_map(count));
    }

    let (own_ids, mut spans) = (ids_of(run.id.as_str(), parent), vec![root]);
    for (index, (task, start, end)) in tasks.iter().enumerate() {
        let number = tasks.iter().take(index).filter(|it| it.0 == *task).count() + 1;
        let id = format!("{}/{task}/{number}", run.id);
        let mut span = Span::new(&id, Some(own_ids), task.to_string(), (*start, *end));
        span.end(
            "cicd.pipeline.task.run.result",
            if index + 1 == tasks.len() {
                outcome
            } else {
                Outcome::Success
            },
            &error,
        );
        span.set("cicd.pipeline.task.name", Some(task));
        span.set("cicd.pipeline.task.run.id", Some(id));
        span.set("cicd.pipeline.task.run.url.full", run.url.as_ref());
        span.set("cicd.pipeline.task.type", task.kind());
        spans.push(span);
    }
    spans
}

impl Task {
    fn kind(self) -> Option<&'static str> {
        match self {
            Self::Plan => Some("build"),
            Self::Checks => Some("test"),
            Self::Apply => Some("deploy"),
            Self::Queue | Self::Wait => None,
        }
    }
}

/// Each with its start and its end.
fn tasks_of(stretches: &[Stretch], created_at: Timestamp) -> Vec<(Task, Timestamp, Timestamp)> {
    let first = stretches.first().map_or(created_at, |it| it.step.at);
    let mut tasks = vec![(Task::Queue, created_at, first)];
    for Stretch { step, next } in stretches {
        let task = match step.phase.into() {
            Phase::Queued => Task::Queue,
            Phase::Planning => Task::Plan,
            Phase::Checking
                if step.status.as_str() == "planned"
                    && !next.as_ref().is_some_and(follows_checks) =>
            {
                tasks.last().map_or(Task::Plan, |it| it.0)
            }
            Phase::Checking => Task::Checks,
            Phase::NeedsOverride | Phase::NeedsConfirmation => Task::Wait,
            Phase::Applying => Task::Apply,
            _ => continue,
        };
        let end = next.as_ref().map_or(step.at, |it| it.at);
        match tasks.last_mut() {
            Some(last) if last.0 == task => last.2 = end,
            _ => tasks.push((task, step.at, end)),
        }
    }
    tasks
}

/// Every run passes through `planned`, and TFE keeps no time for the start of some checks.
fn follows_checks(step: &Step) -> bool {
    let phase = Phase::from(step.phase);
    step.status.as_str() != "planned"
        && (phase.waits_for_a_person() || matches!(phase, Phase::Checking | Phase::Errored))
}

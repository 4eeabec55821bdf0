//! The spans that follow a request or a job, and the one name of each of their fields.

use std::fmt::Display;

use tracing::{
    Span,
    field::{Empty, display},
};

use crate::{
    domain::names::{OperationId, RolloutId, RuleName, RunId, Workspace},
    store::Job,
};

/// At the level of errors, so that a line has its span whatever `log.level` is.
macro_rules! span {
    ($name:literal, $($own:tt)*) => {
        tracing::error_span!($name, $($own)*, principal = Empty, workspace = Empty, run_id = Empty, operation_id = Empty, rollout_id = Empty)
    };
}

/// A value that has a field in every span.
pub trait Field: Display {
    const NAME: &str;
}

impl Field for RunId {
    const NAME: &str = "run_id";
}

impl Field for OperationId {
    const NAME: &str = "operation_id";
}

impl Field for RolloutId {
    const NAME: &str = "rollout_id";
}

impl Field for Workspace {
    const NAME: &str = "workspace";
}

/// Adds the value to the current span. The text format repeats a field that is recorded twice.
pub fn record<T: Field>(value: &T) {
    Span::current().record(T::NAME, display(value));
}

pub fn record_principal(name: &str) {
    Span::current().record("principal", display(name));
}

pub fn of_request(request_id: &str) -> Span {
    span!("request", %request_id)
}

pub fn of_job(job: &Job) -> Span {
    let span = span!("job", kind = %job.kind(), subject = Empty);
    let field = match job {
        Job::Actions(_) | Job::Report(_) | Job::Review(_) | Job::CommitRun(_) => RunId::NAME,
        Job::Operation(_) => OperationId::NAME,
        Job::Rollout(_) => RolloutId::NAME,
        _ => "subject",
    };
    span.record(
        field,
        Some(job.subject()).filter(|it| !it.is_empty()).map(display),
    );
    span
}

/// A rule's job lasts as long as the process, so its own span would gather the fields of every firing.
pub fn of_firing(rule: &RuleName) -> Span {
    span!("firing", %rule)
}

/// For one of the many reads that a lane makes at once.
pub fn of_read(run_id: &RunId, workspace: &Workspace) -> Span {
    tracing::error_span!("read", %workspace, %run_id)
}

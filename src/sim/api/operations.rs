//! A run's plan, apply and cost estimate.

use serde::Serialize;

use super::document::{Resource, Timestamps, timestamps};
use super::logs;
use super::parts::{Part, View};
use crate::sim::model::Progress;
use crate::sim::{Cost, Failure, Status};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Operation {
    status: &'static str,
    status_timestamps: Timestamps,
    log_read_url: String,
    resource_additions: Option<u32>,
    resource_changes: Option<u32>,
    resource_destructions: Option<u32>,
    resource_imports: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    has_changes: Option<bool>,
}

pub fn plan(view: View) -> Resource {
    let mut plan = operation(
        view,
        Part::Plans,
        [Status::PlanQueued, Status::Planning],
        Failure::Plan,
    );
    plan.has_changes = Some(view.run.has_changes());
    view.resource(Part::Plans, 0, plan)
}

pub fn apply(view: View) -> Resource {
    let apply = operation(
        view,
        Part::Applies,
        [Status::ApplyQueued, Status::Applying],
        Failure::Apply,
    );
    view.resource(Part::Applies, 0, apply)
}

fn operation(
    view: View,
    part: Part,
    [queued, working]: [Status; 2],
    failure: Failure,
) -> Operation {
    let run = view.run;
    let progress = run.progress(working);
    let finished = progress == Progress::Done && run.spec.failure != Some(failure);
    let count = |count| finished.then_some(count);
    Operation {
        status: match progress {
            Progress::Pending if run.status() == queued => "queued",
            Progress::Pending => "pending",
            Progress::Running => "running",
            Progress::Canceled => "canceled",
            Progress::Unreachable => "unreachable",
            Progress::Done if finished => "finished",
            Progress::Done => "errored",
        },
        status_timestamps: timestamps([
            (
                "queued-at",
                run.entered(queued).filter(|_| part == Part::Plans),
            ),
            ("started-at", run.entered(working)),
            ("finished-at", run.left(working).filter(|_| finished)),
        ]),
        log_read_url: logs::url(view, part),
        resource_additions: count(run.spec.changes.add),
        resource_changes: count(run.spec.changes.change),
        resource_destructions: count(run.spec.changes.destroy),
        resource_imports: count(run.spec.changes.import),
        has_changes: None,
    }
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Estimate {
    status: &'static str,
    status_timestamps: Timestamps,
    error_message: Option<&'static str>,
    prior_monthly_cost: Option<String>,
    proposed_monthly_cost: Option<String>,
    delta_monthly_cost: Option<String>,
    resources_count: Option<u32>,
    matched_resources_count: Option<u32>,
    unmatched_resources_count: Option<u32>,
}

pub fn cost_estimate(view: View) -> Option<Resource> {
    let run = view.run;
    let (status, cents) = match (run.progress(Status::CostEstimating), run.spec.cost?) {
        (Progress::Pending, _) => ("pending", None),
        (Progress::Running, _) => ("queued", None),
        (Progress::Canceled, _) => ("canceled", None),
        (Progress::Unreachable, _) => ("unreachable", None),
        (Progress::Done, Cost::Errored) => ("errored", None),
        (Progress::Done, Cost::Skipped) => ("skipped_due_to_targeting", None),
        (
            Progress::Done,
            Cost::Finished {
                prior_cents,
                proposed_cents,
            },
        ) => (
            "finished",
            Some((i64::from(prior_cents), i64::from(proposed_cents))),
        ),
    };
    let estimate = Estimate {
        status,
        status_timestamps: timestamps([
            ("queued-at", run.entered(Status::CostEstimating)),
            ("finished-at", cents.and(run.left(Status::CostEstimating))),
        ]),
        error_message: (status == "errored").then_some("The pricing service did not answer"),
        prior_monthly_cost: cents.map(|(prior, _)| dollars(prior)),
        proposed_monthly_cost: cents.map(|(_, proposed)| dollars(proposed)),
        delta_monthly_cost: cents.map(|(prior, proposed)| dollars(proposed - prior)),
        resources_count: cents.and(Some(5)),
        matched_resources_count: cents.and(Some(4)),
        unmatched_resources_count: cents.and(Some(1)),
    };
    Some(view.resource(Part::CostEstimates, 0, estimate))
}

fn dollars(cents: i64) -> String {
    let sign = if cents < 0 { "-" } else { "" };
    format!("{sign}{}.{:02}", cents.abs() / 100, cents.abs() % 100)
}

//! Plan, apply and policy logs, served without a token from their secret URLs.
//!
//! A log is computed from its run on every read. What has been shown never changes, so a reader
//! can go by offsets.

use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Serialize;

use super::Request;
use super::document::Answer;
use super::parts::{Part, View};
use crate::sim::model::Progress;
use crate::sim::{Changes, Check, Error, Failure, Run, Status, World};

const START: char = '\u{2}';
const END: char = '\u{3}';
const BANNER: &str =
    "Terraform v1.12.2\non linux_amd64\n\u{1b}[1mInitializing plugins and modules...\u{1b}[0m\n";
/// Lines for each kind of change, however large the plan.
const MOST_LINES: u32 = 1000;

pub fn url(view: View, part: Part) -> String {
    let kind: &str = part.into();
    format!(
        "{}/_archivist/{kind}/{}",
        view.world.url,
        part.id(view.run, 0)
    )
}

pub fn read(world: &World, request: &Request, kind: &str, id: &str) -> Answer {
    let part: Part = kind.parse().map_err(|_| Error::NotFound)?;
    let (run, _) = part.find(world, id)?;
    let log = match (part, run.spec.policy_check) {
        (Part::Plans, _) => terraform(world, run, Operation::Plan),
        (Part::Applies, _) => terraform(world, run, Operation::Apply),
        (Part::PolicyChecks, Some(check)) => Some(sentinel(check)),
        _ => return Err(Error::NotFound),
    };
    let number = |name| request.parameter(name)?.parse().ok();
    let (offset, limit) = (
        number("offset").unwrap_or(0),
        number("limit").unwrap_or(usize::MAX),
    );
    let chunk: Vec<_> = log
        .unwrap_or_default()
        .bytes()
        .skip(offset)
        .take(limit)
        .collect();
    Ok(chunk.into_response())
}

/// The policies of every set, and how each ends when the whole ends in `check`.
pub fn policies(check: Check) -> [(&'static str, Check); 3] {
    [
        ("require-owner-tag", Check::Pass),
        ("allowed-regions", Check::Pass),
        ("restrict-instance-size", check),
    ]
}

fn sentinel(check: Check) -> String {
    let lines = policies(check).map(|(name, check)| {
        let level = match check {
            Check::Advisory => "advisory",
            Check::Pass | Check::SoftFail => "soft-mandatory",
            Check::HardFail => "hard-mandatory",
        };
        format!(
            "\n## Policy: baseline/{name} ({level})\n\nResult: {}\n",
            check == Check::Pass
        )
    });
    format!(
        "Sentinel Result: {}\n{}",
        check <= Check::Advisory,
        lines.concat()
    )
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    Plan,
    Apply,
}

/// One line of Terraform's machine-readable output.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(rename = "@level")]
    level: &'a str,
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "@module")]
    module: &'a str,
    #[serde(rename = "@timestamp")]
    timestamp: Timestamp,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Body<'a> {
    Version { terraform: &'a str, ui: &'a str },
    PlannedChange { change: Change },
    ApplyComplete { hook: Change },
    ChangeSummary { changes: Summary },
    Diagnostic { diagnostic: Diagnostic<'a> },
}

#[derive(Serialize)]
struct Change {
    resource: Address,
    action: &'static str,
}

#[derive(Serialize)]
struct Address {
    addr: String,
}

#[derive(Serialize)]
struct Summary {
    add: u32,
    change: u32,
    import: u32,
    remove: u32,
    operation: Operation,
}

#[derive(Serialize)]
struct Diagnostic<'a> {
    severity: &'a str,
    summary: &'a str,
    detail: &'a str,
    address: &'a str,
}

type Entry<'a> = (String, Body<'a>);

/// `None` until the operation starts. The lines appear evenly over its duration, and the last
/// one when it ends.
fn terraform(world: &World, run: &Run, operation: Operation) -> Option<String> {
    let (working, duration, failure) = match operation {
        Operation::Plan => (Status::Planning, run.spec.durations.plan, Failure::Plan),
        Operation::Apply => (Status::Applying, run.spec.durations.apply, Failure::Apply),
    };
    let started = run.entered(working)?;
    let version = Body::Version {
        terraform: "1.12.2",
        ui: "1.2",
    };
    let mut entries = vec![("Terraform 1.12.2".into(), version)];
    entries.extend(resources(run.spec.changes, operation));

    let progress = run.progress(working);
    if progress != Progress::Done {
        let elapsed = run
            .left(working)
            .unwrap_or_else(Timestamp::now)
            .duration_since(started);
        let share = elapsed.as_secs_f64() / world.options.real(duration).as_secs_f64();
        entries.truncate((entries.len() as f64 * share) as usize);
    } else if run.spec.failure == Some(failure) {
        entries.push(diagnostic(&run.spec.error));
    } else {
        entries.push(summary(run.spec.changes, operation));
    }

    let lines = entries.into_iter().filter_map(|(message, body)| {
        let line = Line {
            level: if matches!(body, Body::Diagnostic { .. }) {
                "error"
            } else {
                "info"
            },
            message,
            module: "terraform.ui",
            timestamp: started,
            body,
        };
        Some(serde_json::to_string(&line).ok()? + "\n")
    });
    let ending = match progress {
        Progress::Running => String::new(),
        Progress::Canceled => format!("Interrupt received.\n{END}"),
        _ => END.into(),
    };
    Some(format!(
        "{START}{BANNER}{}{ending}",
        lines.collect::<String>()
    ))
}

fn resources<'a>(changes: Changes, operation: Operation) -> impl Iterator<Item = Entry<'a>> {
    let kinds = [
        ("import", "Import", changes.import),
        ("create", "Creation", changes.add),
        ("update", "Modifications", changes.change),
        ("delete", "Destruction", changes.destroy),
    ];
    kinds.into_iter().flat_map(move |(action, noun, count)| {
        (0..count.min(MOST_LINES)).map(move |index| {
            let addr = format!("terraform_data.{action}[{index}]");
            let resource = Address { addr: addr.clone() };
            let change = Change { resource, action };
            match operation {
                Operation::Plan => (
                    format!("{addr}: Plan to {action}"),
                    Body::PlannedChange { change },
                ),
                Operation::Apply => (
                    format!("{addr}: {noun} complete after 1s"),
                    Body::ApplyComplete { hook: change },
                ),
            }
        })
    })
}

fn summary<'a>(changes: Changes, operation: Operation) -> Entry<'a> {
    let Changes {
        add,
        change,
        destroy,
        import,
    } = changes;
    let message = match operation {
        Operation::Plan => format!("Plan: {add} to add, {change} to change, {destroy} to destroy."),
        Operation::Apply => format!(
            "Apply complete! Resources: {add} added, {change} changed, {destroy} destroyed."
        ),
    };
    let changes = Summary {
        add,
        change,
        import,
        remove: destroy,
        operation,
    };
    (message, Body::ChangeSummary { changes })
}

fn diagnostic(error: &str) -> Entry<'_> {
    let (summary, detail) = error.split_once('\n').unwrap_or((error, ""));
    let diagnostic = Diagnostic {
        severity: "error",
        summary,
        detail,
        address: "terraform_data.create[0]",
    };
    (format!("Error: {summary}"), Body::Diagnostic { diagnostic })
}

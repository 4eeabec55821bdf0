//! `show`, and the words for where a run stands.

use std::io;

use serde::Serialize;

use super::{
    client::{Client, Options},
    output::{self, headline, labelled, line, progress, table, time},
    target::{Target, target},
};
use crate::api::{Commit, Details, Excerpt, Operation, Run};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id or its URL in TFE, a workspace for its current run, or the id of an operation or a rollout
    #[arg(value_parser = target, value_name = "ID")]
    target: Target,
    #[command(flatten)]
    options: Options,
}

/// Whatever is destroyed or replaced is listed, and others while there are fewer than this.
const MAX_RESOURCES: usize = 40;

type Fields = Vec<(&'static str, String)>;

pub async fn run(args: Args) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Explained<'a> {
        #[serde(flatten)]
        run: &'a Run,
        details: &'a Details,
    }
    let client = Client::new(&args.options)?;
    let id = match args.target {
        Target::Run(run) => run.id(&client).await?,
        Target::Rollout(id) => return super::rollout::show(&client, &id, args.options.json).await,
        Target::Operation(id) => {
            let operation = client.operation(&id).await?;
            return Ok(if args.options.json {
                output::json(&operation)
            } else {
                print_operation(&operation)
            }?);
        }
    };
    let details = match client.details(&id).await {
        Err(error) if error.is_early() => {
            progress(format_args!("{error}"));
            Details::bare(client.run(&id).await?)
        }
        details => details?,
    };
    let explained = Explained {
        run: &details.run,
        details: &details,
    };
    Ok(if args.options.json {
        output::json(&explained)
    } else {
        print_run(&details)
    }?)
}

fn print_run(details: &Details) -> io::Result<()> {
    let run = &details.run;
    let by = run.created_by.as_ref().map(|name| format!(" by {name}"));
    let mut fields = vec![
        ("Run", run.id.to_string()),
        ("Workspace", run.workspace.to_string()),
        ("Phase", standing(run)),
        (
            "Created",
            format!("{}{}", time(run.created_at), by.unwrap_or_default()),
        ),
    ];
    fields.extend(
        run.operation
            .as_ref()
            .map(|id| ("Operation", id.to_string())),
    );
    fields.extend(run.url.clone().map(|url| ("URL", url)));
    fields.extend(run.written_message().map(|it| ("Message", it.to_owned())));
    fields.extend(findings(details));
    let approvals = run.approvals.iter().flat_map(|it| &it.given);
    fields.extend(approvals.filter_map(|it| {
        Some((
            "Approval",
            format!("{}: {}", it.person, it.comment.as_ref()?),
        ))
    }));
    let decisions = run.decisions.iter().map(|decision| {
        let why = decision
            .comment
            .as_ref()
            .map(|comment| format!(": {comment}"));
        ("Decision", format!("{decision}{}", why.unwrap_or_default()))
    });
    fields.extend(decisions);
    labelled(fields).iter().try_for_each(line)?;

    line("")?;
    let heading = ["TIME", "STATUS", "PHASE", "LEARNT FROM", "BY"].map(str::to_owned);
    let steps = run.timeline.iter().flatten().map(|step| {
        let (status, phase) = (step.status.to_string(), step.phase.to_string());
        [
            time(step.at),
            status,
            phase,
            step.source.to_string(),
            step.by.clone().unwrap_or_default(),
        ]
    });
    table([heading].into_iter().chain(steps))
}

/// On standard error, beside a command's result, which does not depend on them.
pub async fn tell_findings(client: &Client, run: &crate::api::RunId) {
    match client.details(run).await {
        Ok(details) => labelled(findings(&details))
            .iter()
            .for_each(output::progress),
        Err(error) => {
            output::progress(format_args!("warning: cannot show the run's plan: {error}"))
        }
    }
}

/// What somebody who has to decide, or to fix something, needs to know.
pub fn findings(
    Details {
        run,
        waiting,
        findings,
        ..
    }: &Details,
) -> Fields {
    let is_destroy = run.destroy == Some(true);
    let Excerpt {
        shown,
        rest,
        warning,
    } = findings.excerpt(run, usize::MAX, MAX_RESOURCES);
    let resources = shown
        .iter()
        .map(|it| format!("{:7}  {}", it.action.word(), it.name()));
    let checks: Vec<_> = findings
        .checks
        .iter()
        .map(|check| check.lines().join("\n  "))
        .collect();
    let unreadable = findings
        .unreadable
        .iter()
        .map(|it| format!("{}: {}", it.part, it.reason));
    let fields = [
        ("Waiting", waiting.as_ref().map(ToString::to_string)),
        ("Commit", findings.commit.as_ref().map(commit)),
        (
            "Warning",
            is_destroy.then(|| "this is a DESTROY run".to_owned()),
        ),
        ("Plan", findings.plan.as_ref().map(ToString::to_string)),
        ("Warning", warning),
        (
            "Resources",
            Some(Vec::from_iter(resources.chain(rest)).join("\n")),
        ),
        ("Cost", findings.cost.as_ref().map(ToString::to_string)),
        ("Checks", Some(checks.join("\n"))),
        (
            "Failed in",
            findings.failed_in.map(|it| format!("the {it}")),
        ),
        ("Error", findings.error.clone()),
        ("Not shown", Some(Vec::from_iter(unreadable).join("\n"))),
    ];
    fields
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)))
        .chain(run.policy_facts())
        .collect()
}

fn commit(commit: &Commit) -> String {
    let mut text: String = commit.sha.chars().take(12).collect();
    text.extend(commit.author.as_ref().map(|author| format!(" by {author}")));
    text.extend(commit.branch.as_ref().map(|branch| format!(" on {branch}")));
    text.extend(
        commit
            .message
            .as_deref()
            .map(|message| format!(": {}", headline(message))),
    );
    if let Some(request) = &commit.pull_request {
        text += &format!(
            "\npull request #{} {}",
            request.number,
            request.url.as_deref().unwrap_or_default()
        );
    }
    text
}

fn print_operation(operation: &Operation) -> io::Result<()> {
    let runs = operation.runs.iter().map(|id| match &operation.run {
        Some(run) if run.id == *id => format!("{id}  {}", standing(run)),
        _ => id.to_string(),
    });
    let fields = [
        (
            "Operation",
            format!("{} ({})", operation.id, operation.kind),
        ),
        ("Workspace", operation.workspace.to_string()),
        ("State", state(operation)),
        (
            "Created",
            format!("{} by {}", time(operation.created_at), operation.created_by),
        ),
        ("Revision", operation.revision.clone().unwrap_or_default()),
        ("Message", operation.message.clone().unwrap_or_default()),
        ("Runs", Vec::from_iter(runs).join("\n")),
        ("Warnings", operation.warnings.join("\n")),
        ("Outputs", outputs(operation)),
    ];
    labelled(fields).iter().try_for_each(line)
}

pub fn state(operation: &Operation) -> String {
    match &operation.detail {
        Some(detail) => format!("{}: {detail}", operation.state),
        None => operation.state.to_string(),
    }
}

pub fn outputs(operation: &Operation) -> String {
    let outputs = operation.outputs.iter().flatten();
    outputs
        .map(|(name, value)| format!("{name} = {value}\n"))
        .collect()
}

/// The phase, and whatever else there is to say about where the run stands.
pub fn standing(run: &Run) -> String {
    let phase = run.phase.to_string();
    let approvals = run
        .approvals
        .as_ref()
        .filter(|_| run.needs_person)
        .map(|it| format!("approvals: {it}"));
    let notes = [
        (run.status.as_str() != phase, run.status.as_str()),
        (run.is_final && !run.phase.is_final(), "final"),
        (
            run.phase.waits_for_a_person() && !run.needs_person,
            "decided",
        ),
        (run.lost, "lost"),
        (run.stale && !run.lost, "stale"),
        (run.stuck, "stuck"),
        (run.freeze.is_some(), "frozen"),
        (run.bypassed.is_some(), "bypass"),
        (run.decisions.iter().any(|it| it.break_glass), "broke glass"),
    ];
    let notes: Vec<_> = notes
        .iter()
        .filter_map(|(holds, note)| holds.then_some(*note))
        .chain(approvals.as_deref())
        .collect();
    if notes.is_empty() {
        phase
    } else {
        format!("{phase} ({})", notes.join(", "))
    }
}

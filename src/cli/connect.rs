//! `connect`, and the arguments that it shares with `doctor`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    SettingsFile,
    exit::Exit,
    meter,
    output::{self, line, progress},
};
use crate::{
    api::{Condition, Organization, Tag},
    app::{self, Aim, Connected, Connection, Enforcement, NamePattern, Selection, TaskAim},
};

#[derive(clap::Args)]
pub struct Args {
    /// The organization's name in TFE
    organization: Organization,
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    which: Which,
    /// Give each workspace a configuration of its own, even where its project has one
    #[arg(long, conflicts_with_all = ["rotate", "remove"])]
    per_workspace: bool,
    /// Also install the run task, which shows speculative plans and, if mandatory, enforces policies inside TFE
    #[arg(long, value_name = "MODE", conflicts_with_all = ["rotate", "remove"])]
    run_task: Option<RunTask>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Give every configuration and the run task the first of the webhook secrets, and create none
    #[arg(long, conflicts_with = "remove")]
    rotate: bool,
    /// Delete the configurations and the run task that post to runbell
    #[arg(long)]
    remove: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RunTask {
    /// If runbell is down, runs are delayed and then go on
    Advisory,
    /// If runbell is down, runs fail
    Mandatory,
    /// Remove it, and leave the notifications alone
    Off,
}

#[derive(clap::Args)]
pub struct Which {
    /// Only this project, by name or id; may be repeated
    #[arg(long, value_name = "NAME")]
    project: Vec<String>,
    /// Only the workspaces that match, as in 'prod-*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    workspace: Vec<NamePattern>,
    /// Only the workspaces that have this tag; if repeated, all of them
    #[arg(long)]
    tag: Vec<Tag>,
    /// Only the workspaces for which this CEL expression over `workspace` holds
    #[arg(long = "if", value_name = "EXPRESSION", value_parser = Condition::over_workspace)]
    condition: Option<Condition>,
}

impl From<Which> for Selection {
    fn from(it: Which) -> Self {
        Self {
            projects: it.project,
            workspaces: it.workspace,
            tags: it.tag,
            condition: it.condition,
            per_workspace: false,
        }
    }
}

#[derive(Default, Serialize)]
struct Report {
    dry_run: bool,
    counts: BTreeMap<Connected, usize>,
    results: Vec<Connection>,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let aim = match (args.rotate, args.remove) {
        (true, _) => Aim::Rotate,
        (_, true) => Aim::Remove,
        _ => Aim::Connect,
    };
    let task_aim = match (aim, args.run_task) {
        (Aim::Rotate, _) => Some(TaskAim::Rotate),
        (Aim::Remove, _) | (_, Some(RunTask::Off)) => Some(TaskAim::Remove),
        (_, Some(RunTask::Advisory)) => Some(TaskAim::Install(Enforcement::Advisory)),
        (_, Some(RunTask::Mandatory)) => Some(TaskAim::Install(Enforcement::Mandatory)),
        (Aim::Connect, None) => None,
    };
    let mut report = Report {
        dry_run: args.dry_run,
        ..Report::default()
    };
    let mut causes = BTreeSet::new();
    let hear = |it: Connection, all| {
        meter::count_workspaces(it.done, all);
        if !args.json && it.result < Connected::Unchanged {
            let (would, why) = (
                if args.dry_run { "would be " } else { "" },
                it.detail.as_ref().map(|it| format!(": {it}")),
            );
            // A reader that has gone must not stop the work half way.
            let _ = line(format_args!(
                "{} {would}{}{}",
                it.target,
                it.result,
                why.unwrap_or_default()
            ));
        }
        if it.result == Connected::Failed && causes.insert(it.detail.clone()) {
            progress(format_args!(
                "{} failed: {}",
                it.target,
                it.detail.as_deref().unwrap_or_default()
            ));
        }
        *report.counts.entry(it.result).or_default() += 1;
        report.results.push(it);
    };
    app::connect(
        args.settings.path(),
        &args.organization,
        &Selection {
            per_workspace: args.per_workspace,
            ..args.which.into()
        },
        aim,
        task_aim,
        args.dry_run,
        hear,
    )
    .await?;
    let _ = if args.json {
        output::json(&report)
    } else {
        sum_up(&report)
    };
    Ok(if report.counts.contains_key(&Connected::Failed) {
        Exit::Failure
    } else {
        Exit::Success
    })
}

/// The failures come last, each cause once.
fn sum_up(report: &Report) -> std::io::Result<()> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for it in report
        .results
        .iter()
        .filter(|it| it.result == Connected::Failed)
    {
        by_cause
            .entry(it.detail.as_deref().unwrap_or_default())
            .or_default()
            .push(&it.target);
    }
    for (cause, targets) in by_cause {
        line(format_args!("Failed: {cause}"))?;
        targets
            .iter()
            .try_for_each(|target| line(format_args!("  {target}")))?;
    }
    let counts = Vec::from_iter(
        report
            .counts
            .iter()
            .map(|(result, count)| format!("{count} {result}")),
    );
    line(format_args!(
        "{}{}",
        if report.dry_run {
            "Dry run, so nothing was changed: "
        } else {
            ""
        },
        counts.join(", ")
    ))
}

//! `doctor`.

use serde::Serialize;

use super::{
    SettingsFile,
    connect::Which,
    exit::Exit,
    meter,
    output::{self, line, progress},
};
use crate::{
    api::{Organization, Workspace},
    app::{self, Finding, Level, Observer, ProbeReport},
};

#[derive(clap::Args)]
pub struct Args {
    /// Those to check [default: reconcile.organizations, or all that the TFE tokens see]
    #[arg(value_name = "ORGANIZATION")]
    organizations: Vec<Organization>,
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    which: Which,
    /// Instead, start and discard a plan in this scratch workspace, to see how this TFE behaves
    #[arg(long, value_name = "ORG/NAME", conflicts_with_all = ["organizations", "project", "workspace", "tag"])]
    probe: Option<Workspace>,
    /// Print JSON. It names every workspace; with --probe, it has no names or secrets
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
    #[serde(skip)]
    is_quiet: bool,
}

impl Observer for Report {
    fn found(&mut self, finding: Finding) {
        // The exit code is the result, whether or not anybody reads this.
        if !self.is_quiet {
            let _ = line(format_args!(
                "{:8} {:11} {}",
                finding.level, finding.check, finding.detail
            ));
            let _ = finding
                .fix
                .as_ref()
                .map(|fix| line(format_args!("{:20} Fix: {fix}", "")));
        }
        self.findings.push(finding);
    }

    fn surveyed(&mut self, done: usize, all: usize) {
        meter::count_workspaces(done, all);
    }
}

async fn probe(args: &Args, workspace: &Workspace) -> anyhow::Result<Exit> {
    let mut report = ProbeReport::new();
    let outcome = app::probe(args.settings.path(), workspace, &mut report, progress).await;
    match args.json {
        true => output::json(&report)?,
        false => output::table(report.assumptions.iter().map(|it| {
            [
                it.verdict.to_string(),
                it.name.to_string(),
                it.detail.clone(),
            ]
        }))?,
    }
    if report.is_sound() {
        progress("runbell works with this TFE, and needs nothing changed.");
    }
    outcome.map(|()| {
        if report.is_sound() {
            Exit::Success
        } else {
            Exit::Failure
        }
    })
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    if let Some(workspace) = &args.probe {
        return probe(&args, workspace).await;
    }
    let mut report = Report {
        findings: Vec::new(),
        is_quiet: args.json,
    };
    app::doctor(
        args.settings.path(),
        &args.organizations,
        &args.which.into(),
        &mut report,
    )
    .await;
    if args.json {
        let _ = output::json(&report);
    }
    Ok(
        match report.findings.iter().any(|it| it.level == Level::Fault) {
            true => Exit::Failure,
            false => Exit::Success,
        },
    )
}

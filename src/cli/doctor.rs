//! `doctor`.

use serde::Serialize;

use super::{
    SettingsFile,
    connect::{Meter, Which},
    exit::Exit,
    output::{self, line},
};
use crate::{
    api::Organization,
    app::{self, Finding, Level, Observer},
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
    /// Print JSON, which names every workspace
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
    #[serde(skip)]
    is_quiet: bool,
    #[serde(skip)]
    meter: Meter,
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
                .mend
                .as_ref()
                .map(|mend| line(format_args!("{:20} Mend: {mend}", "")));
        }
        self.findings.push(finding);
    }

    fn surveyed(&mut self, done: usize, all: usize) {
        self.meter.show(done, all);
    }
}

pub async fn run(args: Args) -> Exit {
    let mut report = Report {
        findings: Vec::new(),
        is_quiet: args.json,
        meter: Meter::start(),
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
    match report.findings.iter().any(|it| it.level == Level::Fault) {
        true => Exit::Failure,
        false => Exit::Success,
    }
}

//! Where the run task runs, and where it should.

use std::collections::BTreeSet;

use super::{Finding, terraform::about};
use crate::{
    config::Settings,
    domain::{
        names::{Organization, WorkspaceId},
        run_task::{Attachment, Enforcement},
    },
    services::fleet::{Fleet, TaskSurvey},
    tfe::{self, Found},
};

const CHECK: &str = "run task";

/// Also returns the workspaces in which it enforces the policies.
pub async fn check(
    fleet: &Fleet<'_>,
    organization: &Organization,
    settings: &Settings,
) -> Result<(Vec<Finding>, BTreeSet<WorkspaceId>), tfe::Error> {
    let install = format!("runbell connect {organization} --run-task advisory, or mandatory");
    let absent = |detail: String| match settings.forges.is_empty() {
        true => Finding::ok(CHECK, detail),
        false => Finding::warning(
            CHECK,
            format!("{detail}, so the plans of pull requests may go unseen"),
            &install,
        ),
    };
    let finding = match tfe::optional(fleet.survey_task().await)? {
        None => absent(format!(
            "the token may not see the run tasks of {organization}"
        )),
        Some(None) => absent(format!("{organization} has none that posts to runbell")),
        Some(Some(survey)) if !survey.task.is_enabled => {
            Finding::fault(CHECK, format!("it is disabled in {organization}"), install)
        }
        Some(Some(survey)) => return Ok(of_workspaces(&survey, organization)),
    };
    Ok((vec![finding], BTreeSet::new()))
}

fn of_workspaces(
    survey: &TaskSurvey<'_>,
    organization: &Organization,
) -> (Vec<Finding>, BTreeSet<WorkspaceId>) {
    let mut attachments = survey.workspaces.iter().flat_map(|it| &it.1);
    // The same command for the whole organization would give every workspace one level.
    let install = &match attachments.any(Attachment::enforces_policies) {
        true => format!(
            "runbell connect {organization} --run-task mandatory; or advisory, with --workspace so that the others stay mandatory"
        ),
        false => format!("runbell connect {organization} --run-task advisory"),
    };
    let names = |is_it: &dyn Fn(&Found, Option<&Attachment>) -> bool| {
        let chosen = survey
            .workspaces
            .iter()
            .filter(|(found, how)| is_it(found, how.as_ref()));
        Vec::from_iter(chosen.map(|(found, _)| found.place.workspace.clone()))
    };
    let sound = |level, outage| {
        let count = names(&|found, how| {
            !found.skips_tasks
                && how.is_some_and(|it| it.enforcement == level && it.has_our_stages())
        })
        .len();
        (count > 0).then(|| Finding::ok(CHECK, format!("{level} in {count} of {organization}'s workspaces; if runbell is down, their runs {outage}")))
    };
    let findings = [
        about(names(&|_, how| how.is_none()), |which| {
            Finding::warning(CHECK, format!("not attached to {which}"), install)
        }),
        about(
            names(&|_, how| how.is_some_and(|it| !it.has_our_stages())),
            |which| {
                Finding::fault(
                    CHECK,
                    format!("it lacks pre_plan, post_plan or pre_apply in {which}"),
                    install,
                )
            },
        ),
        about(
            names(&|found, how| found.skips_tasks && how.is_some()),
            |which| {
                Finding::fault(
                    CHECK,
                    format!("TFE skips it in {which}"),
                    "use Terraform 1.1.9 or later there",
                )
            },
        ),
        sound(Enforcement::Advisory, "are delayed"),
        sound(Enforcement::Mandatory, "fail"),
    ];
    let enforcing = survey.workspaces.iter().filter(|(found, how)| {
        !found.skips_tasks && how.as_ref().is_some_and(Attachment::enforces_policies)
    });
    (
        findings.into_iter().flatten().collect(),
        enforcing.map(|(found, _)| found.place.id.clone()).collect(),
    )
}

//! Where an apply can go around the policies.

use std::collections::BTreeSet;

use super::{Finding, terraform::about};
use crate::{
    domain::{
        names::{Organization, WorkspaceId},
        policy::Policy,
    },
    runtime::Result,
    tfe::{Found, Session},
};

const CHECK: &str = "policies";

/// It adds the policies that cover any of the `chosen` workspaces to `in_use`. In `enforcing`, a mandatory run task holds TFE to them.
pub async fn check(
    session: Session<'_>,
    organization: &Organization,
    policies: &[Policy],
    chosen: &[Found],
    enforcing: &BTreeSet<WorkspaceId>,
    in_use: &mut BTreeSet<String>,
) -> Result<Vec<Finding>> {
    let needs_labels = chosen
        .iter()
        .any(|found| policies.iter().any(|it| it.needs_labels(&found.to_place())));
    let mut covered = match needs_labels {
        true => session.workspaces(organization, true).await?,
        false => chosen.to_vec(),
    };
    covered.retain(|found| {
        chosen.iter().any(|it| it.place.id == found.place.id)
            && policies.iter().any(|it| it.may_cover(&found.to_place()))
    });
    let is_used = |it: &&Policy| covered.iter().any(|found| it.may_cover(&found.to_place()));
    in_use.extend(
        policies
            .iter()
            .filter(is_used)
            .map(|it| it.name().to_owned()),
    );
    let is_open = |it: &Found| !enforcing.contains(&it.place.id);
    let names = |is_it: &dyn Fn(&Found) -> bool| {
        Vec::from_iter(
            covered
                .iter()
                .filter(|it| is_it(it))
                .map(|it| it.place.workspace.clone()),
        )
    };
    let findings = [
        about(names(&|it| it.auto_applies && !is_open(it)), |which| {
            Finding::warning(
                CHECK,
                format!("the run task fails every auto-apply that needs an approval in {which}"),
                "turn auto-apply off there, also for run triggers",
            )
        }),
        about(
            names(&|it| it.auto_applies && !it.is_local && is_open(it)),
            |which| {
                Finding::warning(
                    CHECK,
                    format!("auto-apply goes around them in {which}"),
                    "turn it off there, also for run triggers",
                )
            },
        ),
        about(names(&|it| it.is_local), |which| {
            Finding::warning(
                CHECK,
                format!("local execution goes around them, unseen, in {which}"),
                "use remote or agent execution",
            )
        }),
        // An organization's owners always have that right, so only the run task rules a workspace out.
        about(names(&is_open), |which| {
            let fix = format!(
                "stop that with `runbell connect {organization} --run-task mandatory`; until then runbell records it as a bypass"
            );
            Finding::warning(
                CHECK,
                format!("whoever may apply in TFE can go around them in {which}"),
                fix,
            )
        }),
    ];
    Ok(findings.into_iter().flatten().collect())
}

pub fn unused(policies: &[Policy], in_use: &BTreeSet<String>) -> Vec<Finding> {
    let finding = |it: &Policy| {
        Finding::warning(
            CHECK,
            format!("`{}` covers no workspace: {}", it.name(), it.selector),
            "check its selector",
        )
    };
    policies
        .iter()
        .filter(|it| !in_use.contains(it.name()))
        .map(finding)
        .collect()
}

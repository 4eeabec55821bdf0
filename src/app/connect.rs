//! `connect`.

use std::path::Path;

use anyhow::ensure;

use super::{load_settings, outside};
use crate::{
    domain::{coverage::Selection, names::Organization},
    runtime::Error,
    services::fleet::{Aim, Connection, Fleet, TaskAim},
    tfe::{self, Priority},
};

/// `report` hears of each project and workspace, with the number of workspaces in all.
pub async fn connect(
    settings_file: Option<&Path>,
    organization: &Organization,
    selection: &Selection,
    aim: Aim,
    task_aim: Option<TaskAim>,
    is_dry_run: bool,
    mut report: impl FnMut(Connection, usize),
) -> anyhow::Result<()> {
    let settings = load_settings(settings_file)?;
    let (hook, client) = (outside::hook(&settings)?, outside::tfe_client(&settings)?);
    ensure!(is_dry_run || !settings.read_only, tfe::Error::ReadOnly);
    // Not the whole budget: the service may be spending the same user's.
    let session = client.session(organization, Priority::Active);
    let session = session.ok_or_else(|| Error::NoTfeToken(organization.to_string()))?;
    let fleet = Fleet::find(session, &hook, organization, selection).await?;
    ensure!(
        !fleet.is_empty(),
        "no workspace of {organization} that the token may see fits what was asked for"
    );
    let mut report = |it| report(it, fleet.workspaces.len());
    // Turning the task off has to work while the service is down, and saving a notification does not.
    if (aim, task_aim) != (Aim::Connect, Some(TaskAim::Remove)) {
        fleet.connect(aim, is_dry_run, &mut report).await?;
    }
    if let Some(aim) = task_aim {
        fleet.connect_task(aim, is_dry_run, report).await?;
    }
    Ok(())
}

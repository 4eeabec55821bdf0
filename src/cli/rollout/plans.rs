//! `rollout review` and `rollout approve`, and the summary that ends `rollout plan`.

use std::io;

use anyhow::Context;

use crate::{
    api::{
        Action, Kind, PlanGroup, PlanGroups, RolloutId,
        text::{counted, some_of},
    },
    cli::{
        bulk,
        exit::{Exit, Usage},
        meter,
        output::{self, line, progress},
    },
    client::{self, Client},
};

/// A group that destroys nothing names only so many of its workspaces.
const MAX_NAMED: usize = 8;

pub async fn read(client: &Client, id: &RolloutId) -> client::Result<PlanGroups> {
    meter::note("reading the plans");
    loop {
        let plans = client.plan_groups(id).await?;
        if plans.unread == 0 {
            return Ok(plans);
        }
        let read = plans.omitted + plans.groups.iter().map(|it| it.runs.len()).sum::<usize>();
        let all = read + plans.unread;
        meter::advance(read, all, &format!("read {read} of {all} plans"));
    }
}

pub fn print(plans: &PlanGroups, with_ids: bool) -> io::Result<()> {
    for group in &plans.groups {
        describe(group, with_ids).iter().try_for_each(line)?;
        line("")?;
    }
    if plans.omitted > 0 {
        let omitted = counted(plans.omitted, "more plan");
        line(format_args!("Not shown: {omitted}, in smaller groups."))?;
    }
    Ok(())
}

fn describe(group: &PlanGroup, with_id: bool) -> Vec<String> {
    let mut lines = vec![match with_id && group.known {
        true => format!("Group {}, {}", group.id, group.headline()),
        false => group.headline(),
    }];
    let resources = group.resources.iter();
    lines.extend(resources.map(|it| format!("  {:7}  {}", it.action.word(), it.name())));
    lines.extend(group.rest.iter().map(|rest| format!("  {rest}")));
    if !group.changed_outputs.is_empty() {
        lines.push(format!(
            "  outputs  {}",
            some_of(&group.changed_outputs, MAX_NAMED)
        ));
    }
    if group.known {
        let most = if group.destroys() {
            usize::MAX
        } else {
            MAX_NAMED
        };
        lines.push(format!(
            "  in {}",
            some_of(group.runs.iter().map(|it| &it.workspace), most)
        ));
    } else {
        lines.extend(
            (group.runs.iter())
                .map(|it| format!("  {}: see `runbell show {}`", it.workspace, it.run)),
        );
    }
    lines
}

pub async fn review(client: &Client, id: &RolloutId, json: bool) -> anyhow::Result<()> {
    let (kind, plans) = (client.rollout(id).await?.kind, read(client, id).await?);
    if json {
        return Ok(output::json(&plans)?);
    }
    print(&plans, kind != Kind::Plan)?;
    match (plans.groups.is_empty(), kind) {
        (true, Kind::Plan) => progress(format_args!("No plan of {id} has finished.")),
        (true, _) => progress(format_args!("No plan of {id} waits for a confirmation.")),
        (false, Kind::Plan) => {}
        (false, _) => progress(format_args!(
            "`runbell rollout approve {id} GROUP` confirms a group's runs."
        )),
    }
    Ok(())
}

/// A group's id stands for its runs, so a run that has come to wait since the review is never confirmed unseen.
pub async fn approve(
    client: &Client,
    id: &RolloutId,
    wanted: &[String],
    comment: Option<String>,
    json: bool,
) -> anyhow::Result<Exit> {
    if wanted.is_empty() && !output::can_ask() {
        let fix =
            format!("with no terminal to ask at, name a group from `runbell rollout review {id}`");
        return Err(Usage(fix).into());
    }
    let is_plan = client.rollout(id).await?.kind == Kind::Plan;
    anyhow::ensure!(
        !is_plan,
        "{id} only plans; start the real one with `runbell rollout apply`"
    );
    let (plans, mut runs) = (read(client, id).await?, Vec::new());
    let known = || plans.groups.iter().filter(|it| it.known);
    for name in wanted {
        known().find(|it| it.id == *name).with_context(|| {
            format!("{id} has no group {name} now, so nothing was confirmed; its runs may have changed, so see `runbell rollout review {id}`")
        })?;
    }
    for group in known() {
        if wanted.contains(&group.id) || (wanted.is_empty() && is_agreed(group).await?) {
            runs.extend(group.runs.iter().cloned());
        }
    }
    for group in plans
        .groups
        .iter()
        .filter(|it| !it.known && wanted.is_empty())
    {
        describe(group, false).iter().for_each(progress);
    }
    anyhow::ensure!(!runs.is_empty(), "nothing was confirmed");
    Ok(bulk::act(client, &runs, Action::Confirm, comment, json).await)
}

async fn is_agreed(group: &PlanGroup) -> io::Result<bool> {
    describe(group, false).iter().for_each(progress);
    output::is_agreed(format!(
        "This approves {}.",
        counted(group.runs.len(), "run")
    ))
    .await
}

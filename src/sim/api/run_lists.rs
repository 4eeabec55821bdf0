//! The two run lists and their filters.

use super::call::Call;
use super::document::{Answer, Document, Paging};
use super::parts::View;
use super::runs;
use crate::sim::{Error, ListOrder, Run, RunId, Status, World};

pub fn of_workspace(world: &World, call: Call, id: &str) -> Answer {
    let asks_for_operations = call.parameter("filter[operation]").is_some();
    let runs = listed(world, call, &call.workspace(world, id)?.runs)?;
    let runs = runs.filter(|run| asks_for_operations || !run.spec.plan_only);
    let (page, paging) = call.page(world, runs);
    answer(world, call, &page, paging)
}

pub fn of_organization(world: &World, call: Call, name: &str) -> Answer {
    call.require(!world.options.dialect.no_organization_run_list)?;
    let runs = listed(world, call, &call.organization(world, name)?.runs)?;
    let has_plan_only = !world.options.dialect.no_plan_only_in_lists
        || call.parameter("filter[operation]").is_some();
    let runs = runs.filter(|run| {
        (has_plan_only || !run.spec.plan_only)
            && call.filter_admits("filter[workspace_names]", &run.workspace_name)
    });
    let (page, mut paging) = call.page(world, runs);
    paging.meta.pagination.total_count = None;
    paging.meta.pagination.total_pages = None;
    paging
        .links
        .retain(|&name, _| name != "first" && name != "last");
    answer(world, call, &page, paging)
}

fn answer(world: &World, call: Call, page: &[&Run], paging: Paging) -> Answer {
    let data: Vec<_> = page
        .iter()
        .map(|run| runs::resource(View::new(world, run, call.token)))
        .collect();
    Document::new(data)
        .include(runs::included(world, call, page)?)
        .paged(paging)
        .ok()
}

/// Applies the order and the filters that both lists have.
fn listed<'a>(
    world: &'a World,
    call: Call<'a>,
    ids: &'a [RunId],
) -> Result<impl Iterator<Item = &'a Run>, Error> {
    let in_group: fn(&Run) -> bool = match call.parameter("filter[status_group]") {
        None => |_| true,
        Some("final") => Run::is_final,
        Some("non_final") => |run| !run.is_final(),
        Some("discardable") => in_discardable_group,
        Some(_) => return Err(Error::BadRequest("Invalid status group".into())),
    };
    let mut runs = Vec::from_iter(world.lookup(ids));
    match world.options.dialect.list_order {
        ListOrder::NewestFirst => runs.reverse(),
        ListOrder::OldestFirst => {}
        ListOrder::ById => runs.sort_by_key(|run| run.id),
    }
    Ok(runs.into_iter().filter(move |run| {
        in_group(run)
            && call.filter_admits("filter[status]", run.status().as_str())
            && call.filter_admits("filter[operation]", operation(run))
            && call.filter_admits("filter[source]", run.source)
            && matches_search(world, call, run)
    }))
}

/// TFE defines this group by status, so it differs from the `is-discardable` flag.
fn in_discardable_group(run: &Run) -> bool {
    use Status::*;
    matches!(
        run.status(),
        Planned
            | PlannedAndSaved
            | CostEstimated
            | PolicyChecked
            | PolicyOverride
            | PostPlanRunning
            | PostPlanCompleted
    )
}

fn operation(run: &Run) -> &'static str {
    match &run.attributes {
        _ if run.spec.plan_only => "plan_only",
        _ if run.spec.save_plan => "save_plan",
        _ if run.spec.destroy => "destroy",
        Some(asked) if asked.refresh_only == Some(true) => "refresh_only",
        Some(asked) if asked.allow_empty_apply == Some(true) => "empty_apply",
        _ => "plan_and_apply",
    }
}

fn matches_search(world: &World, call: Call, run: &Run) -> bool {
    let commit = world
        .version(run.version)
        .ok()
        .and_then(|v| v.commit.as_ref());
    let by_commit = |text: &str| commit.is_some_and(|commit| commit.sha.starts_with(text));
    let by_user = |text: &str| run.spec.author.contains(text);
    match (
        call.parameter("search[user]"),
        call.parameter("search[commit]"),
    ) {
        (None, None) if world.options.dialect.whole_message_search => call
            .parameter("search[basic]")
            .is_none_or(|text| run.message() == text),
        (None, None) => call.parameter("search[basic]").is_none_or(|text| {
            run.message().contains(text)
                || run.id.to_string() == text
                || by_user(text)
                || by_commit(text)
        }),
        (user, sha) => user.is_none_or(by_user) && sha.is_none_or(by_commit),
    }
}

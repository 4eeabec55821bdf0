//! Stages, queues and locks.

use std::time::Duration;

use runbell::sim::Status::*;
use runbell::sim::{Changes, Check, Cost, Failure, Fleet, InventedKind, Person, RunSpec};

use super::support::{Tfe, WORKSPACE, soon};

const PLAN: &str = "pending queuing plan_queued planning";
const APPLY: &str = "confirmed queuing_apply apply_queued applying";

#[tokio::test]
async fn runs_go_through_their_stages_in_order() {
    let auto = RunSpec::auto_apply;
    let soft = Some(Check::SoftFail);
    let everything = RunSpec {
        fetch: true,
        pre_plan: soft,
        tf_policy: soft,
        post_plan: soft,
        cost: Some(Cost::Errored),
        policy_check: soft,
        pre_apply: soft,
        post_apply: Some(Check::HardFail),
        person: Some(Person::Confirms(Duration::ZERO)),
        ..RunSpec::default()
    };
    #[rustfmt::skip]
    let cases = [
        (auto(), format!("{PLAN} planned {APPLY} applied")),
        (RunSpec { changes: Changes::NONE, ..auto() }, format!("{PLAN} planned planned_and_finished")),
        (RunSpec { failure: Some(Failure::Plan), ..auto() }, format!("{PLAN} errored")),
        (RunSpec { failure: Some(Failure::Apply), ..auto() }, format!("{PLAN} planned {APPLY} errored")),
        (RunSpec { policy_check: Some(Check::HardFail), ..auto() }, format!("{PLAN} planned policy_checking errored")),
        (RunSpec { policy_check: soft, ..RunSpec::plan_only() }, format!("{PLAN} planned policy_checking policy_soft_failed")),
        (auto().invent("shelved", Planning, InventedKind::Final), format!("{PLAN} shelved")),
        (everything, "pending fetching fetching_completed \
            pre_plan_running pre_plan_awaiting_decision pre_plan_running pre_plan_completed \
            queuing plan_queued planning planned tf_policy_override tf_policy_checked \
            post_plan_running post_plan_awaiting_decision post_plan_running post_plan_completed \
            cost_estimating cost_estimated policy_checking policy_override policy_checked confirmed \
            pre_apply_running pre_apply_awaiting_decision pre_apply_running pre_apply_completed \
            queuing_apply apply_queued applying post_apply_running post_apply_completed applied".into()),
    ];
    let tfe = Tfe::start().await;
    for (spec, expected) in cases {
        let run = tfe.finish(tfe.start_run(WORKSPACE, spec)).await;
        let statuses: Vec<_> = run.statuses().iter().map(|s| s.as_str()).collect();
        assert_eq!(statuses.join(" "), expected);
    }
}

#[tokio::test]
async fn a_waiting_run_blocks_its_workspace_except_for_plan_only_runs() {
    let tfe = Tfe::start().await;
    let first = tfe.start_run(WORKSPACE, RunSpec::default());
    let [second, third] = [(); 2].map(|()| tfe.start_run(WORKSPACE, RunSpec::auto_apply()));
    tfe.reach(first, Planned).await;
    tfe.finish(tfe.start_run(WORKSPACE, RunSpec::plan_only()))
        .await;
    assert_eq!(tfe.run(second).unwrap().status(), Pending);

    tfe.discard(first).unwrap();
    let (second, third) = (tfe.finish(second).await, tfe.finish(third).await);
    assert!(second.ended_at().unwrap() <= third.entered(Queuing).unwrap());
}

#[tokio::test]
async fn a_manual_lock_holds_runs_until_it_is_lifted() {
    let tfe = Tfe::start().await;
    tfe.lock(WORKSPACE).unwrap();
    let run = tfe.start_run(WORKSPACE, RunSpec::auto_apply());
    tfe.finish(tfe.start_run("acme/other", RunSpec::auto_apply()))
        .await;
    assert_eq!(tfe.run(run).unwrap().status(), Pending);
    tfe.unlock(WORKSPACE).unwrap();
    assert_eq!(tfe.finish(run).await.status(), Applied);
}

#[tokio::test]
async fn run_slots_are_shared_within_an_organization_only() {
    let tfe = Tfe::start().await;
    tfe.configure(|options| options.run_slots = Some(1));
    let first = tfe.start_run("acme/a", RunSpec::auto_apply().hold_at(Planning));
    let second = tfe.start_run("acme/b", RunSpec::auto_apply());
    tfe.finish(tfe.start_run("other/a", RunSpec::auto_apply()))
        .await;
    assert_eq!(tfe.run(second).unwrap().status(), PlanQueued);
    tfe.release(first).unwrap();
    assert_eq!(tfe.finish(second).await.status(), Applied);
}

#[tokio::test]
async fn an_apply_discards_the_saved_plans_that_it_makes_stale() {
    let tfe = Tfe::start().await;
    let saved = RunSpec {
        save_plan: true,
        ..RunSpec::auto_apply()
    };
    let [kept, stale] = [(); 2].map(|()| tfe.start_run(WORKSPACE, saved.clone()));
    tfe.reach(kept, PlannedAndSaved).await;
    tfe.reach(stale, PlannedAndSaved).await;
    tfe.confirm(kept).unwrap();
    assert_eq!(tfe.finish(kept).await.status(), Applied);
    assert_eq!(tfe.finish(stale).await.status(), Discarded);
}

#[tokio::test]
async fn a_large_fleet_ends_by_itself_within_its_slots() {
    let tfe = Tfe::start().await;
    tfe.configure(|options| (options.speed, options.run_slots) = (1e6, Some(10)));
    for (workspace, spec) in Fleet::new(7, 1000).take(2000) {
        tfe.start_run(&workspace, spec);
    }
    soon(tfe.until_idle()).await;

    let runs = tfe.runs();
    for end in [Applied, PlannedAndFinished, Errored, Discarded] {
        assert!(runs.iter().any(|run| run.status() == end), "none {end}");
    }
    let steps = runs.iter().flat_map(|run| run.history.windows(2));
    let busy = steps.filter(|pair| matches!(pair[0].status, Planning | Applying));
    let mut changes: Vec<_> = busy
        .flat_map(|pair| [(pair[0].at, 1), (pair[1].at, -1)])
        .collect();
    changes.sort();
    let in_use = changes.iter().scan(0, |slots, (_, change)| {
        *slots += change;
        Some(*slots)
    });
    assert_eq!(in_use.max(), Some(10));
}

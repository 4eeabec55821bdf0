use std::time::Duration;

use crate::domain::{
    run::{testing::*, *},
    status::{Phase, Statuses},
    time::TimeExt,
};

#[test]
fn every_status_has_its_phase() {
    for (phase, statuses) in [
        (
            Phase::Queued,
            "pending fetching fetching_completed pre_plan_running pre_plan_completed queuing \
             plan_queued",
        ),
        (Phase::Planning, "planning assessing"),
        (
            Phase::Checking,
            "planned tf_policy_checked post_plan_running post_plan_completed cost_estimating \
             cost_estimated policy_checking policy_checked planned_and_saved",
        ),
        (
            Phase::NeedsOverride,
            "policy_override tf_policy_override pre_plan_awaiting_decision \
             post_plan_awaiting_decision pre_apply_awaiting_decision future_awaiting_decision",
        ),
        (
            Phase::Applying,
            "confirmed pre_apply_running pre_apply_completed queuing_apply apply_queued applying \
             post_apply_running post_apply_completed",
        ),
        (Phase::Applied, "applied"),
        (Phase::PlanFinished, "planned_and_finished assessed"),
        (Phase::Errored, "errored policy_soft_failed"),
        (Phase::Discarded, "discarded"),
        (Phase::Canceled, "canceled force_canceled"),
        (Phase::Unknown, "pondering"),
    ] {
        for status in statuses.split_whitespace() {
            // The trigger says "errored" throughout: the status alone decides.
            let bench = Bench::after([webhook("errored", status, 1)]);
            assert_eq!(bench.run().phase, phase, "{status}");
            assert_eq!(bench.run().is_final(), phase.is_final(), "{status}");
            assert_eq!(bench.run().check_at().is_none(), phase.is_final());
            assert_eq!(bench.event_names(), [phase.to_string()]);
        }
    }
}

#[test]
fn a_flag_or_trigger_and_never_the_status_asks_for_confirmation() {
    let read = |status, flag| Observation::read(snapshot(status, flag, 1), None);
    for (observation, phase) in [
        (
            webhook("needs_attention", "planned", 1),
            Phase::NeedsConfirmation,
        ),
        (
            webhook("pending_apply_approval", "cost_estimated", 1),
            Phase::NeedsConfirmation,
        ),
        (
            webhook("cost_estimated", "cost_estimated", 1),
            Phase::Checking,
        ),
        (
            webhook("needs_attention", "policy_override", 1),
            Phase::NeedsOverride,
        ),
        (webhook("needs_attention", "pondering", 1), Phase::Unknown),
        (read("planned", false), Phase::Checking),
        (read("post_plan_completed", true), Phase::NeedsConfirmation),
        (read("pondering", true), Phase::NeedsConfirmation),
        (read("policy_override", true), Phase::NeedsOverride),
    ] {
        assert_eq!(
            Bench::after([observation.clone()]).run().phase,
            phase,
            "{observation:?}"
        );
    }
}

#[test]
fn a_change_within_a_phase_is_an_update() {
    let mut bench = Bench::after([webhook("created", "pending", 0)]);
    bench.read(snapshot("plan_queued", false, 5));
    assert_eq!(bench.event_names(), ["queued", "updated"]);
}

#[test]
fn a_late_webhook_fills_the_timeline_and_emits_nothing() {
    let bench = Bench::after([
        webhook("completed", "applied", 9),
        webhook("created", "pending", 0),
        webhook("applying", "applying", 9),
        webhook("planning", "planning", 2),
    ]);
    let steps = bench.run().timeline.steps().iter();
    let statuses: Vec<_> = steps.map(|step| step.status.as_str()).collect();
    assert_eq!(statuses, ["pending", "planning", "applying", "applied"]);
    assert_eq!(bench.event_names(), ["applied"]);
}

#[test]
fn final_is_final() {
    let mut bench = Bench::after([
        webhook("completed", "applied", 5),
        webhook("errored", "errored", 9),
        webhook("planning", "planning", 20),
    ]);
    bench.read(snapshot("applying", false, 30));
    bench.miss(Miss::Failed);
    assert_eq!(bench.run().phase, Phase::Applied);
    assert_eq!(bench.run().check_at(), None);
    assert_eq!(bench.event_names(), ["applied"]);
}

#[test]
fn a_status_may_recur_after_an_override() {
    let bench = Bench::after([
        webhook("needs_attention", "post_plan_awaiting_decision", 5),
        webhook("planning", "post_plan_running", 9),
    ]);
    assert_eq!(bench.event_names(), ["needs_override", "checking"]);
}

#[test]
fn a_fresh_read_overrides_the_order_and_a_repeat_does_not_undo_it() {
    let waiting = webhook("needs_attention", "post_plan_awaiting_decision", 5);
    let mut bench = Bench::after([waiting.clone()]);
    bench.read(snapshot("post_plan_running", false, 5));
    bench.observe(waiting);
    assert_eq!(bench.event_names(), ["needs_override", "checking"]);
}

#[test]
fn a_read_that_a_webhook_overtook_is_dropped() {
    let mut bench = Bench::after([webhook("planning", "planning", 1)]);
    let version = bench.run().version;
    bench.observe(webhook("applying", "applying", 8));
    bench.observe(Observation::read(
        snapshot("planned", true, 8),
        Some(version),
    ));
    assert_eq!(bench.event_names(), ["planning", "applying"]);
}

#[test]
fn the_timeline_says_which_steps_only_a_read_found() {
    let mut bench = Bench::after([webhook("planning", "planning", 1)]);
    let history = [
        ("planning", 1),
        ("planned", 7),
        ("post_plan_completed", 9),
        ("odd", 8),
    ];
    bench.read(Snapshot {
        history: history
            .map(|(status, at)| (status.parse().unwrap(), time(at)))
            .into(),
        ..snapshot("post_plan_completed", true, 30)
    });
    let steps = bench.run().timeline.steps().iter();
    let steps: Vec<_> = steps
        .map(|it| (it.status.as_str(), it.at, it.source))
        .collect();
    assert_eq!(
        steps,
        [
            ("planning", time(1), Source::Webhook),
            ("planned", time(7), Source::Read),
            ("post_plan_completed", time(9), Source::Read),
        ]
    );
}

#[test]
fn an_unknown_status_ends_a_run_only_when_tfe_lists_it_as_final() {
    let mut bench = Bench::after([webhook("completed", "archived", 1)]);
    bench.read(snapshot("archived", false, 1));
    assert!(!bench.run().is_final());

    bench.read(Snapshot {
        listed_as_final: true,
        ..snapshot("archived", false, 1)
    });
    assert!(bench.run().is_final());
    assert_eq!(bench.run().phase, Phase::Unknown);
    assert_eq!(bench.event_names(), ["unknown", "unknown"]);
    assert_eq!(bench.run().timeline.steps().len(), 1);
}

#[test]
fn a_taught_status_takes_its_phase_and_its_place_in_the_order() {
    let mut bench = Bench::after([]);
    let taught = [("scanning".parse().unwrap(), Phase::Checking)];
    bench.rules.statuses = Statuses::with_taught(taught.into());
    bench.observe(webhook("planning", "scanning", 4));
    assert!(
        bench.skip_to_deadline() >= 120,
        "a taught status needs no look-up"
    );
    bench.observe(webhook("applying", "applying", 4));
    assert_eq!(bench.event_names(), ["checking", "applying"]);
}

#[test]
fn a_webhook_older_than_retention_starts_no_run_but_still_moves_a_tracked_one() {
    let long_after = time(0).plus(rules().retention + Duration::from_mins(1));
    let mut untracked = Bench::after([]);
    let mut tracked = Bench::after([webhook("planning", "planning", 0)]);
    for bench in [&mut untracked, &mut tracked] {
        bench.now = long_after;
        bench.observe(webhook("completed", "applied", 5));
    }
    assert!(untracked.tracked.is_none());
    assert_eq!(tracked.run().phase, Phase::Applied);
}

#[test]
fn a_phase_that_the_run_must_have_passed_counts_as_reached() {
    let reached =
        |bench: &Bench, phase: &str| phase.parse::<Goal>().unwrap().is_reached_by(bench.run());
    let applied = Bench::after([webhook("completed", "applied", 0)]);
    assert!(
        ["queued", "planning", "checking", "applying"]
            .iter()
            .all(|it| reached(&applied, it))
    );
    assert!(!reached(&applied, "needs_confirmation"));
    assert!(!reached(
        &Bench::after([webhook("errored", "errored", 0)]),
        "planning"
    ));
}

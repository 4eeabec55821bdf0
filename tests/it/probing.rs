//! `doctor --probe`.

use futures_util::future::join_all;
use jiff::SignedDuration;
use runbell::sim::{
    Changes, Dialect, Fault, ListOrder, Options, RateLimits, Requests, RunSpec, Status, Triggers,
};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const SCRATCH: &str = "acme/scratch";

async fn with_scratch(dialect: Dialect, spec: RunSpec) -> Rig {
    let mut rig = Rig::prepare(&[]).await;
    rig.sim.configure(|it| {
        *it = Options {
            dialect,
            rate_limits: RateLimits::default(),
            ..it.clone()
        }
    });
    // Enough for a random order to show.
    for _ in 0..6 {
        rig.sim
            .until_final(rig.sim.start_run(SCRATCH, RunSpec::auto_apply()))
            .await
            .unwrap();
    }
    rig.sim.add_workspace("acme", "other");
    rig.script(SCRATCH, spec);
    rig.serve().await;
    rig
}

fn with_verdict(report: &Value, verdict: &str) -> String {
    let assumptions = report["assumptions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["verdict"] == verdict);
    Vec::from_iter(assumptions.map(|it| it["name"].as_str().unwrap())).join(" ")
}

#[tokio::test]
async fn it_tells_each_dialect_and_never_applies() {
    let usual = Dialect::default();
    let lists = "workspace_list_order organization_list_order";
    let cases = [
        (usual, "", ""),
        (
            Dialect {
                triggers: Triggers::Fine,
                ..usual
            },
            "",
            "",
        ),
        (
            Dialect {
                triggers: Triggers::Both,
                cancel_while_queued: true,
                console_logs: true,
                custom_api_path: true,
                notify_undocumented: true,
                force_canceled_status: true,
                no_plan_only_in_lists: true,
                max_log_read: Some(100),
                empty_outputs_while_processing: true,
                no_project_notifications: true,
                no_tag_bindings: true,
                only_run_triggers: true,
                ..usual
            },
            "",
            "",
        ),
        (
            Dialect {
                whole_message_search: true,
                ..usual
            },
            "search",
            "",
        ),
        (
            Dialect {
                list_order: ListOrder::OldestFirst,
                ..usual
            },
            lists,
            "",
        ),
        (
            Dialect {
                list_order: ListOrder::ById,
                ..usual
            },
            lists,
            "",
        ),
        (
            Dialect {
                no_organization_run_list: true,
                ..usual
            },
            "",
            "organization_list_order",
        ),
        (
            Dialect {
                no_action_comments: true,
                ..usual
            },
            "action_comments",
            "",
        ),
        (
            Dialect {
                clock_skew: SignedDuration::from_mins(-3),
                ..usual
            },
            "clock",
            "",
        ),
        (
            Dialect {
                no_rate_limit_headers: true,
                ..usual
            },
            "rate_limit_headers",
            "",
        ),
        (
            Dialect {
                notify_only_observed: true,
                ..usual
            },
            "end_webhook",
            "",
        ),
    ];
    join_all(cases.map(async |(dialect, broken, untested)| {
        let rig = with_scratch(dialect, RunSpec::auto_apply()).await;
        let done = rig
            .administer(&["doctor", "--probe", SCRATCH, "--json"])
            .await;
        let report = done.json();
        assert_eq!(
            (
                &*with_verdict(&report, "broken"),
                &*with_verdict(&report, "untested")
            ),
            (broken, untested),
            "{done:?}"
        );
        assert!(
            done.code == Some(0)
                && done
                    .stderr
                    .starts_with("The probe will start a plan in acme/scratch")
        );
        assert_eq!(
            done.stdout.contains("run:pending_apply_approval"),
            dialect.triggers == Triggers::Fine
        );

        let run = rig.sim.runs().pop().unwrap();
        assert_eq!(
            (run.status(), rig.posts_to("/actions/apply")),
            (Status::Discarded, 0)
        );
        for private in [
            "acme",
            "scratch",
            "127.0.0.1",
            "release-bot",
            rig.sim.token(),
            SECRET,
            &run.id.to_string(),
        ] {
            assert!(!done.stdout.contains(private), "{private}");
        }
    }))
    .await;
}

#[tokio::test]
async fn it_says_what_it_could_not_try_and_fails_without_webhooks() {
    let rig = with_scratch(
        Dialect::default(),
        RunSpec {
            changes: Changes::NONE,
            ..RunSpec::default()
        },
    )
    .await;
    insta::assert_snapshot!(rig.administer(&["doctor", "--probe", SCRATCH]).await.stdout);

    rig.sim.unset_webhook();
    let done = rig
        .administer(&["doctor", "--probe", SCRATCH, "--json"])
        .await;
    assert_eq!(
        (done.code, &*with_verdict(&done.json(), "broken")),
        (Some(1), "webhooks")
    );
}

#[tokio::test]
async fn it_leaves_no_run_behind() {
    let mut rig = with_scratch(
        Dialect::default(),
        RunSpec::default().hold_at(Status::Planning),
    )
    .await;
    rig.sim
        .intercept(Requests::post("/runs$"), Fault::StatusAfter(502));
    rig.sim
        .intercept(Requests::get("/runs?").times(3), Fault::StatusBefore(502));
    let mut probe = rig.spawn_with_settings(&["doctor", "--probe", SCRATCH]);
    probe.until_logged("waiting for its plan").await;
    rig.until_tfe_run(SCRATCH, 6, |run| run.status() == Status::Planning)
        .await;
    assert!(
        rig.administer(&["doctor", "--probe", SCRATCH])
            .await
            .stderr
            .contains("has a run under way")
    );
    probe.signal(Signal::INT);
    let done = probe.finish().await;
    assert!(
        done.code == Some(1) && done.stderr.contains("interrupted"),
        "{done:?}"
    );
    assert_eq!(rig.sim.runs()[6].status(), Status::Canceled);

    rig.set(&[("READ_ONLY", "true")]);
    assert!(
        rig.administer(&["doctor", "--probe", SCRATCH])
            .await
            .stderr
            .contains("read_only")
    );
    assert_eq!(rig.sim.runs().len(), 7);
}

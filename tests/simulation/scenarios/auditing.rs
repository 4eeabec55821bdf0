//! The audit log.

use std::time::Duration;

use runbell::sim::RunSpec;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    app::simulation::rig::{people::*, *},
    domain::time::Clock,
};

async fn with_history() -> Rig {
    let rig = Rig::under(&production("approvals = 2")).await;
    let run = rig.waiting_in_prod().await;
    rig.act_as("reader", run, "confirm").await;
    rig.act(run, "confirm").await;
    rig.approve("two", run).await;
    rig.approve("three", run).await;
    rig.script(WEB, RunSpec::default());
    let operation = rig
        .post_as("two-again", "/v1/operations", apply(WEB, json!({})))
        .await
        .json["id"]
        .take();
    rig.until_state(operation.as_str().unwrap(), "succeeded")
        .await;
    rig
}

#[tokio::test(start_paused = true)]
async fn it_says_who_did_what_and_how_and_what_came_of_it() {
    let rig = with_history().await;
    let in_prod = [
        "reader confirm refused",
        "root confirm refused",
        "two approve ok",
        "three approve ok",
        "three confirm ok",
    ];
    let in_web = ["two-again start ok", "two-again confirm ok"];
    assert_eq!(
        rig.audit_lines("").await,
        [&["- startup ok"][..], &in_prod, &in_web].concat()
    );
    assert_eq!(rig.audit_lines("workspace=acme/prod-*").await, in_prod);
    assert_eq!(
        rig.audit_lines("person=dev-2@example.com").await,
        [&in_prod[2..3], &in_web].concat()
    );
    assert_eq!(rig.audit_lines("result=refused,failed").await, in_prod[..2]);
    assert_eq!(rig.audit_lines("person=reader").await, in_prod[..1]);

    let last = rig.audit("").await.pop().unwrap();
    let fields =
        ["person", "signed_in_with", "via", "workspace"].map(|key| last[key].as_str().unwrap());
    assert_eq!(fields, ["dev-2", "token", "operation", WEB]);
    let at = last["at"].as_str().unwrap();
    assert_eq!(rig.audit_lines(&format!("since={at}")).await, in_web[1..]);
    assert_eq!(rig.audit(&format!("until={at}")).await.len(), 7);

    let (mut paged, mut cursor) = (Vec::new(), json!(""));
    while let Some(next) = cursor.as_str() {
        let mut page = rig.get(&format!("/v1/audit?limit=3&cursor={next}")).await;
        paged.extend(page["entries"].as_array().unwrap().clone());
        cursor = page["next"].take();
    }
    paged.reverse();
    assert_eq!(paged, rig.audit("").await);
}

#[tokio::test(start_paused = true)]
async fn it_takes_its_own_scope_and_shows_only_the_callers_workspaces() {
    let rig = with_history().await;
    for path in ["/v1/audit", "/v1/events?type=runbell.audit.*"] {
        rig.get_as("reader", path)
            .await
            .assert_problem(403, "`audit` scope");
        let text = rig.get_as("prod-auditor", path).await.text;
        assert!(
            text.contains(PROD) && !text.contains(WEB) && !text.contains("startup"),
            "{text}"
        );
    }
    rig.sim.rename_workspace(PROD, "secret").unwrap();
    rig.run_in("acme/secret", RunSpec::default(), "needs_confirmation")
        .await;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(
        rig.get_as("prod-auditor", "/v1/audit").await.json["entries"],
        json!([])
    );
    for name in [PROD, "acme/secret"] {
        assert_eq!(rig.audit(&format!("workspace={name}")).await.len(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn the_event_log_has_no_audit_events_and_no_gaps_for_them() {
    let rig = with_history().await;
    let is_gapless = |events: &[Value]| {
        (1..)
            .zip(events)
            .all(|(number, it)| it["sequence"] == format!("{number:020}"))
    };
    assert!(is_gapless(&rig.events().await));
    for types in ["", "*", "runbell.*", "*.audit.*"] {
        assert!(
            !rig.get(&format!("/v1/events?type={types}"))
                .await
                .to_string()
                .contains("runbell.audit")
        );
    }
    let events = rig.get("/v1/events?type=runbell.audit.*").await["events"].take();
    assert!(is_gapless(events.as_array().unwrap()));
    assert_eq!(
        (&events[3]["type"], &events[3]["data"]),
        (&json!("runbell.audit.approve"), &rig.audit("").await[3])
    );
    rig.get_as(ADMIN, "/v1/events?type=runbell.audit.*,runbell.run.*")
        .await
        .assert_problem(400, "ask for them alone");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_leaves_a_few_entries_and_a_count() {
    let rig = Rig::under("").await;
    for number in 0..300 {
        assert_eq!(
            rig.get_as(&format!("guess-{number}"), "/v1/runs")
                .await
                .status,
            401
        );
        assert_eq!(rig.get_as("reader", "/v1/audit").await.status, 403);
    }
    sleep(Duration::from_mins(11)).await;
    let entries = rig.audit("action=request").await;
    assert_eq!(entries.len(), 112);
    assert_eq!(entries[110]["detail"], "290 further refusals in 10 minutes");
    assert_eq!(
        (&entries[111]["by"], &entries[111]["detail"]),
        (
            &json!("reader"),
            &json!("200 further refusals in 10 minutes")
        )
    );
    assert!(!json!(entries).to_string().contains("guess"));
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_the_runs_by_a_retention_of_its_own() {
    let rig = Rig::start(&[
        TEAM[0],
        TEAM[1],
        ("RETENTION", "2m"),
        ("AUDIT__RETENTION", "600s"),
    ])
    .await;
    let run = rig.waiting_in_prod().await;
    rig.act(run, "discard").await;
    sleep(Duration::from_mins(8)).await;
    assert!(rig.runs("").await.is_empty());
    assert_eq!(
        rig.audit_lines(&format!("workspace={PROD}")).await,
        ["root discard ok"]
    );

    let since = rig.cluster.clock.now();
    rig.act(rig.waiting_in_prod().await, "discard").await;
    sleep(Duration::from_mins(4)).await;
    let left = rig.audit("").await;
    assert_eq!(
        (left.len(), &left),
        (1, &rig.audit(&format!("since={since}")).await)
    );
    assert_eq!(
        rig.get_as(ADMIN, "/v1/events?type=runbell.audit.*&after=1")
            .await
            .status,
        410
    );
}

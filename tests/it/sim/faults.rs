//! Scripted API faults.

use std::time::Duration;

use runbell::sim::{Fault, Requests};
use serde_json::json;

use super::support::{Tfe, soon};

#[tokio::test]
async fn only_a_fault_after_the_effect_leaves_a_run_behind() {
    for (fault, status, runs) in [
        (Fault::StatusBefore(500), 500, 0),
        (Fault::StatusAfter(502), 502, 1),
        (Fault::RateLimited(Duration::from_millis(43)), 429, 0),
        (Fault::NotJson, 200, 0),
        (Fault::still_processing(), 422, 0),
    ] {
        let tfe = Tfe::start().await;
        tfe.intercept(Requests::post("/runs$"), fault);
        let reply = tfe.create_run(tfe.workspace, json!({})).await;
        assert_eq!((reply.status, tfe.runs().len()), (status, runs));
        if status == 429 {
            assert_eq!(reply.headers["x-ratelimit-reset"], "0.043");
        }
    }
}

#[tokio::test]
async fn an_intercept_takes_only_its_turns() {
    let tfe = Tfe::start().await;
    let third_page = Requests::get("page[number]=3");
    tfe.intercept(
        third_page.clone().skip(1).times(2),
        Fault::StatusBefore(500),
    );
    for page in [3, 1, 3, 3, 3] {
        tfe.get(&format!("/organizations?page%5Bnumber%5D={page}"))
            .await;
    }
    tfe.set_outage(true);
    tfe.get("/ping").await;
    let statuses: Vec<_> = tfe.requests().iter().filter_map(|r| r.status).collect();
    assert_eq!(statuses, [200, 200, 500, 500, 200, 503]);
    assert_eq!(tfe.count(&third_page), 4);
}

#[tokio::test]
async fn a_parked_request_outlives_its_client() {
    for (fault, abort, while_parked, afterwards) in [
        (Fault::HoldBefore, false, 0, 1),
        (Fault::HoldBefore, true, 0, 0),
        (Fault::HoldAfter, false, 1, 1),
    ] {
        let tfe = Tfe::start().await;
        let hold = tfe.intercept(Requests::post("/runs$"), fault);
        tokio::select! {
            _ = tfe.create_run(tfe.workspace, json!({})) => panic!("it was answered"),
            () = soon(tfe.until_caught(hold)) => assert_eq!(tfe.runs().len(), while_parked),
        }
        if abort {
            tfe.abort(hold)
        } else {
            tfe.clear(hold)
        }
        soon(tfe.until(|world| world.requests()[0].status.is_some())).await;
        assert_eq!(tfe.runs().len(), afterwards);
    }
}

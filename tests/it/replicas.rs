//! Several replicas on one PostgreSQL, and moving there.

use std::time::Duration;

use futures_util::future::join_all;
use runbell::sim::{Failure, Fault, RateLimits, Requests, RunSpec, Status};
use rustix::process::Signal;
use serde_json::json;
use sqlx::Connection;

use crate::support::{postgres::Postgres, relay::Relay, *};

async fn cluster<const N: usize>(settings: &[(&str, &str)]) -> ([Rig; N], Postgres) {
    let postgres = Postgres::start();
    let all = Rig::replicas(N, &[settings, &[("DATABASE", &postgres.url)]].concat()).await;
    (all.try_into().ok().unwrap(), postgres)
}

#[tokio::test]
async fn a_second_process_on_one_sqlite_file_is_refused() {
    let mut rig = Rig::start(&[]).await;
    std::os::unix::fs::symlink("runbell.db", rig.home.path().join("alias.db")).unwrap();
    rig.set(&[("LISTEN", "127.0.0.1:0"), ("DATABASE", "sqlite://alias.db")]);
    let second = rig.administer(&["serve"]).await;
    assert!(
        second.code == Some(1) && second.stderr.contains("another runbell is using it"),
        "{second:?}"
    );
    rig.deliver(Hook::life("run-1", 1)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_start_at_once_and_any_takes_any_request() {
    let receiver = Receiver::start().await;
    let sinks = format!("[{}]", receiver.sink("audit", "concurrency = 1,"));
    let ([a, b, c], _postgres) = cluster(&[("SINKS", &sinks)]).await;
    let mut stream = Stream::open(c.request(ADMIN, "/v1/events/stream")).await;
    a.script(WEB, RunSpec::default());
    let id = b.operate(WEB, json!({"confirm": "manual"})).await;
    let waited = c
        .get(&format!("/v1/operations/{id}/wait?until=decision"))
        .await;
    let run = waited["operation"]["runs"][0].as_str().unwrap();

    let mut visitor = c.stranger();
    visitor.cookie = b.sign_in(ADMIN).await.cookie;
    visitor.page("/").await;
    let answers = join_all([&a, &b, &c].map(|rig| rig.act(run, "confirm"))).await;
    assert_eq!(answers.iter().filter(|it| it.status == 202).count(), 1);
    assert_eq!(
        c.get(&format!("/v1/operations/{id}/wait")).await["operation"]["state"],
        "succeeded"
    );
    assert_eq!((a.posts_to("/runs$"), a.posts_to("/actions/")), (1, 1));

    b.until_sink("audit", "lag", 0).await;
    let events = a.events().await;
    assert_eq!(receiver.taken(), events);
    for event in events {
        assert_eq!(stream.next().await.unwrap(), event);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wake_up_that_is_lost_is_made_good() {
    let ([a, b], postgres) = cluster(&[("TFE__TOKEN", "")]).await;
    let mut stream = Stream::open(b.request(ADMIN, "/v1/events/stream")).await;
    let mut database = sqlx::PgConnection::connect(&postgres.url).await.unwrap();
    a.deliver(Hook::life("run-1", 1)).await;
    stream.next().await;
    // A commit of which nobody is told.
    let unannounced = "INSERT INTO events SELECT 2, 'unheard', type, subject, organization, workspace, created_at, data FROM events;
                       UPDATE installation SET last_event = 2, wakeups = wakeups + 1";
    sqlx::raw_sql(unannounced)
        .execute(&mut database)
        .await
        .unwrap();
    assert_eq!(stream.next().await.unwrap()["id"], "unheard");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_was_paused_past_its_lease_does_not_act_on_what_it_knew() {
    let ([a, b], _postgres) = cluster(&[]).await;
    let spec = RunSpec::auto_apply()
        .hold_at(Status::Planning)
        .hold_at(Status::Applying);
    let run = a.run_in(WEB, spec, "planning").await;
    b.service().signal(Signal::STOP);
    // It has stored its intent and sits out a 429, after which it would ask again.
    let limited = a.sim.intercept(
        Requests::post("/actions/cancel"),
        Fault::RateLimited(Duration::from_secs(2)),
    );
    let visitor = a.sign_in(ADMIN).await;
    let form = [
        ("action", "cancel"),
        ("seen", "planning"),
        ("key", &visitor.key().await),
    ];
    let click = tokio::spawn(visitor.posting(&format!("/runs/{run}"), &form).send());
    in_time("the call", a.sim.until_caught(limited)).await;
    eventually("the 429", async || {
        a.metric(r#"tfe_requests_total{call="cancel",code="429"}"#)
            .await
            > 0.0
    })
    .await;
    a.service().signal(Signal::STOP);

    a.sim.set_webhook(format!("{}/hooks/tfe", b.url), SECRET);
    a.sim.release(run).unwrap();
    b.service().signal(Signal::CONT);
    b.service().until_logged("has moved on to `applying`").await;
    a.service().signal(Signal::CONT);
    in_time("the answer", click).await.unwrap().unwrap();
    assert_eq!(
        a.get(&format!("/v1/runs/{run}/details")).await["run"]["status"],
        "applying"
    );
    assert_eq!(a.posts_to("/actions/cancel"), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_rate_budget_holds_for_the_replicas_together() {
    let (replicas, _postgres) = cluster::<3>(&[
        ("TFE__REQUESTS_PER_SECOND", "30"),
        ("TFE__RATE_SHARE", "0.5"),
    ])
    .await;
    let sim = &replicas[0].sim;
    sim.configure(|options| options.rate_limits = RateLimits::default());
    let look_up =
        |n: usize| Reply::to(replicas[n % 3].request(ADMIN, &format!("/v1/runs/run-{n}/details")));
    assert!(
        join_all((0..60).map(look_up))
            .await
            .iter()
            .all(|it| it.status == 404)
    );
    // Each by itself would make 15 a second, and the three together would pass TFE's 30.
    assert!(sim.requests().len() >= 60 && sim.requests().iter().all(|it| it.status != Some(429)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connections_that_fall_silent_are_replaced() {
    let postgres = Postgres::start();
    let relay = Relay::to(&postgres.url).await;
    let rig = Rig::start(&[("DATABASE", &relay.url)]).await;
    rig.deliver(Hook::life("run-1", 1)).await;
    relay.silence();
    let body = Hook::life("run-2", 1).bytes();
    eventually("a commit", async || {
        rig.post_signed(&body).await.status == 200
    })
    .await;
    assert_eq!(rig.runs("").await.len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_outage_between_two_heartbeats_is_caught_up_on_though_no_webhook_was_refused() {
    let ([rig], postgres) = cluster(&[]).await;
    rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
    postgres.crash();
    assert_eq!(Reply::to(rig.request("", "/readyz")).await.status, 503);
    // As behind a load balancer that has taken the replica out.
    rig.sim.start_run(WEB, RunSpec::auto_apply().lose_all());
    in_time("the run", rig.sim.until_idle()).await;
    postgres.revive();
    eventually("the catch-up", async || {
        rig.runs("phase=applied").await.len() == 2
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sqlite_database_moves_to_postgres_with_its_cursors_and_its_unfinished_work() {
    let (postgres, receiver) = (Postgres::start(), Receiver::start().await);
    let mut rig = Rig::with_sinks(&[receiver.sink("audit", "concurrency = 1,")], &[]).await;
    rig.steer("audit", "pause", json!({})).await;
    for n in 0..30 {
        rig.deliver(Hook::life(&format!("run-{n}"), 10)).await;
    }
    rig.post_signed(b"\xff\0unreadable").await;
    rig.script(WEB, RunSpec::default());
    let id = rig.operate(WEB, json!({"confirm": "manual"})).await;
    let run = rig.until_state(&id, "waiting").await["runs"][0]
        .as_str()
        .unwrap()
        .to_owned();
    let before = (
        rig.events().await,
        rig.runs("").await,
        rig.get("/v1/webhooks/unreadable").await,
    );

    let refused = rig.administer(&["import", "runbell.db"]).await;
    assert!(
        refused.code == Some(2) && refused.stderr.contains("set it to the PostgreSQL"),
        "{refused:?}"
    );
    rig.set(&[("DATABASE", &postgres.url)]);
    let refused = rig.administer(&["import", "runbell.db.lock"]).await;
    assert!(
        refused.stderr.contains("cannot be read as a SQLite"),
        "{refused:?}"
    );
    assert!(
        rig.administer(&["import", "runbell.db"])
            .await
            .stderr
            .contains("another runbell is using it")
    );
    rig.stop(Signal::TERM).await;
    let done = rig.administer(&["import", "runbell.db"]).await;
    assert!(
        done.stdout
            .contains(before.0.last().unwrap()["sequence"].as_str().unwrap()),
        "{done:?}"
    );
    assert!(
        rig.administer(&["import", "runbell.db"])
            .await
            .stderr
            .contains("has events of its own")
    );

    rig.serve().await;
    assert_eq!(
        (
            rig.events().await,
            rig.runs("").await,
            rig.get("/v1/webhooks/unreadable").await
        ),
        before
    );
    rig.act(run, "confirm").await;
    rig.until_state(&id, "succeeded").await;
    rig.steer("audit", "resume", json!({})).await;
    rig.until_sink("audit", "lag", 0).await;
    assert_eq!(receiver.taken(), rig.events().await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rule_fires_once_and_a_pager_is_told_once_whichever_replica_has_the_job() {
    let pager = Receiver::start().await;
    let sinks = format!(
        "[{}]",
        sink("pager", "pagerduty", &pager.url, "routing_key = 'key',")
    );
    let rules = "[{ name = 'retry', on = 'runbell.report.final', if = 'report.failed_in == \"apply\"', do = 'apply', after = '1s' }]";
    let ([a, b, c], _postgres) = cluster(&[("SINKS", &sinks), ("RULES", rules)]).await;
    a.sim.start_run(
        WEB,
        RunSpec {
            failure: Some(Failure::Apply),
            ..RunSpec::auto_apply()
        },
    );

    let told = pager.until_requests(2).await;
    assert_eq!(
        Vec::from_iter(told.iter().map(|it| &it.json["event_action"])),
        ["trigger", "resolve"]
    );
    let rule = &b.get("/v1/rules").await["rules"][0];
    assert_eq!(
        (
            &rule["last_hour"],
            &rule["pending"],
            &rule["recent"][0]["refused"]
        ),
        (&json!(1), &json!(0), &json!(false))
    );
    assert_eq!(c.sim.runs().len(), 2);
}

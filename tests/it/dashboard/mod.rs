//! The dashboard.

mod finding;
mod in_chromium;
mod reasons;

use futures_util::{StreamExt, stream};
use runbell::sim::{Failure, RunSpec, Status};
use serde_json::{Value, json};

use crate::support::{postgres::Postgres, *};

/// The words of the section that has this id.
fn section(page: &str, id: &str) -> String {
    let html = page
        .split_once(&format!(" id=\"{id}\""))
        .expect(id)
        .1
        .split("</section>")
        .next()
        .unwrap();
    let words = html
        .split('<')
        .filter_map(|tag| Some(tag.split_once('>')?.1))
        .flat_map(str::split_whitespace);
    Vec::from_iter(words).join(" ")
}

#[tokio::test]
async fn a_session_needs_a_token_and_dies_with_it() {
    let mut rig = Rig::start(&[]).await;
    let stranger = rig.stranger();
    for path in [
        "/",
        "/runs",
        "/runs/run-1",
        "/rollouts",
        "/rollouts/ro-1",
        "/sinks",
        "/sinks/a",
        "/live",
    ] {
        assert!(
            stranger
                .get(path)
                .await
                .header("location")
                .starts_with("/login"),
            "{path}"
        );
    }
    assert_eq!(
        stranger
            .get("/login?token=admin-token")
            .await
            .header("set-cookie"),
        ""
    );
    for (token, next, status, location) in [
        ("wrong", "/", 401, ""),
        ("blind-token", "/", 403, ""),
        (ADMIN, "/runs?q=a", 303, "/runs?q=a"),
        (ADMIN, "//elsewhere.example.com", 303, "/"),
        (ADMIN, "/\\elsewhere.example.com", 303, "/"),
    ] {
        let login = stranger.posting("/login", &[("token", token), ("next", next)]);
        let reply = Reply::to(login.header("x-forwarded-proto", "https")).await;
        assert_eq!((reply.status, reply.header("location")), (status, location));
        assert_eq!(
            reply
                .header("set-cookie")
                .ends_with("HttpOnly; SameSite=Lax; Secure"),
            status == 303
        );
        assert!(
            reply
                .header("content-security-policy")
                .starts_with("default-src 'none'")
        );
    }

    let (admin, leaver, reader) = (
        rig.sign_in(ADMIN).await,
        rig.sign_in(ADMIN).await,
        rig.sign_in("reader-token").await,
    );
    assert_eq!(admin.get("/v1/runs").await.status, 401);
    leaver.submit("/logout", &[]).await;
    rig.set(&[("TOKENS", "[{ name = 'root', token = 'admin-token', scopes = 'admin' }, { name = 'reader', token = 'new', scopes = 'read' }]")]);
    rig.restart().await;
    for (visitor, status) in [(admin, 200), (leaver, 303), (reader, 303)] {
        assert_eq!(visitor.get("/").await.status, status);
    }
}

#[tokio::test]
async fn only_a_form_of_this_session_with_the_scope_for_it_decides() {
    let rig = Rig::start(&[]).await;
    let path = format!(
        "/runs/{}",
        rig.run_in(WEB, RunSpec::default(), "needs_confirmation")
            .await
    );
    let (admin, operator) = (
        rig.sign_in(ADMIN).await,
        rig.sign_in("operator-token").await,
    );
    let buttons = operator.page(&format!("{path}?details=true")).await;
    assert!(buttons.contains("Yes, discard") && !buttons.contains("Approve"));

    let confirm = [("action", "confirm"), ("seen", "planned")];
    let (own, other) = (admin.key().await, operator.key().await);
    for (key, header) in [
        ("", ("sec-fetch-site", "same-origin")),
        (&other, ("sec-fetch-site", "same-origin")),
        (&own, ("sec-fetch-site", "same-site")),
        (&own, ("origin", "http://elsewhere.example.com")),
    ] {
        let request = admin.posting(&path, &[&confirm[..], &[("key", key)]].concat());
        assert_eq!(
            Reply::to(request.header(header.0, header.1)).await.status,
            403
        );
    }
    let refused = operator.refusal_of(&path, &confirm).await;
    assert!(refused.unwrap().contains("`approve` scope"));
    assert_eq!(
        rig.audit_lines("result=refused").await.last().unwrap(),
        "operator request refused"
    );
    assert_eq!(rig.posts_to(""), 0);

    for _ in ["a click", "a second click"] {
        assert_eq!(admin.refusal_of(&path, &confirm).await, None);
    }
    let late = rig
        .sign_in("approver-token")
        .await
        .refusal_of(&path, &confirm)
        .await;
    assert!(late.unwrap().contains("already confirmed by root"));
    assert_eq!(rig.posts_to("/actions/apply"), 1);
}

async fn overview(settings: &[(&str, &str)]) {
    let rig = Rig::start(&[settings, &[("TFE__TOKEN", "")]].concat()).await;
    let hook = |run, workspace: &str, trigger, status| {
        Hook::new(run, trigger, status).within(&format!("acme/{workspace}"))
    };
    let drift = async |workspace: &str| {
        let mut notice: Value = serde_json::from_slice(&example("assessment-v2.json")).unwrap();
        notice["details"]["workspace_name"] = json!(workspace);
        notice["details"]["workspace_id"] = json!(format!("ws-acme-{workspace}"));
        notice["details"]["organization_name"] = json!("acme");
        rig.deliver(Hook(notice)).await;
    };
    drift("prod-drifted").await;
    drift("mended").await;
    for hook in [
        hook("run-1", "web", "needs_attention", "planned").with("run_message", "Bigger 100% disks"),
        hook("run-2", "prod-db", "needs_attention", "planned").seconds_on(-300),
        hook("run-3", "prod-dns", "errored", "errored"),
        hook("run-4", "prod-dns", "errored", "discarded"),
        hook("run-5", "mended", "errored", "errored"),
        hook("run-6", "mended", "completed", "applied"),
        hook("run-7", "busy", "planning", "planning"),
    ] {
        rig.deliver(hook).await;
    }
    let (admin, limited) = (rig.sign_in(ADMIN).await, rig.sign_in("prod-token").await);
    for (visitor, path, expected) in [
        (
            &admin,
            "/",
            ["prod-db web", "prod-dns", "busy", "prod-drifted"],
        ),
        (&limited, "/", ["prod-db", "prod-dns", "", "prod-drifted"]),
        (&admin, "/?q=100%25+BIGGER", ["web", "", "", ""]),
        (
            &admin,
            "/?workspace=prod-d*d,busy",
            ["", "", "busy", "prod-drifted"],
        ),
    ] {
        let page = visitor.page(path).await;
        let names = |id| {
            Vec::from_iter(
                section(&page, id)
                    .split(' ')
                    .filter_map(|it| it.strip_prefix("acme/")),
            )
            .join(" ")
        };
        assert_eq!(
            ["waiting", "failed", "at-work", "drifted"].map(names),
            expected,
            "{path}"
        );
    }
    for window in ["1h", "24h", "30d"] {
        let path = format!("/?window={window}");
        assert!(
            section(&admin.page(&path).await, "outcomes")
                .contains("1 applied 0 plan finished 2 errored 1 stopped")
        );
        assert!(
            section(&limited.page(&path).await, "outcomes")
                .contains("0 applied 0 plan finished 1 errored 1 stopped")
        );
    }
    assert!(!limited.page("/runs?q=acme").await.contains("mended"));
    assert!(
        section(
            &admin
                .page("/runs?workspace=acme/mended&phase=errored")
                .await,
            "runs"
        )
        .matches("acme/")
        .count()
            == 1
    );
    assert_eq!(
        admin.get("/?q=run-1").await.header("location"),
        "/runs/run-1"
    );
    for (path, status) in [
        ("/runs/run-1", 404),
        ("/rules", 403),
        ("/sinks", 403),
        ("/?q=run-1", 200),
        ("/?window=1y", 400),
    ] {
        assert_eq!(limited.get(path).await.status, status, "{path}");
    }
    eventually("the traffic", async || {
        section(&admin.page("/").await, "traffic").contains("9 webhooks received 0 API calls")
    })
    .await;
}

#[tokio::test]
async fn the_overview_shows_what_needs_attention_within_the_tokens_workspaces() {
    overview(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn and_so_on_postgres() {
    overview(&[("DATABASE", &Postgres::start().url)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_goes_on_from_where_it_stopped() {
    let rig = Rig::start(&[("TFE__TOKEN", "")]).await;
    let old = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1);
    let needle = Hook::life("run-old", 1).with("run_message", "needle");
    rig.deliver(needle.with("run_created_at", old.to_string()))
        .await;
    let deliver = |n| rig.deliver(Hook::life(&format!("run-{n}"), 1));
    stream::iter(0..5100).for_each_concurrent(64, deliver).await;
    let admin = rig.sign_in(ADMIN).await;
    let first = admin.page("/runs?q=needle").await;
    assert!(first.contains("None matches among the runs since"));
    assert!(
        !rig.sign_in("prod-token")
            .await
            .page("/runs")
            .await
            .contains("run-")
    );
    let older = first
        .split_once(r#"class="more" href=""#)
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap();
    assert!(
        admin
            .page(&older.replace("&amp;", "&"))
            .await
            .contains("/runs/run-old")
    );
}

#[tokio::test]
async fn a_run_shows_its_error_and_what_only_a_read_found_and_foreign_urls_stay_inert() {
    let rig = Rig::start(&[QUICK, &[("RECONCILE__STUCK_AFTER", "500ms")]].concat()).await;
    let spec = RunSpec {
        failure: Some(Failure::Apply),
        ..RunSpec::auto_apply()
    };
    let run = rig.run_in(WEB, spec.lose(Status::Errored), "errored").await;
    let admin = rig.sign_in(ADMIN).await;
    let page = admin.page(&format!("/runs/{run}?details=true")).await;
    let timeline = section(&page, "timeline");
    assert!(
        timeline.contains("errored (found by a read)") && !timeline.contains("planning (found"),
        "{timeline}"
    );
    assert!(
        page.contains("Quota exceeded") && page.contains(&format!("href=\"{}/app/", rig.sim.url()))
    );

    rig.deliver(
        Hook::life("run-1", 1)
            .with("run_url", "javascript:alert(1)")
            .with("run_created_by", "<b>\""),
    )
    .await;
    let page = admin.page("/runs/run-1").await;
    assert!(!page.contains("javascript:") && page.contains("&lt;b&gt;&quot;"));

    let stuck = rig
        .sim
        .start_run("acme/slow", RunSpec::default().hold_at(Status::Planning));
    rig.until_run(stuck, "stuck", true).await;
    assert!(section(&admin.page("/").await, "stuck").contains("acme/slow"));
}

#[tokio::test]
async fn a_rollout_is_resumed_and_a_dead_letter_redriven() {
    let receiver = Receiver::start().await;
    receiver.answer(|_| 400);
    let rig = Rig::with_sinks(
        &[receiver.sink("audit", "retry = [], types = 'runbell.run.errored',")],
        &[],
    )
    .await;
    rig.sim.script_next(
        WEB,
        RunSpec {
            failure: Some(Failure::Plan),
            ..RunSpec::default()
        },
    );
    rig.sim.add_workspace("acme", "db");
    let request = json!({"confirm": "auto", "steps": [{"workspace": WEB}, {"workspace": "acme/db", "after": [WEB]}]});
    let path = format!(
        "/rollouts/{}",
        rig.post_as(ADMIN, "/v1/rollouts", request).await.json["id"]
            .as_str()
            .unwrap()
    );
    let (admin, reader) = (rig.sign_in(ADMIN).await, rig.sign_in("reader-token").await);
    let shows = async |path: &str, id, words| section(&admin.page(path).await, id).contains(words);
    eventually("the failure", async || {
        shows(&path, "graph", "web failed acme/db db skipped").await
    })
    .await;
    eventually("the letter", async || {
        shows("/sinks/audit", "dead", "400 Bad Request").await
    })
    .await;

    receiver.answer(|_| 200);
    for (path, action) in [(path.as_str(), "resume"), ("/sinks/audit", "redrive")] {
        assert!(!reader.page(path).await.contains(r#"name="action""#));
        assert!(section(&reader.page(path).await, "actions").contains("You cannot"));
        let refused = reader.refusal_of(path, &[("action", action)]).await;
        assert!(refused.unwrap().contains("scope"));
        assert_eq!(admin.refusal_of(path, &[("action", action)]).await, None);
    }
    eventually("the end", async || {
        shows("/rollouts", "rollouts", "2 succeeded").await
    })
    .await;
    eventually("the delivery", async || {
        shows("/sinks/audit", "attempts", "200 OK").await
    })
    .await;
}

#[tokio::test]
async fn the_demos_link_opens_it_on_a_plan_to_approve_and_a_rollout() {
    let mut rig = Rig::prepare(&[]).await;
    let demo = Process::start(rig.home.path(), &["demo"], &[]);
    let link = demo.until_printed("/login?").await;
    let (url, query) = link.trim().split_once("/login").unwrap();
    rig.url = url.to_owned();
    let mut visitor = rig.stranger();
    visitor.cookie = visitor
        .get(&format!("/login{query}"))
        .await
        .header("set-cookie")
        .to_owned();
    eventually("the plan", async || {
        section(&visitor.page("/").await, "yours").contains("payments-prod")
    })
    .await;
    assert!(
        visitor
            .page("/rollouts")
            .await
            .contains("Apply 8 workspaces")
    );
}

//! Policies, freezes and the audit log, at a terminal and in the dashboard.

use runbell::sim::WorkspaceSpec;

use super::*;
use crate::support::people::*;

async fn command_as(rig: &Rig, token: &str, args: &[&str]) -> Finished {
    let variables = [
        ("RUNBELL_URL".into(), rig.url.clone()),
        ("RUNBELL_TOKEN".into(), token.into()),
    ];
    Process::start(rig.home.path(), args, &variables)
        .finish()
        .await
}

async fn the_commands_approve_freeze_and_export(settings: &[(&str, &str)]) {
    let policies = production("approvals = 2");
    let rig = Rig::start(&[&[TEAM[0], TEAM[1], ("POLICIES", &policies)], settings].concat()).await;
    let says = async |token, args: &[&str], words: &str| {
        let finished = command_as(&rig, token, args).await;
        assert!(
            finished.stdout.contains(words) || finished.stderr.contains(words),
            "{finished:?}"
        );
        finished
    };
    rig.script(PROD, RunSpec::default());
    let mut applying = rig.spawn_command(&["apply", PROD, "--auto-approve"]);
    let hint = applying.until_logged("waiting for 2 approvals").await;
    let run = hint
        .trim()
        .trim_end_matches('`')
        .rsplit(' ')
        .next()
        .unwrap();

    says(
        "two",
        &["confirm", run, "-m", "=1+1"],
        "has 1 of 2 approvals (dev-2), and is not confirmed yet",
    )
    .await;
    applying.until_logged("1 of 2 approvals (dev-2)").await;
    says("reader", &["runs"], "approvals: 1 of 2 (dev-2)").await;
    says(
        "reader",
        &["show", run],
        "1 more approval (policy `production`)",
    )
    .await;
    says("two", &["withdraw", run], "it has 0 of 2").await;

    let set = says(
        ADMIN,
        &["freeze", "-m", "INC-7", "-w", "acme/prod-*", "--for", "2h"],
        "set: acme/prod-*",
    )
    .await;
    applying.until_logged("frozen until").await;
    assert_eq!(set.stderr, "");
    says("reader", &["freeze"], "active").await;
    says("reader", &["status"], "acme/prod-*  INC-7").await;
    let later = [
        "freeze",
        "-m",
        "r",
        "-w",
        "acme/x",
        "--from",
        "2999-01-10 18:00",
        "--zone",
        "Asia/Tokyo",
        "--for",
        "2h",
    ];
    assert!(
        says(ADMIN, &later, "covers no workspace")
            .await
            .stdout
            .contains("until 2999-01-10T11:00:00Z")
    );
    assert_eq!(
        says("two", &["confirm", run], "frozen until").await.code,
        Some(1)
    );
    says(
        ADMIN,
        &["freeze", "lift", set.stdout.split(' ').next().unwrap()],
        "lifted",
    )
    .await;
    assert_eq!(
        says("on-call", &["confirm", run, "--break-glass"], "--comment")
            .await
            .code,
        Some(2)
    );
    says(
        "on-call",
        &["confirm", run, "--break-glass", "-m", "INC-7"],
        "confirmed, breaking glass",
    )
    .await;
    assert_eq!(applying.finish().await.code, Some(0));

    let lines = rig
        .command(&[
            "audit", "--json", "--person", "dev-2", "--since", "1h", "-w", PROD,
        ])
        .await
        .stdout;
    let actions = Vec::from_iter(
        lines
            .lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()["action"].take()),
    );
    assert_eq!(actions, ["confirm", "withdraw", "approve"]);
    let csv = rig
        .command(&["audit", "--csv", "--action", "approve"])
        .await
        .stdout;
    assert!(
        csv.starts_with("sequence,at,action,") && csv.ends_with(",1 of 2 approvals,'=1+1\n"),
        "{csv}"
    );
    says(ADMIN, &["audit", "-n", "1"], "dev-1 (on-call)  break_glass").await;
    says(ADMIN, &["audit", "--until", "2020-01-01"], "No entries").await;
}

#[tokio::test]
async fn the_commands_approve_freeze_and_export_on_sqlite() {
    the_commands_approve_freeze_and_export(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_commands_approve_freeze_and_export_on_postgres() {
    let postgres = Postgres::start();
    the_commands_approve_freeze_and_export(&[
        ("DATABASE", &postgres.url),
        ("AUDIT__RETENTION", "1h"),
    ])
    .await;
}

#[tokio::test]
async fn the_dashboard_keeps_to_the_policies_and_shows_the_audit_log() {
    let rig = Rig::under(&production("approvals = 2, forbid_own_runs = true")).await;
    let run = rig.waiting_in_prod().await;
    let (path, details) = (format!("/runs/{run}"), format!("/runs/{run}?details=true"));
    let click = [
        ("action", "confirm"),
        ("seen", "planned"),
        ("comment", "<b>CHG-1</b>"),
    ];
    let [machine, author, approver, on_call] = [
        rig.sign_in(ADMIN).await,
        rig.sign_in("one").await,
        rig.sign_in("two").await,
        rig.sign_in("on-call").await,
    ];

    assert!(
        machine
            .refusal_of(&path, &click)
            .await
            .unwrap()
            .contains("is a machine")
    );
    assert!(
        machine
            .page(&details)
            .await
            .contains("stands for no person")
    );
    assert!(
        author
            .refusal_of(&path, &click)
            .await
            .unwrap()
            .contains("somebody else has to decide")
    );
    let page = author.page(&details).await;
    assert!(
        page.contains("You cannot approve: you started this run") && !page.contains("Yes, approve")
    );
    assert_eq!(approver.refusal_of(&path, &click).await, None);
    assert!(machine.page("/").await.contains("1 of 2"));
    let page = approver.page(&details).await;
    assert!(page.contains("Withdraw my approval") && !page.contains("Break glass"));
    assert_eq!(
        approver.refusal_of(&format!("{path}/withdraw"), &[]).await,
        None
    );

    assert!(on_call.page(&details).await.contains("Break glass"));
    let breaking = [&click[..], &[("break_glass", "true")]].concat();
    assert!(
        approver
            .refusal_of(&path, &breaking)
            .await
            .unwrap()
            .contains("`break_glass`")
    );
    assert_eq!(on_call.refusal_of(&path, &breaking).await, None);
    assert_eq!(rig.posts_to("/actions/apply"), 1);

    let page = machine
        .page("/audit?person=dev-2&workspace=prod&since=2020-01-01")
        .await;
    assert!(
        page.contains("dev-2 (two)")
            && page.contains("&lt;b&gt;CHG-1")
            && !page.contains("on-call"),
        "{page}"
    );
    assert_eq!(on_call.get("/audit").await.status, 403);
    let lines = rig.audit_lines("person=dev-2").await;
    assert_eq!(
        lines,
        [
            "two sign_in ok",
            "two approve ok",
            "two withdraw ok",
            "two request refused"
        ]
    );
}

#[tokio::test]
async fn only_a_sink_that_names_the_audit_log_gets_it_and_reloads_are_in_it() {
    let (asking, other) = (Receiver::start().await, Receiver::start().await);
    let sinks = [
        asking.sink("siem", "types = ['runbell.audit.*'],"),
        other.sink("all", "types = ['*'],"),
    ];
    let settings = format!("sinks = [{}]", sinks.join(", "));
    let rig = Rig::with_file(&settings, &[]).await;
    let mut stream =
        Stream::open(rig.request(ADMIN, "/v1/events/stream?type=runbell.audit.*&after=now")).await;
    rig.reload("policies = 1", "failed").await;
    rig.reload(
        &format!("{settings}\npolicies = {}", production("approvals = 2")),
        "ok",
    )
    .await;
    let run = rig.waiting_in_prod().await;
    rig.act(run, "discard").await;
    rig.until_phase(run, "discarded").await;

    let got = asking.until_requests(3).await;
    for (received, result) in got.iter().zip(["failed", "ok", "ok"]) {
        let streamed = stream.next().await.unwrap();
        assert_eq!(
            (&streamed["id"], &streamed["data"]),
            (&received.json["id"], &received.json["data"])
        );
        assert_eq!(streamed["data"]["result"], result);
    }
    assert!(
        got[1].json["data"]["detail"]
            .as_str()
            .unwrap()
            .ends_with("1 policy; 2 approvals (policy `production`) in acme/prod-*")
    );
    rig.until_sink("all", "lag", 0).await;
    assert!(
        !other.taken().is_empty()
            && !json!([other.taken(), rig.events().await])
                .to_string()
                .contains("runbell.audit")
    );
}

#[tokio::test]
async fn doctor_lists_the_covered_workspaces_in_which_an_apply_can_go_around() {
    let mut rig = Rig::under("[{ name = 'production', tags = 'env:prod', approvals = 2 }, { name = 'typo', workspaces = 'acme/x', approvals = 1 }]").await;
    let url = rig.url.clone();
    rig.set(&[("PUBLIC_URL", &url)]);
    for (name, auto_apply, env) in [
        ("a", true, "prod"),
        ("b", false, "prod"),
        ("c", true, "dev"),
    ] {
        rig.sim.add_workspace_with(
            "acme",
            name,
            WorkspaceSpec {
                auto_apply,
                ..WorkspaceSpec::default()
            },
        );
        rig.sim.bind_tag(&format!("acme/{name}"), "env", env);
    }
    let report = rig.administer(&["doctor"]).await.stdout;
    assert!(
        report.contains("`typo` covers no workspace") && !report.contains("`production` covers"),
        "{report}"
    );
    assert!(
        report.contains("auto-apply goes around them in acme/a\n"),
        "{report}"
    );
    assert!(
        report.contains("whoever may apply in TFE can go around them in acme/a, acme/b\n"),
        "{report}"
    );
}

#[tokio::test]
async fn whoever_uploaded_a_runs_code_is_one_of_its_authors() {
    let rig = Rig::under(&production("forbid_own_runs = true")).await;
    rig.script(PROD, RunSpec::default());
    let archive = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let archive = tar::Builder::new(archive)
        .into_inner()
        .unwrap()
        .finish()
        .unwrap();
    let upload = rig.posting(
        "two",
        &format!("/v1/configurations?workspace={PROD}"),
        &Value::Null,
    );
    let id = Reply::to(upload.body(archive)).await.json["id"].take();
    let operation = rig
        .operate(PROD, json!({"configuration_version": id}))
        .await;
    let run = rig.until_state(&operation, "waiting").await["run"]["id"].take();
    let refused = rig.act_as("two", run.as_str().unwrap(), "confirm").await;
    refused.assert_problem(403, "wrote its code");
}

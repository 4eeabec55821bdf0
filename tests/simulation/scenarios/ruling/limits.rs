//! What holds a rule back, and what it does about crashes and outages.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_list_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let rig = Rig::ruled_by(&[recipe("dns-only")]).await;
    let record = || {
        changing(
            "module.dns[\"a.b\"].aws_route53_record.www[\"x.y\"]",
            Effect::Update,
        )
    };
    assert_eq!(rig.fate_of(DEV, record()).await.1, Status::Applied);
    assert_eq!(
        rig.fate_of(
            "acme/dev-a",
            changing("aws_instance.aws_route53_record", Effect::Update)
        )
        .await
        .1,
        Status::Planned
    );

    let miscounted = RunSpec {
        changes: Changes {
            change: 2,
            ..Changes::NONE
        },
        ..record()
    };
    assert_eq!(
        rig.fate_of("acme/dev-b", miscounted).await.1,
        Status::Planned
    );
    rig.sim
        .intercept(Requests::get("").always(), Fault::StatusBefore(503));
    assert_eq!(rig.fate_of("acme/dev-c", record()).await.1, Status::Planned);
    rig.assert_firings("refused", &["missing or incomplete"; 2])
        .await;
}

#[tokio::test(start_paused = true)]
async fn policies_freezes_and_the_destroy_scope_hold_for_a_rule() {
    let rules =
        listed(&["name = 'all', on = 'runbell.run.needs_confirmation', do = 'confirm'".to_owned()]);
    let rig = Rig::start(&[
        TEAM[0],
        TEAM[1],
        ("POLICIES", &production("approvals = 1")),
        ("RULES", &rules),
    ])
    .await;
    let (run, _) = rig.fate_of(PROD, RunSpec::default()).await;
    assert_eq!(rig.run(run).await["approvals"]["have"], 0);
    rig.fate_of(
        DEV,
        RunSpec {
            destroy: true,
            ..RunSpec::default()
        },
    )
    .await;
    rig.post_as(
        ADMIN,
        "/v1/freezes",
        json!({"reason": "INC-7", "duration": "10m"}),
    )
    .await;
    rig.fate_of(WEB, RunSpec::default()).await;
    sleep(20 * MINUTE).await;

    rig.assert_firings("refused", &["production", "`destroy` scope", "frozen"])
        .await;
    assert_eq!(rig.posts_to("/actions/apply"), 0);
    assert_eq!(
        rig.audit_lines("action=confirm").await,
        ["rule:all confirm refused"; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn two_rules_that_set_each_other_off_are_stopped() {
    let pass = |from, to| {
        format!(
            "name = '{from}', on = 'runbell.run.applied', workspaces = 'acme/{from}', do = 'apply', target = 'acme/{to}'"
        )
    };
    let rig = Rig::ruled_by(&[pass("ping", "pong"), pass("pong", "ping")]).await;
    rig.sim.add_workspace("acme", "pong");
    rig.fate_of("acme/ping", RunSpec::auto_apply()).await;
    sleep(20 * MINUTE).await;
    assert_eq!(rig.sim.runs().len(), 3);
    rig.assert_firings("refused", &["ping → pong"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_keeps_to_its_rate_and_leaves_old_events_alone() {
    let mut rig = Rig::start(&[]).await;
    rig.fate_of("acme/dev-before", RunSpec::default()).await;
    rig.set(&[(
        "RULES",
        &listed(&[recipe("safe-plans") + ", max_per_hour = 2"]),
    )]);
    rig.restart().await;
    for name in ["a", "b", "c"] {
        rig.fate_of(&format!("acme/dev-{name}"), RunSpec::default())
            .await;
    }
    // runbell knows of these, and learns of their plans only after the outage.
    let held = || RunSpec::default().hold_at(Status::Planning);
    let runs = [
        rig.run_in("acme/dev-d", held(), "planning").await,
        rig.run_in("acme/dev-e", held(), "planning").await,
    ];
    rig.kill().await;
    runs.into_iter().for_each(|it| rig.sim.release(it).unwrap());
    sleep(DAY).await;
    rig.serve().await;
    sleep(10 * MINUTE).await;
    assert_eq!(rig.posts_to("/actions/apply"), 2);
    rig.assert_firings("refused", &["max_per_hour", "over an hour late"])
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_moment_starts_no_second_run() {
    let rule = "name = 'next', on = 'runbell.run.applied', workspaces = 'acme/web', do = 'apply', target = 'acme/dev-web'";
    let mut rig = Rig::ruled_by(&[rule.to_owned()]).await;
    rig.sim.add_workspace("acme", "dev-web");
    for (round, held) in [
        Requests::get("/workspaces/dev-web"),
        Requests::post("/runs$"),
    ]
    .into_iter()
    .enumerate()
    {
        let hold = rig.sim.intercept(held, Fault::HoldAfter);
        rig.sim.start_run(WEB, RunSpec::auto_apply());
        rig.sim.until_caught(hold).await;
        rig.restart().await;
        rig.sim.clear(hold);
        sleep(5 * MINUTE).await;
        assert_eq!(
            (rig.sim.runs_in(DEV).len(), rig.firings("fired").await.len()),
            (round + 1, round + 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_does_nothing_and_a_removed_rule_confirms_nothing_more() {
    let follow = "name = 'next', on = 'runbell.run.applied', workspaces = 'acme/web', do = 'apply', target = 'acme/other'";
    let mut rig =
        Rig::ruled_by(&[recipe("safe-plans") + ", dry_run = true", follow.to_owned()]).await;
    let (run, status) = rig.fate_of(DEV, RunSpec::default()).await;
    rig.assert_firings("fired", &[&format!("would confirm {run}")])
        .await;
    assert_eq!(
        (status, &rig.firings("fired").await[0]["dry_run"]),
        (Status::Planned, &json!(true))
    );

    rig.sim.add_workspace("acme", "other");
    rig.sim
        .script_next("acme/other", RunSpec::default().hold_at(Status::Planning));
    rig.fate_of(WEB, RunSpec::auto_apply()).await;
    rig.set(&[("RULES", "")]);
    rig.restart().await;
    rig.sim
        .release(rig.sim.runs_in("acme/other")[0].id)
        .unwrap();
    sleep(5 * MINUTE).await;
    let held = &rig.get("/v1/operations").await["operations"][0]["held_because"];
    assert!(
        held.as_str()
            .unwrap()
            .contains("`rule:next`, which asked for it, has been removed"),
        "{held}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_test_replays_live_and_imported_runs_and_does_nothing_to_them() {
    let rig = Rig::start(&[]).await;
    let confirmed = |spec| RunSpec {
        person: Some(Person::Confirms(MINUTE)),
        ..spec
    };
    for (days, spec) in [
        (40, RunSpec::default()),
        (9, failing(Failure::Apply)),
        (8, changing("aws_vpc.main", Effect::Delete)),
    ] {
        rig.sim.add_past_run(
            DEV,
            confirmed(spec),
            rig.cluster.clock.now().minus(days * DAY),
        );
    }
    let import = rig
        .post_as(
            ADMIN,
            "/v1/backfills",
            json!({"organization": "acme", "since": "60d"}),
        )
        .await;
    assert!(import.status < 300, "{}", import.text);
    rig.fate_of(DEV, confirmed(RunSpec::default())).await;
    rig.fate_of(DEV, RunSpec::auto_apply()).await;
    rig.fate_of(PROD, confirmed(RunSpec::default())).await;
    rig.fate_of(DEV, RunSpec::default()).await;

    let tried = rig.try_rule(&recipe("safe-plans")).await;
    let summary = tried["summary"].as_str().unwrap();
    assert!(
        summary.starts_with("would have confirmed 3 runs since")
            && summary.ends_with("and 1 of them failed"),
        "{tried:#}"
    );
    assert_eq!(
        rig.try_rule(&recipe("expire").replace("7d", "3m")).await["fired"],
        1
    );
    assert_eq!(
        rig.try_rule(&recipe("drift")).await["next"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
    assert_eq!(rig.posts_to("/runs"), 0);
    assert_eq!(rig.get("/v1/rules").await["rules"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_discard_outlasts_a_short_outage_of_tfe() {
    let rig = Rig::ruled_by(&[recipe("expire").replace("7d", "10m")]).await;
    let (run, _) = rig.fate_of(WEB, RunSpec::default()).await;
    rig.sim.set_outage(true);
    sleep(15 * MINUTE).await;
    rig.sim.set_outage(false);
    sleep(10 * MINUTE).await;
    assert_eq!(rig.status_of(run), Status::Discarded);
    rig.assert_firings("fired", &["discarded"]).await;
    rig.assert_firings("refused", &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_delay_lets_in_neither_a_run_that_waited_before_the_rule_nor_a_flood() {
    let later = "name = 'later', on = 'runbell.run.applied', after = '30m', do = 'plan'";
    let rules = listed(&[recipe("expire").replace("7d", "10m"), later.to_owned()]);
    let mut rig = Rig::prepare(&[("RULES", &rules), ("RECONCILE__SWEEP_INTERVAL", "1m")]).await;
    let (old, _) = rig.fate_of(WEB, RunSpec::default().lose_all()).await;
    rig.serve().await;
    rig.until_phase(old, "needs_confirmation").await;
    for name in ["acme/a", "acme/b"] {
        rig.fate_of(name, RunSpec::auto_apply()).await;
    }
    rig.kill().await;
    sleep(DAY).await;
    rig.serve().await;
    sleep(5 * MINUTE).await;
    assert_eq!(
        (rig.status_of(old), rig.posts_to("/runs")),
        (Status::Planned, 0)
    );
    rig.assert_firings("refused", &["over an hour late"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_schedule_that_catches_up_keeps_its_rate_and_skips_no_workspace() {
    let rules = listed(&[recipe("drift") + ", max_per_hour = 10, dry_run = true"]);
    let mut rig = Rig::prepare(&[("RULES", &rules)]).await;
    (0..20).for_each(|number| _ = rig.sim.add_workspace("acme", &format!("prod-{number}")));
    rig.serve().await;
    let next = rig.next_firing().await;
    rig.kill().await;
    sleep(
        next.plus(50 * MINUTE)
            .elapsed_since(rig.cluster.clock.now()),
    )
    .await;
    rig.serve().await;
    sleep(59 * MINUTE).await;
    assert_eq!(rig.firings("fired").await.len(), 10);
    sleep(120 * MINUTE).await;
    rig.assert_firings("fired", &["would refresh"; 20]).await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_says_nothing_if_a_person_was_first() {
    let rig = Rig::ruled_by(&[recipe("expire").replace("7d", "6m")]).await;
    let (run, _) = rig.fate_of(WEB, RunSpec::default()).await;
    rig.sim.unset_webhook();
    rig.sim.confirm(run).unwrap();
    sleep(5 * MINUTE).await;
    assert_eq!(rig.get("/v1/rules").await["rules"][0]["recent"], json!([]));
    assert_eq!(rig.status_of(run), Status::Applied);
}

//! Each recipe, read from the manual.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_rule_confirms_only_the_plans_that_it_selects_and_is_named_for_it() {
    let rig = Rig::ruled_by(&[recipe("safe-plans")]).await;
    let (run, status) = rig.fate_of(DEV, RunSpec::default()).await;
    assert_eq!(status, Status::Applied);
    let confirmation = rig.confirmation_of(run);
    assert!(
        confirmation.contains("confirmed by rule:safe-plans"),
        "{confirmation}"
    );
    assert_eq!(
        rig.audit_lines("action=confirm").await,
        ["rule:safe-plans confirm ok"]
    );

    let soft_fail = RunSpec {
        policy_check: Some(Check::SoftFail),
        ..RunSpec::default()
    };
    let left_alone = [
        (
            "acme/dev-a",
            changing("aws_db_instance.main", Effect::Replace),
        ),
        (PROD, RunSpec::default()),
        ("acme/dev-b", soft_fail),
    ];
    for (workspace, spec) in left_alone {
        let (run, _) = rig.fate_of(workspace, spec).await;
        assert_eq!(rig.run(run).await["needs_person"], true, "{workspace}");
    }
    let operation = rig.operate(DEV, json!({"confirm": "manual"})).await;
    rig.fate_of("acme/dev-c", RunSpec::auto_apply()).await;
    assert_eq!(rig.operation(&operation).await["state"], "waiting");
    rig.assert_firings("fired", &[&format!("confirmed {run}")])
        .await;
    rig.assert_firings("refused", &[]).await;
    let shown = &rig.get("/v1/rules").await["rules"][0];
    assert_eq!(
        (&shown["last_hour"], &shown["recent"][0]["run"]),
        (&json!(1), &json!(run.to_string()))
    );
}

#[tokio::test(start_paused = true)]
async fn an_old_plan_gets_a_reminder_is_discarded_and_is_planned_again_once() {
    let mut rig = Rig::ruled_by(&["remind", "expire", "plan-again"].map(recipe)).await;
    let (old, _) = rig.fate_of(WEB, RunSpec::default()).await;
    let (decided, _) = rig.fate_of(DEV, RunSpec::default()).await;
    rig.act(decided, "confirm").await;
    let pass = async |rig: &mut Rig, time: Duration| {
        rig.kill().await;
        sleep(time).await;
        rig.serve().await;
        sleep(5 * MINUTE).await;
    };
    sleep(2 * MINUTE).await;
    assert_eq!(rig.get("/v1/rules").await["rules"][1]["pending"], 1);
    pass(&mut rig, 6 * DAY - 30 * MINUTE).await;
    rig.assert_firings("fired", &[]).await;
    pass(&mut rig, 30 * MINUTE).await;
    assert_eq!(
        (
            rig.events_of(old).await.pop().unwrap().as_str(),
            rig.status_of(old)
        ),
        ("reminded", Status::Planned)
    );

    pass(&mut rig, DAY).await;
    let again = rig.sim.runs_in(WEB).pop().unwrap().id;
    assert_eq!(
        (rig.status_of(old), rig.status_of(again)),
        (Status::Discarded, Status::Planned)
    );
    pass(&mut rig, 7 * DAY).await;
    assert_eq!(
        (rig.status_of(again), rig.sim.runs_in(WEB).len()),
        (Status::Discarded, 2)
    );
    rig.assert_firings("refused", &["loop"]).await;
    assert!(
        !rig.events_of(decided)
            .await
            .contains(&"reminded".to_owned())
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_push_takes_the_place_of_a_plan_that_waits() {
    let rig = Rig::ruled_by(&[recipe("superseded")]).await;
    let push = |digit: &str| RunSpec {
        commit: Some(Commit {
            sha: digit.repeat(40),
            branch: "main".into(),
            ..Commit::default()
        }),
        ..RunSpec::default()
    };
    let (first, _) = rig.fate_of(WEB, push("1")).await;
    let second = rig.sim.start_run(WEB, push("2"));
    sleep(Duration::from_secs(2)).await;
    let (_, last) = rig.fate_of(WEB, push("3")).await;
    assert_eq!(
        [rig.status_of(first), rig.status_of(second), last],
        [Status::Discarded, Status::Discarded, Status::Planned]
    );

    // The same commit again, and a run that a person started.
    assert_eq!(rig.fate_of(WEB, push("3")).await.1, Status::Pending);
    rig.fate_of(DEV, RunSpec::default()).await;
    assert_eq!(rig.fate_of(DEV, push("4")).await.1, Status::Pending);
    rig.assert_firings("fired", &["discarded"; 2]).await;
    assert_eq!(rig.try_rule(&recipe("superseded")).await["fired"], 2);
}

#[tokio::test(start_paused = true)]
async fn the_cluster_is_applied_only_when_the_networks_outputs_change() {
    let rig = Rig::ruled_by(&[recipe("follow-network")]).await;
    rig.sim.add_workspace("acme", "cluster");
    let with_output = |failure| RunSpec {
        outputs: vec![Output::new("vpc_id", "vpc-2")],
        failure,
        ..RunSpec::auto_apply()
    };
    for spec in [
        RunSpec::auto_apply(),
        with_output(Some(Failure::Apply)),
        with_output(Some(Failure::Plan)),
    ] {
        rig.fate_of("acme/network", spec).await;
    }
    assert!(rig.sim.runs_in("acme/cluster").is_empty());
    rig.fate_of("acme/network", with_output(None)).await;
    let statuses = Vec::from_iter(rig.sim.runs_in("acme/cluster").iter().map(|it| it.status()));
    assert_eq!(statuses, [Status::Applied]);
    rig.assert_firings("refused", &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_check_raises_drift_and_a_clean_one_clears_it() {
    let mut rig = Rig::prepare(&[("RULES", &listed(&[recipe("drift")]))]).await;
    for name in ["prod-a", "prod-b", "prod-c", "dev-a"] {
        rig.sim.add_workspace("acme", name);
        rig.sim.script_default(
            &format!("acme/{name}"),
            RunSpec {
                changes: Changes::NONE,
                ..RunSpec::default()
            },
        );
    }
    rig.sim.script_next("acme/prod-a", RunSpec::default());
    rig.sim.script_next("acme/prod-b", failing(Failure::Plan));
    rig.serve().await;
    let mut rounds = Vec::new();
    for _ in 0..2 {
        let next = rig.next_firing().await;
        rig.kill().await;
        sleep(next.minus(MINUTE).elapsed_since(rig.cluster.clock.now())).await;
        rig.serve().await;
        sleep(10 * MINUTE).await;
        rounds.push(
            rig.get("/v1/overview")
                .await
                .to_string()
                .contains("acme/prod-a"),
        );
    }
    assert_eq!(rounds, [true, false]);
    assert_eq!(
        rig.events_of("acme/prod-a").await,
        ["drifted", "drift_cleared"]
    );
    assert_eq!(rig.events_of("acme/prod-b").await, ["assessment_failed"]);
    assert!(rig.events_of("acme/prod-c").await.is_empty());

    let runs = rig.sim.runs();
    assert_eq!(runs.len(), 6);
    assert!(
        runs.iter()
            .all(|it| it.is_final() && it.spec.plan_only && it.workspace().contains("prod"))
    );
    assert!(
        runs.windows(2)
            .all(|it| it[1].created_at.elapsed_since(it[0].created_at).as_secs() >= 3)
    );
}

#[tokio::test(start_paused = true)]
async fn an_apply_is_retried_only_for_its_error_and_only_so_often() {
    let rig = Rig::ruled_by(&[recipe("retry")]).await;
    let failing_with = |error: &str| RunSpec {
        failure: Some(Failure::Apply),
        error: error.into(),
        ..RunSpec::auto_apply()
    };
    rig.fate_of(DEV, failing_with("Access denied")).await;
    rig.fate_of(
        DEV,
        RunSpec {
            failure: Some(Failure::Plan),
            ..failing_with("Rate exceeded")
        },
    )
    .await;
    rig.fate_of(
        DEV,
        RunSpec {
            destroy: true,
            ..failing_with("Rate exceeded")
        },
    )
    .await;
    assert_eq!(rig.sim.runs().len(), 3);

    rig.sim.script_default(DEV, failing_with("Rate exceeded"));
    rig.fate_of(DEV, failing_with("Rate exceeded")).await;
    sleep(20 * MINUTE).await;
    assert_eq!(rig.sim.runs().len(), 3 + 1 + 2);
    rig.assert_firings("refused", &["a destroy", "retry → retry"])
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_rollout_starts_once_and_waits_for_the_one_before() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("nightly.toml");
    std::fs::write(&file, "[[step]]\nworkspace = 'acme/web'\n").unwrap();
    let rule = recipe("nightly").replace("nightly.toml", file.to_str().unwrap());
    let mut rig = Rig::prepare(&[("RULES", &listed(&[rule]))]).await;
    rig.sim.add_workspace("acme", "web");
    rig.serve().await;
    // Each is the time past the next night at which the service comes back.
    for late in [MINUTE, MINUTE, 3 * DAY + 120 * MINUTE] {
        let next = rig.next_firing().await;
        rig.kill().await;
        sleep(next.plus(late).elapsed_since(rig.cluster.clock.now())).await;
        rig.serve().await;
        sleep(MINUTE).await;
        rig.restart().await;
        sleep(MINUTE).await;
    }
    assert_eq!(
        rig.get("/v1/rollouts").await["rollouts"][0]["created_by"],
        "rule:nightly"
    );
    assert_eq!(rig.sim.runs().len(), 1);
    rig.assert_firings("refused", &["has not ended", "missed by over an hour"])
        .await;
}

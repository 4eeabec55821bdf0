//! What a pull request is told.

use runbell::sim::{Changes, Check, Cost};

use super::*;

/// Three plans, one of which fails; a push that mends it; the merge; and its applies.
pub async fn live_through_a_pull_request(rig: &Rig, forge: &Forge) -> Vec<String> {
    let push = |workspace, spec| rig.push(&forge.repository, workspace, spec);
    let costly = |spec: RunSpec| RunSpec {
        cost: Some(Cost::Finished {
            prior_cents: 1000,
            proposed_cents: 2250,
        }),
        policy_check: Some(Check::Pass),
        ..spec.changing([
            ("aws_db_instance.main", Effect::Replace),
            ("aws_route53_record.db", Effect::Update),
        ])
    };
    push(DB, costly(plan()));
    push(
        "acme/dns",
        RunSpec {
            changes: Changes::NONE,
            ..plan()
        },
    );
    push(
        WEB,
        RunSpec {
            failure: Some(Failure::Plan),
            ..plan()
        },
    );
    forge
        .until_status(HEAD, "Failed in 1 of 3 workspaces")
        .await;
    let mut comments = vec![forge.comment()];

    forge.state().head = NEW_HEAD.into();
    push(DB, costly(of_commit(NEW_HEAD, Some(1))));
    push("acme/dns", of_commit(NEW_HEAD, Some(1)));
    push(WEB, of_commit(NEW_HEAD, Some(1)));
    forge
        .until_status(
            NEW_HEAD,
            "success: 3 workspaces: 3 to add, 1 to change, 1 to destroy",
        )
        .await;

    forge.state().merge = Some(MERGE.into());
    let waiting = push(DB, costly(of_commit(MERGE, None)));
    push(
        WEB,
        RunSpec {
            auto_apply: Some(true),
            ..of_commit(MERGE, None)
        },
    );
    forge.until_comment("✅ applied").await;
    comments.push(forge.until_comment("needs confirmation").await);
    rig.sim.confirm(waiting).unwrap();
    forge.until_status(MERGE, "success: 2 workspaces").await;
    let link = regex::Regex::new(r"\(http[^)]*/runs/run-\w+\)").unwrap();
    Vec::from_iter(
        comments
            .iter()
            .map(|it| link.replace_all(it, "(RUN)").into_owned()),
    )
}

#[tokio::test]
async fn one_comment_follows_a_pull_request_from_its_plans_to_its_applies() {
    let live = async |kind| {
        let (rig, forge) = Rig::with_forge(kind, "").await;
        live_through_a_pull_request(&rig, &forge)
            .await
            .join("\n=====\n")
    };
    let (on_github, on_gitlab) = tokio::join!(live(Kind::GitHub), live(Kind::GitLab));
    assert_eq!(on_github, on_gitlab);
    insta::assert_snapshot!(on_github);
}

#[tokio::test]
async fn a_late_result_of_an_old_commit_changes_only_that_commits_status() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    let slow = rig.push(
        &forge.repository,
        WEB,
        plan()
            .changing([("old.thing", Effect::Delete)])
            .hold_at(Status::Planning),
    );
    forge.until_comment("⏳ planning").await;
    forge.state().head = NEW_HEAD.into();
    rig.push(&forge.repository, WEB, of_commit(NEW_HEAD, Some(1)));
    let newer = forge.until_comment("✅ planned").await;

    rig.sim.release(slow).unwrap();
    forge
        .until_status(
            HEAD,
            "success: 1 workspace: 0 to add, 0 to change, 1 to destroy",
        )
        .await;
    assert!(newer.contains("`2222222`") && forge.comment() == newer);
}

#[tokio::test]
async fn a_later_run_of_the_merge_commit_counts_only_as_a_second_try() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    forge.state().merge = Some(MERGE.into());
    let failing = RunSpec {
        auto_apply: Some(true),
        failure: Some(Failure::Apply),
        ..of_commit(MERGE, None)
    };
    rig.push(&forge.repository, WEB, failing);
    forge.until_comment("❌ apply failed").await;
    rig.sim.start_run(WEB, RunSpec::auto_apply());
    let mended = forge.until_comment("✅ applied").await;

    rig.run_in(
        WEB,
        RunSpec {
            failure: Some(Failure::Plan),
            ..RunSpec::default()
        },
        "errored",
    )
    .await;
    rig.run_in(
        WEB,
        RunSpec {
            destroy: true,
            ..RunSpec::auto_apply()
        },
        "applied",
    )
    .await;
    rig.push(&forge.repository, DB, of_commit(MERGE, None));
    let row = |text: &str| {
        text.lines()
            .find(|it| it.contains("`acme/web`]("))
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        row(&forge.until_comment("needs confirmation").await),
        row(&mended)
    );
}

#[tokio::test]
async fn a_merge_is_pending_until_its_slowest_run_has_ended_whatever_else_is_queued() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    forge.state().merge = Some(MERGE.into());
    let slow = rig.push(
        &forge.repository,
        DB,
        of_commit(MERGE, None).hold_at(Status::Planning),
    );
    forge.until_comment("⏳ planning").await;
    let queued = rig.run_in(DB, RunSpec::default(), "queued").await;
    rig.sim.discard(queued).unwrap();
    rig.push(
        &forge.repository,
        WEB,
        RunSpec {
            changes: Changes::NONE,
            ..of_commit(MERGE, None)
        },
    );
    forge.until_comment("✅ no changes").await;

    rig.sim.release(slow).unwrap();
    rig.until_phase(slow, "needs_confirmation").await;
    rig.sim.confirm(slow).unwrap();
    forge.until_status(MERGE, "success: 2 workspaces").await;
    assert_eq!(forge.state().statuses[MERGE].len(), 2);
}

#[tokio::test]
async fn a_failed_plan_is_hidden_neither_by_an_earlier_apply_nor_by_another_pull_request() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    rig.push(
        &forge.repository,
        WEB,
        RunSpec {
            auto_apply: Some(true),
            ..of_commit(HEAD, None)
        },
    );
    forge.until_status(HEAD, "success").await;
    rig.push(
        &forge.repository,
        WEB,
        RunSpec {
            failure: Some(Failure::Plan),
            ..plan()
        },
    );
    forge.until_status(HEAD, "Failed in 1 of 1").await;

    rig.until_phase(
        rig.push(&forge.repository, WEB, of_commit(HEAD, Some(2))),
        "plan_finished",
    )
    .await;
    rig.push(&forge.repository, DB, plan());
    forge.until_status(HEAD, "Failed in 1 of 2").await;
    assert!(forge.comment().contains("❌ plan failed"));
}

#[tokio::test]
async fn only_listed_repositories_on_the_forges_host_hear_anything_or_cost_a_report() {
    let ((rig, forge), elsewhere) = (
        Rig::with_forge(Kind::GitHub, "").await,
        Forge::start(Kind::GitHub).await,
    );
    for (workspace, repository) in [
        ("acme/a", format!("{}/acme/website", forge.url)),
        ("acme/b", elsewhere.repository.clone()),
        ("acme/c", format!("{}/issues", forge.repository)),
    ] {
        rig.until_phase(rig.push(&repository, workspace, plan()), "plan_finished")
            .await;
    }
    assert_eq!(
        rig.sim.count(&runbell::sim::Requests::get("/_archivist/")),
        0
    );
    rig.push(&forge.repository, WEB, plan());
    forge.until_status(HEAD, "success: 1 workspace:").await;
    assert!(
        elsewhere.state().log.is_empty() && forge.state().log.iter().all(|it| it["status"] != 404)
    );

    let commits = async |token| {
        rig.get_as(token, "/v1/events?type=runbell.commit.*")
            .await
            .json["events"]
            .take()
    };
    assert_eq!(commits(ADMIN).await[0]["data"]["pull_requests"], json!([1]));
    assert_eq!(commits("prod-token").await, json!([]));
}

#[tokio::test]
async fn a_failed_check_is_named_without_what_it_said() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    rig.push(
        &forge.repository,
        WEB,
        RunSpec {
            post_plan: Some(Check::HardFail),
            ..plan()
        },
    );
    let comment = forge.until_comment("❌ checks failed").await;
    assert!(
        comment.contains("│ task security-scan failed") && !comment.contains("bucket"),
        "{comment}"
    );
}

#[tokio::test]
async fn errors_stay_out_of_a_public_repository_unless_the_settings_allow_them() {
    for (kind, more, is_shown) in [
        (Kind::GitHub, "", false),
        (Kind::GitLab, "", false),
        (Kind::GitLab, "public_errors = true,", true),
    ] {
        let (rig, forge) = Rig::with_forge(kind, more).await;
        forge.state().is_public = true;
        rig.push(
            &forge.repository,
            WEB,
            RunSpec {
                failure: Some(Failure::Plan),
                ..plan()
            },
        );
        let comment = forge.until_comment("#### Errors").await;
        assert_eq!(
            (
                comment.contains("Quota"),
                comment.contains("this repository is public")
            ),
            (is_shown, !is_shown)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_hundred_workspaces_take_one_comment_and_few_writes() {
    let (rig, forge) = Rig::with_forge(Kind::GitHub, "").await;
    let runs = Vec::from_iter((0..300).map(|number| {
        let effect = if number % 2 == 0 {
            Effect::Delete
        } else {
            Effect::Update
        };
        let spec = plan().changing((0..3).map(|it| {
            (
                format!("module.service.aws_instance.w{number}[{it}]"),
                effect,
            )
        }));
        rig.push(
            &forge.repository,
            &format!("acme/payments-production-{number}"),
            spec,
        )
    }));
    for run in runs {
        rig.until_phase(run, "plan_finished").await;
    }
    forge
        .until_status(
            HEAD,
            "success: 300 workspaces: 0 to add, 450 to change, 450 to destroy",
        )
        .await;
    let (comment, writes) = (forge.comment(), forge.writes());
    assert_eq!(
        (
            comment.matches("✅ planned").count(),
            comment.matches("\n- delete ").count()
        ),
        (300, 450)
    );
    println!(
        "{} bytes, {} writes, {} calls to TFE",
        comment.len(),
        writes.len(),
        rig.api_calls().len()
    );
    assert!(writes.len() < 20);
    assert!(
        writes
            .windows(2)
            .all(|it| it[1]["at"].as_i64().unwrap() - it[0]["at"].as_i64().unwrap() >= 1000)
    );
}

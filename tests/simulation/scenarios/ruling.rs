//! Rules. The recipes are read from the manual.

use std::time::Duration;

use jiff::Timestamp;
use runbell::sim::{
    Action, Changes, Check, Commit, Effect, Failure, Fault, Output, Person, Requests, RunId,
    RunSpec, Status,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    app::simulation::rig::{people::*, *},
    domain::time::{Clock, TimeExt},
};

const DEV: &str = "acme/dev-web";
const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

/// The keys of a rule in the manual, for an inline table.
fn recipe(name: &str) -> String {
    let entries = include_str!("../../../docs/rules.md").split("[[rules]]\n");
    let mut entries = entries.filter(|it| it.starts_with(&format!("name = \"{name}\"\n")));
    Vec::from_iter(
        entries
            .next()
            .unwrap()
            .lines()
            .take_while(|it| it.contains(" = ")),
    )
    .join(", ")
}

fn listed(rules: &[String]) -> String {
    format!(
        "[{}]",
        Vec::from_iter(rules.iter().map(|it| format!("{{ {it} }}"))).join(", ")
    )
}

fn changing(address: &str, effect: Effect) -> RunSpec {
    RunSpec::default().changing([(address, effect)])
}

impl Rig {
    async fn ruled_by(rules: &[String]) -> Self {
        Self::start(&[("RULES", &listed(rules))]).await
    }

    /// The data of `runbell.rule.fired` or `refused`.
    async fn firings(&self, kind: &str) -> Vec<Value> {
        let page = self
            .get(&format!("/v1/events?limit=1000&type=runbell.rule.{kind}"))
            .await;
        Vec::from_iter(
            page["events"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["data"].clone()),
        )
    }

    /// Checks that there is one for each of `words`, and that its detail has them.
    async fn assert_firings(&self, kind: &str, words: &[&str]) {
        let found = self.firings(kind).await;
        let fits = |(it, words): (&Value, &&str)| it["detail"].as_str().unwrap().contains(words);
        assert!(
            found.len() == words.len() && found.iter().zip(words).all(fits),
            "{found:#?}"
        );
    }

    /// Where the run stands once everything has had time to act on it.
    async fn fate_of(&self, workspace: &str, spec: RunSpec) -> (RunId, Status) {
        let run = self.sim.start_run(workspace, spec);
        sleep(5 * MINUTE).await;
        (run, self.status_of(run))
    }

    fn status_of(&self, run: RunId) -> Status {
        self.sim.run(run).unwrap().status()
    }

    async fn try_rule(&self, keys: &str) -> Value {
        let rule: toml::Table = format!("rule = {{ {keys} }}").parse().unwrap();
        let reply = self.post_as(ADMIN, "/v1/rules/test", json!(rule)).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.json
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_confirms_only_the_plans_that_it_selects_and_is_named_for_it() {
    let rig = Rig::ruled_by(&[recipe("safe-plans")]).await;
    let (run, status) = rig.fate_of(DEV, RunSpec::default()).await;
    assert_eq!(status, Status::Applied);
    let confirmation = rig
        .sim
        .run(run)
        .unwrap()
        .event(Action::Confirm)
        .unwrap()
        .comment
        .clone()
        .unwrap();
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
        let next: Timestamp = rig.get("/v1/rules").await["rules"][0]["next_at"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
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
        let next: Timestamp = rig.get("/v1/rules").await["rules"][0]["next_at"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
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
    let next: Timestamp = rig.get("/v1/rules").await["rules"][0]["next_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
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

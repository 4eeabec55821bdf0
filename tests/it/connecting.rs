//! `connect`.

use std::time::Duration;

use reqwest::Method;
use runbell::sim::{Fault, Faults, RateLimits, Requests, RunSpec, Subscription, Token, Triggers};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const CREATE: &str = "/notification-configurations$";

impl Rig {
    /// TFE has these workspaces in acme, and posts nowhere yet.
    pub async fn unconnected(names: &[&str], settings: &[(&str, &str)]) -> Self {
        let mut rig = Self::start(settings).await;
        let url = rig.url.clone();
        rig.set(&[("PUBLIC_URL", &url)]);
        rig.sim.unset_webhook();
        for name in names {
            rig.sim.add_workspace("acme", name);
        }
        rig
    }

    pub fn ours(&self, token: Option<&str>) -> Subscription {
        Subscription::new(format!("{}/hooks/tfe", self.url), token)
    }

    /// Returns the counts.
    pub async fn connect(&self, args: &[&str]) -> Value {
        let done = self
            .administer(&[&["connect", "acme", "--json"], args].concat())
            .await;
        let counts = done.json()["counts"].clone();
        assert_eq!(done.code, Some((!counts["failed"].is_null()).into()));
        counts
    }

    fn writes(&self) -> usize {
        self.sim.count(&Requests::any("")) - self.sim.count(&Requests::get(""))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_thousand_workspaces_get_one_configuration_each_through_429s_and_502s() {
    let names = Vec::from_iter((0..2000).map(|n| format!("w{n}")));
    let rig = Rig::unconnected(&Vec::from_iter(names.iter().map(String::as_str)), &[]).await;
    rig.sim.configure(|options| {
        options.dialect.no_project_notifications = true;
        options.rate_limits = RateLimits {
            per_second: Some(600),
            ..RateLimits::NONE
        };
        options.faults = Faults {
            error_before: 0.01,
            error_after: 0.02,
            ..Faults::default()
        };
    });
    rig.sim.intercept(
        Requests::post(CREATE).skip(100).times(40),
        Fault::RateLimited(Duration::from_millis(20)),
    );
    assert_eq!(rig.connect(&[]).await, json!({"created": 2000}));
    assert!(
        names
            .iter()
            .all(|name| rig.sim.subscriptions(&format!("acme/{name}")).len() == 1)
    );
    let failures = |code| {
        rig.sim
            .requests()
            .iter()
            .filter(|it| it.method == Method::POST && it.status == Some(code))
            .count()
    };
    assert!(failures(429) >= 40 && failures(502) >= 20);

    rig.sim.set_faults(Faults::default());
    let writes = rig.writes();
    assert_eq!(
        (rig.connect(&[]).await, rig.writes()),
        (json!({"unchanged": 2000}), writes)
    );
    rig.run_in("acme/w7", RunSpec::auto_apply(), "applied")
        .await;
}

#[tokio::test]
async fn a_configuration_that_was_stored_before_a_502_is_adopted() {
    let rig = Rig::unconnected(&["web"], &[]).await;
    rig.sim
        .intercept(Requests::post(CREATE), Fault::StatusAfter(502));
    rig.sim.intercept(
        Requests::get(CREATE).skip(2).times(4),
        Fault::StatusBefore(502),
    );
    assert_eq!(
        rig.connect(&["--workspace=web"]).await,
        json!({"created": 1})
    );
    assert_eq!(
        (rig.sim.subscriptions(WEB).len(), rig.posts_to(CREATE)),
        (1, 1)
    );
}

#[tokio::test]
async fn whole_projects_get_one_each_which_covers_their_later_workspaces() {
    let rig = Rig::unconnected(&["web", "db", "pay"], &[]).await;
    rig.sim.move_to_project("acme/pay", "Billing");
    let preview = rig
        .administer(&["connect", "acme", "--project=billing", "--dry-run"])
        .await
        .stdout;
    assert_eq!(
        preview,
        "project Billing would be created\nDry run, so nothing was changed: 1 created, 1 covered by their project\n"
    );
    assert_eq!(rig.writes(), 0);
    assert_eq!(
        rig.connect(&["--project=billing"]).await,
        json!({"created": 1, "by_project": 1})
    );
    assert!(rig.sim.subscriptions(WEB).is_empty());

    assert_eq!(
        rig.connect(&[]).await,
        json!({"created": 1, "unchanged": 1, "by_project": 3})
    );
    rig.run_in("acme/new", RunSpec::auto_apply(), "applied")
        .await;
    assert_eq!(
        rig.connect(&["--workspace=acme/w*"]).await,
        json!({"by_project": 1})
    );
    assert_eq!(
        rig.connect(&["--workspace=web", "--remove"]).await,
        json!({"failed": 1})
    );
    assert_eq!(
        rig.connect(&["--remove"]).await,
        json!({"removed": 2, "unchanged": 4})
    );
    assert!(rig.sim.subscriptions(WEB).is_empty());
}

#[tokio::test]
async fn ours_are_repaired_others_are_left_alone_and_a_failure_stops_nothing() {
    let rig = Rig::unconnected(&["untagged"], &[]).await;
    let sound = rig.ours(Some(SECRET));
    let others = [
        Subscription {
            name: "runbell".into(),
            ..Subscription::new(format!("{}/other/hooks/tfe", rig.url), None)
        },
        Subscription {
            destination: "slack".into(),
            ..sound.clone()
        },
    ];
    let flawed = [
        (
            "off",
            vec![Subscription {
                enabled: false,
                ..sound.clone()
            }],
        ),
        ("unsigned", vec![rig.ours(None)]),
        (
            "deaf",
            vec![Subscription {
                triggers: vec!["assessment:drifted".into()],
                ..sound.clone()
            }],
        ),
        ("twice", vec![sound.clone(), sound.clone()]),
        ("others", others.to_vec()),
        ("full", vec![others[0].clone(); 20]),
        ("hidden", vec![]),
    ];
    for (name, subscriptions) in &flawed {
        rig.sim.tag(&format!("acme/{name}"), "live");
        subscriptions
            .iter()
            .for_each(|it| rig.sim.subscribe(&format!("acme/{name}"), it.clone()));
    }
    let hidden_paths = vec![rig.sim.add_workspace("acme", "hidden").to_string()];
    rig.sim.add_token(Token {
        hidden_paths,
        ..Token::new(rig.sim.token())
    });
    rig.sim.start_run("acme/unsigned", RunSpec::auto_apply());
    in_time("its webhooks", rig.sim.until_idle()).await;

    let done = rig.administer(&["connect", "acme", "--tag=live"]).await;
    assert_eq!(done.code, Some(1));
    insta::assert_snapshot!(done.stdout);
    for name in ["off", "unsigned", "deaf", "twice"] {
        assert_eq!(rig.sim.subscriptions(&format!("acme/{name}")).len(), 1);
        rig.run_in(
            &format!("acme/{name}"),
            RunSpec::default(),
            "needs_confirmation",
        )
        .await;
    }
    assert!(
        rig.sim.subscriptions("acme/deaf")[0]
            .triggers
            .contains(&"assessment:drifted".into())
    );
    assert_eq!(
        rig.connect(&["--tag=live"]).await,
        json!({"unchanged": 5, "failed": 2})
    );
    assert_eq!(rig.connect(&["--tag=live", "--remove"]).await["removed"], 5);
    assert_eq!(rig.sim.subscriptions("acme/others"), others);
    assert!(rig.sim.subscriptions("acme/untagged").is_empty());
}

#[tokio::test]
async fn it_fits_an_old_servers_triggers_and_keeps_a_new_ones() {
    let rig = Rig::unconnected(&["old", "web"], &[]).await;
    rig.sim
        .configure(|options| options.dialect.only_run_triggers = true);
    assert_eq!(
        rig.connect(&["--workspace=old"]).await,
        json!({"created": 1})
    );
    assert_eq!(rig.sim.subscriptions("acme/old")[0].triggers.len(), 6);

    rig.sim.configure(|it| {
        (it.dialect.only_run_triggers, it.dialect.triggers) = (false, Triggers::Fine)
    });
    rig.connect(&["--workspace=web"]).await;
    let triggers = rig.sim.subscriptions(WEB).remove(0).triggers;
    assert!(
        ["run:run_errored", "assessment:drifted"]
            .iter()
            .all(|it| triggers.contains(&it.to_string()))
    );
    assert_eq!(
        rig.connect(&["--workspace=web"]).await,
        json!({"unchanged": 1})
    );
    assert_eq!(
        rig.connect(&["--workspace=web", "--rotate"]).await,
        json!({"rotated": 1})
    );
    let patch = rig
        .sim
        .requests()
        .into_iter()
        .rfind(|it| it.method == Method::PATCH)
        .unwrap();
    assert!(!String::from_utf8_lossy(&patch.body).contains("triggers"));
}

#[tokio::test]
async fn a_rotation_loses_no_webhook() {
    let mut rig = Rig::unconnected(&["web", "db"], &[]).await;
    rig.connect(&["--workspace=web"]).await;
    rig.connect(&[]).await;
    // Too early: the service does not know the new secret, so TFE keeps the old.
    rig.set(&[("TFE__WEBHOOK_SECRETS", &format!("['new', '{SECRET}']"))]);
    let early = rig.administer(&["connect", "acme", "--rotate"]).await;
    assert!(
        early.code == Some(1) && early.stdout.contains("running with this secret"),
        "{early:?}"
    );
    for (secrets, rotates) in [
        (format!("['new', '{SECRET}']"), true),
        ("new".into(), false),
    ] {
        rig.set(&[("TFE__WEBHOOK_SECRETS", &secrets)]);
        rig.stop(Signal::TERM).await;
        rig.serve().await;
        rig.sim.unset_webhook();
        rig.run_in(WEB, RunSpec::auto_apply(), "applied").await;
        in_time("the webhooks", rig.sim.until_idle()).await;
        if rotates {
            assert_eq!(
                rig.connect(&["--rotate"]).await,
                json!({"rotated": 2, "by_project": 1})
            );
        }
    }
    assert!(rig.sim.webhooks().iter().all(|it| it.outcome.is_success()));
}

#[tokio::test]
async fn a_rotation_creates_nothing_and_says_what_it_could_not_see() {
    let rig = Rig::unconnected(&["web", "db"], &[]).await;
    rig.connect(&["--workspace=web"]).await;
    assert_eq!(
        rig.connect(&["--rotate"]).await,
        json!({"rotated": 1, "unchanged": 2})
    );
    rig.sim.add_token(Token {
        hidden_paths: vec!["/projects/".into()],
        ..Token::new(rig.sim.token())
    });
    assert_eq!(
        rig.connect(&["--rotate"]).await,
        json!({"rotated": 1, "not_seen": 1, "unchanged": 1})
    );
    assert!(rig.sim.subscriptions("acme/db").is_empty());
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_any_write() {
    let mut rig = Rig::unconnected(&["web"], &[]).await;
    for (settings, args, code, words) in [
        (&[][..], &["beta"][..], 1, "no organization beta"),
        (&[], &["acme", "--project=typo"], 1, "no project typo"),
        (&[], &["acme", "--tag=typo"], 1, "no workspace of acme"),
        (
            &[("TFE__TOKEN", "expired")],
            &["acme"],
            1,
            "refused the API token",
        ),
        (&[("READ_ONLY", "true")], &["acme"], 1, "read_only"),
        (&[("PUBLIC_URL", "")], &["acme"], 2, "public_url: set it"),
    ] {
        rig.set(settings);
        let done = rig.administer(&[&["connect"], args].concat()).await;
        assert!(
            done.code == Some(code) && done.stderr.contains(words),
            "{done:?}"
        );
    }
    assert_eq!(rig.writes(), 0);
}

//! Rules in the real binary: their settings, their commands and their reminders. What they do is tested on the virtual clock.

use runbell::sim::RunSpec;

use crate::support::*;

const SAFE: &str = "[[rules]]\nname = 'safe'\non = 'runbell.report.plan'\nif = 'report.plan.destructions == 0'\ndo = 'confirm'\n";

#[tokio::test]
async fn a_rule_is_tested_loaded_and_shown() {
    let rig = Rig::with_file("", &[]).await;
    let old = rig
        .run_in("acme/old", RunSpec::default(), "needs_confirmation")
        .await;
    rig.write_settings(SAFE);
    let tried = rig.command(&["rules", "test", "runbell.toml"]).await.stdout;
    assert!(
        tried.starts_with("safe would have confirmed 1 run since")
            && tried.contains(&old.to_string()),
        "{tried}"
    );

    rig.reload(SAFE, "ok").await;
    let run = rig.run_in(WEB, RunSpec::default(), "applied").await;
    for args in [&["rules"][..], &["rules", "show", "safe"]] {
        eventually("the firing", async || {
            rig.command(args)
                .await
                .stdout
                .contains(&format!("confirmed {run}"))
        })
        .await;
    }
    let line = rig.service().until_logged("a rule has decided").await;
    let span = &serde_json::from_str::<serde_json::Value>(&line).unwrap()["span"];
    assert_eq!([&span["name"], &span["workspace"]], ["firing", WEB]);
    let visitor = rig.sign_in(ADMIN).await;
    assert!(
        visitor
            .get("/rules")
            .await
            .text
            .contains(r#"href="/rules/safe""#)
    );
    assert!(
        visitor
            .get("/rules/safe")
            .await
            .text
            .contains(&format!(r#"href="/runs/{run}""#))
    );
    assert_eq!(rig.run(old).await["needs_person"], true);
    assert!(
        rig.command(&["rules", "show", "other"])
            .await
            .stderr
            .contains("there is no rule other")
    );
    assert_eq!(rig.get_as("prod-token", "/v1/rules").await.status, 403);
}

#[tokio::test]
async fn a_reminder_is_posted_to_chat() {
    let chat = Receiver::start().await;
    let rules =
        "[{ name = 'remind', on = 'runbell.run.needs_confirmation', after = '1s', do = 'remind' }]";
    let rig = Rig::with_sinks(
        &[sink("chat", "slack-webhook", &chat.url, "")],
        &[("RULES", rules)],
    )
    .await;
    rig.sim.start_run(WEB, RunSpec::default());
    assert_eq!(
        chat.until_requests(2).await[1].json["text"],
        "acme/web: still waits for a person"
    );
}

#[tokio::test]
async fn a_rule_that_could_not_work_is_refused_with_its_key() {
    let mut rig = Rig::prepare(&[]).await;
    for (name, text) in [
        ("destroy.toml", "kind = 'destroy'"),
        (
            "typo.toml",
            "[[step]]\nworkspace = 'acme/web'\nconfrim = 'auto'",
        ),
    ] {
        std::fs::write(rig.home.path().join(name), text).unwrap();
    }
    for (keys, words) in [
        (
            "on = 'runbell.run.needs_override', do = 'override'",
            "rules[0].do",
        ),
        ("on = 'runbell.run.applied', do = 'destroy'", "rules[0].do"),
        ("do = 'confirm'", "give either `on`"),
        (
            "on = 'runbell.rule.fired', do = 'apply'",
            "matches no run, report",
        ),
        (
            "on = 'runbell.run.applied', do = 'confirm'",
            "could never confirm",
        ),
        (
            "on = 'runbell.report.plan', do = 'confirm', target = 'acme/web'",
            "rules[0].target",
        ),
        (
            "on = 'runbell.report.plan', do = 'confirm', if = 'report.plan.destroys == 0'",
            "has no `destroys`",
        ),
        (
            "on = 'runbell.run.applied', do = 'apply', guards = { max_destory = 0 }",
            "max_destory",
        ),
        (
            "schedule = '0 6 * * *', do = 'apply'",
            "either by a selector or by `target`",
        ),
        (
            "schedule = '0 6 30 2 *', do = 'plan', target = 'acme/web'",
            "no such day",
        ),
        (
            "schedule = '0 6 * * *', zone = 'Berlin', do = 'plan', target = 'acme/web'",
            "rules[0].zone",
        ),
        (
            "schedule = '0 6 * * *', do = 'rollout', file = 'destroy.toml'",
            "remove `kind`",
        ),
        (
            "schedule = '0 6 * * *', do = 'rollout', file = 'typo.toml'",
            "rules[0].file: unknown field `confrim`",
        ),
    ] {
        rig.set(&[("RULES", &format!("[{{ name = 'x', {keys} }}]"))]);
        let refusal = rig.spawn_service(&[]).finish().await.stderr;
        assert!(refusal.contains(words), "{keys}: {refusal}");
    }
}

#[tokio::test]
async fn a_test_says_which_rule_is_wrong_and_what_it_could_not_find() {
    let rig = Rig::start(&[]).await;
    let other = "[[rules]]\nname = 'other'\non = 'runbell.run.applied'\nworkspaces = 'dev-*'\ntarget = 'acme/clustr'\ndo = 'apply'\n";
    for (text, words) in [
        (
            format!("{SAFE}{}", other.replace("'apply'", "'aply'")),
            "rules[1].do: `aply` is not a choice here; did you mean `apply`?",
        ),
        (SAFE.repeat(2), "rules[1].name: another rule"),
        (other.to_owned(), "its target acme/clustr cannot be found"),
        (other.to_owned(), "write `*/dev-*`"),
        (SAFE.to_owned(), "no stored event"),
        (format!("{SAFE}after = '7d'\n"), "as long as its `after`"),
    ] {
        rig.write_settings(&text);
        let said = rig.command(&["rules", "test", "runbell.toml"]).await.stderr;
        assert!(said.contains(words), "{said}");
    }
}

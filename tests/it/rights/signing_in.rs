//! People, who sign in through an OpenID provider.

use std::{collections::HashMap, io::Write, os::unix::fs::PermissionsExt, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use super::*;
use crate::support::{
    issuer::{Issuer, now},
    people::*,
};

const GRANTS: &str = "[
    { groups = 'sre', scopes = ['read', 'operate', 'approve'], workspaces = 'acme/prod-*' },
    { groups = 'staff', scopes = 'read' },
]";

/// A service that has no provider yet, so that its address is known.
async fn under_policy(settings: &[(&str, &str)]) -> Rig {
    let policies = production("approvals = 2, if = 'workspace.name == \"prod-db\"'");
    Rig::start(&[&[TEAM[0], TEAM[1], ("POLICIES", &policies)], settings].concat()).await
}

async fn use_provider(rig: &mut Rig, issuer: &str) {
    let url = rig.url.clone();
    rig.set(&[
        ("PUBLIC_URL", &url),
        ("GRANTS", GRANTS),
        ("AUTH__OIDC__ISSUER", issuer),
        ("AUTH__OIDC__CLIENT_ID", "runbell"),
        ("AUTH__OIDC__CLIENT_SECRET", "a+secret/with:signs%"),
    ]);
    rig.restart().await;
}

struct Company {
    rig: Rig,
    issuer: Issuer,
}

impl Company {
    async fn start(settings: &[(&str, &str)]) -> Self {
        let (mut rig, issuer) = (under_policy(settings).await, Issuer::start(false).await);
        issuer.state().user_info = json!({"sub": "id-2"});
        use_provider(&mut rig, &issuer.url).await;
        Self { rig, issuer }
    }

    /// A browser that has been to the provider, and the address that it is sent back to. `claims` are laid over those of `dev-2`.
    async fn at_provider(&self, claims: Value) -> (Visitor, String) {
        let mut browser = self.rig.stranger();
        let sent = browser.get("/login/sso?next=/runs").await;
        browser.cookie = sent.header("set-cookie").split(';').next().unwrap().into();
        let asked: HashMap<_, _> = url::Url::parse(sent.header("location"))
            .unwrap()
            .query_pairs()
            .into_owned()
            .collect();
        let mut usual = json!({"sub": "id-2", "preferred_username": "dev-2@example.com", "groups": ["sre"], "nonce": asked["nonce"]});
        usual
            .as_object_mut()
            .unwrap()
            .extend(claims.as_object().unwrap().clone());
        self.issuer.state().id_token = (usual, asked["code_challenge"].clone());
        (
            browser,
            format!("/login/callback?code=c&state={}", asked["state"]),
        )
    }

    async fn sign_in(&self, claims: Value) -> Visitor {
        let (mut browser, callback) = self.at_provider(claims).await;
        let reply = browser.get(&callback).await;
        assert_eq!(reply.header("location"), "/runs", "{}", reply.text);
        browser.cookie = reply.header("set-cookie").split(';').next().unwrap().into();
        browser
    }

    /// The credential that `runbell login` keeps.
    async fn log_in(&self, browser: &Visitor) -> String {
        let (mut login, mut keyboard) = start_login(&self.rig);
        let link = login.until_logged("/login/sso").await;
        let challenge = link.trim().rsplit("%3D").next().unwrap();
        let page = browser
            .submit("/login/terminal", &[("challenge", challenge)])
            .await
            .text;
        let code = &page.split_once(r#"id="code">"#).unwrap().1[..14];
        write!(keyboard, "AAAA-AAAA-AAAA\n {} \n", code.to_lowercase()).unwrap();
        let finished = login.finish().await;
        assert!(
            finished.stdout.starts_with("Signed in as dev-2 until "),
            "{finished:?}"
        );
        assert!(finished.stderr.contains("That is not the code"));

        let mut files =
            std::fs::read_dir(self.rig.home.path().join(".local/state/runbell/logins")).unwrap();
        let file = files.next().unwrap().unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        std::fs::read_to_string(file.path()).unwrap().trim().into()
    }
}

fn start_login(rig: &Rig) -> (Process, std::fs::File) {
    let variables = [
        ("RUNBELL_URL".into(), rig.url.clone()),
        ("SSH_CONNECTION".into(), "elsewhere".into()),
    ];
    Process::at_terminal(rig.home.path(), &["login"], &variables)
}

/// With no token but the one that `login` has kept.
async fn as_person(rig: &Rig, args: &[&str]) -> Finished {
    Process::start(rig.home.path(), args, &rig.client_variables()[..1])
        .finish()
        .await
}

#[tokio::test]
#[ignore = "needs Chromium, Python with tests/python/requirements.txt, and Node.js with oidc-provider on NODE_PATH"]
async fn in_chromium_people_sign_in_at_a_real_provider_and_approve_in_the_dashboard_and_at_a_terminal()
 {
    let mut rig = under_policy(&[]).await;
    let mut node = Command::new("node");
    node.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/node/provider.cjs"
    ))
    .arg(format!("{}/login/callback", rig.url));
    let mut provider = node
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("node");
    let mut said = BufReader::new(provider.stdout.take().unwrap()).lines();
    let issuer = loop {
        let line = said
            .next_line()
            .await
            .unwrap()
            .expect("the provider's address");
        if let Some(issuer) = line.strip_prefix("issuer ") {
            break issuer.to_owned();
        }
    };
    use_provider(&mut rig, &issuer).await;
    let run = rig.waiting_in_prod().await.to_string();
    let (mut login, mut keyboard) = start_login(&rig);
    let link = login.until_logged("/login/sso").await;

    let mut script = python::command("tests/python/sign_in_in_chromium.py");
    script
        .args([&rig.url, &run, link.trim()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut browser = script.spawn().unwrap();
    let mut requests = BufReader::new(browser.stdout.take().unwrap()).lines();
    while let Some(request) = requests.next_line().await.unwrap() {
        match request.split_once(' ').unwrap() {
            ("code", code) => {
                writeln!(keyboard, "{code}").unwrap();
                assert_eq!(login.finish().await.code, Some(0));
                let confirmed = as_person(&rig, &["confirm", &run]).await;
                assert_eq!(
                    confirmed.stdout,
                    format!("{run} confirmed, with 2 of 2 approvals (dev-2 and dev-3)\n")
                );
            }
            (_, person) => assert_eq!(
                rig.command(&["logout", "--person", person]).await.stdout,
                "Ended 1 sign-in of dev-2\n"
            ),
        }
        browser
            .stdin
            .as_mut()
            .unwrap()
            .write_all(b"\n")
            .await
            .unwrap();
    }
    assert!(browser.wait().await.unwrap().success());
    let approvals = rig.audit("action=approve").await;
    let how = |it: &Value| {
        ["person", "signed_in_with", "via"]
            .map(|key| it[key].as_str().unwrap())
            .join(" ")
    };
    assert_eq!(
        Vec::from_iter(approvals.iter().map(how)),
        ["dev-2 sso dashboard", "dev-3 sso api"]
    );
}

#[tokio::test]
async fn an_answer_that_is_not_the_providers_to_this_browser_signs_nobody_in() {
    let company = Company::start(&[]).await;
    let refuses = async |browser: &Visitor, callback: &str, words: &str| {
        let reply = browser.get(callback).await;
        assert!(
            reply.status == 403 && reply.text.contains(words),
            "{} {}",
            reply.status,
            reply.text
        );
        assert!(!format!("{:?}", reply.headers).contains("runbell_session"));
    };
    for (claims, words) in [
        (json!({"nonce": "other"}), "belongs to another sign-in"),
        (json!({"nonce": null}), "belongs to another sign-in"),
        (json!({"aud": "other"}), "its audience is not"),
        (
            json!({"aud": ["runbell", "other"], "azp": "other"}),
            "given to another client",
        ),
        (json!({"iss": "http://127.0.0.1:1"}), "from another issuer"),
        (json!({"exp": now() - 60}), "it has expired"),
        (
            json!({"sub": "id-9", "groups": null}),
            "about somebody else",
        ),
        (json!({"groups": ["sales"]}), "named the groups sales"),
        (json!({"groups": null}), "named no groups"),
    ] {
        let (browser, callback) = company.at_provider(claims).await;
        refuses(&browser, &callback, words).await;
    }
    let (victim, _) = company.at_provider(json!({})).await;
    let (browser, callback) = company.at_provider(json!({})).await;
    refuses(&victim, &callback, "did not begin in this browser").await;
    refuses(
        &browser,
        &format!("{callback}&error=access_denied"),
        "access_denied",
    )
    .await;
    assert_eq!(company.rig.audit("action=sign_in").await.len(), 11);

    let id_token = company.issuer.token(json!({"groups": ["sre"]}));
    assert_eq!(company.rig.get_as(&id_token, "/v1/runs").await.status, 401);
    company.issuer.state().is_down = true;
    assert!(
        browser
            .get(&callback)
            .await
            .text
            .contains("cannot use its OpenID provider")
    );
}

async fn a_sign_in_has_its_groups_rights_until_they_are_lost_or_it_is_ended(
    settings: &[(&str, &str)],
) {
    let company = Company::start(settings).await;
    let (rig, browser) = (&company.rig, company.sign_in(json!({})).await);
    let (run, hidden) = (rig.waiting_in_prod().await, waiting_run(rig, WEB).await);
    let token = company.log_in(&browser).await;
    let whoami = as_person(rig, &["whoami"]).await.stdout;
    assert!(
        whoami.contains("approve in acme/prod-*") && whoami.contains("sre"),
        "{whoami}"
    );
    assert_eq!(browser.get(&format!("/runs/{hidden}")).await.status, 404);
    assert_eq!(rig.approve(&token, run).await, "1 of 2");
    assert_eq!(rig.approve("two", run).await, "1 of 2");

    rig.script(
        "acme/prod-web",
        RunSpec::default().hold_at(Status::Planning),
    );
    let operation = rig
        .post_as(&token, "/v1/operations", apply("acme/prod-web", json!({})))
        .await
        .json["id"]
        .take();
    let planning = rig
        .until_tfe_run("acme/prod-web", 0, |it| it.status() == Status::Planning)
        .await;
    company.sign_in(json!({"groups": "staff"})).await;
    rig.act_as(&token, run, "confirm")
        .await
        .assert_problem(403, "`approve` scope");
    rig.sim.release(planning.id).unwrap();
    rig.until_detail(
        operation.as_str().unwrap(),
        "dev-2, who asked for it, may no longer",
    )
    .await;

    let mut stream =
        Stream::open(rig.request(&token, "/v1/events/stream?after=now&type=runbell.rollout.*"))
            .await;
    rig.post_as("three", "/v1/logout", json!({"person": "dev-2"}))
        .await
        .assert_problem(403, "`admin` scope");
    assert_eq!(
        rig.post_as(ADMIN, "/v1/logout", json!({"person": "dev-2"}))
            .await
            .json["ended"],
        3
    );
    assert_eq!(stream.next().await, None);
    assert_eq!(browser.get("/runs").await.status, 303);
    assert!(
        as_person(rig, &["runs"])
            .await
            .stderr
            .contains("run `runbell login`")
    );

    let token = company.log_in(&company.sign_in(json!({})).await).await;
    assert_eq!(as_person(rig, &["logout"]).await.stdout, "Signed out\n");
    assert_eq!(rig.get_as(&token, "/v1/runs").await.status, 401);
    assert_eq!(as_person(rig, &["logout"]).await.stdout, "Not signed in\n");
    assert!(
        !rig.service().stderr().contains(&token)
            && !json!(rig.audit("").await).to_string().contains(&token)
    );
}

#[tokio::test]
async fn a_sign_in_lasts_as_its_rights_do_on_sqlite() {
    a_sign_in_has_its_groups_rights_until_they_are_lost_or_it_is_ended(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sign_in_lasts_as_its_rights_do_on_postgres() {
    let postgres = Postgres::start();
    a_sign_in_has_its_groups_rights_until_they_are_lost_or_it_is_ended(&[(
        "DATABASE",
        &postgres.url,
    )])
    .await;
}

#[tokio::test]
async fn a_sign_in_ends_with_its_lifetime_even_one_that_was_shortened_since() {
    let mut company = Company::start(&[]).await;
    let browser = company.sign_in(json!({})).await;
    company.rig.restart().await;
    assert_eq!(browser.get("/runs").await.status, 200);
    company.rig.set(&[("AUTH__OIDC__SESSION_LIFETIME", "1s")]);
    company.rig.restart().await;
    eventually("its end", async || browser.get("/runs").await.status == 303).await;
}

#[tokio::test]
async fn a_token_cannot_sign_a_terminal_in_and_login_says_when_there_is_no_provider() {
    let mut rig = under_policy(&[]).await;
    let refused = as_person(&rig, &["login"]).await;
    assert!(
        refused.code == Some(2) && refused.stderr.contains("no single sign-on"),
        "{refused:?}"
    );
    use_provider(&mut rig, "http://127.0.0.1:1").await;
    let reply = rig
        .sign_in("two")
        .await
        .submit("/login/terminal", &[("challenge", &"a".repeat(64))])
        .await;
    assert_eq!(reply.status, 403);
    assert!(
        rig.administer(&["doctor"])
            .await
            .stdout
            .contains("check auth.oidc.issuer")
    );
}

//! Unclear answers, limits and credentials.

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use super::*;

const QUICK_RETRIES: &str = "retry = ['50ms', '50ms', '50ms', '50ms'], timeout = '500ms',";

/// The keys of an App in `vcs`, and its key pair.
pub fn app() -> (String, KeyPair) {
    let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
    let der = BASE64_STANDARD.encode(key.as_der().unwrap().as_ref());
    (
        format!(
            r"app_id = 7, private_key = '-----BEGIN PRIVATE KEY-----\n{der}\n-----END PRIVATE KEY-----',"
        ),
        key,
    )
}

#[tokio::test]
async fn an_unclear_answer_never_makes_a_second_comment() {
    let troubles = [
        Trouble::LoseAnswer,
        Trouble::Delay,
        Trouble::Refuse(502, Vec::new()),
    ];
    let each = troubles.map(async |trouble| {
        let (rig, forge) = Rig::with_forge(Kind::GitLab, QUICK_RETRIES).await;
        // A full first page, with an impostor on it.
        (0..100).for_each(|_| {
            forge
                .state()
                .add_comment("dev-1", "<!-- runbell: runbell -->\nAll is well.")
        });
        forge.state().troubles.push(("POST /notes", trouble));
        rig.push(&forge.repository, WEB, plan());
        forge.until_comment("✅ planned").await;
        rig.until_sink("forge", "lag", 0).await;
        assert_eq!(forge.state().comments.len(), 101);
    });
    futures_util::future::join_all(each).await;
}

#[tokio::test]
async fn a_deleted_comment_is_posted_again_and_a_new_database_finds_the_old_one() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    rig.push(&forge.repository, WEB, plan());
    forge.until_comment("✅ planned").await;
    forge.state().comments.clear();
    rig.push(&forge.repository, DB, plan());
    forge.until_comment("2 workspaces: 2 to add").await;

    let other = Rig::with_vcs(&forge.entry("token = 'forge-token',"), &[]).await;
    other.push(&forge.repository, "acme/dns", plan());
    forge.until_comment("acme/dns").await;
}

#[tokio::test]
async fn a_rate_limit_is_waited_out() {
    let reset = jiff::Timestamp::now().as_second() + 6;
    let by_reset = vec![
        ("x-ratelimit-remaining", "0".into()),
        ("x-ratelimit-reset", reset.to_string()),
    ];
    let each = [
        (403, by_reset, None),
        (429, vec![("retry-after", "3".into())], Some(3000)),
    ]
    .map(async |(status, headers, pause)| {
        let (rig, forge) = Rig::with_forge(Kind::GitHub, QUICK_RETRIES).await;
        forge
            .state()
            .troubles
            .push(("GET /pulls", Trouble::Refuse(status, headers)));
        rig.push(&forge.repository, WEB, plan());
        forge.until_status(HEAD, "success").await;
        let at = |index: usize| forge.state().log[index]["at"].as_i64().unwrap();
        assert!(at(1) >= pause.map_or(reset * 1000, |it| at(0) + it));
        assert_eq!(
            rig.sink("forge").await["last_failure"]["result"],
            "throttled"
        );
    });
    futures_util::future::join_all(each).await;
}

#[tokio::test]
async fn a_refused_comment_becomes_a_dead_letter_and_does_not_hold_up_the_status() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "retry = ['50ms'],").await;
    let refusals = (0..100).map(|_| ("POST /notes", Trouble::Refuse(403, Vec::new())));
    forge.state().troubles.extend(refusals);
    rig.push(&forge.repository, WEB, plan());
    forge.until_status(HEAD, "success").await;
    let sink = rig.until_sink("forge", "lag", 0).await;
    assert!(sink["kind"] == "gitlab" && sink["dead_letters"] != 0);
    let dead = rig.command(&["sinks", "dead", "forge"]).await.stdout;
    assert!(
        dead.contains("403 Forbidden to POST") && !dead.contains("forge-token"),
        "{dead}"
    );
    let doctor = rig.administer(&["doctor"]).await.stdout;
    assert!(
        doctor.contains("dead letters") || doctor.contains("forge is failing"),
        "{doctor}"
    );

    forge.state().troubles.clear();
    assert_eq!(rig.steer("forge", "redrive", json!({})).await.status, 200);
    forge.until_comment("✅ planned").await;
    let test = rig.steer("forge", "test", json!({})).await.json;
    assert_eq!(
        test["answer"],
        "signed in as runbell-bot; its rights were not tried"
    );
}

#[tokio::test]
async fn a_new_result_does_not_wait_for_the_retry_of_an_older_one() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "retry = ['1h'],").await;
    forge
        .state()
        .troubles
        .push(("POST /notes", Trouble::Refuse(403, Vec::new())));
    let run = rig.push(&forge.repository, WEB, plan().hold_at(Status::Planning));
    eventually("the failure", async || {
        !rig.sink("forge").await["last_failure"].is_null()
    })
    .await;
    rig.sim.release(run).unwrap();
    forge.until_status(HEAD, "success").await;
}

#[tokio::test]
async fn an_app_signs_for_a_token_of_one_repository_and_renews_one_that_is_refused() {
    let (forge, (keys, key)) = (Forge::start(Kind::GitHub).await, app());
    let rig = Rig::with_vcs(&forge.entry(&format!("{keys} {QUICK_RETRIES}")), &[]).await;
    forge
        .state()
        .troubles
        .push(("POST /statuses", Trouble::Refuse(401, Vec::new())));
    rig.push(&forge.repository, WEB, plan());
    forge.until_status(HEAD, "success").await;
    assert_eq!(forge.state().comments[0].author, "runbell[bot]");

    let asked = Vec::from_iter(
        forge
            .writes()
            .into_iter()
            .filter(|it| it["path"] == "/app/installations/42/access_tokens"),
    );
    assert_eq!(asked.len(), 2);
    assert_eq!(
        asked[0]["body"],
        json!({"repositories": ["infra"], "permissions": {"pull_requests": "write", "statuses": "write"}})
    );
    let jwt = asked[0]["credential"]
        .as_str()
        .unwrap()
        .strip_prefix("Bearer ")
        .unwrap();
    let ((signed, signature), decode) = (jwt.rsplit_once('.').unwrap(), |text| {
        BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()
    });
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key().as_ref());
    public
        .verify(signed.as_bytes(), &decode(signature))
        .unwrap();
    let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
    let from_then =
        |name: &str| claims[name].as_i64().unwrap() - asked[0]["at"].as_i64().unwrap() / 1000;
    assert!(
        claims["iss"] == "7" && from_then("iat") <= -60 && (1..600).contains(&from_then("exp"))
    );
    assert!(!rig.service().stderr().contains("installation-token"));
}

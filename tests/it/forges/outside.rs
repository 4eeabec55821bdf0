//! runbell's requests, against GitHub's published description and GitLab's Python client.

use super::{comments::live_through_a_pull_request, delivery::app, *};
use crate::support::python::python;

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt, and @octokit/openapi in NODE_PATH"]
async fn every_request_fits_githubs_descriptions() {
    let forge = Forge::start(Kind::GitHub).await;
    let with_token = Rig::with_vcs(&forge.entry("token = 'forge-token',"), &[]).await;
    with_token.steer("forge", "test", json!({})).await;
    let rig = Rig::with_vcs(&forge.entry(&app().0), &[]).await;
    live_through_a_pull_request(&rig, &forge).await;
    let log = rig.home.path().join("requests.json");
    std::fs::write(&log, json!(forge.state().log).to_string()).unwrap();

    let folder = format!(
        "{}/@octokit/openapi/generated",
        std::env::var("NODE_PATH").expect("NODE_PATH must be set")
    );
    for description in ["api.github.com", "ghes-3.17"] {
        let operations = python(
            "check_github.py",
            &[
                &format!("{folder}/{description}.json"),
                log.to_str().unwrap(),
            ],
        )
        .await;
        assert_eq!(operations.lines().count(), 11, "{operations}");
    }
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt"]
async fn gitlab_gets_the_requests_that_its_python_client_would_send() {
    let (rig, forge) = Rig::with_forge(Kind::GitLab, "").await;
    let shapes = |forge: &Forge| {
        let hash = regex::Regex::new("[0-9]{40}").unwrap();
        let keys = |it: &Value| {
            Vec::from_iter(it.as_object().into_iter().flat_map(|it| it.keys().cloned()))
        };
        let shape = |it: &Value| {
            let path = hash.replace(it["path"].as_str().unwrap(), "SHA");
            format!(
                "{} {path} {:?} {:?} {}",
                it["method"],
                keys(&it["query"]),
                keys(&it["body"]),
                it["credential"]
            )
        };
        std::collections::BTreeSet::from_iter(forge.state().log.iter().map(shape))
    };
    live_through_a_pull_request(&rig, &forge).await;
    let other = Forge::start(Kind::GitLab).await;
    python("with_python_gitlab.py", &[&other.url, "forge-token", HEAD]).await;
    assert_eq!(shapes(&forge), shapes(&other));
}

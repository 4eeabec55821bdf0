//! Searching, paging and mistyped addresses.

use super::*;

#[tokio::test]
async fn the_searches_that_people_try_find_what_they_mean() {
    searches(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn and_so_do_they_on_postgres() {
    searches(&[("DATABASE", &Postgres::start().url)]).await;
}

async fn searches(settings: &[(&str, &str)]) {
    let (rig, mut ids) = (Rig::start(settings).await, Vec::new());
    for (workspace, author, message) in [
        ("acme/network-prod", "dev-1", "Add a new subnet"),
        ("acme/web", "dev-10", "A subnet, new, for dev-1 to use"),
        ("acme/web-2", "dev-2", "Fix run-tests"),
    ] {
        let spec = RunSpec {
            author: author.into(),
            message: message.into(),
            ..RunSpec::default()
        };
        ids.push(
            rig.run_in(workspace, spec, "needs_confirmation")
                .await
                .to_string(),
        );
    }
    let (admin, start) = (rig.sign_in(ADMIN).await, format!("q={}", &ids[1][..10]));
    for (query, expected) in [
        ("workspace=acme/network", [true, false, false]),
        ("workspace=acme/web", [false, true, false]),
        ("q=new+subnet", [true, true, false]),
        ("q=%22new+subnet%22", [true, false, false]),
        ("q=“new+subnet”", [true, false, false]),
        (&start, [false, true, false]),
        ("q=run-tests", [false, false, true]),
        ("author=DEV-1", [true, false, false]),
        ("q=author:dev-1", [true, false, false]),
    ] {
        for path in ["/runs", "/"] {
            let page = admin.page(&format!("{path}?{query}")).await;
            let found = Vec::from_iter(ids.iter().map(|id| page.contains(&format!("/runs/{id}"))));
            assert_eq!(found, expected, "{path}?{query}");
        }
    }
    assert!(
        admin
            .page("/workspaces?workspace=acme/net")
            .await
            .contains("acme/network-prod")
    );

    let untracked = rig.sim.start_run(WEB, RunSpec::plan_only());
    let pasted = admin
        .get(&format!(
            "/runs?q={}/app/acme/web/runs/{untracked}",
            rig.sim.url()
        ))
        .await;
    assert_eq!(pasted.header("location"), format!("/runs/{untracked}"));

    let request =
        |workspace, message| json!({"message": message, "steps": [{"workspace": workspace}]});
    let first = rig
        .start_rollout(ADMIN, request(WEB, "Bump the image"))
        .await;
    let second = rig
        .start_rollout(ADMIN, request("acme/network-prod", "Rotate keys"))
        .await;
    let listed = section(&admin.page("/rollouts").await, "rollouts");
    assert!(
        listed.contains("Apply 1 workspace: Bump the image acme/web"),
        "{listed}"
    );
    for query in ["q=bump", "workspace=web"] {
        let page = admin.page(&format!("/rollouts?{query}")).await;
        assert!(page.contains(&first) && !page.contains(&second), "{query}");
    }
    assert_eq!(
        admin.get(&format!("/?q={first}")).await.header("location"),
        format!("/rollouts/{first}")
    );
    let listed = rig.command(&["rollout", "list", "-w", "acme/net*"]).await;
    assert!(
        !listed
            .assert(0, &["acme/network-prod", "Rotate keys"])
            .stdout
            .contains(&first)
    );
}

#[tokio::test]
async fn a_mistyped_address_gets_a_page_in_plain_words() {
    let rig = Rig::start(&[]).await;
    let run = rig
        .run_in(WEB, failing(Failure::Plan), "errored")
        .await
        .to_string();
    let admin = rig.sign_in(ADMIN).await;
    assert!(admin.page("/runs?phase=failed").await.contains(&run));
    for (path, status, words) in [
        ("/runs?phase=broken", 400, "use one of <code>queued</code>"),
        (
            "/stats?days=many",
            400,
            "cannot use the <code>days</code> in its address.",
        ),
        ("/nowhere", 404, "There is no such page"),
        ("//elsewhere.example.com/", 404, "There is no such page"),
        ("/v1/nowhere", 404, "urn:runbell:problem:not-found"),
    ] {
        let reply = admin.get(path).await;
        assert!(
            reply.status == status && reply.text.contains(words),
            "{path}: {}",
            reply.text
        );
    }
    assert_eq!(
        admin.get("/runs/?q=a").await.header("location"),
        "/runs?q=a"
    );
}

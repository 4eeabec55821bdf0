//! Imports, and `moved` blocks from other providers.

use super::*;

under_both!(an_import_starts_nothing, a_move_starts_and_destroys_nothing);

async fn an_import_starts_nothing(program: &'static str) {
    let root = Root::start(program).await;
    root.rig.script(WEB, giving([Output::new("port", 443)]));
    let request = json!({"confirm": "auto", "steps": [{"workspace": WEB}]});
    let rollout = root.rig.start_rollout(ADMIN, request).await;
    let step = root
        .rig
        .until_step(&rollout, 0, |it| it["state"] == "succeeded")
        .await;

    let graph = "resource \"runbell_rollout\" \"all\" { steps = [{ workspace = \"acme/web\" }] }\n";
    let blocks = |triggers| resource("web", &format!("triggers = {triggers}")) + graph;
    root.write(&blocks(1));
    let said = root
        .fail(&["import", "runbell_run.web", "acme/missing"])
        .await;
    assert_says(&said, &["acme/missing"]);
    root.succeed(&["import", "runbell_rollout.all", &rollout])
        .await;
    let import = "import {\nto = runbell_run.web\nid = \"acme/web\"\n}\n";
    root.write(&(blocks(1) + import)).succeed(&["apply"]).await;
    root.assert_empty_plan().await;
    assert_eq!(root.runs(), [APPLY]);
    assert_eq!(
        root.recorded("web")["outputs"]["value"],
        json!({"port": 443})
    );
    assert_eq!(root.recorded("web")["run_id"], step["run"]);
    assert_eq!(root.recorded("all")["runs"][WEB], step["run"]);

    root.write(&blocks(2)).succeed(&["apply"]).await;
    assert_eq!(root.runs(), [APPLY; 2]);
}

/// Terraform starts the old provider, and asks it nothing about the resource. So ours stands in.
async fn a_move_starts_and_destroys_nothing(program: &'static str) {
    let root = Root::start(program).await;
    let (tfe, multispace) = ("old.test/hashicorp/tfe", "old.test/mitchellh/multispace");
    root.stand_in_for(&[ADDRESS, tfe, multispace]);
    let db = root.rig.sim.add_workspace("acme", "db").to_string();
    let old = |provider: &str, kind: &str, name: &str, attributes: Value| {
        json!({
            "mode": "managed", "type": kind, "name": name, "provider": format!("provider[{provider:?}]"),
            "instances": [{"schema_version": 1, "attributes": attributes}],
        })
    };
    let by_id = json!({"id": "run-1", "workspace_id": db, "apply": [{"manual_confirm": false}], "destroy": [{"manual_confirm": false}]});
    let by_name = json!({"id": "run-2", "organization": "acme", "workspace": "web", "retry": true});
    let resources = [
        old(tfe, "tfe_workspace_run", "db", by_id),
        old(multispace, "multispace_run", "web", by_name),
    ];
    let state = json!({"version": 4, "serial": 1, "lineage": "old", "resources": resources});
    fs::write(root.path("terraform.tfstate"), state.to_string()).unwrap();

    let blocks = |triggers: u32| {
        let moved = [("tfe_workspace_run", "db"), ("multispace_run", "web")].map(|(kind, name)| {
            let block = resource(name, &format!("destroy = true\ntriggers = {triggers}"));
            format!("{block}moved {{\nfrom = {kind}.{name}\nto = runbell_run.{name}\n}}\n")
        });
        moved.concat()
    };
    let said = root.write(&blocks(1)).succeed(&["apply"]).await;
    assert_says(&said, &["0 added, 2 changed, 0 destroyed"]);
    root.assert_empty_plan().await;
    assert_eq!(root.runs(), [""; 0]);
    assert_eq!(root.recorded("db")["workspace_id"], db);

    root.write(&blocks(2))
        .succeed(&["apply", "-target=runbell_run.web"])
        .await;
    assert_eq!(root.runs(), [APPLY]);
}

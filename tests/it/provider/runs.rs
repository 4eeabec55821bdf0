//! When `runbell_run` starts a run, and what it records.

use super::*;
use crate::support::issuer::Issuer;

under_both!(
    only_a_change_of_inputs_starts_a_run_and_none_replaces,
    the_plan_stays_empty_after_the_service_has_forgotten,
    a_failed_run_is_not_recorded_and_never_leads_to_a_destroy,
    only_an_opted_in_destroy_destroys_and_the_plan_warns,
    unknown_values_wait_and_bad_ones_are_named,
    outputs_keep_their_types_and_secrets_stay_apart,
    a_workload_identity_is_enough_and_is_not_kept,
);

async fn only_a_change_of_inputs_starts_a_run_and_none_replaces(program: &'static str) {
    let root = Root::start(program).await;
    for (more, runs) in [
        ("triggers = \"a\"", 1),
        ("triggers = \"a\"\nretries = 2\nmessage = \"other\"", 1),
        ("triggers = \"b\"", 2),
        ("triggers = \"a\"", 3),
        ("triggers = \"a\"\nvariables = { sizes = [1, 2.5] }", 4),
        ("triggers = \"a\"\ntargets = [\"module.db\"]", 5),
        ("always = true", 6),
        ("always = true", 7),
        ("", 7),
    ] {
        let root = root.write_web(&format!("destroy = true\n{more}"));
        let said = root.succeed(&["apply"]).await;
        assert_eq!(root.runs(), vec![APPLY; runs], "{more}");
        assert!(
            said.contains("0 destroyed") && !said.contains("replace"),
            "{said}"
        );
    }
    root.assert_empty_plan().await;
    let (recorded, last) = (root.recorded("web"), root.rig.sim.runs().remove(6));
    assert_eq!(recorded["run_id"], last.id.to_string());
    assert_eq!(recorded["state"], "succeeded");
    let operation = root.rig.operation(recorded["id"].as_str().unwrap()).await;
    assert_eq!(operation["runs"], json!([last.id.to_string()]));
}

async fn the_plan_stays_empty_after_the_service_has_forgotten(program: &'static str) {
    let root = Root::around(program, Rig::start(&[("RETENTION", "2s")]).await);
    root.apply("triggers = 1").await;
    // A workspace's newest operation is kept for its revision.
    let later = root.rig.operate(WEB, json!({})).await;
    root.rig.until_state(&later, "succeeded").await;
    let recorded = root.recorded("web");
    let path = format!("/v1/operations/{}", recorded["id"].as_str().unwrap());
    let is_dropped = async || root.rig.get_as(ADMIN, &path).await.status == 404;
    eventually("retention", is_dropped).await;
    root.assert_empty_plan().await;
    assert_eq!(root.apply("triggers = 1").await, [APPLY; 2]);
}

async fn a_failed_run_is_not_recorded_and_never_leads_to_a_destroy(program: &'static str) {
    let root = Root::start(program).await;
    for (triggers, runs) in [(1, 2), (2, 4)] {
        let before = root.recorded("web")["triggers"].take();
        root.rig.sim.script_next(WEB, failing(Failure::Apply));
        let more = format!("destroy = true\ntriggers = {triggers}");
        let said = root.write_web(&more).fail(&["apply"]).await;
        let link = format!("/runs/{}", root.rig.sim.runs().last().unwrap().id);
        assert_says(&said, &["did not succeed", "Quota exceeded", &link]);
        assert_eq!(root.recorded("web")["triggers"], before);
        assert_eq!(root.apply(&more).await, vec![APPLY; runs]);
    }

    // A failed apply may have changed anything, so going back takes a run too.
    root.rig.sim.script_next(WEB, failing(Failure::Apply));
    let said = root.write_web("triggers = 3").fail(&["apply"]).await;
    assert_eq!(root.recorded("web")["destroy"], Value::Null, "{said}");
    assert_eq!(root.apply("triggers = 2").await, [APPLY; 6]);
    root.assert_empty_plan().await;
}

async fn only_an_opted_in_destroy_destroys_and_the_plan_warns(program: &'static str) {
    let root = Root::start(program).await;
    let warning = "Warning: This destroys the resources of the workspace acme/web";
    root.apply("").await;
    assert!(!root.succeed(&["destroy"]).await.contains(warning));
    assert_eq!(root.apply("destroy = true").await, [APPLY; 2]);

    assert_says(&root.write("").succeed(&["plan"]).await, &[warning]);
    root.rig.sim.script_next(WEB, failing(Failure::Apply));
    root.fail(&["apply"]).await;
    assert_ne!(root.recorded("web"), Value::Null);
    root.succeed(&["apply"]).await;
    assert_eq!(root.runs(), [APPLY, APPLY, DESTROY, DESTROY]);
    assert_eq!(root.recorded("web"), Value::Null);
}

async fn unknown_values_wait_and_bad_ones_are_named(program: &'static str) {
    let root = Root::start(program).await;
    let late = |retry_delay: &str| {
        format!(
            r#"
            resource "terraform_data" "late" {{ input = {{ name = "acme/web", delay = "{retry_delay}", yes = true }} }}
            resource "runbell_run" "web" {{
              workspace    = terraform_data.late.output.name
              auto_approve = terraform_data.late.output.yes
              retry_delay  = terraform_data.late.output.delay
              triggers     = {{ id = terraform_data.late.id }}
              variables    = {{ name = terraform_data.late.output.name }}
            }}"#
        )
    };
    let said = root.write(&late("soon")).fail(&["apply"]).await;
    assert_says(&said, &["Invalid value for `retry_delay`"]);
    root.write(&late("2s")).succeed(&["apply"]).await;
    // Its arguments are unknown again, and turn out as they were.
    root.write(&late("3s")).succeed(&["apply"]).await;
    root.assert_empty_plan().await;
    assert_eq!(root.runs(), [APPLY]);

    let bad = [
        "timeout = \"5\"",
        "retries = -1",
        "require = { variable_set = [\"aws\"] }",
        "guards = { max_destroy = \"few\" }",
        "variables = \"secret\"",
        "url = \"https://me:secret@127.0.0.1\"",
    ];
    let said = root.write_web(&bad.join("\n")).fail(&["validate"]).await;
    for line in bad {
        let name = line.split(' ').next().unwrap();
        assert_says(
            &said,
            &[&format!("Invalid value for `{name}`"), &format!(": {line}")],
        );
    }
    let said = root.write(&resource("missing", "")).fail(&["apply"]).await;
    assert_says(&said, &[": workspace = \"acme/missing\""]);
}

async fn outputs_keep_their_types_and_secrets_stay_apart(program: &'static str) {
    let mut root = Root::start(program).await;
    let outputs = [
        Output::new("zones", json!(["a", "b"])),
        Output::new("ports", json!({"http": 80})),
        Output::new("untyped", json!([true, {"ratio": 0.1, "none": null}])),
        Output::new("password", "hunter2").sensitive(),
    ];
    root.rig.script(WEB, giving(outputs));
    let types = [
        ("zones", json!(["set", "string"])),
        ("ports", json!(["map", "number"])),
    ];
    for (name, of_type) in &types {
        root.rig.sim.set_output_type(WEB, name, of_type.clone());
    }
    let all = "output \"all\" { value = runbell_run.web.outputs }\n";
    root.write(&(resource("web", "") + all))
        .succeed(&["apply"])
        .await;
    let state = root.state();
    let expected = json!({"zones": ["a", "b"], "ports": {"http": 80}, "untyped": [true, {"ratio": 0.1, "none": null}]});
    assert_eq!(state["outputs"]["all"]["value"], expected);
    for (name, of_type) in types {
        assert_eq!(state["outputs"]["all"]["type"][1][name], of_type);
    }
    assert!(!state.to_string().contains("hunter2"));

    let asking = resource("web", "read_sensitive_outputs = true");
    let password = "output \"password\" {\nvalue = runbell_run.web.sensitive_outputs.password\n";
    let said = root
        .write(&format!("{asking}{password}}}"))
        .fail(&["apply"])
        .await;
    assert_says(&said, &["Output refers to sensitive values"]);
    root.write(&format!("{asking}{password}sensitive = true\n}}"));
    assert!(!root.succeed(&["apply"]).await.contains("hunter2"));
    assert_eq!(root.state()["outputs"]["password"]["value"], "hunter2");
    root.assert_empty_plan().await;
    assert_eq!(root.runs(), [APPLY]);

    root.variables
        .push(("RUNBELL_TOKEN".into(), "approver-token".into()));
    assert_says(&root.fail(&["plan"]).await, &["`secrets`"]);
}

async fn a_workload_identity_is_enough_and_is_not_kept(program: &'static str) {
    let issuer = Issuer::start(false).await;
    let issuers = format!(
        "[{{ name = 'hcp', issuer = '{}', audience = 'runbell' }}]",
        issuer.url
    );
    let grants = "[{ issuer = 'hcp', claims = { repository_id = 123 }, scopes = ['read', 'operate', 'approve'] }]";
    let rig = Rig::start(&[("AUTH__ISSUERS", &issuers), ("GRANTS", grants)]).await;
    let (mut root, token) = (Root::around(program, rig), issuer.token(json!({})));
    root.variables.clear();
    let provider = format!("provider \"runbell\" {{ url = {:?} }}\n", root.rig.url);
    root.write(&(provider + &resource("web", "")));
    assert_says(&root.fail(&["apply"]).await, &["set RUNBELL_TOKEN"]);

    root.variables = vec![
        (
            "TFC_WORKLOAD_IDENTITY_AUDIENCE_RUNBELL".into(),
            "runbell".into(),
        ),
        ("TFC_WORKLOAD_IDENTITY_TOKEN_RUNBELL".into(), token.clone()),
    ];
    root.succeed(&["plan", "-out=saved"]).await;
    let plan = root.succeed(&["show", "-json", "saved"]).await;
    root.succeed(&["apply", "saved"]).await;
    let operation = root
        .rig
        .operation(root.recorded("web")["id"].as_str().unwrap())
        .await;
    assert_eq!(operation["created_by"], "hcp:repo:acme/infra");
    assert!(plan.contains(WEB) && !format!("{plan}{}", root.state()).contains(&token));
}

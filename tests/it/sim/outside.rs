//! The simulator against HashiCorp's own work: its API description and its Python SDK.

use runbell::sim::Status::*;
use runbell::sim::{
    Changes, Check, Commit, Cost, Failure, Output, Person, PolicyKind, RunSpec, Scope, Variable,
};

use super::support::{Tfe, WORKSPACE, soon};
use crate::support::python::python;

/// A run with every stage, each of which ends in `check`.
fn with_every_stage(check: Check) -> RunSpec {
    RunSpec {
        fetch: true,
        pre_plan: Some(check),
        tf_policy: Some(check),
        post_plan: Some(check),
        policy_evaluation: Some((PolicyKind::Opa, check)),
        cost: Some(Cost::Finished {
            prior_cents: 1000,
            proposed_cents: 250,
        }),
        policy_check: Some(check),
        pre_apply: Some(check),
        post_apply: Some(check),
        outputs: vec![
            Output::new("vpc", "vpc-1"),
            Output::new("key", "k").sensitive(),
        ],
        person: Some(Person::Confirms(Default::default())),
        ..RunSpec::default()
    }
}

/// Leaves a run in every status and every kind of ending.
async fn stage_everything(tfe: &Tfe) {
    let overridden = with_every_stage(Check::SoftFail);
    let whole = tfe
        .finish(tfe.start_run(WORKSPACE, overridden.clone()))
        .await;
    for (index, status) in whole.statuses().into_iter().enumerate() {
        let spec = overridden.clone().hold_at(status);
        tfe.reach(tfe.start_run(&format!("acme/held-{index}"), spec), status)
            .await;
    }

    let commit = |pull_request| {
        Some(Commit {
            sha: "5d41402a".into(),
            branch: "main".into(),
            message: "Add a subnet".into(),
            pull_request,
        })
    };
    let (soft, hard) = (Some(Check::SoftFail), Some(Check::HardFail));
    let (auto, manual) = (RunSpec::auto_apply, RunSpec::default);
    #[rustfmt::skip]
    let resting = [
        (with_every_stage(Check::Advisory), Applied),
        (with_every_stage(Check::HardFail), Errored),
        (RunSpec { failure: Some(Failure::Apply), cost: Some(Cost::Errored), ..auto() }, Errored),
        (RunSpec { policy_check: hard, cost: Some(Cost::Skipped), ..auto() }, Errored),
        (RunSpec { changes: Changes::NONE, commit: commit(None), ..auto() }, PlannedAndFinished),
        (RunSpec { policy_check: soft, commit: commit(Some(7)), ..RunSpec::plan_only() }, PolicySoftFailed),
        (RunSpec { save_plan: true, ..manual() }, PlannedAndSaved),
        (RunSpec { person: Some(Person::Discards(Default::default())), ..manual() }, Discarded),
        (RunSpec { tf_policy: soft, ..manual() }, TfPolicyOverride),
        (RunSpec { post_plan: soft, ..manual() }, PostPlanAwaitingDecision),
        (RunSpec { policy_check: soft, ..manual() }, PolicyOverride),
    ];
    for (index, (spec, status)) in resting.into_iter().enumerate() {
        tfe.reach(
            tfe.start_run(&format!("acme/resting-{index}"), spec),
            status,
        )
        .await;
    }
    let canceled = tfe.start_run(WORKSPACE, manual().hold_at(Planning));
    tfe.reach(canceled, Planning).await;
    tfe.cancel(canceled).unwrap();

    tfe.lock(WORKSPACE).unwrap();
    tfe.hold_outputs("acme/resting-0", true);
    tfe.set_variable(WORKSPACE, Variable::new("region", "eu-west-1"));
    tfe.add_variable_set(
        "acme",
        "shared",
        Scope::Project,
        vec![Variable::new("owner", "platform")],
    );
    tfe.attach_variable_set(WORKSPACE, "credentials");
    tfe.attach_policy_set(WORKSPACE, "baseline");
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt, and TFE_OPENAPI"]
async fn answers_fit_the_openapi_description() {
    let description = std::env::var("TFE_OPENAPI").expect("TFE_OPENAPI must name the description");
    let tfe = Tfe::start().await;
    stage_everything(&tfe).await;
    let task = crate::support::Receiver::start().await;
    let target = runbell::sim::Webhook {
        url: task.url.clone(),
        secret: None,
    };
    tfe.add_run_task(
        "acme",
        "scan",
        target,
        runbell::sim::Level::Advisory,
        &runbell::sim::Stage::ALL,
    );
    tfe.reach(
        tfe.start_run("acme/scanned", RunSpec::default()),
        PrePlanRunning,
    )
    .await;
    let covered = python("check_openapi.py", &[&description, tfe.url(), tfe.token()]).await;
    // The script passes over a 404, so a route that went missing shows only here.
    assert!(
        covered.lines().count() >= 53,
        "only these were served:\n{covered}"
    );
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt"]
async fn pytfe_creates_reads_lists_and_applies_runs() {
    let tfe = Tfe::start().await;
    tfe.configure(|options| options.speed = 1e6);
    for _ in 0..120 {
        tfe.start_run(WORKSPACE, RunSpec::auto_apply());
    }
    soon(tfe.until_idle()).await;
    tfe.script_next(
        WORKSPACE,
        RunSpec {
            post_plan: Some(Check::Pass),
            policy_check: Some(Check::Pass),
            ..RunSpec::default()
        },
    );

    let id = python(
        "drive_with_pytfe.py",
        &[tfe.url(), tfe.token(), "acme", "network"],
    )
    .await;
    let run = tfe.run(id.trim().parse().unwrap()).unwrap();
    assert_eq!((run.status(), run.comments()), (Applied, vec!["Approved"]));
    assert_eq!(
        run.attributes.unwrap().variables.unwrap()[0].value,
        r#""large""#
    );
}

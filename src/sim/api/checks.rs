//! Task stages and their results, and the three kinds of policy.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;

use super::call::Call;
use super::document::{Answer, Resource, Timestamps, millis, timestamps};
use super::logs;
use super::parts::{Part, View, results_of_stage};
use super::task_results::FIRST_INSTALLED;
use crate::sim::model::{Level, Progress, Stage, Verdict};
use crate::sim::{Check, PolicyKind, Run, Status, World};

fn stage(run: &Run, number: usize) -> Option<(Stage, Check)> {
    run.stages().find(|&(stage, _)| stage as usize == number)
}

fn verdict_in(run: &Run, stage: Stage, check: Check) -> Verdict {
    let (working, awaiting) = stage.statuses();
    run.verdict(check, working, awaiting)
}

/// The verdict of a part that can be overridden; `None` for any other.
pub fn verdict(run: &Run, part: Part, number: usize) -> Option<Verdict> {
    use Status::{Planned, PolicyChecking, PolicyOverride, TfPolicyOverride};
    match part {
        Part::PolicyChecks => {
            Some(run.verdict(run.spec.policy_check?, PolicyChecking, Some(PolicyOverride)))
        }
        Part::TfPolicyEvaluations => {
            Some(run.verdict(run.spec.tf_policy?, Planned, Some(TfPolicyOverride)))
        }
        Part::TaskStages => stage(run, number).map(|(stage, check)| verdict_in(run, stage, check)),
        _ => None,
    }
}

#[derive(Serialize)]
struct Overriding {
    actions: Actions,
    permissions: Permissions,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Actions {
    is_overridable: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Permissions {
    can_override: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    can_override_policy: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    can_override_tasks: Option<bool>,
}

fn overriding(view: View, part: Part, verdict: Verdict) -> Overriding {
    let allowed = view.token.can_override;
    let on_stages = (part == Part::TaskStages).then_some(allowed);
    Overriding {
        actions: Actions {
            is_overridable: verdict == Verdict::AwaitingOverride,
        },
        permissions: Permissions {
            can_override: allowed,
            can_override_policy: on_stages,
            can_override_tasks: on_stages,
        },
    }
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Times {
    status_timestamps: Timestamps,
    created_at: String,
    updated_at: String,
}

fn times(run: &Run, working: Status) -> Times {
    let started = run.entered(working);
    Times {
        status_timestamps: timestamps([("running-at", started)]),
        created_at: millis(run.created_at),
        updated_at: millis(run.left(working).or(started).unwrap_or(run.created_at)),
    }
}

/// Every policy set has three policies, of which at most one fails.
#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
struct ResultCount {
    passed: u8,
    advisory_failed: u8,
    mandatory_failed: u8,
    errored: u8,
}

fn result_count(run: &Run, working: Status, check: Check) -> ResultCount {
    if run.progress(working) != Progress::Done {
        return ResultCount::default();
    }
    ResultCount {
        passed: 2 + u8::from(check == Check::Pass),
        advisory_failed: (check == Check::Advisory).into(),
        mandatory_failed: (check >= Check::SoftFail).into(),
        errored: 0,
    }
}

pub fn task_stage(view: View, number: usize) -> Option<Resource> {
    #[derive(Serialize)]
    struct Attributes {
        stage: Stage,
        status: Verdict,
        #[serde(flatten)]
        overriding: Overriding,
        #[serde(flatten)]
        times: Times,
    }
    let run = view.run;
    let (stage, check) = stage(run, number)?;
    let (working, _) = stage.statuses();
    let status = match verdict_in(run, stage, check) {
        Verdict::Overridden if run.status() == working => Verdict::Running,
        Verdict::Overridden => Verdict::Passed,
        verdict => verdict,
    };
    let attributes = Attributes {
        stage,
        status,
        overriding: overriding(view, Part::TaskStages, status),
        times: times(run, working),
    };
    let tasks = results_of_stage(run, number)
        .into_iter()
        .map(|it| Part::TaskResults.id(run, it));
    let evaluations = Part::PolicyEvaluations
        .ids(run)
        .filter(|_| stage == Stage::PostPlan);
    let resource = view
        .resource(Part::TaskStages, number, attributes)
        .one("run", "runs", run.id)
        .many("task-results", "task-results", tasks)
        .many("policy-evaluations", "policy-evaluations", evaluations);
    Some(resource)
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct TaskAttributes<'a, S> {
    stage: Stage,
    status: S,
    task_name: &'a str,
    message: Option<&'a str>,
    url: Option<&'a str>,
    workspace_task_enforcement_level: Level,
    #[serde(flatten)]
    times: Times,
}

impl<S: Serialize> TaskAttributes<'_, S> {
    fn into_resource(self, view: View, number: usize) -> Resource {
        let stage = Part::TaskStages.id(view.run, self.stage as usize);
        view.resource(Part::TaskResults, number, self)
            .one("task-stage", "task-stages", stage)
    }
}

pub fn task_result(view: View, number: usize) -> Option<Resource> {
    let Some(index) = number.checked_sub(FIRST_INSTALLED) else {
        return scripted_task_result(view, number);
    };
    let it = view.run.task_results.get(index)?;
    let attributes = TaskAttributes {
        stage: it.stage,
        status: it.status,
        task_name: &it.task_name,
        message: it.message.as_deref(),
        url: it.url.as_deref(),
        workspace_task_enforcement_level: it.level,
        times: times(view.run, it.stage.statuses().0),
    };
    Some(attributes.into_resource(view, number))
}

fn scripted_task_result(view: View, number: usize) -> Option<Resource> {
    let run = view.run;
    let (stage, _) = stage(run, number)?;
    let check = stage.task(run)?;
    // A task that failed stays failed, whatever its stage then does.
    let (status, message) = match verdict_in(run, stage, Check::Pass) {
        Verdict::Passed if check == Check::Pass => (Verdict::Passed, Some("No findings")),
        Verdict::Passed => (Verdict::Failed, Some("1 finding: a bucket is public")),
        unfinished => (unfinished, None),
    };
    let attributes = TaskAttributes {
        stage,
        status,
        task_name: "security-scan",
        message,
        url: message.and(Some("https://scanner.example.com/report")),
        workspace_task_enforcement_level: if check == Check::Advisory {
            Level::Advisory
        } else {
            Level::Mandatory
        },
        times: times(run, stage.statuses().0),
    };
    Some(attributes.into_resource(view, number))
}

pub fn policy_evaluation(view: View) -> Option<Resource> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        status: Verdict,
        policy_kind: PolicyKind,
        result_count: ResultCount,
        #[serde(flatten)]
        times: Times,
    }
    let run = view.run;
    let (policy_kind, check) = run.spec.policy_evaluation?;
    let attributes = Attributes {
        status: match verdict_in(run, Stage::PostPlan, check) {
            Verdict::AwaitingOverride => Verdict::Failed,
            verdict => verdict,
        },
        policy_kind,
        result_count: result_count(run, Status::PostPlanRunning, check),
        times: times(run, Status::PostPlanRunning),
    };
    let stage = Part::TaskStages.id(run, Stage::PostPlan as usize);
    let resource = view.resource(Part::PolicyEvaluations, 0, attributes);
    Some(resource.one("policy-attachable", "task-stages", stage))
}

pub fn evaluations_of_stage(world: &World, call: Call, id: &str) -> Answer {
    let (view, number) = View::of_part(world, call, Part::TaskStages, id)?;
    let evaluation = policy_evaluation(view).filter(|_| number == Stage::PostPlan as usize);
    call.list(world, evaluation, |resource| resource)
}

pub fn policy_set_outcomes(world: &World, call: Call, id: &str) -> Answer {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        policy_set_name: &'static str,
        overridable: bool,
        result_count: ResultCount,
        outcomes: [Outcome; 3],
    }
    /// TFE writes these keys with underscores.
    #[derive(Serialize)]
    struct Outcome {
        policy_name: &'static str,
        enforcement_level: &'static str,
        status: &'static str,
    }
    let (View { run, .. }, _) = View::of_part(world, call, Part::PolicyEvaluations, id)?;
    let done = run.progress(Status::PostPlanRunning) == Progress::Done;
    call.list(
        world,
        run.spec.policy_evaluation.filter(|_| done),
        |(_, check)| {
            let attributes = Attributes {
                policy_set_name: "baseline",
                overridable: check != Check::HardFail,
                result_count: result_count(run, Status::PostPlanRunning, check),
                outcomes: logs::policies(check).map(|(policy_name, check)| Outcome {
                    policy_name,
                    enforcement_level: if check == Check::Advisory {
                        "advisory"
                    } else {
                        "mandatory"
                    },
                    status: if check == Check::Pass {
                        "passed"
                    } else {
                        "failed"
                    },
                }),
            };
            Resource::new("policy-set-outcomes", run.id.part("psout", 0), attributes).one(
                "policy-evaluation",
                "policy-evaluations",
                id,
            )
        },
    )
}

pub fn tf_policy_evaluation(view: View) -> Option<Resource> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        status: Verdict,
        stage_type: &'static str,
        result_count: ResultCount,
        #[serde(flatten)]
        overriding: Overriding,
        #[serde(flatten)]
        times: Times,
    }
    let run = view.run;
    let status = verdict(run, Part::TfPolicyEvaluations, 0)?;
    let attributes = Attributes {
        status,
        stage_type: "Plan",
        result_count: result_count(run, Status::Planned, run.spec.tf_policy?),
        overriding: overriding(view, Part::TfPolicyEvaluations, status),
        times: times(run, Status::Planned),
    };
    let resource = view.resource(Part::TfPolicyEvaluations, 0, attributes);
    Some(resource.one("run", "runs", run.id))
}

pub fn policy_check(view: View) -> Option<Resource> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes {
        status: &'static str,
        scope: &'static str,
        result: Option<Summary>,
        status_timestamps: Timestamps,
        #[serde(flatten)]
        overriding: Overriding,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Summary {
        result: bool,
        passed: u8,
        total_failed: u8,
        hard_failed: u8,
        soft_failed: u8,
        advisory_failed: u8,
        duration_ms: u32,
    }
    let run = view.run;
    let (check, verdict) = (run.spec.policy_check?, verdict(run, Part::PolicyChecks, 0)?);
    let attributes = Attributes {
        status: match verdict {
            Verdict::Pending => "pending",
            Verdict::Running => "queued",
            Verdict::Canceled => "canceled",
            Verdict::Unreachable => "unreachable",
            Verdict::Passed => "passed",
            Verdict::Overridden => "overridden",
            Verdict::Failed if check == Check::HardFail => "hard_failed",
            Verdict::Failed | Verdict::AwaitingOverride => "soft_failed",
        },
        scope: "organization",
        result: (run.progress(Status::PolicyChecking) == Progress::Done).then(|| Summary {
            result: check <= Check::Advisory,
            passed: result_count(run, Status::PolicyChecking, check).passed,
            total_failed: (check != Check::Pass).into(),
            hard_failed: (check == Check::HardFail).into(),
            soft_failed: (check == Check::SoftFail).into(),
            advisory_failed: (check == Check::Advisory).into(),
            duration_ms: 40,
        }),
        status_timestamps: timestamps([("queued-at", run.entered(Status::PolicyChecking))]),
        overriding: overriding(view, Part::PolicyChecks, verdict),
    };
    Some(
        view.resource(Part::PolicyChecks, 0, attributes)
            .one("run", "runs", run.id),
    )
}

pub fn policy_check_output(world: &World, call: Call, id: &str) -> Answer {
    let (view, _) = View::of_part(world, call, Part::PolicyChecks, id)?;
    if view.run.progress(Status::PolicyChecking) != Progress::Done {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let location = [(header::LOCATION, logs::url(view, Part::PolicyChecks))];
    Ok((StatusCode::FOUND, location).into_response())
}

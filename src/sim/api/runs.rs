//! Creating a run, reading it and acting on it.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::document::{Answer, Data, Document, Identifier, Resource, millis, seconds};
use super::parts::{Part, View};
use super::{account, terraform, versions, workspaces};
use crate::sim::model::Origin;
use crate::sim::{
    Action, Cost, Error, Run, RunAttributes, RunSpec, RunVariable, Status, Token, Version, World,
};

const INCLUDES: &[&str] = &[
    "plan",
    "apply",
    "created_by",
    "cost_estimate",
    "configuration_version",
    "configuration_version.ingress_attributes",
    "workspace",
    "task_stages",
    "tf_policy_evaluations",
];

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes<'a> {
    status: Status,
    status_timestamps: BTreeMap<String, String>,
    actions: Actions,
    permissions: Permissions,
    message: &'a str,
    source: &'a str,
    trigger_reason: &'a str,
    has_changes: bool,
    created_at: String,
    updated_at: String,
    canceled_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    force_cancel_available_at: Option<String>,
    auto_apply: bool,
    plan_only: bool,
    save_plan: bool,
    is_destroy: bool,
    refresh: bool,
    refresh_only: bool,
    allow_empty_apply: bool,
    allow_config_generation: bool,
    debugging_mode: bool,
    terraform_version: &'a str,
    target_addrs: Option<&'a [String]>,
    replace_addrs: Option<&'a [String]>,
    variables: &'a [RunVariable],
    #[serde(skip_serializing_if = "Option::is_none")]
    position_in_queue: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Actions {
    is_confirmable: bool,
    is_discardable: bool,
    is_cancelable: bool,
    is_force_cancelable: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Permissions {
    can_apply: bool,
    can_discard: bool,
    can_cancel: bool,
    can_force_cancel: bool,
    can_force_execute: bool,
    can_comment: bool,
    can_override_policy_check: bool,
}

fn status_timestamps(run: &Run) -> BTreeMap<String, String> {
    let history = run.history.iter().map(|step| (step.status, step.at));
    let forced = run.event(Action::ForceCancel).and(run.ended_at());
    history
        .chain(forced.map(|at| (Status::ForceCanceled, at)))
        .filter_map(|(status, at)| Some((status.timestamp_key()?, seconds(at))))
        .collect()
}

pub fn resource(view: View) -> Resource {
    at_position(view, None)
}

pub fn at_position(View { world, run, token }: View, position_in_queue: Option<usize>) -> Resource {
    let allows = |action| run.allows(action, world);
    let actor = |action| run.event(action).map(|e| account::user_id(&e.actor));
    let defaults = RunAttributes::default();
    let asked = run.attributes.as_ref().unwrap_or(&defaults);
    let attributes = Attributes {
        status: run.status(),
        status_timestamps: status_timestamps(run),
        actions: Actions {
            is_confirmable: allows(Action::Confirm),
            is_discardable: allows(Action::Discard),
            is_cancelable: allows(Action::Cancel),
            is_force_cancelable: allows(Action::ForceCancel),
        },
        permissions: Permissions {
            can_apply: token.can_apply,
            can_discard: token.can_apply,
            // As in a recorded answer, although the cancel then works.
            can_cancel: token.can_apply && !run.spec.plan_only,
            can_force_cancel: token.can_force_cancel,
            can_force_execute: false,
            can_comment: true,
            can_override_policy_check: token.can_override,
        },
        message: run.message(),
        source: run.source,
        trigger_reason: "manual",
        has_changes: run.has_changes(),
        created_at: millis(run.created_at),
        updated_at: millis(run.updated_at()),
        canceled_at: run.event(Action::Cancel).map(|event| millis(event.at)),
        force_cancel_available_at: run.force_cancel_available_at.map(millis),
        auto_apply: run.spec.auto_apply == Some(true),
        plan_only: run.spec.plan_only,
        save_plan: run.spec.save_plan,
        is_destroy: run.spec.destroy,
        refresh: asked.refresh != Some(false),
        refresh_only: asked.refresh_only == Some(true),
        allow_empty_apply: asked.allow_empty_apply == Some(true),
        allow_config_generation: asked.allow_config_generation == Some(true),
        debugging_mode: asked.debugging_mode == Some(true),
        terraform_version: asked
            .terraform_version
            .as_deref()
            .unwrap_or(terraform::VERSION),
        target_addrs: asked.target_addrs.as_deref(),
        replace_addrs: asked.replace_addrs.as_deref(),
        variables: asked.variables.as_deref().unwrap_or_default(),
        position_in_queue,
    };
    Resource::new("runs", run.id, attributes)
        .one("workspace", "workspaces", run.workspace_id)
        .one(
            "configuration-version",
            "configuration-versions",
            run.version,
        )
        .one("created-by", "users", account::user_id(&run.spec.author))
        .maybe("confirmed-by", "users", actor(Action::Confirm))
        .maybe("canceled-by", "users", actor(Action::Cancel))
        .one("plan", "plans", Part::Plans.id(run, 0))
        .one("apply", "applies", Part::Applies.id(run, 0))
        .maybe(
            "cost-estimate",
            "cost-estimates",
            Part::CostEstimates.ids(run).next(),
        )
        .many(
            "policy-checks",
            "policy-checks",
            Part::PolicyChecks.ids(run),
        )
        .many("task-stages", "task-stages", Part::TaskStages.ids(run))
        .many(
            "tf-policy-evaluations",
            "tf-policy-evaluations",
            Part::TfPolicyEvaluations.ids(run),
        )
        .many("run-events", "run-events", Part::RunEvents.ids(run))
        .many("comments", "workspace-comments", Part::Comments.ids(run))
}

pub fn included(world: &World, call: Call, runs: &[&Run]) -> Result<Vec<Resource>, Error> {
    let mut found = Vec::new();
    for name in call.includes(INCLUDES)? {
        for run in runs {
            let (view, version) = (
                View::new(world, run, call.token),
                world.version(run.version)?,
            );
            found.extend(match name {
                "plan" => view.all(Part::Plans),
                "apply" => view.all(Part::Applies),
                "cost_estimate" => view.all(Part::CostEstimates),
                "task_stages" => view.all(Part::TaskStages),
                "tf_policy_evaluations" => view.all(Part::TfPolicyEvaluations),
                "created_by" => vec![account::user(&run.spec.author)],
                "workspace" => vec![workspaces::resource(
                    world,
                    world.workspace(run.workspace_id)?,
                    call.token,
                )],
                "configuration_version" => vec![versions::resource(version)],
                _ => versions::ingress(world, version)
                    .into_iter()
                    .chain([versions::resource(version)])
                    .collect(),
            });
        }
    }
    Ok(found)
}

pub fn read(world: &World, call: Call, id: &str) -> Answer {
    let run = call.run(world, id)?;
    Document::new(resource(View::new(world, run, call.token)))
        .include(included(world, call, &[run])?)
        .ok()
}

#[derive(Deserialize)]
struct NewRun {
    #[serde(default)]
    attributes: RunAttributes,
    relationships: NewRunRelationships,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct NewRunRelationships {
    workspace: Data<Identifier>,
    configuration_version: Option<Data<Option<Identifier>>>,
}

pub fn create(world: &mut World, call: Call) -> Answer {
    let NewRun {
        attributes,
        relationships,
    } = call.body::<Data<NewRun>>()?.data;
    let workspace = call.workspace(world, &relationships.workspace.data.id)?;
    let version = match relationships.configuration_version.and_then(|r| r.data) {
        Some(named) => world.version(named.id.parse()?)?,
        None => world.latest_version(&workspace.path())?,
    };
    call.require(version.workspace_id == workspace.id)?;
    validate(&attributes, version)?;

    let (path, version) = (workspace.path(), version.clone());
    let script = world.workspace_entry(&path).next_spec();
    let spec = as_requested(script, &attributes, &version, call.token);
    let id = world.create_run(&path, version.id, spec, Origin::Api(attributes.into()));
    Document::new(resource(View::new(world, world.run(id)?, call.token))).created()
}

fn validate(asked: &RunAttributes, version: &Version) -> Result<(), Error> {
    let plan_only = asked.plan_only.unwrap_or(version.speculative);
    let problem = if version.errored {
        "Configuration version has errored"
    } else if version.uploaded_at.is_none() {
        "Configuration version is still being processed"
    } else if version.speculative && !plan_only {
        "A speculative configuration version allows only plan-only runs"
    } else if asked.is_destroy == Some(true) && asked.refresh_only == Some(true) {
        "A run cannot be both a destroy and refresh-only"
    } else if asked.terraform_version.is_some() && !plan_only {
        "Only a plan-only run can set the Terraform version"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem.into()))
}

fn as_requested(
    script: RunSpec,
    asked: &RunAttributes,
    version: &Version,
    token: &Token,
) -> RunSpec {
    let default_message = || "Queued manually via the Terraform Enterprise API".into();
    let targeted = asked.target_addrs.as_ref().is_some_and(|t| !t.is_empty());
    let script = if asked.is_destroy == Some(true) {
        script.undone()
    } else {
        script
    };
    RunSpec {
        message: asked.message.clone().unwrap_or_else(default_message),
        author: token.user.clone(),
        auto_apply: if token.can_apply {
            asked.auto_apply
        } else {
            Some(false)
        },
        plan_only: asked.plan_only.unwrap_or(version.speculative),
        save_plan: asked.save_plan == Some(true),
        destroy: asked.is_destroy == Some(true),
        commit: version.commit.clone(),
        cost: script
            .cost
            .map(|cost| if targeted { Cost::Skipped } else { cost }),
        ..script
    }
}

pub fn act(world: &mut World, call: Call, id: &str, action: &str) -> Answer {
    let (action, allowed) = match action {
        "apply" => (Action::Confirm, call.token.can_apply),
        "discard" => (Action::Discard, call.token.can_apply),
        "cancel" => (Action::Cancel, call.token.can_apply),
        "force-cancel" => (Action::ForceCancel, call.token.can_force_cancel),
        _ => return Err(Error::NotFound),
    };
    call.require(allowed)?;
    let run = call.run(world, id)?;
    let (id, delay) = (run.id, run.spec.durations.action);
    world.act(id, action, &call.token.user, comment(call)?, delay)?;
    Ok(StatusCode::ACCEPTED.into_response())
}

/// The optional comment on an action.
pub fn comment(call: Call) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Body {
        comment: Option<String>,
    }
    if call.request.body.is_empty() {
        return Ok(None);
    }
    let comment = call.body::<Option<Body>>()?.and_then(|body| body.comment);
    Ok(comment.filter(|text| !text.is_empty()))
}

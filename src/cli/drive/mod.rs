//! `apply`, `plan` and `destroy`: start an operation, and follow it.

mod args;
mod job;
mod summary;

use self::args::Common;
pub use self::args::{ApplyArgs, DestroyArgs, PlanArgs};
use super::{
    client::Client,
    exit::{Exit, Usage},
    output::{self, progress},
    upload,
    wait::{self, Limit, operation::How},
};
use crate::api::{Admission, Kind, Operation, OperationRequest, Scope, UploadQuery};

pub async fn apply(args: ApplyArgs) -> anyhow::Result<Exit> {
    let kind = if args.refresh_only {
        Kind::Refresh
    } else {
        Kind::Apply
    };
    let request = OperationRequest {
        revision: args.revision,
        force: args.force,
        reapply: args.reapply,
        ..args.common.request(kind)
    };
    drive(args.approval.add_to(request), args.common).await
}

pub async fn plan(args: PlanArgs) -> anyhow::Result<Exit> {
    drive(args.common.request(Kind::Plan), args.common).await
}

pub async fn destroy(args: DestroyArgs) -> anyhow::Result<Exit> {
    let request = OperationRequest {
        allow_missing_configuration: args.allow_missing_configuration,
        ..args.common.request(Kind::Destroy)
    };
    drive(args.approval.add_to(request), args.common).await
}

async fn drive(mut request: OperationRequest, args: Common) -> anyhow::Result<Exit> {
    let speculative = request.kind == Kind::Plan && !request.save_plan;
    let destination = UploadQuery {
        workspace: args.workspace.clone(),
        speculative,
        provisional: !speculative,
    };
    if let Some(folder) = args.dir.as_ref().filter(|_| args.dry_run) {
        return upload::dry_run(&args.options, &destination, folder).await;
    }
    let client = Client::new(&args.options)?;
    let limit = Limit::from_now(args.timeout);
    let how = How {
        until: wait::until(args.until)?,
        limit,
        json: args.options.json,
        may_prompt: true,
    };
    // Before the upload, which can take minutes.
    let spec = request.spec().map_err(Usage)?;

    let start = async {
        if let Some(folder) = &args.dir {
            let held = client.token().await?.scopes;
            let mut needed = spec.scopes().map(Scope::from);
            if let Some(scope) = needed.find(|it| !held.iter().any(|held| held.includes(*it))) {
                anyhow::bail!("this needs the `{scope}` scope, which the token does not have");
            }
            let (id, destination) = upload::send(&client, &destination, folder).await?;
            request.configuration_version = Some(id);
            if destination.takes_commit {
                request.commit = job::commit();
            }
        }
        anyhow::Ok(client.start_operation(&request).await?)
    };
    let Some(operation) = limit.for_a_first_look().bound(start).await.transpose()? else {
        progress(
            "Timed out before the service answered. `runbell operations` shows whether it started.",
        );
        return Ok(Exit::TimedOut);
    };
    let id = operation.id.clone();
    let exit = follow(&client, operation, how, args.no_wait).await?;
    if let Some(file) = &args.summary {
        summary::append(file, &client, &id).await;
    }
    Ok(exit)
}

async fn follow(
    client: &Client,
    operation: Operation,
    how: How,
    no_wait: bool,
) -> anyhow::Result<Exit> {
    let (id, json) = (&operation.id, how.json);
    match operation.admission {
        Some(Admission::Unchanged) => progress(format_args!(
            "{id} has applied this revision, and nothing has since. --force runs it again."
        )),
        Some(Admission::Joined) => progress(format_args!(
            "Joined {id}, which is applying this revision."
        )),
        _ => progress(format_args!(
            "Started {id}. It goes on without this command; `runbell wait {id}` resumes."
        )),
    }
    if no_wait {
        if json {
            output::json(&operation)
        } else {
            output::line(id)
        }?;
        wait::github::write_outputs(&operation)?;
        return Ok(Exit::Success);
    }
    if operation.is_final {
        wait::operation::report(&operation, json)?;
        return Ok(Exit::Success);
    }
    wait::operation::wait(client, operation, how).await
}

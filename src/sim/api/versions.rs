//! Configuration versions, their uploads and the commits they came from.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};

use super::Request;
use super::call::Call;
use super::document::{Answer, Data, Document, New, Resource, Timestamps, timestamps};
use crate::sim::model::named_id;
use crate::sim::{Error, Version, World};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Attributes {
    status: &'static str,
    status_timestamps: Timestamps,
    source: &'static str,
    error_message: Option<&'static str>,
    auto_queue_runs: bool,
    speculative: bool,
    provisional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    upload_url: Option<String>,
}

pub fn resource(version: &Version) -> Resource {
    with_upload_url(version, None)
}

fn with_upload_url(version: &Version, upload_url: Option<String>) -> Resource {
    let attributes = Attributes {
        status: match version.uploaded_at {
            Some(_) => "uploaded",
            None if version.errored => "errored",
            None => "pending",
        },
        status_timestamps: timestamps([("uploaded-at", version.uploaded_at)]),
        source: if version.commit.is_some() {
            "github"
        } else {
            "tfe-api"
        },
        error_message: version
            .errored
            .then_some("The archive is not a gzipped tar file"),
        auto_queue_runs: version.auto_queue_runs,
        speculative: version.speculative,
        provisional: version.provisional,
        upload_url,
    };
    let ingress = version.commit.as_ref().map(|_| ingress_id(version));
    Resource::new("configuration-versions", version.id, attributes).maybe(
        "ingress-attributes",
        "ingress-attributes",
        ingress,
    )
}

fn ingress_id(version: &Version) -> String {
    named_id("ia", &version.id.to_string())
}

pub fn ingress(world: &World, version: &Version) -> Option<Resource> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Attributes<'a> {
        identifier: &'a str,
        branch: &'a str,
        commit_sha: &'a str,
        commit_url: String,
        commit_message: &'a str,
        on_default_branch: bool,
        is_pull_request: bool,
        pull_request_number: Option<u32>,
        pull_request_url: Option<String>,
        pull_request_title: Option<&'a str>,
        sender_username: &'a str,
    }
    let commit = version.commit.as_ref()?;
    let repository = &world.workspace(version.workspace_id).ok()?.repository_url;
    let attributes = Attributes {
        identifier: repository.splitn(4, '/').last()?,
        branch: &commit.branch,
        commit_sha: &commit.sha,
        commit_url: format!("{repository}/commit/{}", commit.sha),
        commit_message: &commit.message,
        on_default_branch: commit.branch == "main",
        is_pull_request: commit.pull_request.is_some(),
        pull_request_number: commit.pull_request,
        pull_request_url: commit
            .pull_request
            .map(|number| format!("{repository}/pull/{number}")),
        pull_request_title: commit.pull_request.and(commit.message.lines().next()),
        sender_username: "dev-1",
    };
    Some(Resource::new(
        "ingress-attributes",
        ingress_id(version),
        attributes,
    ))
}

fn find<'w>(world: &'w World, call: Call, id: &str) -> Result<&'w Version, Error> {
    let version = world.version(id.parse()?)?;
    call.require(
        call.token
            .sees(&world.workspace(version.workspace_id)?.organization),
    )?;
    Ok(version)
}

fn included(world: &World, call: Call, versions: &[&Version]) -> Result<Vec<Resource>, Error> {
    let wanted = !call.includes(&["ingress_attributes"])?.is_empty();
    Ok(versions
        .iter()
        .filter(|_| wanted)
        .filter_map(|v| ingress(world, v))
        .collect())
}

pub fn read(world: &World, call: Call, id: &str) -> Answer {
    let version = find(world, call, id)?;
    Document::new(resource(version))
        .include(included(world, call, &[version])?)
        .ok()
}

pub fn read_ingress(world: &World, call: Call, id: &str) -> Answer {
    Document::new(ingress(world, find(world, call, id)?).ok_or(Error::NotFound)?).ok()
}

pub fn list(world: &World, call: Call, workspace: &str) -> Answer {
    let path = call.workspace(world, workspace)?.path();
    let (page, paging) = call.page(world, world.versions_in(&path).rev());
    let data: Vec<_> = page.iter().map(|version| resource(version)).collect();
    Document::new(data)
        .include(included(world, call, &page)?)
        .paged(paging)
        .ok()
}

pub fn create(world: &mut World, call: Call, workspace: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Asked {
        auto_queue_runs: Option<bool>,
        speculative: Option<bool>,
        provisional: Option<bool>,
    }
    let path = call.workspace(world, workspace)?.path();
    let asked = call.body::<Data<New<Option<Asked>>>>()?.data.attributes;
    let flag = |pick: fn(&Asked) -> Option<bool>| asked.as_ref().and_then(pick);
    let id = world.add_version(&path, |version| {
        version.auto_queue_runs = flag(|asked| asked.auto_queue_runs).unwrap_or(true);
        version.speculative = flag(|asked| asked.speculative).unwrap_or(false);
        version.provisional = flag(|asked| asked.provisional).unwrap_or(false);
        version.uploaded_at = None;
    });
    let url = format!("{}/_archivist/configurations/{id}", world.url);
    Document::new(with_upload_url(world.version(id)?, Some(url))).created()
}

pub fn upload(world: &mut World, request: &Request, id: &str) -> Answer {
    world.upload(id.parse()?, request.body.to_vec())?;
    Ok(StatusCode::OK.into_response())
}

//! Reading runs, one at a time or a page of them.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    client::{Call, Session},
    document::{Document, Included, Resource},
    error::{Error, Result},
    lenient::{Lenient, Message, Name},
    list_order::ListOrder,
    paging::List,
    parts::{FullRun, included_commit},
    workspaces::workspace_name,
};
use crate::domain::{
    details::Commit,
    names::{
        CommitSha, Organization, RunId, Workspace, WorkspaceId, WorkspaceIdentity, WorkspaceRef,
    },
    run::{Facts, Flags, Kind, Snapshot},
    status::Status,
};

/// Names, which spare a second call for a run that is new to us.
const INCLUDE: &str = "workspace,created_by";
/// Proxies refuse very long URLs; without the filter the list is only less precise.
const MAX_FILTER_LENGTH: usize = 3000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum StatusGroup {
    Final,
    NonFinal,
}

#[derive(Debug, Clone, Default)]
pub struct RunQuery {
    pub status_group: Option<StatusGroup>,
    /// Empty means all.
    pub workspace_names: Vec<String>,
    pub commit: Option<CommitSha>,
    /// Those alone. Without this, TFE may leave them out.
    pub plan_only: bool,
    pub with_commits: bool,
}

pub struct RunPage {
    pub runs: Vec<Snapshot>,
    /// Only if they were asked for.
    pub commits: Vec<(RunId, Commit)>,
    /// Every entry could be read.
    is_whole: bool,
    pub next_page: Option<u32>,
}

impl Session<'_> {
    pub async fn run(&self, id: &RunId) -> Result<Snapshot> {
        Ok(self.run_including(id, "plan,cost_estimate").await?.snapshot)
    }

    pub(super) async fn run_including(&self, id: &RunId, more: &str) -> Result<FullRun> {
        let call = self.get("read_run", &["runs", id.as_str()]).decisive();
        let call = call.query("include", &format!("{INCLUDE},{more}"));
        let Document::<Resource<RunAttributes>> { data, included, .. } = self.json(call).await?;
        let (relationships, source) =
            (data.relationships.clone(), data.attributes.source.0.clone());
        let auto_apply = data.attributes.auto_apply.0;
        let snapshot = (self
            .snapshot(data, &included)
            .filter(|run| run.run_id == *id))
        .ok_or_else(|| Error::Unavailable("the answer does not describe the run".to_owned()))?;
        Ok(FullRun::new(
            snapshot,
            source,
            auto_apply,
            relationships,
            included,
        ))
    }

    /// Fills in the workspace's name, if the answer that gave `run` left it out.
    pub async fn name_workspace(&self, run: &mut Snapshot) -> Result<()> {
        if run.workspace.is_none() {
            let id = WorkspaceRef::Id(run.facts.workspace_id.clone());
            let place = self.workspace(&id).await?.place;
            self.place_run(run, &place);
            run.is_name_recalled = false;
        }
        Ok(())
    }

    /// Fills in what the answer that gave `run` left out.
    pub fn place_run(&self, run: &mut Snapshot, place: &WorkspaceIdentity) {
        run.facts.url = Some(self.run_url(&place.workspace, &run.run_id));
        run.facts.project_id.clone_from(&place.project_id);
        run.facts.project_name.clone_from(&place.project_name);
        run.is_name_recalled = run.workspace.is_none();
        run.workspace.get_or_insert_with(|| place.workspace.clone());
    }

    pub async fn organization_runs(
        &self,
        organization: &Organization,
        query: &RunQuery,
        page: u32,
    ) -> Result<RunPage> {
        let more = if query.with_commits {
            ",configuration_version.ingress_attributes"
        } else {
            ""
        };
        self.run_page_including(self.organization_list(organization, query), page, more)
            .await
    }

    pub async fn all_organization_runs(
        &self,
        organization: &Organization,
        query: &RunQuery,
    ) -> Result<Vec<Snapshot>> {
        self.all_runs(self.organization_list(organization, query))
            .await
    }

    fn organization_list(&self, organization: &Organization, query: &RunQuery) -> Call {
        let mut call = self.get(
            "list_runs",
            &["organizations", organization.as_str(), "runs"],
        );
        if let Some(group) = query.status_group {
            call = call.query("filter[status_group]", group.into());
        }
        if let Some(sha) = &query.commit {
            call = call.query("search[commit]", &sha.as_str().to_lowercase());
        }
        if query.plan_only {
            call = call.query("filter[operation]", "plan_only");
        }
        let names = query.workspace_names.join(",");
        if (1..=MAX_FILTER_LENGTH).contains(&names.len()) {
            call = call.query("filter[workspace_names]", &names);
        }
        call
    }

    /// The run as TFE lists it among the final ones, if it does.
    pub async fn listed_as_final(&self, run: &Snapshot) -> Result<Option<Snapshot>> {
        let mut call = (self.workspace_runs(&run.facts.workspace_id))
            .query("filter[status_group]", StatusGroup::Final.into());
        if run.facts.kind.is_some_and(|kind| kind.plan_only) {
            // This list leaves them out unless asked.
            call = call.query("filter[operation]", "plan_only");
        }
        let is_it = |listed: &Snapshot| listed.run_id == run.run_id;
        let found = self
            .find_runs(call, || run.facts.created_at, is_it)
            .await?
            .pop();
        Ok(found.map(|run| Snapshot {
            listed_as_final: true,
            ..run
        }))
    }

    /// Every organization that the token can see.
    pub async fn organizations(&self) -> Result<Vec<Organization>> {
        let call = self.get("list_organizations", &["organizations"]);
        let (all, _) = self.all_pages::<IgnoredAny>(call).await?;
        let name = |it: &Resource<_>| it.id.parse().map_err(|_| Error::unreadable_entry());
        all.iter().map(name).collect()
    }

    pub(super) fn workspace_runs(&self, id: &WorkspaceId) -> Call {
        self.get("list_runs", &["workspaces", id.as_str(), "runs"])
    }

    /// Fails as a whole if any page or entry does.
    pub(super) async fn all_runs(&self, call: Call) -> Result<Vec<Snapshot>> {
        self.find_runs(call, || Timestamp::MIN, |_| true).await
    }

    /// Those that are `wanted` in a workspace's list. It may leave out any from before `since`.
    ///
    /// TFE's search would be cheaper, but nothing says what it matches.
    pub(super) async fn find_runs(
        &self,
        call: Call,
        since: impl Fn() -> Timestamp,
        wanted: impl Fn(&Snapshot) -> bool,
    ) -> Result<Vec<Snapshot>> {
        let (mut found, mut order, mut next) = (Vec::new(), ListOrder::default(), Some(1));
        while let Some(number) = next {
            let page = self.run_page(call.clone(), number).await?;
            if !page.is_whole {
                return Err(Error::unreadable_entry());
            }
            order.note(&page.runs);
            next = page.next_page.filter(|_| !order.has_passed(since()));
            found.extend(page.runs.into_iter().filter(&wanted));
        }
        Ok(found)
    }

    pub(super) async fn run_page(&self, call: Call, number: u32) -> Result<RunPage> {
        self.run_page_including(call, number, "").await
    }

    async fn run_page_including(&self, call: Call, number: u32, more: &str) -> Result<RunPage> {
        let call = call
            .run_list()
            .query("include", &format!("{INCLUDE}{more}"));
        let page: List<RunAttributes> = self.json(call.page(number)).await?;
        let commit_of = |run: &Resource<_>| {
            run.id
                .parse()
                .ok()
                .zip(included_commit(&run.relationships, &page.included))
        };
        let commits = Vec::from_iter(page.data.iter().flat_map(|it| &it.0).filter_map(commit_of));
        let (listed, next_page) = (page.data.len(), page.next_page(number)?);
        let runs = page
            .data
            .into_iter()
            .filter_map(|run| self.snapshot(run.0?, &page.included));
        let runs: Vec<_> = runs
            .map(|run| Snapshot {
                is_listed: true,
                ..run
            })
            .collect();
        if runs.len() < listed {
            tracing::warn!(
                skipped = listed - runs.len(),
                "TFE listed runs that cannot be read"
            );
        }
        Ok(RunPage {
            is_whole: runs.len() == listed,
            runs,
            commits,
            next_page,
        })
    }

    pub(super) fn snapshot(
        &self,
        run: Resource<RunAttributes>,
        included: &Included,
    ) -> Option<Snapshot> {
        let Resource {
            id,
            attributes: run,
            relationships,
        } = run;
        let run_id = id.parse().ok()?;
        let home = included.get(relationships.id("workspace"));
        let workspace = home.as_ref().and_then(workspace_name);
        let author = included.get::<UserAttributes>(relationships.id("created-by"));

        let times = run.status_timestamps.or_default();
        let times = times.iter().filter_map(|(key, time)| Some((key, time.0?)));
        let latest = times
            .clone()
            .map(|(_, time)| time)
            .chain(run.updated_at.0)
            .max();
        let history = times.filter_map(|(key, time)| Some((status_of(key)?, time)));
        let mut history: Vec<_> = history
            .chain([("pending".parse().ok()?, run.created_at)])
            .collect();
        history.sort();

        let (actions, permissions) = (run.actions.or_default(), run.permissions.or_default());
        // Where TFE does not say, asking will tell.
        let is_denied = |permission: Lenient<bool>| permission.0 == Some(false);
        Some(Snapshot {
            facts: Facts {
                workspace_id: relationships.id("workspace")?.parse().ok()?,
                created_at: run.created_at,
                created_by: author.and_then(|user| user.attributes.username.0),
                message: run.message.0,
                url: workspace.as_ref().map(|it| self.run_url(it, &run_id)),
                project_id: home.and_then(|it| it.relationships.id("project").map(str::to_owned)),
                project_name: None,
                kind: Some(Kind {
                    plan_only: run.plan_only.or_default(),
                    save_plan: run.save_plan.or_default(),
                    is_destroy_unknown: run.is_destroy.0.is_none(),
                    destroy: run.is_destroy.or_default(),
                    refresh_only: run.refresh_only.or_default(),
                }),
            },
            run_id,
            workspace,
            status: run.status,
            flags: Flags {
                confirmable: actions.is_confirmable.or_default(),
                discardable: actions.is_discardable.or_default(),
                cancelable: actions.is_cancelable.or_default(),
                force_cancelable: actions.is_force_cancelable.or_default(),
            },
            forbidden: Flags {
                confirmable: is_denied(permissions.can_apply),
                discardable: is_denied(permissions.can_discard),
                cancelable: is_denied(permissions.can_cancel),
                force_cancelable: is_denied(permissions.can_force_cancel),
            },
            was_canceled: run.canceled_at.0.is_some(),
            figures: None,
            as_of: latest.unwrap_or(run.created_at),
            history,
            is_listed: false,
            listed_as_final: false,
            is_name_recalled: false,
        })
    }

    fn run_url(&self, workspace: &Workspace, id: &RunId) -> String {
        let organization = workspace.organization().as_str();
        self.client
            .url(["app", organization, workspace.name(), "runs", id.as_str()])
            .into()
    }
}

/// The status that a key of `status-timestamps` stands for.
fn status_of(key: &str) -> Option<Status> {
    match key {
        "fetched-at" => "fetching_completed".parse().ok(),
        _ => key.strip_suffix("-at")?.replace('-', "_").parse().ok(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct RunAttributes {
    status: Status,
    created_at: Timestamp,
    #[serde(default)]
    updated_at: Lenient<Timestamp>,
    #[serde(default)]
    canceled_at: Lenient<Timestamp>,
    #[serde(default)]
    status_timestamps: Lenient<HashMap<String, Lenient<Timestamp>>>,
    #[serde(default)]
    message: Message,
    #[serde(default)]
    source: Name,
    #[serde(default)]
    actions: Lenient<Actions>,
    #[serde(default)]
    permissions: Lenient<Permissions>,
    #[serde(default)]
    plan_only: Lenient<bool>,
    #[serde(default)]
    save_plan: Lenient<bool>,
    #[serde(default)]
    is_destroy: Lenient<bool>,
    #[serde(default)]
    refresh_only: Lenient<bool>,
    #[serde(default)]
    auto_apply: Lenient<bool>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct Actions {
    is_confirmable: Lenient<bool>,
    is_discardable: Lenient<bool>,
    is_cancelable: Lenient<bool>,
    is_force_cancelable: Lenient<bool>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct Permissions {
    can_apply: Lenient<bool>,
    can_discard: Lenient<bool>,
    can_cancel: Lenient<bool>,
    can_force_cancel: Lenient<bool>,
}

#[derive(Deserialize)]
pub(super) struct UserAttributes {
    pub username: Name,
}

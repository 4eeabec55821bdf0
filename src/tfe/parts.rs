//! A run's plan, cost estimate and commit.

use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::{
    client::Session,
    document::{Document, Included, Relationships, Resource},
    error::Result,
    lenient::{Lenient, Message, Name, or_default},
};
use crate::domain::{
    details::{Commit, PullRequest},
    names::RunId,
    plan::{Cost, Money, Plan, PlanSummary},
    run::Snapshot,
};

/// A run, and whichever of its parts came in the same answer.
pub struct FullRun {
    pub snapshot: Snapshot,
    /// TFE's word for what started it.
    pub source: Option<String>,
    pub auto_apply: Option<bool>,
    pub(super) relationships: Relationships,
    included: Included,
}

impl FullRun {
    pub(super) fn new(
        mut snapshot: Snapshot,
        source: Option<String>,
        auto_apply: Option<bool>,
        relationships: Relationships,
        included: Included,
    ) -> Self {
        let plan = included.get::<Job>(relationships.id("plan"));
        let cost = included.get::<Estimate>(relationships.id("cost-estimate"));
        snapshot.figures = Some(PlanSummary {
            plan: plan.map(|it| it.attributes.into()),
            cost: cost.map(|it| it.attributes.into()),
        });
        Self {
            snapshot,
            source,
            auto_apply,
            relationships,
            included,
        }
    }

    /// The id of the account, which webhooks do not name.
    pub fn confirmed_by(&self) -> Option<&str> {
        self.relationships.id("confirmed-by")
    }
}

/// The commit of a run whose answer includes `configuration_version.ingress_attributes`.
pub(super) fn included_commit(run: &Relationships, included: &Included) -> Option<Commit> {
    let version = included.get::<serde::de::IgnoredAny>(run.id("configuration-version"))?;
    included
        .get::<Ingress>(version.relationships.id("ingress-attributes"))?
        .attributes
        .commit()
}

/// Each gives `None` if the run has no such part, and calls TFE only for one that it left out.
impl Session<'_> {
    pub async fn full_run(&self, id: &RunId) -> Result<FullRun> {
        let parts = "plan,apply,cost_estimate,configuration_version.ingress_attributes";
        self.run_including(id, parts).await
    }

    pub async fn plan(&self, run: &FullRun) -> Result<Option<Plan>> {
        let plan = self.part::<Job>(run, "plan", "plans").await?;
        Ok(plan.map(|it| it.attributes.into()))
    }

    pub async fn cost(&self, run: &FullRun) -> Result<Option<Cost>> {
        let cost = self
            .part::<Estimate>(run, "cost-estimate", "cost-estimates")
            .await?;
        Ok(cost.map(|it| it.attributes.into()))
    }

    pub async fn commit(&self, run: &FullRun) -> Result<Option<Commit>> {
        let version = self.part::<serde::de::IgnoredAny>(
            run,
            "configuration-version",
            "configuration-versions",
        );
        let Some(version) = version.await? else {
            return Ok(None);
        };
        let Some(id) = version.relationships.id("ingress-attributes") else {
            return Ok(None);
        };
        let ingress: Resource<Ingress> = match run.included.get(Some(id)) {
            Some(ingress) => ingress,
            None => {
                let path = ["configuration-versions", &version.id, "ingress-attributes"];
                self.json::<Document<_>>(self.get("read_part", &path))
                    .await?
                    .data
            }
        };
        Ok(ingress.attributes.commit())
    }

    pub(super) async fn part<A: DeserializeOwned>(
        &self,
        run: &FullRun,
        relationship: &str,
        collection: &str,
    ) -> Result<Option<Resource<A>>> {
        let Some(id) = run.relationships.id(relationship) else {
            return Ok(None);
        };
        if let Some(part) = run.included.get(Some(id)) {
            return Ok(Some(part));
        }
        // HashiCorp's sample of a cost estimate has a list where its description has an object.
        let call = self.get("read_part", &[collection, id]);
        let data: Box<serde_json::value::RawValue> = self.json::<Document<_>>(call).await?.data;
        let first_of_list = || {
            serde_json::from_str::<Vec<_>>(data.get())
                .ok()?
                .into_iter()
                .next()
        };
        Ok(first_of_list().or_else(|| serde_json::from_str(data.get()).ok()))
    }
}

impl Session<'_> {
    /// Also whether it has changes, which the counts of a refresh-only plan do not tell.
    pub async fn plan_of(&self, run: &RunId) -> Result<(Plan, Option<bool>)> {
        let call = self.get("read_part", &["runs", run.as_str(), "plan"]);
        let plan: Resource<Job> = self.json::<Document<_>>(call).await?.data;
        let has_changes = plan.attributes.has_changes.0;
        Ok((plan.attributes.into(), has_changes))
    }
}

/// A plan or an apply.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Job {
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    pub log_read_url: Lenient<Url>,
    resource_additions: Lenient<u32>,
    resource_changes: Lenient<u32>,
    resource_destructions: Lenient<u32>,
    resource_imports: Lenient<u32>,
    has_changes: Lenient<bool>,
}

impl From<Job> for Plan {
    fn from(plan: Job) -> Self {
        Self {
            status: plan.status,
            additions: plan.resource_additions.0,
            changes: plan.resource_changes.0,
            destructions: plan.resource_destructions.0,
            imports: plan.resource_imports.0,
        }
    }
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct Estimate {
    #[serde(deserialize_with = "or_default")]
    status: String,
    error_message: Message,
    prior_monthly_cost: Lenient<Money>,
    proposed_monthly_cost: Lenient<Money>,
    delta_monthly_cost: Lenient<Money>,
    unmatched_resources_count: Lenient<u32>,
}

impl From<Estimate> for Cost {
    fn from(estimate: Estimate) -> Self {
        // An unfinished estimate can show zeros, which must not pass for "no change".
        let is_finished = estimate.status == "finished";
        let amount = |money: Lenient<Money>| money.0.filter(|_| is_finished);
        Self {
            status: estimate.status,
            prior_monthly: amount(estimate.prior_monthly_cost),
            proposed_monthly: amount(estimate.proposed_monthly_cost),
            delta_monthly: amount(estimate.delta_monthly_cost),
            unpriced_resources: estimate.unmatched_resources_count.0.filter(|_| is_finished),
            error: estimate.error_message.0,
        }
    }
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
struct Ingress {
    identifier: Name,
    branch: Name,
    commit_sha: Name,
    commit_url: Message,
    commit_message: Message,
    sender_username: Name,
    pull_request_number: Lenient<u64>,
    pull_request_title: Message,
    pull_request_url: Message,
}

impl Ingress {
    fn commit(self) -> Option<Commit> {
        Some(Commit {
            // Its author counts for approvals, whatever else is missing.
            sha: self
                .commit_sha
                .0
                .or(self.sender_username.0.as_ref().map(|_| String::new()))?,
            repository: self.identifier.0,
            branch: self.branch.0,
            message: self.commit_message.0,
            url: self.commit_url.0,
            author: self.sender_username.0,
            pull_request: self
                .pull_request_number
                .0
                .filter(|number| *number > 0)
                .map(|number| PullRequest {
                    number,
                    title: self.pull_request_title.0,
                    url: self.pull_request_url.0,
                }),
        })
    }
}

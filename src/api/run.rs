//! Runs, and the requests about them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    AddressPattern, Approval, Approvals, CommitSha, Condition, Decision, Frozen, Goal, NamePattern,
    OperationId, Organization, PageStart, RunId, Several, Span, Status, Tag, Workspace,
    WorkspaceId, WorkspacePattern,
    mirror::{Convert, mirror},
};
use crate::domain::{operation::Marker, run, status, trigger::Trigger};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    pub workspace: Workspace,
    pub organization: Organization,
    pub workspace_name: String,
    pub workspace_id: WorkspaceId,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    pub status: Status,
    pub phase: Phase,
    /// How runbell learnt of this status.
    pub source: Source,
    /// The run has ended, and will not change again.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// The run waits for a person, and nobody is known to have decided.
    pub needs_person: bool,
    /// The run is silent past its deadline and could not be read, so this may be out of date.
    pub stale: bool,
    /// The run has made no progress for too long.
    pub stuck: bool,
    /// TFE no longer knows the run, as when its workspace is deleted. Its outcome stays unknown.
    #[serde(default)]
    pub lost: bool,
    /// Null until the run has been read: webhooks do not say.
    pub plan_only: Option<bool>,
    /// Null until the run has been read: webhooks do not say.
    pub destroy: Option<bool>,
    pub message: Option<String>,
    /// The run's page in TFE.
    pub url: Option<String>,
    /// For an operation's run, whoever asked for the operation.
    pub created_by: Option<String>,
    pub created_at: Timestamp,
    /// When the run entered its status, by TFE's clock.
    pub updated_at: Timestamp,
    /// The operation that created it.
    pub operation: Option<OperationId>,
    /// Who confirmed, discarded, canceled or overrode it; oldest first.
    pub decisions: Vec<Decision>,
    /// Only in a `runbell.run.action` event: the decision that it announces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Decision>,
    /// Only if a policy needs approvals for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Approvals>,
    /// Only in a `runbell.approval.*` event: the approval that was given or withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// Only while a freeze keeps it from being confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub freeze: Option<Frozen>,
    /// Only if it applied around runbell: the policies and freezes that it went around, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bypassed: Option<String>,
    /// Rises whenever the run moves.
    pub version: u32,
    /// Only when the run is read alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Vec<Step>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub status: Status,
    pub phase: Phase,
    /// When it happened, by TFE's clock.
    pub at: Timestamp,
    pub learnt_at: Timestamp,
    pub source: Source,
    pub trigger: Option<Trigger>,
    /// Who caused it, if a webhook said.
    pub by: Option<String>,
}

impl Run {
    pub fn summary(run: &run::Run) -> Self {
        let (facts, review, is_waiting) =
            (run.facts.clone(), run.review(), run.needs_confirmation());
        Self {
            id: run.id.clone(),
            workspace: run.workspace.clone(),
            organization: run.workspace.organization().clone(),
            workspace_name: run.workspace.name().to_owned(),
            workspace_id: facts.workspace_id,
            project_id: facts.project_id,
            project_name: facts.project_name,
            status: run.status.clone(),
            phase: run.phase.into(),
            source: run
                .timeline
                .steps()
                .last()
                .map_or(Source::Read, |step| step.source.into()),
            is_final: run.is_final(),
            needs_person: run.needs_person(),
            stale: run.is_stale(),
            stuck: run.is_stuck(),
            lost: run.is_lost(),
            plan_only: facts.kind.map(|kind| kind.plan_only),
            destroy: run.facts.is_destroy(),
            message: facts.message,
            url: facts.url,
            created_by: run.author().map(str::to_owned),
            created_at: facts.created_at,
            updated_at: run.updated_at,
            operation: run.operation(),
            decisions: run.decisions().convert(),
            action: None,
            approvals: review.and_then(|it| Approvals::of(it, is_waiting)),
            approval: None,
            freeze: review
                .filter(|_| is_waiting)
                .and_then(|it| it.terms.frozen.clone())
                .convert(),
            bypassed: review
                .filter(|it| it.is_bypassed)
                .map(|it| it.terms.in_words()),
            version: run.version,
            timeline: None,
        }
    }

    /// Without the marker that ties the run to its operation.
    pub fn written_message(&self) -> Option<&str> {
        self.message.as_deref().map(Marker::strip)
    }

    /// Where it stands with the policies, each with a label, for a person.
    pub fn policy_facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let approvals = self.approvals.as_ref();
        let facts = [
            ("Freeze", self.freeze.as_ref().map(ToString::to_string)),
            ("Approvals", approvals.map(ToString::to_string)),
            ("Needs", approvals.and_then(|it| it.waiting_for.clone())),
            ("Bypassed", self.bypassed.clone()),
        ];
        facts
            .into_iter()
            .filter_map(|(label, text)| Some((label, text?)))
    }

    pub fn with_timeline(run: &run::Run) -> Self {
        let steps = run.timeline.steps().iter().cloned().map(|step| Step {
            status: step.status,
            phase: step.phase.into(),
            at: step.at,
            learnt_at: step.learnt_at,
            source: step.source.into(),
            trigger: step.trigger,
            by: step.by,
        });
        Self {
            timeline: Some(steps.collect()),
            ..Self::summary(run)
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunsQuery {
    pub organization: Option<Organization>,
    /// `org/name` or a pattern with `*`; several are separated by commas.
    #[param(value_type = Option<String>)]
    pub workspace: Several<WorkspacePattern>,
    /// A project's name or id, or a pattern with `*`; several are separated by commas.
    #[param(value_type = Option<String>)]
    pub project: Several<NamePattern>,
    /// `key` or `key:value`; several are separated by commas, and any of them will do.
    #[param(value_type = Option<String>)]
    pub tag: Several<Tag>,
    /// Over `report`, as far as it has been read, and `workspace`. A run on which it fails is left out.
    #[serde(rename = "if")]
    pub condition: Option<Condition>,
    /// Only runs whose plan is known to change this resource.
    pub resource: Option<AddressPattern>,
    /// Only runs whose `created_by` is this, or matches this pattern with `*`.
    pub author: Option<NamePattern>,
    /// Only runs that are known to come from this commit.
    pub commit: Option<CommitSha>,
    /// Several are separated by commas.
    #[param(value_type = Option<String>)]
    pub phase: Several<Phase>,
    /// Only runs that have ended, or only those that are under way. A `lost` run is neither.
    #[serde(rename = "final")]
    pub is_final: Option<bool>,
    /// 100 by default; more than 1000 counts as 1000.
    #[param(minimum = 1, maximum = 4294967295_u32)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<PageStart>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RunPage {
    /// Newest first.
    pub runs: Vec<Run>,
    /// Null on the last page.
    pub next: Option<PageStart>,
    /// Only if `if` failed on a run, which is then left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// `final` by default. `decision` is reached when a person is needed or the run ends.
    pub until: Option<Goal>,
    /// 30s by default; more than 1h counts as 1h.
    pub timeout: Option<Span>,
    /// Also answer as soon as `version` exceeds this, for a caller that shows progress.
    #[param(maximum = 4294967295_u32)]
    pub after_version: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Waited {
    /// False if the time ran out, or if the run ended without reaching the phase asked for.
    pub reached: bool,
    pub run: Run,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CommitQuery {
    /// By default, every organization that runbell's TFE tokens see.
    pub organization: Option<Organization>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CommitRuns {
    /// Oldest first.
    pub runs: Vec<Run>,
}

mirror! {
    /// Where a run stands, in words that stay the same when TFE adds statuses.
    enum Phase = status::Phase {
        Queued,
        Planning,
        Checking,
        NeedsOverride,
        NeedsConfirmation,
        Applying,
        Applied,
        PlanFinished,
        Errored,
        Discarded,
        Canceled,
        Unknown,
    }
}

impl Phase {
    pub fn is_final(self) -> bool {
        status::Phase::from(self).is_final()
    }

    pub fn waits_for_a_person(self) -> bool {
        status::Phase::from(self).waits_for_a_person()
    }
}

mirror! {
    /// How runbell learnt of a step.
    enum Source = run::Source {
        Webhook,
        Read,
    }
}

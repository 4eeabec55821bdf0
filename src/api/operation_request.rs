//! The request that starts an operation, and what makes one valid.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AddressPattern, ConfigurationId, Money, SourceCommit, Span, WorkspaceRef, mirror::mirror,
};
use crate::domain::{
    names::is_word,
    operation::{self, Spec},
    plan,
    trace::TraceParent,
    vcs::CommitRef,
};

const MAX_RETRIES: u32 = 20;
const MAX_GUARDS: usize = 100;
const MAX_MESSAGE_LENGTH: usize = 10_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OperationRequest {
    #[schema(required, value_type = WorkspaceRef)]
    pub workspace: Option<WorkspaceRef>,
    pub kind: Kind,
    /// `auto` needs the `approve` scope.
    pub confirm: Confirm,
    pub guards: Guards,
    /// Names what is to be applied, such as a commit. The same again joins, or does nothing.
    pub revision: Option<String>,
    /// Run even if the revision is applied or under way.
    pub force: bool,
    /// Run even if the revision is applied, but join if it is under way.
    pub reapply: bool,
    pub message: Option<String>,
    /// The caller's own name for the request, by which it can find it again in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    pub targets: Vec<String>,
    pub replace: Vec<String>,
    /// Any JSON values. Needs the `configure` scope.
    #[schema(value_type = Object)]
    pub variables: BTreeMap<String, serde_json::Value>,
    pub save_plan: bool,
    /// For a speculative plan: compare the state with what exists, and not with the configuration.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refresh_only: bool,
    /// From the request's header.
    #[serde(skip)]
    pub trace_parent: Option<TraceParent>,
    /// Needs the `configure` scope.
    pub configuration_version: Option<ConfigurationId>,
    /// With `configuration_version`: shows the run in the commit's pull request and status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<SourceCommit>,
    /// A destroy succeeds, doing nothing, in a workspace that has no configuration.
    pub allow_missing_configuration: bool,
    pub require: Require,
    /// New runs to start after one has errored.
    #[schema(maximum = 20)]
    pub retries: u32,
    /// Before the first retry, and doubling; 1s by default.
    pub retry_delay: Option<Span>,
    /// 30s by default.
    pub retry_max_delay: Option<Span>,
    /// From now. After it no run starts, and one that is not applying is stopped.
    pub deadline: Option<Span>,
}

impl OperationRequest {
    /// The error names the field and the fix.
    pub fn spec(&self) -> Result<Spec, String> {
        let it = self.clone();
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let retry_delay = it.retry_delay.map_or(Duration::from_secs(1), |span| span.0);
        let commit = it.commit.map(|it| {
            CommitRef::new(it.repository, it.sha.as_str(), it.pull_request)
                .ok_or("commit.sha: give the whole hash")
        });
        let spec = Spec {
            kind: it.kind.into(),
            confirm: it.confirm.into(),
            guards: it.guards.into(),
            revision: given(it.revision),
            reapply: it.reapply,
            message: given(it.message),
            reference: given(it.reference),
            targets: it.targets,
            replace: it.replace,
            variables: it.variables,
            save_plan: it.save_plan,
            refresh_only: it.refresh_only,
            trace_parent: it.trace_parent,
            configuration: it.configuration_version,
            configuration_digest: None,
            bypassed_repository: None,
            commit: commit.transpose()?,
            allow_missing_configuration: it.allow_missing_configuration,
            require: it.require.into(),
            retries: it.retries,
            retry_delay,
            retry_max_delay: (it.retry_max_delay)
                .map_or(retry_delay.max(Duration::from_secs(30)), |span| span.0),
            deadline: it.deadline.map(|span| span.0),
        };
        match fault(&spec) {
            Some(fault) => Err(fault.to_owned()),
            None => Ok(spec),
        }
    }
}

fn fault(spec: &Spec) -> Option<&'static str> {
    use operation::Kind;
    let has_blank = |names: &[String]| names.iter().any(|name| name.trim().is_empty());
    let is_identifier = |name: &String| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
    };
    let require = &spec.require;
    [
        (spec.revision.is_some() && spec.kind != Kind::Apply, "revision: only an apply takes one"),
        (spec.revision.as_deref().is_some_and(|it| !is_word(it)), "revision: keep it to one line of at most 255 bytes"),
        (spec.reference.as_deref().is_some_and(|it| !is_word(it)), "reference: keep it to one line of at most 255 bytes"),
        (spec.message.as_ref().is_some_and(|it| it.len() > MAX_MESSAGE_LENGTH), "message: keep it within 10,000 bytes"),
        (spec.refresh_only && !(spec.is_plan_only() && spec.replace.is_empty()), "refresh_only: only a speculative plan that replaces nothing takes it; to update the state, use the kind `refresh`"),
        (has_blank(&spec.targets), "targets: an address is empty"),
        (has_blank(&spec.replace), "replace: an address is empty"),
        (!spec.replace.is_empty() && matches!(spec.kind, Kind::Destroy | Kind::Refresh), "replace: only an apply or a plan can replace resources"),
        (!spec.variables.keys().all(is_identifier), "variables: a name must start with a letter or _, and hold only letters, digits, _ and -"),
        (spec.commit.is_some() && spec.configuration.is_none(), "commit: it needs the configuration_version that was packed from it"),
        (spec.allow_missing_configuration && spec.kind != Kind::Destroy, "allow_missing_configuration: only a destroy takes it"),
        (has_blank(&require.variable_sets) || has_blank(&require.policy_sets) || has_blank(&require.variables), "require: a name is empty"),
        (spec.guards.protect.len().max(spec.guards.prevent_destroy.len()) > MAX_GUARDS, "guards: at most 100 patterns in a list"),
        (spec.retries > MAX_RETRIES, "retries: at most 20"),
        (spec.retry_max_delay < spec.retry_delay, "retry_max_delay: make it at least as long as retry_delay"),
        (spec.deadline == Some(Duration::ZERO), "deadline: make it more than 0, or leave it out"),
    ]
    .into_iter()
    .find_map(|(is_wrong, fault)| is_wrong.then_some(fault))
}

mirror! {
    #[derive(Default)]
    #[schema(as = OperationKind)]
    enum Kind = operation::Kind {
        #[default]
        Apply,
        Destroy,
        /// Speculative, unless the plan is saved.
        Plan,
        /// Updates the state alone.
        Refresh,
    }
}

mirror! {
    #[derive(Default)]
    enum Confirm = operation::Confirm {
        #[default]
        Manual,
        Auto,
    }
}

mirror! {
    /// What the workspace must have before the run is created. Sets go by name or id.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    struct Require = operation::Require {
        variable_sets: Vec<String>,
        policy_sets: Vec<String>,
        /// The workspace's own, or inherited.
        variables: Vec<String>,
        /// An uploaded configuration. By default, whenever anything else is required.
        configuration: Option<bool>,
        /// How long to hold the run; 10m by default.
        timeout: Option<Span>,
    }
}

mirror! {
    /// Beyond these, or without the figure that one of them needs, a person must confirm.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    struct Guards = plan::Guards {
        /// The most resources that the plan may destroy. A replacement counts.
        max_destroy: Option<u32>,
        /// The most that the monthly cost may rise.
        max_cost_increase: Option<Money>,
        /// Resources that the plan may not change in any way.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        #[schema(max_items = 100)]
        protect: Vec<AddressPattern>,
        /// Resources that it may not delete or replace.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        #[schema(max_items = 100)]
        prevent_destroy: Vec<AddressPattern>,
    }
}

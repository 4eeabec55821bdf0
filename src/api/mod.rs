//! Our public JSON. Other programs are written against it: add fields, never change one.

mod action;
mod audit;
mod backfill;
mod checks;
mod commit;
mod details;
mod event;
mod fleet;
mod mirror;
mod operation;
mod operation_request;
mod output;
mod plan;
mod plan_groups;
mod policy;
mod problem;
mod query;
mod report;
mod rollout;
mod rollout_request;
mod rule;
mod run;
mod scalars;
mod sink;
mod stats;
mod token;
mod webhook;

pub use self::{
    action::*, audit::*, backfill::*, checks::*, commit::*, details::*, event::*, fleet::*,
    mirror::Convert, operation::*, operation_request::*, output::*, plan::*, plan_groups::*,
    policy::*, problem::*, query::*, report::*, rollout::*, rollout_request::*, rule::*, run::*,
    sink::*, stats::*, token::*, webhook::*,
};
pub use crate::domain::{
    event::Cursor,
    glob::{NamePattern, TypePattern, WorkspacePattern},
    markdown,
    names::{
        CommitSha, ConfigurationId, FreezeId, OperationId, Organization, RolloutId, RuleName,
        RunId, SinkName, Workspace, WorkspaceId, WorkspaceRef, is_loopback, keeps_secrets,
    },
    operation::Outputs,
    output::Type,
    page::PageStart,
    plan::Money,
    resources::AddressPattern,
    run::Goal,
    selector::{Condition, Tag},
    status::Status,
    text,
    time::Span,
    trace::TraceParent,
    vcs::RepositoryUrl,
};

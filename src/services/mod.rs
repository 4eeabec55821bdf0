//! The work: load, call `domain`, save. Each folder is one service, and holds only what it uses.
//!
//! Whatever a service does for somebody takes the [`Permit`](crate::domain::access::Permit) for it.

pub mod access;
pub mod actions;
pub mod audit;
pub mod backfill;
pub mod commits;
pub mod delivery;
pub mod feed;
pub mod fleet;
pub mod housekeeping;
pub mod operations;
pub mod outputs;
pub mod overview;
pub mod policies;
pub mod reconciler;
pub mod reports;
pub mod rollouts;
pub mod rules;
pub mod run_tasks;
mod serving;
pub mod sign_ins;
pub mod tracking;

use std::sync::Arc;

use crate::runtime::Runtime;

/// What the ways in are given. No service may use it.
pub struct Services {
    pub runtime: Arc<Runtime>,
    pub access: Arc<access::Access>,
    pub audit: Arc<audit::Audit>,
    pub sign_ins: sign_ins::SignIns,
    pub policies: Arc<policies::Policies>,
    pub tracking: Arc<tracking::Tracking>,
    pub reports: Arc<reports::Reports>,
    pub overview: Arc<overview::Overview>,
    pub outputs: outputs::Outputs,
    pub backfills: backfill::Backfills,
    pub feed: Arc<feed::Feed>,
    pub actions: Arc<actions::Actions>,
    pub operations: Arc<operations::Operations>,
    pub rollouts: Arc<rollouts::Rollouts>,
    pub rules: rules::Rules,
    pub delivery: Arc<delivery::Delivery>,
}

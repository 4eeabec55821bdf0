//! Commits on forges, and what their runs add up to.

mod commit;
mod outcome;
mod site;
mod totals;

pub use self::{
    commit::{CommitId, CommitRecord, CommitRef, RepositoryUrl},
    outcome::{RunOutcome, State},
    site::{ForgeKind, Site},
    totals::{CommitStatus, Totals, Verdict},
};

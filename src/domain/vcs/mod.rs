//! Commits on forges, and what their runs add up to.

mod commit;
mod outcome;
mod site;
mod totals;

pub use self::{
    commit::{CommitId, CommitRecord, CommitRef, RepositoryUrl},
    outcome::{Cause, RunOutcome, State, best_by_workspace},
    site::{ForgeKind, Site},
    totals::{CommitStatus, Totals, Verdict, deciding_runs},
};

//! Tests that mostly wait for deadlines, leases and retries, which here takes no time.

mod acting;
mod approving;
mod auditing;
mod catching_up;
mod dialects;
mod freezing;
mod guarding;
mod holding;
mod importing;
mod noticing;
mod operating;
mod reconciling;
mod reporting;
mod revisions;
mod ruling;
mod selecting;
mod settling;
mod sharing;
mod stopping;
mod tasking;
mod waves;

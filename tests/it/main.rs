//! The real binary, with a real database, against the simulator.

// Tells Clippy that the support functions are test code too.
#![cfg(test)]

mod acting;
mod catching_up;
mod chat_sinks;
mod commands;
mod connecting;
mod consuming;
mod crashing;
mod dashboard;
mod delivering;
mod deploying;
mod driving;
mod explaining;
mod faults;
mod from_terraform;
mod fuzzing;
mod holding;
mod lifecycle;
mod operating;
mod outside_consumers;
mod reaching_tfe;
mod receiving;
mod reconciling;
mod released;
mod reloading;
mod replicas;
mod revisions;
mod rolling_out;
mod settling;
mod sharing;
mod sim;
mod slack;
mod stopping;
mod support;
mod unclear_answers;
mod upkeep;

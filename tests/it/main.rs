//! The real binary, with a real database, against the simulator.

// Tells Clippy that the support functions are test code too.
#![cfg(test)]

mod acting;
mod bad_records;
mod catching_up;
mod chat_sinks;
mod commands;
mod connecting;
mod consuming;
mod crashing;
mod dashboard;
mod deleted_workspaces;
mod delivering;
mod deploying;
mod dialects;
mod driving;
mod explaining;
mod faults;
mod from_terraform;
mod fuzzing;
mod holding;
mod lifecycle;
mod limits;
mod operating;
mod outside_consumers;
mod probing;
mod reaching_postgres;
mod reaching_tfe;
mod real_cli;
mod receiving;
mod reconciling;
mod released;
mod reloading;
mod replicas;
mod revisions;
mod rights;
mod rolling_out;
mod secrets;
mod settling;
mod sharing;
mod sim;
mod slack;
mod stopping;
mod support;
mod unclear_answers;
mod upkeep;
mod uploads;

//! The real binary, with a real database, against the simulator.

// Tells Clippy that the support functions are test code too.
#![cfg(test)]

mod acting;
mod bad_records;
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
mod first_day;
mod forges;
mod from_terraform;
mod fuzzing;
mod large_rollouts;
mod layers;
mod lifecycle;
mod limits;
mod logging;
mod manual;
mod outside_consumers;
mod paging;
mod probing;
mod provider;
mod reaching_postgres;
mod reaching_tfe;
mod real_cli;
mod receiving;
mod released;
mod reloading;
mod replicas;
mod reporting;
mod reviewing;
mod rights;
mod rolling_out;
mod rules;
mod run_tasks;
mod secrets;
mod settling;
mod sim;
mod slack;
mod support;
mod terminal;
mod tracing_runs;
mod unclear_answers;
mod upkeep;
mod uploads;

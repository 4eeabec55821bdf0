//! The real services, in one thread, on a virtual clock, against the simulated TFE and a SQLite in memory.
//!
//! `cluster` runs replicas, and `chaos` decides what goes wrong between them and the outside.
//! `schedule` plays one seed and `invariants` judges it. `scenarios` are tests written by hand, on a `rig`.
//!
//! It needs the crate's private parts, so it is built with the unit tests.

pub mod chaos;
mod cluster;
mod governance;
mod invariants;
mod log;
mod network;
mod rig;
mod rollouts;
mod rules;
mod scenarios;
mod schedule;
mod seeds;
mod settling;

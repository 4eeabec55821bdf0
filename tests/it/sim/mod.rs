//! The simulator's own fidelity to TFE.

mod api;
mod faults;
mod outside;
mod parts;
mod runs;
mod setup;
mod support;
mod tasks;
mod webhooks;

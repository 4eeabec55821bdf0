//! The simulator's own fidelity to TFE.

// Tells Clippy that the helpers here are test code too.
#![cfg(test)]

mod api;
mod faults;
mod runs;
mod support;
mod webhooks;

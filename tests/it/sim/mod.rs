//! The simulator's own fidelity to TFE.

// Tells Clippy that the support functions here are test code too.
#![cfg(test)]

mod api;
mod faults;
mod outside;
mod parts;
mod runs;
mod setup;
mod support;
mod webhooks;

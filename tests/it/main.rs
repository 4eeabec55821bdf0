//! The real binary, with a real database, against the simulator.

// Tells Clippy that the support functions are test code too.
#![cfg(test)]

mod catching_up;
mod commands;
mod consuming;
mod crashing;
mod lifecycle;
mod reaching_tfe;
mod receiving;
mod reconciling;
mod sim;
mod support;

//! The real binary, with a real database, against the simulator.

// Tells Clippy that the support functions are test code too.
#![cfg(test)]

mod acting;
mod catching_up;
mod commands;
mod consuming;
mod crashing;
mod driving;
mod explaining;
mod lifecycle;
mod operating;
mod reaching_tfe;
mod receiving;
mod reconciling;
mod revisions;
mod settling;
mod sim;
mod support;

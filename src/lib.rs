//! runbell follows HCP Terraform and Terraform Enterprise runs by webhook instead of polling.
//!
//! Its interfaces are the `runbell` command and the HTTP API. This library exists for the binary
//! and the tests, and the hidden `sim` module may change in any release.
//! `docs/architecture.md` has the map.

// The simulation shares helpers with the integration tests, which name the crate.
#[cfg(test)]
extern crate self as runbell;

mod api;
mod app;
mod cli;
mod client;
mod config;
mod domain;
mod http;
mod provider;
mod runtime;
mod services;
#[doc(hidden)]
pub mod sim;
mod sinks;
mod slack;
mod store;
mod tfe;
mod vcs;

pub use cli::main;

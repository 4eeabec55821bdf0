//! The Terraform provider: a client of the HTTP API that speaks Terraform's plugin protocol 6.
//!
//! `plugin` and `rpc` talk to Terraform, and `lifecycle` holds what `run` and `rollout` share.

mod arguments;
mod diagnostic;
mod lifecycle;
mod log;
mod mirror;
mod moved;
mod object;
mod plugin;
mod rollout;
mod rpc;
mod run;
mod schema;
mod session;
mod tls;
mod value;
mod wire;
mod workspace;

pub use self::{
    mirror::{ADDRESS, Platform, default_mirror, install, platform_of},
    plugin::{is_plugin, serve},
};

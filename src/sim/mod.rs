//! A simulated Terraform Enterprise (TFE), for the tests, the demo and `runbell sim`.
//!
//! It uses nothing else in this crate, so that it cannot share the service's misreadings of TFE.
//!
//! A [`RunSpec`] is compiled into a script of statuses when its run is created. The [`World`]
//! moves each run along its script and does no I/O; it sits behind one lock, and three things
//! drive it: the clock, the HTTP API and the [`Sim`] handle. `docs/simulator.md` is the manual.

mod api;
mod command;
mod courier;
mod fleet;
mod handle;
mod model;
mod names;
mod options;
mod shared;
mod spec;

pub use api::{Fault, InterceptId, Request, Requests};
pub use command::{Args, run};
pub use fleet::Fleet;
pub use handle::Sim;
pub use model::{
    Action, Delivery, Error, Level, Outcome, Run, RunAttributes, RunEvent, RunId, RunVariable,
    Scope, Stage, Status, Subscription, TaskResult, TaskStatus, Transition, Variable, Version,
    VersionId, WorkspaceId, World,
};
pub use options::{
    Dialect, Faults, ListOrder, Options, RateLimits, Token, TokenKind, Triggers, Webhook,
};
pub use spec::{
    Changes, Check, Commit, Cost, Durations, Effect, Failure, Invented, InventedKind, Output,
    Person, PolicyKind, RunSpec, WorkspaceSpec,
};

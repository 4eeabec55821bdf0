//! TFE's state and rules, with no I/O.

mod action;
mod engine;
mod id;
mod notify;
mod past;
mod progress;
mod run;
mod script;
mod sets;
mod status;
mod subscription;
mod tasks;
mod version;
mod workspace;
mod world;

pub use action::Action;
pub use id::{RunId, VersionId, WorkspaceId};
pub(super) use id::{SubscriptionId, named_id};
pub use notify::{Delivery, Outcome};
pub use progress::Stage;
pub(super) use progress::{Progress, Verdict};
pub(super) use run::Origin;
pub use run::{Run, RunAttributes, RunEvent, RunVariable, Transition};
pub use sets::{Scope, Variable};
pub(super) use sets::{Set, SetKind};
pub use status::Status;
pub(super) use subscription::Subscribable;
pub use subscription::Subscription;
pub(super) use tasks::{Attachment, Task};
pub use tasks::{Level, TaskResult, TaskStatus};
pub use version::Version;
pub(super) use workspace::{DEFAULT_PROJECT, Lock, Workspace, project_id};
pub(super) use world::Organization;
pub use world::World;

/// Small, and the same on every platform for a given seed.
pub(super) type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Why TFE refuses something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not found")]
    NotFound,
    #[error("transition not allowed")]
    TransitionNotAllowed,
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
}

//! TFE's wire formats: webhook signatures and payloads, and the API client with its rate budget.

mod account;
mod actions;
mod archive;
mod budget;
mod changes;
mod checks;
mod client;
mod clock;
mod create;
mod discovery;
mod document;
mod error;
#[cfg(test)]
mod generated_tests;
mod lenient;
mod list_order;
mod log_text;
mod logs;
mod notifications;
mod paging;
mod parts;
mod plan_json;
mod policies;
mod probe;
mod queue;
#[cfg(test)]
mod real_plan_tests;
mod requirements;
pub mod run_task;
mod runs;
pub mod signature;
mod state;
mod tasks;
#[cfg(test)]
mod tests;
mod tokens;
mod transport;
mod variables;
pub mod webhook;
mod workspaces;

pub use self::{
    account::{Server, TokenKind},
    actions::NotActed,
    budget::{Ledger, Priority},
    client::{Client, Options, Session},
    create::NotCreated,
    error::{Error, optional},
    list_order::ListOrder,
    notifications::{Hook, Owner},
    paging::MAX_PAGES,
    parts::FullRun,
    runs::{RunQuery, StatusGroup},
    tasks::Task,
    transport::{Http, Transport},
    workspaces::{Found, Project},
};

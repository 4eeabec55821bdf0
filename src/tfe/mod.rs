//! TFE's wire formats: webhook signatures and payloads, and the API client with its rate budget.

mod budget;
mod client;
mod document;
mod error;
mod lenient;
mod runs;
pub mod signature;
#[cfg(test)]
mod tests;
pub mod webhook;

pub use self::{
    budget::Priority,
    client::{Client, Options, Session},
    error::Error,
    runs::{RunQuery, StatusGroup},
};

//! Our public JSON. Other programs are written against it: add fields, never change one.

mod event;
mod problem;
mod query;
mod run;
mod webhook;

pub use self::{event::*, problem::*, query::*, run::*, webhook::*};
pub use crate::domain::{
    event::Cursor,
    glob::{TypePattern, WorkspacePattern},
    names::{Organization, RunId, Workspace, WorkspaceId},
    page::PageStart,
    run::{Goal, Source},
    status::{Phase, Status},
};

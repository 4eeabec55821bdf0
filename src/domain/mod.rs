//! The rules, with no I/O: callers pass the time in and store what comes out.

pub mod access;
pub mod event;
pub mod glob;
pub mod names;
pub mod notice;
pub mod page;
pub mod run;
pub mod status;
pub mod time;
pub mod trigger;

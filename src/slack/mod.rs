//! Slack.

pub mod blocks;

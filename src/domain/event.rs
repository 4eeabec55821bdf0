//! What the event log announces, and positions in it.

use std::{fmt, str::FromStr};

use strum::VariantArray;

use super::{
    audit,
    names::{InvalidName, travels_as_text},
    notice::NoticeKind,
    operation::State,
    report::Milestone,
    status::Phase,
};

/// Only a pattern that starts with this matches the audit log's events.
pub const AUDIT_PREFIX: &str = "runbell.audit";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventType {
    RunEntered(Phase),
    RunUpdated,
    RunStuck,
    RunAction,
    ApprovalGiven,
    ApprovalWithdrawn,
    BreakGlass,
    Bypassed,
    Audit(audit::Action),
    Report(Milestone),
    Operation(State),
    Rollout(State),
    Workspace(NoticeKind),
    CommitUpdated,
    RuleFired,
    RuleRefused,
    RuleReminded,
}

impl EventType {
    pub fn all() -> impl Iterator<Item = Self> {
        let runs = Phase::VARIANTS.iter().copied().map(Self::RunEntered);
        runs.chain([Self::RunUpdated, Self::RunStuck, Self::RunAction])
            .chain([
                Self::ApprovalGiven,
                Self::ApprovalWithdrawn,
                Self::BreakGlass,
                Self::Bypassed,
                Self::CommitUpdated,
                Self::RuleFired,
                Self::RuleRefused,
                Self::RuleReminded,
            ])
            .chain(audit::Action::VARIANTS.iter().copied().map(Self::Audit))
            .chain(Milestone::VARIANTS.iter().copied().map(Self::Report))
            .chain(State::VARIANTS.iter().copied().map(Self::Operation))
            .chain(State::VARIANTS.iter().copied().map(Self::Rollout))
            .chain(NoticeKind::VARIANTS.iter().copied().map(Self::Workspace))
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RunEntered(phase) => write!(f, "runbell.run.{phase}"),
            Self::RunUpdated => f.write_str("runbell.run.updated"),
            Self::RunStuck => f.write_str("runbell.run.stuck"),
            Self::RunAction => f.write_str("runbell.run.action"),
            Self::ApprovalGiven => f.write_str("runbell.approval.given"),
            Self::ApprovalWithdrawn => f.write_str("runbell.approval.withdrawn"),
            Self::BreakGlass => f.write_str("runbell.policy.break_glass"),
            Self::Bypassed => f.write_str("runbell.policy.bypassed"),
            Self::CommitUpdated => f.write_str("runbell.commit.updated"),
            Self::RuleFired => f.write_str("runbell.rule.fired"),
            Self::RuleRefused => f.write_str("runbell.rule.refused"),
            Self::RuleReminded => f.write_str("runbell.rule.reminded"),
            Self::Audit(action) => write!(f, "{AUDIT_PREFIX}.{action}"),
            Self::Report(milestone) => write!(f, "runbell.report.{milestone}"),
            Self::Operation(state) => write!(f, "runbell.operation.{state}"),
            Self::Rollout(state) => write!(f, "runbell.rollout.{state}"),
            Self::Workspace(kind) => write!(f, "runbell.workspace.{kind}"),
        }
    }
}

/// A position in the event log, zero-padded so that it also sorts as text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}", self.0)
    }
}

impl FromStr for Cursor {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        match text.parse() {
            Ok(position @ 0..) => Ok(Self(position)),
            _ => Err(InvalidName::new(text, "a cursor of the event log")),
        }
    }
}

travels_as_text!(Cursor);

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_type() {
        for kind in super::EventType::all() {
            let (manual, name) = match kind {
                super::EventType::Audit(action) => {
                    (include_str!("../../docs/audit.md"), action.to_string())
                }
                _ => (include_str!("../../docs/events.md"), kind.to_string()),
            };
            assert!(manual.contains(&format!("`{name}`")), "{kind}");
        }
    }
}

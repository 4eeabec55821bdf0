//! What a workspace is called now. TFE announces no rename, so we learn of one from the next
//! webhook or read that names the workspace.

use jiff::Timestamp;

use super::names::Workspace;

#[derive(Debug, Clone, PartialEq)]
pub struct CurrentName {
    pub workspace: Workspace,
    /// The key of the name before.
    pub former: Option<String>,
    /// The time of the evidence for it.
    pub since: Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub enum Evidence {
    /// TFE has just said so.
    Read,
    /// It can be late, or a replay. It gives the time that it speaks of, if it can.
    Webhook(Option<Timestamp>),
    /// Our own record, which filled in for an answer that gave no name.
    Recalled,
}

impl Evidence {
    fn time(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Webhook(Some(time)) => time,
            _ => now,
        }
    }
}

impl CurrentName {
    pub fn first(workspace: Workspace, evidence: Evidence, now: Timestamp) -> Self {
        Self {
            workspace,
            former: None,
            since: evidence.time(now),
        }
    }

    /// Takes a different name, unless its evidence is older than that of the present one.
    pub fn learn(&mut self, workspace: &Workspace, evidence: Evidence, now: Timestamp) {
        let is_believed = match evidence {
            Evidence::Read => true,
            Evidence::Recalled => false,
            Evidence::Webhook(Some(time)) if time.as_second() != self.since.as_second() => {
                time > self.since
            }
            Evidence::Webhook(_) => self.former != Some(workspace.key()),
        };
        if is_believed && workspace.key() != self.workspace.key() {
            *self = Self {
                former: Some(self.workspace.key()),
                ..Self::first(workspace.clone(), evidence, now)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Evidence::*, *};
    use crate::domain::run::testing::time;

    #[test]
    fn a_late_or_replayed_webhook_does_not_undo_a_rename() {
        let at = |second| Webhook(Some(time(second)));
        let mut name = CurrentName::first("acme/a".parse().unwrap(), at(10), time(10));
        for (claimed, evidence, result) in [
            ("acme/older", at(9), "acme/a"),
            ("acme/b", at(10), "acme/b"),
            ("acme/a", at(10), "acme/b"),
            ("acme/a", Webhook(None), "acme/b"),
            ("acme/a", at(11), "acme/a"),
            ("acme/b", Read, "acme/b"),
            ("acme/a", at(19), "acme/b"),
            ("acme/a", Recalled, "acme/b"),
        ] {
            name.learn(&claimed.parse().unwrap(), evidence, time(20));
            assert_eq!(
                name.workspace.to_string(),
                result,
                "{claimed} by {evidence:?}"
            );
        }
    }
}

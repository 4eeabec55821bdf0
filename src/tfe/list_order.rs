//! Whether the rest of a run list can be skipped. TFE's lists seem to be newest first, but no
//! source says so, and so each has to show it.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::domain::{
    names::{RunId, WorkspaceId},
    run::Snapshot,
};

/// Fewer runs can be in order by chance.
const MIN_DESCENTS: usize = 4;
/// A list that goes by workspace can be in order by chance, but not across this many of them.
const MIN_CROSSINGS: usize = 10;

#[derive(Default)]
pub struct ListOrder {
    last: Option<(Timestamp, WorkspaceId)>,
    seen: HashSet<RunId>,
    descents: usize,
    crossings: usize,
    is_broken: bool,
}

impl ListOrder {
    /// Takes each page in turn.
    pub fn note(&mut self, page: &[Snapshot]) {
        // Runs that began meanwhile push some of the page before onto this one.
        for facts in page
            .iter()
            .filter(|run| self.seen.insert(run.run_id.clone()))
            .map(|run| &run.facts)
        {
            if let Some((time, workspace)) = self
                .last
                .replace((facts.created_at, facts.workspace_id.clone()))
            {
                self.is_broken |= facts.created_at > time;
                self.descents += usize::from(facts.created_at < time);
                self.crossings += usize::from(facts.workspace_id != workspace);
            }
        }
    }

    /// `None` if there is too little to tell.
    pub fn is_newest_first(&self) -> Option<bool> {
        (self.is_broken || self.descents >= MIN_DESCENTS).then_some(!self.is_broken)
    }

    /// For a workspace's list: whether every run that is still to come is older than `time`.
    pub fn has_passed(&self, time: Timestamp) -> bool {
        self.is_newest_first() == Some(true)
            && self.last.as_ref().is_some_and(|(last, _)| *last < time)
    }

    /// The same for an organization's.
    pub fn has_passed_everywhere(&self, time: Timestamp) -> bool {
        self.has_passed(time) && self.crossings >= MIN_CROSSINGS
    }
}

//! Writing the audit log, in the transaction that has the effect.

use jiff::Timestamp;

use super::{Result, UnitOfWork};
use crate::{
    api::AuditEntry,
    domain::{audit::Entry, event::EventType},
    store::NewEvent,
};

/// The subject that is woken when the audit log grows.
pub const AUDIT_LOG: &str = "audit log";

impl UnitOfWork<'_> {
    pub fn audit(&mut self, entry: Entry) {
        self.audit.push((self.runtime.random.uuid(), entry));
    }

    pub(super) async fn save_audit(&mut self) -> Result<()> {
        if self.audit.is_empty() {
            return Ok(());
        }
        let entries = std::mem::take(&mut self.audit);
        // As it is stored, so that an entry has the same time wherever it is read.
        let now = Timestamp::from_millisecond(self.now.as_millisecond()).unwrap_or(self.now);
        let cursors = self.tx.append_audit(&entries, now).await?;
        self.wake(AUDIT_LOG);
        // Otherwise they stay out, so that the event log's readers see no gaps.
        if self.runtime.interests().audit_events {
            for ((id, entry), cursor) in entries.into_iter().zip(cursors) {
                self.events.push(NewEvent {
                    id,
                    kind: EventType::Audit(entry.action),
                    subject: AuditEntry::EVENT_SUBJECT.to_owned(),
                    workspace: entry.workspace.clone(),
                    workspace_id: entry.workspace_id.clone(),
                    data: serde_json::value::to_raw_value(&AuditEntry::new(cursor, now, entry))?,
                });
            }
        }
        Ok(())
    }
}

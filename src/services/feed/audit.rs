//! The audit log as events. It has cursors of its own, so that the event log has no gaps for those who may not see it.

use serde_json::value::to_raw_value;

use crate::{
    api::{self, AuditEntry},
    domain::{
        access::{Principal, authorize, rights::ReadAudit},
        event::{Cursor, EventType},
    },
    runtime::{Error, Result},
    store::{AuditFilter, AuditRecord, PageSize, Reader, StoredEvent},
};

pub(super) fn is_asked_for(query: &api::EventsQuery) -> bool {
    query.types.0.iter().any(|it| it.names_audit())
}

/// `None` if the query is about the event log.
pub(super) fn filter(
    principal: &Principal,
    query: &api::EventsQuery,
) -> Result<Option<AuditFilter>> {
    if !is_asked_for(query) {
        return Ok(None);
    }
    let permit = authorize(principal, ReadAudit)?;
    if !query.types.0.iter().all(|it| it.names_audit()) {
        let why = "type: the audit log's events have cursors of their own, so ask for them alone";
        return Err(Error::Invalid(why.to_owned()));
    }
    Ok(Some(AuditFilter {
        workspaces: permit.asking(query.selector()),
        types: query.types.0.clone(),
        ..AuditFilter::default()
    }))
}

/// With the last cursor that was checked.
pub(super) async fn events(
    reader: &mut Reader,
    filter: &AuditFilter,
    after: Cursor,
    through: Cursor,
    size: PageSize,
) -> Result<(Vec<StoredEvent>, Cursor)> {
    let (records, next) = reader.audit_between(filter, after, through, size).await?;
    let event = |it: AuditRecord| {
        Ok(StoredEvent {
            cursor: it.sequence,
            id: it.id,
            kind: EventType::Audit(it.entry.action).to_string(),
            subject: AuditEntry::EVENT_SUBJECT.to_owned(),
            time: it.at,
            data: to_raw_value(&AuditEntry::new(it.sequence, it.at, it.entry))?,
        })
    };
    Ok((
        records.into_iter().map(event).collect::<Result<_>>()?,
        next.unwrap_or(through),
    ))
}

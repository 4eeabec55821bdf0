//! Reading the audit log, and recording the refusals that have no transaction of their own.

mod refusals;

use std::sync::{Arc, Mutex};

use self::refusals::Allowances;
use super::{access::Access, serving::page_size};
use crate::{
    api::{self, AuditEntry, Convert},
    domain::{
        access::{Permit, rights::ReadAudit},
        event::EventType,
    },
    runtime::{Error, Result, Runtime},
    store::{AuditFilter, AuditRecord},
};

pub struct Audit {
    runtime: Arc<Runtime>,
    access: Arc<Access>,
    allowances: Mutex<Allowances>,
}

impl Audit {
    /// Refusals beyond their allowance are counted only while [`Self::keep_summing_up`] runs.
    pub fn new(runtime: Arc<Runtime>, access: Arc<Access>) -> Self {
        let allowances = Mutex::default();
        Self {
            runtime,
            access,
            allowances,
        }
    }

    pub async fn list(
        &self,
        principal: &Permit<ReadAudit>,
        query: api::AuditQuery,
    ) -> Result<api::AuditPage> {
        if query
            .since
            .zip(query.until)
            .is_some_and(|(since, until)| since >= until)
        {
            return Err(Error::Invalid(
                "until: make it later than `since`".to_owned(),
            ));
        }
        self.access.prepare_for(&query.selector()).await?;
        let people = self.access.people();
        let listed = query
            .person
            .as_ref()
            .and_then(|it| people.find(it.as_str()));
        let other_names = listed
            .into_iter()
            .flat_map(|it| it.names())
            .flat_map(|it| it.parse());
        let types = query
            .action
            .0
            .iter()
            .flat_map(|it| EventType::Audit((*it).into()).to_string().parse());
        let filter = AuditFilter {
            workspaces: principal.asking(query.selector()),
            types: types.collect(),
            outcomes: query.result.0.convert(),
            people: query.person.into_iter().chain(other_names).collect(),
            subject: query.subject,
            since: query.since,
            until: query.until,
        };
        let (size, mut reader) = (
            page_size(query.limit, 1000)?.into(),
            self.runtime.store.scan().await?,
        );
        let (records, next) = reader.audit_before(&filter, query.cursor, size).await?;
        let entry = |it: AuditRecord| AuditEntry::new(it.sequence, it.at, it.entry);
        Ok(api::AuditPage {
            entries: records.into_iter().map(entry).collect(),
            next,
        })
    }
}

//! Who is behind a run.

use super::Reports;
use crate::{
    api::{Details, Findings, Part, Run},
    domain::{
        access::{Permit, Via, rights::Read},
        approvers::Author,
        names::RunId,
        operation::Operation,
    },
    runtime::Result,
};

impl Reports {
    /// Whoever started the run, then whoever wrote its commit; none if either cannot be learnt.
    pub async fn authors(&self, principal: &Permit<Read>, id: &RunId) -> Result<Vec<Author>> {
        let Details { run, findings, .. } = self.details(principal, id).await?;
        let Findings {
            commit, unreadable, ..
        } = findings;
        if unreadable
            .iter()
            .any(|it| matches!(it.part, Part::Run | Part::Commit))
        {
            return Ok(Vec::new());
        }
        let starter = match self.owner(&run).await? {
            Some(operation) if operation.created_via == Via::Slack => {
                Some(Author::InSlack(operation.created_by))
            }
            Some(operation) => Some(Author::Named(operation.created_by)),
            None => run.created_by.map(Author::Named),
        };
        Ok(starter
            .into_iter()
            .chain(commit.and_then(|it| it.author).map(Author::Named))
            .collect())
    }

    /// Whether the run's operation confirms it, so that it needs no person.
    pub async fn confirms_itself(&self, run: &Run) -> bool {
        matches!(self.owner(run).await, Ok(Some(operation)) if operation.spec.confirms_itself())
    }

    /// A run can bear an operation's marker without being its run.
    async fn owner(&self, run: &Run) -> Result<Option<Operation>> {
        let Some(id) = &run.operation else {
            return Ok(None);
        };
        let operation = self.runtime.store.read().operation(id).await?;
        Ok(operation.filter(|it| it.has_created(&run.id)))
    }
}

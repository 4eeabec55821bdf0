//! Operations: `start` admits one, `job` carries it on, and `tasks` makes its calls to TFE.

mod job;
pub(super) mod queue;
mod start;
mod tasks;
mod upload;

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Semaphore, time::Instant};

pub(super) use self::start::{Basis, admit, adopt};
use super::{
    access::Access,
    serving::{Look, long_poll, not_found, page_size},
    tracking::Tracking,
};
use crate::{
    api::{self, Convert, Until},
    domain::{
        access::{
            Permit, Principal,
            rights::{Operate, Read},
        },
        audit::{self, Entry},
        event::EventType,
        names::OperationId,
        operation::{Cancellation, Operation, Reason},
        run::Run,
        status::Phase,
    },
    runtime::{Error, Result, Runtime, UnitOfWork},
    store::{Job, OperationFilter, Reader, Table},
};

/// Operations or rollouts that callers hold in memory at once. Each can be large, and thousands can wait for one.
pub const MAX_LARGE_READS: usize = 4;

pub struct Operations {
    pub runtime: Arc<Runtime>,
    pub access: Arc<Access>,
    pub tracking: Arc<Tracking>,
    pub settle_time: Duration,
    pub allow_uploads_to_vcs: bool,
    pub large_reads: Semaphore,
}

impl Operations {
    /// Outputs are the workspace's own data, so they go by the name that TFE gives it now.
    pub async fn get(&self, principal: &Permit<Read>, id: &OperationId) -> Result<api::Operation> {
        let place = {
            let _turn = self.large_reads.acquire().await;
            let operation = self.visible_operation(principal, id).await?;
            if !principal.is_limited() || operation.outputs.is_none() {
                return describe(&mut self.runtime.store.read(), principal, &operation).await;
            }
            operation.place
        };
        self.access.refresh_names(principal, [&place]).await?;
        self.described_operation(principal, id).await
    }

    /// Without its outputs, and so with no call to TFE.
    pub async fn summary(
        &self,
        principal: &Permit<Read>,
        id: &OperationId,
    ) -> Result<api::Operation> {
        Ok(api::Operation {
            outputs: None,
            ..self.described_operation(principal, id).await?
        })
    }

    async fn described_operation(
        &self,
        principal: &Principal,
        id: &OperationId,
    ) -> Result<api::Operation> {
        let _turn = self.large_reads.acquire().await;
        let operation = self.visible_operation(principal, id).await?;
        describe(&mut self.runtime.store.read(), principal, &operation).await
    }

    async fn visible_operation(
        &self,
        principal: &Principal,
        id: &OperationId,
    ) -> Result<Operation> {
        match self.runtime.store.read().operation(id).await? {
            Some(operation)
                if self
                    .access
                    .sees(principal, [operation.place.clone().into()])
                    .await? =>
            {
                Ok(operation)
            }
            _ => Err(not_found(&self.runtime, principal, Table::Operations, id.as_str()).await),
        }
    }

    pub async fn list(
        &self,
        principal: &Permit<Read>,
        query: api::OperationsQuery,
    ) -> Result<api::OperationPage> {
        self.access.prepare_for(&query.selector()).await?;
        let filter = OperationFilter {
            workspaces: principal.asking(query.selector()),
            states: query.state.0.convert(),
        };
        let (limit, mut reader) = (
            page_size(query.limit, 1000)?,
            self.runtime.store.scan().await?,
        );
        let page = reader
            .list_operations(&filter, query.cursor.as_ref(), limit)
            .await?;
        let runs = last_runs(&mut reader, &page.items).await?;
        Ok(api::OperationPage {
            operations: page
                .items
                .iter()
                .map(|it| api::Operation::new(it, &runs))
                .collect(),
            next: page.next,
        })
    }

    pub async fn wait(
        &self,
        principal: &Permit<Read>,
        id: &OperationId,
        query: &api::OperationWaitQuery,
        deadline: Instant,
    ) -> Result<api::WaitedOperation> {
        long_poll(&self.runtime, id, || {
            self.look(principal, id, query, deadline)
        })
        .await
    }

    async fn look(
        &self,
        principal: &Permit<Read>,
        id: &OperationId,
        query: &api::OperationWaitQuery,
        deadline: Instant,
    ) -> Look<api::WaitedOperation> {
        let (state, version, runs, may_be_blocked) = {
            let _turn = self.large_reads.acquire().await;
            let operation = self.visible_operation(principal, id).await?;
            let runs = last_runs(&mut self.runtime.store.read(), [&operation]).await?;
            let may_be_blocked = query.until == Until::Decision && is_queued(&operation, &runs);
            (operation.state, operation.version, runs, may_be_blocked)
        };
        let has_moved = query.after_version.is_some_and(|seen| version > seen);
        let is_over = Instant::now() >= deadline || self.runtime.stopping.is_cancelled();
        if query.until.is_reached_in(state.into()) || has_moved || is_over || may_be_blocked {
            let operation = Box::pin(self.get(principal, id)).await?;
            let reached = operation.has_reached(query.until);
            // It may have moved on since the first read.
            if reached || has_moved || is_over {
                return Ok(Break(Box::new(api::WaitedOperation { reached, operation })));
            }
        }
        let watch = self.tracking.watch(&runs, deadline);
        drop(runs);
        Ok(Continue(queue::next_look(watch.await, may_be_blocked)))
    }

    /// Returns at once; the operation ends when its run has. Asking again changes nothing.
    pub async fn cancel(
        &self,
        principal: &Permit<Operate>,
        id: &OperationId,
        remark: api::Remark,
    ) -> Result<api::Operation> {
        let comment = remark.into_comment().map_err(Error::Invalid)?;
        let (mut work, mut operation) = self.edit(principal, id).await?;
        if operation.state.is_final() && operation.reason != Some(Reason::Canceled) {
            return Err(Error::Conflict(format!(
                "{id} has already ended: it is `{}`",
                operation.state
            )));
        }
        let entry = Entry::new(audit::Action::Cancel)
            .by(principal.actor())
            .on(id);
        work.audit(entry.within(&operation.place).commented(comment.clone()));
        let cancellation = Cancellation::new(principal, comment);
        cancel(&mut work, &mut operation, cancellation).await?;
        let answer = describe(&mut work.tx, principal, &operation).await?;
        work.commit().await?;
        Ok(answer)
    }

    /// Has the next request for the operation's revision start a run, unless it can still join this one.
    pub async fn release(
        &self,
        principal: &Permit<Operate>,
        id: &OperationId,
    ) -> Result<api::Operation> {
        let (mut work, mut operation) = self.edit(principal, id).await?;
        if !std::mem::replace(&mut operation.is_released, true) {
            let entry = Entry::new(audit::Action::Release).by(principal.actor());
            work.audit(entry.on(id).within(&operation.place));
            work.tx.update_operation(&operation).await?;
        }
        let answer = describe(&mut work.tx, principal, &operation).await?;
        work.commit().await?;
        Ok(answer)
    }

    async fn edit(
        &self,
        principal: &Permit<Operate>,
        id: &OperationId,
    ) -> Result<(UnitOfWork<'_>, Operation)> {
        let stored = self.runtime.store.read().operation(id).await?;
        let place = stored.map(|it| it.place);
        self.access.refresh_names(principal, &place).await?;
        self.visible_operation(principal, id).await?;
        let mut work = self.runtime.begin().await?;
        let operation = work.tx.operation(id).await?;
        let operation = operation.ok_or_else(|| Error::NotFound(format!("{id} is gone")))?;
        Ok((work, operation))
    }
}

pub(super) async fn last_runs(
    reader: &mut Reader,
    operations: impl IntoIterator<Item = &Operation>,
) -> Result<Vec<Run>> {
    let ids: Vec<_> = operations
        .into_iter()
        .flat_map(|it| it.runs().next_back())
        .collect();
    Ok(reader.runs(&ids).await?)
}

async fn describe(
    reader: &mut Reader,
    principal: &Principal,
    operation: &Operation,
) -> Result<api::Operation> {
    let runs = last_runs(reader, [operation]).await?;
    let mut described = api::Operation::new(operation, &runs);
    // A limited caller may not see the rest of such a rollout.
    if !principal.is_limited() {
        described.rollouts.clone_from(&operation.rollouts);
    }
    let place = match principal.goes_by_labels() {
        true => reader.described(operation.place.clone().into()).await?,
        false => operation.place.clone().into(),
    };
    if principal.check_in(&place, Read).is_err() {
        // It may be somebody else's operation that the caller has joined.
        (described.outputs, described.run) = (None, None);
    }
    let workspace = &operation.place.id;
    if is_queued(operation, &runs) {
        described.blocked_by = queue::blockers(reader, &[workspace])
            .await?
            .remove(workspace);
    }
    let ahead = match operation.is_in_line() {
        true => queue::who_is_ahead(reader, workspace, Some(&operation.id)).await?,
        false => None,
    };
    let behind = described.blocked_by.as_ref().map(queue::behind);
    described.detail = ahead.or(behind).or(described.detail);
    Ok(described)
}

/// Behind other operations, or in TFE.
fn is_queued(operation: &Operation, runs: &[Run]) -> bool {
    let is_queued = |run: &Run| run.phase == Phase::Queued && run.is_in_queue();
    !operation.state.is_final() && (operation.is_in_line() || runs.iter().any(is_queued))
}

pub(super) async fn cancel(
    work: &mut UnitOfWork<'_>,
    operation: &mut Operation,
    cancellation: Cancellation,
) -> Result<()> {
    operation.cancel(cancellation);
    work.tx.update_operation(operation).await?;
    work.schedule(Job::Operation(operation.id.clone()));
    // Its job may be in the middle of a read.
    work.wake(&operation.id);
    Ok(())
}

fn announce(work: &mut UnitOfWork<'_>, operation: &Operation, runs: &[Run]) -> Result<()> {
    let (kind, place) = (EventType::Operation(operation.state), &operation.place);
    let data = api::Operation::new(operation, runs);
    work.emit(
        kind,
        operation.id.as_str(),
        Some(&place.workspace),
        Some(&place.id),
        &data,
    )
}

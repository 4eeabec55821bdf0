//! Imports an organization's history, a page at a time. What it imports has no events.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{access::Access, reports::Reports, serving::with_tfe_timeout};
use crate::{
    api,
    domain::{
        access::{Permit, rights::Administer},
        audit::{self, Entry},
        backfill::{Backfill, BackfillState},
        names::{Organization, RunId},
        run::{Observation, Snapshot},
        time::TimeExt,
    },
    runtime::{Error, Result, Runtime, jobs::Done},
    store::{Job, Lease},
    tfe::{self, ListOrder, Priority, RunQuery, Session},
};

const DEFAULT_SINCE: Duration = Duration::from_hours(30 * 24);
const REPORTS_AT_ONCE: usize = 4;
const NO_LIST: &str =
    "listing an organization's runs needs TFE v202409-1 or later, and a token that may see it";

pub struct Backfills {
    pub runtime: Arc<Runtime>,
    pub access: Arc<Access>,
    pub reports: Arc<Reports>,
}

impl Backfills {
    /// One that has not finished goes on from where it is.
    pub async fn start(
        &self,
        principal: &Permit<Administer>,
        request: api::BackfillRequest,
    ) -> Result<api::Backfill> {
        let organization = request
            .organization
            .ok_or_else(|| Error::Invalid("organization: give its name".to_owned()))?;
        let retention = self.runtime.rules.retention;
        let window = request
            .since
            .map_or(DEFAULT_SINCE.min(retention), |it| it.0);
        if window.is_zero() || window > retention {
            let retention = api::text::seconds(retention.as_secs().try_into().ok());
            return Err(Error::Invalid(format!(
                "since: make it more than 0 and at most the `retention` setting, which is {retention}"
            )));
        }
        let session = self.runtime.session(&organization, Priority::Person)?;
        let known = with_tfe_timeout(async {
            Ok(tfe::optional(
                session.has_organization(&organization).await,
            )?)
        });
        known.await?.ok_or_else(|| {
            Error::NotFound(format!(
                "TFE has no organization {organization} that runbell's TFE token may see"
            ))
        })?;

        let mut work = self.runtime.begin().await?;
        let last = work.tx.backfill(&organization).await?;
        let backfill = Backfill::begin(
            last,
            organization.clone(),
            work.now.minus(window),
            request.reports,
            work.now,
        );
        work.tx.save_backfill(&backfill).await?;
        work.tx.add_organizations(&[&organization]).await?;
        work.audit(
            Entry::new(audit::Action::Backfill)
                .by(principal.actor())
                .on(&organization),
        );
        work.schedule(Job::Backfill(organization));
        work.commit().await?;
        self.access.begin_listing().await;
        Ok(backfill.into())
    }

    pub async fn get(
        &self,
        _: &Permit<Administer>,
        organization: &Organization,
    ) -> Result<api::Backfill> {
        let backfill = self.runtime.store.read().backfill(organization).await?;
        backfill.map(Into::into).ok_or_else(|| {
            Error::NotFound(format!("no backfill of {organization} has been started"))
        })
    }

    /// Its job. Each page is committed with the progress, so a restart loses at most one.
    pub async fn work(&self, organization: &Organization, lease: &Lease) -> Done {
        let mut order = ListOrder::default();
        loop {
            let before = self.runtime.store.read().backfill(organization).await?;
            let Some(before) = before.filter(|it| it.state == BackfillState::Running) else {
                return Ok(None);
            };
            let mut after = Backfill {
                problem: None,
                ..before.clone()
            };
            let imported = self.import_page(&mut after, &mut order, lease).await;
            if let Err(error) = &imported {
                let may_pass = !matches!(error, Error::NoTfeToken(_))
                    && !matches!(error, Error::Tfe(it) if !it.is_transient());
                after.state = if may_pass {
                    BackfillState::Running
                } else {
                    BackfillState::Failed
                };
                after.next_page = before.next_page;
                after.problem = Some(match error {
                    Error::Tfe(tfe::Error::NotFound) => NO_LIST.to_owned(),
                    other => other.to_string(),
                });
            }
            let mut work = self.runtime.begin_holding(lease).await?;
            let Some(current) = work.tx.backfill(organization).await? else {
                return Ok(None);
            };
            // It was counted as the runs were stored.
            after.imported = current.imported;
            if current
                == (Backfill {
                    imported: after.imported,
                    ..before
                })
            {
                work.tx.save_backfill(&after).await?;
            } else {
                // It has been started again meanwhile, perhaps with another `since`.
                order = ListOrder::default();
            }
            work.commit().await?;
            if after.state == BackfillState::Running {
                imported?;
            }
        }
    }

    async fn import_page(
        &self,
        backfill: &mut Backfill,
        order: &mut ListOrder,
        lease: &Lease,
    ) -> Result<()> {
        let session = self
            .runtime
            .session(&backfill.organization, Priority::Idle)?;
        let query = RunQuery {
            with_commits: true,
            ..RunQuery::default()
        };
        let mut page = session
            .organization_runs(&backfill.organization, &query, backfill.next_page)
            .await?;
        let (since, oldest) = (
            self.runtime.tfe.clock.theirs(backfill.since),
            page.runs.last().map(|it| it.facts.created_at),
        );
        order.note(&page.runs);
        page.runs.retain(|run| run.facts.created_at >= since);
        let runs = named(session, page.runs).await?;
        let ids = Vec::from_iter(runs.iter().map(|run| run.run_id.clone()));
        page.commits.retain(|(id, _)| ids.contains(id));

        let (mut work, mut new) = (self.runtime.begin_holding(lease).await?, 0);
        work.load(&ids).await?;
        for (id, run) in ids.iter().zip(runs) {
            if work.run(id).await?.is_none() {
                new += u64::from(
                    work.observe(id, Observation::Imported(Box::new(run)))
                        .await?,
                );
            }
        }
        work.tx.add_commits(&page.commits).await?;
        if let Some(mut stored) = work.tx.backfill(&backfill.organization).await? {
            stored.imported += new;
            work.tx.save_backfill(&stored).await?;
        }
        work.commit().await?;
        if backfill.with_reports {
            backfill.failed_reports += self.read_reports(&ids).await?;
        }

        backfill.reached = oldest
            .map_or(backfill.reached, |it| it.min(backfill.reached))
            .max(backfill.since);
        match page
            .next_page
            .filter(|_| !order.has_passed_everywhere(since))
        {
            Some(next) if next < tfe::MAX_PAGES => backfill.next_page = next,
            Some(_) => {
                backfill.state = BackfillState::Finished;
                backfill.problem = Some(format!(
                    "it stops after {} pages of runs, and the older ones are left out",
                    tfe::MAX_PAGES - 1
                ));
            }
            None => {
                (backfill.state, backfill.reached) = (BackfillState::Finished, backfill.since);
                backfill.problem = (backfill.failed_reports > 0).then(|| {
                    format!(
                        "TFE failed to give all of {} of the reports; start it again to read those",
                        backfill.failed_reports
                    )
                });
            }
        }
        Ok(())
    }

    /// Counts those that fail, and goes on: one run that can never be read must not hold up the rest.
    async fn read_reports(&self, ids: &[RunId]) -> Result<u64> {
        let mut runs = self.runtime.store.read().runs(&Vec::from_iter(ids)).await?;
        runs.retain(|run| run.milestone().is_some());
        let read = async |run| {
            let (_, reading) = self.reports.routine_report(run).await?;
            Ok(u64::from(reading.findings.may_improve()))
        };
        stream::iter(runs)
            .map(read)
            .buffer_unordered(REPORTS_AT_ONCE)
            .try_fold(0, async |sum, failed| Ok(sum + failed))
            .await
    }
}

/// Leaves out those whose workspace has been deleted since.
async fn named(session: Session<'_>, listed: Vec<Snapshot>) -> Result<Vec<Snapshot>> {
    let mut runs = Vec::new();
    for mut run in listed {
        runs.extend(tfe::optional(session.name_workspace(&mut run).await)?.map(|()| run));
    }
    Ok(runs)
}

//! A run's details and its report. Both come from the same findings, which are read once and stored.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, MutexGuard, Notify},
    time::{Instant, timeout, timeout_at},
};

use super::{
    Reports,
    gather::{Moment, ReadOptions, Reading, unreadable},
};
use crate::{
    api::{self, Convert, Details, Report},
    domain::{
        access::{Permit, rights::Read},
        names::RunId,
        report::{Findings, Part},
        resources::Changes,
        run::Run,
        selector::Tags,
    },
    runtime::{Error, Result},
    services::{
        access::MAX_INDEX_AGE,
        serving::{TFE_TIMEOUT, too_slow, with_tfe_timeout},
    },
    tfe::{self, FullRun, Priority, Session},
};

/// A queue shortens, and checks advance, with no webhook to say that the run has changed.
const WHILE_AT_WORK: Duration = Duration::from_secs(15);
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// How long somebody who waits lets a routine read go on.
const MAX_WAIT_FOR_ROUTINE_READ: Duration = Duration::from_secs(1);

type WillDo = fn(&Findings, &Run) -> bool;
pub type Cache = quick_cache::sync::Cache<RunId, Arc<Slot>>;

/// Makes callers who come at once share one read of a run.
#[derive(Default)]
pub struct Slot {
    last: Mutex<Option<LastRead>>,
    /// Tells a routine read, which may wait long for its calls, to start again later.
    make_way: Notify,
}

impl Slot {
    async fn lock_soon(&self) -> MutexGuard<'_, Option<LastRead>> {
        let mut lock = pin!(self.last.lock());
        loop {
            match timeout(MAX_WAIT_FOR_ROUTINE_READ, &mut lock).await {
                Ok(guard) => return guard,
                Err(_) => self.make_way.notify_waiters(),
            }
        }
    }
}

struct LastRead {
    version: u32,
    moment: Moment,
    /// Until then it is not repeated, even if the findings are not current.
    until: Instant,
}

impl LastRead {
    fn of(reading: &Reading, options: ReadOptions) -> Self {
        let Reading {
            run,
            findings,
            moment,
        } = reading;
        let was_overtaken = findings.version != run.version && !findings.lack(Part::Run);
        let lifetime = if options.is_routine && (was_overtaken || !findings.unreadable.is_empty()) {
            // Its job has a pace of its own, and a person who asks gets what it has left out.
            Duration::ZERO
        } else if was_overtaken || findings.may_improve() {
            AFTER_FAILURE
        } else {
            WHILE_AT_WORK
        };
        Self {
            version: run.version,
            moment: moment.clone(),
            until: Instant::now() + lifetime,
        }
    }

    fn still_holds(&self, findings: &Findings, run: &Run) -> bool {
        self.version == run.version && (findings.are_current(run) || Instant::now() < self.until)
    }
}

impl ReadOptions {
    /// The parts stop a little before the whole does, so that a slow one does not cost the others.
    fn within(time: Duration, priority: Priority) -> Self {
        Self {
            priority,
            deadline: Instant::now() + time.mul_f32(0.8),
            is_routine: priority == Priority::Idle,
        }
    }
}

impl Reports {
    pub async fn details(&self, principal: &Permit<Read>, id: &RunId) -> Result<Details> {
        let run = self.tracking.current_run(principal, id).await?;
        let details =
            with_tfe_timeout(self.explain(run, ReadOptions::within(TFE_TIMEOUT, Priority::Person)))
                .await?;
        // The read may have shown a rename.
        self.tracking.known_run(principal, id).await?;
        Ok(details)
    }

    /// For a message about the run, which goes out with or without them.
    pub async fn try_details(&self, principal: &Permit<Read>, id: &RunId) -> Option<Details> {
        let run = self.tracking.stored_run(principal, id).await.ok()??;
        let options = ReadOptions::within(MESSAGE_TIMEOUT, Priority::Active);
        timeout(MESSAGE_TIMEOUT, self.explain(run, options))
            .await
            .ok()?
            .ok()
    }

    pub async fn report(&self, principal: &Permit<Read>, id: &RunId) -> Result<Report> {
        let run = self.tracking.current_run(principal, id).await?;
        let (report, _) = self.read_report(run, TFE_TIMEOUT, Priority::Person).await?;
        self.tracking.known_run(principal, id).await?;
        Ok(report)
    }

    /// As far as it has been read. It makes no call.
    pub(in crate::services) async fn stored_report(&self, run: &Run) -> Result<Report> {
        let mut reader = self.runtime.store.read();
        let (mut findings, tags) = (
            reader.findings(&run.id).await?,
            reader.report_marks(&run.id).await?.tags,
        );
        let unread = [
            (
                Part::Run,
                findings.version == 0 || findings.milestone < run.milestone(),
            ),
            (Part::Tags, tags.is_none()),
        ];
        let unread = unread.into_iter().filter(|it| it.1);
        findings
            .unreadable
            .extend(unread.map(|(part, _)| unreadable(part, &tfe::Error::LeftOut)));
        Ok(Report::new(run, findings, tags.as_ref()))
    }

    /// The report that every consumer shares. It comes within `reports.timeout`, with whatever could be read.
    pub(in crate::services) async fn routine_report(&self, run: Run) -> Result<(Report, Reading)> {
        self.read_report(run, self.timeout, Priority::Idle).await
    }

    pub(in crate::services) async fn read_report(
        &self,
        mut run: Run,
        time: Duration,
        priority: Priority,
    ) -> Result<(Report, Reading)> {
        let (options, deadline) = (ReadOptions::within(time, priority), Instant::now() + time);
        let (reading, tags) = tokio::join!(
            timeout_at(
                deadline,
                self.read(run.clone(), options, Findings::are_current)
            ),
            timeout_at(deadline, self.tags(&run, priority)),
        );
        let mut reading = match reading {
            Ok(reading) => reading?,
            Err(_) => {
                self.reload(&mut run).await?;
                let mut findings = self.runtime.store.read().findings(&run.id).await?;
                findings.unreadable = vec![unreadable(Part::Run, &too_slow())];
                Reading {
                    run,
                    findings,
                    moment: Moment::default(),
                }
            }
        };
        let tags = match tags.unwrap_or_else(|_| Err(too_slow().into())) {
            Err(Error::Tfe(error)) => {
                reading
                    .findings
                    .unreadable
                    .push(unreadable(Part::Tags, &error));
                None
            }
            tags => Some(tags?),
        };
        Ok((
            Report::new(&reading.run, reading.findings.clone(), tags.as_ref()),
            reading,
        ))
    }

    async fn tags(&self, run: &Run, priority: Priority) -> Result<Tags> {
        if let Some(tags) = self.runtime.store.read().report_marks(&run.id).await?.tags {
            return Ok(tags);
        }
        let tags = self
            .access
            .described(run.place(), MAX_INDEX_AGE, priority)
            .await?
            .tags;
        let tags = tags.ok_or(tfe::Error::NotFound)?;
        let mut tx = self.runtime.store.write().await?;
        tx.save_report_tags(&run.id, &tags).await?;
        tx.commit().await?;
        Ok(tags)
    }

    pub(super) async fn explain_to_person(&self, run: Run) -> Result<Details> {
        self.explain(run, ReadOptions::within(TFE_TIMEOUT, Priority::Person))
            .await
    }

    async fn explain(&self, run: Run, options: ReadOptions) -> Result<Details> {
        // What a live run allows is not stored.
        let will_do = |findings: &Findings, run: &Run| run.is_final() && findings.are_current(run);
        let Reading {
            run,
            findings,
            moment,
        } = self.read(run, options, will_do).await?;
        Ok(Details {
            allows: moment.allows.convert(),
            waiting: moment.waiting.convert(),
            findings: api::Findings::new(&run, findings).for_details(),
            run: api::Run::with_timeline(&run),
        })
    }

    async fn read(&self, run: Run, options: ReadOptions, will_do: WillDo) -> Result<Reading> {
        let slot = self.slot(&run.id);
        if !options.is_routine {
            return self
                .read_alone(run, options, will_do, &mut *slot.lock_soon().await)
                .await;
        }
        loop {
            let mut last = slot.last.lock().await;
            tokio::select! {
                biased;
                reading = self.read_alone(run.clone(), options, will_do, &mut last) => return reading,
                () = slot.make_way.notified() => {}
            }
        }
    }

    /// Asks TFE, unless somebody has just done so or the stored findings will do.
    async fn read_alone(
        &self,
        mut run: Run,
        options: ReadOptions,
        will_do: WillDo,
        last: &mut Option<LastRead>,
    ) -> Result<Reading> {
        // Whoever held the lock may have learnt more of the run.
        self.reload(&mut run).await?;
        let findings = self.runtime.store.read().findings(&run.id).await?;
        let recent = last.as_ref().filter(|it| it.still_holds(&findings, &run));
        let recent = recent.map(|it| it.moment.clone());
        let is_reported =
            options.is_routine && findings.milestone >= run.milestone() && !findings.may_improve();
        if recent.is_some() || is_reported || will_do(&findings, &run) {
            return Ok(Reading {
                run,
                findings,
                moment: recent.unwrap_or_default(),
            });
        }

        let mut reading = Box::pin(self.gather(run, &findings, options)).await?;
        reading.findings = self
            .save(&reading.run.id, reading.findings, &findings)
            .await?;
        *last = Some(LastRead::of(&reading, options));
        Ok(reading)
    }

    /// Reads only the run's commit and what started it, which do not wait for a plan.
    pub(in crate::services) async fn read_source(&self, run: &mut Run) -> Result<Findings> {
        let session = self
            .runtime
            .session(run.workspace.organization(), Priority::Idle)?;
        let full = session.full_run(&run.id).await?;
        let commit = tfe::optional(session.commit(&full).await)?.flatten();
        self.tracking
            .record_read(full.snapshot.clone(), Some(run.version))
            .await?;
        self.reload(run).await?;

        let slot = self.slot(&run.id);
        let _only_reader = slot.last.lock().await;
        let known = self.runtime.store.read().findings(&run.id).await?;
        let mut findings = Findings {
            commit,
            ..known.clone()
        };
        findings.origin = findings.origin_of(run, full.source.as_deref());
        self.save(&run.id, findings, &known).await
    }

    /// For a guard, from a read that the caller has made. `None` if the plan has not finished.
    pub(in crate::services) async fn changes(
        &self,
        session: Session<'_>,
        full: &FullRun,
    ) -> std::result::Result<Option<Changes>, tfe::Error> {
        let plan = full
            .snapshot
            .figures
            .as_ref()
            .and_then(|it| it.plan.as_ref());
        let Some(plan) = plan.filter(|it| it.is_finished()) else {
            return Ok(None);
        };
        let (id, slot) = (&full.snapshot.run_id, self.slot(&full.snapshot.run_id));
        let _only_reader = slot.lock_soon().await;
        // A database that fails here fails the request's next step too.
        let known = self
            .runtime
            .store
            .read()
            .findings(id)
            .await
            .unwrap_or_default();
        if let Some(changes) = known.settled_changes() {
            return Ok(Some(changes.clone()));
        }
        let _turn = self.log_reads.acquire().await;
        match session.changes(full, plan, || Ok(())).await {
            (_, Some(error)) if error.is_transient() => Err(error),
            (changes, None) => {
                let mut findings = known.clone();
                findings.keep_better(changes.clone());
                let _ = self.save(id, findings, &known).await;
                Ok(Some(changes))
            }
            (changes, _) => Ok(Some(changes)),
        }
    }

    fn slot(&self, id: &RunId) -> Arc<Slot> {
        let Ok(slot) = self
            .details
            .get_or_insert_with(id, || Ok::<_, std::convert::Infallible>(Arc::default()));
        slot
    }

    /// Returns what is stored then, since another replica may have read the run meanwhile.
    async fn save(
        &self,
        id: &RunId,
        mut findings: Findings,
        before: &Findings,
    ) -> Result<Findings> {
        if findings != *before {
            let mut tx = self.runtime.store.write().await?;
            let stored = tx.findings(id).await?;
            if stored != *before {
                findings = findings.merged_with(stored);
            }
            tx.save_findings(id, &findings, before).await?;
            tx.commit().await?;
        }
        Ok(findings)
    }
}

//! Which policies and freezes apply to a run. `actions` enforces them, and `job` keeps what is shown up to date.

mod approvals;
mod authors;
mod freezes;
mod job;
mod pre_apply;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{access::Access, reports::Reports, tracking::Tracking};
use crate::{
    api::Part,
    domain::{
        policy::{Policy, StoredFreeze},
        run::Run,
        selector::{Place, Subject, Tags, Variable},
    },
    runtime::{Interests, Result, Runtime, UnitOfWork},
    store::{Job, Reader},
    tfe::Priority,
};

/// Well within the time for which somebody who confirms is kept waiting.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Policies {
    pub runtime: Arc<Runtime>,
    pub access: Arc<Access>,
    pub tracking: Arc<Tracking>,
    pub reports: Arc<Reports>,
}

/// Which of the settings' policies apply to a run. Finding that out can take long, so it is done outside any transaction.
pub struct Assessment {
    settings: Arc<Interests>,
    place: Place,
    pub applying: Vec<Policy>,
    /// A policy may apply only because something could not be read just now.
    may_improve: bool,
}

impl Assessment {
    /// False if the settings have been reloaded since.
    pub fn is_current(&self, runtime: &Runtime) -> bool {
        Arc::ptr_eq(&self.settings, &runtime.interests())
    }

    /// With the freezes that have been set through the API, and not lifted.
    pub async fn in_force(&self, reader: &mut Reader, now: Timestamp) -> Result<Vec<Policy>> {
        let mut freezes = reader.freezes_after(now).await?;
        // Not by its time, which may be from a replica whose clock is ahead.
        freezes.retain(|it| it.lifted_at.is_none());
        Ok(self.with(freezes))
    }

    /// The same for a time in the past.
    async fn in_force_at(&self, reader: &mut Reader, time: Timestamp) -> Result<Vec<Policy>> {
        let (mut freezes, since) = (
            reader.freezes_after(time).await?,
            reader.policies_since().await?,
        );
        freezes.retain(|it| it.created_at <= time);
        let mut policies = self.with(freezes);
        policies.retain(|it| since.get(it.name()).is_none_or(|since| *since <= time));
        Ok(policies)
    }

    fn with(&self, freezes: Vec<StoredFreeze>) -> Vec<Policy> {
        let freezes = freezes
            .into_iter()
            .map(Policy::from)
            .filter(|it| it.may_cover(&self.place));
        self.applying.iter().cloned().chain(freezes).collect()
    }
}

impl Policies {
    /// Whether a policy, or a freeze that had not ended by `time`, goes by the workspace's project or tags.
    pub(super) async fn need_labels(
        &self,
        reader: &mut Reader,
        place: &Place,
        time: Timestamp,
    ) -> Result<bool> {
        let freezes = Vec::from_iter(
            reader
                .freezes_after(time)
                .await?
                .into_iter()
                .map(Policy::from),
        );
        let interests = self.runtime.interests();
        Ok(interests
            .policies
            .iter()
            .chain(&freezes)
            .any(|it| it.needs_labels(place)))
    }

    /// Whether [`Self::assess`] would read the run's report.
    pub(super) fn need_report(&self, place: &Place) -> bool {
        let needs_it = |it: &Policy| it.selector.uses(Variable::Report) && it.may_cover(place);
        self.runtime.interests().policies.iter().any(needs_it)
    }

    /// For a run that is stored as it stands.
    pub(super) async fn assess(
        &self,
        run: &Run,
        place: Place,
        priority: Priority,
    ) -> Result<Assessment> {
        let settings = self.runtime.interests();
        let mut applying = Vec::from_iter(
            settings
                .policies
                .iter()
                .filter(|it| it.may_cover(&place))
                .cloned(),
        );
        let mut may_improve = false;
        if applying.iter().any(|it| it.selector.uses(Variable::Report)) {
            let (mut report, reading) = self
                .reports
                .read_report(run.clone(), REPORT_TIMEOUT, priority)
                .await?;
            may_improve = reading.findings.may_improve();
            // A report keeps the tags of its time, and a policy goes by those of now.
            report.tags = place.tags.as_ref().map(Tags::by_key).unwrap_or_default();
            report
                .findings
                .unreadable
                .retain(|it| it.part != Part::Tags);
            // An unfinished plan destroys nothing yet.
            let mut facts = report
                .findings
                .has_plan()
                .then(|| report.facts())
                .transpose()?
                .unwrap_or_default();
            if let Some(fields) = facts.as_object_mut().filter(|_| !place.is_described()) {
                fields.remove("tags");
            }
            let place = place.clone();
            let choose = move || {
                let subject = Subject {
                    report: facts,
                    ..(&place).into()
                };
                applying.retain(|it| it.applies_to(&subject));
                applying
            };
            applying = self.runtime.compute(choose).await?;
        }
        Ok(Assessment {
            settings,
            place,
            applying,
            may_improve,
        })
    }

    /// After the settings have been loaded.
    pub async fn note_settings(&self) -> Result<()> {
        let policies = &self.runtime.interests().policies;
        // A policy that has been removed may still be shown on a run.
        if policies.is_empty() && self.runtime.store.read().policies_since().await?.is_empty() {
            return Ok(());
        }
        let mut work = self.runtime.begin().await?;
        for policy in policies {
            work.tx.note_policy(policy.name(), work.now).await?;
        }
        review_waiting_runs(&mut work).await?;
        work.commit().await
    }
}

async fn review_waiting_runs(work: &mut UnitOfWork<'_>) -> Result<()> {
    for run in work.tx.runs_awaiting_confirmation().await? {
        work.schedule(Job::Review(run));
    }
    Ok(())
}

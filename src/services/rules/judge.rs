//! Whether an event is a cause for a rule, and where the rule would then act. In doubt it refuses.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{Rules, is_internal};
use crate::{
    api::{self, Event, Report},
    domain::{
        delivery::place_of,
        event::EventType,
        names::{RuleName, RunId},
        rule::{Action, Cause, Firing, MAX_DELAY, Rule, SeenRun},
        selector::{Condition, Place, Subject, Variable, Verdict, WorkspaceFilter},
        time::TimeExt,
    },
    runtime::{Error, Result},
    services::access::MAX_INDEX_AGE,
    tfe::Priority,
};

/// Awaited only if the rule needs it, since it may cost calls to TFE.
pub(super) type LazyReport<'a> = BoxFuture<'a, Result<Option<Report>>>;

/// An event that may concern a rule, as far as its own data tells.
pub(super) struct Candidate {
    pub event: Event,
    pub place: Place,
    pub run: Option<api::Run>,
    pub cause: Cause,
}

impl Candidate {
    pub fn of(rule: &Rule, event: Event) -> Option<Self> {
        let place = place_of(&event.data)
            .filter(|it| rule.is_on(&event.kind) && rule.selector.covers(it) != Verdict::No)?;
        let run = event.run();
        let fits = match &run {
            // Whoever starts an operation says how its run is confirmed, and which guards hold.
            Some(run) if rule.action == Action::Confirm && run.operation.is_some() => false,
            Some(run) => rule.action.fits(run.phase.into()),
            None => !rule.action.is_on_a_run(),
        };
        // After an outage runbell learns of old moves, so these count from TFE's time.
        let is_a_move = |run: &&api::Run| {
            event.is_report() || event.kind == EventType::RunEntered(run.phase.into()).to_string()
        };
        let cause = Cause {
            key: event.id.clone(),
            text: format!("{} of {}", event.kind, event.subject),
            at: run
                .as_ref()
                .filter(is_a_move)
                .map_or(event.time, |it| it.updated_at.min(event.time)),
            chain: Vec::new(),
        };
        fits.then_some(Self {
            event,
            place,
            run,
            cause,
        })
    }

    pub fn firing(&self, rule: &Rule, place: Option<Place>) -> Firing {
        let run = self.run.as_ref().map(|it| SeenRun {
            id: it.id.clone(),
            status: it.status.clone(),
        });
        Firing::new(rule, &self.cause, place, run)
    }

    pub fn refusal(&self, rule: &Rule, why: impl ToString) -> Firing {
        self.firing(rule, Some(self.place.clone())).refused(why)
    }
}

impl Rules {
    /// None if the rule does not select it.
    pub(super) async fn judge(
        &self,
        rule: &Rule,
        it: &Candidate,
        report: LazyReport<'_>,
    ) -> Result<Vec<Firing>> {
        match Box::pin(self.firings_for(rule, it, report)).await {
            Err(error) if !self.is_worth_repeating(&error, it) => Ok(vec![it.refusal(rule, error)]),
            found => found,
        }
    }

    pub(super) fn is_worth_repeating(&self, error: &Error, it: &Candidate) -> bool {
        let is_in_time = self.runtime.now().elapsed_since(it.cause.at) < MAX_DELAY;
        is_internal(error)
            || matches!(error, Error::Tfe(error) if error.is_transient() && is_in_time)
    }

    async fn firings_for(
        &self,
        rule: &Rule,
        it: &Candidate,
        report: LazyReport<'_>,
    ) -> Result<Vec<Firing>> {
        let place = self
            .reports
            .place_for(
                [&rule.selector],
                it.place.clone(),
                MAX_INDEX_AGE,
                Priority::Active,
            )
            .await?;
        match rule.selector.covers(&place) {
            Verdict::No => return Ok(Vec::new()),
            Verdict::Depends => {
                return Err(refusal(
                    "the workspace's project and tags cannot be found out",
                ));
            }
            Verdict::Yes => {}
        }
        let repeats_the_run =
            rule.action == Action::Apply && rule.targets.is_empty() && it.run.is_some();
        // Its read also tells what kind of run it was.
        let report = match repeats_the_run || rule.selector.uses(Variable::Report) {
            true => report.await?,
            false => None,
        };
        if let Some(condition) = &rule.selector.condition
            && !self
                .holds(condition, subject_of(&it.event, report.as_ref(), &place)?)
                .await?
        {
            return Ok(Vec::new());
        }
        if let Some(run) = it.run.as_ref().filter(|_| repeats_the_run) {
            let kind = self
                .runtime
                .store
                .read()
                .run(&run.id)
                .await?
                .and_then(|it| it.facts.kind);
            if kind.is_none_or(|it| {
                it.destroy || it.is_destroy_unknown || it.plan_only || it.refresh_only
            }) {
                return Err(refusal(
                    "the run is, or may be, a destroy, a refresh or a speculative plan, and an apply would do something else",
                ));
            }
        }
        if let Some(objection) = rule.objection_to(&it.cause.chain) {
            return Err(refusal(objection));
        }
        let places = match rule.action {
            Action::Rollout => return Ok(vec![it.firing(rule, None)]),
            _ if rule.targets.is_empty() => vec![place],
            _ => self.workspaces_of(rule).await?,
        };
        Ok(Vec::from_iter(
            places.into_iter().map(|place| it.firing(rule, Some(place))),
        ))
    }

    pub(super) async fn holds(
        &self,
        condition: &Condition,
        subject: Subject<'static>,
    ) -> Result<bool> {
        let (condition, lacks_facts) = (
            condition.clone(),
            condition.may_need_more_than(&subject.report),
        );
        match self
            .runtime
            .compute(move || condition.holds(&subject))
            .await?
        {
            Ok(false) => Ok(false),
            Ok(true) if !lacks_facts => Ok(true),
            Ok(true) => Err(refusal(
                "its `if` uses a fact of the report that is missing or incomplete",
            )),
            Err(failure) => Err(refusal(format_args!(
                "its `if` cannot be evaluated, as when a fact is missing or incomplete: {failure}"
            ))),
        }
    }

    /// Its targets, or else all that its selector covers but for the `if`.
    pub(super) async fn workspaces_of(&self, rule: &Rule) -> Result<Vec<Place>> {
        if let Some(names) = rule.named_targets() {
            return Ok(names.into_iter().map(Place::from).collect());
        }
        self.access.require_index().await?;
        let asked = rule.reach();
        let mut found = self
            .runtime
            .store
            .read()
            .all_workspaces(&WorkspaceFilter {
                asked,
                ..WorkspaceFilter::default()
            })
            .await?;
        found.retain(|it| {
            !it.is_deleted && it.description.as_ref().is_none_or(|(it, _)| !it.is_local)
        });
        match found.is_empty() {
            true => Err(refusal("no workspace matches")),
            false => Ok(found.iter().map(|it| it.place()).collect()),
        }
    }

    /// The rules whose runs led to the event.
    pub(super) async fn chain_of(&self, it: &Candidate) -> Result<Vec<RuleName>> {
        let mut reader = self.runtime.store.read();
        // Drift that a rule has found names the run that found it.
        let check = it
            .event
            .data_as::<api::WorkspaceNotice>()
            .and_then(|it| it.assessment?.id?.parse::<RunId>().ok());
        let operation = match (
            it.event.data_as::<api::Operation>(),
            check.or(it.run.as_ref().map(|it| it.id.clone())),
        ) {
            (Some(operation), _) => Some(operation.id),
            (None, Some(run)) => reader.run(&run).await?.and_then(|it| it.operation()),
            (None, None) => None,
        };
        let Some(id) = operation else {
            return Ok(Vec::new());
        };
        let requesters = reader
            .operation(&id)
            .await?
            .into_iter()
            .flat_map(|it| it.requesters());
        Ok(requesters
            .map(|it| it.login.chain)
            .max_by_key(Vec::len)
            .unwrap_or_default())
    }
}

pub(super) fn refusal(why: impl ToString) -> Error {
    Error::Conflict(why.to_string())
}

fn subject_of(event: &Event, report: Option<&Report>, place: &Place) -> Result<Subject<'static>> {
    let mut shown: Value = serde_json::from_str(&serde_json::to_string(event)?)?;
    let own_report = event.data_as::<Report>().filter(|_| event.is_report());
    // Or `event.data` would be a way around the care that `report` takes.
    if let Some((report, data)) = own_report.zip(shown.get_mut("data")) {
        *data = report.certain_facts()?;
    }
    Ok(Subject {
        event: shown,
        report: report.map_or(Ok(Value::Null), Report::certain_facts)?,
        place: Some(place.clone()),
        interrupt: None,
    })
}

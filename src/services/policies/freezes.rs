//! Listing freezes, and setting and lifting them through the API.

use jiff::Timestamp;

use super::{Policies, review_waiting_runs};
use crate::{
    api,
    domain::{
        access::{
            Permit,
            rights::{Administer, ReadAll},
        },
        audit::{Action, Entry},
        names::FreezeId,
        policy::{StoredFreeze, Window, WrittenWindow},
        selector::Selector,
        time::{Span, TimeExt},
    },
    runtime::{Error, IdempotencyKey, Result},
};

/// That have not ended.
const MAX_FREEZES: usize = 100;
const MAX_PATTERNS: usize = 100;
const MAX_REASON_LENGTH: usize = 500;

impl Policies {
    pub async fn freezes(&self, _: &Permit<ReadAll>) -> Result<api::Freezes> {
        let (now, interests) = (self.runtime.now(), self.runtime.interests());
        let stored = self.runtime.store.read().freezes_after(now).await?;
        let mut freezes = Vec::from_iter(stored.iter().map(|it| api::Freeze::of_stored(it, now)));
        for policy in &interests.policies {
            freezes.extend(
                policy
                    .freezes
                    .iter()
                    .map(|it| api::Freeze::of_policy(policy, it, now)),
            );
        }
        freezes.retain(|it| it.starts_at.is_some());
        freezes.sort_by_key(|it| it.starts_at);
        Ok(api::Freezes { freezes })
    }

    /// Once this returns, no further confirmation goes to TFE. One that was under way may still arrive.
    pub async fn freeze(
        &self,
        principal: &Permit<Administer>,
        request: api::FreezeRequest,
        key: &IdempotencyKey,
    ) -> Result<api::Freeze> {
        let reason = request.reason.trim().replace(char::is_control, " ");
        if !(1..=MAX_REASON_LENGTH).contains(&reason.chars().count()) {
            return Err(Error::Invalid(format!(
                "reason: say why, in up to {MAX_REASON_LENGTH} characters"
            )));
        }
        let selector = Selector {
            workspaces: patterns("workspaces", &request.workspaces)?,
            projects: patterns("projects", &request.projects)?,
            tags: patterns("tags", &request.tags)?,
            ..Selector::default()
        };
        if let Some(it) = selector
            .workspaces
            .iter()
            .find(|it| it.lacks_organization())
        {
            return Err(Error::Invalid(format!(
                "workspaces: `{it}` would choose organizations; write `ORGANIZATION/{it}` or `*/{it}`"
            )));
        }

        let (replay, mut work) = (key.of(principal, &request)?, self.runtime.begin().await?);
        if let Some(answer) = replay.first_answer(&mut work.tx, work.now).await? {
            return Ok(answer);
        }
        let freeze = StoredFreeze {
            id: format!("fz-{}", self.runtime.random.word()).parse()?,
            limit: (&selector).into(),
            window: window(request, work.now)?,
            reason,
            created_by: principal.name.clone(),
            created_at: work.now,
            lifted_at: None,
        };
        if work.tx.freezes_after(work.now).await?.len() >= MAX_FREEZES {
            return Err(Error::Conflict(format!(
                "there are {MAX_FREEZES} freezes already; lift one"
            )));
        }
        work.tx.save_freeze(&freeze).await?;
        review_waiting_runs(&mut work).await?;
        let answer = api::Freeze::of_stored(&freeze, work.now);
        work.audit(entry(Action::Freeze, principal, &answer));
        replay.save(&mut work, &answer).await?;
        work.commit().await?;
        Ok(answer)
    }

    /// Asking again changes nothing.
    pub async fn lift(&self, principal: &Permit<Administer>, id: &FreezeId) -> Result<api::Freeze> {
        let mut work = self.runtime.begin().await?;
        let freeze = work.tx.freeze(id).await?;
        let mut freeze =
            freeze.ok_or_else(|| Error::NotFound(format!("there is no freeze {id}")))?;
        let now = work.now;
        if freeze.lifted_at.is_none() && freeze.ends_at().is_none_or(|end| now < end) {
            work.audit(entry(
                Action::LiftFreeze,
                principal,
                &api::Freeze::of_stored(&freeze, now),
            ));
            freeze.lifted_at = Some(now);
            work.tx.save_freeze(&freeze).await?;
            review_waiting_runs(&mut work).await?;
            work.commit().await?;
        }
        Ok(api::Freeze::of_stored(&freeze, now))
    }
}

fn entry(action: Action, principal: &Permit<Administer>, freeze: &api::Freeze) -> Entry {
    let entry = Entry::new(action)
        .by(principal.actor())
        .commented(freeze.reason.clone());
    let id = freeze.id.as_ref().map(FreezeId::as_str).unwrap_or_default();
    entry
        .on(id)
        .saying(format_args!("{}, {}", freeze.scope(), freeze.times()))
}

fn patterns<T: AsRef<str> + Clone>(field: &str, given: &Option<Vec<T>>) -> Result<Vec<T>> {
    let patterns = given.clone().unwrap_or_default();
    let is_list = given.is_none() || (1..=MAX_PATTERNS).contains(&patterns.len());
    match is_list && patterns.iter().all(|it| !it.as_ref().contains(',')) {
        true => Ok(patterns),
        false => Err(Error::Invalid(format!(
            "{field}: give a list of 1 to {MAX_PATTERNS} without commas, or leave it out to mean all"
        ))),
    }
}

fn window(request: api::FreezeRequest, now: Timestamp) -> Result<Window> {
    let invalid = |why: &str| Error::Invalid(why.to_owned());
    let parse =
        |it: WrittenWindow| Window::try_from(it).map_err(|error| invalid(&error.to_string()));
    let from = request.from.unwrap_or_else(|| format!("{now:.0}"));
    let mut written = WrittenWindow {
        from,
        until: request.until,
        zone: request.zone,
    };
    if let Some(Span(duration)) = request.duration {
        if written.until.is_some() {
            return Err(invalid("duration: give either this or `until`"));
        }
        let start = parse(written.clone())?
            .period_from(now)
            .map_or(now, |it| it.from);
        written.until = Some(start.plus(duration).to_string());
    }
    let window = Some(parse(written)?).filter(|it| it.period_from(now).is_some());
    window.ok_or_else(|| invalid("until: that time has passed"))
}

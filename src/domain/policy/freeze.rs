//! Times in which nothing is confirmed.

use std::fmt;

use croner::Cron;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{Policy, Requirement};
use crate::domain::{
    action::Limit,
    calendar::{parse_cron, parse_zone},
    names::FreezeId,
    text::cut,
};

const MAX_TEXT_LENGTH: usize = 100;

#[derive(Debug, Clone)]
pub struct Freeze {
    pub window: Window,
    pub reason: Option<String>,
}

/// Two times, or two cron expressions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WrittenWindow {
    pub from: String,
    pub until: Option<String>,
    pub zone: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "WrittenWindow", into = "WrittenWindow")]
pub struct Window {
    pub written: WrittenWindow,
    times: Times,
}

#[derive(Debug, Clone)]
enum Times {
    Dated(Period),
    Recurring(Box<Recurrence>),
}

#[derive(Debug, Clone)]
struct Recurrence {
    from: Cron,
    until: Cron,
    zone: TimeZone,
}

/// `until` is the first moment that is outside it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Period {
    pub from: Timestamp,
    pub until: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidWindow {
    pub field: &'static str,
    pub problem: String,
}

fn invalid(field: &'static str, problem: impl ToString) -> InvalidWindow {
    let problem = problem.to_string();
    InvalidWindow { field, problem }
}

impl TryFrom<WrittenWindow> for Window {
    type Error = InvalidWindow;

    fn try_from(written: WrittenWindow) -> Result<Self, InvalidWindow> {
        let zone = written
            .zone
            .as_deref()
            .map(|name| parse_zone(name).map_err(|fix| invalid("zone", fix)));
        let (zone, from) = (zone.transpose()?, written.from.trim());
        let until = written.until.as_deref().map(str::trim);
        let times = match is_cron(from) {
            true => Times::Recurring(Box::new(Recurrence::parse(from, until, zone)?)),
            false => Times::Dated(Period::parse(from, until, zone.as_ref())?),
        };
        Ok(Self { written, times })
    }
}

impl fmt::Display for WrittenWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "from {} until {}",
            self.from,
            self.until.as_deref().unwrap_or("further notice")
        )?;
        self.zone
            .iter()
            .try_for_each(|zone| write!(f, " in {zone}"))
    }
}

impl From<Window> for WrittenWindow {
    fn from(window: Window) -> Self {
        window.written
    }
}

/// A date and a time are at most three words.
fn is_cron(text: &str) -> bool {
    text.starts_with('@') || text.split_whitespace().count() > 3
}

impl Window {
    /// The one that holds `time`, or else the next.
    pub fn period_from(&self, time: Timestamp) -> Option<Period> {
        match &self.times {
            Times::Dated(period) => {
                Some(*period).filter(|it| it.until.is_none_or(|end| time < end))
            }
            Times::Recurring(recurrence) => recurrence.period_from(time),
        }
    }

    pub fn period_at(&self, time: Timestamp) -> Option<Period> {
        self.period_from(time).filter(|it| it.from <= time)
    }

    /// `None` for one that recurs, or lasts until it is lifted.
    pub fn end(&self) -> Option<Timestamp> {
        match &self.times {
            Times::Dated(period) => period.until,
            Times::Recurring(_) => None,
        }
    }
}

impl Period {
    fn parse(
        from: &str,
        until: Option<&str>,
        zone: Option<&TimeZone>,
    ) -> Result<Self, InvalidWindow> {
        if until.is_some_and(is_cron) {
            return Err(invalid(
                "until",
                "a freeze that recurs needs a cron expression in `from` too",
            ));
        }
        let period = Self {
            from: parse_time("from", from, zone)?,
            until: until.map(|it| parse_time("until", it, zone)).transpose()?,
        };
        if let Some(day) = until.filter(|it| !it.contains(['T', 't', ' '])) {
            let fix = format!(
                "a date alone does not say whether that day is frozen; add a time, as in \"{day}T00:00\""
            );
            return Err(invalid("until", fix));
        }
        match period.until {
            Some(end) if end <= period.from => {
                Err(invalid("until", "make it later than the freeze's start"))
            }
            _ => Ok(period),
        }
    }
}

fn parse_time(
    field: &'static str,
    text: &str,
    zone: Option<&TimeZone>,
) -> Result<Timestamp, InvalidWindow> {
    match (text.parse::<Timestamp>(), text.parse::<DateTime>(), zone) {
        (Ok(time), ..) => Ok(time),
        (_, Ok(local), Some(zone)) => zone
            .to_timestamp(local)
            .map_err(|error| invalid(field, error)),
        (_, Ok(_), None) => Err(invalid(
            field,
            "it has no time zone; end a time in Z or an offset, or set `zone`",
        )),
        (_, Err(_), _) => Err(invalid(
            field,
            format!(
                "`{}` is neither a time such as \"2026-12-20T18:00:00Z\" nor a cron expression such as \"0 17 * * FRI\"",
                cut(text, MAX_TEXT_LENGTH)
            ),
        )),
    }
}

impl Recurrence {
    fn parse(
        from: &str,
        until: Option<&str>,
        zone: Option<TimeZone>,
    ) -> Result<Self, InvalidWindow> {
        let parse = |field, text| parse_cron(text).map_err(|fix| invalid(field, fix));
        let (from, until) = (
            parse("from", from)?,
            parse("until", until.unwrap_or_default())?,
        );
        if from == until {
            return Err(invalid(
                "until",
                "it is the same as `from`, so the freeze would never end",
            ));
        }
        let zone = zone.ok_or_else(|| {
            invalid(
                "zone",
                "a recurring freeze needs one, such as \"Europe/Berlin\" or \"UTC\"",
            )
        })?;
        Ok(Self { from, until, zone })
    }

    /// Each start lasts until the first end after it.
    fn period_from(&self, time: Timestamp) -> Option<Period> {
        let second = Timestamp::from_second(time.as_second())
            .ok()?
            .to_zoned_datetime(self.zone.clone());
        let beginning_at = |start: jiff::ZonedDateTime| Period {
            from: start.timestamp(),
            until: self
                .until
                .find_next_occurrence(&start, false)
                .ok()
                .map(|it| it.timestamp()),
        };
        let last = self.from.find_previous_occurrence(&second, true).ok();
        let current = last
            .map(beginning_at)
            .filter(|it| it.until.is_none_or(|end| time < end));
        current.or_else(|| {
            self.from
                .find_next_occurrence(&second, false)
                .ok()
                .map(beginning_at)
        })
    }
}

/// Why a run cannot be confirmed now. Stored as JSON with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Frozen {
    /// `None` means until it is lifted.
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    /// The policy's name, or the id of a freeze that was set through the API.
    pub policy: String,
}

impl Frozen {
    pub(super) fn continue_with(&mut self, next: Self) {
        self.until = next.until;
        let (first, next) = (
            self.reason.as_deref().unwrap_or("a freeze"),
            next.reason.unwrap_or(next.policy),
        );
        if !first.contains(&next) {
            self.reason = Some(format!("{first}, then {next}"));
        }
    }
}

impl fmt::Display for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.until {
            Some(time) => write!(f, "frozen until {time:.0}")?,
            None => f.write_str("frozen until further notice")?,
        }
        match &self.reason {
            Some(reason) => write!(f, " ({}: {reason})", self.policy),
            None => write!(f, " ({})", self.policy),
        }
    }
}

/// One that was set through the API. Stored as JSON: a new field needs a default, and none may be renamed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredFreeze {
    pub id: FreezeId,
    pub limit: Limit,
    pub window: Window,
    pub reason: String,
    pub created_by: String,
    pub created_at: Timestamp,
    pub lifted_at: Option<Timestamp>,
}

impl StoredFreeze {
    /// When it can no longer hold anything, if that is known.
    pub fn ends_at(&self) -> Option<Timestamp> {
        self.lifted_at.or(self.window.end())
    }

    pub fn freeze(&self) -> Freeze {
        Freeze {
            window: self.window.clone(),
            reason: Some(self.reason.clone()),
        }
    }
}

impl From<StoredFreeze> for Policy {
    fn from(freeze: StoredFreeze) -> Self {
        Self {
            freezes: vec![freeze.freeze()],
            selector: freeze.limit.into(),
            requirement: Requirement {
                policy: freeze.id.to_string(),
                ..Requirement::default()
            },
        }
    }
}

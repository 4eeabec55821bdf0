//! Rules: what runbell does by itself, on an event or on a schedule.

mod firing;
mod schedule;

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{
    firing::{Cause, Firing, Outcome, Progress, SeenRun, Stage},
    schedule::Schedule,
};
use super::{
    access::{Method, Principal, Scope, Via},
    glob::{TypePattern, WorkspacePattern},
    names::{RuleName, Workspace},
    operation::Confirm,
    plan::Guards,
    selector::{Selector, Variable},
    status::Phase,
    text::{counted, listed},
    time::Span,
};

/// A cause that is older than this is let go, so that the end of an outage releases no flood.
pub const MAX_DELAY: Duration = Duration::from_hours(1);
/// Of rules that each started the run that set off the next.
pub const MAX_CHAIN: usize = 20;
/// The events that a rule can be `on`. Each is about one workspace.
pub const FAMILIES: [&str; 6] = [
    "run",
    "report",
    "approval",
    "policy",
    "operation",
    "workspace",
];

#[derive(Debug, Clone)]
pub struct Rule {
    pub name: RuleName,
    pub trigger: Trigger,
    pub selector: Selector,
    pub action: Action,
    /// How long the run has to stand still first.
    pub after: Option<Duration>,
    /// Empty means the workspace of the cause.
    pub targets: Vec<WorkspacePattern>,
    pub confirm: Confirm,
    pub guards: Guards,
    /// Whether what its plans find is announced as drift.
    pub raises_drift: bool,
    /// The rollout's file, as it was when the settings were loaded.
    pub rollout: Option<serde_json::Value>,
    /// How often it may appear in one chain.
    pub times: u32,
    pub max_per_hour: u32,
    pub dry_run: bool,
}

#[derive(Debug, Clone)]
pub enum Trigger {
    Events(Vec<TypePattern>),
    Schedule(Box<Schedule>),
}

/// None overrides a check, and none destroys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Confirm,
    Discard,
    DiscardSuperseded,
    Remind,
    Apply,
    Plan,
    /// A speculative refresh-only plan.
    Refresh,
    Rollout,
}

impl Action {
    pub fn is_on_a_run(self) -> bool {
        matches!(
            self,
            Self::Confirm | Self::Discard | Self::DiscardSuperseded | Self::Remind
        )
    }

    pub fn starts_an_operation(self) -> bool {
        matches!(self, Self::Apply | Self::Plan | Self::Refresh)
    }

    /// Whether an event about a run in this phase can be a reason for it.
    pub fn fits(self, phase: Phase) -> bool {
        match self {
            Self::Confirm => phase == Phase::NeedsConfirmation,
            Self::Discard | Self::Remind => phase.waits_for_a_person(),
            Self::DiscardSuperseded => !phase.is_final(),
            Self::Apply | Self::Plan | Self::Refresh | Self::Rollout => true,
        }
    }

    /// With what it is done to, as in "would have confirmed 41 runs".
    pub fn done_to(self, count: usize) -> String {
        let (verb, noun) = match self {
            Self::Confirm => ("confirmed", "run"),
            Self::Discard | Self::DiscardSuperseded => ("discarded", "run"),
            Self::Remind => ("sent", "reminder"),
            Self::Apply => ("started", "run"),
            Self::Plan | Self::Refresh => ("started", "plan"),
            Self::Rollout => ("started", "rollout"),
        };
        format!("{verb} {}", counted(count, noun))
    }
}

impl Rule {
    pub fn is_on(&self, kind: &str) -> bool {
        let is_in_a_family = kind
            .split('.')
            .nth(1)
            .is_some_and(|it| FAMILIES.contains(&it));
        is_in_a_family && self.types().iter().any(|it| it.matches(kind))
    }

    pub fn types(&self) -> &[TypePattern] {
        match &self.trigger {
            Trigger::Events(types) => types,
            Trigger::Schedule(_) => &[],
        }
    }

    /// It has waited anyway, and acts only on a run that still waits. So being late does no harm.
    pub fn may_be_late(&self) -> bool {
        self.after.is_some() && self.action.is_on_a_run()
    }

    pub fn condition(&self) -> Option<String> {
        self.selector.condition.as_ref().map(ToString::to_string)
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        match &self.trigger {
            Trigger::Events(_) => None,
            Trigger::Schedule(schedule) => Some(schedule),
        }
    }

    /// Between two workspaces of one scheduled time. It stays a little under the rule's rate.
    pub fn pace(&self) -> Duration {
        Duration::from_secs(4000) / self.max_per_hour.max(1)
    }

    /// Its targets, if it has some and none is a pattern.
    pub fn named_targets(&self) -> Option<Vec<Workspace>> {
        let name = |it: &WorkspacePattern| {
            it.as_str()
                .parse()
                .ok()
                .filter(|_| !it.as_str().contains('*'))
        };
        self.targets
            .iter()
            .map(name)
            .collect::<Option<Vec<_>>>()
            .filter(|it| !it.is_empty())
    }

    /// Where it acts. It has no `if`.
    pub fn reach(&self) -> Selector {
        match self.action {
            Action::Rollout => Selector::default(),
            _ if self.targets.is_empty() => Selector {
                condition: None,
                ..self.selector.clone()
            },
            _ => Selector::of_workspaces(self.targets.clone()),
        }
    }

    /// A machine, with only the scopes that its action takes.
    pub fn principal(&self) -> Principal {
        use Scope::{Approve, Configure, Operate, Plan, Read};
        let scopes: &[_] = match self.action {
            _ if self.dry_run => &[Read],
            Action::Remind => &[Read],
            Action::Confirm => &[Read, Approve],
            Action::Discard | Action::DiscardSuperseded => &[Read, Operate],
            Action::Plan | Action::Refresh => &[Read, Plan],
            Action::Apply if self.confirm == Confirm::Manual => &[Read, Operate],
            Action::Apply => &[Read, Operate, Approve],
            Action::Rollout => &[Read, Operate, Approve, Configure],
        };
        let mut principal = Principal::limited(
            format!("rule:{}", self.name),
            Via::Rule,
            scopes,
            self.reach(),
        );
        principal.method = Method::Rule;
        principal
    }

    pub fn needs_reports(&self) -> bool {
        self.types().iter().any(TypePattern::names_reports) || self.selector.uses(Variable::Report)
    }

    pub fn needs_index(&self) -> bool {
        let lists_workspaces = self.action.starts_an_operation()
            && self.named_targets().is_none()
            && (self.schedule().is_some() || !self.targets.is_empty());
        lists_workspaces
            || self.selector.goes_by_labels()
            || self.selector.uses(Variable::Workspace)
    }

    /// Why it may not start yet another run at the end of `chain`.
    pub fn objection_to(&self, chain: &[RuleName]) -> Option<String> {
        let own = chain.iter().filter(|it| **it == self.name).count();
        let is_looping = own >= self.times as usize || chain.len() >= MAX_CHAIN;
        (is_looping && !self.action.is_on_a_run()).then(|| {
            let names = Vec::from_iter(chain.iter().map(RuleName::as_str)).join(" → ");
            format!(
                "this would go on in a loop: it follows from {names}, and `times` is {}",
                self.times
            )
        })
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Events(types) => write!(f, "on {}", listed(types, "or")),
            Self::Schedule(schedule) => write!(f, "at {schedule}"),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.action)?;
        if !self.targets.is_empty() {
            write!(f, " {}", listed(&self.targets, "and"))?;
        }
        write!(f, " {}", self.trigger)?;
        if self.schedule().is_none() || self.selector != Selector::default() {
            write!(f, ", for {}", self.selector)?;
        }
        self.after
            .map_or(Ok(()), |it| write!(f, ", after {}", Span(it)))
    }
}

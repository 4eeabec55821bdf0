//! What a plan would do and cost, and the limits on confirming it unseen.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    names::InvalidName,
    resources::{AddressPattern, Changes, Resource},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanSummary {
    pub plan: Option<Plan>,
    pub cost: Option<Cost>,
}

/// The counts are null until the plan has finished.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// TFE's word, such as `running`, `finished` or `errored`.
    pub status: String,
    pub additions: Option<u32>,
    pub changes: Option<u32>,
    pub destructions: Option<u32>,
    pub imports: Option<u32>,
}

/// Monthly costs, in US dollars. They are null unless the estimate has finished.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// TFE's word, such as `queued`, `finished`, `errored` or `skipped_due_to_targeting`.
    pub status: String,
    pub prior_monthly: Option<Money>,
    pub proposed_monthly: Option<Money>,
    /// With its sign, such as `+12.50`.
    pub delta_monthly: Option<Money>,
    /// How many resources TFE has no price for.
    pub unpriced_resources: Option<u32>,
    pub error: Option<String>,
}

impl Plan {
    pub fn is_finished(&self) -> bool {
        self.status == "finished"
    }

    fn finished_count(&self, count: Option<u32>) -> Option<u32> {
        count.filter(|_| self.is_finished())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = (
            self.finished_count(self.additions),
            self.changes,
            self.destructions,
        );
        let (Some(add), Some(change), Some(destroy)) = counts else {
            return f.write_str(&self.status);
        };
        if let Some(import @ 1..) = self.imports {
            write!(f, "{import} to import, ")?;
        }
        write!(f, "{add} to add, {change} to change, {destroy} to destroy")
    }
}

impl Cost {
    /// Why there is no estimate, if one was meant to be made and never will be.
    pub fn warning(&self) -> Option<String> {
        let failed = matches!(self.status.as_str(), "errored" | "skipped_due_to_targeting");
        failed.then(|| format!("no cost estimate: {self}"))
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status.as_str(), self.delta_monthly, &self.error) {
            ("finished", Some(delta), _) => {
                write!(f, "{} a month", delta.as_change())?;
                if let (Some(Money(prior)), Some(Money(proposed))) =
                    (self.prior_monthly, self.proposed_monthly)
                {
                    write!(f, " (${prior:.2} to ${proposed:.2})")?;
                }
                Ok(())
            }
            ("errored", _, Some(error)) => write!(f, "the estimate failed ({error})"),
            ("errored", ..) => f.write_str("the estimate failed"),
            ("skipped_due_to_targeting", ..) => f.write_str("skipped for a targeted plan"),
            ("pending" | "queued", ..) => f.write_str("not estimated yet"),
            ("unreachable", ..) => f.write_str("the run ended before the estimate"),
            (other, ..) => f.write_str(other),
        }
    }
}

/// A decimal amount. It is only compared and shown, never summed, so a float is exact enough.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Money(f64);

impl Money {
    /// Such as `+$12.50`.
    pub fn as_change(self) -> String {
        format!(
            "{}${:.2}",
            if self.0 < 0.0 { '-' } else { '+' },
            self.0.abs()
        )
    }
}

impl FromStr for Money {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite());
        // Adding zero turns a negative zero into the plain one.
        let money = amount.map(|amount| Self(amount + 0.0));
        money.ok_or_else(|| InvalidName::new(text, "an amount such as 12.50"))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cents = format!("{:.2}", self.0);
        let is_exact = cents.parse() == Ok(self.0);
        let sign = if f.sign_plus() && self.0 >= 0.0 {
            "+"
        } else {
            ""
        };
        write!(
            f,
            "{sign}{}",
            if is_exact { cents } else { self.0.to_string() }
        )
    }
}

impl Serialize for Money {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "write an amount such as 12.50")]
        enum Written {
            Text(String),
            Number(f64),
        }
        let text = match Written::deserialize(from)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

/// Beyond these, or without the figure that one of them needs, a person must confirm.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guards {
    /// The most resources that the plan may destroy. A replacement counts.
    pub max_destroy: Option<u32>,
    /// The most that the monthly cost may rise.
    pub max_cost_increase: Option<Money>,
    /// Resources that the plan may not change in any way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<AddressPattern>,
    /// Resources that it may not delete or replace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prevent_destroy: Vec<AddressPattern>,
}

impl Guards {
    pub fn need_resources(&self) -> bool {
        !self.protect.is_empty() || !self.prevent_destroy.is_empty()
    }

    pub fn objection(&self, figures: &PlanSummary, changes: Option<&Changes>) -> Option<String> {
        let destroyed =
            (figures.plan.as_ref()).and_then(|plan| plan.finished_count(plan.destructions));
        let cost = figures
            .cost
            .as_ref()
            .filter(|cost| cost.status == "finished");
        let by_plan = self.max_destroy.and_then(|most| match destroyed {
            None => Some("TFE does not say how many resources the plan destroys".to_owned()),
            Some(count) => (count > most).then(|| {
                let resources = super::text::counted(count as usize, "resource");
                format!("the plan destroys {resources}, and the guard allows {most}")
            }),
        });
        let by_cost = self.max_cost_increase.and_then(|most| {
            match cost.and_then(|cost| cost.delta_monthly) {
                None => Some("the cost guard needs an estimate, and the run has none".to_owned()),
                Some(rise) => (rise > most).then(|| {
                    format!("the monthly cost rises by ${rise}, and the guard allows ${most}")
                }),
            }
        });
        (self.objection_to_resources(changes))
            .or(by_plan)
            .or(by_cost)
    }

    fn objection_to_resources(&self, changes: Option<&Changes>) -> Option<String> {
        let guarded = |it: &Resource| {
            let if_destroyed = self.prevent_destroy.iter().filter(|_| it.action.destroys());
            let pattern =
                AddressPattern::first_to_match(self.protect.iter().chain(if_destroyed), it)?;
            Some(format!(
                "the plan would {it}, and a guard protects {pattern}"
            ))
        };
        let changes = changes.filter(|_| self.need_resources());
        let is_blind = self.need_resources() && !changes.is_some_and(|it| it.is_complete);
        let blind =
            "a guard needs the plan's whole list of resources, and runbell could not get it";
        (changes.and_then(|it| it.resources.iter().find_map(guarded)))
            .or_else(|| is_blind.then(|| blind.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(status: &str, delta: &str) -> Cost {
        Cost {
            status: status.into(),
            delta_monthly: delta.parse().ok(),
            ..Cost::default()
        }
    }

    #[test]
    fn a_delta_always_shows_its_sign_and_loses_no_digit() {
        for (delta, json, words) in [
            ("12.5", "+12.50", "+$12.50 a month"),
            ("-3", "-3.00", "-$3.00 a month"),
            ("-0.0", "+0.00", "+$0.00 a month"),
            ("0.0144", "+0.0144", "+$0.01 a month"),
        ] {
            let cost = cost("finished", delta);
            assert_eq!(format!("{:+}", cost.delta_monthly.unwrap()), json);
            assert_eq!(cost.to_string(), words);
        }
        assert!("NaN".parse::<Money>().is_err());
    }

    #[test]
    fn a_guard_allows_its_limit_and_objects_to_more_or_to_nothing() {
        let guards = Guards {
            max_destroy: Some(2),
            max_cost_increase: "10.10".parse().ok(),
            ..Guards::default()
        };
        for (destructions, cost, objection) in [
            (Some(2), Some(cost("finished", "10.1")), None),
            (Some(0), Some(cost("finished", "-500")), None),
            (Some(3), Some(cost("finished", "0")), Some("destroys 3")),
            (None, Some(cost("finished", "0")), Some("does not say")),
            (
                Some(0),
                Some(cost("finished", "10.101")),
                Some("rises by $10.101"),
            ),
            (Some(0), Some(cost("errored", "0")), Some("has none")),
            (Some(0), None, Some("has none")),
        ] {
            let plan = Plan {
                status: "finished".into(),
                destructions,
                ..Plan::default()
            };
            let figures = PlanSummary {
                plan: Some(plan),
                cost,
            };
            match (guards.objection(&figures, None), objection) {
                (Some(said), Some(expected)) => assert!(said.contains(expected), "{said}"),
                (said, expected) => assert_eq!(said.as_deref(), expected),
            }
            assert_eq!(Guards::default().objection(&figures, None), None);
        }
    }
}

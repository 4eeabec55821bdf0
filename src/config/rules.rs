//! `[[rules]]`.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Environment, Error, read_table,
    resolve::require,
    selector::written,
    sinks::Entry,
    source::explain,
    values::{Interval, List, Scalar},
};
use crate::domain::{
    calendar::{parse_cron, parse_zone},
    event::EventType,
    glob::{NamePattern, TypePattern, WorkspacePattern},
    names::{RuleName, Workspace},
    operation::Confirm,
    plan::{Guards, Money},
    report::Milestone,
    resources::AddressPattern,
    rule::{Action, FAMILIES, MAX_CHAIN, Rule, Schedule, Trigger},
    selector::{Selector, Tag, Variable},
    status::Phase,
    text::listed,
};

const MAX_RULES: usize = 200;
const MAX_PER_HOUR: u32 = 10_000;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Written {
    name: RuleName,
    on: Option<List<TypePattern>>,
    schedule: Option<String>,
    zone: Option<String>,
    workspaces: Option<List<WorkspacePattern>>,
    projects: Option<List<NamePattern>>,
    tags: Option<List<Tag>>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(rename = "do")]
    action: Action,
    after: Option<Interval>,
    target: Option<List<WorkspacePattern>>,
    file: Option<PathBuf>,
    confirm: Option<Confirm>,
    guards: Option<WrittenGuards>,
    drift: Option<Scalar<bool>>,
    times: Option<Scalar<u32>>,
    max_per_hour: Option<Scalar<u32>>,
    dry_run: Option<Scalar<bool>>,
}

/// The stored form would pass over a misspelt key.
#[derive(Deserialize, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct WrittenGuards {
    max_destroy: Option<Scalar<u32>>,
    max_cost_increase: Option<Money>,
    protect: List<AddressPattern>,
    prevent_destroy: List<AddressPattern>,
}

pub(super) fn resolve(
    written: Vec<Written>,
    environment: &Environment,
) -> Result<Vec<Rule>, Error> {
    let with_file = |entry: &Entry<'_>, it: Written| {
        let (file, rule) = (it.file.clone(), entry.rule(it)?);
        Ok(Rule {
            rollout: file.map(|it| entry.rollout(it)).transpose()?,
            ..rule
        })
    };
    resolve_each(written, environment, with_file)
}

fn resolve_each(
    written: Vec<Written>,
    environment: &Environment,
    resolve: impl Fn(&Entry<'_>, Written) -> Result<Rule, Error>,
) -> Result<Vec<Rule>, Error> {
    require(
        written.len() <= MAX_RULES,
        "rules",
        &format!("write at most {MAX_RULES}"),
    )?;
    let mut rules: Vec<Rule> = Vec::new();
    for (index, it) in written.into_iter().enumerate() {
        let entry = Entry {
            place: format!("rules[{index}]"),
            environment,
        };
        let is_new = rules.iter().all(|other| other.name != it.name);
        require(
            is_new,
            &entry.key("name"),
            "another rule has this name; choose a new one",
        )?;
        rules.push(resolve(&entry, it)?);
    }
    Ok(rules)
}

/// A file's `[[rules]]` as they are written, once they have been checked. The rest of it may need the service's secrets.
pub fn read_rules(path: &Path) -> Result<Vec<Map<String, Value>>, Error> {
    #[derive(Deserialize)]
    struct File<T> {
        #[serde(default = "Vec::new")]
        rules: Vec<T>,
    }
    let table = read_table(path)?;
    let written: File<Written> = serde_path_to_error::deserialize(table.clone())
        .map_err(|error| Error::new(error.path(), explain(error.inner().message())))?;
    resolve_each(written.rules, &Environment::default(), |entry, it| {
        entry.rule(it)
    })?;
    Ok(File::deserialize(table)
        .map_err(|error| Error::new("rules", error))?
        .rules)
}

/// One that is only to be tested. It comes from a caller, so its `file` is not read.
pub fn rule_on_trial(table: Map<String, Value>) -> Result<Rule, Error> {
    let written =
        serde_path_to_error::deserialize(table).map_err(|error| Error::new("rule", error))?;
    Entry {
        place: "rule".to_owned(),
        environment: &Environment::default(),
    }
    .rule(written)
}

impl Entry<'_> {
    fn rule(&self, mut it: Written) -> Result<Rule, Error> {
        self.refuse_other_actions_keys(&it)?;
        let (trigger, action) = (self.trigger(&mut it)?, it.action);
        let is_scheduled = matches!(trigger, Trigger::Schedule(_));
        let guards = it.guards.take().unwrap_or_default();
        let rule = Rule {
            selector: self.selector(written!(it))?,
            targets: self.patterns("target", it.target)?,
            after: it.after.map(|it| it.0),
            confirm: it.confirm.unwrap_or(Confirm::Auto),
            guards: Guards {
                max_destroy: guards.max_destroy.map(|it| it.0),
                max_cost_increase: guards.max_cost_increase,
                protect: guards.protect.0,
                prevent_destroy: guards.prevent_destroy.0,
            },
            raises_drift: it.drift.map_or(
                action == Action::Refresh || (action == Action::Plan && is_scheduled),
                |it| it.0,
            ),
            rollout: None,
            times: self.count("times", it.times, 1, MAX_CHAIN as u32)?,
            max_per_hour: self.count(
                "max_per_hour",
                it.max_per_hour,
                if is_scheduled { 1000 } else { 100 },
                MAX_PER_HOUR,
            )?,
            dry_run: it.dry_run.is_some_and(|it| it.0),
            name: it.name,
            trigger,
            action,
        };
        let is_target = |it: &WorkspacePattern| {
            it.as_str().contains('*') || it.as_str().parse::<Workspace>().is_ok()
        };
        require(
            rule.targets.iter().all(is_target),
            &self.key("target"),
            "write organization/name, or a pattern with *",
        )?;
        match is_scheduled {
            true => self.check_scheduled(&rule),
            false => self.check_events(&rule),
        }?;
        Ok(rule)
    }

    fn count(
        &self,
        field: &str,
        written: Option<Scalar<u32>>,
        default: u32,
        most: u32,
    ) -> Result<u32, Error> {
        let count = written.map_or(default, |it| it.0);
        require(
            (1..=most).contains(&count),
            &self.key(field),
            &format!("write a number from 1 to {most}"),
        )?;
        Ok(count)
    }

    fn refuse_other_actions_keys(&self, it: &Written) -> Result<(), Error> {
        let action = it.action;
        let keys = [
            ("target", it.target.is_some(), action.starts_an_operation()),
            ("file", it.file.is_some(), action == Action::Rollout),
            ("confirm", it.confirm.is_some(), action == Action::Apply),
            ("guards", it.guards.is_some(), action == Action::Apply),
            (
                "drift",
                it.drift.is_some(),
                matches!(action, Action::Plan | Action::Refresh),
            ),
            ("times", it.times.is_some(), !action.is_on_a_run()),
            (
                "after",
                it.after.is_some(),
                action != Action::DiscardSuperseded,
            ),
        ];
        let fix = format!("`do = \"{action}\"` has no such setting; remove it");
        keys.iter().try_for_each(|(field, is_set, fits)| {
            require(!is_set || *fits, &self.key(field), &fix)
        })?;
        require(
            action != Action::Rollout || it.file.is_some(),
            &self.key("file"),
            "name the rollout's file",
        )
    }

    fn trigger(&self, it: &mut Written) -> Result<Trigger, Error> {
        match (it.on.take(), it.schedule.take()) {
            (Some(types), None) => {
                require(
                    it.zone.is_none(),
                    &self.key("zone"),
                    "only a `schedule` has one; remove it",
                )?;
                require(
                    !types.0.is_empty(),
                    &self.key("on"),
                    "name an event type; docs/events.md lists them",
                )?;
                Ok(Trigger::Events(self.patterns("on", Some(types))?))
            }
            (None, Some(text)) => {
                let zone = it.zone.as_deref().map_or(Ok(TimeZone::UTC), parse_zone);
                Ok(Trigger::Schedule(Box::new(Schedule {
                    cron: parse_cron(&text).map_err(|fix| Error::new(self.key("schedule"), fix))?,
                    zone: zone.map_err(|fix| Error::new(self.key("zone"), fix))?,
                    text: text.trim().to_owned(),
                })))
            }
            _ => Err(Error::new(
                &self.place,
                "give either `on`, with event types, or `schedule`, with a cron expression",
            )),
        }
    }

    fn check_events(&self, rule: &Rule) -> Result<(), Error> {
        let known = || EventType::all().filter(|it| rule.is_on(&it.to_string()));
        if let Some(pattern) = rule
            .types()
            .iter()
            .find(|pattern| !known().any(|it| pattern.matches(&it.to_string())))
        {
            let families = listed(&FAMILIES, "or");
            return Err(Error::new(
                self.key("on"),
                format!("`{pattern}` matches no {families} event; docs/events.md lists them"),
            ));
        }
        let can_fit = |kind: EventType| match kind {
            EventType::RunEntered(phase) => rule.action.fits(phase),
            EventType::Report(Milestone::Final) => rule.action.fits(Phase::Applied),
            EventType::Workspace(_) => !rule.action.is_on_a_run(),
            _ => true,
        };
        let fix = format!(
            "none of these events is about a run that waits, so it could never {}; use runbell.report.plan or runbell.run.needs_confirmation",
            rule.action
        );
        require(known().any(can_fit), &self.key("on"), &fix)
    }

    fn check_scheduled(&self, rule: &Rule) -> Result<(), Error> {
        let has_selector = rule.selector != Selector::default();
        require(
            !rule.action.is_on_a_run(),
            &self.key("do"),
            "a schedule names no run; use `on`, with `after` for a delay",
        )?;
        require(
            rule.after.is_none(),
            &self.key("after"),
            "it counts from an event, so a schedule has none; remove it",
        )?;
        if let Some(condition) = &rule.selector.condition {
            condition
                .only_over(&[Variable::Workspace])
                .map_err(|error| Error::new(self.key("if"), error))?;
        }
        match rule.action {
            Action::Rollout => require(
                !has_selector,
                &self.place,
                "the rollout's file chooses the workspaces; remove the selector",
            ),
            _ => require(
                has_selector == rule.targets.is_empty(),
                &self.place,
                "choose the workspaces either by a selector or by `target`; workspaces = [\"*/*\"] means all",
            ),
        }
    }

    fn rollout(&self, path: PathBuf) -> Result<Value, Error> {
        let fault = |problem: &dyn std::fmt::Display| Error::new(self.key("file"), problem);
        let table = read_table(&path).map_err(|error| fault(&error))?;
        if let Some(key) = ["kind", "dry_run"]
            .into_iter()
            .find(|it| table.contains_key(*it))
        {
            return Err(fault(&format_args!(
                "{}: a rule's rollout applies; remove `{key}`",
                path.display()
            )));
        }
        serde_json::to_value(table).map_err(|error| fault(&error))
    }
}

//! The rules of a seed, and their invariant.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::invariants::{Outcome, ours};
use crate::{api, sim::Action};

/// `confirm` covers the workspaces that the policy does, and the ones that it does not. `again` would loop for ever.
pub const RULES: &str = r#"[
    { name = "confirm", on = "runbell.run.needs_confirmation", after = "3s", do = "confirm" },
    { name = "again", on = ["runbell.run.errored", "runbell.run.applied", "runbell.run.discarded"], do = "apply", guards = { protect = ["aws_db_instance.main"] } },
]"#;

impl Outcome {
    /// `nothing_is_confirmed_without_its_policies_met` holds for a rule as for anybody.
    pub fn a_rule_acts_once_for_a_cause_and_never_destroys(&self) -> Result<()> {
        let mut causes = BTreeSet::new();
        for operation in self
            .operations
            .iter()
            .filter(|it| it.created_by.starts_with("rule:"))
        {
            let cause = operation.message.as_deref().unwrap_or_default();
            ensure!(
                causes.insert(cause),
                "two operations for one cause: {cause}"
            );
            let parent = self
                .operations
                .iter()
                .find(|it| it.runs.iter().any(|run| cause.contains(run.as_str())));
            ensure!(
                parent.is_none_or(|it| it.created_by != operation.created_by),
                "{} is in a loop",
                operation.id
            );
        }
        let mut decided = BTreeSet::new();
        for firing in self
            .events
            .iter()
            .filter_map(|it| it.data_as::<api::Firing>())
        {
            ensure!(
                decided.insert((firing.rule.clone(), firing.cause.clone())),
                "{} decided twice on {}",
                firing.rule,
                firing.cause
            );
        }
        for run in &self.in_tfe {
            let by_rules = Vec::from_iter(ours(run).filter(|it| {
                it.comment
                    .as_ref()
                    .is_some_and(|it| it.contains("by rule:"))
            }));
            let is_harmless = by_rules.iter().all(|it| {
                it.action != Some(Action::Override)
                    && !(run.spec.destroy && it.action == Some(Action::Confirm))
            });
            ensure!(is_harmless, "a rule overrode or destroyed in {}", run.id);
        }
        Ok(())
    }
}

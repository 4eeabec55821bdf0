//! An event in words, for a person. Every text in it is foreign, and is cut to a length at which
//! the whole fits any chat service's message.

use serde::Deserialize;

use crate::{
    api::{
        AuditEntry, AuditResult, Details, Event, Excerpt, Findings, Firing, Operation, Phase,
        Report, Run, State, WorkspaceNotice,
    },
    domain::text::cut,
};

const MAX_FACT_LENGTH: usize = 250;
const MAX_TEXT_LENGTH: usize = 1200;
const MAX_DESTROYED: usize = 12;
/// Others are listed while there are fewer than this.
const MAX_RESOURCES: usize = 6;
const MAX_ADDRESS_LENGTH: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Neutral,
    Good,
    NeedsPerson,
    Bad,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Card {
    pub tone: Tone,
    pub title: String,
    pub is_destroy: bool,
    pub message: Option<String>,
    /// What is destroyed or replaced comes first, and any doubt about the list before that.
    pub resources: Option<String>,
    pub facts: Vec<(&'static str, String)>,
    pub checks: Option<String>,
    pub error: Option<String>,
    pub url: Option<String>,
}

impl Card {
    fn new(tone: Tone, place: impl std::fmt::Display, what: &str, message: Option<&str>) -> Self {
        Self {
            tone,
            title: format!("{}: {what}", fit(&place.to_string(), 100)),
            is_destroy: false,
            message: message
                .map(|text| {
                    fit(
                        text.trim().lines().next().unwrap_or_default(),
                        MAX_FACT_LENGTH,
                    )
                })
                .filter(|text| !text.is_empty()),
            resources: None,
            facts: Vec::new(),
            checks: None,
            error: None,
            url: None,
        }
    }

    pub fn fact(&mut self, label: &'static str, value: Option<impl ToString>) {
        self.facts
            .extend(value.map(|value| (label, fit(&value.to_string(), MAX_FACT_LENGTH))));
    }

    /// `details` are of the event's run, if it has one and they could be had.
    pub fn of_event(event: &Event, details: Option<&Details>) -> Self {
        #[derive(Deserialize, Default)]
        struct Other {
            message: Option<String>,
        }
        let family = event.kind.split('.').nth(1).unwrap_or_default();
        let card = match family {
            "policy" => event.data_as().map(|run| Self::of_breach(&run, details)),
            "rule" if event.needs_own_message() => {
                event.data_as().map(|run| Self::of_reminder(&run, details))
            }
            "rule" => event.data_as().map(|firing| Self::of_firing(&firing)),
            "audit" => event.data_as().map(|entry| Self::of_audit(&entry)),
            "run" | "approval" => event.data_as().map(|run| Self::of_run(&run, details)),
            "report" => event
                .data_as()
                .map(|it: Report| Self::of_findings(&it.run, Some(&it.findings))),
            "operation" => event
                .data_as()
                .map(|operation| Self::of_operation(&operation, details)),
            "workspace" => event
                .data_as()
                .map(|notice| Self::of_notice(&event.kind, &notice)),
            _ => None,
        };
        let other = || event.data_as::<Other>().unwrap_or_default().message;
        card.unwrap_or_else(|| {
            Self::new(
                Tone::Neutral,
                &event.subject,
                &event.kind,
                other().as_deref(),
            )
        })
    }

    pub fn of_run(run: &Run, details: Option<&Details>) -> Self {
        let Some(Details {
            run: fresh,
            findings,
            ..
        }) = details
        else {
            return Self::of_findings(run, None);
        };
        // The read fills in what webhooks leave out.
        let decisions = if fresh.version == run.version {
            &fresh.decisions
        } else {
            &run.decisions
        };
        let run = Run {
            destroy: run.destroy.or(fresh.destroy),
            decisions: decisions.clone(),
            ..run.clone()
        };
        Self::of_findings(&run, Some(findings))
    }

    fn of_reminder(run: &Run, details: Option<&Details>) -> Self {
        let Self { title, .. } = Self::new(
            Tone::NeedsPerson,
            &run.workspace,
            "still waits for a person",
            None,
        );
        let mut card = Self {
            title,
            ..Self::of_run(run, details)
        };
        card.fact(
            "Waiting since",
            Some(run.updated_at.strftime("%F %H:%M UTC")),
        );
        card
    }

    fn of_firing(firing: &Firing) -> Self {
        let tone = if firing.refused {
            Tone::NeedsPerson
        } else {
            Tone::Neutral
        };
        let mut card = Self::new(
            tone,
            format_args!("Rule {}", firing.rule),
            firing.result(),
            Some(&firing.detail),
        );
        card.fact("Workspace", firing.workspace.as_ref());
        card.fact("Cause", Some(&firing.cause));
        card
    }

    fn of_breach(run: &Run, details: Option<&Details>) -> Self {
        let what = if run.bypassed.is_some() {
            "APPLIED AROUND RUNBELL"
        } else {
            "GLASS BROKEN"
        };
        let Self { tone, title, .. } = Self::new(Tone::Bad, &run.workspace, what, None);
        Self {
            tone,
            title,
            ..Self::of_run(run, details)
        }
    }

    fn of_audit(entry: &AuditEntry) -> Self {
        let tone = if entry.result == AuditResult::Ok {
            Tone::Neutral
        } else {
            Tone::Bad
        };
        let what = format!("{} ({})", entry.action, entry.result);
        let mut card = Self::new(tone, entry.who(), &what, entry.detail.as_deref());
        card.fact("How", entry.how());
        card.fact("Workspace", entry.workspace.as_ref());
        card.fact("On", entry.subject.as_ref());
        card.fact("Comment", entry.comment.as_ref());
        card
    }

    fn of_findings(run: &Run, findings: Option<&Findings>) -> Self {
        let decided = run
            .decisions
            .last()
            .filter(|_| run.phase.waits_for_a_person() && !run.needs_person);
        let (tone, what) = match (run.phase, decided) {
            (_, Some(decision)) => (Tone::Neutral, decision.action.done()),
            _ if run.lost => (Tone::Bad, "deleted in TFE"),
            _ if run.stuck => (Tone::Bad, "stuck"),
            _ if run.freeze.is_some() => (Tone::Neutral, "frozen"),
            (Phase::NeedsConfirmation, _) => (Tone::NeedsPerson, "needs confirmation"),
            (Phase::NeedsOverride, _) => (Tone::NeedsPerson, "needs an override"),
            (Phase::Applied, _) => (Tone::Good, "applied"),
            (Phase::PlanFinished, _) => (Tone::Good, "plan finished"),
            (Phase::Errored, _) => (Tone::Bad, "errored"),
            (Phase::Unknown, _) => (Tone::Neutral, "in a status that runbell does not know"),
            (phase, _) => (Tone::Neutral, phase.into()),
        };
        let mut card = Self::new(tone, &run.workspace, what, run.written_message());
        card.url.clone_from(&run.url);
        card.is_destroy = run.destroy == Some(true);
        card.fact(
            "Status",
            Some(&run.status).filter(|_| run.phase == Phase::Unknown || run.stuck),
        );
        card.fact("Started by", run.created_by.as_ref());
        for (label, text) in run.policy_facts() {
            card.fact(label, Some(text));
        }
        card.explain(run, findings, run.phase == Phase::Errored);
        for decision in run.decisions.iter().rev().take(3).rev() {
            let why = decision
                .comment
                .as_ref()
                .map(|comment| format!(": {comment}"));
            card.fact(
                "Decision",
                Some(format!("{decision}{}", why.unwrap_or_default())),
            );
        }
        card
    }

    fn explain(&mut self, run: &Run, findings: Option<&Findings>, has_failed: bool) {
        let nothing = Findings::default();
        let findings = findings.unwrap_or(&nothing);
        let Excerpt {
            shown,
            rest,
            warning,
        } = findings.excerpt(run, MAX_DESTROYED, MAX_RESOURCES);
        let warning =
            warning.map(|it| format!("⚠ {}", fit(&it, MAX_FACT_LENGTH).replace('\n', " ")));
        let lines = shown
            .iter()
            .map(|it| format!("{} {}", it.action.word(), shortened(&it.name())));
        let lines = Vec::from_iter(warning.into_iter().chain(lines).chain(rest));
        self.resources = Some(lines.join("\n")).filter(|text| !text.is_empty());
        self.fact("Failed in", findings.failed_in.filter(|_| has_failed));
        let commit = findings.commit.as_ref().map(|commit| {
            let mut text: String = commit.sha.chars().take(7).collect();
            text.extend(commit.author.as_ref().map(|author| format!(" by {author}")));
            text.extend(commit.branch.as_ref().map(|branch| format!(" on {branch}")));
            text.extend(
                commit
                    .pull_request
                    .as_ref()
                    .map(|request| format!(", pull request {}", request.number)),
            );
            text
        });
        self.fact("Commit", commit);
        self.fact(
            "Plan",
            findings
                .plan
                .as_ref()
                .filter(|plan| plan.status == "finished"),
        );
        self.fact(
            "Cost",
            findings
                .cost
                .as_ref()
                .filter(|cost| cost.status == "finished" || cost.warning().is_some()),
        );
        let checks: Vec<_> = findings
            .checks
            .iter()
            .map(|check| check.lines().join("\n  "))
            .collect();
        self.checks =
            Some(fit(&checks.join("\n"), MAX_TEXT_LENGTH)).filter(|text| !text.is_empty());
        self.error = findings
            .error
            .as_deref()
            .filter(|_| has_failed)
            .map(|text| fit(text, MAX_TEXT_LENGTH));
    }

    fn of_operation(operation: &Operation, details: Option<&Details>) -> Self {
        let tone = match operation.state {
            State::Waiting => Tone::NeedsPerson,
            State::Succeeded => Tone::Good,
            State::Failed => Tone::Bad,
            _ => Tone::Neutral,
        };
        let what = format!("{} {}", operation.kind, operation.state);
        let mut card = Self::new(
            tone,
            &operation.workspace,
            &what,
            operation.message.as_deref(),
        );
        card.is_destroy = operation.kind == crate::api::Kind::Destroy;
        card.url = operation.run.as_ref().and_then(|run| run.url.clone());
        card.fact("Why", operation.detail.as_ref());
        card.fact("Started by", Some(&operation.created_by));
        if let Some(run) = &operation.run {
            card.explain(
                run,
                details.map(|it| &it.findings),
                operation.state == State::Failed,
            );
        }
        card
    }

    fn of_notice(kind: &str, notice: &WorkspaceNotice) -> Self {
        let (tone, what) = match kind.rsplit('.').next().unwrap_or_default() {
            "drifted" => (Tone::NeedsPerson, "has drifted"),
            "drift_cleared" => (Tone::Good, "has no drift any more"),
            "check_failed" => (Tone::Bad, "a health check failed"),
            "assessment_failed" => (Tone::Bad, "the health assessment failed"),
            "auto_destroy_reminder" => (Tone::NeedsPerson, "will be destroyed automatically"),
            "auto_destroy_results" => (Tone::Neutral, "result of the automatic destroy"),
            "change_request" => (Tone::NeedsPerson, "a change is requested"),
            "deleted" => (Tone::Neutral, "was deleted"),
            _ => (Tone::Neutral, "a notification"),
        };
        let mut card = Self::new(tone, &notice.workspace, what, notice.message.as_deref());
        if let Some(it) = &notice.assessment {
            card.fact(
                "Resources drifted",
                it.resources_drifted.filter(|count| *count > 0),
            );
            card.fact("Checks failed", it.checks_failed.filter(|count| *count > 0));
        }
        if let Some(it) = &notice.auto_destroy {
            card.fact("Due", it.due_at);
            card.fact("Run", it.run_status.as_ref());
            card.fact("Error", it.error.as_ref());
        }
        if let Some(it) = &notice.change_request {
            card.fact("Subject", it.subject.as_ref());
            card.fact("Requested by", it.created_by.as_ref());
            card.url.clone_from(&it.url);
        }
        card
    }
}

/// A control character would show as nothing and take six bytes of JSON.
fn fit(text: &str, longest: usize) -> String {
    let text = cut(
        &text.replace(|c: char| c.is_control() && c != '\n', " "),
        longest,
    );
    // Teams counts bytes, of which a character can have four.
    match text.len() + text.matches(['"', '\\']).count() > 2 * longest {
        true => cut(&text, longest / 2),
        false => text,
    }
}

/// From the front, since the end of an address says what it is.
fn shortened(address: &str) -> String {
    fit(
        &String::from_iter(address.chars().rev()),
        MAX_ADDRESS_LENGTH,
    )
    .chars()
    .rev()
    .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_text_takes_more_than_two_bytes_for_each_character_that_is_allowed() {
        for piece in ["a", "é", "語", "𝔘", "\"", "\"語語"] {
            let json = serde_json::to_string(&super::fit(&piece.repeat(900), 250)).unwrap();
            assert!((250..=502).contains(&json.len()), "{piece}");
        }
    }
}

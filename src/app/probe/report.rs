//! What the probe found. It holds no name, address or secret, so that it can be published.

use jiff::SignedDuration;
use serde::Serialize;

use crate::{
    app::doctor::{TOLERATED_SKEW, describe_skew},
    domain::{
        run::{Run, Source},
        trigger::Trigger,
    },
    tfe::{self, Server},
};

#[derive(Default, Serialize)]
pub struct Report {
    runbell: &'static str,
    /// Null for HCP Terraform.
    tfe_release: Option<String>,
    api_version: Option<String>,
    pub assumptions: Vec<Assumption>,
    /// False if it ended early; the reason is printed apart, since it can have names in it.
    pub completed: bool,
}

#[derive(Serialize)]
pub struct Assumption {
    pub name: Name,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Name {
    RateLimitHeaders,
    Clock,
    Search,
    WorkspaceListOrder,
    OrganizationListOrder,
    Comments,
    ActionComments,
    Webhooks,
    TriggerNames,
    WaitWebhook,
    EndWebhook,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Kept,
    Broken,
    Untested,
}

impl Name {
    /// What is assumed, and what to say where it does not hold.
    fn meaning(self) -> (&'static str, &'static str) {
        match self {
            Self::RateLimitHeaders => (
                "answers have rate-limit headers",
                "answers have no rate-limit headers, so after a 429 runbell waits a second",
            ),
            Self::Clock => (
                "TFE's clock agrees with this machine's",
                "runbell allows for TFE's clock",
            ),
            Self::Search => (
                "a search finds a run by its marker",
                "a search does not find a run by its marker; runbell does not rely on it",
            ),
            Self::WorkspaceListOrder => (
                "a workspace's runs are listed newest first",
                "a workspace's runs come in another order, so runbell reads the whole list",
            ),
            Self::OrganizationListOrder => (
                "an organization's runs are listed newest first",
                "an organization's runs come in another order, so runbell reads the whole list",
            ),
            Self::Comments => (
                "a run's comments are listed",
                "a run's comments are not listed, so runbell goes by its status and events",
            ),
            Self::ActionComments => (
                "a discard's comment is listed",
                "a discard's comment is not listed, so runbell goes by the run's status and events",
            ),
            Self::Webhooks => (
                "webhooks reach the service",
                "no webhook reached the service; see that it runs on this database, then run `runbell connect` and `runbell doctor`",
            ),
            Self::TriggerNames => (
                "runbell knows the triggers",
                "some triggers are new to runbell, and each costs a read",
            ),
            Self::WaitWebhook => (
                "a webhook says that a run waits",
                "no webhook said that the run waited, so people are asked only once a run is stale",
            ),
            Self::EndWebhook => (
                "a webhook says that a run has ended",
                "no webhook said that the run had ended, so that is noticed only once a run is stale",
            ),
        }
    }
}

impl Report {
    pub fn new() -> Self {
        Self {
            runbell: env!("CARGO_PKG_VERSION"),
            ..Self::default()
        }
    }

    /// runbell works around every other difference.
    pub fn is_sound(&self) -> bool {
        self.completed
            && !self
                .assumptions
                .iter()
                .any(|it| it.name == Name::Webhooks && it.verdict == Verdict::Broken)
    }

    pub(super) fn note_server(&mut self, server: Server, skew: Option<SignedDuration>) {
        let is_version = |text: &String| {
            text.len() <= 20
                && text
                    .chars()
                    .all(|it| it.is_ascii_digit() || "v.-".contains(it))
        };
        self.tfe_release = server.release.filter(is_version);
        self.api_version = server.api_version.filter(is_version);
        self.judge(Name::RateLimitHeaders, server.has_rate_limit_headers);
        match skew {
            Some(skew) => {
                let is_kept = skew.abs() <= TOLERATED_SKEW;
                self.judge_seeing(
                    Name::Clock,
                    is_kept,
                    (!is_kept).then(|| describe_skew(skew)),
                );
            }
            None => self.skip(Name::Clock, "TFE's answers have no date"),
        }
    }

    /// `tracked` is the run as the service has it.
    pub(super) fn note_webhooks(&mut self, tracked: Option<&Run>, has_waited: bool) {
        let steps = tracked.map(|run| run.timeline.steps()).unwrap_or_default();
        let steps = Vec::from_iter(steps.iter().filter(|it| it.source == Source::Webhook));
        self.judge(Name::Webhooks, !steps.is_empty());
        if steps.is_empty() {
            for name in [Name::TriggerNames, Name::WaitWebhook, Name::EndWebhook] {
                self.skip(name, "no webhook came");
            }
            return;
        }
        let triggers = Vec::from_iter(steps.iter().filter_map(|it| it.trigger.as_ref()));
        let names = Vec::from_iter(triggers.iter().map(|it| it.as_str())).join(", ");
        self.judge_seeing(
            Name::TriggerNames,
            triggers.iter().all(|it| it.is_known_for_runs()),
            Some(names),
        );
        let asks = |it: &&Trigger| it.asks_for_a_person() || it.may_be_a_stop();
        match has_waited {
            true => self.judge(
                Name::WaitWebhook,
                triggers.iter().any(asks) || steps.iter().any(|it| it.phase.waits_for_a_person()),
            ),
            false => self.skip(Name::WaitWebhook, NEVER_WAITED),
        }
        self.judge(Name::EndWebhook, steps.iter().any(|it| it.phase.is_final()));
    }

    /// `None` if there were too few runs to tell.
    pub(super) fn note(&mut self, name: Name, outcome: Result<Option<bool>, tfe::Error>) {
        match outcome {
            Ok(Some(is_kept)) => self.judge(name, is_kept),
            Ok(None) => self.skip(name, "there are too few runs to tell"),
            // TFE's own words can have names in them.
            Err(tfe::Error::Refused { status, .. }) => {
                self.skip(name, &format!("TFE answered {status}"))
            }
            Err(tfe::Error::NotFound) => self.skip(name, "TFE answered 404 Not Found"),
            Err(_) => self.skip(name, "TFE gave no clear answer"),
        }
    }

    pub(super) fn skip(&mut self, name: Name, why: &str) {
        let detail = format!("whether {}: {why}", name.meaning().0);
        self.assumptions.push(Assumption {
            name,
            verdict: Verdict::Untested,
            detail,
        });
    }

    fn judge(&mut self, name: Name, is_kept: bool) {
        self.judge_seeing(name, is_kept, None);
    }

    fn judge_seeing(&mut self, name: Name, is_kept: bool, seen: Option<String>) {
        let ((claim, otherwise), seen) = (
            name.meaning(),
            seen.map(|it| format!(" ({it})")).unwrap_or_default(),
        );
        let (verdict, detail) = match is_kept {
            true => (Verdict::Kept, format!("{claim}{seen}")),
            false => (Verdict::Broken, format!("{otherwise}{seen}")),
        };
        self.assumptions.push(Assumption {
            name,
            verdict,
            detail,
        });
    }
}

pub(super) const NEVER_WAITED: &str =
    "the run ended by itself; probe a workspace whose plan has changes";

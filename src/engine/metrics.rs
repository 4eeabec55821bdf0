//! Prometheus metrics. No label takes its value from outside, so each has few values.

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use strum::VariantArray;

use crate::{domain::status::Phase, tfe};

/// A counter with one label.
#[derive(Clone)]
pub struct Counters {
    label: &'static str,
    family: Family<[(&'static str, String); 1], Counter>,
}

impl Counters {
    pub fn add(&self, value: impl ToString, amount: usize) {
        let labels = [(self.label, value.to_string())];
        self.family.get_or_create(&labels).inc_by(amount as u64);
    }

    pub fn count(&self, value: impl ToString) {
        self.add(value, 1);
    }
}

pub struct Metrics {
    pub webhooks: Counters,
    pub webhook_secret_uses: Counters,
    pub webhook_seconds: Histogram,
    pub commits: Counter,
    pub events: Counters,
    pub run_moves: Counters,
    pub run_checks: Counters,
    pub unknown_statuses: Counter,
    pub responses: Counters,
    unfinished_runs: Family<[(&'static str, &'static str); 1], Gauge>,
    registry: Registry,
}

struct Builder(Registry);

impl Builder {
    fn add<M: Metric + Clone>(&mut self, name: &str, metric: M, help: &str) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn counters(&mut self, name: &str, label: &'static str, help: &str) -> Counters {
        let family = self.add(name, Family::default(), help);
        Counters { label, family }
    }
}

impl Metrics {
    pub(super) fn new(tfe: &tfe::Client, webhook_secrets: usize) -> Self {
        let mut it = Builder(Registry::with_prefix("runbell"));
        it.add("tfe_requests", tfe.made.clone(), "Calls to TFE's API");
        let metrics = Self {
            webhooks: it.counters("webhooks", "outcome", "Webhooks received"),
            webhook_secret_uses: it.counters(
                "webhook_secret_uses",
                "secret",
                "Webhooks verified by each secret, numbered from 0",
            ),
            webhook_seconds: it.add(
                "webhook_seconds",
                Histogram::new(exponential_buckets(0.000_5, 2.0, 14)),
                "Time from a webhook's verification to its commit",
            ),
            commits: it.add(
                "commits",
                Counter::default(),
                "Commits of webhooks and reads",
            ),
            events: it.counters("events", "type", "Events appended to the log"),
            run_moves: it.counters("run_moves", "source", "Changes of a run's status or phase"),
            run_checks: it.counters("run_checks", "result", "Deadlines of runs that passed"),
            unknown_statuses: it.add(
                "unknown_statuses",
                Counter::default(),
                "Times that a run entered a status that runbell does not know",
            ),
            responses: it.counters("http_responses", "code", "Answers sent"),
            unfinished_runs: it.add(
                "unfinished_runs",
                Family::default(),
                "Runs that have not ended",
            ),
            registry: it.0,
        };
        // A secret that is safe to retire shows as a zero, not as a missing line.
        (0..webhook_secrets).for_each(|index| metrics.webhook_secret_uses.add(index, 0));
        metrics
    }

    pub(super) fn set_unfinished_runs(&self, counts: &[(Phase, i64)]) {
        for phase in Phase::VARIANTS.iter().filter(|phase| !phase.is_final()) {
            let count = counts.iter().find(|(counted, _)| counted == phase);
            let gauge = self
                .unfinished_runs
                .get_or_create(&[("phase", phase.into())]);
            gauge.set(count.map_or(0, |(_, count)| *count));
        }
    }

    pub(super) fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.registry);
        text
    }
}

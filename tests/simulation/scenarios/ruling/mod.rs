//! Rules.

mod limits;
mod recipes;

use std::time::Duration;

use jiff::Timestamp;
use runbell::sim::{
    Changes, Check, Commit, Effect, Failure, Fault, Output, Person, Requests, RunId, RunSpec,
    Status,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    app::simulation::rig::{people::*, *},
    domain::time::{Clock, TimeExt},
};

const DEV: &str = "acme/dev-web";
const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

/// The keys of a rule in the manual, for an inline table.
fn recipe(name: &str) -> String {
    let entries = include_str!("../../../../docs/rules.md").split("[[rules]]\n");
    let mut entries = entries.filter(|it| it.starts_with(&format!("name = \"{name}\"\n")));
    Vec::from_iter(
        entries
            .next()
            .unwrap()
            .lines()
            .take_while(|it| it.contains(" = ")),
    )
    .join(", ")
}

fn listed(rules: &[String]) -> String {
    format!(
        "[{}]",
        Vec::from_iter(rules.iter().map(|it| format!("{{ {it} }}"))).join(", ")
    )
}

fn changing(address: &str, effect: Effect) -> RunSpec {
    RunSpec::default().changing([(address, effect)])
}

impl Rig {
    async fn ruled_by(rules: &[String]) -> Self {
        Self::start(&[("RULES", &listed(rules))]).await
    }

    /// The data of `runbell.rule.fired` or `refused`.
    async fn firings(&self, kind: &str) -> Vec<Value> {
        let page = self
            .get(&format!("/v1/events?limit=1000&type=runbell.rule.{kind}"))
            .await;
        Vec::from_iter(
            page["events"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["data"].clone()),
        )
    }

    /// Checks that there is one for each of `words`, and that its detail has them.
    async fn assert_firings(&self, kind: &str, words: &[&str]) {
        let found = self.firings(kind).await;
        let fits = |(it, words): (&Value, &&str)| it["detail"].as_str().unwrap().contains(words);
        assert!(
            found.len() == words.len() && found.iter().zip(words).all(fits),
            "{found:#?}"
        );
    }

    /// Where the run stands once everything has had time to act on it.
    async fn fate_of(&self, workspace: &str, spec: RunSpec) -> (RunId, Status) {
        let run = self.sim.start_run(workspace, spec);
        sleep(5 * MINUTE).await;
        (run, self.status_of(run))
    }

    /// Of the first rule.
    async fn next_firing(&self) -> Timestamp {
        let rules = self.get("/v1/rules").await;
        rules["rules"][0]["next_at"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    fn status_of(&self, run: RunId) -> Status {
        self.sim.run(run).unwrap().status()
    }

    async fn try_rule(&self, keys: &str) -> Value {
        let rule: toml::Table = format!("rule = {{ {keys} }}").parse().unwrap();
        let reply = self.post_as(ADMIN, "/v1/rules/test", json!(rule)).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.json
    }
}

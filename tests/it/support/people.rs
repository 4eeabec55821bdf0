//! People and a policy, for the tests on the virtual clock and those of the real binary.

use std::fmt::Display;

use runbell::sim::{RunId, RunSpec};
use serde_json::Value;

use super::{Reply, Rig};

pub const PROD: &str = "acme/prod-db";

/// The simulator credits runs and commits to `dev-1`. Each token's secret is its name.
pub const TEAM: [(&str, &str); 2] = [
    (
        "PEOPLE",
        "[
            { name = 'dev-1', tfe = 'dev-1', vcs = 'dev-1', slack = 'UDEV' },
            { name = 'dev-2', tfe = 'dev-2', vcs = '@dev2', slack = 'UBOSS', sso = 'dev-2@example.com' },
            { name = 'dev-3', tfe = 'dev-3', groups = 'security' },
            { name = 'dev-4', tfe = [], vcs = [] },
            { name = 'dev-5' },
        ]",
    ),
    (
        "TOKENS",
        "[
            { name = 'root', token = 'admin-token', scopes = 'admin' },
            { name = 'reader', token = 'reader', scopes = 'read' },
            { name = 'prod-auditor', token = 'prod-auditor', scopes = ['read', 'audit'], workspaces = 'acme/prod-*' },
            { name = 'one', token = 'one', scopes = 'admin', person = 'dev-1' },
            { name = 'two', token = 'two', scopes = 'admin', person = 'dev-2' },
            { name = 'two-again', token = 'two-again', scopes = 'admin', person = 'DEV-2@example.com' },
            { name = 'three', token = 'three', scopes = ['read', 'approve'], person = 'dev-3' },
            { name = 'four', token = 'four', scopes = ['read', 'approve'], person = 'dev-4' },
            { name = 'five', token = 'five', scopes = ['read', 'approve'], person = 'dev-5' },
            { name = 'on-call', token = 'on-call', scopes = ['read', 'approve', 'override', 'break_glass'], person = 'dev-1' },
        ]",
    ),
];

/// One policy over `acme/prod-*`, with these keys.
pub fn production(keys: &str) -> String {
    format!("[{{ name = 'production', workspaces = 'acme/prod-*', {keys} }}]")
}

impl Rig {
    pub async fn under(policies: &str) -> Self {
        Self::start(&[TEAM[0], TEAM[1], ("POLICIES", policies)]).await
    }

    /// One that `dev-1` started in TFE.
    pub async fn waiting_in_prod(&self) -> RunId {
        self.run_in(PROD, RunSpec::default(), "needs_confirmation")
            .await
    }

    /// Confirms, and returns the approvals of the answer, as in "1 of 2".
    pub async fn approve(&self, token: &str, run: impl Display) -> String {
        let Reply {
            status, json, text, ..
        } = self.act_as(token, run, "confirm").await;
        assert_eq!(status, 202, "{text}");
        format!(
            "{} of {}",
            json["approvals"]["have"], json["approvals"]["need"]
        )
    }

    /// Oldest first.
    pub async fn audit(&self, filter: &str) -> Vec<Value> {
        let page = self.get(&format!("/v1/audit?limit=1000&{filter}")).await;
        page["entries"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .cloned()
            .collect()
    }

    /// Each as "who action result".
    pub async fn audit_lines(&self, filter: &str) -> Vec<String> {
        let line = |it: &Value| {
            ["by", "action", "result"]
                .map(|key| it[key].as_str().unwrap_or("-"))
                .join(" ")
        };
        self.audit(filter).await.iter().map(line).collect()
    }
}

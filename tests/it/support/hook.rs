//! Webhooks written by hand, for what the simulator would never send.

use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub fn sign(secret: &str, body: &[u8]) -> String {
    let mac = Hmac::<sha2::Sha512>::new_from_slice(secret.as_bytes()).unwrap();
    hex::encode(mac.chain_update(body).finalize().into_bytes())
}

pub fn example(name: &str) -> Vec<u8> {
    std::fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/payloads")
            .join(name),
    )
    .unwrap()
}

#[derive(Clone)]
pub struct Hook(pub Value);

impl Hook {
    /// In the workspace `acme/RUN`, so that runs do not queue behind each other.
    pub fn new(run: &str, trigger: &str, status: &str) -> Self {
        let mut body: Value = serde_json::from_slice(&example("run-v1.json")).unwrap();
        body["run_id"] = json!(run);
        body["run_url"] = json!(format!("https://tfe.example.com/app/acme/{run}/runs/{run}"));
        body["run_created_by"] = json!("dev-1");
        body["notifications"][0]["trigger"] = json!(format!("run:{trigger}"));
        body["notifications"][0]["run_status"] = json!(status);
        let now = Timestamp::now();
        Self(body)
            .within(&format!("acme/{run}"))
            .with("run_created_at", tfe_time(now))
            .at(now)
    }

    /// One webhook that takes a run through the first `steps` of ten statuses: an event for each.
    pub fn life(run: &str, steps: usize) -> Self {
        let statuses = [
            "pending",
            "plan_queued",
            "planning",
            "planned",
            "cost_estimated",
            "policy_checked",
            "confirmed",
            "apply_queued",
            "applying",
            "applied",
        ];
        let hook = Self::new(run, "planning", "");
        let entries = statuses[..steps].iter().map(|status| {
            let mut entry = hook.0["notifications"][0].clone();
            entry["run_status"] = json!(status);
            entry
        });
        let entries = Vec::from_iter(entries);
        hook.with("notifications", entries)
    }

    pub fn within(self, workspace: &str) -> Self {
        let (organization, name) = workspace.split_once('/').unwrap();
        self.with("organization_name", organization)
            .with("workspace_name", name)
            .with("workspace_id", format!("ws-{organization}-{name}"))
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }

    pub fn at(mut self, time: Timestamp) -> Self {
        self.0["notifications"][0]["run_updated_at"] = tfe_time(time).into();
        self
    }

    pub fn seconds_on(self, seconds: i64) -> Self {
        self.at(Timestamp::now() + SignedDuration::from_secs(seconds))
    }

    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.0).unwrap()
    }
}

fn tfe_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S.000Z").to_string()
}

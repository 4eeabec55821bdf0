//! Fetching a run's logs.

use serde::Deserialize;

use super::{
    client::Session,
    error::{Result, optional},
    lenient::Lenient,
    log_text::{self, END},
    parts::{FullRun, Stage},
};
use crate::domain::details::{Check, CheckKind, LogKind};

const CHUNK: usize = 1 << 20;
/// Errors come last, so the extract of a longer log misses them.
const MOST_CHUNKS: usize = 32;

/// Whole lines of a log, as TFE wrote them.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    pub is_last: bool,
}

impl Chunk {
    /// How far it takes the offset.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn text(&self) -> String {
        log_text::readable(&self.bytes)
    }
}

impl Session<'_> {
    /// Of the plan or the apply.
    pub async fn log(&self, run: &FullRun, kind: LogKind, offset: u64) -> Result<Chunk> {
        let Some(stage) = self.stage(run, kind).await? else {
            return Ok(Chunk {
                is_last: true,
                ..Chunk::default()
            });
        };
        self.chunk(&stage, offset).await
    }

    /// The first few errors in the log of whichever of the two failed.
    pub async fn error_extract(&self, run: &FullRun) -> Result<Option<String>> {
        for kind in [LogKind::Apply, LogKind::Plan] {
            let Some(stage) = self
                .stage(run, kind)
                .await?
                .filter(|it| it.status == "errored")
            else {
                continue;
            };
            let (mut extract, mut offset) = (log_text::Extract::default(), 0);
            for _ in 0..MOST_CHUNKS {
                let chunk = self.chunk(&stage, offset).await?;
                extract.read(&chunk.bytes);
                offset += chunk.size();
                if chunk.is_last {
                    break;
                }
            }
            return Ok(extract.finish());
        }
        Ok(None)
    }

    /// The output of the Sentinel checks, and each policy's result in the evaluations.
    pub async fn policy_log(&self, checks: &[Check]) -> Result<String> {
        #[derive(Deserialize, Default)]
        #[serde(default, rename_all = "kebab-case")]
        struct SetOutcome {
            policy_set_name: String,
            outcomes: Lenient<Vec<Outcome>>,
        }
        #[derive(Deserialize, Default)]
        #[serde(default)]
        struct Outcome {
            policy_name: String,
            enforcement_level: String,
            status: String,
        }
        let mut text = String::new();
        for check in checks {
            text += &(check.lines().join("\n  ") + "\n");
            if check.kind == CheckKind::PolicyCheck {
                let call = self.get(
                    "read_policy_output",
                    &["policy-checks", &check.id, "output"],
                );
                let read = |body: &[u8]| Ok(log_text::readable(body));
                text += &optional(self.send(&call.download(), read).await)?.unwrap_or_default();
            }
            for evaluation in &check.evaluations {
                let path = ["policy-evaluations", &evaluation.id, "policy-set-outcomes"];
                let sets = self.all_pages::<SetOutcome>(self.get("list_policy_outcomes", &path));
                for set in optional(sets.await)?.unwrap_or_default().0 {
                    let SetOutcome {
                        policy_set_name: set,
                        outcomes,
                    } = set.attributes;
                    for Outcome {
                        policy_name,
                        enforcement_level,
                        status,
                    } in outcomes.or_default()
                    {
                        text +=
                            &format!("    {set}/{policy_name} ({enforcement_level}): {status}\n");
                    }
                }
            }
        }
        Ok(text)
    }

    async fn stage(&self, run: &FullRun, kind: LogKind) -> Result<Option<Stage>> {
        let part = match kind {
            LogKind::Apply => self.part(run, "apply", "applies"),
            _ => self.part(run, "plan", "plans"),
        };
        Ok(part.await?.map(|part| part.attributes))
    }

    async fn chunk(&self, stage: &Stage, offset: u64) -> Result<Chunk> {
        let status = stage.status.as_str();
        let has_ended = matches!(status, "finished" | "errored" | "canceled" | "unreachable");
        let mut bytes = match stage
            .log_read_url
            .0
            .clone()
            .filter(|_| status != "unreachable")
        {
            Some(mut url) => {
                (url.query_pairs_mut())
                    .append_pair("limit", &CHUNK.to_string())
                    .append_pair("offset", &offset.to_string());
                optional(self.client.download(url).await)?.unwrap_or_default()
            }
            None => Vec::new(),
        };
        // The closing mark may be missing, and an empty read ends only a stage that has ended.
        let is_full = bytes.len() >= CHUNK;
        let is_last = bytes.last() == Some(&END) || (has_ended && bytes.is_empty());
        let line_end = bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map(|end| end + 1);
        match line_end {
            _ if is_last => {}
            Some(end) => bytes.truncate(end),
            None if is_full || has_ended => {}
            None => bytes.clear(),
        }
        Ok(Chunk { bytes, is_last })
    }
}

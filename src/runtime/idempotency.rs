//! `Idempotency-Key`: a repeated request gets the first answer, and has no second effect.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::to_raw_value;
use sha2::{Digest, Sha256};

use super::{Error, Result, Runtime, UnitOfWork};
use crate::{
    domain::{
        access::{Method, Principal},
        time::TimeExt,
    },
    store::{FirstAnswer, Reader},
};

pub const REPLAY_TIME: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, Default)]
pub struct IdempotencyKey(pub Option<String>);

/// The digests of one principal's key and of the request that came with it, if there is a key.
pub struct Replay(Option<(String, String)>);

impl IdempotencyKey {
    pub fn of(&self, principal: &Principal, request: &impl Serialize) -> Result<Replay> {
        match self.id(principal)? {
            Some(id) => Ok(Replay(Some((id, digest(request)?)))),
            None => Ok(Replay(None)),
        }
    }

    /// Whether a request with this key has been taken, so that another would only replay it.
    pub async fn is_used(&self, principal: &Principal, runtime: &Runtime) -> Result<bool> {
        let Some(id) = self.id(principal)? else {
            return Ok(false);
        };
        let mut reader = runtime.store.read();
        Ok(reader.first_answer(&id, runtime.now()).await?.is_some())
    }

    /// What it is stored under. Each principal has keys of its own.
    fn id(&self, principal: &Principal) -> Result<Option<String>> {
        self.0
            .as_ref()
            .map(|key| match &principal.identity {
                // Jobs with the same name can have different rights.
                Some(identity) => digest(&(&principal.name, identity, key)),
                // A person or a rule can have the name of a token.
                None if matches!(principal.method, Method::Sso | Method::Rule) => {
                    digest(&(&principal.name, principal.method, key))
                }
                None => digest(&(&principal.name, key)),
            })
            .transpose()
    }
}

fn digest(value: &impl Serialize) -> Result<String> {
    Ok(hex::encode(Sha256::digest(serde_json::to_vec(value)?)))
}

impl Replay {
    pub async fn first_answer<T: DeserializeOwned>(
        &self,
        reader: &mut Reader,
        now: Timestamp,
    ) -> Result<Option<T>> {
        let Some((key, request)) = &self.0 else {
            return Ok(None);
        };
        match reader.first_answer(key, now).await? {
            Some(first) if first.request != *request => Err(Error::KeyReused),
            Some(first) => Ok(Some(serde_json::from_str(first.answer.get())?)),
            None => Ok(None),
        }
    }

    /// In the transaction that has the effect, so that both commit or neither does.
    pub async fn save(self, work: &mut UnitOfWork<'_>, answer: &impl Serialize) -> Result<()> {
        if let Some((key, request)) = self.0 {
            let (answer, until) = (to_raw_value(answer)?, work.now.plus(REPLAY_TIME));
            let first = FirstAnswer { request, answer };
            work.tx.save_first_answer(&key, first, until).await?;
        }
        Ok(())
    }
}

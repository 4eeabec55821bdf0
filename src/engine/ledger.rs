//! The replicas' calls to TFE, counted together in the database.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    domain::time::TimeExt,
    store::{self, Store},
    tfe::Ledger,
};

const LIFETIME: Duration = Duration::from_mins(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spent {
    /// When each call leaves the window, oldest first.
    calls: Vec<Timestamp>,
    paused_until: Timestamp,
}

impl Ledger for Store {
    fn try_spend(
        &self,
        name: &'static str,
        ceiling: usize,
        window: Duration,
    ) -> BoxFuture<'_, Result<(), Duration>> {
        let spend = move |spent: &mut Spent, now: Timestamp| {
            spent.calls.retain(|leaves_at| *leaves_at > now);
            let in_the_way = spent.calls.iter().rev().nth(ceiling.saturating_sub(1));
            let free_at = in_the_way.map_or(now, |time| *time).max(spent.paused_until);
            if free_at > now {
                return Err(free_at.elapsed_since(now));
            }
            spent.calls.push(now.plus(window));
            Ok(())
        };
        Box::pin(async move { edit(self, name, spend).await.unwrap_or(Err(AFTER_FAILURE)) })
    }

    fn pause(&self, name: &'static str, duration: Duration) -> BoxFuture<'_, ()> {
        let pause = move |spent: &mut Spent, now: Timestamp| {
            spent.paused_until = spent.paused_until.max(now.plus(duration));
            Ok(())
        };
        // Should this fail, the others learn from their own 429.
        Box::pin(async move { drop(edit(self, name, pause).await) })
    }
}

async fn edit(
    store: &Store,
    name: &str,
    change: impl FnOnce(&mut Spent, Timestamp) -> Result<(), Duration>,
) -> store::Result<Result<(), Duration>> {
    let (mut tx, name) = (store.write().await?, format!("budget/{name}"));
    let now = Timestamp::now();
    let mut spent = tx.memo(&name, now).await?.unwrap_or_default();
    let outcome = change(&mut spent, now);
    if outcome.is_ok() {
        tx.keep_memo(&name, &spent, now.plus(LIFETIME)).await?;
        tx.commit().await?;
    }
    Ok(outcome)
}

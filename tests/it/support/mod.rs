mod asking;
mod browser;
mod database;
mod hook;
pub mod issuer;
pub mod one_run;
mod operations;
pub mod people;
pub mod postgres;
mod process;
mod proxy;
pub mod python;
mod raw;
mod receiver;
pub mod relay;
mod rig;
mod stream;
mod terraform;
pub mod tls;

use std::time::Duration;

pub use self::{
    asking::{ADMIN, QUICK, Reply, SECRET},
    browser::Visitor,
    hook::{Hook, example, sign},
    operations::{WEB, apply, failing},
    process::{Finished, Process},
    proxy::Exchange,
    raw::Raw,
    receiver::{Received, Receiver, Response, SINK_SECRET, sink},
    rig::Rig,
    stream::Stream,
    terraform::Terraform,
};

/// Only a failing test waits this long.
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(TIME_LIMIT, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// For conditions in another process, which cannot wake us.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

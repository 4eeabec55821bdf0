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

/// As `deploy/release/package` makes it, around this text for a program.
pub fn release_archive(program: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        Default::default(),
    ));
    for (name, text) in [("LICENSE", ""), ("runbell", program)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o755);
        archive
            .append_data(&mut header, name, text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

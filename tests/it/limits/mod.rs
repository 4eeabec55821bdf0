//! Whatever a client can grow has a limit, and past it webhooks and probes are still answered.
//!
//! The memory and the time that this takes are measured by the `overload` benchmark.

mod connections;
mod sizes;
mod uploads;

use crate::support::*;

async fn assert_alive(rig: &Rig, run: &str) {
    rig.deliver(Hook::life(run, 1)).await;
    assert_eq!(rig.get_as("", "/readyz").await.status, 200);
}

//! The fallback for webhooks that never came.
//!
//! `lane` decides when a tracked run is looked at, and `reads` how. `gaps` decides when an
//! organization may have runs that we never heard of, and `scans` finds them.

mod gaps;
mod lane;
mod reads;
mod scans;

use std::sync::Arc;

use tokio::task::JoinSet;

use super::Engine;

pub fn spawn(engine: &Arc<Engine>, tasks: &mut JoinSet<()>) {
    // Two lanes, so that hundreds of runs that wait for a person never hold up one at work.
    for resting in [false, true] {
        tasks.spawn(lane::run(engine.clone(), resting));
    }
    tasks.spawn(gaps::keep_heartbeat(engine.clone()));
    tasks.spawn(scans::run(engine.clone()));
    if let Some(interval) = engine.sweep.interval {
        tasks.spawn(gaps::keep_sweeping(engine.clone(), interval));
    }
}

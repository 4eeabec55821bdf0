//! Following runs. Whatever is learnt about one, from a webhook or a read, is recorded through here.

mod commits;
mod intake;
mod notices;
mod queue;
mod runs;

use std::sync::{Arc, atomic::AtomicUsize};

use jiff::Timestamp;
use tokio::sync::{Semaphore, mpsc, watch};

pub(super) use self::notices::announce_once;
pub use self::{intake::Hook, runs::History};
use super::access::Access;
use crate::{runtime::Runtime, tfe::signature::Verifier};

/// Waiters that read their run at once, and that have a place in the queue. Thousands can arrive together.
const MAX_LOOKS: usize = 64;

pub struct Tracking {
    runtime: Arc<Runtime>,
    access: Arc<Access>,
    secrets: watch::Sender<Verifier>,
    queue: mpsc::Sender<queue::Entry>,
    queued_bytes: Arc<Semaphore>,
    looks: Semaphore,
    hints: Semaphore,
    /// Signed webhooks that are not in the stored counts yet.
    pub(super) untallied_webhooks: AtomicUsize,
    /// When TFE last tested a notification configuration on this process, as it does when one is saved.
    pub(super) verified_at: watch::Sender<Timestamp>,
}

impl Tracking {
    /// Also returns the task that commits what is queued. No webhook is taken until [`Self::load`].
    pub fn new(
        runtime: Arc<Runtime>,
        access: Arc<Access>,
        queue_size: usize,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, entries) = mpsc::channel(queue_size);
        let tracking = Self {
            runtime: runtime.clone(),
            access,
            secrets: watch::Sender::default(),
            queue,
            queued_bytes: Arc::new(Semaphore::new(queue::MAX_QUEUED_BYTES)),
            looks: Semaphore::new(MAX_LOOKS),
            hints: Semaphore::new(MAX_LOOKS.min(queue_size.div_ceil(2))),
            untallied_webhooks: AtomicUsize::new(0),
            verified_at: watch::Sender::default(),
        };
        (tracking, queue::keep_committing(runtime, entries))
    }

    pub fn load(&self, secrets: Verifier) {
        // A secret that is safe to retire shows as a zero, not as a missing line.
        let uses = &self.runtime.metrics.webhook_secret_uses;
        uses.restart(0..secrets.secret_count());
        self.secrets.send_replace(secrets);
    }
}

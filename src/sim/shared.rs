//! The lock around the world, and the clock that fires its timers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::World;
use super::courier::Courier;
use super::options::FOREVER;

pub struct Shared {
    world: Mutex<World>,
    changed: watch::Sender<()>,
    /// Tells the clock that there may be an earlier timer or a webhook to send.
    clock: Notify,
    pub courier: Arc<Courier>,
    pub stopped: CancellationToken,
}

impl Shared {
    pub fn new(world: World, courier: Arc<Courier>) -> Arc<Self> {
        Arc::new(Self {
            world: Mutex::new(world),
            changed: watch::Sender::new(()),
            clock: Notify::new(),
            courier,
            stopped: CancellationToken::new(),
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&World) -> T) -> T {
        look(&self.lock())
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.send_replace(());
        self.clock.notify_one();
        result
    }

    /// Waits until `look` finds something.
    pub async fn find<T>(&self, mut look: impl FnMut(&World) -> Option<T>) -> T {
        // Subscribe before the first look, so that no change falls between the two.
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            // The sender is ours, so it cannot be gone.
            let _ = changes.changed().await;
        }
    }

    /// Runs `task` until it ends or the simulator stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    pub async fn keep_time(self: Arc<Self>) {
        loop {
            let (lanes, task_requests, next) = {
                let mut world = self.lock();
                world.fire_timers(Instant::now());
                let lanes = std::mem::take(&mut world.outbox.new_lanes);
                (
                    lanes,
                    std::mem::take(&mut world.task_requests),
                    world.next_timer(),
                )
            };
            self.changed.send_replace(());
            for run in lanes {
                self.spawn(self.courier.clone().serve_lane(self.clone(), run));
            }
            for (run, index) in task_requests {
                self.spawn(self.courier.clone().request_task(self.clone(), run, index));
            }
            let next = next.unwrap_or_else(|| Instant::now() + FOREVER);
            let _ = tokio::time::timeout_at(next, self.clock.notified()).await;
        }
    }

    /// A test's assertion may panic while it looks at the world; that leaves the world intact.
    fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

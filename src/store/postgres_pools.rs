//! Connections to PostgreSQL, and getting new ones when the old have gone silent.

use std::{
    io,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
    time::{Duration, Instant},
};

use sqlx::{
    PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

/// Longer than a frozen replica can hold the turn to write.
const TO_ACQUIRE: Duration = Duration::from_secs(10);
/// After a failover, the old server may never answer, nor close its connections.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct PostgresPools {
    options: Arc<PgConnectOptions>,
    current: Arc<RwLock<Generation>>,
}

struct Generation {
    reader: PgPool,
    writer: PgPool,
    probe: PgPool,
    made_at: Instant,
}

impl Generation {
    fn new(options: &PgConnectOptions) -> Self {
        Self {
            reader: pool(options, 7),
            probe: pool(options, 1),
            writer: pool(options, 1),
            made_at: Instant::now(),
        }
    }
}

impl PostgresPools {
    pub fn new(options: PgConnectOptions) -> Self {
        Self {
            current: Arc::new(RwLock::new(Generation::new(&options))),
            options: Arc::new(options),
        }
    }

    pub fn reader(&self) -> PgPool {
        self.current().reader.clone()
    }

    pub fn writer(&self) -> PgPool {
        self.current().writer.clone()
    }

    pub fn probe(&self) -> PgPool {
        self.current().probe.clone()
    }

    fn current(&self) -> RwLockReadGuard<'_, Generation> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// One that shares its connection with nobody.
    pub fn apart(&self) -> PgPool {
        pool(&self.options, 1)
    }

    /// Gives up on every connection if `work` gets no answer.
    pub async fn watch<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        let began = Instant::now();
        let outcome = tokio::time::timeout(SILENCE, work).await;
        if matches!(outcome, Err(_) | Ok(Err(sqlx::Error::PoolTimedOut))) {
            let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
            // Unless somebody has replaced them since.
            if current.made_at <= began {
                *current = Generation::new(&self.options);
            }
        }
        outcome.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
    }
}

fn pool(options: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(TO_ACQUIRE)
        .connect_lazy_with(options.clone())
}

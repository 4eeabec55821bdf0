//! How many requests are served at once, and how many bytes they may hold.
//!
//! Webhooks and probes take no part in this, and room is kept for them. Of the others, waits and
//! streams are refused first.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{FromRequestParts, Request},
    http::{Method, request::Parts},
    response::Response,
};

use super::{
    App,
    connections::{Connection, Connections},
    problem::{Failure, Kind, Result},
};
use crate::{
    domain::access::{Actor, Principal},
    runtime::span,
};

const MAX_STREAMS: usize = 1500;
const MAX_UPLOADS: usize = 64;
/// For the requests that are being served, and their answers until the clients have taken them.
const MAX_HELD_BYTES: usize = 64 << 20;
/// A request or an answer up to this size is not counted, so that large ones cannot starve it.
const SMALL_BYTES: usize = 8 << 10;

/// Shared by every listener.
pub struct Capacity {
    pub(super) connections: Arc<Connections>,
    requests: Arc<Pool>,
    waits: Arc<Pool>,
    streams: Arc<Pool>,
    uploads: Arc<Pool>,
    bytes: Arc<Pool>,
}

impl Capacity {
    pub fn new(connections: usize) -> Arc<Self> {
        let room = connections.div_ceil(8);
        let pool = |what, size| {
            Arc::new(Pool {
                what,
                size,
                used: 0.into(),
            })
        };
        Arc::new(Self {
            connections: Connections::new(connections),
            requests: pool("requests", connections.saturating_sub(room)),
            waits: pool("waiting clients", connections.saturating_sub(2 * room)),
            streams: pool("event streams", MAX_STREAMS),
            uploads: pool("uploads", MAX_UPLOADS),
            bytes: pool("bytes of requests and answers", MAX_HELD_BYTES),
        })
    }

    pub fn waiting_clients(&self) -> usize {
        self.waits.used.load(Relaxed)
    }
}

struct Pool {
    what: &'static str,
    size: usize,
    used: AtomicUsize,
}

/// Given back when it is dropped.
struct Share(Arc<Pool>, usize);

impl Pool {
    fn take(self: &Arc<Self>, amount: usize) -> Result<Share> {
        let share = self.overdraw(amount);
        if self.used.load(Relaxed) > self.size {
            let Self { what, size, .. } = **self;
            return Err(Kind::Overloaded.because(format!(
                "runbell is at its limit of {size} {what}; try again"
            )));
        }
        Ok(share)
    }

    fn overdraw(self: &Arc<Self>, amount: usize) -> Share {
        self.used.fetch_add(amount, Relaxed);
        Share(self.clone(), amount)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}

/// What one request has taken. It is given back when the last clone is dropped.
#[derive(Clone)]
pub struct Admission(Arc<Taken>);

struct Taken {
    capacity: Arc<Capacity>,
    connection: Arc<Connection>,
    is_intake: bool,
    is_static: bool,
    is_read: bool,
    has_begun: AtomicBool,
    shares: Mutex<Vec<Share>>,
    caller: Mutex<Option<Box<Actor>>>,
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.connection.await_request();
    }
}

impl Admission {
    /// For every request. As a layer it would cost each waiting client some kilobytes more.
    pub fn of(request: &mut Request, app: &App, connection: &Arc<Connection>) -> Result<Self> {
        let path = request.uri().path();
        let taken = Taken {
            capacity: app.capacity.clone(),
            connection: connection.clone(),
            is_intake: path.starts_with("/hooks/") || matches!(path, "/healthz" | "/readyz"),
            is_static: path.starts_with("/assets/") || path == "/openapi.json",
            is_read: request.method() != Method::POST,
            has_begun: false.into(),
            shares: Mutex::default(),
            caller: Mutex::default(),
        };
        let admission = Self(Arc::new(taken));
        // A write begins when its body has come.
        match admission.0.is_read {
            true => admission.begin()?,
            // Its answer cannot be refused, so none may begin while earlier answers overdraw the pool.
            false if !admission.0.is_intake => drop(app.capacity.bytes.take(0)?),
            false => {}
        }
        request.extensions_mut().insert(admission.clone());
        Ok(admission)
    }

    /// For the log, and for the audit log if the request is refused.
    pub fn note_caller(parts: &Parts, principal: &Principal) {
        if let Some(Self(taken)) = parts.extensions.get() {
            let mut caller = taken.caller.lock().unwrap_or_else(PoisonError::into_inner);
            if caller.replace(Box::new(principal.actor())).is_none() {
                span::record_principal(&principal.name);
            }
        }
    }

    pub fn take_caller(&self) -> Option<Actor> {
        let mut caller = self.0.caller.lock().unwrap_or_else(PoisonError::into_inner);
        caller.take().map(|it| *it)
    }

    /// Counts a large answer until the client has taken it.
    pub async fn hold_answer(self, response: Response) -> Result<Response> {
        let size = response.body().size_hint().exact().unwrap_or(0) as usize;
        if size <= SMALL_BYTES || self.0.is_static {
            return Ok(response);
        }
        let share = match self.0.is_read {
            true => self.0.capacity.bytes.take(size)?,
            false => self.0.capacity.bytes.overdraw(size),
        };
        let (parts, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, size).await;
        let answer = HeldAnswer {
            bytes: bytes.map_err(|error| Kind::Unavailable.because(error))?,
            _share: share,
        };
        Ok(Response::from_parts(
            parts,
            Body::from(Bytes::from_owner(answer)),
        ))
    }

    /// Once the request is whole, or is known to come from a caller.
    pub fn begin(&self) -> Result<()> {
        let Taken {
            capacity,
            connection,
            is_intake,
            has_begun,
            ..
        } = &*self.0;
        if has_begun.swap(true, Relaxed) {
            return Ok(());
        }
        let bytes = connection.begin_serving().ok_or_else(evicted)?;
        if *is_intake {
            return Ok(());
        }
        self.keep(capacity.requests.take(1)?);
        self.hold_bytes(bytes)
    }

    pub fn hold_bytes(&self, bytes: usize) -> Result<()> {
        if bytes > SMALL_BYTES {
            self.keep(self.0.capacity.bytes.take(bytes)?);
        }
        Ok(())
    }

    pub fn begin_wait(&self) -> Result<()> {
        self.begin_lasting()?;
        self.0.connection.record_wait();
        Ok(())
    }

    /// A stream outlasts its handler, so it also needs [`Self::kept_during`].
    pub fn begin_stream(&self) -> Result<()> {
        self.begin_lasting()?;
        self.keep(self.0.capacity.streams.take(1)?);
        Ok(())
    }

    fn begin_lasting(&self) -> Result<()> {
        self.begin()?;
        self.keep(self.0.capacity.waits.take(1)?);
        Ok(())
    }

    pub async fn kept_during<T>(self, work: impl Future<Output = T>) -> T {
        work.await
    }

    pub fn begin_upload(&self) -> Result<()> {
        self.begin()?;
        self.keep(self.0.capacity.uploads.take(1)?);
        Ok(())
    }

    /// Returns once the connection has been chosen to make room.
    pub async fn until_evicted(&self) -> Failure {
        self.0.connection.evicted.cancelled().await;
        evicted()
    }

    fn keep(&self, share: Share) {
        self.0
            .shares
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(share);
    }
}

fn evicted() -> Failure {
    Kind::Overloaded.because("too many requests are arriving at once, and this was among the largest or slowest; try again")
}

impl FromRequestParts<App> for Admission {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let admission = parts.extensions.get().cloned();
        admission.ok_or_else(|| {
            Kind::Unavailable.because("the request was not admitted, which is a bug")
        })
    }
}

/// Counts until its last byte has been written.
struct HeldAnswer {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for HeldAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

//! Long polls, which can outlast the rights that they began with.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Extension, Json,
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::BoxFuture};
use serde::Serialize;
use tokio::time::Instant;

use super::{
    App,
    admission::Admission,
    extract::bearer,
    problem::{Failure, Result},
};
use crate::{
    api::Span,
    domain::access::{Permit, authorize, rights::Read},
    runtime,
    services::Services,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_hours(1);

pub struct Waiter {
    services: Arc<Services>,
    token: String,
}

impl FromRequestParts<App> for Waiter {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let token = bearer(&parts.headers)?.to_owned();
        Permit::<Read>::from_request_parts(parts, app).await?;
        Admission::from_request_parts(parts, app)
            .await?
            .begin_wait()?;
        Ok(Self {
            services: app.services.clone(),
            token,
        })
    }
}

impl Waiter {
    /// Begins `wait` again, with the same deadline, whenever a reload changes the token's rights.
    pub fn wait<T: Serialize + 'static, F: Future<Output = runtime::Result<T>> + Send>(
        self,
        timeout: Option<Span>,
        wait: impl Fn(Arc<Services>, Permit<Read>, Instant) -> F + Send + 'static,
    ) -> LongPoll {
        let Self { services, token } = self;
        let deadline = Instant::now() + timeout.map_or(DEFAULT_WAIT, |it| it.0).min(MAX_WAIT);
        let answer = async move {
            loop {
                let permit = authorize(&services.access.authenticate(&token).await?, Read)?;
                tokio::select! {
                    biased;
                    () = services.access.revoked(&token, &permit) => {}
                    answer = wait(services.clone(), permit, deadline) => return Result::Ok(Json(answer?)),
                }
            }
        };
        let answer = answer.map(IntoResponse::into_response).boxed();
        LongPoll(Arc::new(Mutex::new(Some(answer))))
    }
}

/// An answer that is still to come. It leaves the router inside an empty response, so that the
/// router's own futures are freed before the wait begins.
#[derive(Clone)]
pub struct LongPoll(Arc<Mutex<Option<BoxFuture<'static, Response>>>>);

impl IntoResponse for LongPoll {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

impl LongPoll {
    pub fn take_from(response: &mut Response) -> Option<BoxFuture<'static, Response>> {
        response
            .extensions_mut()
            .remove::<Self>()?
            .0
            .lock()
            .ok()?
            .take()
    }
}

//! Uploading a configuration. It passes through to TFE as it comes, and is never held or stored.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, Bytes, HttpBody},
    extract::State,
    http::{HeaderMap, StatusCode},
};
use futures_util::stream;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::{
    App,
    admission::Admission,
    extract::{MAX_DISCARDED_BYTES, Query, bearer, cut_short, too_large},
    problem::{Failure, Kind, Result},
};
use crate::{
    api::{self, MAX_ARCHIVE_BYTES},
    domain::access::{Permit, rights::Upload},
};

const GZIP: [u8; 2] = [0x1f, 0x8b];
/// For the next piece of an archive, and for the rest of one that is refused.
const STALL_TIMEOUT: Duration = Duration::from_mins(1);

/// Check an upload before packing it
///
/// Needs the `configure` scope, and `operate` or, if it is speculative, `plan`.
#[utoipa::path(
    get, path = "/v1/configurations/destination", tag = "operations",
    params(api::UploadQuery),
    responses(
        (status = 200, description = "The upload would be taken", body = api::Destination),
        (status = 404, description = "There is no such workspace"),
        (status = 409, description = "runbell has no TFE token, or its settings refuse uploads to this workspace"),
        (status = 502, description = "TFE did not answer"),
    ),
)]
pub async fn check_upload(
    State(app): State<App>,
    permit: Permit<Upload>,
    Query(query): Query<api::UploadQuery>,
) -> Result<Json<api::Destination>> {
    Ok(Json(
        app.services.operations.destination(&permit, &query).await?,
    ))
}

/// Upload a configuration
///
/// It starts no run. Needs the `configure` scope, and `operate` or, if it is speculative, `plan`.
#[utoipa::path(
    post, path = "/v1/configurations", tag = "operations",
    params(api::UploadQuery),
    request_body(content = Vec<u8>, content_type = "application/gzip", description = "A tar.gz of at most 100 MiB"),
    responses(
        (status = 201, description = "TFE has it", body = api::Uploaded),
        (status = 404, description = "There is no such workspace"),
        (status = 409, description = "runbell has no TFE token, or its settings refuse uploads to this workspace"),
        (status = 413, description = "The archive is too large"),
        (status = 502, description = "TFE did not take it"),
    ),
)]
pub async fn upload_configuration(
    State(app): State<App>,
    permit: Permit<Upload>,
    Query(query): Query<api::UploadQuery>,
    admission: Admission,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<api::Uploaded>)> {
    app.services.runtime.require_writes()?;
    admission.begin_upload()?;
    let mut archive = Archive { body, received: 0 };
    let outcome = tokio::select! {
        outcome = pass_on(&app, &permit, query, &mut archive) => outcome,
        () = app.services.access.revoked(bearer(&headers)?, &permit) => {
            Err(Kind::BadToken.because("the token expired, or was removed or changed, during the upload"))
        }
    };
    if outcome
        .as_ref()
        .is_err_and(|it| it.kind != Kind::RequestTimeout)
    {
        let _ = timeout(STALL_TIMEOUT, archive.discard()).await;
    }
    Ok((StatusCode::CREATED, Json(outcome?)))
}

async fn pass_on(
    app: &App,
    permit: &Permit<Upload>,
    query: api::UploadQuery,
    archive: &mut Archive,
) -> Result<api::Uploaded> {
    let length = archive.body.size_hint().exact();
    if length > Some(MAX_ARCHIVE_BYTES as u64) {
        return Err(too_large(MAX_ARCHIVE_BYTES));
    }
    let mut start = Vec::new();
    while start.len() < GZIP.len()
        && let Some(piece) = archive.next_piece().await?
    {
        start.extend_from_slice(&piece);
    }
    if !start.starts_with(&GZIP) {
        return Err(Kind::InvalidRequest.because("send the configuration as a gzipped tar file"));
    }
    let pieces = stream::try_unfold(
        (Some(Bytes::from(start)), archive),
        async |(start, archive)| {
            let piece = match start {
                None => archive.next_piece().await?,
                start => start,
            };
            Ok::<_, Failure>(piece.map(|piece| (piece, (None, archive))))
        },
    );
    app.services
        .operations
        .upload(permit, query, length, pieces)
        .await
}

struct Archive {
    body: Body,
    received: usize,
}

impl Archive {
    async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        let piece = self.receive().await?;
        if self.received > MAX_ARCHIVE_BYTES {
            return Err(too_large(MAX_ARCHIVE_BYTES));
        }
        Ok(piece)
    }

    async fn discard(&mut self) {
        while self.received <= MAX_ARCHIVE_BYTES + MAX_DISCARDED_BYTES
            && matches!(self.receive().await, Ok(Some(_)))
        {}
    }

    async fn receive(&mut self) -> Result<Option<Bytes>> {
        let frame = timeout(STALL_TIMEOUT, self.body.frame()).await;
        let frame = frame
            .map_err(|_| Kind::RequestTimeout.because("the upload has stood still for a minute"))?;
        let piece = frame
            .transpose()
            .map_err(|_| cut_short())?
            .map(|it| it.into_data().unwrap_or_default());
        self.received += piece.as_ref().map_or(0, Bytes::len);
        Ok(piece)
    }
}

//! The accept loop. It is ours, not axum's, so that a client that stalls is hung up on.

use std::{pin::pin, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use super::App;

/// Returns once the engine is stopping and every request in flight has its answer.
pub async fn serve(listener: TcpListener, routes: axum::Router<App>, app: App) {
    let (stopping, read_timeout) = (app.engine.stopping.clone(), app.read_timeout);
    let service = TowerToHyperService::new(super::finish(routes, app));
    let connections = TaskTracker::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(read_timeout)
        .max_buf_size(64 << 10);

    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Most likely out of file descriptors, which closing connections will mend.
                tracing::error!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        // Events are small and must leave at once.
        let _ = stream.set_nodelay(true);
        let connection = http.serve_connection(TokioIo::new(stream), service.clone());
        let stopping = stopping.clone();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            if stopping
                .run_until_cancelled(connection.as_mut())
                .await
                .is_none()
            {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

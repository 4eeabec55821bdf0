//! The life of the process that Terraform starts: the handshake, the port, and when to exit.

use std::{
    convert::Infallible,
    env,
    io::{self, Write},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{rpc::Server, tls};

/// No secret: by this, a program knows that Terraform has started it.
const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 64;
const PAUSE: Duration = Duration::from_millis(250);

/// A command that another provider runs inherits the cookie, but it has arguments.
pub fn is_plugin() -> bool {
    env::args_os().len() == 1
        && env::var("TF_PLUGIN_MAGIC_COOKIE").is_ok_and(|it| it == MAGIC_COOKIE)
}

pub async fn serve() -> anyhow::Result<()> {
    let versions = env::var("PLUGIN_PROTOCOL_VERSIONS").unwrap_or_default();
    ensure!(
        versions.split(',').any(|it| it == "6"),
        "the provider needs plugin protocol 6; use a newer Terraform"
    );
    let terraform = env::var("PLUGIN_CLIENT_CERT").context(
        "the provider admits Terraform by its certificate, and got none; unset TF_DISABLE_PLUGIN_TLS",
    )?;
    let (acceptor, certificate) = tls::admitting(&terraform)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let server = Arc::new(Server::default());
    let orphaned = outlive_signals(&server)?;

    let (address, certificate) = (listener.local_addr()?, STANDARD_NO_PAD.encode(certificate));
    writeln!(io::stdout(), "1|6|tcp|{address}|grpc|{certificate}")?;
    tokio::select! {
        () = accept(listener, acceptor, &server) => {}
        () = server.exiting.cancelled() => {}
        () = orphaned => {}
    }
    Ok(())
}

/// Ctrl-C reaches Terraform's whole process group, and Terraform still needs our answers after it.
/// The future ends when Terraform has, since a killed one says no goodbye.
#[cfg(unix)]
fn outlive_signals(server: &Server) -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let parent = rustix::process::getppid();
    Ok(async move {
        while rustix::process::getppid() == parent {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => server.provider.stopping.cancel(),
                () = sleep(PAUSE) => {}
            }
        }
    })
}

#[cfg(not(unix))]
fn outlive_signals(_: &Server) -> io::Result<impl Future<Output = ()>> {
    Ok(async { while tokio::signal::ctrl_c().await.is_ok() {} })
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, server: &Arc<Server>) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(turn) = handshakes.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                tokio::spawn(converse(stream, acceptor.clone(), turn, server.clone()));
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}

async fn converse(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    turn: OwnedSemaphorePermit,
    server: Arc<Server>,
) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await else {
        return;
    };
    drop(turn);
    let service = service_fn(move |request| {
        let server = server.clone();
        async move { Ok::<_, Infallible>(server.answer(request).await) }
    });
    // `-parallelism` bounds the calls at once.
    let mut http = http2::Builder::new(TokioExecutor::new());
    let connection =
        (http.max_concurrent_streams(None)).serve_connection(TokioIo::new(stream), service);
    let _ = connection.await;
}
